"""The labels of pandas, Polars, Dask, Arrow, xarray and Astropy containers. None is imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukde.data.foreign import is_from

Names = tuple[str, ...]
#: How the types for times begin, in pandas, Polars and Arrow. Polars would turn them into numbers.
_TIMES = ("date", "time", "duration", "period")
#: An error lists up to this many names.
_MOST_LISTED = 12


@dataclass(frozen=True)
class NamedRows:
    """Rows that carry their column names to errors and plots, as a data frame's do."""

    values: np.ndarray
    columns: Sequence[str]
    #: Whether the values will never change, so that a fit needs no copy of its own.
    is_frozen: bool = False

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.values


def column_names(X: Any) -> Names | None:
    """The names of the columns of a data frame, a series or a table."""
    if (names := table_names(X)) is not None:
        return names
    name = getattr(X, "name", None)
    # A series has a name of its own; a Dask array's is that of its tasks.
    is_series = getattr(X, "ndim", 1) == 1 and not hasattr(X, "chunksize")
    return (name,) if isinstance(name, str) and name and is_series else None


def table_names(X: Any) -> Names | None:
    """The names of the columns, if X has two axes."""
    if is_from(X, "polars") and hasattr(X, "collect"):
        raise TypeError("a Polars LazyFrame holds no rows yet; call its collect() first")
    if is_from(X, "xarray") and not hasattr(X, "ndim"):
        raise TypeError("an xarray Dataset is not one array; call its to_dataframe() first")
    if is_from(X, "xarray"):
        return _coordinate(X, 1) if X.ndim == 2 else None
    # Asking the type keeps a frame's own column called "column_names" from answering.
    names = X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", None)
    return None if names is None or getattr(X, "ndim", 2) == 1 else tuple(map(str, names))


def row_names(X: Any) -> Names | None:
    """The labels along the first axis, such as the index of a pandas series."""
    if is_from(X, "xarray"):
        return _coordinate(X, 0) if getattr(X, "ndim", 0) else None
    return tuple(map(str, X.index)) if is_from(X, "pandas") and hasattr(X, "iloc") else None


def _coordinate(array: Any, axis: int) -> Names | None:
    index = array.indexes.get(array.dims[axis])
    return tuple(map(str, index)) if index is not None and index.dtype.kind in "OU" else None


def order_of(given: Names | None, wanted: Names | None, argument: str) -> list[int] | None:
    """Where each wanted name is among those given; None if they go by position as they are."""
    if given is None or wanted is None or given == wanted:
        return None
    missing = [name for name in wanted if name not in given]
    if missing and (are_numbers(given) or are_numbers(wanted)):
        return None
    if missing:
        raise ValueError(
            f"{argument} has no column {', '.join(map(repr, missing))}: it has {_brief(given)}, "
            f"and the sample has {_brief(wanted)}; rename them, or pass a plain array to match "
            "by position"
        )
    for name in wanted:
        if given.count(name) > 1 or wanted.count(name) > 1:
            raise ValueError(
                f"two columns are named {name!r}, so {argument} cannot be matched to the sample "
                "by name; rename one"
            )
    return [given.index(name) for name in wanted]


def are_numbers(names: Names) -> bool:
    """Whether these are 0, 1, 2 and so on, which pandas gives to columns that have no names."""
    return all(name == str(k) for k, name in enumerate(names))


def _brief(names: Names) -> str:
    listed = str(list(names[:_MOST_LISTED]))
    return listed if len(names) <= _MOST_LISTED else f"{listed} and more"


def with_columns(table: Any, order: Sequence[int]) -> Any:
    """Only these columns, in this order. A Dask frame stays lazy."""
    if is_from(table, "pyarrow"):
        return table.select(order)
    if is_from(table, "astropy"):
        return table[[table.colnames[k] for k in order]]
    return _by_position(table)[:, list(order)]


def column_of(table: Any, k: int) -> Any:
    if is_from(table, "pyarrow") or is_from(table, "astropy"):
        return table.columns[k]
    return _by_position(table)[:, k]


def _by_position(table: Any) -> Any:
    if hasattr(type(table), "iloc"):
        return table.iloc
    return table if hasattr(table, "shape") else np.asarray(table)


def column_types(X: Any) -> list[str]:
    """The name of each column's type in a frame or a series, and none for other containers."""
    if is_from(X, "pyarrow") and hasattr(X, "schema"):
        types = X.schema.types
    elif is_from(X, "polars") or hasattr(X, "dtypes"):
        types = [X.dtype] if table_names(X) is None else X.dtypes
    else:
        types = []
    return [str(each).lower() for each in types]


def time_columns(X: Any) -> list[int]:
    return [k for k, name in enumerate(column_types(X)) if name.startswith(_TIMES)]


def column_label(columns: Sequence[int], names: Sequence[str] | None) -> str:
    """Such as "column 2" or "columns 0 ('CD4') and 1 ('CD8')"."""
    labels = [f"{k} ({names[k]!r})" if names else str(k) for k in columns]
    if len(labels) == 1:
        return f"column {labels[0]}"
    return f"columns {', '.join(labels[:-1])} and {labels[-1]}"
