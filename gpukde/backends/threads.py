"""Plain threads that share a list of tasks with their caller."""

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

#: A search for fewer neighbours than this, in all, is not worth another thread.
_NEIGHBOURS_GRAIN = 1 << 12


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    """Threads are kept, as starting one takes as long as a small task."""
    return ThreadPoolExecutor(size, "gpukde")


if sys.platform != "win32":  # A forked child inherits the pools, but none of their threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def slices(n: int, parts: int) -> list[slice]:
    """Cut range(n) into nearly equal slices: `parts` of them, but from 1 to n."""
    parts = max(1, min(parts, n))
    return [slice(a, b) for a, b in pairwise(n * k // parts for k in range(parts + 1))]


def run_all(task: Callable[[Item], Result], items: Sequence[Item], n_jobs: int) -> list[Result]:
    """The task's result for each item, in order. Ctrl-C drops the items not yet started."""
    n_helpers = min(n_jobs, len(items)) - 1
    if n_helpers < 1:
        return [task(item) for item in items]
    waiting = deque(enumerate(items))
    results: dict[int, Result] = {}

    def work() -> None:
        try:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = task(item)
        finally:
            waiting.clear()  # After an error, the other threads stop too.

    # The caller works too. Were it to wait, each result would wake it and take a core from a task.
    helpers: list[Future[None]] = []
    try:
        # Once the main thread has ended, pools take no work. Other threads and `atexit` go on.
        with suppress(RuntimeError):
            for _ in range(n_helpers):  # A context holds NumPy's error state.
                helpers.append(_pool(n_jobs - 1).submit(copy_context().run, work))
        work()
    finally:
        waiting.clear()  # Ctrl-C may have come before the caller's own work.
        # A helper that has not started is never waited for, so nested calls cannot deadlock.
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()  # It raises what its task did.
    return [results[index] for index in range(len(items))]


def nearest(
    tree: Any, points: np.ndarray, count: int, n_jobs: int, slack: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The distances and indices, each (m, count), of a SciPy tree's rows nearest to the points.

    SciPy's own `workers` go on after Ctrl-C, write to freed memory, and crash the process.
    """
    ranks = list(range(1, count + 1))
    parts = slices(len(points), min(4 * n_jobs, len(points) * count // _NEIGHBOURS_GRAIN))
    found = run_all(lambda part: tree.query(points[part], ranks, eps=slack), parts, n_jobs)
    distances, indices = zip(*found, strict=True)
    return np.concatenate(distances), np.concatenate(indices)
