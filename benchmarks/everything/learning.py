"""The jobs that put a density to use: classifying, regressing and measuring information."""

import numpy as np
from statsmodels.nonparametric.api import KernelReg

import gpukde
from benchmarks import study_information as neighbours
from benchmarks.everything.jobs import ALL, GRIDS, Job, in_r


def classes(c):
    return np.arange(c.n) % 2 * (c.X[:, 0] > np.median(c.X[:, 0]))


def response(c):
    return np.sin(c.X[:, 0]) + np.cos(np.arange(c.n)) / 2


def statsmodels_fit(c, bandwidth):
    return KernelReg(response(c), c.X, "c" * c.d, bw=bandwidth).fit(c.P)[0]


def regressed(c, bandwidth):
    return gpukde.KernelRegression(bandwidth).fit(c.X, response(c)).predict(c.P)


def parted(c):
    return c.X[:, :1], c.X[:, 1:]


#: `classes`, in R.
_CLASSES = "(seq_len(NROW(x)) - 1) %% 2 * (as.matrix(x)[, 1] > median(as.matrix(x)[, 1]))"

JOBS = [
    Job(
        "KernelClassifier",
        ALL,
        lambda c: gpukde.KernelClassifier().fit(c.X, classes(c)).predict(c.P),
        in_r(f"kda(x, factor({_CLASSES}))", GRIDS),
    ),
    Job(
        "KernelRegression, given h",
        ALL,
        lambda c: regressed(c, c.h),
        {"statsmodels": (ALL, lambda c: statsmodels_fit(c, c.h))},
    ),
    Job(
        "KernelRegression, cv",
        ALL,
        lambda c: regressed(c, "cv"),
        {"statsmodels": (ALL, lambda c: statsmodels_fit(c, "cv_ls"))},
    ),
    Job(
        "entropy",
        ALL,
        lambda c: gpukde.entropy(c.X),
        {"k-d tree": (ALL, lambda c: neighbours.kozachenko_leonenko(c.X))},
    ),
    Job(
        "mutual_information",
        ALL[1:],
        lambda c: gpukde.mutual_information(*parted(c)),
        {"k-d tree": (ALL, lambda c: neighbours.kraskov(*parted(c)))},
    ),
    Job(
        "divergence",
        ALL,
        lambda c: gpukde.divergence(*c.halves),
        {"k-d tree": (ALL, lambda c: neighbours.neighbours_divergence(*c.halves))},
    ),
]
