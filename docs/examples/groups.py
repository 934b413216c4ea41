"""seaborn's kdeplot, by changing the import."""

import numpy as np
from matplotlib import pyplot as plt

from gpukde.plot import kdeplot

r = np.random.default_rng(0)
kind = r.choice(3, 30_000, p=[0.5, 0.3, 0.2])
rooms = r.normal(np.array([3, 5, 8])[kind], 0.7 + 0.3 * kind)
homes = {
    "kind": np.array(["flat", "terrace", "villa"])[kind],
    "floor area": 20 * rooms,
    "price": np.exp(r.normal(11.5 + rooms / 6 + 0.8 * (r.random(30_000) < 0.3), 0.2)),
}

_, ax = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
kdeplot(homes, x="price", hue="kind", log_scale=True, fill=True, ax=ax[0, 0])
kdeplot(homes, x="floor area", hue="kind", multiple="fill", clip=(40, 180), ax=ax[0, 1])
both = {"x": "floor area", "y": "price", "log_scale": (False, True)}
kdeplot(homes, **both, hue="kind", levels=5, ax=ax[1, 0])
kdeplot(homes, **both, fill=True, ax=ax[1, 1])
plt.show()
