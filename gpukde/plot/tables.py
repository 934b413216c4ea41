"""From the arguments that name a plot's columns and groups, to a sample for each group."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gpukde.data import foreign
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.estimators.base import Estimator
from gpukde.plot.columns import (
    DATE,
    NUMBER,
    Categories,
    Column,
    blockwise,
    columns_of,
    library_of,
    named_columns,
    side_by_side,
)
from gpukde.plot.maps import as_drawn
from gpukde.runtime.settings import Settings


class Group(NamedTuple):
    """The rows that have one level of each of a table's groupings."""

    key: tuple[int, ...]  # the index of each level
    sample: Sample
    share: float  # of the whole table's weight
    estimate: Estimator | None = None  # if the user fitted one


@dataclass(frozen=True, eq=False)
class Table:
    """The columns whose density is drawn, and those that part the rows into groups."""

    measured: list[Column]
    groupings: list[Categories] = field(default_factory=list)
    weights: Column | None = None
    #: What the user fitted, one for each level. `measured` then has names but no values.
    estimates: list[Estimator] = field(default_factory=list)

    def split(self, scales: Sequence[Any]) -> tuple[list[Group], Sample | None]:
        """The groups that have complete rows, in order, and the complete rows of the whole table.

        `scales` has a Matplotlib transform for each measured column. The samples hold its results.
        """
        if self.estimates:
            return self._fitted_groups(), None
        d = len(self.measured)
        vectors = [_scaled(*each) for each in zip(self.measured, scales, strict=True)]
        weights = self.weights.numbers() if self.weights else None
        vectors += [each.codes for each in self.groupings]
        whole = _complete_rows(vectors, weights)
        if whole is None:
            return [], None
        if not self.groupings:
            return [Group((), whole, 1.0)], whole
        measured = list(range(d))
        total = _weight_present(vectors, weights) / whole.weight_unit
        groups = []
        for key in product(*(range(len(each.levels)) for each in self.groupings)):
            if rows := whole.where(partial(_have_codes, key, d)):
                groups.append(Group(key, rows.projected(measured), rows.total / total))
        return groups, whole.projected(measured)

    def _fitted_groups(self) -> list[Group]:
        samples = [kde.estimate_.centres for kde in self.estimates]
        totals = np.array([sample.total * sample.weight_unit for sample in samples])
        return [
            Group((k,) * len(self.groupings), samples[k], totals[k] / totals.sum(), kde)
            for k, kde in enumerate(self.estimates)
        ]


