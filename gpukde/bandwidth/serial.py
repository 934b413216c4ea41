"""How many independent observations the rows of a chain or a track are worth.

Rows that are close in time are closer in space than other pairs are. The excess of their kernels'
overlap adds to the estimate's variance, as more copies of each row would. A narrow kernel sees
less of it than a wide one, so the answer depends on the bandwidth.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from gpukde.bandwidth import rules
from gpukde.bandwidth.result import Choice
from gpukde.data.sample import Sample
from gpukde.data.thinning import spread_indices
from gpukde.kernels.gaussian import whitener

#: The overlap changes slowly with the lag, so each lag that is read is this many times the last.
_LAG_STEP = 1.3
#: So many pairs are read at each lag, in all their columns.
_NUMBERS_PER_LAG = 1 << 14
#: Lags go up to this share of the rows. Longer ones have too few independent pairs to tell much.
_LONGEST_LAG = 1 / 3
#: Each fetched row is paired at random with another, for the overlap of unrelated rows.
_SEED = 0
#: Fewer copies of each row than this are chance, or change no bandwidth or test by much.
_LEAST_TWINS = 0.1
#: Squared distances are held to this, at which a kernel is 0, so that far rows cannot overflow.
_FARTHEST = 1e3
#: A bandwidth and the size that goes with it are found by turns, until the size moves by less than
#: this share. That moves h by 3% at most.
_SETTLED = 0.15
_MOST_TURNS = 8


class _Pairs(NamedTuple):
    gaps: np.ndarray  # (d, pairs)
    weights: np.ndarray  # (pairs,): as shares of a row's typical weight with itself

    @classmethod
    def of(cls, first: Sample, second: Sample) -> Self:
        weights = first.shares * second.shares / np.mean(first.shares**2)
        return cls(np.ascontiguousarray((first.rows - second.rows).T), weights)

    def overlaps(self, H: np.ndarray, for_bandwidth: bool) -> np.ndarray:
        """The integral of each pair's two kernels multiplied, or its slope in log h: 1 at most."""
        with np.errstate(over="ignore"):
            gaps = np.einsum("jk,kn->jn", whitener(2 * H), self.gaps)
            q = np.minimum(np.einsum("jn,jn->n", gaps, gaps), _FARTHEST)
        return self.weights * np.exp(-q / 2) * (1 - q / len(H) if for_bandwidth else 1)


class Series:
    """Pairs of a sample's rows at a ladder of lags. Only those rows are brought to the host."""

    def __init__(self, sample: Sample) -> None:
        n = sample.n
        self._sample = sample
        rungs = np.arange(np.log(max(n * _LONGEST_LAG, 1)) // np.log(_LAG_STEP) + 1)
        self._lags = np.unique(np.round(_LAG_STEP**rungs).astype(int))
        count = max(_NUMBERS_PER_LAG // sample.d, 1024)
        starts = [spread_indices(n - lag, count) for lag in self._lags]
        ends = [start + lag for start, lag in zip(starts, self._lags, strict=True)]
        self._rung = np.repeat(np.arange(len(starts)), [len(each) for each in starts])
        first, second = (sample.subset(np.concatenate(each)) for each in (starts, ends))
        self._related = _Pairs.of(first, second)
        strangers = second.subset(np.random.default_rng(_SEED).permutation(second.n))
        self._unrelated = _Pairs.of(first, strangers)

    def size(self, H: np.ndarray, for_bandwidth: bool) -> float:
        """The number of independent rows whose estimate with this H would vary as much.

        `for_bandwidth` counts only the variance that a wider kernel would lower. Slow moves between
        distant modes make their shares uncertain, but no bandwidth mends that.
        """
        sample = self._sample
        unrelated = self._unrelated.overlaps(H, for_bandwidth).mean()
        overlaps = self._related.overlaps(H, for_bandwidth)
        excess = np.bincount(self._rung, overlaps) / np.bincount(self._rung) - unrelated
        # Once the excess has vanished, later lags would add only noise.
        excess[np.logical_or.accumulate(excess <= 0)] = 0
        lags = np.arange(1, self._lags[excess > 0].max(initial=0) + 1)
        at_lags = np.interp(lags, self._lags, excess) * (1 - lags / sample.n)
        twins = 2 * at_lags.sum() / (1 - unrelated)
        if twins < _LEAST_TWINS:
            return sample.size
        # The random pairs include related ones, which hides this share of the excess.
        twins /= (1 - len(lags) / sample.n) ** 2
        # A count is a stay of that many steps, and so is worth no more than a weight.
        rows = replace(sample, are_counts=False).size
        return max(rows / (1 + twins), min(sample.d + 2, sample.size))

    def settled(self, choose: Callable[[float], Choice], r: int) -> Choice:
        """choose(size), for the size that its own H implies. It is for derivatives of order r."""
        sample = self._sample
        reference = rules.normal(sample, "diagonal", r)

        def by_rule(size: float) -> Choice:
            return rules.rescaled(reference, sample.size, size, r), ()

        # Start from the smooth side: too narrow a kernel would trace the path, and stay on it.
        size = sample.size
        for method in by_rule, choose:
            for _ in range(_MOST_TURNS):
                chosen = method(size)
                implied = self.size(chosen[0], for_bandwidth=True)
                if abs(implied / size - 1) < _SETTLED:
                    break
                size = implied
        return chosen
