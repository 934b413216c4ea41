"""Polygons: making one of a contour's rings, and which points lie in it, by the even-odd rule.

A gate may have a thousand edges and be tested against ten million events. So a raster is laid
over the points. A cell that no edge touches is wholly inside or wholly outside, and only the
points in the other cells are tested one by one.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.foreign import namespace

#: Cells on each side of the raster.
_SIDE = 256
#: The outermost cells take all the points beyond the raster, so the bulk starts further in.
_BORDER = 2
#: So many points place the raster. With fewer in all, it would not repay its cost.
_PLACING_POINTS = 1024
#: The raster covers the points between these quantiles, so that outliers do not coarsen it.
_BULK = (0.002, 0.998)
#: An edge that passes within this share of a cell's width touches it, whatever the rounding.
_SLACK = 1e-6
#: A vertex that turns by less than this, relative to its edges, lies on a straight line.
_STRAIGHT = 1e-6
_DOUBTFUL = 2  # A cell's state, beside 0 for outside and 1 for inside.


def in_polygon(polygon: np.ndarray, points: np.ndarray, with_edge: bool = False) -> np.ndarray:
    """For vertices (k, 2) and points (m, 2), shape (m,). A point that is not finite is outside.

    The left and lower parts of the edge are inside, and `with_edge`, all of it.
    """
    if len(points) < _PLACING_POINTS:
        return _cast_rays(polygon, points, with_edge)
    some = np.nan_to_num(points[:: len(points) // _PLACING_POINTS], posinf=0, neginf=0)
    low, high = np.quantile(some, _BULK, axis=0)
    width = np.where(high > low, high - low, 1) / (_SIDE - 2 * _BORDER)

    is_doubtful = _touched_cells((polygon - low) / width + _BORDER)
    is_doubtful[[0, -1], :] = True
    is_doubtful[:, [0, -1]] = True
    is_doubtful = is_doubtful.ravel()
    # Up a column, a run of untouched cells is all inside or all outside, so its first cell tells.
    run_starts = np.flatnonzero(is_doubtful[:-1] & ~is_doubtful[1:]) + 1
    centres = low + (np.column_stack(np.divmod(run_starts, _SIDE)) + 0.5 - _BORDER) * width
    run_is_inside = np.append(False, _cast_rays(polygon, centres))  # Run 0 is before the first.
    run_of_cell = np.searchsorted(run_starts, np.arange(_SIDE**2), "right")
    cell_states = np.where(is_doubtful, _DOUBTFUL, run_is_inside[run_of_cell]).astype(np.int8)

    def cells_along(axis: int) -> np.ndarray:
        position = (points[:, axis] - low[axis]) / width[axis] + _BORDER
        np.fmax(position, 0, out=position)  # NaN goes to cell 0.
        return np.fmin(position, _SIDE - 1, out=position).astype(np.int32)

    states = cell_states[cells_along(0) * _SIDE + cells_along(1)]
    doubtful = np.flatnonzero(states == _DOUBTFUL)
    states[doubtful] = _cast_rays(polygon, points[doubtful], with_edge)
    return states.view(bool)


def in_polygon_on_gpu(polygon: np.ndarray, points: Array) -> Array:
    """The same for finite points on a GPU, in a few passes over all of them.

    Between the heights of two vertices, a ray to the right can cross only a few edges.
    """
    xp = namespace(points)
    ends = np.stack([polygon, np.roll(polygon, 1, axis=0)], axis=1)
    lower, upper = np.where(ends[:, :1, 1:] < ends[:, 1:, 1:], ends, ends[:, ::-1]).swapaxes(0, 1)
    heights = np.unique(polygon[:, 1])
    floors = np.append(-np.inf, heights)[:, None]
    spans = (lower[:, 1] <= floors) & (floors < upper[:, 1])  # (bands, edges)
    # Each band's own edges come first. The rest have no length, so no ray crosses them.
    edges = np.argsort(~spans, axis=1, kind="stable")[:, : spans.sum(axis=1).max()]
    steps = (upper - lower)[edges] * np.take_along_axis(spans, edges, axis=1)[..., None]
    table = xp.asarray(np.concatenate([lower[edges], steps], axis=2).transpose(1, 2, 0).copy())
    x = points[:, 0]
    y = xp.ascontiguousarray(points[:, 1])
    bands = xp.searchsorted(xp.asarray(heights), y, "right")
    is_odd = xp.zeros(len(points), bool)
    for k in range(len(table)):
        x0, y0, run, rise = (table[k, part][bands] for part in range(4))
        is_odd ^= (y - y0) * run - (x - x0) * rise > 0
    return is_odd


def _touched_cells(vertices: np.ndarray) -> np.ndarray:
    """Which cells, by column and row, any edge touches. The vertices are in units of cells."""
    x0, y0 = vertices.T[:, :, None]
    x1, y1 = np.roll(vertices, 1, axis=0).T[:, :, None]
    # How far along each edge, from 0 to 1, it meets each column's two sides: (edges, columns).
    columns = np.arange(_SIDE)
    with np.errstate(all="ignore"):  # A vertical edge divides by 0, and the infinities serve.
        at_left = (columns - _SLACK - x0) / (x1 - x0)
        at_right = (columns + (1 + _SLACK) - x0) / (x1 - x0)
    enters = np.fmax(np.fmin(at_left, at_right), 0)
    leaves = np.fmin(np.fmax(at_left, at_right), 1)
    edge, column = np.nonzero(enters <= leaves)
    rise = (y1 - y0)[edge, 0]
    heights = [y0[edge, 0] + along[edge, column] * rise for along in (enters, leaves)]
    bottom, top = np.sort(heights, axis=0)
    # Add 1 at the first row of each stretch and -1 after its last. A running sum fills it in.
    changes = np.zeros((_SIDE, _SIDE + 1), int)
    np.add.at(changes, (column, np.clip(bottom - _SLACK, 0, _SIDE).astype(int)), 1)
    np.add.at(changes, (column, np.clip(top + 1 + _SLACK, 0, _SIDE).astype(int)), -1)
    return changes.cumsum(axis=1)[:, :-1] > 0


def _cast_rays(polygon: np.ndarray, points: np.ndarray, with_edge: bool = False) -> np.ndarray:
    """Whether a ray to the right of each point crosses an odd number of edges."""
    # With the points in order of height, those level with an edge are one slice.
    order = np.flatnonzero(np.isfinite(points).all(axis=1))
    order = order[np.argsort(points[order, 1])]
    x, y = points[order].T
    points_below = np.searchsorted(y, polygon[:, 1]).tolist()
    points_not_above = np.searchsorted(y, polygon[:, 1], "right").tolist()
    vertices = polygon.tolist()
    is_odd = np.zeros(len(order), bool)
    on_edge = np.zeros(len(order), bool)
    for k in range(len(vertices)):
        lower, upper = (k - 1, k) if vertices[k - 1][1] < vertices[k][1] else (k, k - 1)
        x0, y0 = vertices[lower]
        x1, y1 = vertices[upper]
        level = slice(points_below[lower], (points_not_above if with_edge else points_below)[upper])
        if level.start == level.stop:
            continue
        # Positive to the left of the edge. With no division, it is exactly 0 on a diagonal.
        side = (y[level] - y0) * (x1 - x0) - (x[level] - x0) * (y1 - y0)
        is_odd[level] ^= (side > 0) & (y[level] < y1)
        if with_edge:
            on_edge[level] |= (side == 0) & (x[level] >= min(x0, x1)) & (x[level] <= max(x0, x1))
    inside = np.zeros(len(points), bool)
    inside[order] = is_odd | on_edge
    return inside


def outline(axes: Sequence[np.ndarray], heights: np.ndarray, level: float = 0.5) -> np.ndarray:
    """One polygon around all of a grid's heights above the level. Its outer nodes must be below.

    With no such heights, it is a triangle that holds nothing.
    """
    from contourpy import contour_generator

    lines = contour_generator(axes[0], axes[1], heights.T.astype(float)).lines(level)
    rings = [ring for line in lines if len(ring := _corners(np.asarray(line))) >= 3]
    if not rings:
        return np.tile([axes[0][0], axes[1][0]], (3, 1))
    return reduce(_join_rings, sorted(rings, key=len, reverse=True))


def _join_rings(ring: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """One polygon for both, with a bridge between their nearest vertices.

    The bridge is crossed both ways, so under the even-odd rule it adds nothing.
    """
    distances = (((ring[:, None] - hole) / np.ptp(hole, axis=0)) ** 2).sum(axis=2)
    i, j = np.unravel_index(distances.argmin(), distances.shape)
    return np.concatenate([ring[: i + 1], hole[j:], hole[: j + 1], ring[i:]])


def _corners(ring: np.ndarray) -> np.ndarray:
    """A closed ring's vertices, without those along straight lines."""
    ring = ring[:-1]  # The last vertex repeats the first.
    arriving = ring - np.roll(ring, 1, axis=0)
    leaving = np.roll(ring, -1, axis=0) - ring
    # The two terms of their cross product, which is 0 on a straight line.
    plus = arriving[:, 0] * leaving[:, 1]
    minus = arriving[:, 1] * leaving[:, 0]
    return ring[np.abs(plus - minus) > _STRAIGHT * (np.abs(plus) + np.abs(minus))]
