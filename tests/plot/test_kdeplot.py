"""`kdeplot`, beside seaborn's."""

import subprocess
import sys

import dask.dataframe
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import seaborn
from matplotlib.colors import to_rgba
from matplotlib.dates import date2num
from numpy.testing import assert_allclose

from gpukde import KDE
from gpukde.plot import kdeplot
from gpukde.plot.colours import group_colours
from gpukde.plot.columns import Categories
from tests.plot.tables import TABLE, axes, legend_of

BY_GROUP = {"x": "a", "hue": "g"}
TWO = {"x": "a", "y": "b", "gridsize": 30}
CASES = [
    {"x": "a", "label": "one", "lw": 3, "alpha": 0.5},
    {"y": "holes", "fill": True, "color": "red", "cut": 0},
    {"x": "a", "weights": "w", "bw_adjust": 0.4, "bw_method": "silverman", "gridsize": 50},
    {"x": "a", "bw_method": 0.2, "clip": (0, None), "cumulative": True},
    {"x": "a", "bw_method": lambda kde: kde.n**-0.5},
    {"x": "positive", "hue": "g", "log_scale": True, "clip": (-0.2, 1)},
    {"x": "b", "hue": "g", "log_scale": True},
    {"x": "positive", "log_scale": (2, True)},
    {"x": "day", "hue": "flag"},
    {"x": "holes", "hue": "some_names", "weights": "w", "common_grid": True},
    {"x": "a", "hue": "declared", "palette": "Set2", "common_norm": False},
    {"x": "a", "hue": "dose", "fill": True},
    {"x": "a", "hue": "dose", "palette": "viridis", "hue_norm": (0, 20)},
    {"x": "a", "hue": "many", "legend": False},
    BY_GROUP | {"hue_order": ["north", "absent", "south"], "palette": "magma"},
    BY_GROUP | {"multiple": "stack", "palette": {"north": "r", "south": "g", "east": "b"}},
    BY_GROUP | {"multiple": "stack", "fill": False, "cumulative": True},
    {"y": "a", "hue": "g", "multiple": "fill", "weights": "w", "linewidth": 0},
    {"data": TABLE[["a", "g", "holes", "b"]]},
    {"data": TABLE.a},
    {"data": TABLE[["a", "b"]].to_numpy(), "fill": True},
    {"data": {"short": TABLE.a[:20], "long": TABLE.b}},
    {"data": [[1, 2, 4], [3, 5, 6, 9]]},
    {"data": None, "x": TABLE.a[::-1], "hue": TABLE.g[10:]},
    {"data": TABLE.set_index("a"), "x": "a"},
    TWO | {"weights": "w", "levels": [0.1, 0.5], "linewidths": 2},
    TWO | {"fill": True, "thresh": 0, "levels": 5, "cbar": True},
    TWO | {"fill": True, "cmap": "magma", "clip": ((0, 5), (None, 2))},
    TWO | {"hue": "g", "fill": True, "alpha": 0.5},
    TWO | {"hue": "g", "common_norm": False, "x": "positive", "log_scale": (True, False)},
    TWO | {"cumulative": True, "gridsize": 6, "levels": [0.3, 0.6]},
]


def drawn(ax):
    """The vertices and colours of each line, area or set of contours."""
    found = [(line.get_xydata(), [to_rgba(line.get_color())]) for line in ax.lines]
    for each in ax.collections:
        # The top contour is the highest node alone, so rounding decides whether it has vertices.
        paths = each.get_paths()[: -1 if hasattr(each, "levels") else None]
        colours = [*each.get_facecolor(), *each.get_edgecolor()]
        found.append((np.concatenate([path.vertices for path in paths]), colours))
    return [each for each in found if len(each[0])]


def assert_alike(ours, theirs):
    for (vertices, colours), (expected, their_colours) in zip(
        drawn(ours), drawn(theirs), strict=True
    ):
        if not hasattr(theirs.collections and theirs.collections[0], "levels"):
            assert_allclose(vertices / expected.max(0), expected / expected.max(0), atol=1e-4)
        assert_allclose(vertices.max(0), expected.max(0), rtol=1e-3)
        assert_allclose(colours, their_colours, atol=0.02)
    for contours, expected in zip(ours.collections, theirs.collections, strict=True):
        assert_allclose(getattr(contours, "levels", 0), getattr(expected, "levels", 0), 1e-4, 1e-7)
    assert_allclose(ours.axis(), theirs.axis(), rtol=1e-3, atol=1e-9)
    assert (ours.get_xscale(), ours.get_yscale()) == (theirs.get_xscale(), theirs.get_yscale())


