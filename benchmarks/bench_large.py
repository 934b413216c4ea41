"""Millions of rows, fit included, beside the fastest peers."""

import numpy as np
import pytest

import gpukde
from benchmarks import peers
from gpukde.bandwidth import criteria, search
from gpukde.bandwidth.charts import Above
from gpukde.data.preparing import prepare
from gpukde.engine import PairSums
from gpukde.kernels.gaussian import ratios
from gpukde.runtime.settings import Settings
from tests import oracle
from tests.samples import mixture, normal_reference

FACTORS = pytest.mark.parametrize("factor", [1, 0.1])


def fit(X, factor, form):
    """The normal reference is chosen inside the timing; its tenth is given, as the peers' is."""
    if factor == 1:
        return lambda: gpukde.KDE("normal", form=form, backend="numba").fit(X)
    H = factor**2 * gpukde.select_bandwidth(X, "normal", form=form).H
    return lambda: gpukde.KDE(H, backend="numba").fit(X)


@pytest.mark.parametrize("who", ["gpukde", "gpukde, rtol=1e-2", "KDEpy", "SciPy"])
@FACTORS
def test_own_rows(timed, factor, who):
    X = mixture(10**6, 2, seed=12)
    group = f"density at the sample's own rows, n = 1e6, d = 2, {factor} x normal reference"
    fitted = fit(X, factor, "diagonal")
    chosen = fitted().bandwidth_
    error = peers.relative_error(X, chosen.H, X)
    if who == "gpukde":
        timed(group, who, lambda: fitted().pdf(X), error=error)
    elif who.startswith("gpukde"):
        timed(group, who, lambda: gpukde.KDE(chosen.H, rtol=1e-2).fit(X).pdf(X), error=error)
    elif who == "KDEpy":
        target = ">= 2" if factor == 1 else None
        timed(
            group,
            "KDEpy, 512^2",
            lambda: peers.kdepy_pdf(X, chosen.h, 512),
            error=error,
            target=target,
        )
    else:
        timed(
            group,
            "SciPy, from 400 rows",
            lambda: peers.scipy_pdf(X, X[:400], factor),
            target=">= 10000" if factor == 1 else None,
            rounds=1,
            scale=2500,
        )


@pytest.mark.parametrize("who", ["gpukde", "KDEpy"])
@FACTORS
@pytest.mark.parametrize(
    ("d", "n", "size", "times"), [(1, 10**7, 1024, 1), (2, 10**6, 256, 4), (3, 10**6, 64, 5)]
)
def test_grids(timed, d, n, size, times, factor, who):
    X = mixture(n, d, seed=12)
    group = f"grid of {size}^{d} nodes, n = {n:.0e}, {factor} x normal reference"
    fitted = fit(X, factor, "diagonal")
    chosen = fitted().bandwidth_

    def error_over_peak(grid):
        nodes, values = oracle.nodes(grid[0]), grid[1].ravel()
        some = np.argsort(-values)[np.geomspace(1, len(values) / 2, 24).astype(int) - 1]
        exact = np.exp(oracle.logpdf(X, chosen.H, nodes[some]))
        return np.abs(values[some] - exact).max() / exact.max()

    if who == "gpukde":
        timed(group, who, lambda: fitted().grid(size), error=error_over_peak)
    else:
        timed(
            group,
            who,
            lambda: peers.kdepy_grid(X, chosen.h, size),
            error=error_over_peak,
            target=f">= {times}" if factor == 1 else None,
            rounds=3,
        )


@pytest.mark.parametrize(("d", "n", "seconds"), [(1, 10**7, 1), (2, 10**6, 1), (3, 10**6, 6)])
def test_full_ucv(timed, d, n, seconds):
    X = mixture(n, d, seed=12)
    timed(
        f"full-matrix UCV, n = {n:.0e}, d = {d}",
        "gpukde",
        lambda: gpukde.select_bandwidth(X, "ucv", backend="numba"),
        target=f"<= {seconds} s",
        rounds=2,
    )


@pytest.mark.parametrize("d", [1, 2, 3])
def test_ucv_against_every_pair(timed, d):
    X = mixture(50_000, d, seed=12)

    def distance(chosen):
        # From the answer, a descent on every pair in float64 needs only a few steps.
        every_pair = PairSums(prepare(X, None, None, Settings(rtol=0)), 0, searching=True)
        start = Above.at(chosen.H, "full")
        exact = search.descend(criteria.ucv(every_pair), start, lambda H: False, flat=1e-7)
        return np.abs(ratios(exact, chosen.H) ** 0.5 - 1).max()

    timed(
        f"full-matrix UCV, n = 50,000, d = {d}; h against the exact minimiser",
        "gpukde",
        lambda: gpukde.select_bandwidth(X, "ucv", backend="numba"),
        error=distance,
        rounds=2,
    )


@pytest.mark.parametrize("route", ["auto", "direct"])
@FACTORS
@pytest.mark.parametrize(("d", "times"), [(5, 2.5), (8, 0.91)])
def test_pruning(timed, d, times, factor, route):
    X = mixture(200_000, d, seed=12)
    H = factor**2 * normal_reference(X)
    kde = gpukde.KDE(H, algorithm=route, backend="numba")
    kde.fit(X[:20_000]).pdf(X[:20_000])
    timed(
        f"density at the sample's own rows, n = 2e5, d = {d}, {factor} x normal reference",
        route,
        lambda: kde.fit(X).pdf(X),
        error=peers.relative_error(X, H, X),
        rounds=1,
        target=f">= {times}" if route == "direct" and factor == 1 else None,
    )


@pytest.mark.parametrize("n", [10**6, 10**7, 5 * 10**7])
def test_time_per_row(timed, n):
    X = mixture(n, 2, seed=12)
    timed(
        "density at the sample's own rows, d = 2, for each million rows",
        f"n = {n:.0e}",
        lambda: gpukde.KDE("normal", backend="numba").fit(X).pdf(X),
        scale=1e6 / n,
        rounds=3,
    )
