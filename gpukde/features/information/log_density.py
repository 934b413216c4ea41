"""A sample's log density, estimated in the coordinates in which it is smoother.

Skew, heavy tails and edges bias an estimate, and more so in more columns. In normal scores they
are gone, and the change of coordinates needs only each column's own density. But scores close the
gaps between clusters into sharp corners. So the one that a normal mixture fits better is used.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

import numpy as np

from gpukde.backends.threads import run_all, slices
from gpukde.data.sample import Sample
from gpukde.features.information import balls
from gpukde.features.information.guide import Guide, guide_for

#: The smaller ball holds one row for so many in the sample, and at most 3. On a line it reaches as
#: far on either side, and so across the edges of piles, which only large samples can afford.
_ROWS_FOR_A_NEIGHBOUR = 600
_ROWS_FOR_ONE_ON_A_LINE = 3000
_MOST_NEIGHBOURS = 3
#: Columns of fewer rows than this are not worth a thread each.
_ROWS_FOR_THREADS = 1 << 15
#: A guide is fitted to a share of the rows, within these limits, and to more above three columns.
_GUIDING_SHARE = 1 / 64
_GUIDING_ROWS = (1250, 10_000)
#: Scores are used unless the columns as they are fit better by this much for each row.
_CLEAR_GAIN = 0.01
#: No normal mixture suits a column whose range is more than so many interquartile ranges.
_WIDEST = 1e6
#: A share is held this far from 0 and 1, where a very light row would put it.
_LEAST_SHARE = 1e-12
#: A line takes so many rows at a time, which keeps its arithmetic in the cache.
_CHUNK = 1 << 13
#: Rows that were simulated with a usual seed would depend on draws that share it.
_THINNING_SEED = 0x7468696E
_ALL = slice(None)

Rows = slice | np.ndarray


class LogDensities:
    """Of a sample with no ties, or of a part of it, at its rows. Each is left out of its own.

    `fullness` multiplies the rows in a ball. More give less noise at each row, but more bias.
    """

    def __init__(self, sample: Sample, fullness: float = 1) -> None:
        self.sample = sample
        self.fullness = fullness
        self._whole = _Sources(sample, _ALL, fullness)
        column = self._column = cache(partial(_Column, sample))
        self._scores = cache(lambda k: column(k).scores())

    def of(self, columns: Sequence[int]) -> np.ndarray:
        """The joint log density of these columns, (2, n), as `balls` gives it."""
        logs, are_of_scores = self._in_own_coordinates(columns, self._whole, _ALL)
        return logs + self._log_stretch(columns, _ALL) if are_of_scores else logs

    def ratio(
        self, columns: Sequence[int], parts: tuple[slice, slice], at: tuple[Rows, Rows]
    ) -> np.ndarray:
        """The log of one part's density over another's, each at m of the rows: (2, m)."""
        (first, first_in_scores), (second, second_in_scores) = (
            self._in_own_coordinates(columns, _Sources(self.sample, part, self.fullness), rows)
            for part, rows in zip(parts, at, strict=True)
        )
        if sign := first_in_scores - second_in_scores:
            first += sign * self._log_stretch(columns, at[0])
        return first - second

    def in_scores(self, columns: Sequence[int]) -> tuple[Sample, np.ndarray]:
        """These columns' normal scores, and what to add to their log density, (2, n)."""
        rows = np.column_stack([self._scores(k) for k in columns])
        return self.sample.with_rows(rows, self.sample.weights), self._log_stretch(columns, _ALL)

    def _in_own_coordinates(
        self, columns: Sequence[int], sources: "_Sources", at: Rows
    ) -> tuple[np.ndarray, bool]:
        """The log density, and whether it is that of the scores."""
        each = self._for_each(self._column, columns)
        if len(each) == 1:
            return each[0].log_density(sources, at), False
        scores = self._for_each(self._scores, columns)
        few, shares = sources.guiding(each[0].order, len(each))
        guide = guide_for(np.column_stack([values[few] for values in scores]), shares)
        if all(column.is_tame for column in each):
            plain = guide_for(np.column_stack([column.plain(few) for column in each]), shares)
            log_unit = sum(math.log(column.unit) for column in each)
            by_scores = guide.score + shares @ self._log_stretch(columns, few)[0]
            if plain.score - log_unit > by_scores + _CLEAR_GAIN:
                rows = np.column_stack([column.plain(_ALL) for column in each])
                return sources.log_density(rows, plain, at) - log_unit, False
        return sources.log_density(np.column_stack(scores), guide, at), True

    def _log_stretch(self, columns: Sequence[int], at: Rows) -> np.ndarray:
        """The log of the Jacobian of the change to scores, (2, m)."""

        def of_one(k: int) -> np.ndarray:
            log_normal = -(self._scores(k)[at] ** 2 + math.log(2 * math.pi)) / 2
            return self._column(k).log_density(self._whole, at) - log_normal

        return reduce(np.add, self._for_each(of_one, columns))

    def _for_each(self, task: Callable[[int], Any], columns: Sequence[int]) -> list[Any]:
        threads = self.sample.settings.threads if self.sample.n >= _ROWS_FOR_THREADS else 1
        return run_all(task, columns, threads)


