"""The routes for compact kernels: moments of nodes, means of cells, and a lattice on a line."""

import numpy as np
import pytest

import gpukde
from gpukde.kernels.forms import form_of
from tests import oracle, shapes
from tests.geometries import take_shortcuts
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


@pytest.mark.parametrize(
    ("name", "d", "rtol"),
    [
        ("epanechnikov", 2, 1e-2),
        ("epanechnikov", 2, 1e-5),
        ("epanechnikov", 3, 1e-2),
        ("biweight", 2, 1e-2),
    ],
)
def test_means_of_cells_keep_the_tolerance_where_an_edge_cuts_a_lump(
    backend, monkeypatch, name, d, rtol
):
    take_shortcuts(monkeypatch)
    r = np.random.default_rng(d)
    # In kernel radii: a lump smaller than a cell, a cloud, and clusters beyond the curve's cube.
    lump = r.normal(0, 0.2 * rtol**0.5, (900, d))
    X = np.r_[lump, r.normal(0, 0.4, (500, d)), lump[:30] + 5e3, lump[:30] - 1e9]
    weights = 10 ** r.uniform(-2, 0, len(X))
    H = np.eye(d) * form_of(gpukde.kernels.get(name), d, False).deviation ** 2
    directions = r.normal(size=(300, d))
    rim = directions / np.linalg.norm(directions, axis=1)[:, None] * r.uniform(0.9, 1.05, (300, 1))
    P = np.r_[rim, 4 * rim[:20], X[::5]]
    kde = gpukde.KDE(H, kernel=name, rtol=rtol, algorithm="pruned", backend=backend)
    with gpukde.explain() as steps:
        found = kde.fit(X, sample_weight=weights).pdf(P)
    exact = shapes.pdf(name, False, X, H, P, weights)
    assert "means of cells" in steps[0].reason
    assert (exact == 0).any() and np.allclose(found, exact, rtol=rtol, atol=0)
    assert not np.allclose(found, exact, rtol=rtol / 100, atol=0)  # Cells served some.


@pytest.mark.parametrize(("h", "words"), [(0.3, "means of cells"), (1e-3, "moments of the nodes")])
def test_a_large_job_takes_means_of_cells_unless_its_rows_are_far_apart(h, words):
    X = case("mixture", 20_000, 2).X
    found = []
    for n_jobs in 1, 3:
        with gpukde.explain() as steps:
            kde = gpukde.KDE(h, kernel="epanechnikov", rtol=1e-2, backend="numba", n_jobs=n_jobs)
            found.append(kde.fit(X).pdf(X))
        assert words in steps[0].reason
    assert np.array_equal(*found)
    exact = shapes.pdf("epanechnikov", False, X, h * h * np.eye(2), X[:50])
    assert np.allclose(found[0][:50], exact, rtol=1e-2, atol=0)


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


@pytest.mark.parametrize(("rtol", "precision"), [(1e-4, "float32"), (1e-9, "float64")])
def test_a_compact_grid_takes_float32_only_where_its_rounding_fits(backend, rtol, precision):
    X, H, weights = case("weights", 300, 2)
    kde = gpukde.KDE(4 * H, kernel="triangle", rtol=rtol, algorithm="scatter", backend=backend)
    with gpukde.explain() as steps:
        axes, found = kde.fit(X, sample_weight=weights).grid(41)
    exact = shapes.pdf("triangle", False, X, 4 * H, oracle.nodes(axes), weights)
    assert (steps[0].route, steps[0].precision) == ("scatter", precision)
    assert np.abs(found.ravel() - exact).max() <= rtol * exact.max()
    assert (exact == 0).any() and not found.ravel()[exact == 0].any()


@pytest.mark.parametrize(("n", "words"), [(20_000, "running totals"), (40_000, "on a line")])
@pytest.mark.parametrize("name", ["epanechnikov", "triangle"])
def test_a_line_is_right_with_rows_so_far_that_they_round_by_more_than_a_kernel(name, n, words):
    r = np.random.default_rng(0)
    far = r.choice([-1, 1], 60) * np.geomspace(1e13, 1e37, 60)
    X = np.r_[far, far, r.normal(size=n)][:, None]
    with gpukde.explain() as steps:
        found = gpukde.KDE(0.3, kernel=name, backend="numba").fit(X).pdf(X)
    assert words in steps[0].reason
    exact = shapes.pdf(name, False, X, 0.09 * np.eye(1), X[60:160])
    assert exact.all() and np.allclose(found[60:160], exact, rtol=1e-4, atol=0)
