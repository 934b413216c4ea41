"""Screen a node's channels, alone and in pairs, on coarse histograms, for ways to split it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gpukde.features.tree import basins, support

#: Cells along a channel. A child's cells span only its own events, so finer structure shows there.
CELLS = 64
#: The kernel's width is this multiple of the standard deviation, times n^(-1/6).
_WIDTH_FACTOR = 0.7
#: A narrower kernel, in cells, would show the cells themselves.
_LEAST_WIDTH = 1.2
#: So many of the most extreme events at each end do not stretch a channel's cells.
_STRAYS = 3
#: The bulk lies between these quantiles. Cells reach at most half its length beyond it.
_BULK = np.array([0.01, 0.99])
#: Far events get cells of their own if they make the range this many times as long.
_FAR = 1.2
#: A density under this share of one event's own peak counts as empty space.
EMPTY_SHARE = 0.05
#: A pile, as at a detector's floor, is a population only across a valley as low as this.
_VALLEY_BESIDE_PILE = 0.1
#: A threshold that costs less than this is as clean as any polygon, so no pair is tried.
_CLEAN = 0.01
#: A threshold is easier to read than a polygon, and wins at up to this multiple of its cost.
_POLYGON_PENALTY = 1.2
#: All the pairs of 12 channels. Of more, the most promising are tried.
_MOST_PAIRS = 66
#: Pairs are ranked on about so many events.
_EVENTS_TO_RANK = 4096
#: In each view, noise gets about so many independent tries at a peak.
_TRIES = 4
#: A valley of so many standard errors is worth a look at the other channels.
_WEAK_VALLEY = 2.0
#: Such splits get this share of the chance of a false one.
_SUPPORTED_SHARE = 0.25
#: Among more events than this, a valley that is not significant is too shallow to gate on.
_MOST_FOR_SUPPORT = 4096


@dataclass(frozen=True, eq=False)
class Axis:
    """One channel's cells in one node."""

    channel: int
    values: np.ndarray  # (n,); NaN for the events that are left out
    low: float
    step: float
    width: float  # the kernel's standard deviation, in cells
    valley_share: float = basins.SHALLOWEST_VALLEY

    @cached_property
    def cells(self) -> np.ndarray:
        """Each event's cell, (n,). It is CELLS for those that are outside or left out."""
        places = (self.values - self.low) / self.step
        return np.where((places >= 0) & (places < CELLS), places, CELLS).astype(np.int16)

    @cached_property
    def kernel(self) -> np.ndarray:
        """What an event in each cell adds to each other, (CELLS, CELLS). It adds 1 to its own."""
        distances = np.subtract.outer(np.arange(CELLS), np.arange(CELLS)) / self.width
        # Far smaller terms would make subnormal products, which are slow.
        return np.exp(-np.minimum(distances**2 / 2, 100))


class Candidate(NamedTuple):
    """A way to split a node."""

    cost: float  # the share of events near the border, over the product of the sides' shares
    axes: tuple[Axis, ...]
    side: np.ndarray  # which cells are on one side


