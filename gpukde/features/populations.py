"""Populations: the modes that stand clear of noise, and the rows that climb to them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import Bandwidth
from gpukde.data import cells
from gpukde.data.points import evaluated
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.data.whitened import Whitened
from gpukde.estimators.kde import KDE
from gpukde.features.cover import Cover, RowLabels
from gpukde.features.gaps import Gaps
from gpukde.features.landscape import NEAR_ROWS, Landscape
from gpukde.features.modes import Basins, ranks
from gpukde.features.passes import Passes
from gpukde.features.survey import Survey, roots
from gpukde.features.testing import check_alpha, rows_and_bandwidth
from gpukde.features.tree.leaves import Leaves
from gpukde.runtime.settings import Settings

#: In more columns, the kernel that the rows can support is wider than the gaps between groups.
_MOST_CLIMBED_COLUMNS = 3
#: A climb starts at most this many bandwidths beyond the modes. From a code such as -1e30, its
#: steps would be lost in rounding.
_FARTHEST = 1e4
#: A peak of fewer rows than this has a poor chance of passing for a population by luck.
_FULL_PEAK = 10
#: Among so many points, those in one cell of this side, in bandwidths, share a search.
_MANY_POINTS = 1 << 20
_SHARED_CELL = 1 / 16


@dataclass(frozen=True, eq=False)
class Populations:
    """The populations of a sample, largest first.

    Attributes
    ----------
    centers : ndarray of shape (k, d)
        Each one's highest mode, or for the leaves of a tree its medians.
    shares : ndarray of shape (k,)
    labels : ndarray of int, shape (n,)
        Each row's population; -1 if the row was omitted or has no weight. It is the same kind
        of array as the sample.
    kde : KDE
        The sample's estimate, with the bandwidth that was used. A tree uses none, and then it
        has the normal rule's.
    """

    centers: np.ndarray
    shares: np.ndarray
    labels: np.ndarray
    kde: KDE
    _leaves: Leaves | None = field(default=None, repr=False)  # if a tree found them
    _modes: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)  # whitened
    _owners: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)  # of each mode
    #: The estimate that was climbed, if that is of the restored rows and not of the recorded ones.
    _restored: KDE | None = field(default=None, repr=False)
    _gaps: Gaps = field(default=Gaps(), repr=False)  # that were closed before whitening

    def predict(self, P: ArrayLike) -> np.ndarray:
        """The population, shape (m,), that each of the points P, shape (m, d), belongs to."""
        if self._leaves:
            return self._leaves.predict(P)
        return evaluated(self._climb, P, self.kde.estimate_.centres, missing=-1, takes_gpu=False)

    def _climb(self, points: np.ndarray) -> np.ndarray:
        climbed = (self._restored or self.kde).estimate_
        reached = _known_modes(climbed.centres, climbed.H, self._gaps, self._modes, points)
        return self._owners[reached]


def _known_modes(
    sample: Sample, H: np.ndarray, gaps: Gaps, modes: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Which of the whitened modes each point climbs to. Any other goes with the nearest of them."""
    from scipy.spatial import KDTree

    # The points may lie far down a tail, as the rows of a pile do.
    landscape = Landscape(sample, H, least=0.0, hessians="rough", gaps=gaps)
    basins = Basins(landscape)
    basins.modes = modes
    basins.heights = np.zeros(len(modes))
    y = landscape.into(points)
    y = np.clip(y, modes.min(axis=0) - _FARTHEST, modes.max(axis=0) + _FARTHEST)
    reached = basins.label(y)
    return KDTree(modes).query(basins.modes)[1][reached]


def uses_tree(d: int, bandwidth: Any, serial: bool) -> bool:
    """Whether `find_populations` grows a tree, and does not climb one density."""
    is_default = isinstance(bandwidth, str) and bandwidth == "auto"
    # A tree's tests take the rows to be independent.
    return d > _MOST_CLIMBED_COLUMNS and is_default and not serial


def find_populations(
    X: ArrayLike,
    *,
    alpha: float = 0.05,
    bandwidth: ArrayLike | Bandwidth | str = "auto",
    form: str | None = None,
    zeros: ArrayLike | None = None,
    serial: bool = False,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    **settings: Any,
) -> Populations:
    """Split a sample into populations, each around a significant mode.

    A mode counts if it stands enough standard errors above the pass that joins it to a higher
    one. Each row belongs to the mode that it climbs to, or to the one across that mode's pass.

    Above three columns one density would merge distinct groups. There, unless a `bandwidth` is
    given or the rows are `serial`, the populations are the leaves of a `gating_tree` that may also
    split on the leading principal components.

    Parameters
    ----------
    X : array_like of shape (n, d) or (n,)
    alpha : float
        At most about this share of samples from a unimodal density get a second population.
    bandwidth, form : optional
        As for `KDE`. A selector chooses for second derivatives.
    zeros : array_like of shape (d,), optional
        As for `gating_tree`, if one is grown.
    serial, sample_weight, counts, **settings
        As for `significance`.

    Returns
    -------
    Populations
    """
    check_alpha(alpha)
    sample = prepare(X, sample_weight, counts, Settings(**settings))
    if uses_tree(sample.d, bandwidth, serial):
        kde = KDE("normal", form=form, **settings).fit(sample)
        leaves = Leaves.of(sample, alpha, zeros)
        return Populations(leaves.medians, leaves.tree.shares, leaves.tree.labels, kde, leaves)
    climbed, chosen = rows_and_bandwidth(sample, bandwidth, form, serial)
    landscape = Landscape(climbed, chosen.H, NEAR_ROWS, hessians="rough")
    survey = Survey(landscape)
    owners = _significant_owners(survey, alpha)
    if climbed is sample:
        row_labels = RowLabels(landscape.cover, survey.owners_of_rows(owners))
    else:
        row_labels = _recorded_labels(sample, survey, owners)
    modes, basins = survey.every_mode()
    weights = row_labels.weights(len(modes))
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    numbers = ranks(order, len(modes))
    finely = Landscape(climbed, chosen.H, NEAR_ROWS, hessians="few", gaps=landscape.gaps)
    centres = finely.settle(landscape.settle(modes[order], 0)[0], upward_curvatures=0)[0]
    return Populations(
        centers=landscape.back(centres),
        shares=weights[order] / weights.sum(),
        labels=row_labels.per_row(numbers),
        kde=KDE(chosen, **settings).fit(sample),
        _modes=modes,
        _owners=numbers[owners[basins]],
        _restored=None if climbed is sample else KDE(chosen, **settings).fit(climbed),
        _gaps=landscape.gaps,
    )


