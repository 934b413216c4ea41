"""Predicted times, in nanoseconds, from a backend's costs.

A price depends on the input, the settings and a GPU's measured rates: never on the number of
threads, nor on what has been compiled. The plain factors in prices are fitted to timings, which
benchmarks/bench_planner.py checks. A wrong one costs time and never accuracy.
"""

import math

import numpy as np

from gpukde.data.sources import Sources

#: A lattice of up to this many nodes stays in the cache. Misses grow over the next 6 doublings.
_CACHED_NODES = 2**16
#: One long transform neither shares threads nor stays in the cache, so it is this much slower.
_LONG_TRANSFORM = 5


class Prices:
    """The costs of the steps on these sources, for tiles in one precision with so many columns."""

    def __init__(self, sources: Sources, dtype: type[np.floating], columns: int) -> None:
        self.backend = sources.backend
        self.costs = costs = sources.backend.costs
        self.d = d = sources.d
        fixed, per_axis = costs.pair32 if dtype == np.float32 else costs.pair64
        self.pair = fixed + per_axis * (d + 3 * (columns - 1))  # a column costs as 3 axes do
        self.load = costs.load[0] + costs.load[1] * d
        self.order = costs.order[0] + costs.order[1] * d
        self.call = costs.call

    def pairs(self, m: float, visited: np.ndarray | float) -> np.ndarray | float:
        """Tiles for m targets that each visit so many sources."""
        return (m * self.pair + math.ceil(m / self.backend.tile) * self.load) * visited

    def spline(self, order: int, nodes: np.ndarray) -> np.ndarray:
        """Spreading or gathering one row, on lattices of so many nodes."""
        fixed, per_node = self.costs.spline
        misses = np.clip(np.log2(nodes / _CACHED_NODES) / 6, 0, 1.2)
        return fixed + per_node * order**self.d + self.costs.line * order ** (self.d - 1) * misses

    def fft(self, nodes: np.ndarray) -> np.ndarray:
        return nodes * self.costs.node * (_LONG_TRANSFORM if self.d == 1 else 1)
