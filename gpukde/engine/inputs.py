"""Turn what users pass into float64 arrays, or say what is wrong with it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpukde.engine import foreign

NOT_FOR_DASK = (
    "this would gather a Dask collection in one place. Dask works with a Gaussian KDE without "
    "bounds (fit, pdf, logpdf, grid), select_bandwidth, criterion, significance and "
    "find_populations; for anything else, compute a part that fits in memory"
)


def as_numbers(values: Any, argument: str) -> np.ndarray:
    """A real array, not copied if it already is one. Masked values become NaN."""
    if not isinstance(values, np.ndarray):
        if foreign.is_dask(values):
            raise TypeError(NOT_FOR_DASK)
        if foreign.is_foreign(values):
            values = foreign.to_host(foreign.unwrapped(values))
        elif hasattr(values, "isna"):  # NumPy cannot convert pandas' own missing value.
            values = values.to_numpy(na_value=np.nan) if np.any(values.isna()) else values
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{argument} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{argument} has dtype {array.dtype}; convert it to real numbers first")
    mask = getattr(values, "_mask", None)  # Spares importing numpy.ma.
    if isinstance(mask, np.ndarray) and mask.any():
        array = np.where(mask, np.nan, array)
    return array


def as_rows(X: Any) -> np.ndarray:
    """A sample as (n, d), in its own dtype."""
    rows = as_numbers(X, "X")
    check_layout(rows)
    return rows.reshape(len(rows), -1)


def check_layout(rows: Any) -> None:
    if rows.dtype.kind not in "biuf":
        raise TypeError(f"X has dtype {rows.dtype}; convert it to real numbers first")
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


def as_points(P: Any, d: int) -> np.ndarray:
    """Query points as C-ordered float64, (m, d)."""
    return np.require(shaped_as_points(as_numbers(P, "P"), d), np.float64, ["C", "A"])


def as_corners(low: Any, high: Any, d: int, names: tuple[str, ...] | None) -> list[np.ndarray]:
    """The lowest and highest corners of boxes, each (m, d). A number stands for every column."""
    check_names(low, names)
    check_names(high, names)
    ends = as_numbers(low, "low"), as_numbers(high, "high")
    try:
        points = [as_points(end if end.ndim else np.full(d, end), d) for end in ends]
        return list(np.broadcast_arrays(*points))
    except ValueError:
        raise ValueError(
            f"low and high have shapes {ends[0].shape} and {ends[1].shape}; give ({d},) for one "
            f"box, or (m, {d}) for m"
        ) from None


def shaped_as_points(points: Any, d: int) -> Any:
    if points.ndim < 2 and (d == 1 or points.size == d):
        points = points.reshape(-1, d)
    if points.ndim != 2 or points.shape[1] != d:
        hint = "; rows are points, so try P.T" if points.shape[::-1][1:] == (d,) else ""
        raise ValueError(f"P has shape {points.shape}; it must be (m, {d}) like the sample{hint}")
    return points


def finite_rows(
    rows: np.ndarray,
    argument: str,
    nan_policy: str,
    names: Sequence[str] | None = None,
    first: int = 0,
) -> np.ndarray | None:
    """Which rows to keep, or None for all of them. Errors count the rows from `first`."""
    with np.errstate(all="ignore"):
        if np.isfinite(np.einsum("ij->", rows)):
            return None
    finite = np.isfinite(rows)
    if nan_policy == "raise" and not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise ValueError(
            f"{argument} has the value {rows[row, column]} in row {first + row}, "
            f"{column_label([int(column)], names)}; fix it, or pass nan_policy='omit' "
            "to leave out rows with missing or infinite values"
        )
    return finite.all(axis=1)


def as_weights(values: Any, argument: str, n: int, nan_policy: str, first: int = 0) -> np.ndarray:
    """Sampling weights or counts, (n,). A missing one becomes 0 if it may be omitted."""
    weights = as_numbers(values, argument).astype(np.float64)
    noun = "count" if argument == "counts" else "weight"
    check_one_per_row(weights.shape, argument, n)
    if nan_policy == "omit":
        weights[~np.isfinite(weights)] = 0
    faults = [
        (~np.isfinite(weights), "is not finite", "fix it, or pass nan_policy='omit'"),
        (weights < 0, "is negative", f"{noun}s must be 0 or more"),
    ]
    if noun == "count":
        faults.append((weights != np.floor(weights), "is not whole", "use sample_weight instead"))
    for wrong, fault, remedy in faults:
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(f"{argument}: {noun} {first + row} {fault} ({weights[row]}); {remedy}")
    if not weights.any():
        raise ValueError(f"{argument}: the {noun}s sum to zero; at least one must be positive")
    return weights


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of the columns of a data frame, a series or a table."""
    names = getattr(X, "column_names", None) or getattr(X, "columns", None)
    if names is None and isinstance(name := getattr(X, "name", None), str) and name:
        # A series has a name of its own; a Dask array's is that of its tasks.
        names = None if hasattr(X, "chunks") else [name]
    return None if names is None else tuple(map(str, names))


def check_names(P: Any, names: tuple[str, ...] | None) -> None:
    """Refuse points whose columns are the sample's in another order."""
    given = names and column_names(P)
    if given and given != names and sorted(given) == sorted(names or ()):
        raise ValueError(
            f"P has the columns {list(given)}; put them in the sample's order, {list(names or ())}"
        )


def column_label(columns: Sequence[int], names: Sequence[str] | None) -> str:
    """Such as "column 2" or "columns 0 ('CD4') and 1 ('CD8')"."""
    labels = [f"{k} ({names[k]!r})" if names else str(k) for k in columns]
    if len(labels) == 1:
        return f"column {labels[0]}"
    return f"columns {', '.join(labels[:-1])} and {labels[-1]}"


def as_fixed(sample: Any, values: Any) -> dict[int, float]:
    """Values for some of a sample's columns, but not all, by the columns' indices."""
    if not isinstance(values, Mapping) or not 0 < len(values) < sample.d:
        raise ValueError(
            f"give values for some of the {sample.d} column(s) but not all, as in {{0: 1.5}}"
        )
    numbers = as_numbers(list(values.values()), "values")
    if numbers.ndim != 1 or not np.isfinite(numbers).all():
        raise ValueError(f"values is {dict(values)}; give one finite number for each column")
    return dict(zip(sample.columns(values), map(float, numbers), strict=True))
