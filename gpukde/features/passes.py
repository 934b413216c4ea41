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
_PATHS_AT_ONCE = 1 << 13
#: Between two populations, saddles are sought beside so many of the highest paths. The lower
#: ones decide no test, and move few rows.
_CHIEF = 16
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
        best = [_best_links(survey, part) for part in survey.parts()]
        self._ends, self.heights = map(np.concatenate, zip(*best, strict=True))
        self.pairs = survey.labels[self._ends]
        self._places = survey.points  # Each straight part's `_ends` are two of these.
        #: How far along that each path is lowest: NaN until it has been read.
        self._lowest = np.full(len(self.pairs), np.nan)
        self._is_final = np.zeros(len(self.pairs), bool)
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
        parting = np.flatnonzero(first != second)
        is_unread = np.isnan(self._lowest[parting]) & ~self._is_final[parting]
        chief = parting[could_count[self.pairs[parting]].all(axis=1)]
        chief = chief[_highest(np.sort(owners[self.pairs[chief]]), self.heights[chief], _CHIEF)]
        in_doubt = chief[~self._is_final[chief]]
        on_border = np.union1d(leaders, self.pairs[in_doubt])
        if len(unread := parting[is_unread]):
            for part in threads.slices(len(unread), 1 + len(unread) // _PATHS_AT_ONCE):
                self._read(unread[part])
        elif len(unlinked := leaders[~self._is_linked[leaders]]):
            self._link(unlinked)
        elif len(rough := on_border[(could_count & ~self._is_settled)[on_border]]):
            # A climb can stall on a narrow ridge. Its true top may turn out to be another mode.
            self._survey.settle(rough)
            self._is_settled[rough] = True
            self._link(rough)
        elif len(in_doubt):
            self._add_saddles(in_doubt)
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
        starts, ends = self._places[self._ends[chosen].T]
        is_long = np.linalg.norm(ends - starts, axis=1) > _LONGEST_READ
        self._is_final[chosen[is_long]] = True
        chosen = chosen[~is_long]
        steps = np.linspace(0, 1, _POINTS)
        path = self._along(np.repeat(chosen, _POINTS), np.tile(steps, len(chosen)))
        logs = self._survey.landscape.rough(path).log.reshape(-1, _POINTS)
        self.heights[chosen] = logs.min(axis=1)
        self._lowest[chosen] = steps[logs.argmin(axis=1)]

    def _along(self, chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The positions at these shares of the way along these straight paths."""
        starts, ends = self._places[self._ends[chosen].T]
        return starts + shares[:, None] * (ends - starts)

    def _add_saddles(self, chosen: np.ndarray) -> None:
        """Add the saddle beside each of these straight paths, which is higher."""
        self._is_final[chosen] = True
        landscape = self._survey.landscape
        lowest = self._along(chosen, self._lowest[chosen])
        saddles, converged = landscape.settle(lowest, upward_curvatures=1)
        saddles = saddles[converged]
        heights, _, bends = landscape.fine(saddles)
        uphill = _OFF_SADDLE * np.linalg.eigh(bends)[1][:, :, -1]
        sides = self._survey.climb(np.concatenate([saddles + uphill, saddles - uphill]))
        self._add(sides.reshape(2, -1).T, heights, is_final=True)

    def _add(self, pairs: np.ndarray, heights: np.ndarray, *, is_final: bool) -> None:
        """Add paths that end on the modes themselves."""
        ends = len(self._places) + np.arange(pairs.size).reshape(-1, 2)
        self._places = np.concatenate([self._places, self._survey.modes[pairs.ravel()]])
        self._ends = np.concatenate([self._ends, ends])
        self.pairs = np.concatenate([self.pairs, pairs])
        self.heights = np.concatenate([self.heights, heights])
        self._lowest = np.concatenate([self._lowest, np.full(len(pairs), np.nan)])
        self._is_final = np.concatenate([self._is_final, np.full(len(pairs), is_final)])


def _best_links(survey: Survey, part: slice) -> tuple[np.ndarray, np.ndarray]:
    """Of these points' links between each two basins, the highest's ends, (k, 2), and floor."""
    labels = survey.labels
    near = survey.near[:, part]
    crosses = labels[near] != labels[part]
    ends = np.array([part.start + crosses.nonzero()[1], near[crosses]])
    floors = survey.floors(*ends)
    if not len(floors):
        return ends.T, floors
    sides = labels[ends]
    best, pair = cells.distinct(np.array([sides.min(axis=0), sides.max(axis=0)], float).T)
    highest = floors[best]
    np.maximum.at(highest, pair, floors)
    highest_links = np.flatnonzero(floors == highest[pair])
    best[pair[highest_links]] = highest_links
    return ends.T[best], highest


def _highest(pairs: np.ndarray, heights: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` highest entries for each pair."""
    order = np.lexsort([-heights, *pairs.T])
    surplus = np.zeros(len(order), bool)
    surplus[count:] = (pairs[order[count:]] == pairs[order[:-count]]).all(axis=1)
    return order[~surplus]
