"""The least MISE of kernels of each order. A higher order pays only with enough rows."""

import numpy as np
from matplotlib import pyplot as plt

import gpukde

plt.style.use("tableau-colorblind10")

truth, sizes = gpukde.theory.marron_wand(6), np.geomspace(30, 1e7, 12).astype(int)
for kernel in "gaussian", "gaussian4", "gaussian6", "gaussian8":
    best = [truth.optimal_bandwidth(n, kernel=kernel) for n in sizes]
    errors = [truth.mise(H, n, kernel=kernel) for H, n in zip(best, sizes, strict=True)]
    plt.loglog(sizes, errors, label=kernel)
plt.gca().set(xlabel="rows", ylabel="MISE, for a bimodal density")
plt.legend()
plt.show()
