"""Where a search on a large sample starts."""

import numpy as np

from gpukde import select_bandwidth
from gpukde.bandwidth import cross_validation, scouts, search
from tests.samples import mixture


def test_the_likelihoods_scouts_lead_to_the_same_minimum(monkeypatch):
    X = mixture(1 << 15, 2)
    unscouted = select_bandwidth(X, "likelihood").H
    monkeypatch.setattr(scouts, "_LEAST_FOR_LIKELIHOOD", 1024)
    scouted = select_bandwidth(X, "likelihood").H
    assert not np.array_equal(scouted, unscouted)
    np.testing.assert_allclose(np.linalg.eigvals(np.linalg.solve(unscouted, scouted)), 1, rtol=2e-3)


def test_a_near_start_ends_within_half_the_promised_error_beside_sharp_edges(monkeypatch):
    X = np.random.default_rng(25).random((125_000, 2))
    found = select_bandwidth(X, "ucv").H
    monkeypatch.setattr(cross_validation, "_FLAT_FOR_MANY", search.FLAT)
    minimum = select_bandwidth(X, "ucv").H
    np.testing.assert_allclose(np.linalg.eigvals(np.linalg.solve(minimum, found)), 1, rtol=1e-3)
