"""Makes a large sample small, by merging rows that a kernel cannot tell apart.

Rows in a cell become one at their mean. That keeps their mass and mean, and loses only the
variance within the cell, so the error falls as the square of the cell's side.
"""

import math
from functools import partial

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import scattered
from gpukde.data.extremes import extremes
from gpukde.data.foreign import beside, namespace
from gpukde.data.sample import Sample
from gpukde.data.stores import Block

#: So few rows are summed as quickly as they are merged.
_FEW_ROWS = 1 << 14
#: The side of the first cells, in fixed bandwidths, by dimension. They lose under 1% of the
#: variance of that kernel.
_FIRST_SIDES = {1: 1 / 16, 2: 1 / 4, 3: 1 / 3}
#: For wider kernels, cells may grow to this share of the kernel's width.
_SIDE_PER_WIDTH = 1 / 6
#: But only up to so many observations, as the error of a fuller cell would show beside its noise.
_MOST_IN_A_CELL = 256
#: Only the cells within so many of the origin are merged, by dimension. One table holds them all.
_REACH = {1: 1 << 16, 2: 1 << 9, 3: 1 << 6}
#: Cells are shifted by this share of a side, so that no value on a lattice lies on a face.
PHASE = 1 / math.pi


class Merged:
    """Stands in for a sample that is centred on the origin, under kernels of any width."""

    def __init__(self, sample: Sample, whiten: np.ndarray, size: float) -> None:
        self._whiten = whiten
        self._first_side = _FIRST_SIDES[sample.d]
        self._heaviest = sample.total * _MOST_IN_A_CELL / size
        #: Each has cells twice as wide as the last.
        self._samples = [_merged(sample, whiten / self._first_side, math.inf)]

    def under(self, width: float) -> Sample:
        """For a kernel that is so many fixed bandwidths wide."""
        doublings = max(math.floor(math.log2(_SIDE_PER_WIDTH * width / self._first_side)), 0)
        while len(self._samples) <= doublings:
            side = self._first_side * 2 ** len(self._samples)
            self._samples.append(_merged(self._samples[-1], self._whiten / side, self._heaviest))
        return self._samples[doublings]


def _merged(sample: Sample, to_cells: np.ndarray, heaviest: float) -> Sample:
    """In memory, if few enough rows are left."""
    if sample.n > _FEW_ROWS:
        sample = sample.rewritten(partial(_merged_block, to_cells, heaviest)) or sample
    return sample.thinned(sample.n) if sample.n <= scattered.MOST_GATHERED else sample


def _merged_block(to_cells: np.ndarray, heaviest: float, rows: Array, weights: Array) -> Block:
    xp = namespace(rows)
    n, d = rows.shape
    weights = xp.ones(n) if weights is None else weights
    cells = xp.floor(xp.einsum("nk,jk->nj", rows, beside(rows, to_cells)) + PHASE)
    low, high = np.clip(extremes(cells), -_REACH[d], _REACH[d]).tolist()
    # Each row's place in the table. Place 0 is for all the rows outside it.
    places = xp.zeros(n)
    is_inside = xp.ones(n, bool)
    for k in range(d):
        places = places * (high[k] - low[k] + 1) + (cells[:, k] - low[k])
        is_inside &= (cells[:, k] >= low[k]) & (cells[:, k] <= high[k])
    places = xp.where(is_inside, places + 1, 0).astype(np.int64)

    masses = xp.bincount(places, weights)
    is_merged = (masses > 0) & (masses <= heaviest)
    is_merged[0] = False
    used = xp.flatnonzero(is_merged)
    means = [xp.bincount(places, weights * rows[:, k])[used] / masses[used] for k in range(d)]
    rest = xp.flatnonzero(~is_merged[places])
    return (
        xp.concatenate([xp.stack(means, axis=1), rows.take(rest, axis=0)]),
        xp.concatenate([masses[used], weights[rest]]),
    )
