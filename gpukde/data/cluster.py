"""The store whose rows are the blocks of a Dask array."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np

from gpukde.backends.base import Array
from gpukde.backends.threads import slices
from gpukde.data import foreign
from gpukde.data.extremes import extremes, joined_extremes
from gpukde.data.graphs import as_dask_array, compute, shared
from gpukde.data.stores import (
    CACHED_NUMBERS,
    Block,
    Rewrite,
    RowMap,
    Store,
    Task,
    WeightSums,
    block_on_host,
    put_back,
    taken,
)
from gpukde.data.thinning import spread_indices

#: A pass over a cluster is costly, so it brings back this many rows for all later glances.
_GLANCED_ROWS = 1 << 16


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
            for part in slices(len(rows), rows.size // CACHED_NUMBERS):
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


def _entries(array: Any, index: np.ndarray) -> Array:
    """Some rows of an array, which may be as a user gave it."""
    if not foreign.is_on_gpu(array):
        return array.take(index, axis=0)
    array = foreign.unwrapped(array)
    return array.take(foreign.beside(array, index), axis=0)


def _whole(rows: Array, weights: Array) -> Block:
    return rows, weights


def _stepped(
    steps: tuple[Rewrite, ...], task: Callable[..., Any], block: Sequence[Array], *arguments: Any
) -> Any:
    for step in steps:
        block = step(*block)
    return task(*block, *arguments)
