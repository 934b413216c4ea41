"""The contract on drawn geometries, and at the limits of float32 and float64."""

import numpy as np
import pytest
from scipy.special import logsumexp

import gpukde
from gpukde.engine.routes import tiles
from tests import geometries, oracle, precise
from tests.samples import FAR_KINDS, KINDS, case, mixture, normal_reference


@pytest.mark.parametrize("turn", range(2 * len(geometries.CHECKS)))
def test_drawn_geometries(backend, turn):
    # Other tests compile these dimensions too, which takes far longer than the sums.
    geometries.check(turn, backend, dimensions=(1, 2, 3))


def test_a_lattice_far_from_the_centre_under_a_thin_bandwidth():
    geometries.check(31238, "numpy", dimensions=range(1, 7), task=geometries.adaptive)


@pytest.mark.parametrize("d", [4, 5, 6])
@pytest.mark.parametrize("seed", range(6))
def test_drawn_geometries_in_more_dimensions(seed, d):
    geometries.check(seed, "numpy", dimensions=[d])


@pytest.mark.parametrize(
    ("kind", "task"),
    [(kind, geometries.adaptive) for kind in KINDS + FAR_KINDS]
    + [(k, task) for k in FAR_KINDS for task in (geometries.derivatives, geometries.criterion)],
)
def test_hard_samples_beyond_the_plain_density(backend, kind, task):
    for seed, route in enumerate(["pruned", "grid"]):
        settings = {"backend": backend, "algorithm": route, "rtol": 1e-5}
        geometry = geometries.Geometry(*case(kind, 400, 2), [kind], settings)
        assert np.max(task(np.random.default_rng(seed), geometry)) <= 1


def missing_code():
    X = np.random.RandomState(0).randn(20000, 3)
    X[:2000, 0] = 99999999
    return X, 0.25


def two_far_clusters():
    X = np.random.RandomState(0).randn(20000, 3)
    X[:8000] += 1e9
    return X, 0.1


@pytest.mark.parametrize("recipe", [missing_code, two_far_clusters])
def test_boxes_that_span_far_clusters_hide_no_rows(backend, recipe):
    X, h = recipe()
    X = X if backend == "numba" else X[::8]  # The others are slow without a GPU.
    with gpukde.explain() as steps:
        found = gpukde.KDE(h, backend=backend, algorithm="pruned").fit(X).logpdf(X)
    assert steps[0].precision == "float32"
    assert np.abs(found - gpukde.KDE(h, rtol=0).fit(X).logpdf(X)).max() < 1e-5


def test_terms_too_small_to_move_a_float32_total_still_count(backend):
    # Added one by one to the first row's term, each of the others would be rounded away.
    x, weights = np.linspace(0, 1e-9, 1024), np.r_[1, np.full(1023, 0.99 * 2.0**-24)]
    kde = gpukde.KDE(1.0, backend=backend, algorithm="direct", rtol=4e-6)
    with gpukde.explain() as steps:
        found = kde.fit(x, sample_weight=weights).logpdf(np.zeros(300))
    assert steps[0].precision == "float32"
    assert np.abs(found + np.log(2 * np.pi) / 2).max() < 4e-6


@pytest.mark.parametrize("d", [2, 3, 8])
def test_float32_serves_ordinary_rows(monkeypatch, d):
    verdicts = []

    def watched(ladder, job, *rest, judge=tiles.Ladder.are_accurate):
        are_accurate = judge(ladder, job, *rest)
        verdicts.append(are_accurate.sum() * (job.dtype == np.float32))
        return are_accurate

    monkeypatch.setattr(tiles.Ladder, "are_accurate", watched)
    X = mixture(5000, d)
    gpukde.KDE(normal_reference(X), algorithm="pruned").fit(X).pdf(X)
    assert sum(verdicts) > 0.99 * len(X)


