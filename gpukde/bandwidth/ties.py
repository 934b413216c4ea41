"""How finely a sample was recorded: rounding units, piles on one value, and repeated rows."""

from dataclasses import replace

import numpy as np

from gpukde.engine.sample import Sample
from gpukde.engine.sources import spread_indices

#: Ties that matter to a selector show in this many rows.
_ROWS = 1 << 16


class Recording:
    """What the distinct values of each column reveal.

    Attributes
    ----------
    units : (d,), the rounding unit of each column, or 0 where it is not rounded
    finest : (d,), a distance below which few rows have a neighbour that differs from them
    piles : for each column, the values that are far more common than those beside them
    """

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        index = spread_indices(len(sample.rows), _ROWS)
        counts = sample.weights[index] if sample.are_counts and sample.weights is not None else None
        self.units, self.finest, self.piles = np.zeros(sample.d), np.zeros(sample.d), []
        for k in range(sample.d):
            values, group = np.unique(sample.rows[index, k], return_inverse=True)
            copies = np.bincount(group, counts)
            piled = _piled(copies)
            self.piles.append(values[piled])
            gaps = np.diff(values if len(values) > 1 else sample.limits[:, k])
            unit = np.quantile(gaps, 0.25, method="lower")
            # Rounding makes most small gaps equal. Copies of unrounded rows do not.
            regular = (np.abs(gaps / unit - 1) < 0.3).mean() > 0.35
            if regular and copies[~piled].sum() > 1.05 * (~piled).sum():
                self.units[k] = unit
                self.finest[k] = unit / 4
            else:
                self.finest[k] = unit / 16 * len(index) / len(sample.rows)

    def without_piles(self) -> Sample | None:
        """The rows that are on no pile, or None if that is all of them or too few."""
        rows = self.sample.rows
        piled = np.any([np.isin(rows[:, k], pile) for k, pile in enumerate(self.piles)], axis=0)
        enough = (~piled).sum() >= 10 * self.sample.d
        return self.sample.subset(~piled) if piled.any() and enough else None

    def without_repeats(self) -> Sample | None:
        """Identical rows as one row with a sampling weight, or None if there are none."""
        rows, group = np.unique(self.sample.rows, axis=0, return_inverse=True)
        if len(rows) == len(self.sample.rows) and not self.sample.are_counts:
            return None
        weights = np.bincount(group.ravel(), self.sample.weights).astype(float)
        return replace(self.sample, rows=rows, weights=weights / weights.max(), are_counts=False)


def _piled(copies: np.ndarray) -> np.ndarray:
    """Which of the sorted distinct values have far more copies than their neighbours."""
    if len(copies) < 8:
        return np.zeros(len(copies), bool)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(copies, 2, mode="reflect"), 5)
    beside = np.sort(around, axis=1)[:, 3]
    return copies > 3 * beside + 5 * np.sqrt(beside) + 2
