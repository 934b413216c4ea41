"""The prepared sample: a private copy of the rows, with their weights and summaries."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from gpukde.backends import Backend, NumpyBackend
from gpukde.backends.base import Array, Frame, coordinates
from gpukde.backends.threads import run_all, slices
from gpukde.data import inputs
from gpukde.data.foreign import namespace, to_host
from gpukde.data.sources import Sources, central_point
from gpukde.data.stores import Block, Rewrite, Task, taken
from gpukde.data.thinning import spread_indices
from gpukde.runtime.settings import Settings

#: Passes over the sample take this many numbers at a time, which fit the cache.
_CHUNK = 1 << 18
#: So many rows give a column's range well enough to tell that a row at this share of the bulk's
#: reach is inside it.
_GLANCE = 1 << 14
_CLEARLY_WITHIN = 0.95
#: A weight below this share of the heaviest would lose digits as a float64, or become 0.
_FAINT = 1e-300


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
    #: Rows that are too light for `weights`, (k, d), and their weights' logs in that unit, (k,).
    #: They matter only to the log of a density, far from all other rows.
    faint: tuple[np.ndarray, np.ndarray] | None = None
    units: tuple[str, ...] | None = None  # of each column, if the rows came as quantities
    _uploaded: dict[str, Sources] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def prepare(cls, X: Any, sample_weight: Any, counts: Any, settings: Settings) -> "Sample":
        """Check and copy what a user passed. Rows of weight zero are dropped."""
        given, names = inputs.as_rows(X), inputs.column_names(X)
        argument, values = inputs.weighting(sample_weight, counts)
        rows: np.ndarray = np.empty(given.shape)

        def copy(part: slice) -> np.ndarray:
            rows[part] = given[part]
            return _extremes(rows[part])

        limits = _limits(_by_chunk(copy, rows, settings), rows.shape[1])
        clean = np.isfinite(limits).all()
        keep = None if clean else inputs.finite_rows(rows, "X", settings.nan_policy, names)
        weights, unit, faint = None, 1.0, None
        if values is not None:
            weights = inputs.as_weights(values, argument, len(rows), settings.nan_policy)
            keep = weights > 0 if keep is None else keep & (weights > 0)
            if argument == "sample_weight":
                unit = weights[keep].max(initial=0) or 1
                is_faint = keep & (weights < _FAINT * unit)
                if is_faint.any():
                    faint = rows[is_faint], np.log(weights[is_faint]) - np.log(unit)
                keep &= ~is_faint
                weights = np.where(keep, weights, 0) / unit
        precision = inputs.precision_of(given.dtype)
        sample = cls(
            rows, limits, weights, counts is not None, settings, names, precision, None, unit
        )
        sample.units = inputs.column_units(X, sample.d)
        if keep is not None and not keep.any():
            raise ValueError("X has no row that is finite and has weight; check its values")
        if keep is None or keep.all():
            return sample
        return replace(sample.subset(keep), kept=keep, faint=faint)

    def faint_part(self) -> "tuple[Sample, float] | None":
        """The `faint` rows as a sample, and the log of what its weights are to be multiplied by."""
        if self.faint is None:
            return None
        rows, logs = self.faint
        log_unit = float(logs.max())
        logs = logs - log_unit
        is_faint = logs < np.log(_FAINT)
        part = self._with(rows[~is_faint], np.exp(logs[~is_faint]))
        part.faint = (rows[is_faint], logs[is_faint]) if is_faint.any() else None
        return part, log_unit

    def per_given_row(self, values: np.ndarray, missing: float) -> np.ndarray:
        """One value for each row, put back among the rows that `prepare` dropped."""
        if self.kept is None:
            return values
        result = np.full(len(self.kept), missing, values.dtype)
        result[self.kept] = values
        return result

    def subset(self, index: np.ndarray) -> "Sample":
        """The rows with these indices, or where this mask is true."""
        index = np.flatnonzero(index) if index.dtype == bool else index
        weights = None if self.weights is None else self.weights[index]
        return self._with(self.rows.take(index, axis=0), weights)

    def _with(self, rows: np.ndarray, weights: np.ndarray | None) -> "Sample":
        limits = _limits(_by_chunk(lambda part: _extremes(rows[part]), rows, self.settings), self.d)
        return replace(self, rows=rows, limits=limits, weights=weights, faint=None)

    # With `transformed`, `merged`, `quantiles` and `sources`, the next four are all that a sample
    # elsewhere must do for itself.

    @property
    def local(self) -> "Sample":
        """The sample in this process's memory."""
        return self

    def thinned(self, count: int) -> "Sample":
        """Up to so many evenly spaced rows, in this process's memory."""
        return self if self.n <= count else self.subset(spread_indices(self.n, count))

    def each(self, task: Task) -> list[Any]:
        """task(rows, weights) for each block of rows."""

        def run(part: slice) -> Any:
            return task(self.rows[part], None if self.weights is None else self.weights[part])

        return _by_chunk(run, self.rows, self.settings)

    def rewritten(self, step: Rewrite) -> "Sample | None":
        """With the rows and weights that the step makes of these; None if it leaves no rows."""
        rows, weights = step(self.rows, self.weights)
        return self._with(rows, weights) if len(rows) else None

    @property
    def bulk(self) -> "Sample":
        """The sample without the rows more than 2.5 of a column's 10-90% range from its median."""
        return self._trimmed or self

    @cached_property
    def _trimmed(self) -> "Sample | None":
        middle, limit = _bulk_range(self.thinned(_GLANCE))
        distances = np.abs(self.limits - middle).max(axis=0)
        if self.n > _GLANCE and (distances > _CLEARLY_WITHIN * limit).any():
            # Where rows are cut must not depend on which ones were glanced at.
            middle, limit = _bulk_range(self)
            distances = np.abs(self.limits - middle).max(axis=0)
        columns = np.flatnonzero(distances > limit).tolist()

        def trim(rows: Array, weights: Array) -> Block:
            xp = namespace(rows)
            near = xp.ones(len(rows), bool)
            for k in columns:
                near &= xp.abs(rows[:, k] - float(middle[k])) <= float(limit[k])
            return taken(xp.flatnonzero(near), rows, weights)

        return self.rewritten(trim) if columns else None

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
        units = self.units and tuple(self.units[k] for k in columns)
        rows = self.rows.take(columns, axis=1)
        faint = self.faint and (self.faint[0].take(columns, axis=1), self.faint[1])
        return replace(
            self, rows=rows, limits=self.limits[:, columns], names=names, units=units, faint=faint
        )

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

        limits = _limits(_by_chunk(move, rows, self.settings), self.d)
        return replace(self, rows=rows, limits=limits, faint=None)

    @property
    def n(self) -> int:
        return len(self.rows)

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
            return float(self.n)
        total, squares, _ = self._weighed
        return total if self.are_counts else total**2 / squares

    @property
    def total(self) -> float:
        """The sum of the weights, of a sample in memory."""
        return self.n if self.weights is None else float(self.weights.sum())

    @property
    def heaviest(self) -> float:
        """The largest size of a weight, of a sample in memory. `sources` are in this unit."""
        return 1.0 if self.weights is None else float(np.abs(self.weights).max())

    @property
    def lightest(self) -> float:
        """The least share of the weight that a row has."""
        return 1 / self.n if self.weights is None else self._weighed[2] / self._weighed[0]

    @cached_property
    def _weighed(self) -> tuple[float, float, float]:
        found = np.array(
            self.each(lambda _, w: [float(x) for x in (w.sum(), (w * w).sum(), w.min())])
        )
        return float(found[:, 0].sum()), float(found[:, 1].sum()), float(found[:, 2].min())

    @property
    def shares(self) -> np.ndarray:
        """Each row's share of the weight, (n,)."""
        n = len(self.rows)
        return np.full(n, 1 / n) if self.weights is None else self.weights / self.weights.sum()

    @cached_property
    def covariance(self) -> np.ndarray:
        """The unbiased covariance, (d, d)."""

        origin = np.clip(0, *self.limits)  # Far from 0, a limit is near enough to the rows.

        def moments(rows: Array, w: Array) -> tuple[float, np.ndarray, np.ndarray]:
            # einsum, as the bits of a BLAS product depend on its number of threads.
            xp = namespace(rows)
            x = xp.subtract(rows.T, rows[0, :, None], out=xp.empty(rows.shape[::-1]))
            total = x.shape[1] if w is None else float(w.sum())
            mean = xp.einsum("in->i", x if w is None else x * w) / total
            x -= mean[:, None]
            within = xp.einsum("in,jn->ij", x, x if w is None else x * w)
            return total, to_host(rows[0]) - origin + to_host(mean), to_host(within)

        with np.errstate(all="ignore"):
            totals, means, within = map(np.array, zip(*self.each(moments), strict=True))
            means -= np.average(means, axis=0, weights=totals)
            scatter = within.sum(axis=0) + np.einsum("c,ci,cj->ij", totals, means, means)
            return (scatter + scatter.T) / (2 * totals.sum() * (1 - 1 / self.size))

    def quantiles(self, shares: Any) -> np.ndarray:
        """Quantiles of each column, (len(shares), d)."""
        return np.stack([self.quantiles_of(column, shares) for column in self.rows.T], axis=1)

    def quantiles_of(self, values: np.ndarray, shares: Any) -> np.ndarray:
        """Quantiles, by linear interpolation, of one value for each row."""
        if self.weights is None:
            # Sorting is vectorised, and so beats the selection that np.quantile does.
            ordered, places = np.sort(values), np.asarray(shares) * (len(values) - 1)
            low, high = ordered[np.floor(places).astype(int)], ordered[np.ceil(places).astype(int)]
            return low + (high - low) * (places % 1)
        return self.weighted_quantiles(values, self.weights, shares)

    def weighted_quantiles(
        self, values: np.ndarray, weights: np.ndarray, shares: Any
    ) -> np.ndarray:
        # The mean of the inverse cdf over a stretch of 1 / size: linear interpolation when
        # weights are equal, and the expanded sample's quantile when they are counts.
        order = np.argsort(values)
        edges = np.concatenate([[0], np.cumsum(weights[order])])
        edges *= self.size / edges[-1]
        result = []
        for start in np.asarray(shares) * (self.size - 1):
            first, last = np.searchsorted(edges, [start, start + 1])
            first = max(first - 1, 0)
            overlap = np.diff(np.clip(edges[first : last + 1] - start, 0, 1))
            within = np.flatnonzero(overlap)
            result.append(np.average(values[order[first + within]], weights=overlap[within]))
        return np.array(result)

    def sources(self, backend: Backend) -> Sources:
        """The sample on the backend's device, uploaded once."""
        if backend.key not in self._uploaded:
            weights = np.ones(1) if self.weights is None else self.weights / self.heaviest
            rows, weights = backend.to_device(self.rows), backend.to_device(weights)
            self._uploaded[backend.key] = Sources(backend, rows, weights)
        return self._uploaded[backend.key]


def _bulk_range(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and how far from it the bulk reaches."""
    low, middle, high = sample.quantiles([0.1, 0.5, 0.9])
    return middle, np.where(high > low, 2.5 * (high - low), np.inf)


def _by_chunk(task: Callable[[slice], Any], rows: np.ndarray, settings: Settings) -> list[Any]:
    return run_all(task, slices(len(rows), rows.size // _CHUNK), settings.threads)


def extremes(rows: Array) -> np.ndarray:
    """Each column's lowest and highest value, (2, d), on the host. No rows give inf and -inf."""
    if not len(rows):
        return np.full((2, rows.shape[1]), [[np.inf], [-np.inf]])
    if namespace(rows) is np:
        return _limits([_extremes(rows)], rows.shape[1])
    return np.array([to_host(rows.min(axis=0)), to_host(rows.max(axis=0))])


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
