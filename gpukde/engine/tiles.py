"""Spatial order, and the trees and tiles whose boxes let whole runs of rows be skipped."""

from typing import NamedTuple

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, Tiles, Tree, coordinates, index_mask
from gpukde.data import foreign
from gpukde.data.sources import Sources
from gpukde.engine.rounding import FLOAT64_UNIT, whitening_error

#: Up to this many axes sorting is much of a sum's cost, so each axis gets a single pass.
_FEW_AXES = 3
#: About so many of a slab's rows show which of its axes is widest.
_ROWS_TO_MEASURE = 32
#: Merging identical rows repays its sort if it leaves less than this share of them.
_MERGED_SHARE = 0.5
#: Boxes that are carried over to another frame grow by this many bandwidths, to allow for rounding.
_NEGLIGIBLE_MOVE = 1e-3
#: Whiteners whose shapes agree to so many digits share a spatial order.
_SHAPE_DIGITS = 10


class Ordered(NamedTuple):
    sources: Sources  # in spatial order
    origins: Array | None  # the index that each row had, unless identical rows were merged


def in_order(sources: Sources, whiten: np.ndarray) -> Ordered:
    """The rows in a spatial order that suits this whitener. The sources keep the last one."""
    shape = _shape(whiten)
    key = shape.tobytes()
    if (ordered := sources.orders.get(key)) is None:
        distinct = sources.merged() if sources.distinct_share < _MERGED_SHARE else sources
        index = spatial_order(sources.backend, distinct.rows, Frame(sources.centre, shape))
        ordered = Ordered(distinct.take(index), index if distinct is sources else None)
        ordered.sources.centre = sources.centre
        sources.orders = {key: ordered}
    return ordered


def with_order(sources: Sources, whiten: np.ndarray, index: Array) -> Sources:
    """The same rows, for which `in_order` gives the spatial order with this index."""
    ordered = Ordered(sources.take(index), index)
    same = Sources(sources.backend, sources.rows, sources.weights)
    same.centre = ordered.sources.centre = sources.centre
    same.orders = {_shape(whiten).tobytes(): ordered}
    return same


def ordered_with_skips(sources: Sources, frame: Frame, skips: Array) -> tuple[Sources, Array]:
    """The rows in spatial order, none merged, and where those with the indices `skips` went."""
    xp = sources.backend.xp
    order = spatial_order(sources.backend, sources.rows, frame)
    places = xp.zeros(sources.n, np.int64)
    places[order] = xp.arange(sources.n)
    return sources.take(order), places[skips]


