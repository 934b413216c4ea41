"""One column's distinct values, and what its ties do to an estimate."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpukde.bandwidth.heaps import Portions, portions_of
from gpukde.bandwidth.rules import NORMAL_IQR

#: At this many rounding units, the ripple that rounding leaves in an estimate is 0.16%.
LEAST_UNITS = 0.6
#: Cross-validation is safe while ties add less than this share to an estimate's variance.
_QUIET = 0.3
#: Arithmetic leaves values that were equal apart by this share of their size, at most. To be
#: taken as equal, they must also be far closer than the column's other values are.
_ARITHMETIC_ERROR = 1e-9
_FAR_CLOSER = 1e-4
#: The median change in log length from one run of three gaps to the next is 0.6 for random
#: values, and near 0 on a lattice, even one that is stretched or laid over another.
_RUN = 3
_REGULAR_CHANGE = 0.25
#: Even on a half-empty lattice, this share of the gaps is within a tenth of their lower quartile.
#: For random values the share is 0.04.
_SHARE_OF_UNIT_GAPS = 0.25
_SAME_GAP = 0.1
#: Widths are compared in steps of this ratio, over a range of some 20,000 times.
_STEP = 1.02
_LADDER = _STEP ** np.arange(500)


@dataclass(frozen=True)
class Column:
    """A column's distinct values, ascending, and how many rows have each."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray | None) -> "Column":
        if counts is None:
            ordered = np.sort(values)
        else:
            order = np.argsort(values)
            ordered = values[order]
            counts = counts[order]
        is_new = np.append(True, ordered[1:] > ordered[:-1])
        if is_new.all():
            return cls(ordered, np.broadcast_to(1.0, len(ordered)) if counts is None else counts)
        starts = np.flatnonzero(is_new)
        starts = starts[_differ_beyond_arithmetic(ordered[starts])]
        if counts is None:
            return cls(ordered[starts], np.diff(starts, append=len(ordered)).astype(float))
        return cls(ordered[starts], np.add.reduceat(counts, starts))

    @cached_property
    def n(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def portions(self) -> Portions:
        return portions_of(self.values, self.counts)

    @cached_property
    def piles(self) -> np.ndarray:
        """The indices of the values that hold a pile."""
        return self.portions.value[np.isinf(self.portions.width)]

    @cached_property
    def without_piles(self) -> "Column":
        if not len(self.piles) or len(self.piles) == len(self.values):
            return self
        return Column(np.delete(self.values, self.piles), np.delete(self.counts, self.piles))

    @cached_property
    def twins(self) -> float:
        """How many other rows share a row's value, on average."""
        return float(np.einsum("i,i->", self.counts, self.counts)) / self.n - 1

    @property
    def twins_in_piles(self) -> float:
        return float((self.portions.rows[np.isinf(self.portions.width)] ** 2).sum()) / self.n

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        if self.n == len(self.values) and self.counts.max() == 1:
            return self.values[(shares * self.n).astype(int)]
        return self.values[np.searchsorted(np.cumsum(self.counts), shares * self.n, "right")]

    @cached_property
    def scale(self) -> float:
        """The standard deviation of a normal column with the same quartiles, piles aside."""
        low, high = self.without_piles.quantiles(np.array([0.25, 0.75]))
        if low == high:  # Most rows are on one value, which has too few neighbours to be a pile.
            return float(np.median(np.diff(self.values)))
        return float(high - low) / NORMAL_IQR

    @cached_property
    def unit(self) -> float:
        """The step of the rounding at a typical row outside piles: 0 if most are untied."""
        value, rows, width, _ = self.portions
        # Heaps are wider than the step, which is the width of a value's first portion.
        steps = width[np.searchsorted(value, value)]
        rounded = np.isfinite(width)
        if not rounded.any():
            return 0.0
        weights = np.append(max(self.n - rows.sum(), 0), rows[rounded])
        steps = np.append(0, steps[rounded])
        return float(np.quantile(steps, 0.5, weights=weights, method="inverted_cdf"))

    @cached_property
    def is_rounded(self) -> bool:
        """Whether the ties lie on some lattice. If they lie at random, they are repeats."""
        counts = self.without_piles.counts
        if counts.max() <= 1:
            return False
        pairs = counts * np.maximum(counts - 1, 0)
        typical_tie = np.quantile(counts, 0.5, weights=pairs, method="inverted_cdf")
        # The lattice may hold all the values, only the tied ones, or only the heaps among those.
        return any(_are_regular(self.values[self.counts >= k]) for k in (0, 2, typical_tie / 2))

    def ripple(self, h: np.ndarray) -> np.ndarray:
        """The squared error that ties, piles aside, put in an estimate, over its variance: (k,).

        Tied rows add their errors in step, until the kernel is wide enough to span their stretch.
        """
        (widths, of_width), (offsets, of_offset) = self._twins_by_width_and_offset
        misplaced = -2 * np.expm1(-((offsets / h[:, None] / 2) ** 2))
        return _unsmoothed_share(h[:, None] / widths) @ of_width + misplaced @ of_offset

    @cached_property
    def _twins_by_width_and_offset(self) -> list[tuple[np.ndarray, np.ndarray]]:
        _, rows, width, offset = self.portions
        twins = np.where(np.isfinite(width), rows * np.maximum(rows - 1, 0) / self.n, 0)
        return [_in_classes(width, twins), _in_classes(offset, twins)]

    @cached_property
    def quiet_width(self) -> float:
        """The h above which the ties are small beside chance; 0 if they always are."""
        widths = 10 * self.scale / _LADDER
        noisy = widths[self.ripple(widths) > _QUIET]
        return float(noisy.max(initial=LEAST_UNITS * self.unit))

    def least_width(self, best: float, share: float) -> float:
        """The h with the least error once ties count, if `best` has it without them; else 0.

        The column is a random `share` of a longer one, in which each row has more twins.
        """
        widths = best * _LADDER
        # The variance falls as 1 / h, and the squared bias grows as h^4. At `best`, the second is
        # a quarter of the first.
        errors = (1 + self.ripple(widths) / share) / _LADDER + _LADDER**4 / 4
        step = errors.argmin()
        return float(max(widths[step] if step else 0, LEAST_UNITS * self.unit))

    def jittered(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Where rows with these values lie in their stretches, for uniform draws from [0, 1).

        A row of a pile gets NaN, and an untied row keeps its value.
        """
        portions = self.portions
        if not len(portions.rows):
            return values
        index = np.searchsorted(self.values, values, side="right") - 1
        tied_counts = np.where(self.counts > 1, self.counts, 0)
        # Lay all the tied rows end to end. A row's draw picks a point among those of its value.
        points = np.cumsum(tied_counts)[index] - tied_counts[index] * (1 - draws)
        ends = np.cumsum(portions.rows)
        own = np.minimum(np.searchsorted(ends, points, side="right"), len(ends) - 1)
        places = 0.5 - (ends[own] - points) / portions.rows[own]
        widths = np.where(np.isinf(portions.width), np.nan, portions.width)
        return values + np.where(tied_counts[index] > 0, widths[own] * places, 0)


def _in_classes(lengths: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few lengths that stand for these, and the total weight of each."""
    counted = (weights > 0) & (lengths > 0)
    lengths = lengths[counted]
    classes = np.round(np.log(lengths / lengths.max(initial=0)) / math.log(_STEP))
    _, first, place = np.unique(classes, return_index=True, return_inverse=True)
    return lengths[first], np.bincount(place, weights[counted], len(first))


def _differ_beyond_arithmetic(values: np.ndarray) -> np.ndarray:
    """Which of the ascending values differ from the last by more than 0.1 + 0.2 does from 0.3."""
    gaps = np.diff(values)
    close = gaps <= _ARITHMETIC_ERROR * np.abs(values[1:])
    if close.any():
        close &= gaps < _FAR_CLOSER * np.quantile(gaps, 0.75, method="lower")
    return np.append(True, ~close)


def _are_regular(values: np.ndarray) -> bool:
    """Whether the ascending values are spaced far more evenly than random ones would be."""
    if len(values) < 3:
        return False
    gaps = np.diff(values)
    unit = np.quantile(gaps, 0.25, method="lower")
    # One gap is the unit itself, and says nothing.
    if (np.abs(gaps - unit) < _SAME_GAP * unit).sum() - 1 > _SHARE_OF_UNIT_GAPS * len(gaps):
        return True
    if len(values) < 4 * _RUN:
        return False
    lengths = np.log(values[_RUN:] - values[:-_RUN])
    return bool(np.median(np.abs(lengths[_RUN:] - lengths[:-_RUN])) < _REGULAR_CHANGE)


def _unsmoothed_share(t: np.ndarray) -> np.ndarray:
    """The share of a row of spikes' roughness that is left by a kernel t spacings wide."""
    t = np.clip(t, 1e-9, 4)  # Beyond these the share is 1 or 0, and the terms would overflow.
    next_spikes = 1 + 2 * np.exp(-1 / (4 * t * t)) - 2 * math.sqrt(math.pi) * t
    first_harmonic = 4 * math.sqrt(math.pi) * t * np.exp(-((2 * math.pi * t) ** 2))
    return np.where(t < 0.3, next_spikes, first_harmonic)  # They agree to 0.1% where they meet.
