"""How high a path from one mode to another can stay."""

import numpy as np

from gpukde.backends import threads
from gpukde.data import cells
from gpukde.data.thinning import spread_indices
from gpukde.features.modes import Basins

#: Rows that show where basins meet: one from each cell of this side, and at most so many.
_CELL = 0.5
_MOST_ROWS = 30_000
#: So many neighbours of each are looked at. They may be this share farther than the nearest.
_NEIGHBOURS = 10
_NEIGHBOUR_SLACK = 0.5
#: So many of the nearest modes are searched for one that is higher.
_NEAR_MODES = 64
#: Straight paths that are tried for each pair of basins, and the points on each.
_TRIES = 3
_POINTS = 9
#: Where no row is near, the density is not resolved. This much favours the shorter path there.
_TIE_BREAK = 1e-6
#: Climbs from this many bandwidths to each side of a saddle tell which modes it joins.
_OFF_SADDLE = 0.1


def passes(basins: Basins, labels: np.ndarray, matters: np.ndarray) -> np.ndarray:
    """Pairs of modes and a log density that some path between them stays above: (k, 3).

    Highest first. They connect all the modes. Between two that `matters` marks, the best
    straight path is improved to the saddle beside it.
    """
    landscape = basins.landscape
    k = len(basins.modes)
    some = cells.one_in_each(landscape.rows, _CELL)
    some = some[spread_indices(len(some), _MOST_ROWS)]
    points = np.concatenate([basins.modes, landscape.rows[some]])
    labels = np.concatenate([np.arange(k), labels[some]])
    ends = np.concatenate([_across_borders(basins, points, labels), _between_modes(basins)])

    # Climbing from either end only rises, so the straight part holds the path's lowest point.
    starts = points[ends[:, 0]]
    gaps = points[ends[:, 1]] - starts
    path = starts[:, None] + np.linspace(0, 1, _POINTS)[:, None] * gaps[:, None]
    logs = landscape.rough(path.reshape(-1, path.shape[2])).log.reshape(-1, _POINTS)
    heights = logs.min(axis=1) - _TIE_BREAK * np.log1p(np.linalg.norm(gaps, axis=1))
    pairs = np.sort(labels[ends], axis=1)
    best = _highest(pairs, heights, 1)
    found = np.column_stack([pairs[best], heights[best]])

    best = best[matters[pairs[best]].all(axis=1)]
    saddles, converged = landscape.settle(
        path[best, logs[best].argmin(axis=1)], upward_curvatures=1
    )
    saddles = saddles[converged]
    saddle_logs, _, bends = landscape.fine(saddles)
    uphill = _OFF_SADDLE * np.linalg.eigh(bends)[1][:, :, -1]
    sides = basins.label(np.concatenate([saddles + uphill, saddles - uphill])).reshape(2, -1).T
    joins_known_modes = (sides < k).all(axis=1)
    found = np.concatenate([found, np.column_stack([sides, saddle_logs])[joins_known_modes]])
    return found[np.argsort(-found[:, 2], kind="stable")]


def _across_borders(basins: Basins, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each two basins that touch, their highest few pairs of neighbouring points."""
    from scipy.spatial import KDTree

    count = min(_NEIGHBOURS, len(points))
    n_jobs = basins.landscape.sample.settings.threads
    near = threads.nearest(KDTree(points), points, count, n_jobs, _NEIGHBOUR_SLACK)[1]
    first, column = np.nonzero(labels[near] != labels[:, None])
    ends = np.column_stack([first, near[first, column]])
    used, place = np.unique(ends, return_inverse=True)
    logs = basins.landscape.rough(points[used]).log[place.reshape(ends.shape)]
    return ends[_highest(np.sort(labels[ends], axis=1), logs.min(axis=1), _TRIES)]


def _between_modes(basins: Basins) -> np.ndarray:
    """Each mode with its two nearest, and with a near one that is higher."""
    from scipy.spatial import KDTree

    k = len(basins.modes)
    rank = np.argsort(np.argsort(-basins.heights, kind="stable"))
    near = KDTree(basins.modes).query(basins.modes, min(k, _NEAR_MODES))[1]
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