def _recorded_labels(sample: Sample, survey: Survey, owners: np.ndarray) -> RowLabels:
    """The owner of each of the recorded rows, when it is the restored ones that were surveyed."""
    surveyed = survey.landscape
    cover = Cover(sample, surveyed.H)
    labels = survey.plain_owners(owners, surveyed.into(cover.rows))
    in_doubt = np.flatnonzero(labels < 0)
    modes, basins = survey.every_mode()
    reached = _known_modes(surveyed.sample, surveyed.H, surveyed.gaps, modes, cover.rows[in_doubt])
    labels[in_doubt] = owners[basins[reached]]
    return RowLabels(cover, labels)


class NearestLabel:
    """Labels points as the nearest of some whitened rows, which is far faster than climbing."""

    def __init__(self, space: Whitened, rows: np.ndarray, labels: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self.space = space
        self.tree = KDTree(rows, balanced_tree=False)
        self.labels = labels

    def __call__(self, points: np.ndarray) -> np.ndarray:
        y = self.space.into(points)
        if len(y) <= _MANY_POINTS:
            return self.labels[self.tree.query(y)[1]]
        first, cell = cells.distinct(np.floor(y / _SHARED_CELL))
        return self.labels[self.tree.query(y[first])[1]][cell]


def _significant_owners(survey: Survey, alpha: float) -> np.ndarray:
    """For each of the survey's modes, the significant one that it belongs to."""
    from scipy.special import ndtri

    landscape = survey.landscape
    if len(survey.modes) == 1:
        return np.zeros(1, int)
    # A peak is as precise as a Poisson count of this many rows, whose root has the variance 1/4.
    log_counts_per_density = survey.heights - landscape.log_variance(survey.modes)
    counts = np.exp(survey.heights + log_counts_per_density)
    # Noise gets a try at every peak, and on a line at every dip that could part it from another.
    tries = max(2 * np.minimum(counts / _FULL_PEAK, 1).sum(), 2)
    threshold = -ndtri(alpha / (2 * tries ** (2 if landscape.sample.d == 1 else 1)))
    # Even above an empty pass, a mode needs twice this count. The margin keeps borderline ones.
    could_count = 2 * counts > threshold**2 / 2

    # A pass is at least as high as it is known to be, so it matters only where it parts owners.
    passes = Passes(survey)
    while True:
        heights = survey.heights
        # Down to this level, the root of a peak's count falls by `threshold` standard errors.
        drop = threshold / np.sqrt(2 * np.exp(heights + log_counts_per_density))
        with np.errstate(divide="ignore"):
            clear = heights + 2 * np.log(np.maximum(1 - drop, 0))
        owners = merged(passes.pairs, passes.heights, heights, clear)
        if not passes.refine(owners, could_count):
            return owners


def merged(
    pairs: np.ndarray, pass_heights: np.ndarray, heights: np.ndarray, clear: np.ndarray
) -> np.ndarray:
    """Each mode's owner, given the passes between `pairs` of them.

    Going down from the highest pass, the lower of the two peaks that each one joins is given to
    the higher, unless the pass is no higher than that peak's `clear`. No higher pass can affect a
    peak before its own highest, so all the peaks take that step together.
    """
    order = np.argsort(heights, kind="stable")
    rank = ranks(order, len(order))
    clear = clear[order]
    owners = np.arange(len(order))
    first, second = rank[pairs.T]
    while len(first):
        lower = np.minimum(first, second)
        higher = np.maximum(first, second)
        highest = np.full(len(owners), -np.inf)
        np.maximum.at(highest, lower, pass_heights)
        np.maximum.at(highest, higher, pass_heights)
        can_join = pass_heights > clear[lower]
        joins = np.flatnonzero(can_join & (pass_heights == highest[lower]))
        owners[lower[joins]] = higher[joins]
        owners = roots(owners)
        first = owners[lower]
        second = owners[higher]
        left = np.flatnonzero((first != second) & (highest > clear)[lower])
        first, second, pass_heights = (each[left] for each in (first, second, pass_heights))
    return order[owners[rank]]
