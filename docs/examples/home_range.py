"""An animal's core area and home range hold 50% and 95% of its simulated positions."""

import numpy as np
from matplotlib import pyplot as plt

import gpukde

r = np.random.default_rng(0)
den, lake = r.normal([0, 0], 0.3, (500, 2)), r.normal([3, 1.5], [0.7, 0.35], (350, 2))
trail = r.uniform(size=(150, 1)) * [3, 1.5] + r.normal(0, 0.15, (150, 2))
fixes = np.vstack([den, lake, trail])

plt.plot(*fixes.T, ".", color="lightgrey")
regions = gpukde.density_regions(gpukde.KDE().fit(fixes), [0.5, 0.95])
for region, colour in zip(regions, ["C1", "C0"], strict=True):
    lines = [plt.plot(*ring.T, color=colour)[0] for ring in region.polygons]
    lines[0].set_label(f"{region.probability:.0%}: {region.area:.1f} km²")
plt.gca().set(xlabel="east, km", ylabel="north, km", aspect="equal")
plt.legend()
plt.show()
