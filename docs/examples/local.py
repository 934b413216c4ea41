"""`LocalDensity` beside the default `KDE`, on a spike, a hard edge and a long tail."""

import numpy as np
from matplotlib import pyplot as plt
from scipy import stats

import gpukde

random = np.random.default_rng(0)
spike = gpukde.theory.marron_wand(4)
cases = {
    "a spike": (spike, spike.sample(3000, random), (-3, 3)),
    "a hard edge": (stats.expon(), random.exponential(size=3000), (-0.5, 4)),
    "a long tail": (stats.t(3), random.standard_t(3, 3000), (-15, 15)),
}
figure, panels = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
for ax, (title, (truth, x, window)) in zip(panels, cases.items(), strict=True):
    nodes = np.linspace(*window, 1000)
    ax.plot(nodes, gpukde.KDE().fit(x).pdf(nodes), linewidth=1, label="KDE")
    ax.plot(nodes, gpukde.LocalDensity().fit(x).pdf(nodes), label="LocalDensity")
    ax.plot(nodes, truth.pdf(nodes), "k:", label="true")
    ax.set(title=title, xlabel="x")
panels[0].set_ylabel("density")
panels[0].legend()
panels[2].set(yscale="log", ylim=(1e-5, 1))
plt.show()
