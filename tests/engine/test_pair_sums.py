"""Sums over pairs that use what earlier ones have made: a kept lattice, and a fringe's tangent."""

import re
import tracemalloc

import numpy as np
import pytest

import gpukde
from gpukde.backends.numba_backend import NumbaBackend
from gpukde.data.preparing import prepare
from gpukde.engine import PairSums
from gpukde.engine.routes.pair_tiles import TiledPairs
from gpukde.kernels.radial import Radial
from gpukde.runtime.settings import Settings
from tests.samples import mixture

UCV = Radial(half=-2.0)


def sample_with_a_tail(n, d, **settings):
    """A lattice takes the middle, and leaves far rows to tiles."""
    random = np.random.default_rng([n, d])
    X = random.normal(size=(n, d))
    X[: n // 20] *= 1000 ** (1 / d**2) * np.exp(random.normal(size=(n // 20, 1)))
    return prepare(X, None, None, Settings(**settings))


def lattices_of_all_rows(steps, sample):
    return sum(step.route == "grid" and step.sources == sample.n for step in steps)


def exact(sample):
    return PairSums(sample.with_settings(algorithm="direct"), 0, searching=False)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize(
    ("width", "tolerance", "lattices"),
    [(1.1, 1e-3, 1), (0.9, 1e-3, 1), (0.005, 1e-3, 2), (50.0, 1e-3, 2), (0.1, 1e-11, 2)],
)
def test_a_kept_lattice_serves_only_the_sums_that_it_is_accurate_for(
    backend, d, width, tolerance, lattices
):
    sample = sample_with_a_tail(1200, d, backend=backend, algorithm="grid")
    kept = {}
    A = np.diag([0.5, 0.7][:d])
    with gpukde.explain() as steps:
        PairSums(sample, 1e-4, searching=True, kept=kept).with_gradient(UCV, A, own=False)
        later = PairSums(sample, tolerance, searching=False, kept=kept)
        (found,) = later.tensors(width**2 * A, [4], own=True)
    (expected,) = exact(sample.with_settings(backend="numba")).tensors(width**2 * A, [4], own=True)
    assert lattices_of_all_rows(steps, sample) == lattices
    atol = 2 * tolerance * expected.values[0]
    np.testing.assert_allclose(found.values, expected.values, atol=atol, rtol=0)


@pytest.mark.parametrize("g", [Radial(), UCV, Radial(laplacians=2)])
def test_a_column_has_one_lattice_for_a_wide_range_of_kernels(g):
    sample = prepare(np.random.default_rng(0).normal(size=700), None, None, Settings())
    sums = PairSums(sample, 1e-6, searching=True)
    with gpukde.explain() as steps:
        found = [sums.with_gradient(g, np.eye(1) * h**2, own=True) for h in (1, 3, 0.05)]
    # It has nodes closer than the narrowest kernel's width, all across the rows and the widest.
    (step,) = steps
    assert int(re.search(r"with (\d+) nodes", step.reason)[1]) > 20 / 0.05
    for h, (value, slope) in zip((1, 3, 0.05), found, strict=True):
        expected = exact(sample).with_gradient(g, np.eye(1) * h**2, own=True)
        np.testing.assert_allclose(
            [value, slope[0, 0]], np.hstack([expected[0], *expected[1]]), 1e-5
        )


def test_the_last_steps_of_a_search_leave_the_fringe_alone(monkeypatch):
    passes = []

    def counted(self, *arguments, summed=TiledPairs.sum):
        passes.append(self.sources.n)
        return summed(self, *arguments)

    sample = sample_with_a_tail(12_000, 2)
    A = np.array([[0.05, 0.01], [0.01, 0.06]])
    nearby = A * [[1.02, 0.97], [0.97, 1.0]]
    value, slope = exact(sample).with_gradient(UCV, nearby, own=False)
    sums = PairSums(sample, 1e-4, searching=True)
    sums.expect_end(A / 3, 2 * A, 2)
    monkeypatch.setattr(TiledPairs, "sum", counted)
    sums.with_gradient(UCV, A, own=False)
    first = len(passes)
    found_value, found_slope = sums.with_gradient(UCV, nearby, own=False)
    assert 0 < first == len(passes)
    variance = 1 / (2 * np.pi * np.sqrt(np.linalg.det(A)) * sample.n)
    assert abs(found_value - value) < 1e-3 * variance
    assert np.abs((found_slope - slope) @ A).max() < 1e-3 * variance
    sums.with_gradient(UCV, 1.3 * A, own=False)
    assert len(passes) == 2 * first


def test_rows_beyond_the_range_of_float32_leave_the_moments_finite(backend):
    X = np.random.default_rng(0).normal(size=(2000, 1)) * 300
    X[:3, 0] = 1e40, -1e45, 1e50
    sample = prepare(X, None, None, Settings(backend=backend, algorithm="direct"))
    found, expected = (
        PairSums(sample, tolerance, searching=False).tensors(np.eye(1), [4], own=True)[0].values
        for tolerance in (1e-2, 0)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-2, equal_nan=False)


@pytest.mark.parametrize("shape", [(1500, 1401), (1500, 1400), (150, 120, 125), (3, 900, 800)])
def test_a_large_transform_needs_little_more_than_its_spectrum(shape):
    nodes = np.random.default_rng(0).random(shape)
    expected = np.fft.rfftn(nodes)
    backend = NumbaBackend(2)
    backend.rfftn(nodes[:2])  # Importing takes memory too.
    tracemalloc.start()
    found = backend.rfftn_of(lambda values: np.add(values, nodes, out=values), shape)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs(found - expected).max() < 1e-14 * nodes.sum()
    assert peak < 1.4 * expected.nbytes


def test_a_search_in_3d_draws_no_border_through_a_million_dense_rows():
    X = mixture(10**6, 3, seed=12)
    with gpukde.explain() as steps:
        gpukde.select_bandwidth(X, "ucv", backend="numba")
    assert any(step.route == "grid" and step.sources == len(X) for step in steps)
    assert not [step for step in steps if 0.02 * len(X) < step.sources < len(X)]
