"""Which part of a sample a default window shows: the one rule for grids, tests and plots.

A column is shown whole if a row of nodes across it is fine enough for the estimate. Otherwise
the window is as wide as the nodes allow, and lies where it holds the most weight. The rule reads
exact quantiles and sums of weights, so neither the rows' order nor their units matter, and rows on
a GPU or a cluster stay there.

This is about what is shown, and may leave out whole groups of rows. `Sample.bulk` is another rule:
it only keeps far outliers from misleading a bandwidth selector.

`marks` are a column's quantiles at even steps, and the stretches between them are its slices.
"""

from functools import partial

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.extremes import extremes, joined_extremes
from gpukde.data.foreign import namespace, to_host
from gpukde.data.sample import Sample
from gpukde.data.stores import Block, taken

#: Nodes this many bandwidths apart still sum a lone Gaussian kernel to 0.03%.
_SPACING = 1.5
#: However small the bandwidth, this many nodes across a column's densest quarter show its peak.
_NODES_ON_PEAK = 8
#: However few the nodes, a window may be this many of those quarters wide. For a normal column
#: that is 12.7 standard deviations, which hold all of 1e9 rows.
_LEAST_PEAKS = 20
#: The densest quarter of a normal column is this many standard deviations wide.
_NORMAL_QUARTER = 0.637
#: However sharp the peak, a window may be twice as wide as the densest 80% of a column.
_BODY = 0.8
_LEAST_BODIES = 2
#: A column no longer than this many of those stretches has no tails to cut.
_TAILLESS = 5
#: Quantiles cut a column into slices of equal weight, whose widths show where it is dense.
_SLICES = 64
#: A pile of equal values may be a code for "missing". Counted at a tenth of its weight, it takes
#: the window from the other rows only if it is nine tenths of the sample.
_PILE_WORTH = 0.1
#: The places that are tried for a window, between the lowest and the highest that hold the bulk.
_PLACES = 64
#: A column's window that holds less of the weight than this has left out a whole group of rows.
_MOST = 0.75
#: Evenly spaced rows that tell, without a pass over all of them, that a column is short enough.
_GLANCE = 1 << 14
#: The share of its width by which their verdict must be clear: several times their sampling error.
_DOUBT = 0.15
#: A length below this share of a bandwidth, or of a window, is taken as none.
_NEGLIGIBLE = 1e-9
#: Windows are this much wider, so that rounded values do not lie on an end, in or out by chance.
_HAIR = 1 + 1e-6


def bulk_limits(sample: Sample, h: np.ndarray, nodes: int) -> np.ndarray:
    """The lowest and highest values, (2, d), of the rows that a default window shows.

    `h`, (d,), is the kernel's standard deviation on each axis, and each axis has so many `nodes`.
    """
    columns = _long_columns(sample, h, nodes)
    if not columns:
        return sample.limits
    box = np.full((2, sample.d), [[-np.inf], [np.inf]])
    rows = sample
    marks = _marks(sample)
    for k in columns:
        width, whole = _allowed(marks[:, k], h[k], nodes)
        if not width or rows.limits[1, k] <= rows.limits[0, k] + whole:
            continue
        stretch, share = _fullest(rows, k, _core(marks[:, k], h[k], width), width)
        if not share:  # With weight on only two rows, all the quantiles may lie between them.
            continue
        box[:, k] = stretch
        if share < _MOST and k != columns[-1]:
            # The other columns must settle on the same group of rows as this one.
            rows = rows_within(rows, box) or rows
            marks = _marks(rows)
    if np.isinf(box).all():
        return sample.limits
    found = joined_extremes(sample.each(lambda *block: extremes(_within(box, *block)[0])))
    # With many columns cut, no row need be inside them all.
    return found if np.isfinite(found).all() else np.clip(box, *sample.limits)


def bulk_rows(sample: Sample, nodes: int = 0) -> Sample:
    """The rows that a default window shows, before any bandwidth is known. Not `Sample.bulk`."""
    return rows_within(sample, bulk_limits(sample, np.zeros(sample.d), nodes)) or sample


def peak_scales(sample: Sample) -> np.ndarray:
    """For each column, the standard deviation of a normal one whose peak is as sharp."""
    return np.array([_densest(marks, 0, 1 / 4) for marks in _marks(sample).T]) / _NORMAL_QUARTER


def rows_within(sample: Sample, box: np.ndarray) -> Sample | None:
    """The rows in a box, (2, d), its faces included; None if there are none."""
    if (box[0] <= sample.limits[0]).all() and (box[1] >= sample.limits[1]).all():
        return sample
    return sample.rewritten(partial(_within, box.copy()))


