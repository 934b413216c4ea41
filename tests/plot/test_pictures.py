"""What each picture shows."""

import numpy as np
import pytest
from matplotlib import pyplot

import gpukde
from tests.samples import case, mixture

SHARES = np.array([0.25, 0.5, 0.75, 0.95, 0.99])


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
    (lines,) = [each.get_paths() for each in ax.collections if not each.filled]
    for line, level in zip(lines, gpukde.contour_levels(kde, SHARES)[::-1], strict=True):
        np.testing.assert_allclose(kde.pdf(line.vertices), level, rtol=0.02)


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


class Named:
    def __init__(self, X):
        self.X, self.columns = X, [r"$\nosuch$", "b", "c"][: X.shape[1]]

    def __array__(self, dtype=None, copy=None):
        return self.X


def fitted(X):
    return gpukde.KDE(0.5).fit(X)


plot = gpukde.plot
PICTURES = {
    "curve": ([1], lambda X: plot.curve(fitted(X), rug=True, band=True, histogram=True)),
    "contour": ([2], lambda X: plot.contour(fitted(X), points=True)),
    "image": ([2], lambda X: plot.image(fitted(X), log=True)),
    "scatter": ([2], lambda X: plot.scatter(fitted(X))),
    "wireframe": ([2], lambda X: plot.wireframe(fitted(X))),
    "modes": ([1, 2], lambda X: plot.modes(fitted(X), gpukde.critical_points(fitted(X)))),
    "ridges": ([2], lambda X: plot.ridges(fitted(X))),
    "modal_regions": ([1, 2], lambda X: plot.modal_regions(gpukde.significance(X, 40))),
    "populations": ([1, 2], lambda X: plot.populations(gpukde.find_populations(X))),
    "sizer": ([1], lambda X: plot.sizer(gpukde.sizer(X, bandwidths=4))),
    "difference": ([1, 2], lambda X: plot.difference(gpukde.compare_local(X, X.X + 2, 30))),
    "slices": ([3], lambda X: plot.slices(fitted(X), "c", 2)[0]),
    "pairs": ([3], lambda X: plot.pairs(fitted(X))[2, 0]),
}


@pytest.mark.parametrize(("name", "d"), [(k, d) for k, each in PICTURES.items() for d in each[0]])
def test_pictures_render_with_names_as_plain_text(name, d):
    ax = PICTURES[name][1](Named(mixture(200, d)))
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == r"$\nosuch$" and ax.get_ylabel() and ax.has_data()


def test_many_dots_become_pixels_in_the_right_place():
    X = np.random.default_rng(0).normal([5, -20], [1, 3], (20_000, 2))
    kde = gpukde.KDE().fit(X)
    (picture,) = plot.scatter(kde).images
    pixels, (x0, x1, y0, y1) = picture.get_array(), picture.get_extent()
    j, i = np.nonzero(~pixels.mask)
    centres = np.c_[x0 + (i + 0.5) * (x1 - x0) / 320, y0 + (j + 0.5) * (y1 - y0) / 320]
    np.testing.assert_allclose(pixels[j, i], kde.pdf(centres), atol=0.03 * pixels.max())


def test_each_dot_has_its_own_population():
    X = np.random.default_rng(0).normal(np.repeat([[0, 0], [9, 0]], [200, 100], axis=0))
    X[7] = np.nan
    dots = plot.populations(gpukde.find_populations(X, bandwidth=1, nan_policy="omit")).collections[
        0
    ]
    assert len(dots.get_array()) == 299
    assert (dots.get_array() == (dots.get_offsets()[:, 0] > 4.5)).all()


def test_a_rug_marks_the_rows_in_view():
    ax = plot.curve(gpukde.KDE(1).fit([-5, 0, 0, 1.5, 4]), rug=True, window=(0, 4))
    marks = [segment[0, 0] for segment in ax.collections[-1].get_segments()]
    np.testing.assert_allclose(marks, [0, 1.5, 4], atol=1e-3)
