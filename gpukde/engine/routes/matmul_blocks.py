"""The order in which the "matmul" route's blocks of rows meet, and which need not meet at all.

Blocks meet in rounds. No row's sum is added to twice in one round, so threads can share it in any
way and still give the same bits. The first round has the nearest blocks, whose large terms then
let most others be skipped.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array
from gpukde.backends.product_rows import HALF_SQUARE, TOP, ProductRows
from gpukde.engine.rounding import FLOAT64_UNIT

#: Multiples of this, modulo 1, spread evenly however many are taken.
_GOLDEN = 0.6180339887
#: Roundings in a gap besides one for each axis.
_GAP_UNITS = 8
#: The length of a shorter direction might have underflowed.
_SHORTEST = 1e-100


class Round(NamedTuple):
    """Block targets[k] meets block sources[k]."""

    targets: np.ndarray
    sources: np.ndarray
    is_mutual: bool


class Blocks:
    """Rows, of which the first n are real and the rest fill the last block, in runs of `size`."""

    def __init__(self, backend: Backend, rows: ProductRows, n: int, size: int) -> None:
        self.backend = backend
        self.rows = rows
        self.size = size
        self.starts = np.arange(0, n, size)
        #: The start and the end of each block, (blocks, 2).
        self.ranges = np.c_[self.starts, np.minimum(self.starts + size, len(rows.rows))]
        self._n = n
        self._real = [rows.rows[start : min(start + size, n)] for start in self.starts.tolist()]

    def lowest_tops(self) -> np.ndarray:
        return np.minimum.reduceat(self._notes(TOP), self.starts)

    @cached_property
    def radii(self) -> np.ndarray:
        """The length of each block's longest row."""
        return np.sqrt(2 * np.maximum.reduceat(self._notes(HALF_SQUARE), self.starts))

    @cached_property
    def means(self) -> Array:
        return self.backend.xp.stack([each.sum(axis=0) / len(each) for each in self._real])

    def least_leads(self, others: "Blocks") -> np.ndarray:
        """For each block and each of the others, its rows' least x . (its mean - the other's)."""
        own_means = self.means
        other_means = others.means

        def least(backend: Backend, k: int) -> np.ndarray:
            directions = own_means[k] - other_means
            return backend.to_host(backend.product(self._real[k], directions).min(axis=0))

        return np.array(self.backend.side_by_side(least, list(range(len(self.starts)))))

    def _notes(self, line: int) -> np.ndarray:
        return self.backend.to_host(self.rows.notes[line, : self._n])


def gaps(targets: Blocks, sources: Blocks) -> np.ndarray:
    """No target is nearer to a source than this, for each of their blocks: (targets', sources').

    It is the gap between the two along the line through their means. Clusters in many dimensions
    overlap along every axis, and their spheres do too, but they lie apart along that line.
    """
    backend = targets.backend
    leads = targets.least_leads(sources)
    widths = leads + (leads if sources is targets else sources.least_leads(targets)).T
    source_means = backend.to_host(sources.means)
    lengths = [
        np.linalg.norm(each - source_means, axis=1) for each in backend.to_host(targets.means)
    ]
    share = 2 * (targets.rows.d + _GAP_UNITS) * FLOAT64_UNIT
    # Each product rounds by a share of a row's length times the direction's.
    slack = share * np.add.outer(targets.radii, sources.radii)
    return np.fmax(widths / np.maximum(lengths, _SHORTEST) * (1 - share) - slack, 0)


def each_pair_once(blocks: Blocks) -> Iterator[Round]:
    first = np.arange(len(blocks.starts))
    yield Round(first, first, is_mutual=False)
    for turn in _scrambled(len(first)):
        second = (turn - first) % len(first)
        yield Round(first[first < second], second[first < second], is_mutual=True)


def from_nearest(targets: Blocks, sources: Blocks, nearest: np.ndarray) -> Iterator[Round]:
    """Every two blocks. `nearest` is the index of a source near each target."""
    count = len(sources.starts)
    first = nearest[targets.starts] // sources.size
    for turn in _scrambled(count):
        yield Round(np.arange(len(first)), (first + turn) % count, is_mutual=False)


def _scrambled(count: int) -> list[int]:
    """range(count) from 0 on, in an order in which one stretch takes as long as another."""
    return np.argsort(np.arange(count) * _GOLDEN % 1).tolist()
