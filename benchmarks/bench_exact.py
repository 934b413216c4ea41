"""Sums over all pairs, and cross-validation on a small sample, beside the exact peers."""

import numpy as np
import pytest

import gpukde
from benchmarks import peers
from tests import oracle
from tests.samples import mixture, normal_reference


def all_pairs(d):
    both = mixture(60_000, d, seed=11)
    X, P = both[:30_000], both[30_000:]
    H = normal_reference(X)
    return X, H, P, peers.relative_error(X, H, P)


def direct(X, P, **settings):
    return (
        gpukde.KDE("normal", form="full", algorithm="direct", backend="numba", **settings)
        .fit(X)
        .pdf(P)
    )


@pytest.mark.parametrize("who", ["gpukde", "SciPy", "KeOps"])
@pytest.mark.parametrize("d", [1, 2, 3, 8])
def test_float64(timed, d, who):
    X, H, P, error = all_pairs(d)
    group = f"all pairs in float64, n = m = 30,000, d = {d}"
    if who == "gpukde":
        timed(group, who, lambda: direct(X, P, rtol=0), error=error)
    elif who == "SciPy":
        timed(group, who, lambda: peers.scipy_pdf(X, P), error=error, target=">= 20", rounds=1)
    else:
        pytest.importorskip("pykeops")
        peers.keops_pdf(X[:9], H, P[:9])
        timed(group, who, lambda: peers.keops_pdf(X, H, P), error=error, target=">= 8", rounds=1)


@pytest.mark.parametrize("who", ["gpukde", "SciPy"])
@pytest.mark.parametrize("d", [1, 2, 3, 8])
def test_default_rtol(timed, d, who):
    X, _, P, error = all_pairs(d)
    group = f"all pairs at the default rtol, n = m = 30,000, d = {d}"
    if who == "gpukde":
        timed(group, who, lambda: direct(X, P), error=error)
    else:
        timed(group, who, lambda: peers.scipy_pdf(X, P), target=">= 40", rounds=1)


@pytest.mark.parametrize("who", ["gpukde", "statsmodels"])
def test_diagonal_ucv(timed, who):
    X, group = mixture(1000, 2, seed=11), "diagonal UCV, n = 1,000, d = 2"

    def ucv(h):
        return f"UCV {oracle.criterion_terms(X, 'ucv', np.diag(h**2)).sum():.8f}"

    if who == "gpukde":
        timed(group, who, lambda: gpukde.select_bandwidth(X, "ucv", form="diagonal").h, error=ucv)
    else:
        from statsmodels.nonparametric.kernel_density import KDEMultivariate

        timed(
            group,
            who,
            lambda: KDEMultivariate(X, "cc", "cv_ls").bw,
            error=ucv,
            target=">= 100",
            rounds=1,
        )
