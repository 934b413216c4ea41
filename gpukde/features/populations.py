"""Populations: the modes that stand clear of noise, and the rows that climb to them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import Bandwidth
from gpukde.data import cells
from gpukde.data.points import evaluated
from gpukde.data.preparing import prepare
from gpukde.data.whitened import Whitened
from gpukde.estimators.kde import KDE
from gpukde.features.cover import Cover, RowLabels
from gpukde.features.gaps import Gaps
from gpukde.features.landscape import NEAR_ROWS, Landscape
from gpukde.features.modes import Basins, ranks
from gpukde.features.passes import Passes, straight_passes, with_saddles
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
        landscape = Landscape(climbed.centres, climbed.H, least=0.0, gaps=self._gaps)
        return self._owners[_known_modes(landscape, self._modes, points)]


def _known_modes(landscape: Landscape, modes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Which of the whitened modes each point climbs to. Any other goes with the nearest of them."""
    from scipy.spatial import KDTree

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
    landscape = Landscape(climbed, chosen.H, NEAR_ROWS)
    basins = Basins(landscape)
    labels = basins.label(landscape.rows)
    owners = _significant_owners(basins, labels, alpha)
    modes = basins.modes[: len(owners)]  # Looking for passes may have added more.

    if climbed is sample:
        cover = landscape.cover
    else:
        # The recorded rows are the ones to label. Those of a pile may lie far down a tail.
        cover = Cover(sample, chosen.H)
        with_tails = Landscape(climbed, chosen.H, least=0.0, gaps=landscape.gaps)
        labels = _known_modes(with_tails, modes, cover.rows)
    row_labels = RowLabels(cover, owners[labels])
    weights = row_labels.weights(len(modes))
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    numbers = ranks(order, len(modes))
    return Populations(
        centers=landscape.back(modes[order]),
        shares=weights[order] / weights.sum(),
        labels=row_labels.per_row(numbers),
        kde=KDE(chosen, **settings).fit(sample),
        _modes=modes,
        _owners=numbers[owners],
        _restored=None if climbed is sample else KDE(chosen, **settings).fit(climbed),
        _gaps=landscape.gaps,
    )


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


def _significant_owners(basins: Basins, labels: np.ndarray, alpha: float) -> np.ndarray:
    """For each mode, the significant one that it belongs to.

    Going down from the highest pass, the lower of the two peaks that each one joins is given to
    the higher, unless it stands significantly above that pass.
    """
    from scipy.special import ndtri

    landscape = basins.landscape
    heights = basins.heights
    if len(heights) == 1:
        return np.zeros(1, int)
    # A peak is as precise as a Poisson count of this many rows, whose root has the variance 1/4.
    counts = np.exp(2 * heights - landscape.log_variance(basins.modes))
    # Noise gets a try at every peak, and on a line at every dip that could part it from another.
    tries = max(2 * np.minimum(counts / _FULL_PEAK, 1).sum(), 2)
    threshold = -ndtri(alpha / (2 * tries ** (2 if landscape.sample.d == 1 else 1)))
    # Even above an empty pass, a mode needs twice this count. The margin keeps borderline ones.
    could_count = 2 * counts > threshold**2 / 2

    passes = straight_passes(basins, labels, could_count)
    owners = _merged(passes, heights, counts, threshold)
    # A saddle is higher than the straight path, so it matters only where that parts populations.
    first, second = owners[passes.pairs].T
    is_in_doubt = (first != second) & could_count[passes.pairs].all(axis=1)
    if not is_in_doubt.any():
        return owners
    return _merged(with_saddles(basins, passes, is_in_doubt), heights, counts, threshold)


def _merged(
    passes: Passes, heights: np.ndarray, counts: np.ndarray, threshold: float
) -> np.ndarray:
    """Each mode's owner, from the modes' log densities and the counts that they are worth."""
    owners = list(range(len(heights)))
    ranked = [(height, mode) for mode, height in enumerate(heights.tolist())]

    def owner(mode: int) -> int:
        while owners[mode] != mode:
            owners[mode] = owners[owners[mode]]
            mode = owners[mode]
        return mode

    order = np.argsort(-passes.heights, kind="stable")
    for (a, b), pass_height in zip(
        passes.pairs[order].tolist(), passes.heights[order].tolist(), strict=True
    ):
        (height, lower), (_, higher) = sorted([ranked[owner(a)], ranked[owner(b)]])
        # The root of the peak's count less that of the pass's, in standard errors.
        drop = -math.expm1(min(pass_height - height, 0) / 2)
        if math.sqrt(2 * counts[lower]) * drop < threshold:
            owners[lower] = higher
    return np.array([owner(mode) for mode in range(len(owners))])
