"""Lets a picture of one estimate take rows, dates among them, or a fitted estimator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpukde.data import foreign, labels
from gpukde.data.labels import NamedRows
from gpukde.estimators.base import Estimator
from gpukde.estimators.geo import GeoKDE
from gpukde.estimators.kde import KDE
from gpukde.plot.columns import DATE, Column, columns_of, is_vector, named_columns, side_by_side
from gpukde.plot.maps import as_drawn


def estimate_of(given: Any) -> Any:
    """An estimator as it is drawn, or the default `KDE` of a sample's complete rows."""
    if isinstance(given, Estimator):
        return as_drawn(given)
    return KDE(nan_policy="omit").fit(as_numbers_only(given))


def rows_of(given: Any) -> dict[str, Any]:
    """The arguments that pass a sample, or the one that an estimator was fitted to, to a test."""
    if not isinstance(given, Estimator):
        return {"X": as_numbers_only(given), "nan_policy": "omit"}
    if isinstance(given, GeoKDE):
        raise TypeError("this picture tests rows on a plane, and so takes no GeoKDE; use contour")
    sample = given.estimate_.centres
    rows = NamedRows(sample.rows, sample.names) if sample.names else sample.rows
    return {"X": rows, "counts" if sample.are_counts else "sample_weight": sample.weights}


def as_numbers_only(X: Any) -> Any:
    """A sample as estimators take it, with any dates as Matplotlib's days."""
    columns = columns_with_dates(X)
    if not columns:
        return X
    rows = side_by_side([column.numbers() for column in columns])
    names = [column.name for column in columns if column.name]
    return NamedRows(rows, names) if names and not foreign.is_dask(rows) else rows


def columns_with_dates(X: Any) -> list[Column]:
    """The columns of a mapping, or of a sample that has dates; none for anything else."""
    types = [*labels.column_types(X), str(getattr(X, "dtype", ""))]
    may_have_dates = any(name.startswith(("date", "timestamp", "object")) for name in types)
    if not (may_have_dates or isinstance(X, Mapping | list | tuple)):
        return []
    if (named := named_columns(X)) is not None:
        columns = [Column.of(values, name) for name, values in named.items()]
    elif is_vector(X):
        columns = [Column.of(X)]
    else:
        columns = [Column.of(values) for values in columns_of(X)]
    has_dates = any(column.kind == DATE for column in columns)
    return columns if has_dates or isinstance(X, Mapping) else []
