"""Default windows show the bulk, whatever the tails do."""

import numpy as np
import pytest

import gpukde
from tests.samples import mixture


def window_of(X, h, **weights):
    """(2, d)"""
    axes = gpukde.KDE(h).fit(X, **weights).grid(2).axes
    return np.array(axes).T


def integral(grid):
    return grid.values.sum() * np.prod([axis[1] - axis[0] for axis in grid.axes])


def coded(share, n=5000, d=2, code=99999999):
    """Normal rows, some of which have a code for "missing" in column 0."""
    X = np.random.RandomState(0).randn(n, d)
    X[: int(share * n), 0] = code
    return X


@pytest.mark.parametrize(("d", "n"), [(1, 5), (1, 40_000), (2, 40_000), (3, 40_000), (4, 300)])
@pytest.mark.parametrize("h", [0.5, 1e-3])
def test_light_tails_are_shown_whole(d, n, h):
    r = np.random.RandomState(0)
    for X in r.randn(n, d), r.rand(n, d), mixture(n, d), r.randint(0, 2, (n, d)):
        expected = [X.min(axis=0) - 4 * h, X.max(axis=0) + 4 * h]
        np.testing.assert_allclose(window_of(X, h), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("draw", "h", "least", "peak"),
    [
        (lambda r: r.lognormal(0, 1.5, (100_000, 2)), 0.035, 0.9, [0.15, 0.15]),
        (lambda r: r.standard_cauchy(100_000), 0.1, 0.99, [0]),
        (lambda r: -r.lognormal(0, 1.5, (20_000, 3)), 0.1, 0.8, [-0.25] * 3),
    ],
)
def test_a_grid_on_heavy_tails_resolves_most_of_the_mass(draw, h, least, peak):
    kde = gpukde.KDE(h).fit(draw(np.random.RandomState(0)))
    grid = kde.grid()
    inside = kde.probability(*np.array([axis[[0, -1]] for axis in grid.axes]).T)
    assert inside > least
    assert integral(grid) == pytest.approx(inside, abs=0.005)
    assert grid.values.max() > 0.9 * kde.pdf(peak)[0]


@pytest.mark.parametrize("code", [99999999, -1e30])
@pytest.mark.parametrize("share", [0.0002, 0.1, 0.5, 0.8])
def test_a_missing_value_code_does_not_move_the_window(share, code):
    X = coded(share, code=code)
    expected = window_of(X[X[:, 0] != code], 0.2)
    np.testing.assert_allclose(window_of(X, 0.2), expected)
    weights = np.random.RandomState(1).uniform(0.1, 1, len(X))
    np.testing.assert_allclose(window_of(X, 0.2, sample_weight=weights), expected)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_small_population_stays_in_view_if_the_grid_resolves_it(side):
    r = np.random.RandomState(0)
    X = np.r_[r.randn(5000, 2), side * 60 + r.randn(20, 2)]
    np.testing.assert_allclose(window_of(np.r_[X, [[1e6, -1e6]]], 0.2), window_of(X, 0.2))
    assert (np.abs(window_of(X, 0.2)).max(axis=0) > 60).all()


def test_all_columns_settle_on_one_of_two_far_groups():
    r = np.random.RandomState(0)
    X = r.randn(4000, 2) + np.repeat([[1e6, 0], [0, 1e6]], 2000, axis=0)
    assert integral(gpukde.KDE(0.3).fit(X).grid()) == pytest.approx(0.5, abs=1e-3)


def test_the_window_follows_the_weight():
    x = np.random.RandomState(0).randn(1000)
    x[:100] += 1e6
    heavy = np.where(x > 100, 50, 1)
    for weighting in "sample_weight", "counts":
        np.testing.assert_allclose(window_of(x, 0.2, **{weighting: heavy}), window_of(x[:100], 0.2))


def test_the_window_stays_within_bounds():
    x = np.random.RandomState(0).lognormal(0, 2, 20_000)
    kde = gpukde.KDE(0.05, bounds=[(0, 1e9)]).fit(x)
    (nodes,), values = kde.grid()
    assert nodes[0] == 0 and 0.95 < kde.cdf(nodes[-1])[0] < 1
    assert np.trapezoid(values, nodes) == pytest.approx(kde.cdf(nodes[-1])[0], abs=0.002)


@pytest.mark.parametrize("decimals", [1, 15])
def test_neither_order_nor_units_move_the_window(decimals):
    r = np.random.RandomState(0)
    X = np.round(np.c_[r.standard_cauchy(30_000), r.lognormal(0, 2, 30_000)], decimals)
    for weights in np.ones(len(X)), r.exponential(size=len(X)):
        expected = window_of(X, 0.1, sample_weight=weights)
        for order in np.argsort(X[:, 0]), r.permutation(len(X)):
            found = window_of(X[order], 0.1, sample_weight=weights[order])
            np.testing.assert_array_equal(found, expected)
        unit = np.array([3e-7, 7e5])
        moved = window_of((X + 100) * unit, 0.1 * unit, sample_weight=weights)
        np.testing.assert_allclose(moved / unit - 100, expected)


def test_a_far_row_does_not_blind_the_local_comparison():
    r = np.random.RandomState(0)
    found = gpukde.compare_local(np.r_[r.randn(5000), 1e6], 0.5 + r.randn(5000))
    (x,) = found.axes
    assert found.first_higher[(x > -1.5) & (x < -0.5)].all()
    assert found.second_higher[(x > 1) & (x < 2)].all() and found.tested.mean() > 0.5


def test_a_far_row_changes_nothing_in_the_tests_of_shape():
    x = np.random.RandomState(0).randn(5000)
    far, clean = (gpukde.significance(rows, bandwidth=0.4) for rows in (np.r_[x, 1e6], x))
    np.testing.assert_array_equal(far.axes, clean.axes)
    assert far.modal_region.any() and far.tested.sum() == clean.tested.sum()
    assert np.ptp(gpukde.sizer(coded(0.3, d=1), bandwidths=[0.2]).positions) < 12
