"""Each sum behind the door against its definition, for rows on the host, a GPU or in Dask."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.polynomial import Polynomial
from scipy.special import logsumexp, ndtr

import gpukde
from gpukde import engine, kernels
from gpukde.data import foreign
from gpukde.data.nodes import grid_nodes
from gpukde.data.preparing import prepare
from gpukde.engine import OF_PEAK, Accuracy, FactorKernel, KernelSums, PairSums, patch
from gpukde.engine.derived import resampling
from gpukde.kernels.factors import Argument, Factor
from gpukde.kernels.profile import Profile
from gpukde.runtime.settings import Settings
from tests import oracle
from tests.cuda_host import arrays
from tests.geometries import take_shortcuts
from tests.samples import case

N = 1500
WEIGHTS = np.random.default_rng(0).integers(1, 9, N).astype(float)
PARABOLA = Profile.of(lambda u: 1 - u * u, 0, 1).two_sided()
DOME = Factor(Profile.of(lambda q: 1 - q, 0, 1), (0, 1), Argument.SQUARE)
TAILS = FactorKernel(
    np.eye(1), [Factor(Profile.of(lambda u: 1, 0, np.inf, decay=1.0), (0,), Argument.LENGTH)]
)


def rows(d):
    X = np.random.default_rng(d).normal(size=(N, d))
    X[::100] *= 30
    return X


@pytest.fixture(params=["host", "gpu", "dask"])
def held(request):
    """Makes a sample with counts. On the harness, copying its rows to the host fails the test."""
    put = np.array
    if request.param == "gpu":
        put = request.getfixturevalue("gpu")[0]
    elif request.param == "dask":
        put = lambda X: da.from_array(X, chunks=600)  # noqa: E731
    arrays.downloads.clear()
    with dask.config.set(scheduler="synchronous"):
        yield lambda X, **settings: prepare(put(X), None, WEIGHTS, Settings(**settings))
    assert not {N, 2 * N} & set(arrays.downloads)


def test_the_door_has_few_names():
    assert len(engine.__all__) <= 12
    assert all(hasattr(engine, name) for name in engine.__all__)


@pytest.mark.parametrize(
    ("d", "factor", "algorithm", "reason"),
    [
        (1, Factor(PARABOLA, (0,)), "auto", "running totals"),
        (1, Factor(PARABOLA, (0,)), "scatter", "moments of cells"),
        (2, DOME, "pruned", "no lattice route"),
        (2, DOME, "scatter", "a compact kernel"),
    ],
)
def test_compact_kernels_on_each_route(held, monkeypatch, d, factor, algorithm, reason):
    take_shortcuts(monkeypatch)
    X, axes = rows(d), [np.linspace(-3, 3, 23)] * d
    nodes = grid_nodes(axes)
    exact = np.maximum(1 - ((nodes[:, None] - X) ** 2).sum(axis=2), 0) @ WEIGHTS
    sample = held(X, algorithm=algorithm)
    sums = KernelSums(sample, FactorKernel(np.eye(d), [factor]))
    with gpukde.explain() as steps:
        found = sums.on_grid(axes)
    assert reason in steps[0].reason
    assert isinstance(found, np.ndarray) == (sample.in_memory or sample.on_cluster)
    np.testing.assert_allclose(foreign.to_host(found).ravel(), exact, rtol=1e-9, atol=1e-9)
    found = sums.at(sample.beside(nodes))
    np.testing.assert_allclose(foreign.to_host(found), exact, rtol=1e-5, atol=1e-9)


def test_logs_of_a_kernel_with_tails(held):
    X, P = rows(1), np.array([[0.3], [12.0], [85.0], [110.0], [150.0], [-4000.0]])
    found = KernelSums(held(X, algorithm="pruned"), TAILS).at(P, log=True)
    np.testing.assert_allclose(found, logsumexp(-abs(P - X.T), axis=1, b=WEIGHTS), 0, 1e-5)


@pytest.mark.parametrize("algorithm", ["grid", "direct"])
def test_a_polynomial_times_the_gaussian(held, algorithm):
    X, P = rows(1), np.linspace(-4, 4, 30)[:, None]
    kernel = FactorKernel(np.eye(1), [Factor(kernels.get("gaussian4").profile, (0,))])
    with gpukde.explain() as steps:
        found = KernelSums(held(X, algorithm=algorithm), kernel, OF_PEAK).at(P)
    exact = kernel.factors[0].profile(P - X.T) @ WEIGHTS
    assert steps[0].route == algorithm
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-5 * exact.max())


@pytest.mark.parametrize(("algorithm", "far"), [("grid", 0), ("grid", 1e9), ("direct", 0)])
def test_the_cdf(held, algorithm, far):
    X, P = rows(1).clip(-4, 4), np.linspace(-5, 5, 40)[:, None]
    X[7] -= far  # No lattice holds such a row.
    parts = []

    def exactly(part, points):
        parts.append(part.n)
        x, weights = part.store.evenly(part.n)
        arrays.downloads.clear()  # This copy is the test's own.
        return ndtr(points - x.T) @ weights

    found = KernelSums(held(X, algorithm=algorithm), np.eye(1)).below(P, exactly)
    np.testing.assert_allclose(found, ndtr(P - X.T) @ WEIGHTS / WEIGHTS.sum(), rtol=0, atol=1e-11)
    # A far row is summed where it is, and taken away where the lattice has put it.
    assert parts == ([N] if algorithm == "direct" else [1, 1] if far else [])
    assert (parts == [N]) == (algorithm == "direct")


@pytest.mark.parametrize("interpolates", [False, True])
def test_a_scale_for_each_point(held, monkeypatch, interpolates):
    if interpolates:
        take_shortcuts(monkeypatch)
    X, P, scales = rows(1), np.linspace(-4, 4, 6)[:, None], np.linspace(1, 1.6, 6)
    exact = [oracle.logpdf(X, np.eye(1) * s**2, P[[j]], WEIGHTS)[0] for j, s in enumerate(scales)]
    found = KernelSums(held(X), np.eye(1)).logs_with_point_scales(P, scales)
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-5)


def test_the_variance_and_fourier_coefficients(held):
    X, P = rows(1), np.linspace(-3, 3, 5)[:, None]
    sample, shares = held(X), WEIGHTS / WEIGHTS.sum()
    squares = np.exp(-((P - X.T) ** 2)) / (2 * np.pi) @ shares / WEIGHTS.sum()
    found = KernelSums(sample, np.eye(1)).log_variance_at(P)
    np.testing.assert_allclose(found, np.log(squares), rtol=0, atol=1e-5)
    waves = np.exp(-2j * np.pi * np.arange(6)[:, None] * (X.T + 100) / 200) @ shares
    found = engine.Fourier(np.array([-100.0, 100.0])).coefficients(sample, 5)
    np.testing.assert_allclose(found, waves, rtol=0, atol=1e-12)


def test_pairs_of_a_polynomial(backend):
    X, shares = rows(1), WEIGHTS / WEIGHTS.sum()
    sums = PairSums(prepare(X, WEIGHTS, None, Settings(backend)), 1e-5, searching=False)
    exact = shares @ np.maximum(1 - ((X - X.T) / 0.7) ** 2, 0) @ shares
    assert sums.of_polynomial(Polynomial([1, 0, -1]), 0.7) == pytest.approx(exact, rel=1e-10)


def test_each_row_among_the_others(backend):
    X, H, weights = rows(2)[:300], np.eye(2) / 4, WEIGHTS[:300]
    sums = KernelSums(prepare(X, weights, None, Settings(backend)), H)
    exact = [
        oracle.logpdf(np.delete(X, i, 0), H, X[[i]], np.delete(weights, i))[0] for i in range(300)
    ]
    np.testing.assert_allclose(sums.at_rows(leave_out=True, log=True), exact, rtol=0, atol=1e-5)
    np.testing.assert_allclose(sums.at_rows(log=True), oracle.logpdf(X, H, X, weights), 0, 1e-5)


def test_sums_that_need_rows_in_one_place_refuse_dask():
    sums = KernelSums(
        prepare(da.from_array(rows(1), chunks=600), None, None, Settings()), np.eye(1)
    )
    with pytest.raises(TypeError, match="Dask"):
        sums.at_rows(leave_out=True)
    with pytest.raises(TypeError, match="Dask"):
        sums.resampled_pairs([np.ones(N)], 1)


@pytest.mark.parametrize("algorithm", ["pruned", "grid"])
@pytest.mark.parametrize("kind", ["mixture", "cauchy", "weights"])
def test_expansions_are_relative_to_the_local_density(backend, kind, algorithm):
    X, H, weights = case(kind, 800, 2)
    P = np.r_[X[:300], 4 * X[:300]]
    sample = prepare(X, weights, None, Settings(backend, algorithm=algorithm))
    exact = np.exp(oracle.logpdf(X, H, P, weights))
    allowed = 1e-5 * np.maximum(exact, np.exp(oracle.log_phi(np.zeros(2), H)) / 800)
    gradient = np.column_stack([oracle.derivative(X, H, P, [k], weights) for k in (0, 1)])
    for reused in False, True:
        sums = KernelSums(sample, H, Accuracy(least=1 / 800), reused=reused)
        log, slope, _ = sums.expansion_at(P, 1)
        assert (np.abs(np.exp(log) - exact) <= allowed).all()
        error = np.exp(log)[:, None] * slope - gradient @ np.linalg.cholesky(H)
        assert (np.abs(error).max(axis=1) <= 2 * allowed).all()


@pytest.mark.parametrize(
    ("kind", "d", "algorithm"),
    [("cauchy", 1, "grid"), ("cauchy", 2, "grid"), ("clusters", 2, "grid"), ("outlier", 5, "auto")],
)
def test_resampled_pairs(backend, monkeypatch, kind, d, algorithm):
    monkeypatch.setattr(resampling, "WORKSPACE", 2000)
    X, H, _ = case(kind, 900, d)
    signs = np.random.default_rng(0).normal(size=(5, len(X)))
    sums = KernelSums(prepare(X, None, None, Settings(backend, algorithm=algorithm)), H)
    terms = np.exp(-oracle.squared_distances(X[:, None] - X, H) / 2)
    exact = np.einsum("pi,ij,pj->p", signs, terms, signs)
    np.testing.assert_allclose(sums.resampled_pairs(signs, 5), exact, rtol=1e-2)
    monkeypatch.setattr(resampling, "WORKSPACE", 20_000)
    groups = np.arange(len(X)) % 3
    columns = (groups == np.arange(3)[:, None]) * np.abs(signs[0])
    found = sums.between_groups(groups, np.abs(signs[0]))
    np.testing.assert_allclose(found, columns @ terms @ columns.T, rtol=1e-2)


@pytest.mark.parametrize("algorithm", ["pruned", "grid"])
def test_a_scale_for_each_row(backend, algorithm):
    X, P = rows(2)[:400], 2 * rows(2)[:60]
    scales = np.linspace(0.7, 1.3, 400)
    sums = KernelSums(prepare(X, None, None, Settings(backend, algorithm=algorithm)), np.eye(2))
    terms = -((P[:, None] - X) ** 2).sum(axis=2) / (2 * scales**2) - np.log(2 * np.pi * scales**2)
    exact = logsumexp(terms, axis=1) - np.log(400)
    np.testing.assert_allclose(sums.logs_with_row_scales(P, scales), exact, rtol=0, atol=1e-5)


def test_running_totals_leave_to_tiles_the_sums_that_they_would_round_away(monkeypatch):
    take_shortcuts(monkeypatch)
    sample = prepare([0.0, 5.0], [1.0, 1e-20], None, Settings())
    kernel = FactorKernel(np.eye(1), [Factor(PARABOLA, (0,))])
    found = KernelSums(sample, kernel).at(np.array([[5.5]]))
    np.testing.assert_allclose(found, 0.75e-20, rtol=1e-5)


def test_a_small_sum_reaches_the_rows_beyond_its_first_cut():
    X = np.linspace(-10, 0, 2000)
    sums = KernelSums(prepare(X, None, None, Settings(algorithm="pruned")), TAILS)
    for x in 20.0, 24.0, 28.0:
        assert sums.at(np.array([[x]]), log=True) == pytest.approx(logsumexp(X - x), abs=1e-5)


def test_faint_rows_have_their_own_weight():
    sample = prepare([0.0, 1, 2, 5000], [1e10, 1e10, 1e10, 1e-300], None, Settings())
    P, log_weight = np.array([[5000.0]]), -310 * np.log(10)  # The heaviest becomes 1.
    assert KernelSums(sample, TAILS).at(P, log=True) == pytest.approx(log_weight, abs=1e-5)
    expected = log_weight - np.log(3 * np.sqrt(2 * np.pi))
    assert KernelSums(sample, np.eye(1)).at(P, log=True) == pytest.approx(expected, abs=1e-5)


def test_pairs_across_the_borders_of_patches_count_once(monkeypatch):
    monkeypatch.setattr(patch, "MOST_NODES", 200)  # No lattice then holds all the rows.
    X = np.linspace(0, 300, N)
    sample = prepare(X, None, None, Settings(algorithm="grid"))
    terms = np.exp(-((X[:, None] - X) ** 2) / 2)
    with gpukde.explain() as steps:
        found = PairSums(sample, 1e-5, searching=False).total(np.eye(1))
    assert len(steps) > 1
    assert found == pytest.approx(terms.mean() / np.sqrt(2 * np.pi), rel=1e-5)
    # These weights sum to 0 over any kernel, unless the pairs on one side of it are missing.
    signs = (-1.0) ** np.arange(N) * np.sin(np.pi * X / 300)
    (found,) = KernelSums(sample, np.eye(1)).resampled_pairs([signs], 1)
    assert found == pytest.approx(signs @ terms @ signs, abs=0.05)
