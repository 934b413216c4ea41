"""Rows as the measures need them: independent, and with their ties dealt with."""

import math
from collections.abc import Sequence

import numpy as np

from gpukde.bandwidth.spread import has_spread, rows_with_spread
from gpukde.bandwidth.subsample import fetched
from gpukde.data.picking import drawn_rows
from gpukde.data.sample import Sample
from gpukde.features.information.log_density import LogDensities

#: With fewer observations, in all or for each column, the estimates' bias is not known.
LEAST_SIZE = 20
_LEAST_EACH = 10
#: Nor is it with more columns.
MAX_COLUMNS = 16
#: Counts are expanded to at most so many rows. Any more are drawn from.
_MOST_EXPANDED = 1 << 20
#: Identical rows are repeats of one observation if this share of the others differ in each column.
_MOSTLY = 0.9
#: A row is a heap, such as a code in every column, if it weighs so many times the row of this rank.
_HEAP_FACTOR = 5
_RANK_BELOW_HEAPS = 5
#: A column's first rows rule most things out, and save a sort.
_FIRST_ROWS = 64
#: A column is discrete if it has two values, or at most so many with so many rows for each.
_MOST_LEVELS = 32
_ROWS_FOR_A_LEVEL = 50
#: Rows that were simulated with a usual seed would depend on draws that share it.
_SPREADING_SEED = 0x74696573


def observations(sample: Sample, argument: str) -> Sample:
    """In memory, with one row for each independent observation."""
    if sample.d > MAX_COLUMNS:
        raise ValueError(
            f"there are {sample.d} columns, and the measures take up to {MAX_COLUMNS}; use fewer"
        )
    if sample.size < (least := _least_size(sample.d)):
        raise ValueError(
            f"{argument} is worth {sample.size:.3g} observation(s); give at least {least}"
        )
    sample = fetched(sample)
    if sample.are_counts:
        assert sample.weights is not None
        if sample.size > _MOST_EXPANDED:
            rows = drawn_rows(sample, _MOST_EXPANDED, np.random.default_rng(0))
        else:
            rows = np.repeat(sample.rows, sample.weights.astype(int), axis=0)
        sample = sample.with_rows(rows, None, are_counts=False)
    if sample.d == 1 or count_distinct(sample.rows[:, 0]) == sample.n:
        return sample
    merged = sample.merged()
    if merged.n == sample.n or merged.size < least:
        return sample
    are_distinct = all(count_distinct(column) > _MOSTLY * merged.n for column in merged.rows.T)
    if not are_distinct or _are_codes(merged.rows):
        return sample
    return _with_heaps_restored(merged, sample)


def _are_codes(rows: np.ndarray) -> bool:
    """Whether in each column most of the values are one step apart, as those of levels are."""
    each_gaps = (np.diff(np.unique(column)) for column in rows.T)
    return all(math.isclose(np.median(gaps), gaps.min(), rel_tol=1e-3) for gaps in each_gaps)


def _with_heaps_restored(merged: Sample, sample: Sample) -> Sample:
    """A heap is many observations of one value, and not many copies of one observation."""
    shares = merged.shares
    is_heap = shares > _HEAP_FACTOR * np.sort(shares)[-_RANK_BELOW_HEAPS]
    if not is_heap.any():
        return merged
    in_heap = np.any([(sample.rows == heap).all(axis=1) for heap in merged.rows[is_heap]], axis=0)
    rows = np.concatenate([merged.rows[~is_heap], sample.rows[in_heap]])
    weights = np.concatenate([shares[~is_heap], sample.shares[in_heap]])
    return merged.with_rows(rows, weights / weights.max())


def free_columns(sample: Sample, columns: range) -> list[int]:
    """These columns, less any that is constant or a linear function of those before it."""
    if has_spread(sample, "full"):
        return list(columns)
    free: list[int] = []
    for k in columns:
        if rows_with_spread(sample.projected([*free, k]), "full"):
            free.append(k)
    return free


