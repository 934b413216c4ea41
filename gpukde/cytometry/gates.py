"""Gates: which events lie in one, and the outlines that part labelled events."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from gpukde.cytometry.sample import Dimension

#: Cells on each side of the rasters that outline gates, and that test events against them.
_SIDE = 256


@dataclass(frozen=True, eq=False)
class Gate:
    """A polygon or a box, on its dimensions' scales, within the gate named `parent`.

    Attributes
    ----------
    name : str
    parent : str or None
    dimensions : tuple of d Dimension
    polygon : ndarray of shape (vertices, 2), or None
    box : ndarray of shape (d, 2), or None
        low <= x < high on each dimension. An open end is infinite.
    """

    name: str
    parent: str | None
    dimensions: tuple[Dimension, ...]
    polygon: np.ndarray | None = None
    box: np.ndarray | None = None

    def contains(self, points: np.ndarray) -> np.ndarray:
        """For points, (m, d), on the gate's scales."""
        if self.box is not None:
            return np.logical_and.reduce(
                (points >= self.box[:, 0]) & (points < self.box[:, 1]), axis=1
            )
        assert self.polygon is not None
        return _in_polygon(self.polygon, points)


def _in_polygon(polygon: np.ndarray, points: np.ndarray) -> np.ndarray:
    """By the even-odd rule. Only the points in cells that an edge touches are tested one by one."""
    if len(points) < 1024:
        return _crossings(polygon, points)
    few = points[:: len(points) // 1024]
    low, high = np.quantile(np.nan_to_num(few, posinf=0, neginf=0), [0.002, 0.998], axis=0)
    width = np.where(high > low, high - low, 1) / (_SIDE - 4)

    def cell(points: np.ndarray) -> np.ndarray:
        x, y = (
            np.fmin(np.fmax((c - a) / w + 2, 0), _SIDE - 1).astype(np.int32)
            for c, a, w in zip(points.T, low, width, strict=True)
        )
        return x * _SIDE + y

    # Each column of cells, and the heights at which each edge enters and leaves it.
    (x0, y0), (x1, y1) = (
        (each - low).T[:, :, None] / width[:, None, None] + 2
        for each in (polygon, np.roll(polygon, 1, 0))
    )
    columns = np.arange(_SIDE)
    with np.errstate(all="ignore"):
        shares = [(columns + side - x0) / (x1 - x0) for side in (-1e-6, 1 + 1e-6)]
    enters, leaves = np.fmax(np.fmin(*shares), 0), np.fmin(np.fmax(*shares), 1)
    edge, column = np.nonzero(enters <= leaves)
    heights = np.sort(
        [(y0 + each * (y1 - y0))[edge, column] for each in (enters.clip(0, 1), leaves.clip(0, 1))],
        axis=0,
    )
    touched = np.zeros((_SIDE, _SIDE + 1), int)
    np.add.at(touched, (column, np.clip(heights[0] - 1e-6, 0, _SIDE).astype(int)), 1)
    np.add.at(touched, (column, np.clip(heights[1] + 1 + 1e-6, 0, _SIDE).astype(int)), -1)
    doubtful = touched.cumsum(axis=1)[:, :-1] > 0
    doubtful[[0, -1]] = doubtful[:, [0, -1]] = True
    # Up a column, a run of untouched cells is all inside or all outside.
    starts = np.flatnonzero(doubtful.ravel()[:-1] & ~doubtful.ravel()[1:]) + 1
    status = np.append(
        False, _crossings(polygon, low + (np.column_stack(np.divmod(starts, _SIDE)) - 1.5) * width)
    )
    table = np.where(
        doubtful.ravel(), 2, status[np.searchsorted(starts, np.arange(_SIDE**2), "right")]
    ).astype(np.int8)
    found = table[cell(points)]
    unsure = np.flatnonzero(found == 2)
    found[unsure] = _crossings(polygon, points[unsure])
    return found.view(bool)


def _crossings(polygon: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether a ray to the right of each point crosses an odd number of edges."""
    order = np.argsort(points[:, 1])
    (x, y), odd = points[order].T, np.zeros(len(points), bool)
    starts = np.searchsorted(y, polygon[:, 1]).tolist()
    for k, ((x1, y1), (x0, y0)) in enumerate(
        zip(polygon.tolist(), np.roll(polygon, 1, 0).tolist(), strict=True)
    ):
        if starts[k] != starts[k - 1]:
            part = slice(*sorted((starts[k], starts[k - 1])))
            odd[part] ^= x[part] < x0 + (y[part] - y0) * ((x1 - x0) / (y1 - y0))
    odd[order] = odd.copy()
    return odd & np.isfinite(points[:, 0])


def intervals(x: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> list[np.ndarray]:
    """For each label, a box, (1, 2). Between two centres, the cut parts their events."""
    order, x = np.argsort(centres), np.sort(x)
    below = np.cumsum(np.bincount(labels, minlength=len(order))[order])[:-1]
    cuts = [x[0] - np.ptp(x) - 1, *(x[below - 1] + x[below]) / 2, np.inf]
    return [np.array([cuts[place : place + 2]]) for place in np.argsort(order)]


def outlines(points: np.ndarray, labels: np.ndarray, extent: np.ndarray) -> list[np.ndarray]:
    """For each label, a polygon. Together they cover the box `extent`, (2, 2), and far beyond."""
    from contourpy import contour_generator
    from scipy.ndimage import gaussian_filter, label

    k = labels.max() + 1
    # The raster must resolve every population, whatever the outliers.
    ends = np.array(
        [np.quantile(points[labels == each], [0.002, 0.998], axis=0) for each in range(k)]
    )
    low, high = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
    width = np.where(high > low, high - low, 1) / (_SIDE - 1)
    x, y = np.round((points - low) / width).clip(0, _SIDE - 1).astype(int).T
    counts = np.bincount((labels * _SIDE + x) * _SIDE + y, minlength=k * _SIDE**2).reshape(
        k, _SIDE, _SIDE
    )
    # Dense cells keep their own label, and sparse ones go by a wider and wider neighbourhood.
    votes = sum(
        weight * gaussian_filter(counts.astype(float), (0, s, s)) for s, weight in [(1, 1), (5, 3)]
    )
    owners = _filled(np.argmax(votes, axis=0), np.sum(votes, axis=0) < 1e-4)
    # A gate is one piece, so each population gives up its stray islands.
    main = np.zeros(owners.shape, bool)
    for each in range(k):
        pieces = label(owners == each)[0]
        events = np.bincount(pieces.ravel(), counts[each].ravel())
        main |= pieces == 1 + events[1:].argmax() if len(events) > 1 else False
    owners = np.pad(_filled(owners, ~main), 1, "edge")
    beyond = np.ptp(extent, axis=0) + width
    axes = [
        np.concatenate([[a - 3 * b, a - b], start + step * np.arange(_SIDE), [z + b, z + 3 * b]])
        for (a, z), b, start, step in zip(extent.T, beyond, low, width, strict=True)
    ]
    polygons = []
    for each in range(k):
        rings: list = list(
            contour_generator(axes[0], axes[1], np.pad(owners == each, 1).T * 1.0).lines(0.5)
        )
        rings = sorted((_corners(ring) for ring in rings), key=len, reverse=True) or [
            np.tile(low, (3, 1))
        ]
        polygons.append(reduce(_bridged, rings))
    return polygons


def _filled(owners: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """With each empty cell given to the owner of the nearest that is not."""
    from scipy.ndimage import distance_transform_edt

    return owners[tuple(distance_transform_edt(empty, return_distances=False, return_indices=True))]


def _bridged(ring: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """One polygon for both. Under the even-odd rule, a bridge crossed both ways adds nothing."""
    gaps = ((ring[:, None] - hole) / np.ptp(hole, axis=0)) ** 2
    i, j = np.unravel_index(gaps.sum(axis=2).argmin(), gaps.shape[:2])
    return np.concatenate([ring[: i + 1], hole[j:], hole[: j + 1], ring[i:]])


def _corners(ring: np.ndarray) -> np.ndarray:
    """A closed ring's vertices, without those along straight lines."""
    ring = ring[:-1]
    before, after = ring - np.roll(ring, 1, 0), np.roll(ring, -1, 0) - ring
    one, other = before[:, 0] * after[:, 1], before[:, 1] * after[:, 0]
    return ring[np.abs(one - other) > 1e-6 * (np.abs(one) + np.abs(other))]
