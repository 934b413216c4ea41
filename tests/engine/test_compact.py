"""The routes for compact kernels: the moments of a tree's nodes, and a lattice on a line."""

import numpy as np
import pytest

import gpukde
from tests import shapes
from tests.samples import case


@pytest.mark.parametrize(
    ("name", "product", "d"),
    [("epanechnikov", False, 2), ("biweight", False, 3), ("uniform", True, 2)],
)
def test_moments_of_nodes_give_the_exact_sums(backend, name, product, d):
    X, H, weights = case("weights", 2000, d)
    H = 16 * (np.diag(H.diagonal()) if product else H)  # Whole nodes fit inside such a kernel.
    P = np.r_[X[:200], 4 * X[:50]]
    kde = gpukde.KDE(H, kernel=name, product=product, backend=backend)
    with gpukde.explain() as steps:
        found = kde.fit(X, sample_weight=weights).pdf(P)
    exact = shapes.pdf(name, product, X, H, P, weights)
    assert "moments of the nodes" in steps[0].reason
    assert (exact == 0).any() and np.allclose(found, exact, rtol=1e-9, atol=0)
