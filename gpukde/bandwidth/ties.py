"""How finely a sample was recorded: rounding units, piles on one value, and repeated rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.engine.foreign import namespace
from gpukde.engine.sample import Sample
from gpukde.engine.stores import Block, taken
from gpukde.kernels.gaussian import ratios

#: Ties that matter to a selector show in this many rows.
_ROWS = 1 << 16
#: At this many rounding units, the ripple that rounding leaves in an estimate is 0.16%.
_LEAST_UNITS = 0.6

REPEATS_NOTE = "Identical rows were taken as repeats of one observation."


class _Column(NamedTuple):
    unit: float  # of rounding, or 0
    finest: float  # a distance below which few rows have a neighbour that differs from them
    piles: dict[float, float]  # values far more common than those beside them: the due share
    repeats: bool  # Are there ties that neither rounding nor piles explain?


class Recording:
    """What the distinct values of each column reveal."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self._few = sample, sample.thinned(_ROWS)
        self._columns = [_examine(self._few, sample, k) for k in range(sample.d)]
        self.units = np.array([column.unit for column in self._columns])
        self.finest = np.array([column.finest for column in self._columns])
        self.repeats = any(column.repeats for column in self._columns)

    def least_bandwidth(self, form: str) -> np.ndarray:
        """The H that just hides the rounding."""
        units = self.units.max() if form == "scalar" else self.units
        return np.eye(self.sample.d) * (_LEAST_UNITS * units) ** 2

    def rounding_notes(self, H: np.ndarray, form: str) -> tuple[str, ...]:
        shown = ", ".join(f"{unit:.3g}" for unit in self.units)
        allowed = f"Ties were allowed for, taking the columns as rounded to {shown}."
        if ratios(self.least_bandwidth(form), H)[-1] < 0.99:
            return (allowed,)
        return allowed, f"h is held at {_LEAST_UNITS} of the rounding unit, to hide the rounding."

    def piles_note(self, rest: Sample) -> str:
        count = self.sample.observations - rest.observations
        return f"{count:,} rows piled on single values were left out of the choice of bandwidth."

    def without_piles(self) -> Sample | None:
        """The sample with its piles levelled, or None if it has none or too little else."""
        sample = self.sample
        if not any(column.piles for column in self._columns):
            return None
        # Removing all the rows on a rounded value would leave a notch, so their count is cut.
        can_cut = sample.weights is None or sample.are_counts
        piles = [
            (k, value, due if column.unit and can_cut else 0.0)
            for k, column in enumerate(self._columns)
            for value, due in column.piles.items()
        ]
        are_cut = any(due for *_, due in piles)

        def levelled(rows: Array, weights: Array) -> Block:
            kept = namespace(rows).ones(len(rows))
            for k, value, due in piles:
                kept[rows[:, k] == value] *= due
            if are_cut:
                weights = kept if weights is None else kept * weights
            return taken(namespace(rows).flatnonzero(kept), rows, weights)

        few = self._few.rows
        if (~np.any([few[:, k] == value for k, value, _ in piles], axis=0)).sum() < 10 * sample.d:
            return None
        rest = sample.rewritten(levelled)
        return replace(rest, are_counts=True) if rest and are_cut else rest

    def without_repeats(self) -> Sample | None:
        """Identical rows as one row with a sampling weight, or None if there are none."""
        merged = self.sample.merged()
        return merged if merged is not self.sample and merged.n < self.sample.observations else None


def _examine(few: Sample, sample: Sample, k: int) -> _Column:
    if few.are_counts and few.weights is not None:
        values, group = np.unique(few.rows[:, k], return_inverse=True)
        copies = np.bincount(group, few.weights)
    else:
        values, copies = np.unique(few.rows[:, k], return_counts=True)
    piled, due = _piles(copies)
    gaps = np.diff(values if len(values) > 1 else sample.limits[:, k])
    small = float(np.quantile(gaps, 0.25, method="lower"))
    tied = copies[~piled].sum() / (~piled).sum() - 1
    unit = _unit(gaps, small, (copies * ~piled)[: len(gaps)]) if tied > 0.01 else 0.0
    rounded = tied > 0.05 and unit > 0
    finest = unit / 4 if rounded else small / 16 * few.n / sample.n
    piles = dict(zip(values[piled].tolist(), due.tolist(), strict=True))
    return _Column(unit if rounded else 0.0, finest, piles, tied > 0.01 and not unit)


def _unit(gaps: np.ndarray, small: float, copies: np.ndarray) -> float:
    """The step of the lattice on which the values lie, or 0 if the gaps are as if random."""
    if (np.abs(gaps / small - 1) < 0.3).mean() > 0.35:
        return small
    # Transforming a rounded column leaves gaps that change slowly. A wide one must be hidden.
    steady = np.abs(gaps[1:] / gaps[:-1] - 1) < 0.3
    if len(gaps) > 8 and steady.mean() > 0.3 and copies[1:] @ steady > 0.7 * copies[1:].sum():
        return float(np.quantile(gaps, 0.9, weights=copies, method="inverted_cdf"))
    return 0.0


def _piles(copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which values have far more copies than their neighbours, and each one's due share."""
    piled = np.zeros(len(copies), bool)
    suspects = np.flatnonzero(copies > 10) if len(copies) >= 8 else np.zeros(0, int)
    around = np.pad(copies, 2, mode="reflect")[suspects[:, None] + np.arange(5)]
    beside = np.sort(around, axis=1)[:, 3]
    far_more = copies[suspects] > 3 * beside + 5 * np.sqrt(beside) + 2
    piled[suspects[far_more]] = True
    return piled, (beside / copies[suspects])[far_more]
