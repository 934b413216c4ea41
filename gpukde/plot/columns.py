"""The columns that people plot: numbers, dates and categories, from any kind of table."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from numbers import Number
from typing import Any

import numpy as np

from gpukde.data import foreign, labels
from gpukde.data.inputs import as_numbers
from gpukde.estimators.base import Estimator

NUMBER = "number"
DATE = "date"
CATEGORY = "category"
#: How the types for text and categories begin, in NumPy, pandas and Polars.
_CATEGORY_TYPES = ("<u", "|s", "str", "large_str", "categor", "enum", "dictionary", "interval")
#: With more distinct values than this, a column is a measurement or an identifier.
_MOST_LEVELS = 1000


@dataclass(frozen=True, eq=False)
class Column:
    """One value for each row. Values in Dask stay there, and those on a GPU are copied."""

    values: Any
    name: str | None = None

    @classmethod
    def of(cls, values: Any, name: Any = None) -> Column:
        """From any vector. Unless a name is given, a series keeps its own."""
        if name is None and foreign.is_from(values, "pandas"):
            name = getattr(values, "name", None)
        elif name is None:
            (name,) = labels.column_names(values) or (None,)
        if foreign.is_foreign(values):
            values = as_numbers(values, "the column")
        elif foreign.is_dask(values):
            values = foreign.without_labels(values)
        elif not (foreign.is_from(values, "pandas") or foreign.is_from(values, "polars")):
            array = np.asanyarray(values)
            # Among strings, NumPy would turn a missing value into the word "nan".
            values = np.array(values, object) if array.dtype.kind == "U" else array
        return cls(values, None if name is None else str(name))

    @property
    def kind(self) -> str:
        """`NUMBER`, `DATE` or `CATEGORY`."""
        type_name = str(self.values.dtype).lower()
        if type_name == "object":
            first = next((each for each in self.values if not _is_missing(each)), 0)
            if isinstance(first, datetime.date | np.datetime64):
                return DATE
            return NUMBER if isinstance(first, Number) else CATEGORY
        if type_name.startswith(("date", "timestamp")):
            return DATE
        return CATEGORY if type_name.startswith(_CATEGORY_TYPES) else NUMBER

    @property
    def holds_truth_values(self) -> bool:
        return str(self.values.dtype).lower().startswith("bool")

    @property
    def time_zone(self) -> Any:
        dtype = self.values.dtype
        return getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)

    def numbers(self) -> Any:
        """An array, (n,), with NaN for what is missing. Dates become Matplotlib's days."""
        title = f"column {self.name!r}" if self.name else "the column"
        if self.kind == CATEGORY:
            raise TypeError(f"{title} holds text or categories; a density needs numbers or dates")
        if self.kind == DATE:
            return blockwise(_days, self.values)
        return blockwise(lambda values: _floats(values, title), self.values)


@dataclass(frozen=True, eq=False)
class Categories:
    """A column that puts each row in a group."""

    name: str | None
    levels: list[Any]  # those that are drawn, in order
    codes: Any = None  # (n,): an index of `levels`; len(levels) if not among them; NaN if missing
    are_numbers: bool = False  # so that colours may run along a scale

    @classmethod
    def of(cls, column: Column, order: Sequence[Any] | None = None) -> Categories:
        """Levels are in a categorical type's order, sorted if numbers, or else as they appear."""
        values = column.values
        if foreign.is_dask(values):
            import dask

            values = _as_dask_array(values)
            blocks = dask.compute(*map(dask.delayed(_distinct), values.to_delayed()))
            found = list(dict.fromkeys(chain(*blocks)))
        else:
            found = _distinct(values)
        if len(found) > _MOST_LEVELS:
            raise ValueError(
                f"{column.name or 'the column of groups'} has {len(found):,} different values, and "
                f"a plot takes up to {_MOST_LEVELS:,} groups; put them in bins first"
            )
        is_ordered = column.kind == NUMBER
        if order is not None:
            levels = _distinct(Column.of(list(order)).values)
        elif hasattr(column.values.dtype, "categories") and not foreign.is_dask(values):
            levels = _declared_levels(column.values.dtype) or found
        else:
            levels = sorted(found) if is_ordered else found
        # An order may name a number or a date by its label, as in ["0.5", "2020-01-31"].
        positions = {_label(level): k for k, level in enumerate(levels)}
        positions |= {level: k for k, level in enumerate(levels)}
        code_of = {
            each: positions.get(each, positions.get(_label(each), len(levels))) for each in found
        }

        def encode(block: Any) -> np.ndarray:
            codes = map(code_of.get, _as_list(block), repeat(np.nan))
            return np.fromiter(codes, np.float32, len(block))

        is_numeric = is_ordered and all(isinstance(each, Number) for each in found)
        is_yes_or_no = set(found) <= {0, 1}
        return cls(column.name, levels, blockwise(encode, values), is_numeric and not is_yes_or_no)

    @property
    def labels(self) -> list[str]:
        return [_label(level) for level in self.levels]


