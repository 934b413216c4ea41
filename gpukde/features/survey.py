"""A coarse map of a landscape: one point for each cell of rows, linked to its neighbours.

Most points have a neighbour that lies plainly uphill, and share its basin. So at first only the few
others climb, and rows climb only where it matters which side of a border they are on.
"""

import numpy as np

from gpukde.backends import threads
from gpukde.data import cells
from gpukde.features.landscape import TINY, Landscape
from gpukde.features.modes import Basins

#: The side of a cell, in bandwidths.
_CELL = 1.0
#: A point is linked to so many neighbours for each axis, within these limits.
_LINKS_PER_AXIS = 3
_FEWEST_LINKS = 6
_MOST_LINKS = 10
#: Those neighbours may be this share farther than the nearest.
_LINK_SLACK = 0.5
#: Along a link of up to so many bandwidths, the heights and slopes at its ends show any dip.
_SHORT_LINK = 2.0


class Survey:
    """The mean of the rows in each cell, and the basin that each of these points lies in.

    Attributes
    ----------
    points : ndarray of shape (m, d)
    near : ndarray of int, shape (links, m)
        Each point's neighbours.
    floors : ndarray of shape (links, m)
        A log density that the straight path to each neighbour stays above.
    modes, heights : ndarrays of shape (k, d) and (k,)
        The top of each basin, and its log density.
    labels : ndarray of int, shape (m,)
        Each point's basin. Near a border, that may be the one across it.
    """

    def __init__(self, landscape: Landscape) -> None:
        from scipy.spatial import KDTree

        self.landscape = landscape
        first, self._cell_of_row = cells.distinct(np.floor(landscape.rows / _CELL))
        self._cells = np.floor(landscape.rows[first] / _CELL)
        self._sizes = np.bincount(self._cell_of_row)
        totals = [np.bincount(self._cell_of_row, axis) for axis in landscape.rows.T]
        self.points = np.array([total / self._sizes for total in totals]).T
        self._tree = KDTree(self.points, balanced_tree=False, compact_nodes=False)
        self.near = self._neighbours()
        logs, slopes, _ = landscape.rough(self.points)
        self.floors, uphill = self._along_links(logs, slopes)

        self._has_climbed = uphill == np.arange(len(uphill))
        top = np.flatnonzero(self._has_climbed)
        self._basins = Basins(landscape)
        labels = np.zeros(len(uphill), int)
        labels[top] = self._basins.label_roughly(self.points[top], logs[top], slopes[top])
        self.labels = labels[roots(uphill)]
        self.modes = self._basins.modes
        self.heights = self._basins.heights

    def settle(self, chosen: np.ndarray) -> None:
        """Take these modes, which are rough at first, to their very tops."""
        tops = self.landscape.settle(self.modes[chosen], upward_curvatures=0)[0]
        self.modes[chosen] = self._basins.modes[chosen] = tops
        self.heights[chosen] = self.landscape.fine(tops).log

    def climb(self, y: np.ndarray) -> np.ndarray:
        """The basin that each of these positions climbs to."""
        reached = self._basins.label(y)
        return self.every_mode()[1][reached]

    def every_mode(self) -> tuple[np.ndarray, np.ndarray]:
        """The `modes` and the slight ones that later climbs have found, and their basins."""
        found = self._basins.modes
        nearest = self._tree.query(found[len(self.modes) :])[1]
        return found, np.concatenate([np.arange(len(self.modes)), self.labels[nearest]])

    def owners_of_rows(self, owners: np.ndarray) -> np.ndarray:
        """From an owner for each basin, one for each of the landscape's rows."""
        by_cell, is_on_border = self._owners_of_cells(owners)
        found = by_cell[self._cell_of_row]
        in_doubt = np.flatnonzero((is_on_border & (self._sizes > 1))[self._cell_of_row])
        found[in_doubt] = owners[self.climb(self.landscape.rows[in_doubt])]
        return found

    def plain_owners(self, owners: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The same for any positions, but -1 on a border and in cells that have no rows."""
        by_cell, is_on_border = self._owners_of_cells(owners)
        first, place = cells.distinct(np.concatenate([self._cells, np.floor(y / _CELL)]))
        table = np.full(len(first), -1)
        table[place[: len(by_cell)]] = np.where(is_on_border, -1, by_cell)
        return table[place[len(by_cell) :]]

    def _owners_of_cells(self, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's owner, and whether a neighbour has another."""
        found = owners[self.labels]
        # Links lead only roughly uphill, so the true border is somewhere in the basins beside it.
        is_beside = np.bincount(self.labels, self._on_border(found)) > 0
        in_doubt = np.flatnonzero(is_beside[self.labels] & ~self._has_climbed)
        found[in_doubt] = owners[self.climb(self.points[in_doubt])]
        return found, self._on_border(found)

    def _on_border(self, labels: np.ndarray) -> np.ndarray:
        """Which points have a link, to them or from them, whose ends have different labels."""
        differs = labels[self.near] != labels
        is_on_border = differs.any(axis=0)
        is_on_border[self.near[differs]] = True
        return is_on_border

    def _neighbours(self) -> np.ndarray:
        m, d = self.points.shape
        links = min(int(np.clip(_LINKS_PER_AXIS * d, _FEWEST_LINKS, _MOST_LINKS)), m - 1)
        n_jobs = self.landscape.sample.settings.threads
        near = threads.nearest(self._tree, self.points, 1 + links, n_jobs, _LINK_SLACK)[1]
        return np.ascontiguousarray(near[:, 1:].T)  # The nearest is the point itself.

    def _along_links(self, logs: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `floors`, and for each point its steepest neighbour uphill, or else itself."""
        y = self.points.T
        slopes = np.ascontiguousarray(slopes.T)
        floors = np.empty(self.near.shape)
        uphill = np.arange(len(logs))
        steepest = np.zeros(len(logs))
        for floor, other in zip(floors, self.near, strict=True):
            gaps = y.take(other, axis=1) - y
            squared_length = np.einsum("km,km->m", gaps, gaps)
            # What log f would gain along the link, if it kept its slope at the start or the end.
            at_start = np.einsum("km,km->m", slopes, gaps)
            at_end = np.einsum("km,km->m", slopes.take(other, axis=1), gaps)
            other_logs = logs[other]
            # log f curves down no faster than a lone kernel's, which bounds it from either end.
            middle = np.minimum(logs + at_start / 2, other_logs - at_end / 2) - squared_length / 8
            floor[:] = np.minimum(np.minimum(logs, other_logs), middle)

            rise = other_logs - logs
            # The cubic with these heights and slopes at its ends stays above its start.
            has_no_dip = (at_start > 0) & (at_start + at_end < 3 * rise)
            grade = rise / (np.sqrt(squared_length) + TINY)
            is_better = has_no_dip & (squared_length < _SHORT_LINK**2) & (grade > steepest)
            uphill = np.where(is_better, other, uphill)
            steepest = np.where(is_better, grade, steepest)
        return floors, uphill


def roots(parents: np.ndarray) -> np.ndarray:
    """Where each index ends, by going from parent to parent. A root is its own parent."""
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents
