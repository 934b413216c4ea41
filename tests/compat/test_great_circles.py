"""KernelDensity(metric="haversine") against the exact sum over arcs."""

import pickle

import numpy as np
import pytest
import sklearn.neighbors

from gpukde.compat import KernelDensity
from gpukde.runtime import progress
from tests.spheres import ARC_KERNELS, arc_logpdf, around, everywhere


@pytest.mark.parametrize("kernel", ARC_KERNELS)
@pytest.mark.parametrize("h", [1e-4, 0.03, 0.15, 2, 3.1])
@pytest.mark.parametrize("rtol", [0, 1e-5])
def test_every_point_is_within_rtol(kernel, h, rtol):
    km = 6371 * min(h, 0.3)
    X = np.radians(np.r_[around((70, 179), 3 * km, 1200), everywhere(20)])
    weights = np.random.default_rng(0).lognormal(size=len(X))
    antipodes = X[:3] * [-1, 1] + [0, np.pi]
    P = np.r_[X[:80], np.radians(np.r_[around((70, 179), 12 * km, 130, 1), everywhere(20, 2)])]
    P = np.r_[P, antipodes]
    kde = KernelDensity(bandwidth=h, kernel=kernel, metric="haversine", rtol=rtol)
    found = kde.fit(X, sample_weight=weights).score_samples(P)
    exact = arc_logpdf(kernel, h, X, P, weights)
    np.testing.assert_allclose(found, exact, rtol=1e-13, atol=rtol or 1e-10)


@pytest.mark.parametrize("kernel", [name for name in ARC_KERNELS if name != "cosine"])
def test_it_is_scikit_learns_near_the_rows(kernel):
    X = np.radians(around((-10, -60), 600, 100))
    options = {"bandwidth": 0.04, "kernel": kernel, "metric": "haversine"}
    ours = pickle.loads(pickle.dumps(KernelDensity(**options).fit(X)))
    theirs = sklearn.neighbors.KernelDensity(**options).fit(X)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-9)
    np.testing.assert_allclose(ours.tree_.query(X, 2)[0], theirs.tree_.query(X, 2)[0])


@pytest.mark.parametrize("kernel", ["gaussian", "linear"])
def test_terms_added_one_by_one_are_forecast(kernel, monkeypatch, caplog):
    monkeypatch.setattr(progress, "_LEAST_MEASURED", 0)
    monkeypatch.setattr(progress, "_LONG", 0)
    X = np.radians(everywhere(600))
    KernelDensity(bandwidth=3, kernel=kernel, metric="haversine").fit(X).score_samples(X)
    assert "expect about" in caplog.text


@pytest.mark.parametrize(
    ("X", "cause"), [([[48.9, 2.3]], "degrees"), ([[2.4, 0.6]], "swapped"), ([[1, 1, 1]], "2 dim")]
)
def test_rows_that_are_not_places_in_radians(X, cause):
    with pytest.raises(ValueError, match=cause):
        KernelDensity(metric="haversine").fit(X)
