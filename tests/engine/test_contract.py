"""The accuracy contract, on every backend and route, for samples that are hard on them."""

from functools import cache

import numpy as np
import pytest

import gpukde
from gpukde.engine.planning.points import gaussian_sums, sources_for
from gpukde.engine.pricing.jobs import GaussianJob
from gpukde.engine.request import GaussianRequest
from gpukde.engine.routes import far_targets
from gpukde.kernels.gaussian import whitener
from tests import oracle
from tests.geometries import take_shortcuts
from tests.samples import KINDS, case

RTOLS = (1e-2, 1e-5, 1e-7, 1e-10)
ROUTES = [
    (d, r) for d in (1, 2, 3, 4, 8) for r in ("direct", "pruned", "grid") if d <= 3 or r != "grid"
]


def fit(X, H, weights, **settings):
    return gpukde.KDE(H, **settings).fit(X, sample_weight=weights)


def queries(X, H, count):
    """Rows, and points from a fraction of a bandwidth to a hundred away from rows."""
    r = np.random.default_rng(1)
    steps = r.normal(size=(count, X.shape[1])) @ np.linalg.cholesky(H).T
    return np.r_[X[:count], X[-count:] + steps * 10 ** r.uniform(-1, 2, (count, 1))]


@cache
def log_case(kind, d):
    X, H, weights = case(kind, 1500, d)
    P = queries(X, H, 150)
    return X, H, weights, P, oracle.logpdf(X, H, P, weights)


def assert_logs_close(actual, exact, rtol):
    assert actual.dtype == np.float64
    np.testing.assert_array_less(np.abs(actual - exact), max(rtol, 2e-12) + 1e-14 * np.abs(exact))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "route"), ROUTES)
def test_density_is_within_rtol_at_every_point(backend, kind, d, route):
    X, H, weights, P, exact = log_case(kind, d)
    for rtol in RTOLS:
        with gpukde.explain() as steps:
            actual = fit(X, H, weights, backend=backend, algorithm=route, rtol=rtol).logpdf(P)
        assert (steps[0].route, steps[0].backend) == (route, backend)
        assert_logs_close(actual, exact, rtol)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d", [1, 2, 8])
def test_rtol_zero_sums_every_pair_in_float64(backend, kind, d):
    X, H, weights, P, exact = log_case(kind, d)
    with gpukde.explain() as steps:
        assert_logs_close(fit(X, H, weights, backend=backend, rtol=0).logpdf(P), exact, 0)
    assert [(step.route, step.precision) for step in steps] == [("direct", "float64")]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "route"), [(1, "grid"), (2, "grid"), (2, "pruned"), (4, "pruned")])
def test_density_at_the_samples_own_rows(backend, kind, d, route):
    X, H, weights = case(kind, 3000, d)
    actual = fit(X, H, weights, backend=backend, algorithm=route).pdf(X)
    some = np.r_[np.argsort(actual)[:40], 100:140]
    np.testing.assert_allclose(actual[some], np.exp(oracle.logpdf(X, H, X[some], weights)), 1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d", [1, 2, 3])
def test_large_samples_with_the_planners_own_choices(kind, d):
    X, H, weights = case(kind, 60_000, d)
    P = np.r_[X, queries(X, H, 2000)]
    for rtol in 1e-3, 1e-5, 1e-9:
        actual = fit(X, H, weights, rtol=rtol).logpdf(P)
        ranks = np.geomspace(1, len(P), 30).astype(int) - 1
        some = np.r_[np.argsort(actual)[ranks], np.argsort(actual[: len(X)])[ranks[:-2]]]
        assert_logs_close(actual[some], oracle.logpdf(X, H, P[some], weights), rtol)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d", [1, 2, 3])
def test_epanechnikov_is_within_rtol_at_every_point(monkeypatch, kind, d):
    take_shortcuts(monkeypatch)
    X, H, weights = case(kind, 3000, d)
    P = np.r_[X[:600], queries(X, H, 200)]
    route = "grid" if d == 1 else "pruned"
    settings = {"kernel": "epanechnikov", "backend": "numba"}
    exact = fit(X, 25 * H, weights, rtol=0, **settings).pdf(P)
    for rtol in 0.5, 1e-2, 1e-5:
        actual = fit(X, 25 * H, weights, algorithm=route, rtol=rtol, **settings).pdf(P)
        np.testing.assert_allclose(actual, exact, rtol, atol=1e-300)


def windows(X, H):
    """The whole sample, which may be very coarse; and a few bandwidths about one row."""
    h = np.sqrt(H.diagonal())
    return None, np.c_[X[0] - 2 * h, X[0] + 3 * h]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "size"), [(1, 150), (2, (13, 18)), (3, (5, 6, 7))])
