"""How high a path from one mode to another can stay."""

import numpy as np

from gpukde.data import cells
from gpukde.data.thinning import spread_indices
from gpukde.features.modes import Basins

#: The most rows, and how many neighbours of each, that show where basins meet.
_ROWS, _NEIGHBOURS = 30_000, 10
#: Straight paths that are tried for each pair of basins, and the points on each.
_TRIES, _POINTS = 3, 9


def passes(basins: Basins, labels: np.ndarray, matters: np.ndarray) -> np.ndarray:
    """Pairs of modes and a log density that some path between them stays above: (k, 3).

    Highest first. They connect all the modes. Between two that `matters` marks, the best
    straight path is improved to the saddle beside it.
    """
    landscape, k = basins.landscape, len(basins.modes)
    some = cells.one_in_each(landscape.rows, 0.5)
    some = some[spread_indices(len(some), _ROWS)]
    points = np.concatenate([basins.modes, landscape.rows[some]])
    labels = np.concatenate([np.arange(k), labels[some]])
    ends = np.concatenate([_across_borders(basins, points, labels), _between_modes(basins)])

    # Climbing from either end only rises, so the straight part holds the path's lowest point.
    starts, gaps = points[ends[:, 0]], points[ends[:, 1]] - points[ends[:, 0]]
    path = starts[:, None] + np.linspace(0, 1, _POINTS)[:, None] * gaps[:, None]
    logs = landscape.rough(path.reshape(-1, path.shape[2])).log.reshape(-1, _POINTS)
    # Where no row is near, the density is not resolved, and the shorter path is the better.
    heights = logs.min(axis=1) - 1e-6 * np.log1p(np.linalg.norm(gaps, axis=1))
    pairs = np.sort(labels[ends], axis=1)
    best = _highest(pairs, heights, 1)
    found = np.column_stack([pairs[best], heights[best]])

    best = best[matters[pairs[best]].all(axis=1)]
    saddles, converged = landscape.settle(path[best, logs[best].argmin(axis=1)], 1)
    shape = landscape.fine(saddles := saddles[converged])
    downhill = 0.1 * np.linalg.eigh(shape.bend)[1][:, :, -1]
    sides = basins.label(np.concatenate([saddles + downhill, saddles - downhill])).reshape(2, -1).T
    found = np.concatenate([found, np.column_stack([sides, shape.log])[(sides < k).all(axis=1)]])
    return found[np.argsort(-found[:, 2], kind="stable")]


def _across_borders(basins: Basins, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each two basins that touch, their highest few pairs of neighbouring points."""
    from scipy.spatial import KDTree

    count, workers = min(_NEIGHBOURS, len(points)), basins.landscape.sample.settings.threads
    near = KDTree(points).query(points, count, eps=0.5, workers=workers)[1]
    first, column = np.nonzero(labels[near] != labels[:, None])
    ends = np.column_stack([first, near[first, column]])
    used, place = np.unique(ends, return_inverse=True)
    logs = basins.landscape.rough(points[used]).log[place.reshape(ends.shape)]
    return ends[_highest(np.sort(labels[ends], axis=1), logs.min(axis=1), _TRIES)]


def _between_modes(basins: Basins) -> np.ndarray:
    """Each mode with its few nearest, and with a near one that is higher."""
    from scipy.spatial import KDTree

    k = len(basins.modes)
    rank = np.argsort(np.argsort(-basins.heights, kind="stable"))
    near = KDTree(basins.modes).query(basins.modes, min(k, 64))[1]
    higher = rank[near] < rank[:, None]
    uphill = np.where(higher.any(axis=1), near[np.arange(k), higher.argmax(axis=1)], rank.argmin())
    others = np.column_stack([near[:, 1:3], uphill])
    ends = np.column_stack([np.repeat(np.arange(k), others.shape[1]), others.ravel()])
    return np.unique(np.sort(ends[ends[:, 0] != ends[:, 1]], axis=1), axis=0)


def _highest(pairs: np.ndarray, heights: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` highest entries for each pair."""
    order = np.lexsort([-heights, *pairs.T])
    surplus = np.zeros(len(order), bool)
    surplus[count:] = (pairs[order[count:]] == pairs[order[:-count]]).all(axis=1)
    return order[~surplus]