@pytest.mark.filterwarnings("ignore:.*left off the log axis")
@pytest.mark.parametrize("case", CASES, ids=lambda case: ",".join(case))
def test_the_picture_is_seaborns(case):
    arguments = {"data": TABLE, "bw_method": "scott"} | case
    ours = kdeplot(**arguments, ax=axes())
    theirs = seaborn.kdeplot(**arguments, ax=axes())
    assert_alike(ours, theirs)
    assert (ours.get_xlabel(), ours.get_ylabel()) == (theirs.get_xlabel(), theirs.get_ylabel())
    assert legend_of(ours) == legend_of(theirs)
    assert len(ours.figure.axes) == len(theirs.figure.axes)


@pytest.mark.parametrize("fill", [False, True])
def test_a_second_call_takes_the_next_colour_and_an_existing_log_axis(fill):
    ours, theirs = axes(), axes()
    for draw, ax in (kdeplot, ours), (seaborn.kdeplot, theirs):
        ax.set(xscale="log", xlabel="mine")
        for scale in 1, 50:
            draw(x=scale * TABLE.positive, bw_method="scott", fill=fill, label=f"{scale}", ax=ax)
        ax.legend()
    assert_alike(ours, theirs)
    assert (ours.get_xlabel(), legend_of(ours)) == ("mine", legend_of(theirs))


@pytest.mark.parametrize("name", ["deep", "colorblind", "husl", "tab10", "Blues", "light:b"])
def test_named_palettes_are_seaborns(name):
    colours = group_colours(Categories(None, list("abcdefghijkl")), name)
    expected = seaborn.color_palette(name, 12)
    assert_allclose([to_rgba(each)[:3] for each in colours], expected, atol=0.01)


def facets(draw):
    grid = seaborn.FacetGrid(TABLE, col="flag", hue="g")
    return grid.map(draw, "a", bw_method="scott").add_legend()


def facets_of_two(draw):
    return seaborn.FacetGrid(TABLE, col="flag").map(draw, "a", "b", bw_method="scott", gridsize=20)


def facets_by_name(draw):
    grid = seaborn.FacetGrid(TABLE, row="flag")
    # Without an order, seaborn gives a group a different colour in each panel.
    order = sorted(TABLE.g.dropna().unique())
    return grid.map_dataframe(draw, **BY_GROUP, hue_order=order, bw_method="scott")


def pair_grid(draw):
    grid = seaborn.PairGrid(TABLE, vars=["a", "b"], hue="g").map_diag(draw, bw_method="scott")
    return grid.map_lower(draw, bw_method="scott", gridsize=20).add_legend()


def joint_grid(draw):
    grid = seaborn.JointGrid(TABLE, x="a", y="b", hue="g")
    return grid.plot(draw, draw, bw_method="scott", gridsize=20)


