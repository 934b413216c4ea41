"""Turn what users pass into float64 arrays, or say what is wrong with it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukde.data import foreign, labels, units
from gpukde.data.labels import column_label as column_label
from gpukde.data.labels import column_names as column_names
from gpukde.data.units import Units
from gpukde.data.units import column_units as column_units

NOT_FOR_DASK = (
    "this would gather a Dask collection in one place; compute a part that fits in memory. "
    "The manual's page on containers lists the calls that need all the rows"
)
#: A series with more entries than this is a column of points, not one point with named values.
_MOST_LABELS = 10_000


class ComplexError(TypeError, ValueError):
    """scikit-learn expects a ValueError for complex numbers."""


class Columns(NamedTuple):
    """What points and per-column values are matched against. A `Sample` serves as well."""

    d: int
    names: labels.Names | None
    units: Units | None = None


def as_numbers(values: Any, argument: str) -> np.ndarray:
    """A real array, not copied if it already is one. Masked values become NaN."""
    if foreign.is_dask(values):
        raise TypeError(NOT_FOR_DASK)
    if isinstance(values, list | tuple) and units.has_units(values):
        raise TypeError(f"{argument} is a list of quantities; join them in one quantity or table")
    if times := labels.time_columns(values):
        raise TypeError(
            f"{argument} has dates or times in {column_label(times, column_names(values))}; "
            "convert them to numbers, such as days since a start, or leave them out"
        )
    try:
        return _converted(values, argument)
    except TypeError as error:
        raise _naming_the_column(values, argument) or error from None


def _converted(values: Any, argument: str) -> np.ndarray:
    if units.is_table(values):
        return np.column_stack([_converted(column, argument) for column in values.itercols()])
    if foreign.is_foreign(values):
        values = foreign.to_host(foreign.unwrapped(values))
    try:
        if foreign.is_from(values, "pandas") and hasattr(values, "isna"):
            # NumPy cannot convert pandas' own missing value.
            values = values.to_numpy(na_value=np.nan) if np.any(values.isna()) else values
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} must be a rectangular array of numbers: {error}") from None
    check_real(array, argument)
    mask = getattr(values, "_mask", None)  # Spares importing numpy.ma.
    if isinstance(mask, np.ndarray) and mask.any():
        array = np.where(mask, np.nan, array)
    return array


def _naming_the_column(values: Any, argument: str) -> TypeError | None:
    """The error for a frame that is not all numbers, or None if no one column is at fault."""
    names = column_names(values)
    wrong = []
    for k in range(len(names or ())):
        try:
            _converted(labels.column_of(values, k) if labels.table_names(values) else values, "")
        except TypeError:
            wrong.append(k)
    if not wrong:
        return None
    return TypeError(
        f"{argument} has text, or other values that are not real numbers, in "
        f"{column_label(wrong, names)}; convert them, or choose only the columns of numbers"
    )


def as_rows(X: Any) -> np.ndarray:
    """A sample as (n, d), in its own dtype."""
    rows = as_numbers(X, "X")
    check_layout(rows)
    return rows.reshape(len(rows), -1)


def check_real(array: Any, argument: str) -> None:
    if array.dtype.kind == "c":
        raise ComplexError(
            f"Complex data not supported: {argument} has dtype {array.dtype}; convert it to real "
            "numbers first"
        )
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{argument} has dtype {array.dtype}; convert it to real numbers first")


def check_layout(rows: Any) -> None:
    """Raise unless an array, wherever it is held, has the type and shape of a sample."""
    check_real(rows, "X")
    if rows.ndim not in (1, 2):
        raise ValueError(f"X has shape {rows.shape}; it must be (n, d) or (n,), a row per point")
    if rows.size == 0:
        raise ValueError(f"X is empty, with shape {rows.shape}; give at least one point")


def precision_of(dtype: np.dtype) -> float:
    """The relative rounding of values that came in this type."""
    return float(max(np.finfo(dtype if dtype.kind == "f" else np.float64).eps, 2.0**-52))


def weighting(sample_weight: Any, counts: Any) -> tuple[str, Any]:
    """The name and the value of whichever was given."""
    if sample_weight is not None and counts is not None:
        raise ValueError("both sample_weight and counts were given; pass only one of them")
    return ("sample_weight", sample_weight) if counts is None else ("counts", counts)


def check_one_per_row(shape: tuple[int, ...], argument: str, n: int) -> None:
    if shape != (n,):
        raise ValueError(f"{argument} has shape {shape}; it must be ({n},), one per row")


def points_for(P: Any, sample: Any, argument: str = "P") -> np.ndarray:
    """Points as C-ordered float64, (m, d), in the sample's column order and units."""
    return as_points(matched(P, sample, argument), sample.d, argument)


