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
#: A border is in place when no more than this share of the points on it have yet to climb.
_AT_REST = 0.02
#: This bounds the memory, as a sparse tail has a point for every row.
_POINTS_AT_ONCE = 1 << 14


class Survey:
    """The mean of the rows in each cell, and the basin that each of these points lies in.

    Attributes
    ----------
    points : ndarray of shape (m, d)
    near : ndarray of int, shape (links, m)
        Each point's neighbours.
    modes, heights : ndarrays of shape (k, d) and (k,)
        The top of each basin, and its log density.
    labels : ndarray of int, shape (m,)
        Each point's basin. Near a border, that may be the one across it.
    """

    def __init__(self, landscape: Landscape) -> None:
        from scipy.spatial import KDTree

        self.landscape = landscape
        self.points, self._cell_of_row = _means_of_cells(landscape.rows)
        self._logs, slopes, _ = landscape.rough(self.points)
        self._slopes = slopes.T
        self._tree = KDTree(self.points, balanced_tree=False, compact_nodes=False)
        self.near = self._neighbours()
        uphill = np.concatenate([self._uphill(part) for part in self.parts()])

        self._has_climbed = uphill == np.arange(len(uphill))
        top = np.flatnonzero(self._has_climbed)
        self._basins = Basins(landscape)
        labels = np.zeros(len(uphill), int)
        labels[top] = self._basins.label_roughly(self.points[top], self._logs[top], slopes[top])
        self.labels = labels[roots(uphill)]
        self.modes = self._basins.modes
        self.heights = self._basins.heights

    def parts(self) -> list[slice]:
        """Runs of points that lie together, and whose links take little memory."""
        return threads.slices(len(self.points), 1 + len(self.points) // _POINTS_AT_ONCE)

    def floors(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """A log density that the straight path between each two of these points stays above."""
        squared_lengths, at_start, at_end = self._along(first, second)
        start, end = self._logs[first], self._logs[second]
        # log f curves down no faster than a lone kernel's, which bounds it from either end.
        middle = np.minimum(start + at_start / 2, end - at_end / 2) - squared_lengths / 8
        return np.minimum(np.minimum(start, end), middle)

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
        is_shared = np.bincount(self._cell_of_row) > 1  # A lone row is its cell's point.
        in_doubt = np.flatnonzero((is_on_border & is_shared)[self._cell_of_row])
        y = self.landscape.into(self.landscape.cover.rows[in_doubt])
        found[in_doubt] = owners[self.climb(y)]
        return found

    def plain_owners(self, owners: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The same for any positions, but -1 on a border and in cells that have no rows."""
        by_cell, is_on_border = self._owners_of_cells(owners)
        first, place = cells.distinct(np.floor(np.concatenate([self.points, y]) / _CELL))
        table = np.full(len(first), -1)
        table[place[: len(by_cell)]] = np.where(is_on_border, -1, by_cell)
        return table[place[len(by_cell) :]]

    def _owners_of_cells(self, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's owner, and whether a neighbour has another."""
        found = owners[self.labels]
        has_climbed = self._has_climbed.copy()
        # Links lead only roughly uphill, so a border moves as the points on it climb.
        while True:
            is_on_border = self._on_border(found)
            in_doubt = np.flatnonzero(is_on_border & ~has_climbed)
            if len(in_doubt) <= _AT_REST * is_on_border.sum():
                return found, is_on_border
            found[in_doubt] = owners[self.climb(self.points[in_doubt])]
            has_climbed[in_doubt] = True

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
        near = np.empty((links, m), np.int32)
        for part in self.parts():
            found = threads.nearest(self._tree, self.points[part], 1 + links, n_jobs, _LINK_SLACK)
            near[:, part] = found[1][:, 1:].T  # The nearest is the point itself.
        return near

    def _uphill(self, part: slice) -> np.ndarray:
        """For each of these points, its steepest neighbour that is plainly uphill, or itself."""
        own = np.arange(part.start, part.stop)
        near = self.near[:, part]
        squared_lengths, at_start, at_end = self._along(own[None], near)
        rises = self._logs[near] - self._logs[own]
        # The cubic with these heights and slopes at its ends stays above its start.
        has_no_dip = (at_start > 0) & (at_start + at_end < 3 * rises)
        is_plain = has_no_dip & (squared_lengths < _SHORT_LINK**2)
        grades = is_plain * rises / (np.sqrt(squared_lengths) + TINY)
        # The point itself comes first, with a grade of 0.
        steepest = np.vstack([np.zeros(len(own)), grades]).argmax(axis=0)
        return np.vstack([own, near])[steepest, own - part.start]

    def _along(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each link's squared length, and what log f would gain at the slope of either end."""
        found = np.zeros((3, *second.shape))
        for y, slope in zip(self.points.T, self._slopes, strict=True):
            gap = y[second] - y[first]
            found[0] += gap * gap
            found[1] += gap * slope[first]
            found[2] += gap * slope[second]
        return found


def _means_of_cells(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the rows in each cell, (m, d), and each row's cell."""
    in_cells = rows / _CELL
    cell = cells.distinct(np.floor(in_cells, out=in_cells))[1]
    sizes = np.bincount(cell)
    return np.array([np.bincount(cell, axis) / sizes for axis in rows.T]).T, cell


def roots(parents: np.ndarray) -> np.ndarray:
    """Where each index ends, by going from parent to parent. A root is its own parent."""
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents
