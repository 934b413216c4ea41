"""Where a sample's rows are held: in this process's memory, on a GPU, or in Dask (`cluster`).

Each is a `Store` of blocks of rows. Work on a store is a function of one block, which gets NumPy
or CuPy arrays, so the same function serves all three.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from gpukde.backends.base import Array
from gpukde.backends.threads import run_all, slices
from gpukde.data import foreign
from gpukde.data.extremes import extremes, joined_extremes
from gpukde.data.thinning import spread_indices

#: Rows, (n, d), and their weights, (n,) or None.
Block = tuple[Array, Array]
#: Makes other rows and weights from a block's.
Rewrite = Callable[[Array, Array], Block]
#: Makes each row, (n, d), into another, (n, any), with no regard to the rest.
RowMap = Callable[[Array], Array]
Task = Callable[[Array, Array], Any]

#: A pass on the host takes this many numbers at a time, which fit the cache.
CACHED_NUMBERS = 1 << 18
#: But it has this many rows for each column, so that a (d, d) result is small beside it.
_ROWS_PER_COLUMN = 4


class WeightSums(NamedTuple):
    total: float
    squares: float
    least: float
    greatest: float

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "WeightSums":
        if weights is None or not len(rows):
            return cls(len(rows), len(rows), 1.0, 1.0)
        with np.errstate(all="ignore"):  # Weights that are yet to be checked may be anything.
            found = weights.sum(), (weights * weights).sum(), weights.min(), weights.max()
        return cls(*map(float, found))

    @classmethod
    def joined(cls, parts: Sequence["WeightSums"]) -> "WeightSums":
        if len(parts) == 1:
            return parts[0]
        totals, squares, least, greatest = np.array(parts).T
        with np.errstate(all="ignore"):
            return cls(*map(float, (totals.sum(), squares.sum(), least.min(), greatest.max())))


class Store(ABC):
    """n rows of d columns, with or without weights. It is never changed."""

    def __init__(self, n: int, d: int, is_weighted: bool, limits: np.ndarray | None) -> None:
        self.n = n
        self.d = d
        self.is_weighted = is_weighted
        self.known_limits = limits  # None until they are asked for
        self.uploaded: dict[str, Any] = {}  # what `Sample.sources` made, by the backend's key

    def __len__(self) -> int:
        return self.n

    @property
    def shape(self) -> tuple[int, int]:
        return self.n, self.d

    @property
    def limits(self) -> np.ndarray:
        """Each column's lowest and highest value, (2, d)."""
        if self.known_limits is None:
            self.known_limits = joined_extremes(self.each(lambda rows, _: extremes(rows)))
        return self.known_limits

    @cached_property
    def weight_sums(self) -> WeightSums:
        if not self.is_weighted:
            return WeightSums(self.n, self.n, 1.0, 1.0)
        return WeightSums.joined(self.each(WeightSums.of))

    def evenly(self, count: int) -> Block:
        """Up to `count` evenly spaced rows, on the host."""
        return self.fetch(spread_indices(self.n, count))

    def glance(self, count: int, start: float = 0.0) -> np.ndarray:
        """Up to `count` rows, on the host, where any that are spread through the store will do."""
        return self.fetch(spread_indices(self.n, count, start))[0]

    def where(self, is_wanted: Task) -> Self:
        """The rows at which is_wanted(rows, weights) is true."""
        return self.rewritten(partial(_wanted_rows, is_wanted))

    def first(self, is_wanted: Task) -> int | None:
        """The index of the first row at which is_wanted(rows, weights) is true, if any."""

        def search(rows: Array, weights: Array) -> tuple[int, int | None]:
            wanted = is_wanted(rows, weights)
            return len(rows), int(wanted.argmax()) if bool(wanted.any()) else None

        start = 0
        for length, found in self.each(search):
            if found is not None:
                return start + found
            start += length
        return None

    @abstractmethod
    def each(self, task: Task) -> list[Any]:
        """task(rows, weights) for each block, in order."""

    @abstractmethod
    def fetch(self, index: np.ndarray) -> Block:
        """The rows with these indices, on the host."""

    @abstractmethod
    def moved(self, move: RowMap, d: int, limits: np.ndarray | None = None) -> Self:
        """With move(rows), of d columns, for rows. `limits` saves a pass, if they are known."""

    @abstractmethod
    def with_weights(self, weigh: Task) -> Self:
        """With weigh(rows, weights) for weights."""

    @abstractmethod
    def rewritten(self, step: Rewrite) -> Self:
        """With the step applied to each block. It may drop or add rows."""

    @abstractmethod
    def extended(self, rows: np.ndarray, weights: np.ndarray) -> Self:
        """A weighted store, followed by these rows from the host."""

    @abstractmethod
    def per_row(self, task: Task, kept: Any = None, missing: Any = None) -> Any:
        """task(rows, weights), a value for each row, as a NumPy, CuPy or Dask array.

        With `kept`, a mask from this method of the store that these rows were chosen from, the
        values go in those rows' places, and the other places get `missing`.
        """