def test_far_targets_in_tiles_that_span_clusters(backend, monkeypatch):
    monkeypatch.setattr(tiles, "SHARED_WORK", 0)
    X, H, _ = case("far-clusters", 600, 2)
    P = X[:60] + 100 * np.sqrt(H.diagonal())
    found = gpukde.KDE(H, backend=backend, rtol=1e-7).fit(X).logpdf(P)
    assert np.abs(found - precise.logpdf(X, H, P)).max() < 1e-7


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "double-exponential"])
@pytest.mark.parametrize("light", [1e40, 1e-15, 1e-300, 5e-324])
def test_a_row_counts_however_light_it_is(backend, kernel, light):
    kde = gpukde.KDE(1.0, kernel=kernel, backend=backend)
    alone = kde.fit([0]).logpdf([0])[0]
    kde.fit([0, 2000, 4000], sample_weight=[1e300, light, 1e-10])
    expected = alone + np.log([1e300, light, 1e-10]) - np.log(1e300)
    np.testing.assert_allclose(kde.logpdf([0, 2000, 4000]), expected, rtol=0, atol=1e-5)


def test_a_heavy_row_beyond_the_first_cut_beside_a_very_light_one():
    kde = gpukde.KDE(1.0, kernel="double-exponential", algorithm="pruned")
    expected = kde.fit([0]).logpdf([60])
    kde.fit([0, 1e6], sample_weight=[1, 1e-299])
    np.testing.assert_allclose(kde.logpdf([60]), expected, rtol=0, atol=1e-5)


def test_weights_600_decades_apart():
    kde = gpukde.KDE(1.0).fit([0, 100], sample_weight=[1e300, 1e-300])
    assert kde.logpdf([100])[0] == pytest.approx(-1382.47, abs=1e-2)
    kde.fit([[0, 0], [100, 5]], sample_weight=[1e300, 1e-300])
    assert kde.marginal(0).logpdf([100])[0] == pytest.approx(-1382.47, abs=1e-2)


def thin_case():
    correlation = 1 - 1e-12
    H = np.array([[1, correlation], [correlation, 1]]) * np.outer([0.3, 7], [0.3, 7])
    r, root = np.random.default_rng(0), np.linalg.cholesky(H)
    return r.normal(0, 3, (700, 2)) @ root.T, H, r.normal(0, 15, (400, 2)) @ root.T


@pytest.mark.parametrize("route", ["direct", "pruned", "grid"])
def test_a_thin_bandwidth_is_within_rtol(backend, route):
    X, H, P = thin_case()
    found = gpukde.KDE(H, backend=backend, algorithm=route).fit(X).logpdf(P)
    assert np.abs(found - precise.logpdf(X, H, P)).max() < 1e-5


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_a_bandwidth_too_thin_for_rtol_is_refused(kernel):
    X, H, P = thin_case()
    with pytest.raises(ValueError, match=r"nearly singular.*larger rtol"):
        gpukde.KDE(H, kernel=kernel, rtol=1e-10).fit(X).pdf(P)


@pytest.mark.parametrize("form", ["diagonal", "full"])
def test_pruning_in_more_columns_than_a_block_has_rows(form):
    r, d = np.random.default_rng(0), 80
    X = r.normal(0, 0.1, (600, d)) + r.normal(0, 3, (6, d)).repeat(100, axis=0)
    H = np.eye(d) + 0.3 * (form == "full")
    found = gpukde.KDE(H, backend="numba", algorithm="pruned").fit(X).logpdf(X)
    assert np.abs(found[::60] - oracle.logpdf(X, H, X[::60])).max() < 1e-5
    (ucv,) = gpukde.criterion(X, "ucv", [H], backend="numba", algorithm="pruned")
    assert ucv == pytest.approx(gpukde.criterion(X, "ucv", [H], rtol=0)[0], rel=1e-5, abs=0)


def test_a_default_fit_in_very_many_columns():
    d = 1000
    X = np.random.default_rng(0).normal(size=(d + 200, d))
    kde = gpukde.KDE().fit(X)
    h, P = kde.bandwidth_.h, np.r_[X[:300], X[:5] + 0.3, -X[:5]]
    exact = [logsumexp(-(((p - X) / h) ** 2).sum(axis=1) / 2) for p in P[-20:]]
    exact -= np.log(len(X)) + np.log(h * np.sqrt(2 * np.pi)).sum()
    np.testing.assert_allclose(kde.logpdf(P)[-20:], exact, rtol=0, atol=1e-5)
