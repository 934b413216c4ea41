"""Log densities from the size of the ball that holds a given number of other rows.

Each comes for two numbers, (2, m). The second is `FEWER` times less, so it has more noise and less
bias. A point that is one of the rows is left out of its own ball.
"""

import math
from typing import Any

import numpy as np

from gpukde.data.sample import Sample
from gpukde.engine import Neighbours
from gpukde.features.information.guide import Guide
from gpukde.kernels import gaussian

#: How many times fewer rows the smaller ball holds.
FEWER = 4
#: The guide gets a flat density of up to this share of the estimate, so that it corrects little
#: where it has missed the rows. One that had components to spare is trusted further.
_DOUBT = 0.2
#: Beyond so many rows the guide fits more closely, and the doubt falls as their fourth root.
_USUAL_SIZE = 1e4
#: A gap parts two clusters if it outweighs so many on either side. By chance, 1 in 65,000 does.
_GAPS_BESIDE = 8
#: Squared radii are held above this, so that no volume is 0.
_LEAST_SQUARE = 1e-30


def in_space(
    sample: Sample, guide: Guide, points: np.ndarray, is_row: np.ndarray, number: int
) -> np.ndarray:
    """Kozachenko and Leonenko's estimate, less what averaging over the balls does to the guide."""
    d = sample.d
    counts = np.minimum([number, number // FEWER], sample.n - 1)
    H = guide.within
    whiten = gaussian.whitener(H)
    doubt = _DOUBT * guide.strain * min(_USUAL_SIZE / sample.n, 1) ** (1 / 4)
    unit_ball = math.pi ** (d / 2) / math.gamma(d / 2 + 1)
    are_the_rows = is_row.all() and np.array_equal(points, sample.rows)
    logs = np.empty((2, len(points)))

    def estimate(found: Any) -> None:
        is_own = is_row[found.points]
        squares = np.where(is_own, found.squares[counts], found.squares[counts - 1])
        squares = np.maximum(squares, _LEAST_SQUARE)
        densities = _held(counts[:, None]) / (sample.n * unit_ball) / np.sqrt(squares) ** d
        if found.weights is not None:
            weights = np.where(is_own, found.weights[1:], found.weights[:-1])
            sums = np.cumsum([weights, weights**2], axis=1)[:, counts - 1]
            densities *= _mean_weight(sums, counts[:, None])
        guided = guide.densities(points.take(found.points, axis=0), whiten, squares)
        flat = doubt * densities
        logs[:, found.points] = np.log(densities * ((guided[0] + flat) / (guided[1:] + flat)))

    Neighbours(sample, H).nearest(None if are_the_rows else points, counts[0] + 1, estimate)
    return logs + np.log(whiten.diagonal()).sum()


class Line:
    """Ascending values. A stretch with as many on either side of its point needs no guide."""

    def __init__(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.values = values
        self.totals = None
        if weights is not None:
            self.totals = np.pad(np.cumsum([weights, weights**2], axis=1), [(0, 0), (1, 0)])
        gaps = np.diff(values)
        spans = values[2 * _GAPS_BESIDE + 1 :] - values[: -2 * _GAPS_BESIDE - 1]
        is_break = 2 * gaps[_GAPS_BESIDE:-_GAPS_BESIDE] > spans
        #: Where each cluster starts, and where the last one stops.
        self.edges = np.r_[0, np.flatnonzero(is_break) + _GAPS_BESIDE + 1, len(values)]
        contrasts = np.diff(gaps) / (gaps[1:] + gaps[:-1] + np.finfo(float).tiny)
        #: 0 if gaps differ as an independent sample's do, and 1 for even steps, as of time.
        self.evenness = max(1 - 3 * float(np.mean(contrasts**2)), 0)

    def log_density(
        self, points: np.ndarray, below: np.ndarray, is_row: np.ndarray, number: int
    ) -> np.ndarray:
        """At points that have so many of the values `below` them."""
        values = self.values
        above = below + is_row
        # A density may fall fast towards a cluster's ends, so stretches keep well clear of them.
        # The outermost rows look only inwards.
        cluster = np.searchsorted(self.edges[1:-1], below, side="right")
        lower = below - self.edges.take(cluster)
        higher = self.edges[1:].take(cluster) - above
        is_high = (lower > higher) | (above == len(values))
        sides = np.minimum(np.minimum(lower, higher) // 3, [[number], [number // FEWER]])
        start = below - np.maximum(sides, is_high)
        stop = above + np.maximum(sides, ~is_high)
        counts = stop - start - is_row
        lengths = np.maximum(values.take(stop - 1), points) - np.minimum(values.take(start), points)
        if not lengths.all():  # Ties that are too far from 0 cannot be spread.
            lengths = np.maximum(lengths, np.spacing(np.abs(points)))
        # Even steps hold just so many gaps, or one less about a point that is not among them.
        steps = np.arange(1, 2 * number + 1)
        held = ((1 - self.evenness) * _held(steps) + self.evenness * steps).take(counts - 1)
        held -= self.evenness * (~is_row & (counts > 1))
        if (totals := self.totals) is not None:
            own = totals[:, above] - totals[:, below]
            held *= _mean_weight(totals[:, stop] - totals[:, start] - own[:, None], counts)
        return np.log(held / lengths) - math.log(len(values) + 1)


def _held(counts: np.ndarray) -> np.ndarray:
    """n times the probability in a ball of so many rows, as a geometric mean: about 1/2 less."""
    from scipy.special import digamma

    return np.exp(digamma(counts))


def _mean_weight(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """From sums of weights and of their squares. It is raised by what noise takes from its log."""
    total, squares = sums
    variance = (counts * squares / total**2 - 1) / np.maximum(counts - 1, 1)
    return total / counts * np.exp(variance / 2)
