"""Waiting times cannot be negative, and an estimate that ignores this sags at 0."""

import numpy as np
from matplotlib import pyplot as plt

import gpukde

plt.style.use("tableau-colorblind10")

x, nodes = np.random.default_rng(0).exponential(size=5000), np.linspace(-0.5, 2, 501)
plt.plot(nodes, np.exp(-nodes) * (nodes >= 0), "k:", label="true")
plt.plot(nodes, gpukde.KDE(0.2).fit(x).pdf(nodes), label="no bounds")
for boundary in "reflect", "linear":
    kde = gpukde.KDE(0.2, bounds=[(0, None)], boundary=boundary).fit(x)
    plt.plot(nodes, kde.pdf(nodes), label=boundary)
plt.gca().set(xlabel="waiting time", ylabel="density")
plt.legend()
plt.show()
