"""Exact sums under a full matrix in several dimensions, which are whitened once."""

import numpy as np
import pytest

import gpukde
from gpukde.engine.routes.tiles import Ladder
from tests import precise
from tests.samples import mixture, normal_reference

pytestmark = pytest.mark.skipif(
    np.finfo(np.longdouble).eps == np.finfo(float).eps, reason="long double is only float64"
)
X = mixture(1000, 8) + 1e6
H = normal_reference(X)
#: Most are twice as far out as the rows. The first few are too far to be whitened with them.
P = 1e6 + mixture(300, 8, seed=1) * np.r_[np.full(5, 500), np.full(295, 2)][:, None]
CHECKED = slice(20)


def test_tiles_serve_nearly_every_target(backend, monkeypatch):
    alone = []

    def watched(ladder, targets, skips, factored=Ladder.factored):
        alone.append(len(targets))
        return factored(ladder, targets, skips)

    monkeypatch.setattr(Ladder, "factored", watched)
    logs = gpukde.KDE(H, rtol=0, algorithm="direct", backend=backend).fit(X).logpdf(P)
    exact = precise.logpdf(X, H, P[CHECKED])
    np.testing.assert_allclose(logs[CHECKED], exact, rtol=1e-14, atol=1e-12)
    assert sum(alone) < 30


def test_derivatives_stay_along_the_axes_of_the_data():
    found = gpukde.KDE(H, rtol=0, backend="numpy").fit(X).gradient(X[:300])
    for k in 0, 7:
        exact = precise.derivative(X, H, X[CHECKED], (k,))
        assert np.abs(found[CHECKED, k] - exact).max() < 1e-12 * np.abs(found[:, k]).max()