def differently_ordered(sample: Sample, columns: list[int]) -> list[int]:
    """These columns, less any that is a strictly monotone function of one before it."""

    def have_one_order(x: np.ndarray, y: np.ndarray) -> bool:
        order = np.argsort(x)
        x_steps, y_steps = np.sign(np.diff([x[order], y[order]]))
        return np.array_equal(x_steps, y_steps) or np.array_equal(x_steps, -y_steps)

    def follows(j: int, k: int) -> bool:
        trials = sample.rows[:_FIRST_ROWS], sample.rows
        return all(have_one_order(rows[:, j], rows[:, k]) for rows in trials)

    return [k for k in columns if not any(follows(j, k) for j in columns if j < k)]


def untied(sample: Sample) -> Sample:
    """With each tied value spread evenly over its unit of rounding.

    No two values' stretches meet, so no information is lost or made.
    """
    random = np.random.default_rng(_SPREADING_SEED)
    rows = sample.rows.copy()
    for column in rows.T:
        if count_distinct(column) < len(column):
            values, places, copies = np.unique(column, return_inverse=True, return_counts=True)
            halves = _half_gaps(values)
            column += random.uniform(-halves[places], halves[places + 1]) * (copies[places] > 1)
    return sample.with_rows(rows, sample.weights)


class MixedDensities:
    """Leave-one-out log densities of the `untied` rows, where some columns may be discrete.

    Spreading a few levels makes steps, which no ball follows. So each combination of levels gets
    its own share, and its own density of the other columns.
    """

    def __init__(self, sample: Sample) -> None:
        self.sample = untied(sample)
        self.smooth = LogDensities(self.sample)
        #: For each discrete column, the rows' levels and the logs of their stretches' lengths.
        self.levels: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        most = np.clip(sample.size / _ROWS_FOR_A_LEVEL, 2, _MOST_LEVELS)
        for k, column in enumerate(sample.rows.T):
            if all(count_distinct(some) <= most for some in (column[:_FIRST_ROWS], column)):
                values, places = np.unique(column, return_inverse=True)
                halves = _half_gaps(values)
                self.levels[k] = places, np.log(halves[:-1] + halves[1:])[places]

    def of(self, columns: Sequence[int]) -> np.ndarray:
        """The joint log density of these columns, (2, n), as `LogDensities` gives it."""
        discrete = [self.levels[k] for k in columns if k in self.levels]
        if not discrete:
            return self.smooth.of(columns)
        places, log_lengths = np.stack(discrete, axis=2)
        groups = np.unique(places, axis=0, return_inverse=True)[1].ravel()
        shares = np.bincount(groups, self.sample.shares)
        sizes = shares**2 / np.bincount(groups, self.sample.shares**2)
        # Miller and Madow's correction, for each row's own part in its group's share.
        logs = (np.log(shares) - (1 - shares) / sizes / 2)[groups] - log_lengths.sum(axis=1)
        rest = [k for k in columns if k not in self.levels]
        if not rest:
            return np.array([logs, logs])
        is_large = sizes >= _least_size(len(rest))
        # Small groups cannot show that they differ from the whole.
        within = np.empty((2, len(logs))) if is_large.all() else self.smooth.of(rest)
        # A group is too small to follow a column's heaps, which the whole sample's scores undo.
        scores, log_stretch = self.smooth.in_scores(rest)
        for group in np.flatnonzero(is_large):
            index = np.flatnonzero(groups == group)
            of_scores = LogDensities(scores.subset(index)).of(range(len(rest)))
            within[:, index] = of_scores + log_stretch[:, index]
        return logs + within


def _least_size(d: int) -> int:
    return max(LEAST_SIZE, _LEAST_EACH * d)


def _half_gaps(values: np.ndarray) -> np.ndarray:
    """How far the stretches of sorted values reach into each gap, and beyond the ends: (k + 1,)."""
    gaps = np.diff(values)
    unit = float(np.median(gaps)) if len(gaps) else max(abs(values[0]), 1.0)
    return np.minimum(np.r_[unit, gaps, unit], unit) / 2


def count_distinct(column: np.ndarray) -> int:
    ascending = np.sort(column)
    return 1 + int(np.count_nonzero(ascending[1:] != ascending[:-1]))