def long_form(data: Any, **given: Any) -> dict[str, Column]:
    """A column for each argument that is not None. Each is a vector, or a name in `data`."""
    known = {} if data is None else named_columns(data)
    if known is None:
        raise TypeError("with x or y, data must be a data frame or a mapping of names to columns")
    columns = {
        argument: _looked_up(data, known, argument, value)
        for argument, value in given.items()
        if value is not None
    }
    columns = _aligned(columns)
    lengths = {argument: len(column.values) for argument, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns must be of one length, and theirs are {lengths}")
    return columns


def wide_form(data: Any, order: Sequence[Any] | None) -> Table:
    """A group for each column of numbers in a table, each vector in a list, or each estimate."""
    if fitted := fitted_table(data, order):
        return fitted
    vectors = named_columns(data)
    if vectors is None:
        vectors = dict(enumerate(data if isinstance(data, list | tuple) else columns_of(data)))
    columns = {name: Column.of(values) for name, values in vectors.items()}
    kind = NUMBER if any(column.kind == NUMBER for column in columns.values()) else DATE
    columns = {name: column for name, column in columns.items() if column.kind == kind}
    if not columns:
        raise TypeError("data has no column of numbers or dates")
    levels = list(columns if order is None else order)
    parts = [column.numbers() if kind == NUMBER else column.values for column in columns.values()]
    xp = library_of(*parts)
    codes = [
        xp.full(len(part), levels.index(name) if name in levels else len(levels), dtype=np.float32)
        for name, part in zip(columns, parts, strict=True)
    ]
    title = getattr(getattr(data, "columns", None), "name", None)
    values = Column(xp.concatenate([xp.asarray(part) for part in parts]))
    return Table([values], [Categories(title, levels, xp.concatenate(codes))])


def fitted_table(data: Any, order: Sequence[Any] | None) -> Table | None:
    """The table of one fitted estimator, or of a mapping of them by group; else None."""
    if isinstance(data, Estimator):
        estimates = [data]
        groupings = []
    elif isinstance(data, Mapping) and any(isinstance(v, Estimator) for v in data.values()):
        levels = [name for name in (data if order is None else order) if name in data]
        estimates = [data[name] for name in levels]
        groupings = [Categories(None, levels)]
    else:
        return None
    if not estimates or not all(isinstance(each, Estimator) for each in estimates):
        raise TypeError("give a fitted estimator for every group that is to be drawn")
    estimates = list(map(as_drawn, estimates))
    first, *others = (each.estimate_.centres for each in estimates)
    share_names = all(other.names == first.names for other in others)
    # Single columns of different names are drawn on one axis, as those of a wide table are.
    if any(other.d != first.d for other in others) or (first.d > 1 and not share_names):
        raise ValueError("the groups' estimators must be fitted to the same columns")
    names = first.names if share_names and first.names else [None] * first.d
    measured = [Column(np.empty(0), name) for name in names]
    return Table(measured, groupings, estimates=estimates)


def _looked_up(data: Any, known: dict[Any, Any], argument: str, value: Any) -> Column:
    if not np.isscalar(value):
        column = Column.of(value)
    elif value in known:
        column = Column.of(known[value], value)
    elif foreign.is_from(data, "pandas") and value in data.index.names:
        column = Column.of(data.index.to_frame()[value])
    else:
        has = "no data was given" if data is None else f"data has only {list(known)}"
        raise ValueError(f"{argument}={value!r} names no column: {has}")
    if len(column.values.shape) != 1:
        raise ValueError(f"{argument} has shape {column.values.shape}; give one value for each row")
    return column


def _aligned(columns: dict[str, Column]) -> dict[str, Column]:
    """With the rows of pandas series matched by their index."""
    series = {
        argument: column.values
        for argument, column in columns.items()
        if foreign.is_from(column.values, "pandas") and hasattr(column.values, "iloc")
    }
    indexes = [values.index for values in series.values()]
    if all(index.equals(indexes[0]) for index in indexes):
        return columns
    import pandas

    matched = pandas.DataFrame(series).items()
    return columns | {name: replace(columns[name], values=values) for name, values in matched}


def _scaled(column: Column, scale: Any) -> Any:
    """The column in the coordinates of its axis, and infinite where that has no place for it."""
    from matplotlib.scale import LogTransform

    numbers = column.numbers()
    if scale.is_affine:
        return numbers

    def transform(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64, copy=False)
        is_lost = (values <= 0) & isinstance(scale, LogTransform)
        if count := np.count_nonzero(is_lost):
            where = f" of {column.name!r}" if column.name else ""
            message = f"{count:,} value(s){where} are 0 or less, and are left off the log axis"
            warnings.warn(message, UserWarning, stacklevel=2)
        return np.where(is_lost, -np.inf, scale.transform(values))

    return blockwise(transform, numbers)


def _complete_rows(vectors: list[Any], weights: Any) -> Sample | None:
    """The rows in which nothing is missing or infinite; None if there are none."""
    parts = vectors if weights is None else [*vectors, weights]
    xp = library_of(*parts)
    counts: Any = True if weights is None else xp.asarray(weights) != 0
    for part in parts:
        counts = xp.isfinite(xp.asarray(part)) & counts
    if not bool(counts.any()):
        return None
    return prepare(side_by_side(vectors), weights, None, Settings(nan_policy="omit"))


def _weight_present(vectors: list[Any], weights: Any) -> float:
    """The weight of the rows in which nothing is missing. As in seaborn, infinite values count."""
    xp = library_of(*vectors, weights)
    present: Any = True if weights is None else xp.isfinite(xp.asarray(weights))
    for vector in vectors:
        present = ~xp.isnan(xp.asarray(vector)) & present
    counted = present if weights is None else xp.where(present, xp.asarray(weights), 0)
    return float(counted.sum(dtype=np.float64))


def _have_codes(key: tuple[int, ...], first_column: int, rows: Any, _: Any) -> Any:
    matches: Any = True
    for k, code in enumerate(key, first_column):
        matches = (rows[:, k] == code) & matches
    return matches
