"""The lattices on a sphere, against the definition."""

import numpy as np
import pytest

import gpukde
from gpukde.compat import KernelDensity
from gpukde.compat.great_circles import GreatCircleSums
from gpukde.data.preparing import prepare
from gpukde.engine import sphere_means
from gpukde.engine.routes import latitude_band
from gpukde.runtime.settings import Settings
from tests.spheres import arc_logpdf, arcs, around, everywhere, fisher_logpdf


@pytest.fixture(autouse=True)
def free_lattices(monkeypatch):
    """A few thousand rows then count as a crowd."""
    for name in "_PASSES", "_TERM", "_ENTRY_TIME", "_CALLS":
        monkeypatch.setattr(latitude_band, name, 0)


@pytest.mark.parametrize(
    ("place", "width", "rtol"),
    [((0, 180), 1e-4, 1e-7), ((-90, 0), 0.01, 1e-5), ((80, -30), 0.02, 1e-2), ((30, 0), 0.6, 1e-5)],
)
def test_the_bound_holds_beside_a_heavy_row(place, width, rtol, backend):
    X = np.radians(around(place, 2 * 6371 * width, 2500))
    weights = np.r_[1000, np.ones(len(X) - 1)]

    def kernel(arcs):
        return np.exp(-2 * (np.sin(arcs / 2) / width) ** 2)

    places = prepare(X, weights, None, Settings(backend))
    means, errors = sphere_means(places, X, kernel, width, rtol)
    exact = kernel(arcs(X[:150], X)) @ weights / weights.sum()
    assert (np.abs(means[:150] - exact) <= errors[:150]).all()
    assert (errors < rtol * means).mean() > 0.95


@pytest.mark.parametrize(
    ("kernel", "h"), [("gaussian", 0.02), ("gaussian", 0.5), ("exponential", 0.5)]
)
def test_kernels_of_the_arc(kernel, h):
    X = np.radians(np.r_[everywhere(40), around((20, 179), 400, 2500)])
    kde = KernelDensity(bandwidth=h, kernel=kernel, metric="haversine", rtol=1e-5).fit(X)
    with gpukde.explain() as steps:
        found = kde.score_samples(X)
    assert "sphere" in steps[0].reason
    np.testing.assert_allclose(found[:150], arc_logpdf(kernel, h, X, X[:150]), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "h", "km", "antipodal_weight"),
    [
        ("gaussian", 0.52, 300, 1e-9),
        ("gaussian", 1, 0.01, 1),
        ("gaussian", 10, 300, 1),
        ("exponential", 2, 30, 1),
    ],
)
def test_wide_kernels_between_antipodes(kernel, h, km, antipodal_weight, monkeypatch):
    monkeypatch.setattr(GreatCircleSums, "_all_terms", None)  # No point may need them.
    X = np.radians(np.r_[everywhere(40), around((-40, 176), km, 60), around((40, -4), km, 2500)])
    weights = np.random.default_rng(0).lognormal(size=len(X))
    weights[:100] *= antipodal_weight
    kde = KernelDensity(bandwidth=h, kernel=kernel, metric="haversine", rtol=1e-5)
    P = np.r_[X[:150], X * [-1, 1] + [0, np.pi]]
    found = kde.fit(X, sample_weight=weights).score_samples(P)
    exact = arc_logpdf(kernel, h, X, P[:300], weights)
    np.testing.assert_allclose(found[:300], exact, rtol=0, atol=1e-5)


def test_a_gpu_that_is_full_leaves_the_points_to_pairs(monkeypatch, harness):
    def too_large(*_):
        raise MemoryError("Out of memory allocating 1,000 bytes")

    monkeypatch.setattr(latitude_band.Band, "sums", too_large)
    X = np.radians(around((0, 0), 100, 2500))
    places = prepare(X, None, None, Settings("cuda"))
    assert np.isinf(sphere_means(places, X, lambda arcs: np.exp(-(arcs**2)), 0.7, 1e-5)[1]).all()


def test_a_map_from_dask_blocks():
    import dask.array as da

    X = np.r_[everywhere(40), around((-60, 10), 100, 5000)]
    found = gpukde.GeoKDE(60).fit(da.from_array(X, (2520, 2))).logpdf(X)
    np.testing.assert_allclose(found[:100], fisher_logpdf(60, X, X[:100]), rtol=0, atol=1e-5)
