"""The likelihood's gradient, which lattices give by Parseval's sum."""

import numpy as np
import pytest

import gpukde
from gpukde.bandwidth.likelihood import Likelihood
from gpukde.data.preparing import prepare
from gpukde.runtime.settings import Settings
from tests import oracle
from tests.samples import case


@pytest.mark.parametrize(("kind", "d"), [("mixture", 1), ("weights", 2), ("lognormal", 2)])
def test_a_lattice_gives_the_slope_of_the_exact_likelihood(backend, kind, d):
    X, H, weights = case(kind, 300, d)
    shares = oracle.shares(X, weights)
    others = shares * (1 - np.eye(len(X))) / (1 - shares[:, None])

    def exact(H):
        return -shares @ np.log((others * np.exp(oracle.log_phi(X[:, None] - X, H))).sum(axis=1))

    sample = prepare(X, weights, None, Settings(backend, algorithm="grid"))
    with gpukde.explain() as steps:
        value, gradient = Likelihood(sample, 1e-6).with_gradient(H)
    root = np.linalg.cholesky(H)
    change = 1e-4 * root @ (np.ones((d, d)) + np.diag(np.arange(d))) @ root.T
    assert steps[0].route == "grid" and value == pytest.approx(exact(H), abs=1e-6)
    slope = (exact(H + change) - exact(H - change)) / 2
    assert (gradient * change).sum() == pytest.approx(slope, rel=1e-4)