def _within(box: np.ndarray, rows: Array, weights: Array) -> Block:
    xp = namespace(rows)
    inside = xp.ones(len(rows), bool)
    for k, (low, high) in enumerate(box.T.tolist()):
        if low > -np.inf or high < np.inf:
            inside &= (rows[:, k] >= low) & (rows[:, k] <= high)
    return taken(xp.flatnonzero(inside), rows, weights)


def _long_columns(sample: Sample, h: np.ndarray, nodes: int) -> list[int]:
    """The columns that may be too long to show whole. Most samples have none."""
    low, high = sample.limits
    columns = np.flatnonzero(high > low + nodes * _SPACING * h).tolist()
    if not columns or sample.n <= _GLANCE:
        return columns
    # A few rows say little if the weight may nearly all be in the others.
    if sample.is_weighted and (sample.are_counts or sample.size < sample.n / 2):
        return columns
    marks = _marks(sample.thinned(_GLANCE))
    wholes = {k: _allowed(marks[:, k], h[k], nodes)[1] for k in columns}
    return [k for k in columns if high[k] > low[k] + (1 - _DOUBT) * wholes[k]]


def _marks(sample: Sample) -> np.ndarray:
    """The edges of each column's slices, (_SLICES + 1, d)."""
    # Rounding can put weighted quantiles within a pile out of order.
    return np.sort(sample.quantiles(np.linspace(0, 1, _SLICES + 1)), axis=0)


def _are_piles(marks: np.ndarray, h: float) -> np.ndarray:
    """Which slices hold only one value, but for rounding."""
    return np.diff(marks) <= np.maximum(_NEGLIGIBLE * h, 4 * np.spacing(np.abs(marks[1:])))


def _densest(marks: np.ndarray, h: float, share: float) -> float:
    """The least length that holds this share of a column."""
    # The densest slices need not be neighbours, so the gaps between groups of rows do not count.
    # Nor do piles, whose shape is the kernel's.
    widths = np.sort(np.diff(marks)[~_are_piles(marks, h)])
    return float(widths[: max(int(share * len(widths)), 1)].sum())


def _allowed(marks: np.ndarray, h: float, nodes: int) -> tuple[float, float]:
    """The width of a window that cuts the column, and the length up to which it is not cut."""
    peak = _densest(marks, h, 1 / 4)
    body = _densest(marks, h, _BODY)
    widest = max(
        nodes * _SPACING * h,
        max(nodes / _NODES_ON_PEAK, _LEAST_PEAKS) * peak,
        _LEAST_BODIES * body,
    )
    return widest * _HAIR, max(widest, _TAILLESS * body) * _HAIR


def _core(marks: np.ndarray, h: float, width: float) -> tuple[float, float]:
    """The ends of the run of slices that holds the most weight within the width."""
    worth = np.append(0, np.cumsum(np.where(_are_piles(marks, h), _PILE_WORTH, 1)))
    last = np.searchsorted(marks, marks + width, side="right") - 1
    lengths = (marks[last] - marks) / width
    # Of runs that hold as much the shortest wins, and of those the lowest.
    first = np.round(worth[last] - worth - lengths * _PILE_WORTH / 2, 6).argmax()
    return float(marks[first]), float(marks[last[first]])


def _fullest(
    sample: Sample, k: int, core: tuple[float, float], width: float
) -> tuple[tuple[float, float], float]:
    """The heaviest stretch of column k that has this width and holds the core, and its share."""
    low, high = core
    step = max(width - (high - low), _NEGLIGIBLE * width) / _PLACES

    def weigh(rows: Array, weights: Array) -> np.ndarray:
        """The weight below the core and above it, (2, _PLACES + 2), by steps away from it.

        The core's own weight is at [0, 0], and the last entries hold all beyond _PLACES steps.
        """
        xp = namespace(rows)
        values = rows[:, k]
        total = len(rows) if weights is None else float(weights.sum())
        found = np.zeros((2, _PLACES + 2))
        for side, (end, outside) in enumerate([(low, values < low), (high, values > high)]):
            index = xp.flatnonzero(outside)
            if len(index):
                distances = xp.minimum(xp.abs(values[index] - end), (_PLACES + 0.5) * step)
                steps = xp.floor(distances / step).astype(np.int64) + 1
                own = None if weights is None else weights[index]
                found[side] = to_host(xp.bincount(steps, own, _PLACES + 2))
        found[0, 0] = total - found.sum()
        return found

    masses = sample.summed(weigh)
    below, above = np.cumsum(masses[:, :-1], axis=1) / masses.sum()
    shares = below + above[::-1]
    # Sums of weights differ in their last bits with the rows' order.
    down = int((shares >= shares.max() - 1e-12).argmax())
    return (low - down * step, high + (_PLACES - down) * step), float(shares[down])