def matched(P: Any, sample: Any, argument: str = "P") -> Any:
    """Points in the sample's column order and units. Plain, GPU and Dask arrays stay as they are.

    Of a frame, the sample's columns are taken by name. A series is one point if its index names
    the sample's columns, and otherwise a column.
    """
    names = sample.names
    if (given := labels.table_names(P)) is not None:
        order = labels.order_of(given, names, argument)
        P = P if order is None else labels.with_columns(P, order)
    elif names and _is_one_point(P, names):
        P = _rows_by_name(P, names, argument)
    elif sample.d == 1:
        labels.order_of(column_names(P), names, argument)
    return units.of_points(P, _units_of(sample), argument) if units.has_units(P) else P


def _is_one_point(P: Any, names: labels.Names) -> bool:
    if getattr(P, "ndim", None) != 1 or column_names(P) == names:
        return False
    if len(names) > 1:
        return True
    # The index of a column of points is long, or counts from 0.
    is_short = not foreign.is_dask(P) and len(P) <= _MOST_LABELS
    return is_short and not labels.are_numbers(names) and names[0] in (labels.row_names(P) or ())


def _rows_by_name(values: Any, names: labels.Names | None, argument: str) -> Any:
    order = labels.order_of(labels.row_names(values), names, argument)
    if order is None:
        return values
    return values.iloc[order] if hasattr(values, "iloc") else values[order]


def _units_of(sample: Any) -> Units:
    return sample.units or ("",) * sample.d


def per_column(values: Any, sample: Any, argument: str, *, pairs: bool = False) -> Any:
    """Values for the sample's columns, in their order and units. Plain ones stay as they are.

    They are one value for all, one for each, or a covariance matrix. With `pairs` they are a
    (low, high) for each, as in a window or bounds. A mapping, a series or a frame goes by name.
    """
    if isinstance(values, Mapping):
        entries = dict(zip(sample.columns(values), values.values(), strict=True))
        if missing := [k for k in range(sample.d) if k not in entries]:
            raise ValueError(f"{argument} has nothing for {column_label(missing, sample.names)}")
        values = [entries[k] for k in range(sample.d)]
    elif pairs:
        values = _pairs_by_name(values, sample, argument)
    elif labels.table_names(values) is not None:
        values = _matrix_by_name(values, sample, argument)
    else:
        values = _rows_by_name(values, sample.names, argument)
    if not units.has_units(values):
        return values
    if not pairs and getattr(values, "ndim", 0) == 2:
        return units.of_covariance(values, _units_of(sample), argument)
    if not pairs and np.iterable(values) and any(map(np.iterable, values)):
        raise TypeError(f"{argument} is a matrix of quantities; join them in one quantity")
    return units.by_column(values, _units_of(sample), argument)


def _matrix_by_name(frame: Any, sample: Any, argument: str) -> np.ndarray:
    """From a square frame, as `cov` gives, or one with a single row, as Polars' `std` gives."""
    numbers = as_numbers(matched(frame, sample, argument), argument)
    rows = labels.row_names(frame)
    columns = labels.table_names(frame) or ()
    if len(numbers) == 1 == len(columns) and rows != columns:
        raise ValueError(f"{argument} may be a standard deviation or a variance; give a number")
    if len(numbers) == 1 < len(columns):
        return numbers[0]
    if len(numbers) == len(columns) and (rows is None or set(rows).isdisjoint(columns)):
        rows = columns  # Rows that have no names are in the order of the columns.
    order = labels.order_of(rows, sample.names, argument)
    return numbers if order is None else numbers[order]


def _pairs_by_name(values: Any, sample: Any, argument: str) -> Any:
    """From a frame with a row for each column, or with a column for each, as `quantile` gives."""
    columns = labels.table_names(values)
    if columns is None:
        if labels.row_names(values) is None:
            return values
        is_one_pair = sample.d == 1 and not np.iterable(np.asarray(values)[0])
        values = values if is_one_pair else _rows_by_name(values, sample.names, argument)
        return np.asarray(values).tolist()
    if sample.names and not labels.are_numbers(columns) and set(columns) & set(sample.names):
        return as_numbers(matched(values, sample, argument), argument).T
    return as_numbers(_rows_by_name(values, sample.names, argument), argument)


def as_points(P: Any, d: int, argument: str = "P") -> np.ndarray:
    """Points that go by position as C-ordered float64, (m, d)."""
    points = shaped_as_points(as_numbers(P, argument), d, argument)
    return np.require(points, np.float64, ["C", "A"])


