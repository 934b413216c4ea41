"""Where a sample's rows are held: in this process's memory, on a GPU, or in a Dask array.

Each is a `Store` of blocks of rows. Work on a store is a function of one block, which gets NumPy
or CuPy arrays, so the same function serves all three.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from itertools import compress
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
_CACHED_NUMBERS = 1 << 18
#: But it has this many rows for each column, so that a (d, d) result is small beside it.
_ROWS_PER_COLUMN = 4
#: A pass over a cluster is costly, so it brings back this many rows for all later glances.
_GLANCED_ROWS = 1 << 16
#: Workers that are given every block at once may load them faster than they use them, and run out
#: of memory. So they get waves of this many blocks for each thread.
_BLOCKS_PER_THREAD = 4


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
        parts = min(self.rows.size // _CACHED_NUMBERS, self.n // (_ROWS_PER_COLUMN * self.d))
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


class OnCluster(Store):
    """Nothing is kept on the workers: each pass reads the blocks again and applies the steps.

    Blocks that are on a worker's GPU stay there.
    """

    def __init__(
        self,
        blocks: list[Any],
        lengths: Sequence[int],
        d: int,
        is_weighted: bool,
        steps: tuple[Rewrite, ...] = (),
    ) -> None:
        """`blocks` are delayed. `lengths` are theirs after the steps, and may be 0."""
        super().__init__(int(sum(lengths)), d, is_weighted, None)
        self.blocks = blocks
        self.lengths = list(lengths)
        self.steps = steps
        #: Whether each step makes one row of each, so that it can be run on a few of them alone.
        self.is_row_by_row = True
        self.fetched: dict[int, Block] = {}  # evenly spaced rows, by how many

    def each(self, task: Task) -> list[Any]:
        return compute(self.delayed(task))

    def delayed(self, task: Task, *arguments: Any) -> list[Any]:
        """task(rows, weights, *arguments) for each block with rows. Arguments may be delayed."""
        work = shared(partial(_stepped, self.steps, task))
        blocks = zip(self.blocks, self.lengths, strict=True)
        return [work(block, *arguments) for block, length in blocks if length]

    def changed(self, step: Rewrite, lengths: Sequence[int] | None = None) -> Self:
        """With the step applied later. `lengths` are for the blocks that `each` visits.

        Without them, the step must make one row of each row.
        """
        every = np.array(self.lengths)
        if lengths is not None:
            every[every > 0] = lengths
        steps = (*self.steps, step)
        store = type(self)(self.blocks, every.tolist(), self.d, self.is_weighted, steps)
        store.is_row_by_row = self.is_row_by_row and lengths is None
        if lengths is None:
            store.fetched = {count: step(*block) for count, block in self.fetched.items()}
        return store

    def moved(self, move: RowMap, d: int, limits: np.ndarray | None = None) -> Self:
        def step(rows: Array, weights: Array) -> Block:
            if (xp := foreign.namespace(rows)) is not np:
                return xp.ascontiguousarray(move(rows)), weights
            result = np.empty((len(rows), d))
            for part in slices(len(rows), rows.size // _CACHED_NUMBERS):
                result[part] = move(rows[part])
            return result, weights

        store = self.changed(step)
        store.d = d
        store.known_limits = limits
        return store

    def with_weights(self, weigh: Task) -> Self:
        store = self.changed(lambda rows, weights: (rows, weigh(rows, weights)))
        store.is_weighted = True
        store.known_limits = self.known_limits
        return store

    def rewritten(self, step: Rewrite) -> Self:
        """One pass finds all that is asked of the new store: its lengths, limits and weights."""

        def survey(*block: Array) -> tuple[int, bool, np.ndarray, WeightSums]:
            rows, weights = step(*block)
            return len(rows), weights is not None, extremes(rows), WeightSums.of(rows, weights)

        lengths, are_weighted, ends, sums = zip(*self.each(survey), strict=True)
        store = self.changed(step, lengths)
        store.is_weighted = are_weighted[0]
        store.known_limits = joined_extremes(ends)
        store.d = store.known_limits.shape[1]
        if store.n:
            store.weight_sums = WeightSums.joined(list(compress(sums, lengths)))
        return store

    def off_gpus(self) -> Self:
        """The same rows, each block of which a worker copies to its host if it is on a GPU."""
        store = self.changed(block_on_host)
        store.known_limits = self.known_limits
        store.weight_sums = self.weight_sums
        return store

    def surveyed(self) -> Self:
        """The same rows, with their limits and weights found in one pass."""
        store = self.rewritten(_whole)
        store.is_row_by_row = self.is_row_by_row
        return store

    def extended(self, rows: np.ndarray, weights: np.ndarray) -> Self:
        blocks = [*self.delayed(_whole), (rows, weights)]
        return type(self)(blocks, [*filter(None, self.lengths), len(rows)], self.d, True)

    def evenly(self, count: int) -> Block:
        block = self.fetched.get(count) or super().evenly(count)
        if count <= _GLANCED_ROWS:
            self.fetched[count] = block
        return block

    def glance(self, count: int, start: float = 0.0) -> np.ndarray:
        rows = self.evenly(_GLANCED_ROWS)[0]
        return rows[spread_indices(len(rows), count, start)]

    def fetch(self, index: np.ndarray) -> Block:
        if not len(index):
            return np.empty((0, self.d)), np.empty(0) if self.is_weighted else None
        steps = self.steps
        is_row_by_row = self.is_row_by_row

        def pick(block: Block, own: np.ndarray) -> Block:
            if not is_row_by_row:
                block = _stepped(steps, _whole, block)
            few = tuple(None if each is None else _entries(each, own) for each in block)
            return _stepped(steps if is_row_by_row else (), block_on_host, few)

        order = np.argsort(index, kind="stable")
        starts = np.cumsum([0, *self.lengths[:-1]])
        parts = np.split(index[order], np.searchsorted(index[order], starts[1:]))
        work = shared(pick)
        wanted = zip(self.blocks, parts, starts, strict=True)
        found = compute([work(block, own - start) for block, own, start in wanted if len(own)])
        rows = np.concatenate([block[0] for block in found])
        weights = np.concatenate([block[1] for block in found]) if self.is_weighted else None
        return taken(np.argsort(order, kind="stable"), rows, weights)

    def per_row(self, task: Task, kept: Any = None, missing: Any = None) -> Any:
        # Dask must be told the values' type and shape, which a row of ones shows.
        like = np.asarray(task(np.ones((1, self.d)), np.ones(1) if self.is_weighted else None))
        found = iter(self.delayed(lambda *block: foreign.to_host(task(*block))))
        blocks = [next(found) if length else like[:0] for length in self.lengths]
        masks = [None] * len(blocks) if kept is None else kept.to_delayed()
        work = shared(partial(put_back, missing=missing))
        lengths = self.lengths if kept is None else kept.chunks[0]
        return as_dask_array(list(map(work, blocks, masks)), lengths, like)

    def pairs(
        self, task: Callable[[Block, Block | None], Any], other: "OnCluster | None"
    ) -> list[Any]:
        """The delayed task for each two blocks of this and the other, or within this one.

        A block paired with itself is given as task(block, None).
        """
        own = self.delayed(_whole)
        work = shared(task)
        if other is not None:
            return [work(a, b) for b in other.delayed(_whole) for a in own]
        return [work(a, None if a is b else b) for k, a in enumerate(own) for b in own[k:]]


def taken(index: Array, rows: Array, weights: Array) -> Block:
    return rows.take(index, axis=0), None if weights is None else weights[index]


def block_on_host(rows: Array, weights: Array) -> Block:
    return foreign.to_host(rows), None if weights is None else foreign.to_host(weights)


def _entries(array: Any, index: np.ndarray) -> Array:
    """Some rows of an array, which may be as a user gave it."""
    if not foreign.is_on_gpu(array):
        return array.take(index, axis=0)
    array = foreign.unwrapped(array)
    return array.take(foreign.beside(array, index), axis=0)


def put_back(values: Array, kept: Array | None, missing: Any) -> Array:
    """The values in the places that the mask `kept` marks, and `missing` in the others."""
    if kept is None:
        return values
    xp = foreign.namespace(kept)
    result = xp.full((len(kept), *values.shape[1:]), missing, values.dtype)
    result[xp.flatnonzero(kept)] = xp.asarray(values)
    return result


def _whole(rows: Array, weights: Array) -> Block:
    return rows, weights


def _wanted_rows(is_wanted: Task, rows: Array, weights: Array) -> Block:
    return taken(foreign.namespace(rows).flatnonzero(is_wanted(rows, weights)), rows, weights)


def as_dask_array(
    blocks: list[Any], lengths: Sequence[int], like: np.ndarray, kind: Any = None
) -> Any:
    """Delayed blocks of these lengths, whose type and other axes are those of `like`.

    They are NumPy's, or of the library of the array `kind`.
    """
    import dask.array

    parts = [
        dask.array.from_delayed(block, (length, *like.shape[1:]), like.dtype, meta=kind)
        for block, length in zip(blocks, lengths, strict=True)
    ]
    return dask.array.concatenate(parts)


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes delayed calls. The function, with all that it holds, is in the graph only once."""
    from dask import delayed

    holder = delayed(_Holder(function), traverse=False, pure=False)
    return lambda *arguments: delayed(_call, pure=False)(holder, *arguments)