def test_grids_are_within_rtol_of_the_peak(backend, kind, d, size):
    X, H, weights = case(kind, 700, d)
    peak = np.exp(oracle.logpdf(X, H, X[:100], weights).max())
    for window in windows(X, H):
        axes = fit(X, H, weights).grid(size, window).axes
        exact = np.exp(oracle.logpdf(X, H, oracle.nodes(axes), weights))
        for route in "direct", "pruned", "grid", "scatter":
            for rtol in 1e-2, 1e-5, 1e-10:
                if (
                    route == "scatter"
                    and rtol < 1e-9
                    and kind in ("outlier", "clusters", "tiny", "cauchy")
                ):
                    continue  # Rounding has moved such distant nodes by more than this.
                kde = fit(X, H, weights, backend=backend, algorithm=route, rtol=rtol)
                values = kde.grid(size, window).values
                assert values.shape == tuple(map(len, axes)) and values.min() >= 0
                assert np.abs(values.ravel() - exact).max() <= rtol * max(peak, exact.max())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ["pruned", "grid"])
def test_log_grids_are_relative_at_every_node(backend, kind, route):
    X, H, weights = case(kind, 700, 2)
    for window in windows(X, H):
        grid = fit(X, H, weights, backend=backend, algorithm=route).grid(12, window, log=True)
        exact = oracle.logpdf(X, H, oracle.nodes(grid.axes), weights)
        assert_logs_close(grid.values.ravel(), exact, 1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("d", "route"), [r for r in ROUTES if r[0] in (1, 2) or r == (3, "grid") or r == (8, "pruned")]
)
def test_derivatives_are_within_rtol_of_their_largest_magnitude(backend, kind, d, route):
    X, H, weights = case(kind, 600, d)
    P = queries(X, H, 60)
    first = np.array([oracle.derivative(X, H, P, [k], weights) for k in range(d)]).T
    second = oracle.derivative(X, H, P, [0, d - 1], weights)
    for rtol in 1e-2, 1e-5, 1e-9:
        kde = fit(X, H, weights, backend=backend, algorithm=route, rtol=rtol)
        assert (np.abs(kde.gradient(P) - first) <= rtol * np.abs(first).max(axis=0)).all()
        if rtol > 1e-9:
            assert np.abs(kde.hessian(P)[:, -1, 0] - second).max() <= rtol * np.abs(second).max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "route"), ROUTES)
def test_criteria_are_within_rtol_of_their_largest_term(backend, kind, d, route):
    X, H, weights = case(kind, 600, d)
    for method in "ucv", "bcv":
        terms = criterion_terms(kind, d, method)
        for rtol in 1e-2, 1e-5, 1e-10:
            (actual,) = gpukde.criterion(
                X, method, [H], sample_weight=weights, backend=backend, algorithm=route, rtol=rtol
            )
            assert abs(actual - terms.sum()) <= rtol * np.abs(terms).max()


@cache
def criterion_terms(kind, d, method):
    X, H, weights = case(kind, 600, d)
    return oracle.criterion_terms(X, method, H, weights)


@pytest.mark.parametrize("rtol", [1e-2, 1e-5, 1e-9])
@pytest.mark.parametrize(("kind", "d"), [("streak", 2), ("streak", 3), ("huge", 1), ("huge", 2)])
def test_targets_far_from_dense_rows(backend, monkeypatch, kind, d, rtol):
    take_shortcuts(monkeypatch)
    X, H, _ = case(kind, 6000, d)
    weights = np.random.default_rng(0).exponential(size=len(X))
    offsets = np.random.default_rng(1).normal(size=(700, d)) * {"huge": 6, "streak": 60}[kind]
    P = X[:700] + offsets @ np.linalg.cholesky(H).T
    kde = gpukde.KDE(H, backend=backend, rtol=rtol, algorithm="grid").fit(X, sample_weight=weights)
    np.testing.assert_allclose(kde.logpdf(P), oracle.logpdf(X, H, P, weights), rtol=0, atol=rtol)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_crowded_rows_give_way_to_fewer_nodes(backend, monkeypatch, d):
    take_shortcuts(monkeypatch)
    X, H, _ = case("huge", 20_000, d)
    H, P = 25 * H, np.random.default_rng(0).uniform(-30, 30, (50, d)) * np.sqrt(H.diagonal())
    sample = gpukde.KDE(H, backend=backend).fit(X).estimate_.centres
    request = GaussianRequest.for_density(sample, whitener(H))
    sources = sources_for(sample, P)
    targets = sources.backend.to_device(P)
    job = GaussianJob(request=request, sources=sources, targets=targets, algorithm="auto")
    job = far_targets.simplified(job)
    assert job.sources.n < len(X) / 2
    moved = sources.backend.to_host(job.targets)
    found = gaussian_sums(job.request, job.sources, moved, "direct")[:, 0]
    np.testing.assert_allclose(found, oracle.logpdf(X, H, P), rtol=0, atol=1e-5)