def named_columns(table: Any) -> dict[Any, Any] | None:
    """The vectors of a frame, a mapping or a record array, by name; None for anything else."""
    if isinstance(table, Mapping):
        return dict(table)
    if fields := getattr(getattr(table, "dtype", None), "names", None):
        return {name: table[name] for name in fields}
    names = labels.table_names(table)
    if names is None:
        return None
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"two columns are named {twice!r}; rename one")
    if foreign.is_from(table, "pandas") or hasattr(table, "to_dask_array"):
        return dict(table.items())  # Their names need not be strings.
    return {name: labels.column_of(table, k) for k, name in enumerate(names)}


def is_vector(data: Any) -> bool:
    """Whether it is one column of values, rather than a table or a list of columns."""
    if data is None or isinstance(data, Estimator) or named_columns(data) is not None:
        return False
    if isinstance(data, list | tuple):
        return not data or np.ndim(data[0]) == 0
    return getattr(foreign.unwrapped(data) if foreign.is_foreign(data) else data, "ndim", 1) == 1


def columns_of(rows: Any) -> list[Any]:
    """The columns of an array of shape (n, d), wherever it is held."""
    rows = rows if foreign.is_dask(rows) else Column.of(rows).values
    if rows.ndim != 2:
        raise ValueError(f"the data has shape {rows.shape}; give a table, or rows of shape (n, d)")
    return [rows[:, k] for k in range(rows.shape[1])]


def library_of(*arrays: Any) -> Any:
    """NumPy, or Dask's array module if any of these is in Dask."""
    if any(map(foreign.is_dask, arrays)):
        import dask.array

        return dask.array
    return np


def side_by_side(vectors: Sequence[Any]) -> Any:
    """Vectors of one length as the columns of an array, (n, d)."""
    xp = library_of(*vectors)
    return xp.stack([xp.asarray(vector) for vector in vectors], axis=1)


def blockwise(function: Callable[[Any], np.ndarray], values: Any) -> Any:
    """The floats that a function of a vector gives. For Dask it runs lazily, on each block."""
    if foreign.is_dask(values):
        return _as_dask_array(values).map_blocks(function, meta=np.empty(0))
    return function(values)


def in_days(limits: Any) -> Any:
    """Limits as they were given, however nested, with any dates as Matplotlib's days."""
    if isinstance(limits, datetime.date | np.datetime64):
        return float(_days([limits])[0])
    if isinstance(limits, Mapping):
        return {name: in_days(each) for name, each in limits.items()}
    is_nested = isinstance(limits, list | tuple) or "date" in str(getattr(limits, "dtype", ""))
    return [in_days(each) for each in limits] if is_nested else limits


def _as_dask_array(values: Any) -> Any:
    return values.to_dask_array(lengths=True) if hasattr(values, "to_dask_array") else values


def _floats(values: Any, title: str) -> np.ndarray:
    if str(values.dtype).lower() == "object":
        values = [np.nan if _is_missing(each) else each for each in values]
    numbers = as_numbers(values, title)
    return numbers if numbers.dtype.kind == "f" else numbers.astype(np.float64)


def _days(dates: Any) -> np.ndarray:
    from matplotlib.dates import date2num

    if str(getattr(dates, "dtype", "object")).lower() == "object":
        return np.array([np.nan if _is_missing(each) else date2num(each) for each in dates])
    return np.asarray(date2num(np.asarray(dates, "datetime64[us]")), np.float64)


def _as_list(values: Any) -> list[Any]:
    if isinstance(values, np.ndarray) and values.dtype.kind == "M":
        values = values.astype("datetime64[us]")  # Nanoseconds would be listed as integers.
    return values.to_list() if hasattr(values, "to_list") else values.tolist()


def _distinct(values: Any) -> list[Any]:
    """The values that are not missing, in the order in which they first appear."""
    return [each for each in dict.fromkeys(_as_list(values)) if not _is_missing(each)]


def _label(level: Any) -> str:
    """A group's name in a picture. Tables store a day as its midnight, which is left unsaid."""
    is_a_day = isinstance(level, datetime.datetime) and level.time() == datetime.time()
    return str(level.date() if is_a_day else level)


def _declared_levels(dtype: Any) -> list[Any]:
    """Those of a pandas category or a Polars enum. A Polars category has no order of its own."""
    return dtype.categories.to_list() if hasattr(dtype.categories, "to_list") else []


def _is_missing(value: Any) -> bool:
    # pandas' NA answers every comparison with itself, which is neither true nor false.
    differs = value != value
    return value is None or not isinstance(differs, bool | np.bool_) or bool(differs)
