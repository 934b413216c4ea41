"""Columns are matched by name wherever both sides have names."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import gpukde
from tests.samples import mixture

X = mixture(200, 2) * [1, 10]
H = np.array([[0.2, 0.5], [0.5, 16]])
TABLE = pd.DataFrame(X, columns=["a", "b"])
SWAPPED = TABLE[["b", "a"]]
PLAIN, NAMED = gpukde.KDE(H).fit(X), gpukde.KDE(H).fit(TABLE)
WINDOW = [(-1, 2), (-20, 5)]

FRAMES = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dask": lambda table: dd.from_pandas(table, npartitions=2),
    "xarray": lambda table: xr.DataArray(table, dims=["row", "column"]),
}


@pytest.mark.parametrize("library", FRAMES)
def test_points_are_taken_by_name(library):
    frame = FRAMES[library]
    wider = SWAPPED.assign(c=1.0 if library == "xarray" else "text")
    for kde in NAMED, gpukde.KDE(H).fit(frame(TABLE)):
        assert_allclose(np.asarray(kde.pdf(frame(wider))), PLAIN.pdf(X), rtol=2e-5)
        with pytest.raises(ValueError, match=r"P has no column 'b'.*\['a', 'c'\]"):
            kde.pdf(frame(TABLE.set_axis(["a", "c"], axis=1)))


@pytest.mark.parametrize("call", ["pdf", "logpdf", "gradient", "hessian", "cdf"])
def test_a_series_is_one_point_with_named_values(call):
    expected = getattr(PLAIN, call)(X[3])
    for point in SWAPPED.iloc[3], FRAMES["xarray"](SWAPPED)[3], pd.Series(X[3], name="any"):
        assert_array_equal(getattr(NAMED, call)(point), expected)
    with pytest.raises(ValueError, match="no column 'b'"):
        getattr(NAMED, call)(pd.Series({"a": 1, "c": 2}))


@pytest.mark.parametrize("library", ["pandas", "polars", "dask"])
def test_a_series_is_a_column_if_the_sample_has_one(library):
    table, margin = FRAMES[library](SWAPPED), NAMED.marginal("a")
    for points in table["a"], table:
        assert_allclose(np.asarray(margin.pdf(points)), margin.pdf(X[:, 0]), rtol=2e-5)
    assert_array_equal(margin.pdf(SWAPPED.iloc[3]), margin.pdf(X[3, 0]))
    with pytest.raises(ValueError, match="no column 'a'"):
        margin.pdf(table["b"])


def test_columns_without_names_go_by_position():
    expected, numbered = PLAIN.pdf(X), pd.DataFrame(X)
    assert_array_equal(NAMED.pdf(numbered), expected)
    assert_array_equal(PLAIN.pdf(TABLE), expected)
    for points in TABLE, numbered[[1, 0]]:
        assert_array_equal(gpukde.KDE(H).fit(numbered).pdf(points), expected)
    one = gpukde.KDE(1).fit(numbered[[0]])
    assert_array_equal(one.pdf(numbered[0]), one.pdf(X[:, 0]))
    with pytest.raises(ValueError, match="two columns are named 'a'"):
        NAMED.pdf(TABLE[["a", "b", "a"]])


def test_corners_are_taken_by_name():
    expected = PLAIN.probability(X.min(axis=0), X.mean(axis=0))
    assert NAMED.probability(SWAPPED.min(), SWAPPED.mean()) == pytest.approx(expected)
    assert_allclose(NAMED.probability(-np.inf, SWAPPED[:3]), PLAIN.cdf(X[:3]))


@pytest.mark.parametrize(
    "window",
    [
        {"b": WINDOW[1], "a": WINDOW[0]},
        pd.Series({"b": WINDOW[1], "a": WINDOW[0]}),
        pd.DataFrame(WINDOW[::-1], ["b", "a"], ["low", "high"]),
        pd.DataFrame({"b": WINDOW[1], "a": WINDOW[0]}, [0.05, 0.95]),
        pl.DataFrame({"b": WINDOW[1], "a": WINDOW[0]}),
        pd.DataFrame(WINDOW, columns=["low", "high"]),
    ],
)
def test_windows_are_taken_by_name(window):
    from matplotlib import pyplot

    assert_array_equal(NAMED.grid(2, window).axes, WINDOW)
    assert_array_equal(gpukde.ASH(9, 2, window=window).fit(TABLE).window_, WINDOW)
    assert_array_equal(gpukde.compare_local(TABLE, TABLE, 2, window, bandwidth=H).axes, WINDOW)
    assert gpukde.plot.scatter(NAMED, window=window).get_ylim() == WINDOW[1]
    pyplot.close("all")


def test_other_values_for_each_column():
    assert NAMED.grid(pd.Series({"b": 3, "a": 5})).values.shape == (5, 3)
    ends = TABLE["a"].quantile([0.1, 0.9])
    assert_array_equal(NAMED.marginal("a").grid(2, ends).axes[0], ends)
    with pytest.raises(ValueError, match=r"window has nothing for column 1 \('b'\)"):
        NAMED.grid(window={"a": (0, 1)})


@pytest.mark.parametrize("frame", [FRAMES["pandas"], FRAMES["polars"]])
def test_a_second_sample_is_taken_by_name(frame):
    first, second = frame(TABLE[:120]), frame(SWAPPED[120:])
    expected = gpukde.compare(X[:120], X[120:], bandwidth=H, n_permutations=1).statistic
    assert gpukde.compare(first, second, bandwidth=H, n_permutations=1).statistic == expected
    ash = gpukde.ASH(20, 3, window=WINDOW)
    assert_allclose(ash.fit(first).partial_fit(second).pdf(X), ash.fit(X).pdf(X), atol=1e-12)
    with pytest.raises(ValueError, match="X2 has no column 'b'"):
        gpukde.compare(first, frame(TABLE.set_axis(["a", "c"], axis=1)))


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "dask"])
@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (pd.date_range("2020", periods=len(X)), "dates or times"),
        (pd.to_timedelta(np.arange(len(X)), "s"), "dates or times"),
        (["yes", "no"] * (len(X) // 2), "text"),
        (pd.Categorical(["yes", "no"] * (len(X) // 2)), "text"),
    ],
)
def test_the_error_names_a_column_of_dates_or_text(library, column, kind):
    table = FRAMES[library](TABLE.assign(when=column)[["a", "when", "b"]])
    with pytest.raises(TypeError, match=rf"X has {kind}.* in column 1 \('when'\)"):
        gpukde.KDE(1).fit(table)


def test_data_arrays_and_series_go_in():
    from matplotlib import pyplot

    assert_array_equal(gpukde.KDE(H).fit(xr.DataArray(X)).pdf(xr.DataArray(X)), PLAIN.pdf(X))
    lazy = xr.DataArray(da.from_array(X, 90))
    assert_allclose(gpukde.KDE(H).fit(lazy).pdf(lazy).compute(), PLAIN.pdf(X), rtol=2e-5)
    kde = gpukde.KDE().fit(X[:, 0])
    for column in TABLE["a"], pl.from_pandas(TABLE)["a"], xr.DataArray(X[:, 0], name="a"):
        ax = gpukde.plot.curve(column)
        x, y = ax.lines[0].get_data()
        assert ax.get_xlabel() == "a"
        assert_allclose(y, kde.pdf(x), atol=1e-5)
    pyplot.close("all")


def test_containers_that_are_not_one_table_are_refused():
    with pytest.raises(TypeError, match="collect"):
        NAMED.pdf(pl.from_pandas(TABLE).lazy())
    with pytest.raises(TypeError, match="Dataset is not one array"):
        gpukde.KDE().fit(xr.Dataset(TABLE))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_populations_and_significance_take_points_by_name(library):
    rows = np.r_[X, X + np.array([40, 0])]
    table = FRAMES[library](pd.DataFrame(rows, columns=["a", "b"]))
    found = gpukde.find_populations(table, bandwidth=4 * H)
    assert len(found.shares) == 2
    assert_array_equal(found.predict(table[["b", "a"]]), found.labels)
    tests = gpukde.significance(table, bandwidth=H, points=table[["b", "a"]])
    assert_allclose(tests.density, gpukde.KDE(H).fit(rows).pdf(rows), rtol=1e-4)


def test_bandwidths_and_bounds_are_taken_by_name():
    polars, variances = pl.from_pandas(SWAPPED), np.diag(X.var(axis=0, ddof=1))
    for given, expected in [
        (SWAPPED.std(), variances),
        (polars.std(), variances),
        (SWAPPED.std().to_dict(), variances),
        (SWAPPED.cov(), np.cov(X.T)),
        (SWAPPED.cov()[["a", "b"]], np.cov(X.T)),
        (pl.from_pandas(SWAPPED.cov()), np.cov(X.T)),
    ]:
        assert_allclose(gpukde.KDE(given).fit(TABLE).bandwidth_.H, expected)
        assert_allclose(
            gpukde.criterion(TABLE, "ucv", [given]), gpukde.criterion(X, "ucv", [expected])
        )
    with pytest.raises(ValueError, match="bandwidth has no column 'b'"):
        gpukde.KDE(pd.Series({"a": 1, "c": 2})).fit(TABLE)
    bounded = gpukde.KDE(1, bounds={"b": None, "a": (-9, None)}).fit(TABLE)
    assert_array_equal(bounded.pdf(X), gpukde.KDE(1, bounds=[(-9, None), None]).fit(X).pdf(X))