def combined(results: list[Any], combine: Callable[[Any, Any], Any]) -> Any:
    """Delayed results, combined two at a time on the workers, and still delayed."""
    work = shared(combine)
    while len(results) > 1:
        odd = results[len(results) // 2 * 2 :]
        results = [*map(work, results[::2], results[1::2]), *odd]
    return results[0]


def compute(results: list[Any]) -> list[Any]:
    import dask

    return [value for wave in _waves(results) for value in dask.compute(*wave)]


def reduced(results: list[Any], combine: Callable[[Any, Any], Any]) -> Any:
    """The delayed results, computed and combined."""
    return reduce(combine, (combined(wave, combine).compute() for wave in _waves(results)))


def _waves(results: list[Any]) -> list[list[Any]]:
    """The results in groups, to be computed one group after another."""
    from dask.base import get_scheduler

    client: Any = getattr(get_scheduler(), "__self__", None)
    threads = os.cpu_count()
    if hasattr(client, "nthreads"):
        threads = sum(client.nthreads().values())
    size = _BLOCKS_PER_THREAD * (threads or 1)
    return [results[start : start + size] for start in range(0, len(results), size)]


class _Holder:
    """Keeps Dask from looking inside a function, or from calling it as a task."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def _call(holder: _Holder, *arguments: Any) -> Any:
    # Distances may overflow and sums underflow; the engine expects both.
    with np.errstate(all="ignore"):
        return holder.function(*arguments)


def _stepped(
    steps: tuple[Rewrite, ...], task: Callable[..., Any], block: Sequence[Array], *arguments: Any
) -> Any:
    for step in steps:
        block = step(*block)
    return task(*block, *arguments)