class KeptBounds:
    """The `bounds` of runs of some rows, in one frame after another with the same origin.

    A box in one frame gives a larger one in another. The rows are measured again only if that
    would widen a typical box by more than the share `growth`.
    """

    def __init__(self, backend: Backend, rows: Array, run: int, growth: float) -> None:
        self.backend = backend
        self.rows = rows
        self.run = run
        self.growth = growth
        self._measured: tuple[np.ndarray, np.ndarray] | None = None  # the matrix, and its bounds

    def ends(self, frame: Frame, run: int) -> np.ndarray:
        """The bounds, (runs, 2, d), of runs of a multiple of the rows that it measures."""
        ends = self._carried_over(frame.matrix)
        if ends is None:
            ends = self.backend.to_host(self.backend.bounds(self.rows, frame, self.run))
            self._measured = frame.matrix, ends
        if run == self.run:
            return ends
        firsts = np.arange(0, len(ends), run // self.run)
        low = np.minimum.reduceat(ends[:, 0], firsts)
        return np.stack([low, np.maximum.reduceat(ends[:, 1], firsts)], axis=1)

    def _carried_over(self, matrix: np.ndarray) -> np.ndarray | None:
        if self._measured is None:
            return None
        old_matrix, ends = self._measured
        if np.array_equal(matrix, old_matrix):
            return ends
        change = np.linalg.solve(old_matrix.T, matrix.T).T
        stretches = np.abs(change).sum(axis=1)
        if (stretches > (1 + self.growth) * np.abs(change.diagonal())).any():
            return None
        # How far the old boxes, and the change itself, may have been moved by rounding.
        error = 4 * whitening_error(old_matrix) * np.abs(ends).max()
        halves = ends[:, 1] / 2 - ends[:, 0] / 2
        if not len(matrix) * error * stretches.max() < _NEGLIGIBLE_MOVE:
            return None
        middles = np.einsum("kj,rj->rk", change, ends[:, 0] + halves)
        halves = np.einsum("kj,rj->rk", np.abs(change), halves) + _NEGLIGIBLE_MOVE
        return np.stack([middles - halves, middles + halves], axis=1)


def tree_over(
    sources: Sources,
    whiten: np.ndarray,
    weights: Array,
    is_ordered: bool,
    ends: np.ndarray | None = None,
) -> Tree:
    """A tree over the rows as they lie. Unordered rows get one leaf that holds all space.

    `ends` saves a pass, if the `bounds` of the leaves are known.
    """
    backend = sources.backend
    frame = Frame(sources.centre, whiten)
    if is_ordered:
        key = whiten.tobytes()
        if ends is not None:
            boxes = backend.to_device(tree_boxes(ends, frame))
        elif (boxes := sources.boxes.get(key)) is None:
            ends = backend.to_host(backend.bounds(sources.rows, frame, backend.leaf))
            boxes = backend.to_device(tree_boxes(ends, frame))
            sources.boxes = {key: boxes}
        return Tree(sources.rows, weights, boxes, backend.leaf, frame)
    boxes = np.zeros((2, 2, sources.d))
    boxes[:, 1] = np.inf
    return Tree(sources.rows, weights, backend.to_device(boxes), sources.n, frame)


def tree_in_frame(backend: Backend, rows: Array, leaf: int) -> Tree:
    """A tree with no weights, over rows that are whitened and in spatial order."""
    frame = identity(rows.shape[1])
    boxes = tree_boxes(backend.to_host(backend.bounds(rows, frame, leaf)), frame)
    return Tree(rows, None, backend.to_device(boxes), leaf, frame)


def identity(d: int) -> Frame:
    return Frame(np.zeros(d), np.eye(d))


def spatial_order(backend: Backend, rows: Array, frame: Frame, leaf: int | None = None) -> Array:
    """An order, (n,), in which each leaf's run of rows is compact. The backend has a usual `leaf`.

    The rows are sorted along their widest axis and cut into slabs, each slab is sorted
    along its own widest axis, and so on. Only ranks matter, so outliers do no harm.
    """
    xp = backend.xp
    n, d = rows.shape
    index = xp.arange(n)
    leaf = leaf or backend.leaf
    levels = _levels(n, leaf)
    if levels == 0:
        return index
    y = xp.empty((d, n))
    backend.by_chunk(
        lambda part: xp.clip(coordinates(xp, rows[part], frame), -1e300, 1e300, out=y[:, part]), n
    )
    step = -(-levels // d) if d <= _FEW_AXES else 1
    low_bits = index_mask(n)
    for level in range(levels, 0, -step):
        size = leaf << level
        whole = n // size * size
        for slabs in index[:whole].reshape(-1, size), index[whole:].reshape(1, -1):
            if slabs.size > leaf:
                few = y[:, slabs[:, :: slabs.shape[1] // _ROWS_TO_MEASURE + 1]]
                widest = (few.max(axis=2) - few.min(axis=2)).argmax(axis=0)
                # The index rides in the key's lowest bits: sort is far faster than argsort.
                keys = backend.take(y.ravel(), (slabs + n * widest[:, None]).ravel())
                keys = keys.view(np.int64).reshape(slabs.shape)
                keys &= ~low_bits
                keys |= slabs
                backend.sort(keys.view(np.float64))
                slabs[:] = keys & low_bits
    return index


def tree_boxes(bounds: np.ndarray, frame: Frame) -> np.ndarray:
    """The boxes of a `Tree` whose leaves have these bounds."""
    leaves = 1 << (len(bounds) - 1).bit_length()
    # In this order NumPy's inner loops run over the nodes, and not over a few axes.
    ends = np.zeros((2 * leaves, *bounds.shape[1:]), order="F")
    ends[leaves : leaves + len(bounds)] = bounds
    ends[leaves + len(bounds) :] = bounds[-1]  # Empty leaves widen no parent that has rows.
    while leaves > 1:
        left = ends[leaves : 2 * leaves : 2]
        right = ends[leaves + 1 : 2 * leaves : 2]
        ends[leaves // 2 : leaves, 0] = np.minimum(left[:, 0], right[:, 0])
        ends[leaves // 2 : leaves, 1] = np.maximum(left[:, 1], right[:, 1])
        leaves //= 2
    return _boxes(ends, frame)


def make_tiles(
    backend: Backend,
    rows: Array,
    size: int,
    frame: Frame,
    cuts: Array,
    ends: np.ndarray | None = None,
) -> Tiles:
    """Tiles of `size` consecutive rows. `cuts` are squared distances, for each row or for all.

    `ends` saves a pass, if the tiles' `bounds` are known. The rest is small, and is worked out on
    the host, as each of its many steps would be a launch on a device.
    """
    if ends is None:
        ends = backend.to_host(backend.bounds(rows, frame, size))
    if size == 1:
        centres = backend.to_host(rows).copy()
    else:
        back = Frame(np.zeros(len(frame.origin)), np.linalg.inv(frame.matrix))
        middles = ends[:, 0] / 2 + ends[:, 1] / 2
        centres = coordinates(np, middles, back).T + frame.origin
        # Far from 0 a centre rounds to another place, and the box must be centred on that.
        middles = coordinates(np, centres, frame).T
        halves = np.maximum(ends[:, 1] - middles, middles - ends[:, 0])
        ends = np.stack([middles - halves, middles + halves], axis=1)
    widest = largest_in_each(cuts, len(rows), size)
    return Tiles(rows, size, np.ascontiguousarray(centres), _boxes(ends, frame), widest)


def largest_in_each(values: Array, m: int, size: int) -> np.ndarray:
    """For tiles of `size` among m rows, the largest of their rows' values, or 0 if that is more."""
    count = -(-m // size)
    if getattr(values, "size", 1) == 1:
        return np.full(count, np.maximum(foreign.to_host(values), 0.0))
    padded = foreign.namespace(values).zeros(count * size)
    padded[:m] = values
    return foreign.to_host(padded.reshape(-1, size).max(axis=1))


def rows_of(backend: Backend, tiles: Tiles, chosen: np.ndarray) -> Array:
    """An index, on the device, of the rows in the tiles where `chosen` is true."""
    if chosen.all():
        return slice(None)
    return backend.to_device(np.flatnonzero(np.repeat(chosen, tiles.size)[: len(tiles.rows)]))


def _shape(whiten: np.ndarray) -> np.ndarray:
    """The whitener without its size or its last digits, so that its multiples share an order."""
    fractions, exponents = np.frexp(whiten / np.abs(whiten).max())
    return np.ldexp(fractions.round(_SHAPE_DIGITS), exponents)


def _levels(n: int, leaf: int) -> int:
    return ((n - 1) // leaf).bit_length()


def _boxes(ends: np.ndarray, frame: Frame) -> np.ndarray:
    """From lowest and highest coordinates to middles and half-widths that allow for rounding."""
    # Whitening moves both the rows and the box's middle. Making the box and measuring a gap
    # to it round fewer than 8 times more.
    share = 2 * whitening_error(frame.matrix) + 8 * FLOAT64_UNIT
    farthest = np.maximum(np.abs(ends[:, 0]), np.abs(ends[:, 1]))
    slack = share * np.einsum("bk->b", farthest)[:, None]  # It is quicker than a sum of few terms.
    low, high = ends[:, 0] / 2, ends[:, 1] / 2
    return np.ascontiguousarray(np.stack([high + low, high - low + slack], axis=1))
