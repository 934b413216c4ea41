"""Where a search on a large sample starts."""

import numpy as np

from gpukde import select_bandwidth
from gpukde.bandwidth import scouts
from tests.samples import mixture


def test_the_likelihoods_scouts_lead_to_the_same_minimum(monkeypatch):
    X = mixture(1 << 15, 2)
    unscouted = select_bandwidth(X, "likelihood").H
    monkeypatch.setattr(scouts, "_LEAST_FOR_LIKELIHOOD", 1024)
    scouted = select_bandwidth(X, "likelihood").H
    assert not np.array_equal(scouted, unscouted)
    np.testing.assert_allclose(np.linalg.eigvals(np.linalg.solve(unscouted, scouted)), 1, rtol=2e-3)
