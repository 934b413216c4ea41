"""Dask's task graphs: making delayed calls, and computing them in bounded memory."""

import os
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

#: Workers that are given every block at once may load them faster than they use them, and run out
#: of memory. So they get waves of this many blocks for each thread.
_BLOCKS_PER_THREAD = 4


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
