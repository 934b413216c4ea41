"""Hilbert's curve, which visits every cell of a cube and always steps to a neighbour.

It fills each half-sized cube before it enters the next. So any run of it is compact, and the cells
of a coarser lattice are the runs whose positions share their leading bits.
"""

from functools import cache

import numpy as np

#: A step takes up to so many bits of a cell's coordinates, which keeps the table in the cache.
_BITS_PER_STEP = 8


def levels_per_step(d: int) -> int:
    """How many bits of each coordinate one step through the `table` takes."""
    return _BITS_PER_STEP // d


@cache
def table(d: int) -> np.ndarray:
    """Turns a cell's coordinates into its position along the curve, from their highest bits down.

    An index is the curve's orientation, followed by `levels_per_step` bits of each coordinate.
    Its entry is the next orientation, followed by as many bits of the position. The first is 0.
    """
    levels = levels_per_step(d)
    orientations, cells = np.divmod(np.arange(d * 2**d << d * levels), 1 << d * levels)
    # An orientation is the axis along which the curve crosses a cube, and where it enters.
    axes, entries = np.divmod(orientations, 2**d)
    ranks = np.arange(2**d)
    gray = ranks ^ ranks >> 1  # The corners, in the order in which the curve visits them.
    # The same two things for the curve within each corner (Hamilton, 2006).
    own_entries = gray[np.maximum(ranks - 1, 0) & ~1]
    changed_bits = np.log2(gray ^ np.roll(gray, -1)).astype(int)
    own_axes = changed_bits[np.maximum(ranks - 1, 0) | (ranks > 0)]
    own_axes[-1] = 0

    def rotated_left(corners: np.ndarray, places: np.ndarray) -> np.ndarray:
        return (corners << places % d | corners >> d - places % d) % 2**d

    positions = np.zeros_like(cells)
    for level in reversed(range(levels)):
        corners = sum((cells >> k * levels + level & 1) << k for k in range(d))
        rank = np.argsort(gray)[rotated_left(corners ^ entries, -axes - 1)]
        positions = positions << d | rank
        entries = entries ^ rotated_left(own_entries[rank], axes + 1)
        axes = (axes + own_axes[rank] + 1) % d
    return (axes * 2**d + entries) << d * levels | positions


def positions(cells: np.ndarray, bits: int) -> np.ndarray:
    """Where the curve meets these cells, (d, n), whose coordinates have so many bits."""
    d = len(cells)
    levels = levels_per_step(d)
    size = 1 << d * levels
    result = entries = np.zeros_like(cells[0])
    for shift in reversed(range(0, bits, levels)):
        digits = sum((cells[k] >> shift) % 2**levels << k * levels for k in range(d))
        entries = table(d)[entries // size * size + digits]
        result = result * size + entries % size
    return result