@pytest.mark.parametrize("make", [facets, facets_of_two, facets_by_name, pair_grid, joint_grid])
def test_inside_seaborns_grids(make, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.tight_layout", lambda *_, **__: None)  # slow
    ours, theirs = make(kdeplot).figure, make(seaborn.kdeplot).figure
    for own, expected in zip(ours.axes, theirs.axes, strict=True):
        assert_alike(own, expected)
    labels = [[t.get_text() for key in each.legends for t in key.texts] for each in (ours, theirs)]
    assert labels[0] == labels[1]


@pytest.mark.parametrize("method", ["auto", "scott"])
@pytest.mark.parametrize("two", [{}, {"y": "b", "gridsize": 20}])
def test_groups_with_no_spread_are_skipped_with_a_warning(method, two):
    extra = pd.DataFrame({"a": [1, 2, 2, 2], "b": [0, 1, 2, 3], "g": ["lone", *["flat"] * 3]})
    table = pd.concat([TABLE[["a", "b", "g"]], extra])
    with pytest.warns(UserWarning, match="0 variance") as caught:
        ax = kdeplot(table, **BY_GROUP, **two, bw_method=method, ax=axes())
    assert [str(each.message).split("'")[1] for each in caught] == ["lone", "flat"]
    assert len(drawn(ax)) == 3 and len(legend_of(ax)[1]) == 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("x", [[], [np.nan, np.nan], [3, 3], None])
def test_nothing_to_draw_leaves_empty_axes(x):
    assert not kdeplot(x, warn_singular=False, multiple="stack", ax=axes()).has_data()


def test_the_default_is_our_own_bandwidth():
    x, y = kdeplot(TABLE, x="a", bw_adjust=0.8, ax=axes()).lines[0].get_data()
    assert_allclose(y, KDE(adjust=0.8).fit(TABLE.a).pdf(x), atol=2e-5 * y.max())


def test_shares_of_the_sum_are_right_far_from_all_rows():
    rows = [TABLE.a.to_numpy(), TABLE.a.to_numpy() + 25]
    x, share = kdeplot(rows, multiple="fill", fill=False, ax=axes()).lines[0].get_data()
    first, second = (KDE().fit(each).pdf(x) for each in rows)
    assert_allclose(share, second / (first + second), atol=1e-4)


def test_the_default_nodes_miss_no_bump_in_a_long_column():
    x = np.r_[np.random.default_rng(0).standard_cauchy(3000), [-99_999] * 300]
    nodes, heights = kdeplot(x, ax=axes()).lines[0].get_data()
    assert np.trapezoid(heights, nodes) == pytest.approx(1, abs=0.01)
    assert heights[nodes > -99].max() == pytest.approx(1 / np.pi / 1.1, rel=0.1)


def test_default_contours_hold_their_share_of_groups_of_unlike_spread():
    random = np.random.default_rng(0)
    rows = np.r_[random.normal(size=(1500, 2)), random.lognormal(size=(1500, 2)) * 5]
    hue = np.repeat(["narrow", "skewed"], 1500)
    ax = kdeplot(x=rows[:, 0], y=rows[:, 1], hue=hue, levels=[0.3], ax=axes())
    (level,) = ax.collections[0].levels
    fits = [KDE().fit(part) for part in np.split(rows, 2)]
    outside = [kde.pdf(kde.sample(5000, seed=0)) / 2 < level for kde in fits]
    assert np.mean(outside) == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize(
    "make",
    [
        polars.from_pandas,
        pyarrow.table,
        lambda table: table.convert_dtypes(),
        lambda table: table.astype(object),
        lambda table: table.to_dict("list"),
        lambda table: table.to_records(),
        lambda table: dask.dataframe.from_pandas(table, 2),
    ],
)
def test_every_kind_of_table_gives_one_picture(make):
    table = TABLE[["day", "some_names", "w"]].assign(day=TABLE.day.mask(TABLE.b > 4))
    arguments = {"x": "day", "hue": "some_names", "weights": "w", "bw_method": "scott"}
    ours = kdeplot(make(table), **arguments, ax=axes())
    expected = kdeplot(table, **arguments, ax=axes())
    assert_alike(ours, expected)
    assert legend_of(ours) == legend_of(expected)


def test_dates_have_date_ticks_in_their_own_zone():
    hours = pd.Series(pd.date_range("2021-03-04 09:00", periods=40, freq="10min", tz="Asia/Tokyo"))
    ax = kdeplot(hours, cut=0, clip=(hours[6], None), ax=axes())
    assert_allclose(ax.lines[0].get_xdata()[[0, -1]], date2num(hours[[6, 39]]), rtol=1e-12)
    assert "10:00" in [text.get_text() for text in ax.get_xticklabels()]


def test_contours_from_a_share_of_0_fill_the_whole_grid():
    ax = kdeplot(x=[0, 1, 2, 90], y=[0, 2, 1, 90], bw_method=0.01, thresh=0, fill=True, ax=axes())
    (contours,) = ax.collections
    assert contours.levels[0] == contours.zmin


def test_values_that_a_log_axis_cannot_show_are_counted():
    with pytest.warns(UserWarning, match="2 value"):
        ax = kdeplot([-1, 0, 1, 10, 100], log_scale=True, cut=0, ax=axes())
    assert_allclose(ax.lines[0].get_xdata()[[0, -1]], [1, 100])


def test_fitted_estimators_are_drawn_as_they_are():
    fits = {
        name: KDE(0.3, bounds=(0, None)).fit(rows.positive) for name, rows in TABLE.groupby("g")
    }
    ax = kdeplot(fits, ax=axes())
    assert legend_of(ax)[1] == list(fits) and ax.get_xlabel() == "positive"
    for line in ax.lines:
        x, y = line.get_data()
        share = np.mean(TABLE.g == line.get_label())
        assert x[0] >= 0
        assert_allclose(y, share * fits[line.get_label()].pdf(x), rtol=1e-4)


def test_periods_are_groups_in_order():
    ax = kdeplot(
        TABLE, x="a", hue=pd.PeriodIndex(["2021", "2020"] * 120, freq="Y"), bw_method=1, ax=axes()
    )
    assert legend_of(ax) == ("", ["2020", "2021"]) and len(ax.lines) == 2


def test_names_stay_text():
    name = r"$\nosuch$"
    table = {name: [1, 2, 4, 5], f"{name}!": [name, name, "_hidden", "_hidden"]}
    ax = kdeplot(table, x=name, hue=f"{name}!", ax=axes())
    ax.figure.draw_without_rendering()
    assert legend_of(ax) == (f"{name}!", [name, "_hidden"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": "nosuch"}, "names no column"),
        ({"x": "g"}, "'g' holds text"),
        ({"x": "a", "hue": [1, 2]}, "one length"),
        ({"hue": "g"}, "need x or y"),
        ({"x": "a", "weights": -TABLE.w}, "negative"),
        ({"data": None, "x": np.arange(2000), "hue": np.arange(2000)}, "up to 1,000 groups"),
        (BY_GROUP | {"palette": {"north": "r"}}, "no colour for"),
        (BY_GROUP | {"multiple": "dodge"}, "multiple"),
        ({"x": "a", "bw_adjust": 0}, "bw_adjust"),
        ({"x": "a", "bw_method": "nosuch"}, "bandwidth method"),
        ({"x": "a", "clip": (3, 1)}, "low must be less"),
        ({"x": "a", "clip": 3}, "clip is 3"),
        (TWO | {"levels": [0.5, 2]}, "levels"),
        ({"data": KDE(1).fit([1, 2]), "log_scale": True}, "log_scale"),
        ({"data": KDE(1).fit([1, 2]), "bw_adjust": 2}, "has its bandwidth"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kdeplot(**{"data": TABLE} | arguments, ax=axes())


def test_it_needs_neither_seaborn_nor_pandas():
    program = """
import sys
sys.modules.update(seaborn=None, pandas=None)
from gpukde.plot import kdeplot
assert len(kdeplot(x=[1, 2, 4, 7], hue=list("aabb"), palette="deep", bw_method=1).lines) == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("palette", [None, "viridis"])
def test_a_grids_legend_is_true_of_every_panel(palette):
    rows = TABLE[:40].assign(panel=np.repeat([0, 1], 20), kind=list("pq" * 10 + "rq" * 10))
    grid = seaborn.FacetGrid(rows, col="panel")
    grid.map_dataframe(kdeplot, x="a", hue="kind", palette=palette, bw_method=1).add_legend()
    listed = {line.get_label(): line.get_color() for line in grid.legend.legend_handles}
    assert len(set(listed.values())) == 3
    for line in [*grid.axes[0, 0].lines, *grid.axes[0, 1].lines]:
        assert line.get_color() == listed[line.get_label()]


def test_groups_in_a_later_panel_never_share_a_colour():
    panels = axes().figure.subplots(2)
    rows = TABLE[:30].assign(kind=list("pqr" * 10))
    for ax, shown in zip(panels, [rows[rows.kind == "p"], rows], strict=True):
        kdeplot(shown, x="a", hue="kind", palette="viridis", bw_method=1, ax=ax)
    assert len({line.get_color() for line in panels[1].lines}) == 3
