"""Populations: the modes that stand clear of noise, and the rows that climb to them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import Bandwidth
from gpukde.data import cells, foreign, inputs, per_row, remote
from gpukde.data.sample import Sample
from gpukde.engine.field import Whitened, log_variance
from gpukde.estimators.kde import KDE
from gpukde.features.landscape import NEAR_ROWS, Landscape
from gpukde.features.modes import Basins
from gpukde.features.passes import passes
from gpukde.features.testing import check_alpha, rows_and_bandwidth
from gpukde.runtime.settings import Settings

#: A climb starts at most this many bandwidths beyond the modes. From a code such as -1e30, its
#: steps would be lost in rounding.
_FARTHEST = 1e4


@dataclass(frozen=True, eq=False)
class Populations:
    """The populations of a sample, largest first.

    Attributes
    ----------
    centers : ndarray of shape (k, d)
        Each one's highest mode.
    shares : ndarray of shape (k,)
    labels : ndarray of int, shape (n,)
        Each row's population; -1 if the row was omitted or has no weight. For a Dask
        collection it is a Dask array.
    kde : KDE
        The sample's estimate, with the bandwidth that was used.
    """

    centers: np.ndarray
    shares: np.ndarray
    labels: np.ndarray
    kde: KDE
    _modes: np.ndarray = field(repr=False)  # every mode, whitened
    _owners: np.ndarray = field(repr=False)  # the population of each
    #: The estimate that was climbed, if that is of the restored rows and not of the recorded ones.
    _restored: KDE | None = field(default=None, repr=False)

    def predict(self, P: ArrayLike) -> np.ndarray:
        """The population, shape (m,), that each of the points P, shape (m, d), climbs to."""
        sample = self.kde._sample
        points = inputs.points_for(P, sample)
        keep = inputs.finite_rows(points, "P", sample.settings.nan_policy, sample.names)
        where = slice(None) if keep is None else keep
        climbed = (self._restored or self.kde)._sample
        modes = _known_modes(climbed, self.kde.bandwidth_.H, self._modes, points[where])
        labels = np.full(len(points), -1)
        labels[where] = self._owners[modes]
        return foreign.converter(P)(labels)


def _known_modes(
    sample: Sample, H: np.ndarray, modes: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Which of the whitened modes each point climbs to. Any other goes with the nearest of them."""
    from scipy.spatial import KDTree

    basins = Basins(Landscape(sample, H, 0.0))
    basins.modes = modes
    basins.heights = np.zeros(len(modes))
    y = basins.landscape.space.into(points)
    y = np.clip(y, modes.min(axis=0) - _FARTHEST, modes.max(axis=0) + _FARTHEST)
    found = basins.label(y)
    return KDTree(modes).query(basins.modes)[1][found]


def find_populations(
    X: ArrayLike,
    *,
    alpha: float = 0.05,
    bandwidth: ArrayLike | Bandwidth | str = "auto",
    form: str | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    **settings: Any,
) -> Populations:
    """Split a sample into populations, each around a significant mode.

    A mode counts if it stands enough standard errors above the pass that joins it to a higher
    one. Each row belongs to the mode that it climbs to, or to the one across that mode's pass.

    Parameters
    ----------
    X : array_like of shape (n, d) or (n,)
    alpha : float
        At most about this share of samples from a unimodal density get a second population.
    bandwidth, form : optional
        As for `KDE`. A selector chooses for second derivatives.
    sample_weight, counts, **settings
        As for `significance`.

    Returns
    -------
    Populations
    """
    check_alpha(alpha)
    prepare = remote.prepare if foreign.is_dask(X) else Sample.prepare
    sample = prepare(X, sample_weight, counts, Settings(**settings))
    climbed, chosen = rows_and_bandwidth(sample, bandwidth, form)
    landscape = Landscape(climbed, chosen.H, NEAR_ROWS)
    basins = Basins(landscape)
    labels = basins.label(landscape.rows)
    tops = _tops(basins, labels, alpha)
    modes = basins.modes[: len(tops)]

    if isinstance(sample, remote.Remote):
        nearest = NearestLabel(landscape.space, landscape.rows, tops[labels])
        shares = np.sum(
            sample.each(lambda rows, w: np.bincount(nearest(rows), w, len(tops))), axis=0
        )
    else:
        if climbed is not sample:
            labels = _known_modes(climbed, chosen.H, modes, sample.rows)
        shares = np.bincount(tops, np.bincount(labels, sample.weights, len(tops)))
    shares = shares / shares.sum()
    order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    rank = np.zeros(len(tops), int)
    rank[order] = np.arange(len(order))
    if isinstance(sample, remote.Remote):
        every = per_row.labels(sample, lambda rows: rank[nearest(rows)])
    else:
        every = foreign.converter(X)(sample.per_given_row(rank[tops][labels], -1))
    return Populations(
        landscape.space.back(modes[order]),
        shares[order],
        every,
        KDE(chosen, **settings)._fit(sample),
        modes,
        rank[tops],
        None if climbed is sample else KDE(chosen, **settings)._fit(climbed),
    )


class NearestLabel:
    """Labels points as the nearest row that has climbed, which is far faster than climbing."""

    def __init__(self, space: Whitened, rows: np.ndarray, labels: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self.space, self.tree, self.labels = space, KDTree(rows, balanced_tree=False), labels

    def __call__(self, points: np.ndarray) -> np.ndarray:
        y = self.space.into(points)
        # Among very many points, those in one small cell can share a search.
        first, place = cells.distinct(np.floor(16 * y)) if len(y) > 1 << 20 else (slice(None),) * 2
        return self.labels[self.tree.query(y[first])[1]][place]


def _tops(basins: Basins, labels: np.ndarray, alpha: float) -> np.ndarray:
    """For each mode, the significant one that it belongs to."""
    from scipy.special import ndtri

    landscape, heights = basins.landscape, basins.heights
    tops = np.arange(len(heights))
    if len(tops) == 1:
        return tops
    points = landscape.space.back(basins.modes)
    # A peak is as precise as a Poisson count of this many rows, whose root has the variance 1/4.
    rows = np.exp(2 * heights - log_variance(landscape.sample, landscape.H, points, 0.0))
    # Noise gets a try at every peak, and on a line at every dip that could part it from another.
    tries = 2 * np.minimum(rows / 10, 1).sum()
    threshold = -ndtri(alpha / (2 * max(tries, 2) ** (2 if landscape.sample.d == 1 else 1)))

    def top(mode: int) -> int:
        while tops[mode] != mode:
            tops[mode] = tops[tops[mode]]
            mode = tops[mode]
        return mode

    for a, b, height in passes(basins, labels, 2 * rows > threshold**2 / 2):
        lower, higher = sorted([top(int(a)), top(int(b))], key=lambda mode: (heights[mode], mode))
        if np.sqrt(2 * rows[lower]) * -np.expm1(min(height - heights[lower], 0) / 2) < threshold:
            tops[lower] = higher
    return np.array([top(mode) for mode in range(len(tops))])
