"""Where the curvature is more than noise, and the populations that the peaks make."""

import numpy as np
from matplotlib import pyplot as plt

import gpukde

truth = gpukde.theory.NormalMixture(
    weights=[0.6, 0.3, 0.08, 0.02],
    means=[[0, 0], [3.5, 2], [-1, 4], [4, -2]],
    covariances=[[[1, 0.5], [0.5, 1]], [[0.6, -0.3], [-0.3, 0.6]], np.eye(2) / 4, np.eye(2) / 8],
)
X = truth.sample(200_000, seed=0)
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
gpukde.plot.modal_regions(gpukde.significance(X), ax=left)
gpukde.plot.populations(gpukde.find_populations(X), ax=right)
plt.show()