class _Sources:
    """The rows of a part of the sample that are counted in the balls.

    A few very unequal weights have a noisy mean. So a row that is lighter than is typical is kept
    only by chance, and then has the typical weight.
    """

    def __init__(self, sample: Sample, part: slice, fullness: float) -> None:
        self.sample = sample
        self.fullness = fullness
        self.is_kept = np.zeros(sample.n, bool)
        self.is_kept[part] = True
        self.weights = None
        if sample.weights is not None:
            weights = sample.weights[part]
            typical = (weights**2).sum() / weights.sum()
            chances = np.random.default_rng(_THINNING_SEED).random(len(weights))
            self.is_kept[part] = chances < weights / typical
            self.weights = np.maximum(sample.weights, typical)
            self.weights /= self.weights[self.is_kept].mean()
        self.n = int(self.is_kept.sum())

    def number(self, rows_for_one: int, times: int = 1) -> int:
        """The rows in the larger ball: at most a quarter of them all."""
        usual = min(1 + self.n // rows_for_one, _MOST_NEIGHBOURS)
        in_smaller = times * math.ceil(self.fullness * usual)
        return balls.FEWER * max(min(in_smaller, self.n // (4 * balls.FEWER)), 1)

    def weights_of(self, index: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[index]

    def guiding(self, order: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that a guide is fitted to, evenly spaced in this order, and their shares."""
        kept = order[self.is_kept[order]]
        wanted = np.clip(_GUIDING_SHARE * len(kept), *_GUIDING_ROWS) * max(d / 3, 1) ** 2
        step = max(round(len(kept) / wanted), 1)
        few = kept[step // 2 :: step]
        weights = np.ones(len(few)) if self.weights is None else self.weights[few]
        return few, weights / weights.sum()

    def log_density(self, rows: np.ndarray, guide: Guide, at: Rows) -> np.ndarray:
        """In the coordinates in which the sample has these rows."""
        kept = np.flatnonzero(self.is_kept)
        sample = self.sample.with_rows(rows.take(kept, axis=0), self.weights_of(kept))
        # Where no mixture beats one normal, bias is slight, and fuller balls have less noise.
        number = self.number(_ROWS_FOR_A_NEIGHBOUR, 2 if len(guide.shares) == 1 else 1)
        return balls.in_space(sample, guide, rows[at], self.is_kept[at], number)


class _Column:
    """One column, with what a single sort of it gives."""

    def __init__(self, sample: Sample, k: int) -> None:
        self.k = k
        self.weights = sample.weights
        self.values = sample.rows[:, k].copy()
        self.order = np.argsort(self.values)
        quartiles = self.values[self.order[(sample.n - 1) * np.arange(5) // 4]]
        least, low, self.middle, high, most = quartiles
        self.unit = high - low
        self.is_tame = most - least < _WIDEST * self.unit
        self._lines: dict[_Sources, tuple[balls.Line, np.ndarray]] = {}

    def plain(self, at: Rows) -> np.ndarray:
        return (self.values[at] - self.middle) / self.unit

    def log_density(self, sources: _Sources, at: Rows) -> np.ndarray:
        if sources not in self._lines:
            is_kept = sources.is_kept[self.order]
            kept = self.order[is_kept]
            below = np.empty_like(self.order)
            below[self.order] = np.cumsum(is_kept) - is_kept
            self._lines[sources] = balls.Line(self.values[kept], sources.weights_of(kept)), below
        line, below = self._lines[sources]
        points = self.values[at]
        below = below[at]
        is_row = sources.is_kept[at]
        number = sources.number(_ROWS_FOR_ONE_ON_A_LINE)
        parts = slices(len(points), len(points) // _CHUNK)
        return np.hstack([line.log_density(points[p], below[p], is_row[p], number) for p in parts])

    def scores(self) -> np.ndarray:
        """Normal quantiles, with the random spacings of an independent sample, as balls assume."""
        from scipy.special import ndtri

        spacings = np.random.default_rng(self.k).exponential(size=len(self.order) + 1)
        if self.weights is not None:
            weights = self.weights[self.order]
            spacings *= np.r_[weights[0], weights] + np.r_[weights, weights[-1]]
        below = np.cumsum(spacings)
        scores = np.empty(len(self.order))
        scores[self.order] = ndtri(np.clip(below[:-1] / below[-1], _LEAST_SHARE, 1 - _LEAST_SHARE))
        return scores
