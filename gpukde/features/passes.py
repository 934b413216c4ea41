"""How high a path from one mode to another can stay."""

from typing import NamedTuple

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
#: This bounds the memory, as a sparse tail has a basin for nearly every row.
_PATHS_AT_ONCE = 1 << 15
#: Where no row is near, the density is not resolved. This much favours the shorter path there.
_TIE_BREAK = 1e-6
#: Climbs from this many bandwidths to each side of a saddle tell which modes it joins.
_OFF_SADDLE = 0.1


class Passes(NamedTuple):
    """Paths between modes."""

    pairs: np.ndarray  # (k, 2): the modes that each one joins
    heights: np.ndarray  # (k,): a log density that it stays above
    places: np.ndarray  # (k, d): its lowest point


def straight_passes(basins: Basins, labels: np.ndarray, matters: np.ndarray) -> Passes:
    """The best straight path between each two basins that touch. They connect all the modes.

    Several paths are tried between two modes that `matters` marks.
    """
    landscape = basins.landscape
    some = cells.one_in_each(landscape.rows, _CELL)
    some = some[spread_indices(len(some), _MOST_ROWS)]
    points = np.concatenate([basins.modes, landscape.rows[some]])
    labels = np.concatenate([np.arange(len(basins.modes)), labels[some]])
    across = _across_borders(basins, points, labels, matters)
    ends = np.concatenate([across, _between_modes(basins)])

    # Climbing from either end only rises, so the straight part holds the path's lowest point.
    starts = points[ends[:, 0]]
    gaps = points[ends[:, 1]] - starts
    steps = np.linspace(0, 1, _POINTS)[:, None]
    logs = np.empty((len(ends), _POINTS))
    for part in threads.slices(len(ends), 1 + len(ends) // _PATHS_AT_ONCE):
        path = starts[part, None] + steps * gaps[part, None]
        logs[part] = landscape.rough(path.reshape(-1, path.shape[2])).log.reshape(-1, _POINTS)
    heights = logs.min(axis=1) - _TIE_BREAK * np.log1p(np.linalg.norm(gaps, axis=1))
    pairs = np.sort(labels[ends], axis=1)
    best = _highest(pairs, heights, 1)
    lowest = starts[best] + steps[logs[best].argmin(axis=1)] * gaps[best]
    return Passes(pairs[best], heights[best], lowest)


def with_saddles(basins: Basins, passes: Passes, is_wanted: np.ndarray) -> Passes:
    """The passes, and also the saddle beside each wanted one, which is higher."""
    landscape = basins.landscape
    known = len(basins.modes)
    saddles, converged = landscape.settle(passes.places[is_wanted], upward_curvatures=1)
    saddles = saddles[converged]
    heights, _, bends = landscape.fine(saddles)
    uphill = _OFF_SADDLE * np.linalg.eigh(bends)[1][:, :, -1]
    sides = basins.label(np.concatenate([saddles + uphill, saddles - uphill])).reshape(2, -1).T
    joins_known_modes = (sides < known).all(axis=1)
    both = zip(passes, (sides, heights, saddles), strict=True)
    return Passes(*(np.concatenate([old, new[joins_known_modes]]) for old, new in both))


def _across_borders(
    basins: Basins, points: np.ndarray, labels: np.ndarray, matters: np.ndarray
) -> np.ndarray:
    """For each two basins that touch, their highest few pairs of neighbouring points."""
    from scipy.spatial import KDTree

    count = min(_NEIGHBOURS, len(points))
    n_jobs = basins.landscape.sample.settings.threads
    near = threads.nearest(KDTree(points), points, count, n_jobs, _NEIGHBOUR_SLACK)[1]
    first, column = np.nonzero(labels[near] != labels[:, None])
    ends = np.column_stack([first, near[first, column]])
    used, place = np.unique(ends, return_inverse=True)
    logs = basins.landscape.rough(points[used]).log[place.reshape(ends.shape)]
    pairs = np.sort(labels[ends], axis=1)
    best, few = (_highest(pairs, logs.min(axis=1), count) for count in (1, _TRIES))
    return ends[np.union1d(best, few[matters[pairs[few]].all(axis=1)])]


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
