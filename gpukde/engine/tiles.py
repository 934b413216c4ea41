"""Spatial order, and the boxes around runs of rows that let whole runs be skipped."""

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, Tiles, coordinates
from gpukde.engine.rounding import FLOAT64_UNIT, whitening_error


def spatial_order(backend: Backend, rows: Array, frame: Frame) -> Array:
    """An order, (n,), in which each leaf's run of rows is compact.

    The rows are sorted along their widest axis and cut into slabs, each slab is sorted
    along its own widest axis, and so on. Only ranks matter, so outliers do no harm.
    """
    xp, (n, d) = backend.xp, rows.shape
    index = xp.arange(n)
    levels = _levels(n, backend.leaf)
    if levels == 0:
        return index
    y = xp.empty((d, n))
    backend.by_chunk(
        lambda part: xp.clip(coordinates(xp, rows[part], frame), -1e300, 1e300, out=y[:, part]), n
    )
    # In low dimensions sorting is much of the cost, so each axis gets a single pass.
    step = -(-levels // d) if d <= 3 else 1
    low_bits = (1 << n.bit_length()) - 1
    for level in range(levels, 0, -step):
        size = backend.leaf << level
        whole = n // size * size
        for slabs in index[:whole].reshape(-1, size), index[whole:].reshape(1, -1):
            if slabs.size > backend.leaf:
                few = y[:, slabs[:, :: slabs.shape[1] // 32 + 1]]
                widest = (few.max(axis=2) - few.min(axis=2)).argmax(axis=0)
                # The index rides in the key's lowest bits: sort is far faster than argsort.
                keys = backend.take(y.ravel(), (slabs + n * widest[:, None]).ravel())
                keys = keys.view(np.int64).reshape(slabs.shape)
                keys &= ~low_bits
                keys |= slabs
                backend.sort(keys.view(np.float64))
                slabs[:] = keys & low_bits
    return index


def tree_boxes(backend: Backend, rows: Array, frame: Frame) -> Array:
    """The boxes of a `Tree` over the rows."""
    xp, leaves = backend.xp, 1 << _levels(len(rows), backend.leaf)
    bounds = backend.bounds(rows, frame, backend.leaf)
    ends = xp.zeros((2 * leaves, *bounds.shape[1:]))
    ends[leaves : leaves + len(bounds)] = bounds
    ends[leaves + len(bounds) :] = bounds[-1]  # Empty leaves widen no parent that has rows.
    while leaves > 1:
        left, right = ends[leaves : 2 * leaves : 2], ends[leaves + 1 : 2 * leaves : 2]
        ends[leaves // 2 : leaves, 0] = xp.minimum(left[:, 0], right[:, 0])
        ends[leaves // 2 : leaves, 1] = xp.maximum(left[:, 1], right[:, 1])
        leaves //= 2
    return _boxes(backend, ends, frame)


def make_tiles(backend: Backend, rows: Array, size: int, frame: Frame, cuts: Array) -> Tiles:
    """Tiles of `size` consecutive rows. `cuts` has one entry for each row, or one for all."""
    xp = backend.xp
    ends = backend.bounds(rows, frame, size)
    if size == 1:
        centres = rows.copy()
    else:
        back = Frame(np.zeros(len(frame.origin)), np.linalg.inv(frame.matrix))
        middles = ends[:, 0] / 2 + ends[:, 1] / 2
        centres = coordinates(xp, middles, back).T + backend.to_device(frame.origin)
        # Far from 0 a centre rounds to another place, and the box must be centred on that.
        middles = coordinates(xp, centres, frame).T
        halves = xp.maximum(ends[:, 1] - middles, middles - ends[:, 0])
        ends = xp.stack([middles - halves, middles + halves], axis=1)
    boxes = _boxes(backend, ends, frame)
    widest = largest_in_each(backend, cuts, len(rows), size)
    return Tiles(rows, size, xp.ascontiguousarray(centres), boxes, widest)


def largest_in_each(backend: Backend, values: Array, m: int, size: int) -> Array:
    """For tiles of `size` among m rows, the largest of their rows' values, or 0 if that is more."""
    padded = backend.xp.zeros(-(-m // size) * size)
    padded[:m] = values
    return padded.reshape(-1, size).max(axis=1)


def rows_of(backend: Backend, tiles: Tiles, chosen: np.ndarray) -> Array:
    """An index, on the device, of the rows in the tiles where `chosen` is true."""
    if chosen.all():
        return slice(None)
    return backend.to_device(np.flatnonzero(np.repeat(chosen, tiles.size)[: len(tiles.rows)]))


def _levels(n: int, leaf: int) -> int:
    return ((n - 1) // leaf).bit_length()


def _boxes(backend: Backend, ends: Array, frame: Frame) -> Array:
    """From lowest and highest coordinates to middles and half-widths that allow for rounding."""
    xp = backend.xp
    # Whitening moves both the rows and the box's middle. Making the box and measuring a gap
    # to it round fewer than 8 times more.
    share = 2 * whitening_error(frame.matrix) + 8 * FLOAT64_UNIT
    slack = share * xp.abs(ends).max(axis=1).sum(axis=1)[:, None]
    low, high = ends[:, 0] / 2, ends[:, 1] / 2
    return xp.ascontiguousarray(xp.stack([high + low, high - low + slack], axis=1))
