"""Rows that are not in this process's memory: on a GPU, or in the blocks of a Dask array."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.thinning import spread_indices

#: Rows, (n, d), and their weights, (n,) or None.
Block = tuple[Array, Array]
Rewrite = Callable[[Array, Array], Block]
Task = Callable[[Array, Array], Any]


class Store(ABC):
    """Blocks of rows. Tasks get NumPy or CuPy arrays, and are not run on empty blocks."""

    def __init__(self, lengths: Sequence[int], d: int) -> None:
        self.lengths, self.shape = list(lengths), (int(sum(lengths)), d)
        self.fetched: dict[int, Block] = {}  # evenly spaced rows, by how many

    def __len__(self) -> int:
        return self.shape[0]

    def evenly(self, count: int) -> Block:
        """Up to `count` evenly spaced rows, on the host. A few are kept, as a pass is costly."""
        block = self.fetched.get(count) or self.fetch(spread_indices(len(self), count))
        if count <= 1 << 16:
            self.fetched[count] = block
        return block

    @abstractmethod
    def each(self, task: Task) -> list[Any]:
        """The task's result for each block."""

    @abstractmethod
    def changed(self, step: Rewrite, lengths: Sequence[int] | None = None) -> "Store":
        """With the step applied to each block. If it drops rows, `lengths` are what is left."""

    @abstractmethod
    def fetch(self, index: np.ndarray) -> Block:
        """The rows with these ascending indices, on the host."""


class OnDevice(Store):
    def __init__(self, rows: Array, weights: Array) -> None:
        super().__init__([len(rows)], rows.shape[1])
        self.block = rows, weights

    def each(self, task: Task) -> list[Any]:
        return [task(*self.block)]

    def changed(self, step: Rewrite, lengths: Sequence[int] | None = None) -> "OnDevice":
        return OnDevice(*step(*self.block))

    def fetch(self, index: np.ndarray) -> Block:
        rows, weights = taken(foreign.beside(self.block[0], index), *self.block)
        return foreign.to_host(rows), None if weights is None else foreign.to_host(weights)


class OnCluster(Store):
    """Nothing is kept on the workers: each pass reads the blocks again and applies the steps."""

    def __init__(
        self,
        blocks: list[Any],
        lengths: Sequence[int],
        d: int,
        steps: tuple[Rewrite, ...],
        are_aligned: bool,
    ) -> None:
        """`blocks` are delayed. They `are_aligned` with the lengths if no step drops rows."""
        super().__init__([n for n in lengths if n], d)
        self.blocks = [block for block, n in zip(blocks, lengths, strict=True) if n]
        self.steps, self.are_aligned = steps, are_aligned

    def each(self, task: Task) -> list[Any]:
        return compute(self.delayed(task))

    def delayed(self, task: Task, *arguments: Any) -> list[Any]:
        """For each block, task(rows, weights, *arguments). The arguments may be delayed."""
        work = shared(partial(_stepped, self.steps, task))
        return [work(block, *arguments) for block in self.blocks]

    def changed(self, step: Rewrite, lengths: Sequence[int] | None = None) -> "OnCluster":
        same = lengths is None or list(lengths) == self.lengths
        left, steps = self.lengths if lengths is None else lengths, (*self.steps, step)
        return OnCluster(self.blocks, left, self.shape[1], steps, self.are_aligned and same)

    def fetch(self, index: np.ndarray) -> Block:
        starts, steps, are_aligned = np.cumsum([0, *self.lengths]), self.steps, self.are_aligned

        def pick(block: Block, own: np.ndarray) -> Block:
            if are_aligned:  # Then the steps need see only the rows that are wanted.
                return _stepped(steps, lambda *picked: picked, taken(own, *block))
            return _stepped(steps, partial(taken, own), block)

        work, parts = shared(pick), np.split(index, np.searchsorted(index, starts[1:-1]))
        wanted = zip(self.blocks, parts, starts, strict=False)
        rows, weights = zip(
            *compute([work(b, own - at) for b, own, at in wanted if len(own)]), strict=True
        )
        return np.concatenate(rows), None if weights[0] is None else np.concatenate(weights)

    def pairs(
        self, task: Callable[[Block, Block | None], Any], other: "OnCluster | None"
    ) -> list[Any]:
        """The delayed task for each two blocks of this and the other, or within this one."""
        own, work = self.delayed(lambda *block: block), shared(task)
        if other is not None:
            return [work(a, b) for b in other.delayed(lambda *block: block) for a in own]
        return [work(a, None if a is b else b) for k, a in enumerate(own) for b in own[k:]]


def taken(index: Array, rows: Array, weights: Array) -> Block:
    return rows.take(index, axis=0), None if weights is None else weights[index]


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
    """A few for each thread. Given all, workers may load blocks faster than they use them."""
    from dask.base import get_scheduler

    client: Any = getattr(get_scheduler(), "__self__", None)
    threads = os.cpu_count()
    if hasattr(client, "nthreads"):
        threads = sum(client.nthreads().values())
    size = 4 * (threads or 1)
    return [results[start : start + size] for start in range(0, len(results), size)]


class _Holder:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


def _call(holder: _Holder, *arguments: Any) -> Any:
    # Distances may overflow and sums underflow; the engine expects both.
    with np.errstate(all="ignore"):
        return holder.function(*arguments)


def _stepped(
    steps: tuple[Rewrite, ...], task: Callable[..., Any], block: Block, *arguments: Any
) -> Any:
    for step in steps:
        block = step(*block)
    return task(*block, *arguments)
