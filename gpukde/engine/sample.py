"""The prepared sample: a private copy of the rows, with their weights and summaries."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from gpukde.backends import Backend, NumpyBackend
from gpukde.backends.base import Frame, coordinates
from gpukde.backends.threads import run_all, slices
from gpukde.engine import inputs
from gpukde.engine.settings import Settings
from gpukde.engine.sources import Sources, central_point, spread_indices

#: Passes over the sample take this many numbers at a time, which fit the cache.
_CHUNK = 1 << 18


@dataclass(eq=False)
class Sample:
    rows: np.ndarray  # (n, d), finite, never written to
    limits: np.ndarray  # (2, d): the lowest and the highest value in each column
    weights: np.ndarray | None  # (n,); None if all are equal. Only factors take negative ones.
    are_counts: bool
    settings: Settings
    names: tuple[str, ...] | None
    precision: float  # of the type that the rows came in
    kept: np.ndarray | None = None  # which of the rows given to `prepare` these are; None for all
    weight_unit: float = 1.0  # what sampling weights were divided by
    _uploaded: dict[str, Sources] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def prepare(cls, X: Any, sample_weight: Any, counts: Any, settings: Settings) -> "Sample":
        """Check and copy what a user passed. Rows of weight zero are dropped."""
        given, names = inputs.as_rows(X), inputs.column_names(X)
        if sample_weight is not None and counts is not None:
            raise ValueError("both sample_weight and counts were given; pass only one of them")
        rows: np.ndarray = np.empty(given.shape)

        def copy(part: slice) -> np.ndarray:
            rows[part] = given[part]
            return _extremes(rows[part])

        limits = _limits(_by_chunk(copy, rows, settings), rows.shape[1])
        clean = np.isfinite(limits).all()
        keep = None if clean else inputs.finite_rows(rows, "X", settings.nan_policy, names)
        weights, unit = None, 1.0
        for argument, values in ("sample_weight", sample_weight), ("counts", counts):
            if values is not None:
                weights = inputs.as_weights(values, argument, len(rows), settings.nan_policy)
                if argument == "sample_weight":
                    unit = weights[slice(None) if keep is None else keep].max(initial=0) or 1
                    weights /= unit
                keep = weights > 0 if keep is None else keep & (weights > 0)
        precision = np.finfo(given.dtype if given.dtype.kind == "f" else np.float64).eps
        precision = max(float(precision), float(np.finfo(np.float64).eps))
        sample = cls(
            rows, limits, weights, counts is not None, settings, names, precision, None, unit
        )
        if keep is not None and not keep.any():
            raise ValueError("X has no row that is finite and has weight; check its values")
        return sample if keep is None or keep.all() else replace(sample.subset(keep), kept=keep)

    def per_given_row(self, values: np.ndarray, missing: float) -> np.ndarray:
        """One value for each row, put back among the rows that `prepare` dropped."""
        if self.kept is None:
            return values
        result = np.full(len(self.kept), missing, values.dtype)
        result[self.kept] = values
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"_uploaded": {}}

    def subset(self, index: np.ndarray) -> "Sample":
        """The rows with these indices, or where this mask is true."""
        index = np.flatnonzero(index) if index.dtype == bool else index
        rows = self.rows.take(index, axis=0)
        weights = None if self.weights is None else self.weights[index]
        limits = _limits(_by_chunk(lambda part: _extremes(rows[part]), rows, self.settings), self.d)
        return replace(self, rows=rows, limits=limits, weights=weights)

    @property
    def bulk(self) -> "Sample":
        """The sample without the rows more than 2.5 of a column's 10-90% range from its median."""
        return self._trimmed or self

    @cached_property
    def _trimmed(self) -> "Sample | None":
        n = len(self.rows)
        few = self if n <= 1 << 14 else self.subset(spread_indices(n, 1 << 14))
        low, middle, high = few.quantiles([0.1, 0.5, 0.9])
        limit = np.where(high > low, 2.5 * (high - low), np.inf)
        near = np.ones(n, bool)
        for k in np.flatnonzero((np.abs(self.limits - middle) > limit).any(axis=0)):
            near &= np.abs(self.rows[:, k] - middle[k]) <= limit[k]
        return self.subset(near) if near.any() and not near.all() else None

    def with_settings(self, **changes: Any) -> "Sample":
        """The same rows, uploaded once for both, under other settings."""
        other = replace(self, settings=replace(self.settings, **changes))
        other._uploaded = self._uploaded
        return other

    def columns(self, given: Iterable[Any]) -> list[int]:
        """The indices of columns that a user gave by index or by name."""
        found = []
        for each in given:
            if isinstance(each, str) and self.names and self.names.count(each) == 1:
                found.append(self.names.index(each))
            elif isinstance(each, Integral) and -self.d <= int(each) < self.d:
                found.append(int(each) % self.d)
            else:
                named = f", or one of {list(self.names)}" if self.names else ""
                raise ValueError(f"there is no column {each!r}; give 0 to {self.d - 1}{named}")
        if len(set(found)) < len(found):
            raise ValueError("a column was given twice; give each once")
        return found

    def projected(self, columns: list[int]) -> "Sample":
        """Only these columns, in this order."""
        names = self.names and tuple(self.names[k] for k in columns)
        rows = self.rows.take(columns, axis=1)
        return replace(self, rows=rows, limits=self.limits[:, columns], names=names)

    def merged(self) -> "Sample":
        """Identical rows as one, with a sampling weight."""
        distinct = self.sources(NumpyBackend()).merged()
        weights = distinct.weights / distinct.weights.max()
        return replace(self, rows=distinct.rows, weights=weights, are_counts=False)

    def transformed(self, matrix: np.ndarray) -> "Sample":
        """The sample in the coordinates matrix (x - one of its central points)."""
        rows, frame = np.empty_like(self.rows), Frame(central_point(self.rows), matrix)

        def move(part: slice) -> np.ndarray:
            rows[part] = coordinates(np, self.rows[part], frame).T
            return _extremes(rows[part])

        return replace(
            self, rows=rows, limits=_limits(_by_chunk(move, rows, self.settings), self.d)
        )

    @property
    def d(self) -> int:
        return self.rows.shape[1]

    @property
    def observations(self) -> int:
        """The number of rows, with counts expanded."""
        return round(self.size) if self.are_counts else len(self.rows)

    @cached_property
    def size(self) -> float:
        """n in the formulas: the number of observations, or the effective number."""
        if self.weights is None:
            return float(len(self.rows))
        total = float(self.weights.sum())
        return total if self.are_counts else total**2 / float((self.weights**2).sum())

    @property
    def shares(self) -> np.ndarray:
        """Each row's share of the weight, (n,)."""
        n = len(self.rows)
        return np.full(n, 1 / n) if self.weights is None else self.weights / self.weights.sum()

    @cached_property
    def covariance(self) -> np.ndarray:
        """The unbiased covariance, (d, d)."""

        def moments(part: slice) -> tuple[float, np.ndarray, np.ndarray]:
            # einsum, as the bits of a BLAS product depend on its number of threads.
            x = np.subtract(self.rows[part].T, self.rows[0, :, None], order="C")
            w = None if self.weights is None else self.weights[part]
            total = x.shape[1] if w is None else w.sum()
            mean = np.einsum("in->i", x if w is None else x * w) / total
            x -= mean[:, None]
            return total, mean, np.einsum("in,jn->ij", x, x if w is None else x * w)

        with np.errstate(all="ignore"):
            chunks = _by_chunk(moments, self.rows, self.settings)
            totals, means, within = map(np.array, zip(*chunks, strict=True))
            means -= np.average(means, axis=0, weights=totals)
            scatter = within.sum(axis=0) + np.einsum("c,ci,cj->ij", totals, means, means)
            return (scatter + scatter.T) / (2 * totals.sum() * (1 - 1 / self.size))

    def quantiles(self, shares: Any) -> np.ndarray:
        """Quantiles of each column, (len(shares), d)."""
        return np.stack([self.quantiles_of(column, shares) for column in self.rows.T], axis=1)

    def quantiles_of(self, values: np.ndarray, shares: Any) -> np.ndarray:
        """Quantiles, by linear interpolation, of one value for each row."""
        if self.weights is None:
            return np.quantile(values, shares)
        # The mean of the inverse cdf over a stretch of 1 / size: linear interpolation when
        # weights are equal, and the expanded sample's quantile when they are counts.
        order = np.argsort(values)
        edges = np.concatenate([[0], np.cumsum(self.weights[order])])
        edges *= self.size / edges[-1]
        result = []
        for start in np.asarray(shares) * (self.size - 1):
            overlap = np.diff(np.clip(edges - start, 0, 1))
            within = np.flatnonzero(overlap)
            result.append(np.average(values[order[within]], weights=overlap[within]))
        return np.array(result)

    def sources(self, backend: Backend) -> Sources:
        """The sample on the backend's device, uploaded once."""
        if backend.key not in self._uploaded:
            weights = (
                np.ones(1) if self.weights is None else self.weights / np.abs(self.weights).max()
            )
            rows, weights = backend.to_device(self.rows), backend.to_device(weights)
            self._uploaded[backend.key] = Sources(backend, rows, weights)
        return self._uploaded[backend.key]


def _by_chunk(task: Callable[[slice], Any], rows: np.ndarray, settings: Settings) -> list[Any]:
    return run_all(task, slices(len(rows), rows.size // _CHUNK), settings.threads)


def _extremes(rows: np.ndarray) -> np.ndarray:
    """A few rows' worth of numbers, flat, among which are each column's lowest and highest."""
    if len(rows) < 2048:
        return rows.ravel()
    # NumPy reduces a few long rows far faster than many short ones.
    whole = len(rows) // 512 * 512
    wide = rows[:whole].reshape(whole // 512, -1)
    return np.concatenate([wide.min(axis=0), wide.max(axis=0), rows[whole:].ravel()])


def _limits(extremes: list[np.ndarray], d: int) -> np.ndarray:
    columns = np.concatenate(extremes).reshape(-1, d).T.copy()
    return np.array([columns.min(axis=1), columns.max(axis=1)])
