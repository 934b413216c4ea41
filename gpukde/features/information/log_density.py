"""A sample's log density, estimated in the coordinates in which it is smoother.

Skew, heavy tails and edges bias a kernel estimate, and more so in more columns. In normal scores
they are gone, and the change of coordinates needs only each column's own density. But scores close
the gaps between clusters into sharp corners. So the one that a normal mixture fits better is used.
"""

import math

import numpy as np

from gpukde.data.sample import Sample
from gpukde.features.information.guide import guide_for
from gpukde.features.information.ladder import log_densities

#: Scores are used unless the mixture fits the rows themselves this much better, in nats a row.
_MARGIN = 0.0


class LogDensities:
    """Of a sample with no ties, at the rows of another, or at its own with each left out."""

    def __init__(self, sample: Sample, other: Sample | None = None) -> None:
        self.sample = sample
        self.other = other
        self._of_column: dict[int, np.ndarray] = {}

    def of(self, columns: list[int]) -> np.ndarray:
        """The joint log density of these columns, (m,)."""
        if len(columns) == 1:
            return self._column(columns[0])
        sample = self.sample.projected(columns)
        points = None if self.other is None else self.other.rows[:, columns]
        scores = sample.with_rows(_scores(sample, sample.rows), sample.weights)
        guide = guide_for(sample)
        guide_of_scores = guide_for(scores)

        own = self if self.other is None else LogDensities(self.sample)
        in_scores = guide_of_scores.logpdf(scores.rows) + own.log_stretch(columns, scores.rows)
        shares = (self.other or sample).shares
        if sample.shares @ (guide.logpdf(sample.rows) - in_scores) > _MARGIN:
            return log_densities(sample, guide, points, shares)
        moved = None if points is None else _scores(sample, points)
        logs = log_densities(scores, guide_of_scores, moved, shares)
        return logs + self.log_stretch(columns, scores.rows if moved is None else moved)

    def log_stretch(self, columns: list[int], scores: np.ndarray) -> np.ndarray:
        """The log of the Jacobian of the change to scores, at the points that have these: (m,)."""
        log_normal = -(scores**2 + math.log(2 * math.pi)).sum(axis=1) / 2
        return sum(map(self._column, columns)) - log_normal

    def _column(self, k: int) -> np.ndarray:
        if k not in self._of_column:
            column = self.sample.projected([k])
            points = None if self.other is None else self.other.rows[:, [k]]
            shares = (self.other or column).shares
            self._of_column[k] = log_densities(column, guide_for(column), points, shares)
        return self._of_column[k]


def _scores(sample: Sample, points: np.ndarray) -> np.ndarray:
    """For each coordinate, the normal quantile of the sample's share below it: (m, d)."""
    from scipy.special import ndtri

    scores = np.empty(points.shape)
    for k, values in enumerate(sample.rows.T):
        order = np.argsort(values)
        shares = sample.shares[order]
        edge = 0.5 / sample.n
        quantiles = ndtri(np.clip(np.cumsum(shares) - shares / 2, edge, 1 - edge))
        if points is sample.rows:
            scores[order, k] = quantiles
        else:
            scores[:, k] = np.interp(points[:, k], values[order], quantiles)
    return scores
