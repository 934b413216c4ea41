"""The modes of an estimate, and the basin that each point lies in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data import cells
from gpukde.data.thinning import spread_indices
from gpukde.estimators.default import fitted
from gpukde.estimators.kde import KDE
from gpukde.features.cover import RowLabels
from gpukde.features.landscape import MOST_LATTICE_DIMENSIONS, NEAR_ROWS, SAME, Landscape, groups
from gpukde.runtime.progress import expecting

#: A climb that comes this many bandwidths from a known mode ends there.
_CAPTURE = 0.4
#: Among many climbs, a few go first. They find the main modes, which then capture the rest.
_SCOUTS = 512
_WORTH_SCOUTING = 16 * _SCOUTS
#: Climbs at a time, which bounds the memory.
_BATCH = 1 << 16
#: A batch is made of a few groups of this many neighbours. Smaller groups take longer to find.
_NEIGHBOURS = _BATCH // 16
#: Climbs take about this many times as long as their first step.
_PASSES = 15
#: The sides, in bandwidths, of the first and the smallest cells that are labelled whole.
_LARGEST_CELL = 0.5
_SMALLEST_CELL = 1e-3
#: Labelling cells saves work only with so many points, of which this share are in crowded cells.
_WORTH_CELLS = 4096
_CROWDED_SHARE = 0.3
#: A peak that is no higher than so many rows on one spot can pass no test.
_FEW_ROWS = 2.5
#: A rough top may be this far off, over the fourth root of its height in rows. That lowers it by
#: a few hundredths of its standard error.
_ONE_ROWS_SLACK = 0.25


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
        It is the same kind of array as the sample.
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
    sample, H = kde.estimate_.plain("find_modes")
    landscape = Landscape(sample, H, NEAR_ROWS, hessians="many" if sample.d <= 2 else "few")
    basins = Basins(landscape)
    labels = basins.label(landscape.rows)
    reached = np.flatnonzero(np.bincount(labels))
    order = reached[np.argsort(-basins.heights[reached], kind="stable")]
    points = landscape.back(basins.modes[order])
    numbers = ranks(order, len(basins.modes))
    cover = landscape.cover
    del landscape, basins  # Their lattices make room for those of the densities.
    per_row = RowLabels(cover, labels).per_row(numbers)
    return Modes(points, kde.pdf(points), per_row)


def ranks(order: np.ndarray, count: int) -> np.ndarray:
    """The place in `order` of each index below `count`, or 0 if it has none."""
    places = np.zeros(count, int)
    places[order] = np.arange(len(order))
    return places


def _batches(points: np.ndarray) -> list[np.ndarray]:
    """The points' indices, in batches of neighbours, whose kernel sums share their rows."""
    from scipy.spatial import KDTree

    m = len(points)
    order = KDTree(points, leafsize=_NEIGHBOURS).indices if m > _BATCH else np.arange(m)
    return [order[start : start + _BATCH] for start in range(0, m, _BATCH)]


class Basins:
    """Labels points, in whitened coordinates, and collects the modes as it meets them."""

    def __init__(self, landscape: Landscape) -> None:
        self.landscape = landscape
        self.modes = np.zeros((0, landscape.sample.d))
        self.heights = np.zeros(0)  # log densities

    def label(self, points: np.ndarray, side: float = _LARGEST_CELL) -> np.ndarray:
        """The index of each point's mode.

        Where points are crowded, only the corners of their cell climb. If those agree they label
        the whole cell, and otherwise it is divided.
        """
        m, d = points.shape
        if d > MOST_LATTICE_DIMENSIONS or m < _WORTH_CELLS or side < _SMALLEST_CELL:
            return self._climb(points)
        first, cell = cells.distinct(np.floor(points / side))
        # Neighbouring cells share their corners, so a cell costs about half of its 2^d.
        is_crowded = np.bincount(cell) > 2 ** (d - 1)
        if is_crowded[cell].mean() < _CROWDED_SHARE:
            return self._climb(points)
        corners, own_corners = cells.around(np.floor(points[first[is_crowded]] / side), 0, 1)
        sparse = np.flatnonzero(~is_crowded[cell])
        reached = self._climb(np.concatenate([corners * side, points[sparse]]))
        corner_labels = reached[own_corners]
        agree = (corner_labels == corner_labels[:, :1]).all(axis=1)
        cell_labels = np.full(len(first), -1)
        cell_labels[is_crowded] = np.where(agree, corner_labels[:, 0], -1)
        labels = cell_labels[cell]
        labels[sparse] = reached[len(corners) :]
        border = np.flatnonzero(labels < 0)
        labels[border] = self.label(points[border], side / 4)
        return labels

    def label_roughly(self, points: np.ndarray, logs: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """As `label`, for the first points, which lie near their modes and have been read.

        A mode is found only as closely as the noise in its height calls for.
        """
        landscape = self.landscape
        if points.shape[1] > MOST_LATTICE_DIMENSIONS:  # There a climb is long, and a sum is rough.
            return self.label(points)
        # One step of the mean shift gains at least this much.
        ends = points + slopes
        heights = logs + np.einsum("mk,mk->m", slopes, slopes) / 2
        log_rows = heights - landscape.log_of_one_row
        going = np.flatnonzero(log_rows > np.log(_FEW_ROWS))
        within = _ONE_ROWS_SLACK * np.exp(-log_rows[going] / 4)
        ends[going], heights[going] = landscape.climb_near(ends[going], within)
        order = np.argsort(-heights, kind="stable")
        first, group = groups(ends[order], _CAPTURE)
        self.modes = ends[order[first]]
        self.heights = heights[order[first]]
        return group[ranks(order, len(order))]

    def _climb(self, points: np.ndarray) -> np.ndarray:
        m = len(points)
        labels = np.zeros(m, int)
        with expecting("the climbs to the modes", _PASSES * max(m / _BATCH, 1), of="kernel sums"):
            if m > _WORTH_SCOUTING and not len(self.modes):
                self._climb_batch(points[spread_indices(m, _SCOUTS)])
            for part in _batches(points):
                labels[part] = self._climb_batch(points[part])
        return labels

    def _climb_batch(self, points: np.ndarray) -> np.ndarray:
        from scipy.spatial import KDTree

        tree = KDTree(self.modes)
        known = len(self.modes)

        def captor(y: np.ndarray) -> np.ndarray:
            """The mode that has caught each point, or `known` for none."""
            return tree.query(y, distance_upper_bound=_CAPTURE)[1]

        ends = self.landscape.climb(points, lambda y: captor(y) < known)
        labels = captor(ends)
        free = np.flatnonzero(labels == known)
        if len(free):
            # Of climbs that end side by side, one is taken on to the exact top.
            first, place = cells.distinct(np.round(ends[free] / (2 * SAME)))
            tops = self.landscape.settle(ends[free[first]], upward_curvatures=0)[0]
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