@dataclass(frozen=True)
class Events:
    """Events as the screen sees them."""

    recorded: np.ndarray  # (d, n)
    restored: np.ndarray  # (d, n): with ties spread out, and NaN in piles
    weights: np.ndarray | None  # (n,): sampling weights
    least_share: float = 0.0  # of them, that each side of a split must have

    @cached_property
    def size(self) -> float:
        """How many independent events they are worth."""
        if self.weights is None:
            return self.recorded.shape[1]
        return float(self.weights.sum() ** 2 / (self.weights**2).sum())

    def quantiles(self, values: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Of one value for each event. NaN is left out."""
        if self.weights is None:
            ordered = np.sort(values)
            return ordered[(shares * (np.count_nonzero(ordered == ordered) - 1)).astype(int)]
        known = ~np.isnan(values)
        return np.quantile(
            values[known], shares, weights=self.weights[known], method="inverted_cdf"
        )


def candidates(
    events: Events, channels: range, alpha: float, least_widths: np.ndarray, weak_too: bool
) -> Iterator[Candidate]:
    """The significant ways to split these events on these channels, cleanest first.

    With `weak_too`, those whose valleys need other channels' support follow the rest.
    """
    from scipy.special import ndtri

    by_channel = [list(_axes_of(events, k, least_widths[k])) for k in channels]
    paired = [axes[0] for axes in by_channel if axes and axes[0].valley_share > _VALLEY_BESIDE_PILE]
    views = [_View(events, (axis,)) for axes in by_channel for axis in axes]
    possible_views = len(views) + math.comb(len(paired), 2)
    standard_errors = -ndtri(alpha / (_TRIES * max(possible_views, 1)))

    found = _partings(views, standard_errors)
    if not any(candidate.cost < _CLEAN for candidate in found):
        pairs = [_View(events, axes) for axes in _promising_pairs(paired)]
        found += _partings(pairs, standard_errors)
        views += pairs
    yield from sorted(found, key=_penalised_cost)

    d = len(channels)
    if weak_too and events.weights is None and d > 2 and events.size <= _MOST_FOR_SUPPORT:
        weak = _partings(views, _WEAK_VALLEY)
        if weak:
            scores = dict(
                zip(channels, support.normal_scores(events.recorded[channels]), strict=True)
            )
            needed = -ndtri(_SUPPORTED_SHARE * alpha / (2 * len(weak) * (d - 1)))
            supported = [each for each in weak if _support(each, scores) > needed]
            yield from sorted(supported, key=_penalised_cost)


def _partings(views: list["_View"], standard_errors: float) -> list[Candidate]:
    return [found for view in views if (found := view.parting(standard_errors))]


def _penalised_cost(candidate: Candidate) -> float:
    return candidate.cost * _POLYGON_PENALTY ** len(candidate.axes)


def _support(candidate: Candidate, scores: dict[int, np.ndarray]) -> float:
    axes = candidate.axes
    shown = np.all([axis.cells < CELLS for axis in axes], axis=0)
    is_inside = candidate.side[tuple(axis.cells[shown] for axis in axes)]
    in_view = [axis.channel for axis in axes]
    viewed = np.array([scores[k][shown] for k in in_view])
    others = np.array([each[shown] for k, each in scores.items() if k not in in_view])
    return support.largest_step(viewed, others, is_inside)


def _axes_of(events: Events, channel: int, least_width: float) -> Iterator[Axis]:
    """Cells over a channel's bulk, then over any far events, then with any piles put back."""
    restored = events.restored[channel]
    is_piled = np.isnan(restored)
    versions = [] if is_piled.all() else [(restored, basins.SHALLOWEST_VALLEY)]
    if is_piled.any():
        with_piles = np.where(is_piled, events.recorded[channel], restored)
        versions.append((with_piles, _VALLEY_BESIDE_PILE))
    strays = min(_STRAYS / events.size, _BULK[0])
    for values, valley_share in versions:
        least, low, high, most = events.quantiles(values, np.array([strays, *_BULK, 1 - strays]))
        reach = (high - low) / 2
        near = (max(least, low - reach), min(most, high + reach))
        windows = [near, (least, most)] if most - least > _FAR * (near[1] - near[0]) else [near]
        for start, end in windows:
            if end > start:
                inside = (values >= start) & (values <= end)
                weights = None if events.weights is None else events.weights[inside]
                places = (values[inside] - start) / (end - start)
                spread = _standard_deviation(places, weights) * (end - start)
                width = max(_WIDTH_FACTOR * spread * events.size ** (-1 / 6), least_width)
                step = (end - start) / (CELLS - 2)  # One cell is spare at each end.
                width = max(width / step, _LEAST_WIDTH)
                yield Axis(channel, values, start - step, step, width, valley_share)


def _standard_deviation(values: np.ndarray, weights: np.ndarray | None) -> float:
    mean = np.average(values, weights=weights)
    return math.sqrt(np.average((values - mean) ** 2, weights=weights))


def _promising_pairs(axes: list[Axis]) -> list[tuple[Axis, ...]]:
    """A valley that neither channel shows alone makes them, or their squares, correlated."""
    pairs: list[tuple[Axis, ...]] = list(combinations(axes, 2))
    if len(pairs) <= _MOST_PAIRS:
        return pairs
    stride = len(axes[0].cells) // _EVENTS_TO_RANK + 1
    cells = np.array([axis.cells[::stride] for axis in axes], float)
    cells[cells == CELLS] = 0  # Most of those that are left out are at a floor.
    scores = _standardised(cells)
    squares = _standardised(scores**2)
    dependence = (scores @ scores.T) ** 2 + (squares @ squares.T) ** 2
    order = np.argsort(-dependence[np.triu_indices(len(axes), 1)], kind="stable")
    return [pairs[k] for k in order[:_MOST_PAIRS]]


def _standardised(rows: np.ndarray) -> np.ndarray:
    """Each row with the mean 0 and the length 1."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return centred / np.where(lengths > 0, lengths, 1)


class _View:
    """The density of a node's events on one or two axes."""

    def __init__(self, events: Events, axes: tuple[Axis, ...]) -> None:
        self.axes = axes
        self.least_share = events.least_share
        cells = axes[0].cells if len(axes) == 1 else axes[0].cells * (CELLS + 1) + axes[1].cells
        weights = events.weights
        self.counts = self._histogram(cells, weights)
        self.density = self._smoothed(self.counts)
        squares = self.counts if weights is None else self._histogram(cells, weights**2)
        variance = self._smoothed(squares, power=2)
        self.precision = self.density**2 / np.where(variance > 0, variance, np.inf)
        one_event = 1 if weights is None else weights.sum() / events.size
        self.density[self.density < EMPTY_SHARE * one_event] = 0

    def parting(self, standard_errors: float) -> Candidate | None:
        """The best split between peaks that stand so far above their valleys, if there is any."""
        test = basins.PeakTest(standard_errors, self.axes[0].valley_share)
        owners = basins.populations_of(self.density, self.precision, test)
        if owners is None:
            return None
        widths = np.array([axis.width for axis in self.axes])
        cost, side = basins.best_parting(
            owners, self.density, self.counts, widths, self.least_share
        )
        return Candidate(cost, self.axes, side) if cost < np.inf else None

    def _histogram(self, cells: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        d = len(self.axes)
        totals = np.bincount(cells, weights, (CELLS + 1) ** d)
        return totals.reshape((CELLS + 1,) * d)[(slice(CELLS),) * d].astype(float)

    def _smoothed(self, totals: np.ndarray, power: int = 1) -> np.ndarray:
        along_first = self.axes[0].kernel ** power @ totals
        return along_first if len(self.axes) == 1 else along_first @ self.axes[1].kernel ** power
