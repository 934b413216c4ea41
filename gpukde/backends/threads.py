"""Threads that live for one call, so that a forked child inherits none of them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import pairwise
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def slices(n: int, parts: int) -> list[slice]:
    """Cut range(n) into nearly equal slices: `parts` of them, but from 1 to n."""
    parts = max(1, min(parts, n))
    return [slice(a, b) for a, b in pairwise(n * k // parts for k in range(parts + 1))]


def run_all(task: Callable[[Item], Result], items: Sequence[Item], n_jobs: int) -> list[Result]:
    """The task's result for each item, in order. Ctrl-C drops the items not yet started."""
    if min(n_jobs, len(items)) <= 1:
        return [task(item) for item in items]
    context = copy_context()  # It holds NumPy's error state.
    with ThreadPoolExecutor(min(n_jobs, len(items))) as pool:
        return list(pool.map(lambda item: context.copy().run(task, item), items))
