"""Plot time against error for the density at each of a million rows in two dimensions.

Usage: python -m benchmarks.time_and_error PICTURE
"""

import sys
from functools import partial

import numpy as np
import sklearn.neighbors
from matplotlib import pyplot

import gpukde
from benchmarks import peers
from benchmarks.everything import others
from benchmarks.everything.cases import Case, skewed
from benchmarks.everything.clocks import best_of
from tests import oracle

CASE = Case("skewed", skewed(10**6, 2))
X, h, FEW = CASE.X, CASE.h, 200
EXACT = np.exp(oracle.logpdf(X, CASE.H, X[:FEW]))


def measured(call):
    """Seconds for all the rows, and the worst relative error at the first few."""
    seconds, density = best_of(call)
    return seconds * len(X) / len(density), max(np.abs(density[:FEW] / EXACT - 1).max(), 1e-15)


def ours(rtol):
    return gpukde.KDE(h, rtol=rtol).fit(X).pdf(X)


def by_tree(tree, rtol):
    return np.exp(tree.set_params(rtol=rtol).score_samples(X[:FEW] / h)) / h.prod()


def main(picture):
    others.load()
    tree, scipy_kde = sklearn.neighbors.KernelDensity().fit(X / h), others.scipy_kde(CASE)
    lines = {
        "gpukde, by rtol": [partial(ours, 10.0**-k) for k in (2, 3, 5, 7, 9, 11)],
        "KDEpy, by grid size": [partial(peers.kdepy_pdf, X, h, 2**k) for k in range(8, 13)],
        "scikit-learn, by rtol": [partial(by_tree, tree, rtol) for rtol in (1e-1, 1e-3, 1e-5)],
        "KeOps": [
            partial(peers.keops_pdf, X, CASE.H, X[:1000], each) for each in (np.float32, np.float64)
        ],
        "SciPy": [partial(scipy_kde, X[:FEW].T)],
    }
    pyplot.style.use("tableau-colorblind10")
    ax = pyplot.figure(figsize=(7, 4.2), layout="constrained").gca()
    for (name, calls), marker in zip(lines.items(), "os^Dv", strict=True):
        seconds, errors = zip(*map(measured, calls), strict=True)
        print(name, [f"{s:.3g} s, {e:.0e}" for s, e in zip(seconds, errors, strict=True)])
        ax.loglog(errors, seconds, marker=marker, label=name)
    ax.set(xlabel="worst relative error", ylabel="seconds on two cores")
    ax.set_title("The density at each of a million rows in 2-D")
    ax.legend(loc="center left")
    pyplot.savefig(picture, dpi=100)


main(sys.argv[1])
