"""A panel for each two columns."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from gpukde import KDE, contour_levels
from gpukde.plot import pairs
from tests.plot.tables import TABLE, legend_of


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("gpukde.features.levels._DRAWS", 1 << 12)


def panels(d):
    return Figure().subplots(d, d)


@pytest.mark.parametrize("given", [np.array, KDE("scott").fit])
def test_a_contour_holds_about_its_share_of_the_rows(given):
    X = np.random.default_rng(0).normal(size=(600, 4))
    outline = pairs(given(X), [0.68], ax=panels(4))[1, 0].collections[0].get_paths()[0]
    own = KDE("auto" if given is np.array else "scott").fit(X[:, :2])
    assert_allclose(own.pdf(outline.vertices).min(), contour_levels(own, [0.68]), rtol=0.01)
    assert outline.contains_points(X[:, :2]).mean() == pytest.approx(0.68, abs=0.06)


@pytest.mark.parametrize("bandwidth", [0.4, "normal"])
def test_panels_keep_an_estimators_settings(bandwidth):
    rows = TABLE[["positive", "a", "b"]]
    kde = KDE(bandwidth, adjust=2, bounds=[(0, None), None, None]).fit(rows)
    x, y = pairs(kde.marginal([0, 1]), ax=panels(2))[0, 0].lines[0].get_data()
    own = KDE(bandwidth, adjust=2, bounds=(0, None)).fit(rows.positive)
    assert_allclose(y, own.pdf(x), atol=1e-4)


def test_groups_on_log_and_date_axes():
    table = TABLE[["positive", "day", "some_names", "many"]]
    grid = pairs(table, hue="some_names", log_scale=["positive"], linewidth=3, ax=panels(2))
    table = table.dropna()
    assert legend_of(grid[0, 1])[1] == list(table.some_names.unique())
    for line, name in zip(grid[0, 0].lines, table.some_names.unique(), strict=True):
        logs = np.log10(table.positive[table.some_names == name])
        x, y = line.get_data()
        assert_allclose(y, KDE().fit(logs).pdf(np.log10(x)) * len(logs) / len(table), atol=1e-4)
    assert [each.get_linewidth()[0] for each in grid[1, 0].collections] == [3, 3, 3]
    assert grid[1, 0].get_xscale() == "log" and grid[1, 0].yaxis.have_units()
    assert_allclose(grid[1, 0].get_ylim(), grid[1, 1].get_xlim())


def test_a_missing_value_leaves_the_row_in_the_other_panels():
    table = {"a": TABLE.a, "some": TABLE.b.where(TABLE.a > 3)}
    x, y = pairs(table, bw_method="scott", ax=panels(2))[0, 0].lines[0].get_data()
    assert_allclose(y, KDE("scott").fit(TABLE.a).pdf(x), atol=1e-4)


def test_columns_with_no_spread_are_drawn_as_their_rows():
    grid = pairs({"a": TABLE.a, "twice": 2 * TABLE.a, "one": np.ones(len(TABLE))}, ax=panels(3))
    assert_allclose(grid[1, 0].lines[0].get_xydata(), np.c_[TABLE.a, 2 * TABLE.a])
    assert list(grid[2, 2].lines[0].get_xdata()) == [1, 1]


def test_dates_never_go_on_a_log_axis():
    days = np.datetime64("2020-01-01") + np.arange(len(TABLE)).astype("timedelta64[D]")
    table = {"day": days, "size": TABLE.positive.to_numpy()}
    panel = pairs(table, log_scale=True, bw_method="scott", ax=panels(2))[1, 0]
    assert (panel.get_xscale(), panel.get_yscale()) == ("linear", "log")
    with pytest.raises(ValueError, match="columns of numbers"):
        pairs(table, log_scale=["day"])
