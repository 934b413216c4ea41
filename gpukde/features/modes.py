"""The modes of an estimate, and the basin that each point lies in."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data import cells
from gpukde.data.thinning import spread_indices
from gpukde.estimators.default import fitted
from gpukde.estimators.kde import KDE
from gpukde.features.landscape import NEAR_ROWS, SAME, Landscape, groups

#: A walk that comes this many bandwidths from a known mode ends there.
_CAPTURE = 0.4
#: Walks at a time. A first few go ahead, to find the main modes for the rest.
_SCOUTS, _BATCH = 512, 1 << 18


@dataclass(frozen=True, eq=False)
class Modes:
    """The local maxima that the rows climb to.

    Attributes
    ----------
    points : ndarray of shape (k, d)
        Highest first.
    density : ndarray of shape (k,)
    labels : ndarray of int, shape (n,)
        For each row given to `fit`, the index of its mode; -1 if it was omitted or has no weight.
    """

    points: np.ndarray
    density: np.ndarray
    labels: np.ndarray


def find_modes(kde: KDE | ArrayLike) -> Modes:
    """Find every mode, and label each row with the one that the mean shift takes it to.

    Lone rows in the tails are modes too; `find_populations` keeps only the real ones.

    Parameters
    ----------
    kde : KDE, or a sample
        Fitted, with the Gaussian kernel and no bounds.

    Returns
    -------
    Modes
    """
    kde = fitted(kde)
    basins = Basins(Landscape(*kde._plain("find_modes"), NEAR_ROWS))
    labels = basins.label(basins.landscape.rows)
    used = np.flatnonzero(np.bincount(labels))
    order = used[np.argsort(-basins.heights[used], kind="stable")]
    rank = np.zeros(len(basins.modes), int)
    rank[order] = np.arange(len(order))
    points = basins.landscape.space.back(basins.modes[order])
    return Modes(
        points, kde.pdf(points), kde._like_sample(kde._rows.per_given_row(rank[labels], -1))
    )


class Basins:
    """Labels points, in whitened coordinates, and collects the modes as it meets them."""

    def __init__(self, landscape: Landscape) -> None:
        self.landscape = landscape
        self.modes = np.zeros((0, landscape.sample.d))
        self.heights = np.zeros(0)  # log densities

    def label(self, points: np.ndarray, size: float = 0.5) -> np.ndarray:
        """The index of each point's mode. A cell whose corners agree needs no walks of its own."""
        m, d = points.shape
        if d > 3 or m < 4096 or size < 1e-3:
            return self._climb(points)
        first, place = cells.distinct(np.floor(points / size))
        crowded = np.bincount(place) > 2 ** (d - 1)
        if crowded[place].mean() < 0.3:
            return self._climb(points)
        corners, of_cell = cells.around(np.floor(points[first[crowded]] / size), 0, 1)
        sparse = np.flatnonzero(~crowded[place])
        found = self._climb(np.concatenate([corners * size, points[sparse]]))
        of_cell, of_all = found[of_cell], np.full(len(first), -1)
        of_all[crowded] = np.where((of_cell == of_cell[:, :1]).all(axis=1), of_cell[:, 0], -1)
        labels = of_all[place]
        labels[sparse] = found[len(corners) :]
        border = np.flatnonzero(labels < 0)
        labels[border] = self.label(points[border], size / 4)
        return labels

    def _climb(self, points: np.ndarray) -> np.ndarray:
        if len(points) > 16 * _SCOUTS and not len(self.modes):
            self._climb(points[spread_indices(len(points), _SCOUTS)])
        labels = np.zeros(len(points), int)
        for start in range(0, len(points), _BATCH):
            part = slice(start, start + _BATCH)
            labels[part] = self._walk(np.ascontiguousarray(points[part]))
        return labels

    def _walk(self, points: np.ndarray) -> np.ndarray:
        from scipy.spatial import KDTree

        tree, known = KDTree(self.modes), len(self.modes)

        def captor(y: np.ndarray) -> np.ndarray:
            """The mode that has caught each point, or `known` for none."""
            return tree.query(y, distance_upper_bound=_CAPTURE)[1]

        ends = self.landscape.walk(points, lambda y: captor(y) < known)
        labels = captor(ends)
        free = np.flatnonzero(labels == known)
        if len(free):
            first, place = cells.distinct(np.round(ends[free] / (2 * SAME)))
            tops = self.landscape.settle(ends[free[first]], 0)[0]
            labels[free] = self._add(tops)[place]
        return labels

    def _add(self, tops: np.ndarray) -> np.ndarray:
        """Record modes, of which some may be known already. Returns their indices."""
        known = len(self.modes)
        first, group = groups(np.concatenate([self.modes, tops]))
        new = first >= known
        index = np.where(new, known + np.cumsum(new) - 1, first)
        added = tops[first[new] - known]
        self.modes = np.concatenate([self.modes, added])
        self.heights = np.concatenate([self.heights, self.landscape.fine(added).log])
        return index[group[known:]]
