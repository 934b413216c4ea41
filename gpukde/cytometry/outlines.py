"""Turn labelled events into gates' shapes, which leave no event out and do not overlap."""

from functools import reduce

import numpy as np

from gpukde.features.tree.basins import EMPTY, filled_from_nearest
from gpukde.features.tree.polygons import corners, join_rings

#: Cells on each side of the raster on which polygons are drawn.
_SIDE = 256
#: The raster covers each population between these quantiles, so that outliers do not coarsen it.
_BULK = (0.002, 0.998)
#: Events vote for the cells around them through two Gaussian blurs, each a (width in cells,
#: weight). The narrow one decides where events are dense, and the wide one where they are sparse.
_BLURS = ((1, 1), (5, 3))
#: A cell with fewer votes than this is far from every event.
_LEAST_VOTES = 1e-4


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
    from contourpy import contour_generator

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

    result = []
    for k in populations:
        contours = contour_generator(axes[0], axes[1], (owners == k).T.astype(float)).lines(0.5)
        rings = sorted((corners(np.asarray(line)) for line in contours), key=len, reverse=True)
        empty_triangle = np.tile(low, (3, 1))
        result.append(reduce(join_rings, rings) if rings else empty_triangle)
    return result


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
