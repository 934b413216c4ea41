"""Populations."""

import dask.array as da
import numpy as np
import pytest

import gpukde
from tests.features.helpers import ring
from tests.samples import case, mixture


@pytest.mark.parametrize("d", [1, 2, 3, 6])
def test_populations_and_their_shares(d):
    r = np.random.default_rng(d)
    truth = np.repeat([0, 1, 2], [1200, 600, 200])
    X = r.normal(size=(len(truth), d)) + np.outer(np.array([0, 8, -8])[truth], np.eye(d)[0])
    X[0] = 1e5  # An outlier is not a population.
    found = gpukde.find_populations(X)
    np.testing.assert_allclose(found.shares, [0.6, 0.3, 0.1], atol=0.005)
    np.testing.assert_allclose(found.centers[:, 0], [0, 8, -8], atol=0.8)
    assert (found.labels == truth).mean() > 0.995
    assert (found.predict(X[:300:3]) == found.labels[:300:3]).all()
    assert found.predict(np.outer([30, -30], np.eye(d)[0])).tolist() == [1, 2]


def test_populations_on_every_backend_with_counts(backend):
    X = np.r_[mixture(60, 2), mixture(60, 2) + 15]
    found = gpukde.find_populations(X, bandwidth=2, counts=[3] * 60 + [1] * 60, backend=backend)
    assert found.shares.tolist() == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("kind", ["uniform", "lognormal", "ring"])
def test_noise_is_one_population(kind):
    X = ring() if kind == "ring" else case(kind, 3000, 2).X
    assert gpukde.find_populations(X).shares.tolist() == pytest.approx([1])
    assert len(gpukde.find_populations(X, bandwidth=X.std() / 25).shares) == 1


def test_predictions_for_dask_points_are_lazy():
    X = np.random.default_rng(0).normal(np.repeat([0, 9], [200, 100]))
    found = gpukde.find_populations(X, bandwidth=1, nan_policy="omit")
    lazy = found.predict(da.from_array(np.array([8, np.nan, 1]), 2))
    assert lazy.compute(scheduler="synchronous").tolist() == [1, -1, 0]
