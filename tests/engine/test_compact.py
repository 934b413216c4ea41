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


@pytest.mark.parametrize("name", ["epanechnikov", "triangle", "skewed"])
@pytest.mark.parametrize("rtol", [1e-2, 1e-4])
def test_a_lattice_on_a_line_is_right_at_corners_and_beyond_its_ends(backend, name, rtol):
    # A pile of rows makes the kernel's corners those of the estimate.
    X = np.r_[case("cauchy", 1500, 1).X, np.zeros((500, 1))]
    H = np.eye(1) * shapes.deviation(name) ** 2
    corners = np.add.outer([-1, -2 / 7, 0, 5 / 7, 1], np.linspace(-0.01, 0.01, 41)).reshape(-1, 1)
    P = np.r_[corners, np.linspace(-4, 4, 900)[:, None], X[:100], [[1e300]]]
    with gpukde.explain() as steps:
        found = (
            gpukde.KDE(H, kernel=name, rtol=rtol, algorithm="grid", backend=backend).fit(X).pdf(P)
        )
    exact = shapes.pdf(name, False, X, H, P)
    assert steps[0].route == "grid"
    assert np.allclose(found, exact, rtol=rtol, atol=1e-15)
    assert not np.allclose(found, exact, rtol=1e-9, atol=1e-15)  # The lattice served some.