def as_corners(
    low: Any, high: Any, d: int, names: labels.Names | None, units: Units | None = None
) -> list[np.ndarray]:
    """The lowest and highest corners of boxes, each (m, d). A number stands for every column."""
    columns = Columns(d, names, units)
    ends = [
        as_numbers(matched(corner, columns, argument), argument)
        for corner, argument in [(low, "low"), (high, "high")]
    ]
    try:
        points = [as_points(end if end.ndim else np.full(d, end), d) for end in ends]
        return list(np.broadcast_arrays(*points))
    except ValueError:
        raise ValueError(
            f"low and high have shapes {ends[0].shape} and {ends[1].shape}; give ({d},) for one "
            f"box, or (m, {d}) for m"
        ) from None


def shaped_as_points(points: Any, d: int, argument: str = "P") -> Any:
    """An array as (m, d). One point, or one column of points, may have a single axis."""
    if points.ndim < 2 and (d == 1 or points.size == d):
        points = points.reshape(-1, d)
    if points.ndim != 2 or points.shape[1] != d:
        is_transposed = points.ndim == 2 and len(points) == d
        hint = f"; rows are points, so try {argument}.T" if is_transposed else ""
        raise ValueError(
            f"{argument} has shape {points.shape}; it must be (m, {d}) like the sample{hint}"
        )
    return points


def finite_rows(
    rows: np.ndarray,
    argument: str,
    nan_policy: str,
    names: Sequence[str] | None = None,
    first: int = 0,
) -> np.ndarray | None:
    """Which rows to keep, or None for all of them. Errors count the rows from `first`."""
    xp = foreign.namespace(rows)
    with np.errstate(all="ignore"):
        if math.isfinite(float(xp.einsum("ij->", rows))):  # far quicker than testing each value
            return None
    finite = xp.isfinite(rows).all(axis=1)
    if bool(finite.all()):  # The sum overflowed.
        return None
    if nan_policy == "raise":
        row = int((~finite).argmax())
        values = foreign.to_host(rows[row])
        column = int(np.isfinite(values).argmin())
        raise ValueError(
            f"{argument} has the value {values[column]} in row {first + row}, "
            f"{column_label([column], names)}; fix it, or pass nan_policy='omit' "
            "to leave out rows with missing or infinite values"
        )
    return finite


def as_weights(values: Any, argument: str, n: int, nan_policy: str, first: int = 0) -> np.ndarray:
    """Sampling weights or counts, (n,). A missing one becomes 0 if it may be omitted."""
    weights = as_numbers(values, argument).astype(np.float64)
    check_one_per_row(weights.shape, argument, n)
    for wrong, message in weight_faults(weights, argument, nan_policy):
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"{argument}: {_noun(argument)} {first + row} {message.format(weights[row])}"
            )
    weights[~np.isfinite(weights)] = 0
    if not weights.any():
        raise no_weight(argument)
    return weights


def weight_faults(weights: Any, argument: str, nan_policy: str) -> list[tuple[Any, str]]:
    """For each way that a weight can be wrong: which ones are, and a message for its value."""
    xp = foreign.namespace(weights)
    finite = xp.isfinite(weights)
    faults = []
    if nan_policy == "raise":
        faults.append((~finite, "is not finite ({}); fix it, or pass nan_policy='omit'"))
    faults.append(
        (finite & (weights < 0), f"is negative ({{}}); {_noun(argument)}s must be 0 or more")
    )
    if argument == "counts":
        is_fraction = finite & (weights != xp.floor(weights))
        faults.append((is_fraction, "is not whole ({}); use sample_weight instead"))
    return faults


def no_weight(argument: str) -> ValueError:
    return ValueError(
        f"{argument}: the {_noun(argument)}s sum to zero; at least one must be positive"
    )


def _noun(argument: str) -> str:
    return "count" if argument == "counts" else "weight"


def as_fixed(sample: Any, values: Any) -> dict[int, float]:
    """Values for some of a sample's columns, but not all, by the columns' indices."""
    if not isinstance(values, Mapping) or not 0 < len(values) < sample.d:
        raise ValueError(
            f"give values for some of the {sample.d} column(s) but not all, as in {{0: 1.5}}"
        )
    columns = sample.columns(values)
    own = _units_of(sample)
    given = zip(values.values(), columns, strict=True)
    numbers = as_numbers([units.in_unit(value, own[k], "values") for value, k in given], "values")
    if numbers.ndim != 1 or not np.isfinite(numbers).all():
        raise ValueError(f"values is {dict(values)}; give one finite number for each column")
    return dict(zip(columns, map(float, numbers), strict=True))
