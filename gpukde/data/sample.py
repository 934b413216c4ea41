"""The prepared sample: checked rows and weights, wherever they are held, and their summaries.

Every operation works on rows in memory, on a GPU or in Dask, and leaves them there. The exceptions
say "in memory": they copy rows to the host, and those that need every row are refused for Dask.
A function that is passed in must take both NumPy and CuPy arrays, and may run on a worker.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, cast

import numpy as np

from gpukde import backends
from gpukde.backends import Backend, NumpyBackend
from gpukde.backends.base import Array, Frame, coordinates
from gpukde.data import foreign, inputs, quantiles
from gpukde.data.cluster import OnCluster
from gpukde.data.foreign import namespace, to_host
from gpukde.data.scattered import DaskSources, distinct_rows
from gpukde.data.sources import CENTRAL_ROWS, Sources, central_point, placed
from gpukde.data.stores import (
    InMemory,
    InOnePlace,
    OnDevice,
    Rewrite,
    RowMap,
    Store,
    Task,
    put_back,
)
from gpukde.runtime.settings import Settings

#: A weight below this share of the heaviest would lose digits as a float64, or become 0.
FAINT = 1e-300
#: A row is a far outlier if it is this many of a column's 10-90% ranges from its median. For a
#: normal column that is 6.4 standard deviations.
_FAR = 2.5
#: So many rows give that distance well enough to tell that a row at this share of it is not far.
_GLANCE = 1 << 14
_CLEARLY_NEAR = 0.95
#: With more columns, and more products of two, a covariance repays compiled code.
_MANY_COLUMNS = 64
_MANY_PRODUCTS = 1 << 30
#: What a pickle holds of a sample, besides its rows, weights and limits.
_SAVED = ("are_counts", "names", "precision", "kept", "weight_unit", "faint", "units")


@dataclass(eq=False)
class Sample:
    """`preparing.prepare` makes one. It is never changed: its methods return other samples."""

    store: Store  # Rows are finite. Only the factors of boundary kernels take negative weights.
    settings: Settings
    are_counts: bool = False  # Otherwise any weights are sampling weights.
    names: tuple[str, ...] | None = None
    units: tuple[str, ...] | None = None  # of each column, if the rows came as quantities
    precision: float = 2.0**-52  # the relative rounding of the type that the rows came in
    #: A mask, held where the rows are, of which of the user's rows these are. None for all.
    kept: Any = None
    weight_unit: float = 1.0  # what sampling weights were divided by
    #: Rows lighter than `FAINT`, (k, d), and their weights' logs, (k,), on the host. They matter
    #: only to the log of a density, far from all other rows.
    faint: tuple[np.ndarray, np.ndarray] | None = None
    #: Turns a result into the kind of array that the user gave, such as a PyTorch tensor.
    as_given: Callable[[Any], Any] = foreign.unchanged

    # ---- Size and weights

    @property
    def n(self) -> int:
        return self.store.n

    @property
    def d(self) -> int:
        return self.store.d

    @property
    def limits(self) -> np.ndarray:
        """Each column's lowest and highest value, (2, d)."""
        return self.store.limits

    @property
    def is_weighted(self) -> bool:
        return self.store.is_weighted

    @property
    def total(self) -> float:
        """The sum of the weights, or n."""
        return self.store.weight_sums.total

    @property
    def size(self) -> float:
        """n in the formulas: the number of observations, or the effective number."""
        if self.are_counts or not self.is_weighted:
            return float(self.total)
        return self.total**2 / self.store.weight_sums.squares

    @property
    def observations(self) -> int:
        """The number of rows, with counts expanded."""
        return round(self.size) if self.are_counts else self.n

    @property
    def heaviest(self) -> float:
        """The largest size of a weight. The weights of `sources` are in this unit."""
        sums = self.store.weight_sums
        return max(sums.greatest, -sums.least)

    @property
    def lightest(self) -> float:
        """The least share of the weight that a row has."""
        return self.store.weight_sums.least / self.total

    # ---- Where the rows are

    @property
    def in_memory(self) -> bool:
        return isinstance(self.store, InMemory)

    @property
    def on_cluster(self) -> bool:
        """Whether the rows are in Dask, so that there may be too many to gather."""
        return isinstance(self.store, OnCluster)

    @property
    def local(self) -> "Sample":
        """The whole sample in memory. It is copied from a GPU, and refused for Dask."""
        return self if self.in_memory else self._downloaded

    @property
    def for_numpy(self) -> "Sample":
        """The sample with blocks that are NumPy's: in memory, or on Dask's workers."""
        if isinstance(self.store, OnCluster):
            return replace(self, store=self.store.off_gpus())
        return self.local

    @cached_property
    def _downloaded(self) -> "Sample":
        if self.on_cluster:
            raise TypeError(inputs.NOT_FOR_DASK)
        kept = None if self.kept is None else to_host(self.kept)
        return replace(self.thinned(self.n), kept=kept, faint=self.faint)

    @property
    def rows(self) -> np.ndarray:
        """All the rows, (n, d), in memory. They must not be written to."""
        return cast(InMemory, self.local.store).rows

    @property
    def weights(self) -> np.ndarray | None:
        """Their weights, (n,), in memory; None if all are equal."""
        return cast(InMemory, self.local.store).weights if self.is_weighted else None

    @property
    def shares(self) -> np.ndarray:
        """Each row's share of the weight, (n,), in memory."""
        weights = self.weights
        return np.full(self.n, 1 / self.n) if weights is None else weights / weights.sum()

    def thinned(self, count: int) -> "Sample":
        """Up to so many evenly spaced rows, in memory."""
        if self.in_memory and self.n <= count:
            return self
        return self.with_rows(*self.store.evenly(count))

    def subset(self, index: np.ndarray) -> "Sample":
        """The rows with these indices, or where this mask is true, in memory."""
        index = np.flatnonzero(index) if index.dtype == bool else index
        return self.with_rows(*self.store.fetch(index))

    def beside(self, points: np.ndarray) -> Array:
        """Points on the GPU if the rows are there, so that results at them stay there too."""
        return foreign.cupy().asarray(points) if isinstance(self.store, OnDevice) else points

    def sources(self, backend: Backend) -> Sources:
        """The rows on the backend's device, uploaded once, with a largest weight of 1."""
        if backend.key not in self.store.uploaded:
            store = self.store
            heaviest = self.heaviest
            if heaviest != 1:
                store = store.with_weights(lambda _, weights: weights / heaviest)
            if isinstance(store, InOnePlace):
                sources = placed(backend, store.rows, store.weights)
                sources.limits = store.known_limits
            else:
                assert isinstance(store, OnCluster)
                sources = DaskSources(backend, store, self.settings)
            self.store.uploaded[backend.key] = sources
        return self.store.uploaded[backend.key]

    # ---- Passes over the rows

    def each(self, task: Task) -> list[Any]:
        """task(rows, weights) for each block of rows. Weights are None if all are equal."""
        return self.store.each(task)

    def summed(self, task: Task) -> np.ndarray:
        """The sum over the blocks of task(rows, weights), a number or a small array."""
        return np.sum(self.each(lambda *block: to_host(task(*block))), axis=0)

    def per_row(self, values: RowMap | np.ndarray, missing: float) -> Any:
        """A value for each row that the user gave, in the kind of array that they gave.

        `values` is a function of a block of rows, which Dask runs lazily, or else an array,
        (n, ...). Rows that were dropped get `missing`.
        """
        if not callable(values):
            if self.on_cluster:
                raise TypeError(inputs.NOT_FOR_DASK)
            return self.as_given(put_back(values, self.kept, missing))
        return self.as_given(self.store.per_row(lambda rows, _: values(rows), self.kept, missing))

    def given_index(self, row: int) -> int:
        """Where a row was among those that the user gave."""
        if self.kept is None:
            return row
        return int((self.kept.cumsum(0) <= row).sum())

    @cached_property
    def centre(self) -> np.ndarray:
        """A point among the rows that outliers do not move, (d,)."""
        return central_point(self.store.glance(CENTRAL_ROWS))

    @cached_property
    def covariance(self) -> np.ndarray:
        """The unbiased covariance, (d, d)."""
        origin = np.clip(0, *self.limits)  # Far from 0, a limit is near enough to the rows.
        is_wide = self.d > _MANY_COLUMNS and self.n * self.d**2 > _MANY_PRODUCTS
        is_compiled = is_wide and self.settings.backend != "numpy"

        def moments(rows: Array, weights: Array) -> tuple[float, np.ndarray, np.ndarray]:
            """A block's weight, its mean less the origin, and its scatter about that mean."""
            xp = namespace(rows)
            x = xp.subtract(rows.T, rows[0, :, None], out=xp.empty(rows.shape[::-1]))
            total = len(rows) if weights is None else float(weights.sum())
            mean = _totals_of_lines(x if weights is None else x * weights) / total
            x -= mean[:, None]
            weighted = x if weights is None else x * weights
            # Not BLAS, whose bits depend on its number of threads.
            if is_compiled and xp is np:
                within = backends.choose("numba", 0, n_jobs=1).product(x, weighted)
            else:
                within = xp.einsum("in,jn->ij", x, weighted)
            found = to_host(xp.concatenate([rows[:1], mean[None], within]))
            return total, found[0] - origin + found[1], found[2:]

        with np.errstate(all="ignore"):
            totals, means, within = map(np.array, zip(*self.each(moments), strict=True))
            means -= np.average(means, axis=0, weights=totals)
            scatter = within.sum(axis=0) + np.einsum("c,ci,cj->ij", totals, means, means)
            return (scatter + scatter.T) / (2 * totals.sum() * (1 - 1 / self.size))

    def quantiles(self, shares: Any) -> np.ndarray:
        """Exact quantiles of each column, (len(shares), d)."""
        if not self.in_memory:
            return quantiles.of_store(self.store, shares, self.size)
        return np.stack([self.quantiles_of(column, shares) for column in self.rows.T], axis=1)

    def quantiles_of(self, values: np.ndarray, shares: Any) -> np.ndarray:
        """Quantiles of one value for each row, in memory."""
        return quantiles.of_values(values, self.weights, shares, self.size)

    # ---- Changed samples

    def with_rows(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None,
        limits: np.ndarray | None = None,
        **changes: Any,
    ) -> "Sample":
        """A sample of these rows in memory, with no faint ones. `changes` are to other fields."""
        return self._holding(InMemory(rows, weights, limits, self.settings.threads), **changes)

    def with_weights(self, weigh: Task | np.ndarray, are_counts: bool = False) -> "Sample":
        """The same rows, with weigh(rows, weights) for weights, or in memory with an array."""
        if not callable(weigh):
            return self.local.with_weights(lambda *_: weigh, are_counts)
        return self._holding(self.store.with_weights(weigh), are_counts=are_counts)

    def with_settings(self, **changes: Any) -> "Sample":
        """The same rows, uploaded once for both, under other settings."""
        return replace(self, settings=replace(self.settings, **changes))

    def rewritten(self, step: Rewrite) -> "Sample | None":
        """With the rows and weights that the step makes of each block's; None if none are left."""
        store = self.store.rewritten(step)
        return self._holding(store) if store.n else None

    def where(self, is_wanted: Task) -> "Sample | None":
        """The rows at which is_wanted(rows, weights) is true; None if there are none."""
        store = self.store.where(is_wanted)
        return self._holding(store) if store.n else None

    def moved(self, move: RowMap, limits: np.ndarray | None = None) -> "Sample":
        """With move(rows) for rows, faint ones too. `limits` saves a pass, if they are known."""
        d = move(self.limits[:1]).shape[1]
        faint = self.faint and (np.ascontiguousarray(move(self.faint[0])), self.faint[1])
        return replace(self, store=self.store.moved(move, d, limits), faint=faint)

    def projected(self, columns: list[int]) -> "Sample":
        """Only these columns, in this order."""
        return replace(
            self.moved(lambda rows: rows[:, columns], self.limits[:, columns]),
            names=self.names and tuple(self.names[k] for k in columns),
            units=self.units and tuple(self.units[k] for k in columns),
        )

    def transformed(self, matrix: np.ndarray) -> "Sample":
        """The sample in the coordinates matrix (x - `centre`), with no faint rows."""
        frame = Frame(self.centre, matrix)
        limits = None
        if self.on_cluster:
            # A box around the old one saves a pass, and is enough for the checks that read it.
            middle = matrix @ (self.limits.mean(axis=0) - frame.origin)
            half = np.abs(matrix) @ np.ptp(self.limits, axis=0) / 2
            limits = np.array([middle - half, middle + half])
        return self._holding(
            self.store.moved(
                lambda rows: coordinates(namespace(rows), rows, frame).T, self.d, limits
            )
        )

    def reweighted(self, log_factors: RowMap) -> "Sample | None":
        """With each weight times exp(log_factors(rows)), and scaled so that the largest is 1.

        Faint rows take part, since the factors may favour one over all others. Rows that end
        lighter than `FAINT` are dropped, and the result is None if all factors are 0.
        """

        def logs_of(rows: Array, weights: Array) -> Array:
            xp = namespace(rows)
            with np.errstate(divide="ignore"):
                return log_factors(rows) + (0.0 if weights is None else xp.log(xp.abs(weights)))

        faint_logs = self.faint[1] + log_factors(self.faint[0]) if self.faint else np.zeros(0)
        largest = max(self.each(lambda *block: float(logs_of(*block).max())))
        largest = max(largest, float(faint_logs.max(initial=-math.inf)))
        if largest == -math.inf:
            return None

        def weigh(rows: Array, weights: Array) -> Array:
            xp = namespace(rows)
            sizes = xp.exp(logs_of(rows, weights) - largest)
            return sizes if weights is None else xp.where(weights < 0, -sizes, sizes)

        store = self.store.with_weights(weigh)
        if self.faint:
            store = store.extended(self.faint[0], np.exp(faint_logs - largest))
        store = store.where(lambda _, weights: abs(weights) > FAINT)
        return self._holding(store, are_counts=False, kept=None)

    def merged(self) -> "Sample":
        """Identical rows as one, with a sampling weight.

        A sample in Dask is gathered as it is merged, or left as it is if too many rows differ.
        """
        if isinstance(self.store, OnCluster):
            found = distinct_rows(self.store)
            return self if found is None else self.with_rows(*found, self.limits).merged()
        assert isinstance(self.store, InOnePlace)
        backend = NumpyBackend() if self.in_memory else self.settings.backend_for(0)
        distinct = self.sources(backend).merged()
        weights = distinct.weights / distinct.weights.max()
        store = self.store.holding(distinct.rows, weights, self.limits)
        return replace(self, store=store, are_counts=False, kept=None)

    def faint_part(self) -> "tuple[Sample, float] | None":
        """The `faint` rows as a sample, and the log of what its weights are to be multiplied by."""
        if self.faint is None:
            return None
        rows, logs = self.faint
        log_unit = float(logs.max())
        logs = logs - log_unit
        is_faint = logs < np.log(FAINT)
        fainter = (rows[is_faint], logs[is_faint]) if is_faint.any() else None
        return self.with_rows(rows[~is_faint], np.exp(logs[~is_faint]), faint=fainter), log_unit

    def _holding(self, store: Store, **changes: Any) -> "Sample":
        """With another store. `kept` still holds if that has a row for each of these."""
        is_alike = store.n == self.n and type(store) is type(self.store)
        defaults: dict[str, Any] = {"faint": None, "kept": self.kept if is_alike else None}
        return replace(self, store=store, **defaults | changes)

    @property
    def bulk(self) -> "Sample":
        """The sample without its far outliers, which would mislead a bandwidth selector.

        What a plot or a grid shows is another matter: see `window.bulk_rows`.
        """
        return self._without_outliers or self

    @cached_property
    def _without_outliers(self) -> "Sample | None":
        few = self.thinned(_GLANCE)
        middle, far = _median_and_far(few)
        if self.n > _GLANCE and (np.abs(few.limits - middle) > _CLEARLY_NEAR * far).any():
            # Many rows may lie near the cut, which must then not depend on the ones glanced at.
            middle, far = _median_and_far(self)
        distances = np.abs(self.limits - middle).max(axis=0)
        columns = np.flatnonzero(distances > far).tolist()

        def are_near(rows: Array, weights: Array) -> Array:
            xp = namespace(rows)
            near = xp.ones(len(rows), bool)
            for k in columns:
                near &= xp.abs(rows[:, k] - float(middle[k])) <= float(far[k])
            return near

        return self.where(are_near) if columns else None

    # ---- Columns and pickles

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

    def to_state(self) -> dict[str, Any]:
        """The sample as plain values and arrays, without its settings. Dask is refused."""
        local = self.local
        return {name: getattr(local, name) for name in ("rows", "limits", "weights", *_SAVED)}

    @classmethod
    def from_state(cls, state: dict[str, Any], settings: Settings) -> "Sample":
        store = InMemory(state["rows"], state["weights"], state["limits"], settings.threads)
        return cls(store, settings, **{name: state[name] for name in _SAVED if name in state})


def _totals_of_lines(x: Array) -> Array:
    """The sum of each of a matrix's d long lines, (d,)."""
    xp = namespace(x)
    if xp is np or len(x) > _MANY_COLUMNS:
        return xp.einsum("in->i", x)
    return xp.stack([line.sum() for line in x])  # Taken together, each would get only one block.


def _median_and_far(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and the distance from it beyond which a row is a far outlier."""
    low, middle, high = sample.quantiles([0.1, 0.5, 0.9])
    return middle, np.where(high > low, _FAR * (high - low), np.inf)
