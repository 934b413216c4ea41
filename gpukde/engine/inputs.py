"""Turn what users pass into float64 arrays, or say what is wrong with it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def as_numbers(values: Any, argument: str) -> np.ndarray:
    """A real array, not copied if it already is one. Masked values become NaN."""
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
    if rows.ndim not in (1, 2):
        raise ValueError(f"X has shape {rows.shape}; it must be (n, d) or (n,), a row per point")
    if rows.size == 0:
        raise ValueError(f"X is empty, with shape {rows.shape}; give at least one point")
    return rows.reshape(len(rows), -1)


def as_points(P: Any, d: int) -> np.ndarray:
    """Query points as C-ordered float64, (m, d)."""
    points = as_numbers(P, "P")
    if points.ndim < 2 and (d == 1 or points.size == d):
        points = points.reshape(-1, d)
    if points.ndim != 2 or points.shape[1] != d:
        hint = "; rows are points, so try P.T" if points.shape[::-1][1:] == (d,) else ""
        raise ValueError(f"P has shape {points.shape}; it must be (m, {d}) like the sample{hint}")
    return np.require(points, np.float64, ["C", "A"])


def finite_rows(
    rows: np.ndarray, argument: str, nan_policy: str, names: Sequence[str] | None = None
) -> np.ndarray | None:
    """Which rows to keep, or None for all of them."""
    with np.errstate(all="ignore"):
        if np.isfinite(np.einsum("ij->", rows)):
            return None
    finite = np.isfinite(rows)
    if nan_policy == "raise" and not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        raise ValueError(
            f"{argument} has the value {rows[row, column]} in row {row}, "
            f"{column_label([int(column)], names)}; fix it, or pass nan_policy='omit' "
            "to leave out rows with missing or infinite values"
        )
    return finite.all(axis=1)


def as_weights(values: Any, argument: str, n: int, nan_policy: str) -> np.ndarray:
    """Sampling weights or counts, (n,). A missing one becomes 0 if it may be omitted."""
    weights = as_numbers(values, argument).astype(np.float64)
    noun = "count" if argument == "counts" else "weight"
    if weights.shape != (n,):
        raise ValueError(f"{argument} has shape {weights.shape}; it must be ({n},), one per row")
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
            raise ValueError(f"{argument}: {noun} {row} {fault} ({weights[row]}); {remedy}")
    if not weights.any():
        raise ValueError(f"{argument}: the {noun}s sum to zero; at least one must be positive")
    return weights


def column_names(X: Any) -> tuple[str, ...] | None:
    """The names of a data frame's or a table's columns."""
    names = getattr(X, "column_names", None) or getattr(X, "columns", None)
    return None if names is None else tuple(map(str, names))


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
