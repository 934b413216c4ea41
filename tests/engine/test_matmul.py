"""The route through matrix products, against the definition by differences."""

import numpy as np
import pytest
from scipy.special import logsumexp

import gpukde
from gpukde.backends.cuda_backend import CudaBackend
from gpukde.backends.numba_backend import NumbaBackend, products
from gpukde.compat import KernelDensity
from gpukde.engine import Accuracy, KernelSums
from tests import geometries


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for backend in NumbaBackend, CudaBackend:
        monkeypatch.setattr(backend, "product_block", (96, 192))


def clusters(n, d, width=1.0, apart=4.0):
    r = np.random.default_rng(0)
    return r.normal(0, apart, (4, d))[r.integers(4, size=n)] + r.normal(0, width, (n, d))


def exact_logs(X, H, P, weights=None, skips=None):
    logs = np.zeros((len(P), len(X))) + (0 if weights is None else np.log(weights))
    if skips is not None:
        logs[np.arange(len(P)), skips] = -np.inf
    y = (P[:, None] - X) @ np.linalg.inv(np.linalg.cholesky(H)).T
    log_peak = -np.linalg.slogdet(2 * np.pi * H)[1] / 2
    return logsumexp(logs - (y**2).sum(axis=2) / 2, axis=1) - logsumexp(logs, axis=1) + log_peak


def assert_exact(X, H, weights=None, **settings):
    """At the rows, with and without their own terms, and at other points. Returns the steps."""
    kde = gpukde.KDE(H, algorithm="matmul", **settings).fit(X, sample_weight=weights)
    some = np.r_[0:4, 4 : len(X) : len(X) // 30]
    P = X[:200] + np.random.default_rng(1).normal(size=X[:200].shape) @ np.linalg.cholesky(H).T
    with gpukde.explain() as steps:
        found = [kde.logpdf(X)[some], kde.leave_one_out()[some], kde.logpdf(P)[::7]]
    exact = [
        exact_logs(X, H, X[some], weights),
        exact_logs(X, H, X[some], weights, skips=some),
        exact_logs(X, H, P[::7], weights),
    ]
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(exact), 1e-14, kde.rtol)
    return steps


@pytest.mark.parametrize("width", [0.3, 12], ids=["most pairs matter", "few pairs matter"])
@pytest.mark.parametrize("d", [5, 43])
def test_it_serves_every_row_by_itself(backend, d, width):
    X = clusters(500, d, width)
    X[0] = 50  # Its terms underflow float64.
    X[1] = X[2]
    weights = np.random.default_rng(2).lognormal(0, 8, len(X))
    steps = assert_exact(X, np.eye(d) + 0.2, weights, backend=backend, rtol=1e-6)
    assert [step.route for step in steps] == ["matmul"] * 3


def test_the_screen_allows_for_float32_far_from_the_centre(backend):
    # The products are near 1e9, which float32 rounds by more than the cut.
    X = clusters(400, 8, width=4, apart=1e4)
    steps = assert_exact(X, np.eye(8), backend=backend, rtol=1e-3)
    assert [step.route for step in steps] == ["matmul"] * 3


@pytest.mark.parametrize("far", [1e8, 1e20, 1e140])
def test_rows_too_far_for_float64_products_go_to_tiles(backend, far):
    X = clusters(300, 20)
    X[:3, 0] = far
    steps = assert_exact(X, np.eye(20), backend=backend)
    assert [step.targets for step in steps[:2]] == [300, 3]


def test_clusters_that_lie_apart_do_not_meet(monkeypatch):
    met = []

    def watched(backend, targets, sources, blocks, *rest, run=NumbaBackend.product_sums):
        met.append(((blocks[:, 1] - blocks[:, 0]) * (blocks[:, 3] - blocks[:, 2])).sum())
        run(backend, targets, sources, blocks, *rest)

    monkeypatch.setattr(NumbaBackend, "product_sums", watched)
    X = clusters(3000, 60, apart=2)
    gpukde.KDE(1.0, algorithm="matmul").fit(X).leave_one_out()
    assert sum(met) < 0.6 * len(X) ** 2 / 2
    # With these weights, the other clusters outweigh the lightest at its own rows.
    assert_exact(X, np.eye(60), np.exp(-30 * X[:, :5].sum(axis=1)), backend="numba")


def test_panels_as_narrow_as_those_of_avx2_and_arm(monkeypatch):
    monkeypatch.setattr(products, "PANEL", 16)
    for width in 0.3, 12:
        assert_exact(clusters(500, 21, width), np.eye(21) + 0.2, backend="numba")


@pytest.mark.parametrize("seed", range(2, 6))
def test_drawn_geometries(backend, seed):
    geometries.check(seed, backend, dimensions=[8], route="matmul")


def test_the_bits_do_not_depend_on_the_threads():
    X = clusters(3000, 20)
    fits = [gpukde.KDE(np.eye(20) + 0.2, n_jobs=jobs).fit(X) for jobs in (1, 3)]
    np.testing.assert_array_equal(*(np.r_[f.leave_one_out(), f.logpdf(X + 0.1)] for f in fits))


def test_a_least_sum_spares_the_tails(backend):
    X = clusters(300, 20)
    kde = gpukde.KDE(3.0, backend=backend, algorithm="matmul").fit(X)
    P = np.r_[X[:20] + 0.5, X[:2] + 100]
    found = KernelSums(kde.estimate_.sample, 9 * np.eye(20), Accuracy(least=1e-9)).at(P, log=True)
    exact = exact_logs(X, 9 * np.eye(20), P)
    np.testing.assert_allclose(found[:20], exact[:20], rtol=0, atol=1e-5)
    assert (found[20:] < -10 * np.log(18 * np.pi) + np.log(1e-9 * 1e-5)).all()


def test_it_is_chosen_in_many_dimensions_and_not_in_few():
    for d, is_chosen in (2, False), (32, True):
        X = clusters(6000, d)
        with gpukde.explain() as steps:
            KernelDensity().fit(X).score_samples(X)
        assert (steps[0].route == "matmul") == is_chosen


@pytest.mark.parametrize(
    ("rtol", "ask", "message"), [(1e-5, "gradient", "only densities"), (1e-12, "pdf", "so fine")]
)
def test_what_it_cannot_serve_is_refused(rtol, ask, message):
    X = clusters(3000, 5)
    with pytest.raises(ValueError, match=message):
        getattr(gpukde.KDE(1.0, algorithm="matmul", rtol=rtol).fit(X), ask)(X)


def test_a_default_fit_scores_its_own_rows_in_1000_columns():
    X = clusters(1200, 1000)
    weights = np.linspace(1, 2, len(X))
    kde = gpukde.KDE().fit(X, sample_weight=weights)
    covariance = np.cov(X.T, aweights=weights)
    np.testing.assert_allclose(kde.estimate_.sample.covariance, covariance, rtol=0, atol=1e-11)
    found = kde.logpdf(X)[:3], kde.leave_one_out()[:3]
    exact = [exact_logs(X, kde.bandwidth_.H, X[:3], weights, skips) for skips in (None, range(3))]
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-5)
