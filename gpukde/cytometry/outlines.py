"""Turn events into gates' shapes: those that share out all of the space, and tight ones."""

from dataclasses import replace
from numbers import Real

import numpy as np

from gpukde.cytometry.gates import Gate
from gpukde.estimators.kde import KDE
from gpukde.features.tree.basins import EMPTY, filled_from_nearest
from gpukde.features.tree.polygons import outline

#: Cells on each side of the raster on which polygons are drawn.
_SIDE = 256
#: The raster covers each population between these quantiles, so that outliers do not coarsen it.
_BULK = (0.002, 0.998)
#: Events vote for the cells around them through two Gaussian blurs, each a (width in cells,
#: weight). The narrow one decides where events are dense, and the wide one where they are sparse.
_BLURS = ((1, 1), (5, 3))
#: A cell with fewer votes than this is far from every event.
_LEAST_VOTES = 1e-4
#: Fewer events than this have no contour to speak of.
_LEAST_FOR_CONTOUR = 20
#: The normal rule smooths generously, which gives a gate an even edge and few islands.
_CONTOUR_BANDWIDTH = "normal"
#: A contour's grid reaches this share of the bulk's length beyond it.
_CONTOUR_MARGIN = 0.15
#: Below this share of its peak, a grid's density is only its error.
_LOWEST_CONTOUR = 1e-4


def intervals(x: np.ndarray, labels: np.ndarray, centres: np.ndarray) -> list[np.ndarray]:
    """For each label, a box of shape (1, 2) that holds as many of the x as have that label."""
    left_to_right = np.argsort(centres)
    sizes = np.bincount(labels, minlength=len(centres))[left_to_right]
    x = np.sort(x)
    below_cut = np.cumsum(sizes)[:-1]
    cuts = (x[below_cut - 1] + x[below_cut]) / 2
    # Gating-ML needs a limit even on a lone gate, so the first one starts far to the left.
    ends = [x[0] - np.ptp(x) - 1, *cuts, np.inf]
    return [np.array([ends[place : place + 2]]) for place in np.argsort(left_to_right)]


def polygons(points: np.ndarray, labels: np.ndarray, extent: np.ndarray) -> list[np.ndarray]:
    """For each label, a polygon of shape (vertices, 2).

    Together they cover `extent`, which is a box's lower and upper corner, and far beyond.
    """
    populations = range(labels.max() + 1)
    bulks = np.array([np.quantile(points[labels == k], _BULK, axis=0) for k in populations])
    low = bulks[:, 0].min(axis=0)
    high = bulks[:, 1].max(axis=0)
    width = np.where(high > low, high - low, 1) / (_SIDE - 1)
    x, y = np.round((points - low) / width).clip(0, _SIDE - 1).astype(int).T
    counts = np.bincount((labels * _SIDE + x) * _SIDE + y, minlength=len(populations) * _SIDE**2)
    owners = _owners(counts.reshape(len(populations), _SIDE, _SIDE))

    # Two rings of huge cells surround the raster. The inner one carries its border's owners far
    # outwards, and the outer one has no owner, which closes every outline.
    owners = np.pad(np.pad(owners, 1, "edge"), 1, constant_values=-1)
    axes = []
    for (least, most), start, step in zip(extent.T, low, width, strict=True):
        far = most - least + step
        before = [least - 3 * far, least - far]
        after = [most + far, most + 3 * far]
        axes.append(np.concatenate([before, start + step * np.arange(_SIDE), after]))

    return [outline(axes, owners == k) for k in populations]


def check_contour(share: float, d: int) -> None:
    if not (isinstance(share, Real) and 0 < share < 1):
        raise ValueError(f"the share is {share!r}; give one between 0 and 1, such as 0.9")
    if d > 2:
        raise ValueError(f"a contour needs one or two channels, and there are {d}")


def tightened(gate: Gate, points: np.ndarray, share: float) -> Gate:
    """The densest part of a gate on one or two channels, which holds a share of its points."""
    from scipy.ndimage import binary_erosion, map_coordinates

    points = points[gate.contains(points)]
    if len(points) < _LEAST_FOR_CONTOUR:
        return gate
    if points.shape[1] == 1:
        x = np.sort(points[:, 0])
        held = max(round(share * len(x)), 1)
        first = np.argmin(x[held - 1 :] - x[: len(x) - held + 1])
        box = np.array([[x[first], np.nextafter(x[first + held - 1], np.inf)]])
        return replace(gate, box=box)

    left_out = min(_BULK[0], (1 - share) / 8)
    low, high = np.quantile(points, [left_out, 1 - left_out], axis=0)
    margin = _CONTOUR_MARGIN * (high - low)
    window = np.column_stack([low - margin, high + margin])
    axes, density = KDE(_CONTOUR_BANDWIDTH).fit(points).grid(_SIDE, window)
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    # A node to spare inside the gate's edge closes every contour, and keeps neighbours apart.
    density = density * binary_erosion(gate.contains(nodes).reshape(density.shape), np.ones((3, 3)))
    places = (points - window[:, 0]) / np.ptp(window, axis=1) * (_SIDE - 1)
    heights = map_coordinates(density, places.T, order=1)
    level = max(np.quantile(heights, 1 - share), _LOWEST_CONTOUR * density.max())
    return replace(gate, box=None, polygon=outline(axes, density, level))


def _owners(counts: np.ndarray) -> np.ndarray:
    """The population that owns each cell, from each one's events there, (k, side, side)."""
    from scipy.ndimage import gaussian_filter, label

    votes = np.zeros(counts.shape)
    for width, weight in _BLURS:
        votes += weight * gaussian_filter(counts.astype(float), (0, width, width))
    is_far = votes.sum(axis=0) < _LEAST_VOTES
    owners = filled_from_nearest(np.where(is_far, EMPTY, votes.argmax(axis=0)))
    # A gate is one piece, so each population keeps the piece with most of its events.
    is_kept = np.zeros(owners.shape, bool)
    for k, own_counts in enumerate(counts):
        pieces, piece_count = label(owners == k)  # They are numbered from 1.
        if piece_count:
            events_by_piece = np.bincount(pieces.ravel(), own_counts.ravel())
            is_kept |= pieces == 1 + events_by_piece[1:].argmax()
    return filled_from_nearest(np.where(is_kept, owners, EMPTY))
