"""A code such as -1e30 has the features that it would have at a modest distance."""

import numpy as np
import pytest
from pytest import approx

import gpukde
from gpukde.features.gaps import Gaps, with_gaps_closed

NEAR = -1000.0
CODE = -1e30


def with_code(code, d, **options):
    X = np.random.default_rng(0).normal(size=(400, d))
    X[:80, 0] = code
    return gpukde.KDE(0.3 * (np.eye(d) + 0.5), **options).fit(X)


@pytest.mark.parametrize("d", [1, 2])
def test_critical_points_and_modes_at_a_code(d):
    near, far = (gpukde.critical_points(with_code(code, d)) for code in (NEAR, CODE))
    assert far.kinds.tolist() == near.kinds.tolist()
    is_mode = near.kinds == "mode"
    expected = near.points[is_mode]
    expected[expected[:, 0] < NEAR / 2, 0] = CODE
    assert (expected[:, 0] == CODE).any()
    for points in far.points[is_mode], gpukde.find_modes(with_code(CODE, d)).points:
        in_order = np.argsort(points[:, -1]), np.argsort(expected[:, -1])
        np.testing.assert_allclose(points[in_order[0]], expected[in_order[1]], atol=1e-4)
    if d == 1:
        assert far.points[-1, 0] == approx(CODE / 2, rel=1e-3)


@pytest.mark.parametrize(
    ("d", "options"),
    [(1, {}), (2, {}), (2, {"kernel": "biweight"}), (1, {"bounds": [(None, 3.2)]})],
)
def test_regions_at_a_code(d, options):
    estimates = [with_code(code, d, **options) for code in (NEAR, CODE)]
    (near,), (far,) = (gpukde.density_regions(kde, 0.9) for kde in estimates)
    assert far.level == approx(near.level, rel=0.01)
    assert far.area == approx(near.area, rel=0.01)
    assert gpukde.contour_levels(estimates[1], 0.9) == approx([far.level])
    outlines = far.intervals[:, :, None] if d == 1 else far.polygons
    assert sum((outline[:, 0] == CODE).all() for outline in outlines) == 1


def test_a_marginal_keeps_its_own_kernel():
    near, far = (with_code(code, 2, kernel="uniform").marginal(0) for code in (NEAR, CODE))
    moved, gaps = with_gaps_closed(far)
    points = np.linspace(-3, 3, 50)[:, None]
    np.testing.assert_allclose(moved.pdf(gaps.close(points)), near.pdf(points), rtol=1e-4)


def test_a_ridge_runs_along_a_code():
    points = gpukde.find_ridges(with_code(CODE, 2)).points
    assert np.ptp(points[points[:, 0] == CODE, 1]) > 2


@pytest.mark.filterwarnings("error")
def test_populations_in_a_column_of_many_magnitudes():
    r = np.random.default_rng(0)
    X = r.normal(size=(500, 2)) + np.repeat([[0, 0], [0, 9]], [300, 200], axis=0)
    X[:40, 0] = np.geomspace(1e12, 1e50, 40)
    found = gpukde.find_populations(X, bandwidth=[[0.5, 0.2], [0.2, 0.5]])
    assert found.labels[40:].tolist() == [0] * 260 + [1] * 200
    assert (found.predict(X) == found.labels).all()
    np.testing.assert_allclose(found.centers, [[0, 0], [0, 9]], atol=0.5)


def test_closing_keeps_order_and_short_distances_and_can_be_undone():
    sample = gpukde.KDE(1).fit([CODE, 0, 3, 500, 1e12, 1e300]).estimate_.centres
    gaps = Gaps.of(sample, np.eye(1))
    points = np.array([[-1e40, CODE, -1e9, -7, 0, 3, 40, 300, 500, 1e12, 1e12 + 2, 1e300]]).T
    closed = gaps.close(points)
    assert (np.diff(closed[:, 0]) > 0).all() and np.abs(closed).max() < 1e6
    np.testing.assert_allclose(np.diff(closed[:, 0])[[3, 4, 5, 9]], [7, 3, 37, 2])
    np.testing.assert_allclose(gaps.reopen(closed), points, rtol=1e-9, atol=1e-9)
