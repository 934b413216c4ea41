"""What every picture does alike: it takes data, dates and keywords, and adds to an axes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.colors import rgb_to_hsv, to_hex
from matplotlib.dates import date2num

from gpukde import KDE, LocalDensity, plot
from tests.plot.tables import TABLE, axes, legend_of


def difference(X, **keywords):
    return plot.difference(X[::2], X[1::2], **keywords)


PICTURES = [
    *[(draw, 1) for draw in (plot.curve, plot.sizer)],
    *[(draw, 2) for draw in (plot.contour, plot.image, plot.scatter, plot.ridges)],
    *[(draw, d) for draw in (plot.modes, plot.modal_regions, plot.populations) for d in (1, 2)],
    *[(difference, d) for d in (1, 2)],
]


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("gpukde.features.levels._DRAWS", 1 << 10)


@pytest.mark.parametrize(("draw", "d"), PICTURES)
def test_a_picture_of_dates_is_added_to_what_the_axes_show(draw, d):
    ax = axes()
    early = pd.Timestamp("2019-01-01")
    ax.plot([date2num(early)], [1])
    ax.set(ylabel="mine", ylim=(0.5, 3))
    draw(TABLE[["day", "holes"][:d]], ax=ax, alpha=0.123)
    low, high = ax.get_xlim()
    assert (
        low <= date2num(early)
        and date2num(TABLE.day.median()) < high < date2num(TABLE.day.max()) + 400
    )
    assert (ax.get_ylabel(), ax.get_ylim()) == ("mine", (0.5, 3))
    assert ax.get_xlabel() == "day" and "2020" in [t.get_text() for t in ax.get_xticklabels()]
    assert 0.123 in [artist.get_alpha() for artist in ax.get_children()]


def test_curves_follow_the_cycle_and_all_stay_in_view():
    with rc_context({"axes.prop_cycle": "cycler(color=['#ff0000', '#00ff00'])"}):
        ax = plot.curve(TABLE.a, label="wide", ax=axes())
        plot.curve(TABLE.a / 10 + 30, label="narrow", ls=":", ax=ax)
    assert [to_hex(line.get_color()) for line in ax.lines] == ["#ff0000", "#00ff00"]
    assert ax.get_xlim()[0] < -1 and ax.get_xlim()[1] > 30
    assert ax.get_ylim()[0] == 0 and ax.get_ylim()[1] > ax.lines[1].get_ydata().max()
    assert ax.get_legend_handles_labels()[1] == ["wide", "narrow"]


def test_second_contours_take_the_next_hue_and_hide_nothing():
    rows = TABLE[["a", "b"]]
    ax = plot.contour(rows, label="first", ax=axes())
    first_limits = ax.get_xlim()
    plot.contour(rows + 30, label="second", ax=ax)
    assert ax.get_xlim() == pytest.approx((first_limits[0], first_limits[1] + 30))
    filled, _, lines = ax.collections
    hues = rgb_to_hsv([filled.get_facecolor()[-1, :3], lines.get_edgecolor()[0, :3]])[:, 0]
    assert not lines.filled and hues == pytest.approx([0.57, 0.07], abs=0.03)  # blue and orange
    ax.legend()
    assert legend_of(ax)[1] == ["first", "second"]


@pytest.mark.parametrize("make", [pd.Series, np.array, lambda days: list(days.dt.date)])
def test_a_window_may_be_dates(make):
    window = np.array(["2020-06-01", "2020-09-01"], "datetime64[D]")
    ax = plot.curve(make(TABLE.day), window=window, ax=axes())
    assert list(ax.lines[0].get_xdata()[[0, -1]]) == list(date2num(window))


def test_contours_are_in_view_on_a_log_axis():
    ax = axes()
    ax.set_xscale("log")
    low, high = plot.contour(TABLE[["positive", "b"]], ax=ax).get_xlim()
    assert 0 < low < TABLE.positive.min() and TABLE.positive.quantile(0.98) < high < 50


def test_a_pile_outside_the_density_is_shown():
    kde = LocalDensity(bounds=(0, None)).fit(np.r_[TABLE.positive, np.zeros(80)])
    for draw in plot.curve, plot.kdeplot:
        (note,) = draw(kde, ax=axes()).texts
        assert (note.get_text(), note.xy[0]) == (" 25.0%", 0)
    mass = plot.kdeplot(kde, cumulative=True, ax=axes()).lines[0].get_ydata()
    assert mass[[1, -1]] == pytest.approx([0.25, 1], abs=0.02)
    fits = {"piled": kde, "other": KDE().fit(TABLE.a)}
    (line,) = plot.violin(fits, inner=None, ax=axes()).lines
    np.testing.assert_allclose(line.get_xydata(), [[-0.1, 0], [0.1, 0]], atol=1e-3)


def test_pictures_of_rows_take_a_fitted_estimator():
    kde = KDE().fit(TABLE.a, sample_weight=TABLE.w)
    left, _ = plot.criteria(kde, "plugin", lw=4, ax=[axes(), axes()])
    h = KDE("plugin").fit(TABLE.a, sample_weight=TABLE.w).bandwidth_.h
    assert left.lines[1].get_xdata() == pytest.approx(h) and left.lines[0].get_linewidth() == 4


def test_the_remaining_pictures_pass_keywords_on():
    assert plot.kernel(lw=4, ax=axes()).lines[-1].get_linewidth() == 4
    assert plot.wireframe(TABLE[["a", "b"]], 5, lw=4).collections[0].get_linewidth() == [4]
    (panel,) = plot.slices(TABLE[["a", "b", "day"]], count=1, alpha=0.5, ax=[axes()])
    assert panel.collections[0].get_alpha() == 0.5 and "day = 2020-" in panel.get_title()
