"""How high a path from one mode to another can stay."""

import numpy as np

from gpukde.backends import threads
from gpukde.data import cells
from gpukde.features.survey import Survey

#: A mode that no pass has given to another is linked to so many of the nearest. So many more are
#: searched for one that is higher.
_LINKED_MODES = 8
_NEAR_MODES = 64
#: The points at which a straight path is read. On a longer one they could step over a valley.
_POINTS = 9
_LONGEST_READ = 8.0
#: This bounds the memory, as a sparse tail has a basin for nearly every row.
_PATHS_AT_ONCE = 1 << 15
#: Climbs from this many bandwidths to each side of a saddle tell which modes it joins.
_OFF_SADDLE = 0.1


class Passes:
    """Paths between the basins that touch. Each is known only roughly until it is asked about.

    Climbing from either end only rises, so a path's lowest point is on its straight part.

    Attributes
    ----------
    pairs : ndarray of int, shape (k, 2)
        The basins that each path joins.
    heights : ndarray of shape (k,)
        A log density that it stays above.
    """

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        links, self.heights = _best_links(survey)
        self.pairs = survey.labels[links]
        self._ends = survey.points[links]  # (k, 2, d): of each straight part
        #: Where each path is lowest: NaN until it has been read.
        self._lowest = np.full_like(self._ends[:, 0], np.nan)
        self._is_final = np.zeros(len(links), bool)
        self._is_linked = np.zeros(len(survey.modes), bool)
        self._is_settled = np.zeros(len(survey.modes), bool)

    def refine(self, owners: np.ndarray, could_count: np.ndarray) -> bool:
        """Learn more of what parts these owners, cheapest first. False if there is no more.

        Saddles are sought only between two modes that `could_count`.
        """
        leaders = np.flatnonzero(owners == np.arange(len(owners)))
        if len(leaders) == 1:
            return False
        first, second = owners[self.pairs].T
        in_doubt = np.flatnonzero((first != second) & ~self._is_final)
        on_border = np.union1d(leaders, self.pairs[in_doubt])
        if len(unread := in_doubt[np.isnan(self._lowest[in_doubt, 0])]):
            for part in threads.slices(len(unread), 1 + len(unread) // _PATHS_AT_ONCE):
                self._read(unread[part])
        elif len(unlinked := leaders[~self._is_linked[leaders]]):
            self._link(unlinked)
        elif len(rough := on_border[(could_count & ~self._is_settled)[on_border]]):
            # A climb can stall on a narrow ridge. Its true top may turn out to be another mode.
            self._survey.settle(rough)
            self._is_settled[rough] = True
            self._link(rough)
        elif len(wanted := in_doubt[could_count[self.pairs[in_doubt]].all(axis=1)]):
            self._add_saddles(wanted)
        else:
            return False
        return True

    def _link(self, chosen: np.ndarray) -> None:
        """Add paths from these modes to their nearest, and to a higher one, across any gap."""
        from scipy.spatial import KDTree

        self._is_linked[chosen] = True
        modes = self._survey.modes
        heights = self._survey.heights
        rank = np.argsort(np.argsort(heights, kind="stable"))
        tree = KDTree(modes, balanced_tree=False, compact_nodes=False)
        near = tree.query(modes[chosen], min(len(modes), _NEAR_MODES))[1]
        is_higher = rank[near] > rank[chosen, None]
        nearest_higher = near[np.arange(len(chosen)), is_higher.argmax(axis=1)]
        higher = np.where(is_higher.any(axis=1), nearest_higher, rank.argmax())
        others = np.column_stack([near[:, 1 : 1 + _LINKED_MODES], higher])
        pairs = np.column_stack([np.repeat(chosen, others.shape[1]), others.ravel()])
        pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
        # From a mode, log f falls no faster than a lone kernel's.
        squared_lengths = ((modes[pairs[:, 0]] - modes[pairs[:, 1]]) ** 2).sum(axis=1)
        self._add(pairs, heights[pairs].min(axis=1) - squared_lengths / 8, is_final=False)

    def _read(self, chosen: np.ndarray) -> None:
        """Find how low these straight paths really go."""
        starts = self._ends[chosen, 0]
        gaps = self._ends[chosen, 1] - starts
        is_long = np.linalg.norm(gaps, axis=1) > _LONGEST_READ
        self._is_final[chosen[is_long]] = True
        chosen, starts, gaps = (each[~is_long] for each in (chosen, starts, gaps))
        steps = np.linspace(0, 1, _POINTS)[:, None]
        path = starts[:, None] + steps * gaps[:, None]
        logs = self._survey.landscape.rough(path.reshape(-1, path.shape[2])).log
        logs = logs.reshape(-1, _POINTS)
        self.heights[chosen] = logs.min(axis=1)
        self._lowest[chosen] = starts + steps[logs.argmin(axis=1)] * gaps

    def _add_saddles(self, chosen: np.ndarray) -> None:
        """Add the saddle beside each of these straight paths, which is higher."""
        self._is_final[chosen] = True
        landscape = self._survey.landscape
        saddles, converged = landscape.settle(self._lowest[chosen], upward_curvatures=1)
        saddles = saddles[converged]
        heights, _, bends = landscape.fine(saddles)
        uphill = _OFF_SADDLE * np.linalg.eigh(bends)[1][:, :, -1]
        sides = self._survey.climb(np.concatenate([saddles + uphill, saddles - uphill]))
        self._add(sides.reshape(2, -1).T, heights, is_final=True)

    def _add(self, pairs: np.ndarray, heights: np.ndarray, *, is_final: bool) -> None:
        """Add paths that end on the modes themselves."""
        unread = np.full((len(pairs), self._lowest.shape[1]), np.nan)
        self.pairs = np.concatenate([self.pairs, pairs])
        self.heights = np.concatenate([self.heights, heights])
        self._ends = np.concatenate([self._ends, self._survey.modes[pairs]])
        self._lowest = np.concatenate([self._lowest, unread])
        self._is_final = np.concatenate([self._is_final, np.full(len(pairs), is_final)])


def _best_links(survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """For each two basins that touch, the ends, (k, 2), and the floor of their highest link."""
    labels = survey.labels
    links = np.flatnonzero(labels[survey.near] != labels)
    ends = np.array([links % len(labels), survey.near.ravel()[links]])
    floors = survey.floors.ravel()[links]
    if not len(links):
        return ends.T, floors
    sides = labels[ends]
    best, pair = cells.distinct(np.array([sides.min(axis=0), sides.max(axis=0)], float).T)
    highest = floors[best]
    np.maximum.at(highest, pair, floors)
    highest_links = np.flatnonzero(floors == highest[pair])
    best[pair[highest_links]] = highest_links
    return ends.T[best], highest