class InOnePlace(Store):
    """One array of rows and one of weights."""

    def __init__(
        self, rows: Array, weights: Array, limits: np.ndarray | None = None, threads: int = 1
    ) -> None:
        super().__init__(len(rows), rows.shape[1], weights is not None, limits)
        self.rows = rows
        self.weights = weights
        self.threads = threads

    def holding(self, rows: Array, weights: Array, limits: np.ndarray | None = None) -> Self:
        """Other rows, in the same place."""
        return type(self)(rows, weights, limits, self.threads)

    def with_weights(self, weigh: Task) -> Self:
        return self.holding(self.rows, weigh(self.rows, self.weights), self.known_limits)

    def rewritten(self, step: Rewrite) -> Self:
        return self.holding(*step(self.rows, self.weights))

    def extended(self, rows: np.ndarray, weights: np.ndarray) -> Self:
        xp = foreign.namespace(self.rows)
        return self.holding(
            xp.concatenate([self.rows, xp.asarray(rows)]),
            xp.concatenate([self.weights, xp.asarray(weights)]),
        )

    def per_row(self, task: Task, kept: Any = None, missing: Any = None) -> Array:
        return put_back(task(self.rows, self.weights), kept, missing)


class InMemory(InOnePlace):
    """Its blocks are slices that fit the cache, and several threads work on them."""

    def each(self, task: Task) -> list[Any]:
        def run(part: slice) -> Any:
            return task(self.rows[part], None if self.weights is None else self.weights[part])

        return self._by_slice(run)

    def fetch(self, index: np.ndarray) -> Block:
        return taken(index, self.rows, self.weights)

    def moved(self, move: RowMap, d: int, limits: np.ndarray | None = None) -> Self:
        result = np.empty((self.n, d))

        def fill(part: slice) -> np.ndarray:
            result[part] = move(self.rows[part])
            # The limits cost little while the rows are in the cache.
            return extremes(result[part]) if limits is None else limits

        return self.holding(result, self.weights, joined_extremes(self._by_slice(fill)))

    def _by_slice(self, task: Callable[[slice], Any]) -> list[Any]:
        parts = min(self.rows.size // CACHED_NUMBERS, self.n // (_ROWS_PER_COLUMN * self.d))
        return run_all(task, slices(self.n, parts), self.threads)


class OnDevice(InOnePlace):
    """One block of CuPy arrays."""

    def each(self, task: Task) -> list[Any]:
        return [task(self.rows, self.weights)]

    def fetch(self, index: np.ndarray) -> Block:
        return block_on_host(*taken(foreign.beside(self.rows, index), self.rows, self.weights))

    def moved(self, move: RowMap, d: int, limits: np.ndarray | None = None) -> Self:
        rows = foreign.cupy().ascontiguousarray(move(self.rows))
        return self.holding(rows, self.weights, limits)


def taken(index: Array, rows: Array, weights: Array) -> Block:
    return rows.take(index, axis=0), None if weights is None else weights[index]


def block_on_host(rows: Array, weights: Array) -> Block:
    return foreign.to_host(rows), None if weights is None else foreign.to_host(weights)


def put_back(values: Array, kept: Array | None, missing: Any) -> Array:
    """The values in the places that the mask `kept` marks, and `missing` in the others."""
    if kept is None:
        return values
    xp = foreign.namespace(kept)
    result = xp.full((len(kept), *values.shape[1:]), missing, values.dtype)
    result[xp.flatnonzero(kept)] = xp.asarray(values)
    return result


def _wanted_rows(is_wanted: Task, rows: Array, weights: Array) -> Block:
    return taken(foreign.namespace(rows).flatnonzero(is_wanted(rows, weights)), rows, weights)
