"""One bandwidth cannot suit both a sharp peak and long tails."""

import numpy as np
from matplotlib import pyplot as plt

import gpukde

truth, nodes = gpukde.theory.marron_wand(4), np.linspace(-3, 3, 600)
x = truth.sample(1000, seed=0)
plt.plot(nodes, truth.pdf(nodes), "k:", label="true")
plt.plot(nodes, gpukde.KDE().fit(x).pdf(nodes), label="fixed")
plt.plot(nodes, gpukde.AdaptiveKDE().fit(x).pdf(nodes), label="Abramson")
plt.gca().set(xlabel="x", ylabel="density")
plt.legend()
plt.show()
