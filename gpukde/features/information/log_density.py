"""A sample's log density, estimated in the coordinates in which it is smoother.

Skew, heavy tails and edges bias a kernel estimate, and more so in more columns. In normal scores
they are gone, and the change of coordinates needs only each column's own density. But scores close
the gaps between clusters into sharp corners. So the one that a normal mixture fits better is used.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from gpukde.data.sample import Sample
from gpukde.features.information.guide import Guide, guide_for
from gpukde.features.information.ladder import log_densities

#: A share is held this far from 0 and 1, where a very light row would put it.
_LEAST_SHARE = 1e-12


class LogDensities:
    """Of a sample with no ties, at the rows of another, or at its own with each left out."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        # Joint densities need the columns' own, and so may their callers.
        self._column = cache(self._of_column)
        self._guided = cache(self._with_guide)

    def of(self, columns: Sequence[int], other: Sample | None = None) -> np.ndarray:
        """The joint log density of these columns, (2, m), as `log_densities` gives it."""
        if len(columns) == 1:
            return self._column(columns[0], other)
        sample, guide = self._guided(tuple(columns), in_scores=False)
        scores, guide_of_scores = self._guided(tuple(columns), in_scores=True)
        points = None if other is None else other.rows[:, columns]
        shares = (other or sample).shares
        by_scores = guide_of_scores.logpdf(scores.rows) + self._log_stretch(columns, scores.rows)[0]
        if sample.shares @ (guide.logpdf(sample.rows) - by_scores) > 0:
            return log_densities(sample, guide, points, shares)
        moved = None if points is None else _scores(sample, points)
        stretch = self._log_stretch(columns, scores.rows if moved is None else moved, other)
        return log_densities(scores, guide_of_scores, moved, shares) + stretch

    def _log_stretch(
        self, columns: Sequence[int], scores: np.ndarray, other: Sample | None = None
    ) -> np.ndarray:
        """The log of the Jacobian of the change to scores, at the rows that have these: (2, m)."""
        log_normal = -(scores**2 + math.log(2 * math.pi)).sum(axis=1) / 2
        return sum(self._column(k, other) for k in columns) - log_normal

    def _of_column(self, k: int, other: Sample | None) -> np.ndarray:
        column, guide = self._guided((k,), in_scores=False)
        points = None if other is None else other.rows[:, [k]]
        return log_densities(column, guide, points, (other or column).shares)

    def _with_guide(self, columns: tuple[int, ...], in_scores: bool) -> tuple[Sample, Guide]:
        sample = self.sample.projected(list(columns))
        if in_scores:
            sample = sample.with_rows(_scores(sample, sample.rows), sample.weights)
        return sample, guide_for(sample)


def _scores(sample: Sample, points: np.ndarray) -> np.ndarray:
    """For each coordinate, the normal quantile of the sample's share below it: (m, d).

    The shares get the random spacings of an independent sample, which the ladder counts on.
    """
    from scipy.special import ndtri

    random = np.random.default_rng(0)
    scores = np.empty(points.shape)
    for k, values in enumerate(sample.rows.T):
        order = np.argsort(values)
        shares = sample.shares[order]
        spacings = (np.r_[shares[0], shares] + np.r_[shares, shares[-1]]) / 2
        below = np.cumsum(spacings * random.exponential(size=len(spacings)))
        quantiles = ndtri(np.clip(below[:-1] / below[-1], _LEAST_SHARE, 1 - _LEAST_SHARE))
        if points is sample.rows:
            scores[order, k] = quantiles
        else:
            scores[:, k] = np.interp(points[:, k], values[order], quantiles)
    return scores
