"""Many derivatives of a sum over pairs at once, against each pair's own."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermeval

from gpukde.data.preparing import prepare
from gpukde.engine import PairSums
from gpukde.engine.routes import pair_moments, pair_tiles
from gpukde.kernels.tensors import entries
from gpukde.runtime.settings import Settings


@pytest.mark.parametrize(("order", "apart"), [(8, 3), (6, 3), (6, 300), (6, 1e9)])
def test_every_derivative_of_an_order(backend, monkeypatch, order, apart):
    """Far from the centre the binomial terms would cancel too much, and tiles take over."""
    for name, size in ("_TARGETS", 200), ("_SOURCES", 120), ("_AT_ONCE", 1):
        monkeypatch.setattr(pair_moments, name, size)
    r, n, d = np.random.default_rng(0), 310, 5
    X = r.normal(size=(n, d)) + apart * (r.random((n, 1)) < 0.3)
    shares = r.dirichlet(np.ones(n))
    wanted = entries(d, order)
    if apart > 3:  # Whether it declines is all that is asked.
        sources = PairSums(prepare(X, shares, None, Settings(backend)), 1e-5, False).sources
        assert pair_moments.moment_totals(sources, np.eye(d), wanted, 1e-5) is None
        return
    monkeypatch.delattr(pair_tiles.TiledPairs, "_totals")
    sums = PairSums(prepare(X, shares, None, Settings(backend)), 1e-5, searching=False)
    found = sums.derivatives(np.eye(d), wanted, own=True)

    u = X.T[:, :, None] - X.T[:, None]
    kernels = np.outer(shares, shares) * np.exp(-(u**2).sum(axis=0) / 2) / (2 * np.pi) ** (d / 2)
    for place in np.r_[0, r.integers(len(wanted), size=8), -1]:
        factors = [hermeval(u[k], np.eye(order + 1)[wanted[place].count(k)]) for k in range(d)]
        exact = (kernels * np.prod(factors, axis=0)).sum()
        assert abs(found[place] - exact) < 1e-8 * kernels.sum()
