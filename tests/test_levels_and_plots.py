import numpy as np
import pytest
from matplotlib import pyplot
from scipy.stats import chi2

import gpukde
from tests.samples import case, mixture

SHARES = np.array([0.25, 0.5, 0.75, 0.95, 0.99])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("d", [1, 2, 5])
def test_levels_of_a_single_normal(d):
    levels = gpukde.contour_levels(gpukde.KDE(1).fit(np.zeros((1, d))), SHARES)
    mass = chi2.cdf(-2 * np.log(levels * (2 * np.pi) ** (d / 2)), d)
    np.testing.assert_allclose(mass, SHARES, atol=2e-3)


@pytest.mark.parametrize("n", [30, 100_000])
def test_levels_hold_their_share_of_the_mass_in_any_row_order(n):
    X, weights = mixture(n, 2), np.random.default_rng(0).exponential(size=n)
    kde = gpukde.KDE().fit(X, sample_weight=weights)
    levels, values = gpukde.contour_levels(kde, SHARES), kde.grid(600).values
    mass = [values[values >= level].sum() / values.sum() for level in levels]
    np.testing.assert_allclose(mass, SHARES, atol=2e-3)
    backwards = gpukde.KDE(kde.bandwidth_).fit(X[::-1], sample_weight=weights[::-1])
    np.testing.assert_allclose(gpukde.contour_levels(backwards, SHARES), levels, rtol=2e-5)


def test_sample_levels_treat_counts_as_repeated_rows():
    X, counts = mixture(40, 2), np.arange(40) % 4
    counted = gpukde.KDE(0.5).fit(X, counts=counts)
    repeated = gpukde.KDE(0.5).fit(np.repeat(X, counts, axis=0))
    levels = [gpukde.contour_levels(kde, SHARES, of="sample") for kde in (counted, repeated)]
    np.testing.assert_allclose(*levels, rtol=2e-5)


def test_contours_lie_on_their_levels_and_ignore_an_outlier():
    X, H, _ = case("outlier", 2000, 2)
    kde = gpukde.KDE(H).fit(X)
    ax = gpukde.plot.contour(kde)
    assert np.ptp(ax.get_xlim()) < 30
    assert [text.get_text() for text in ax.get_legend().texts] == [
        "25%",
        "50%",
        "75%",
        "95%",
        "99%",
    ]
    lines = [each for each in ax.collections if not each.filled]
    for line, level in zip(lines, gpukde.contour_levels(kde, SHARES)[::-1], strict=True):
        np.testing.assert_allclose(kde.pdf(line.get_paths()[0].vertices), level, rtol=0.02)


def test_a_curve_on_given_axes():
    kde, (_, given) = gpukde.KDE().fit(mixture(200, 1)), pyplot.subplots()
    assert gpukde.plot.curve(kde, window=(-1, 2), ax=given) is given
    x, y = given.lines[0].get_data()
    assert (x[0], x[-1]) == (-1, 2)
    np.testing.assert_allclose(y, kde.pdf(x), atol=1e-5)


def test_contours_need_two_columns():
    with pytest.raises(ValueError, match="needs 2 column"):
        gpukde.plot.contour(gpukde.KDE().fit(mixture(50, 3)))


@pytest.mark.parametrize("d", [1, 2])
def test_criteria_mark_each_choice_and_the_bound(d):
    X = mixture(200, d)
    left, right = gpukde.plot.criteria(X, ["ucv", "likelihood"])
    marks = [line.get_xydata()[0, :d] for line in left.lines if line.get_marker() == "o"]
    for mark, method in zip(marks, ["ucv", "likelihood"], strict=True):
        np.testing.assert_allclose(mark, gpukde.select_bandwidth(X, method, form="diagonal").h)
    bound = next(line for line in left.lines if line.get_label() == "oversmoothed bound")
    assert bound.get_xdata()[0] == pytest.approx(gpukde.select_bandwidth(X, "oversmoothed").h[0])
    assert len(right.lines if d == 1 else right.collections) == 2
