"""Violins and ridgelines."""

import numpy as np
import pytest
import seaborn
from numpy.testing import assert_allclose

from gpukde import KDE
from gpukde.plot import ridgeline, violin
from tests.plot.tables import TABLE, axes, legend_of

ORDER = ["south", "east", "north"]


def outlines(ax):
    return [each.get_paths()[0].vertices for each in ax.collections]


def ticks(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def area(outline):
    return abs(np.trapezoid(outline[:, 1], outline[:, 0]))


@pytest.mark.parametrize(
    "case",
    [
        {"x": "g", "y": "holes"},
        {"x": "a", "y": "declared", "density_norm": "width"},
        {"x": "dose", "y": "positive", "log_scale": True, "density_norm": "count", "cut": 0},
        {"x": "g", "y": "a", "hue": "many", "order": ["north", "east"], "density_norm": "width"},
        {"data": TABLE[["a", "b"]]},
    ],
)
def test_violins_have_seaborns_outlines(case):
    arguments = {"data": TABLE, "bw_method": "scott", "inner": None} | case
    ours = violin(**arguments, ax=axes())
    theirs = seaborn.violinplot(**arguments, gridsize=200, common_norm=True, ax=axes())
    for outline, expected in zip(outlines(ours), outlines(theirs), strict=True):
        assert_allclose(outline, expected, atol=1e-4)
    assert (ours.get_xlabel(), ours.get_ylabel()) == (theirs.get_xlabel(), theirs.get_ylabel())
    assert legend_of(ours) == legend_of(theirs)
    assert ours.yaxis_inverted() == theirs.yaxis_inverted()


def test_a_violins_box_has_the_quartiles_and_tukeys_whiskers():
    whiskers, box, median = violin([*range(9), 100], ax=axes()).lines
    assert_allclose([*whiskers.get_ydata(), *box.get_ydata()], [0, 8, 2.25, 6.75])
    assert median.get_ydata() == [4.5]


def test_ridges_are_the_groups_densities_on_one_scale():
    ax = ridgeline(TABLE, x="a", y="g", order=ORDER, height=2, ax=axes())
    assert ticks(ax.yaxis) == ORDER and ax.yaxis_inverted()
    fits = [KDE().fit(TABLE.a[TABLE.g == name]) for name in ORDER]
    top = max(kde.grid().values.max() for kde in fits)
    for place, (kde, outline) in enumerate(zip(fits, outlines(ax), strict=True)):
        x, y = outline[outline[:, 1] < place].T
        assert_allclose(place - y, 2 * kde.pdf(x) / top, rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("draw", [violin, ridgeline])
def test_a_second_call_keeps_the_places_and_takes_the_next_colour(draw):
    ax = draw(x=[1, 2, 4, 5, 5], y=["p", "p", r"$\no$", "q", "q"], ax=axes())
    draw(x=[20, 21, 25, 26], y=["new", "new", "p", "p"], hatch="/", ax=ax)
    ax.figure.draw_without_rendering()
    assert ticks(ax.yaxis) == ["p", r"$\no$", "q", "new"]
    assert ax.get_xlim()[0] < 1 and ax.get_xlim()[1] > 26
    first, second, _ = ax.collections
    assert (first.get_facecolor() != second.get_facecolor()).any() and second.get_hatch() == "/"
    # The groups with no spread are lines at their values.
    assert {(4, 4), (5, 5)} <= {tuple(line.get_xdata()) for line in ax.lines}


@pytest.mark.parametrize("draw", [violin, ridgeline])
def test_hue_alone_gives_each_group_a_place_and_a_colour(draw):
    ax = draw(TABLE, x="day", hue="g", hue_order=ORDER, ax=axes())
    assert ticks(ax.yaxis) == ORDER and not ax.get_legend()
    assert len({tuple(each.get_facecolor()[0]) for each in ax.collections}) == 3
    assert_allclose(list(map(area, outlines(ax))), area(outlines(ax)[0]), rtol=0.01)
    assert "Jul" in ticks(ax.xaxis)


@pytest.mark.parametrize(("draw", "values", "groups"), [(violin, "x", "y"), (ridgeline, "y", "x")])
def test_truth_values_are_the_groups_on_either_axis(draw, values, groups):
    ax = draw(**{values: TABLE.a, groups: TABLE.b > TABLE.b.median()}, ax=axes())
    assert ticks(getattr(ax, f"{groups}axis")) == ["False", "True"]


@pytest.mark.parametrize(
    ("levels", "labels"),
    [
        (np.array([0.5, 2]), ["2.0", "0.5"]),
        (np.array(["2020-01-31", "2020-02-29"], "datetime64[ns]"), ["2020-02-29", "2020-01-31"]),
    ],
)
def test_an_order_may_name_groups_as_they_are_labelled(levels, labels):
    rows = {"x": levels.repeat(3), "y": [1, 2, 4, 10, 20, 40]}
    assert ticks(violin(**rows, ax=axes()).xaxis) == labels[::-1]
    ax = violin(**rows, order=labels, ax=axes())
    assert [median.get_ydata()[0] for median in ax.lines[2::3]] == [20, 2]


@pytest.mark.parametrize("draw", [violin, ridgeline])
def test_a_label_is_listed_once(draw):
    ax = draw(TABLE, x="a", y="g", label="all", bw_method="scott", ax=axes())
    assert ax.get_legend_handles_labels()[1] == ["all"]
