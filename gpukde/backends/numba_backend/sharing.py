"""How the Numba kernels' work is shared among threads."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from gpukde.backends.base import Frame, Lattice, coordinates
from gpukde.backends.numba_backend.arguments import frozen
from gpukde.backends.threads import run_all, slices

#: Rows below which a cheap pass is not worth another thread.
GRAIN = 1 << 15
#: The same for the terms of a sum, and for heavier steps: a search, or adding to a lattice's node.
TERMS_GRAIN = 1 << 22
STEPS_GRAIN = 1 << 20
#: Threads add to up to this many private copies of a lattice, with up to this many nodes in all.
_MOST_COPIES = 16
_MOST_COPIED_NODES = 1 << 23
#: A copy must be cleared and added up, which pays only if each node gets this many additions.
ADDITIONS_PER_NODE = 48
#: Each slab's thread locates every row. That takes longer than a second copy of so many nodes.
_NODES_PER_ROW = 3


def accumulate(
    add: Callable[[np.ndarray, np.ndarray, int, int, np.ndarray], None],
    rows: np.ndarray,
    weights: np.ndarray,
    lattice: Lattice | None,
    stencil: int,
    out: np.ndarray,
    n_jobs: int,
) -> None:
    """Run add(rows, weights, low, high, to) on threads, no two of which write to one node.

    Each row adds to `stencil` nodes. Rows are split among private copies of a small lattice,
    whose number is set by the input. With `lattice`, further threads take slabs of a copy,
    from low to high on its first axis, which changes no node's sum.
    """
    additions = len(rows) * stencil
    worth = additions // (ADDITIONS_PER_NODE * out.size)
    if lattice is not None and out.size <= _NODES_PER_ROW * len(rows):
        worth = max(worth, 2)
    most = min(_MOST_COPIES, _MOST_COPIED_NODES // out.size, len(rows) // GRAIN, worth)
    parts = slices(len(rows), 2 ** int(math.log2(max(most, 1))))  # shared evenly by threads
    edges = [0, len(out)]
    n_slabs = min(n_jobs // len(parts), additions // STEPS_GRAIN)
    if lattice is not None and n_slabs > 1:
        # Slabs get equal shares of a thousand rows, whose stencils centre two nodes on.
        y = coordinates(np, rows[:: len(rows) // 1000 + 1], Frame(*lattice[:2]))[0]
        inner = np.quantile(y + lattice.offset[0], np.arange(1, n_slabs) / n_slabs) + 2
        edges[1:1] = np.clip(inner, 0, len(out)).astype(int).tolist()
    copies = [out] + [np.zeros(out.shape) for _ in parts[1:]]

    def task(job: tuple[slice, np.ndarray, tuple[int, int]]) -> None:
        part, copy, (low, high) = job
        own = weights[part] if len(weights) > 1 else weights
        add(frozen(rows[part]), own, low, high, copy)

    jobs = [(*pair, slab) for pair in zip(parts, copies, strict=True) for slab in pairwise(edges)]
    run_all(task, jobs, n_jobs)
    for copy in copies[1:]:
        out += copy
