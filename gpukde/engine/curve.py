"""Rows in their order along Hilbert's curve, which takes one sort and keeps each cell together."""

import math
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array, Frame, Lattice, coordinates
from gpukde.data.sources import Sources
from gpukde.engine import tiles

#: A key is a positive 64-bit number: a bit for rows off the curve, the position, and the index.
_KEY_BITS = 62
#: More bits of each coordinate than these would only take more steps.
_MOST_BITS = 20
#: A cell with more rows is split, as one thread sums up each.
_FULLEST_CELL = 4096


class CurveOrder(NamedTuple):
    index: Array  # (n,): of the rows, in their new order
    table: Array  # their coordinates and weights, as in a `DepthTree`
    cell_edges: Array  # (cells + 1,): where each cell's rows begin, and then n
    precise: int  # how many of the rows, from the first on, are within `Curve.farthest`


class Curve:
    """The curve through a cube about the frame's origin.

    Rows beyond the cube follow in `spatial_order`, each in a cell of its own.

    Parameters
    ----------
    frame : Frame
    side : float
        Of a cell. If that is finer than the curve, each row has a cell of its own.
    farthest : float
        Coordinates beyond this are not precise. Those beyond twice this are not even kept.
    most_rows : int
    """

    def __init__(self, frame: Frame, side: float, farthest: float, most_rows: int) -> None:
        self.frame = frame
        self.farthest = farthest
        d = len(frame.origin)
        self.index_bits = (most_rows - 1).bit_length()
        self.bits = min((_KEY_BITS - self.index_bits) // d, _MOST_BITS)
        # Half of the bits give the cube its size, and the others tell apart places within a unit.
        self.halvings = math.floor(math.log2(side) + self.bits / 2)
        self.has_cells = self.halvings >= 0
        self.spacing = side / 2.0**self.halvings
        self.half_width = self.spacing * 2 ** (self.bits - 1)

    def order(self, sources: Sources) -> CurveOrder:
        backend = sources.backend
        xp = backend.xp
        n, d = sources.rows.shape
        origin, matrix = self.frame
        lattice = Lattice(origin, matrix / self.spacing, np.full(d, 2.0 ** (self.bits - 1)))
        keys = backend.curve_keys(sources.rows, lattice, self.bits, self.index_bits)
        backend.sort(keys.reshape(1, n))
        first_off = xp.full(1, 1 << d * self.bits + self.index_bits, np.int64)
        on_curve = int(xp.searchsorted(keys, first_off)[0])

        begins_cell = xp.ones(n + 1, bool)

        def compare(part: slice) -> None:
            changed_bits = keys[1:on_curve][part] ^ keys[: on_curve - 1][part]
            begins_cell[1:on_curve][part] = changed_bits >= 1 << d * self.halvings + self.index_bits

        if self.has_cells and on_curve:
            backend.by_chunk(compare, on_curve - 1)
            begins_cell[::_FULLEST_CELL] = True
        index = keys
        index &= (1 << self.index_bits) - 1
        precise = on_curve + self._order_rest(sources, index[on_curve:])
        table = self._table(sources, index, precise)
        return CurveOrder(index, table, xp.flatnonzero(begins_cell), precise)

    def _order_rest(self, sources: Sources, index: Array) -> int:
        """Order these rows in place, with the precise ones first. Returns how many those are."""
        if not len(index):
            return 0
        backend = sources.backend
        xp = backend.xp
        y = coordinates(xp, backend.take(sources.rows, index), self.frame)
        is_precise = xp.abs(y).max(axis=0) <= self.farthest
        groups = [index[xp.flatnonzero(chosen)] for chosen in (is_precise, ~is_precise)]
        index[:] = xp.concatenate(
            [
                group[tiles.spatial_order(backend, backend.take(sources.rows, group), self.frame)]
                for group in groups
                if len(group)
            ]
        )
        return len(groups[0])

    def _table(self, sources: Sources, index: Array, precise: int) -> Array:
        xp = sources.backend.xp
        n, d = sources.rows.shape
        table = sources.backend.row_table(sources.rows, sources.weights, index, self.frame)
        if precise < n:
            far = table[:d, precise:n]
            far[:] = xp.where(xp.abs(far) <= 2 * self.farthest, far, 2 * self.farthest)
        table[:d, n:] = table[:d, n - 1, None]
        return table
