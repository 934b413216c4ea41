"""Log densities whose mean has little bias, from a ladder of bandwidths.

Each point takes the bandwidth at which its kernel holds a given number of the other rows. Three
biases are then taken out.

- Smoothing adds a term in H, so the log estimates with H and 2 H are extrapolated to 0.
- What is left of it is about what the same steps do to the `Guide`.
- Noise shifts a logarithm by a multiple of its variance, which the number of rows gives.

More rows mean less noise, so the number is the largest whose mean agrees with the one before.
"""

import math
from collections.abc import Iterator

import numpy as np

from gpukde.data.sample import Sample
from gpukde.engine import Accuracy, KernelSums
from gpukde.features.information.guide import Guide
from gpukde.kernels import gaussian

#: The effective numbers of rows in a kernel that are tried, in a sample of `_USUAL_SIZE` or less.
_NUMBERS = np.array([8.0, 16, 32, 64, 128])
_USUAL_SIZE = 1e4
#: In larger samples they grow as this power of the size.
_GROWTH = 0.4
#: No kernel holds more than this share of the rows.
_MOST_SHARE = 1 / 4
#: Means agree if they are within so many standard errors of their difference.
_AGREEMENT = 2.5
#: Each rung doubles H. So many, up or down, span all the digits of a float64.
_MOST_RUNGS = 100
#: Where the guide would move a log density by more than this plus d, it has missed the rows there.
_MOST_GUIDED = 2.0
#: The sums' errors are far under the noise at this tolerance.
_RTOL = 1e-4
#: Counts are held at this, above the error that taking away a row's own kernel leaves.
_LEAST_COUNT = 1e-3


def log_densities(
    sample: Sample, guide: Guide, points: np.ndarray | None, shares: np.ndarray
) -> np.ndarray:
    """At points, or if None at the rows, each left out. `shares` weigh their mean.

    The result is (2, m): the estimates, and those with twice the number, which have about twice
    their bias.
    """
    found = _Ladder(sample, guide, points).estimates()
    k = len(found) - 1
    beyond = found[k] + 2 * (found[k] - found[max(k - 1, 0)])
    while k:
        change, error = mean_and_error(found[k] - found[k - 1], shares)
        if abs(change) <= _AGREEMENT * error:
            break
        beyond = found[k]
        k -= 1
    return np.array([found[k], beyond])


def mean_and_error(values: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """The weighted mean of independent values, and its standard error."""
    mean = float(shares @ values)
    return mean, math.sqrt(shares**2 @ (values - mean) ** 2)


class _Ladder:
    def __init__(self, sample: Sample, guide: Guide, points: np.ndarray | None) -> None:
        self.sample = sample
        self.guide = guide
        self.points = sample.rows if points is None else points
        self.own = sample.shares if points is None else np.zeros(len(points))
        size = sample.size
        numbers = _NUMBERS * max(1, size / _USUAL_SIZE) ** _GROWTH
        self.numbers = np.unique(np.minimum(numbers, _MOST_SHARE * size))
        # The square of a Gaussian kernel is 2^(d / 2) times narrower, which is what noise goes by.
        self.log_counts = np.log(np.maximum(self.numbers / 2 ** (sample.d / 2), self.numbers / 8))
        self.first = guide.within * (self.numbers[-1] / size) ** (2 / sample.d)

    def estimates(self) -> np.ndarray:
        """For each of the numbers, the log densities: (len(numbers), m)."""
        m = len(self.points)
        rungs = dict(self._rungs())
        model = self.guide.logpdf(self.points)
        found = np.full((len(self.numbers), m), np.nan)
        # Rows 0, 1 and 2 are this rung and the two above it.
        counts, logs, guided = np.full((3, 3, m), np.nan)
        for rung in sorted(rungs, reverse=True):
            index, log_counts = rungs.pop(rung)
            H = self.first * 2.0**rung
            for each in counts, logs, guided:
                each[:] = each[[0, 0, 1]]
            counts[0, index] = log_counts
            log_peak = gaussian.log_peak(gaussian.whitener(H))
            logs[0, index] = log_counts + log_peak - math.log(self.sample.size)
            guided[0, index] = self.guide.logpdf(self.points[index], H)
            for result, wanted in zip(found, self.log_counts, strict=True):
                at = np.flatnonzero((counts[0] < wanted) & (counts[1] >= wanted))
                weights = _weights((wanted - counts[0, at]) / (counts[1, at] - counts[0, at]))
                smoothing = (weights * guided[:, at]).sum(axis=0) - model[at]
                result[at] = (weights * logs[:, at]).sum(axis=0)
                result[at] -= smoothing * (np.abs(smoothing) < _MOST_GUIDED + self.sample.d)
        found -= _noise_bias(self.sample.d) * np.exp(-self.log_counts)[:, None]
        return np.where(np.isnan(found), logs[0], found)  # Some may be off the ladder's ends.

    def _rungs(self) -> Iterator[tuple[int, tuple[np.ndarray, np.ndarray]]]:
        """Each rung, with the indices of the points that need it, and their log counts."""
        every = np.arange(len(self.points))
        first = self._log_counts(0, every)
        yield 0, (every, first)
        index, counts = every, first
        for rung in range(-1, -_MOST_RUNGS, -1):
            index = index[counts >= self.log_counts[0]]
            if not len(index):
                break
            counts = self._log_counts(rung, index)
            yield rung, (index, counts)
        # A point goes one rung above the first at which it has enough.
        index, counts = every, first
        for rung in range(1, _MOST_RUNGS):
            needs_next = counts < self.log_counts[-1]
            counts = self._log_counts(rung, index)
            yield rung, (index, counts)
            index, counts = index[needs_next], counts[needs_next]
            if not len(index):
                break

    def _log_counts(self, rung: int, index: np.ndarray) -> np.ndarray:
        """The log of the kernel's sum over the other rows, in which a row at the point counts 1."""
        H = self.first * 2.0**rung
        size = self.sample.size
        accuracy = Accuracy(rtol=_RTOL, least=1 / size)
        logs = KernelSums(self.sample, H, accuracy).at(self.points[index], log=True)
        shares = np.exp(logs - gaussian.log_peak(gaussian.whitener(H)))
        own = self.own[index]
        return np.log(np.maximum(size * (shares - own) / (1 - own), _LEAST_COUNT))


def _weights(place: np.ndarray) -> np.ndarray:
    """Of three rungs, (3, m): their two extrapolations, mixed for a place from 0 to 1."""
    return np.array([2 * (1 - place), 3 * place - 1, -place])


def _noise_bias(d: int) -> float:
    """The mean error that noise causes, times the count, where the density is flat.

    A log falls short by half its variance. And the place between the rungs is found from the same
    noise, which adds the covariance of the place with the estimate's slope along the ladder.
    """
    widths = np.array([1.0, 2.0, 4.0])
    covariances = (widths[:, None] + widths) ** (-d / 2)  # of the logs, for a count of 1 on rung 0
    step = d / 2 * math.log(2)  # the rise of the log count from one rung to the next
    places = (np.arange(16) + 0.5) / 16
    slope = np.array([-2, 3, -1]) / step
    of_logs = covariances.diagonal() @ _weights(places) / 2
    of_places = slope @ covariances[:, :2] @ [1 - places, places]
    return -float(np.mean((of_logs + of_places) * np.exp(step * places)))
