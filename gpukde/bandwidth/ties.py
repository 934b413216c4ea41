"""A sample's exact ties: repeats are merged, piles left out, and other tied rows spread apart."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.bandwidth.column import Column
from gpukde.bandwidth.spread import has_spread
from gpukde.bandwidth.subsample import canonical_order, glanced
from gpukde.data.sample import Sample
from gpukde.data.sources import differ_from_last

#: Ties that give a row fewer twins than this, on average, change no choice or test.
FEW_TWINS = 0.05
#: Among this many times the root of n rows, so few twins still make 100 pairs.
_GLANCE = 64
#: Tied rows are spread as about this many rows at most, which is enough for a selector.
_MOST_COPIES = 1 << 17
#: Above two columns, where each pair of rows costs time, counts are expanded to only so many.
_MOST_EXPANDED = 4000
#: To a selector, rounding under this share of the normal reference's width is not worth spreading.
_FINE = 1 / 8
#: Piles are left out only if this many rows remain for each column. With several columns, this
#: share must remain too, as the other coordinates of those rows are lost with them.
_LEAST_ROWS_LEFT = 10
_LEAST_SHARE_LEFT = 0.2
#: No kernel is as narrow as this share of a column's interquartile range.
_UNSEEN = 1e-5


def may_have_ties(sample: Sample) -> bool:
    """Whether a few rows show enough ties to be worth a look at all of them."""
    few = glanced(sample, _GLANCE * math.isqrt(sample.n))
    return any(
        column.twins * sample.n / few.n > FEW_TWINS / 3 + _twins_of_float32(column, sample.n)
        for column in columns_of(few)
    )


def _twins_of_float32(column: Column, n: int) -> float:
    """Twice the twins that n such rows have from float32 alone, if that is too fine to see."""
    low, high = column.quantiles(np.array([0.25, 0.75]))
    unit = float(np.finfo(np.float32).eps) * max(abs(low), abs(high))
    return n * unit / (high - low) if unit < _UNSEEN * (high - low) else 0.0


def columns_of(sample: Sample) -> list[Column]:
    counts = sample.weights if sample.are_counts else None
    return [Column.of(values, counts) for values in sample.rows.T]


class Piled(NamedTuple):
    """The rows on the piles that are left out, as they were recorded."""

    sample: Sample
    share: float  # of the whole weight

    def joined(self, other: "Piled | None") -> "Piled":
        """With the piles that were then found among the rest of the rows."""
        if other is None:
            return self
        share = (1 - self.share) * other.share
        rows = np.concatenate([self.sample.rows, other.sample.rows])
        weights = np.append(self.share * self.sample.shares, share * other.sample.shares)
        return Piled(self.sample.with_rows(rows, weights, are_counts=False), self.share + share)


class Untied(NamedTuple):
    sample: Sample  # without piles, and with each tied row somewhere in its stretch
    share: float  # of the observations, if they were too many and these were drawn at random
    piled: int  # how many of all the rows were on the piles that are left out
    piles: Piled | None
    keeps_piles: bool = False  # Too little would be left without them, so they are spread too.


@dataclass(frozen=True)
class Ties:
    """The ties among rows in memory."""

    observed: Sample  # one row for each observation
    columns: list[Column]  # of `observed`
    spreads_all: bool  # Otherwise it spreads only as much as a selector needs.
    repeats: float = 0.0  # how many other rows were merged with a row, on average
    dropped: int = 0  # rows on piles that were left out before the merging
    dropped_piles: Piled | None = None

    @classmethod
    def of(cls, sample: Sample, least_sites: int, spreads_all: bool) -> "Ties":
        """Identical rows off any lattice are repeats, if they are worth so many observations."""
        as_recorded = cls(sample, columns_of(sample), spreads_all)
        irregular = [
            column.without_piles.twins
            for column in as_recorded.columns
            if column.without_piles.twins > FEW_TWINS and not column.is_rounded
        ]
        if not irregular:
            return as_recorded
        on_pile = np.zeros(sample.n, bool)
        for values, column in zip(sample.rows.T, as_recorded.columns, strict=True):
            on_pile |= np.isin(values, column.values[column.piles])
        rest = _without(sample, on_pile)
        merged, copies = _merged(rest)
        merged = replace(merged, are_counts=False)
        repeats = float((copies**2).sum() / copies.sum() - 1)
        # Rows can also be identical by chance, and then most of a column's twins differ elsewhere.
        if repeats < min(irregular) / 2 or merged.size < least_sites:
            return as_recorded
        if not has_spread(merged, "diagonal"):
            return as_recorded
        dropped = sample.observations - rest.observations
        piles = _piled(sample, on_pile) if dropped else None
        return cls(merged, columns_of(merged), spreads_all, repeats, dropped, piles)

    def spreading_all(self) -> "Ties":
        return self if self.spreads_all else replace(self, spreads_all=True)

    @cached_property
    def untied(self) -> Untied:
        sample = self.observed
        fine = 0 if self.spreads_all else _FINE * sample.size ** (-1 / (sample.d + 4))
        tied = {
            k: column
            for k, column in enumerate(self.columns)
            if len(column.piles) or _twins_at(column, fine * column.scale) > FEW_TWINS
        }
        if not tied:
            return Untied(sample, share=1.0, piled=self.dropped, piles=self.dropped_piles)
        most = _MOST_COPIES if sample.d <= 2 else _MOST_EXPANDED
        if sample.d > 2 or self.spreads_all:
            most = max(most, sample.n)
        recorded, spread, on_pile = _spread(*_in_pieces(sample, most), tied)
        rest = _without(spread, on_pile)
        share = spread.size / sample.size
        piled = round((spread.observations - rest.observations) / share)
        piles = None if rest is spread else _piled(recorded, on_pile)
        piles = self.dropped_piles.joined(piles) if self.dropped_piles else piles
        keeps_piles = rest is spread and bool(on_pile.any())
        return Untied(rest, share, self.dropped + piled, piles, keeps_piles)


def _piled(sample: Sample, on_pile: np.ndarray) -> Piled:
    return Piled(sample.subset(on_pile), float(sample.shares[on_pile].sum()))


def _twins_at(column: Column, h: float) -> float:
    """The twins that still count as such under a kernel of this width, which may be 0."""
    return float(column.ripple(np.array([h]))[0]) if h else column.twins


def _in_pieces(sample: Sample, most: int) -> tuple[Sample, np.ndarray]:
    """Weighted rows in canonical order, and how many pieces to make of each: `most` in all."""
    if sample.is_weighted and not sample.are_counts:
        return sample.subset(canonical_order(sample)), np.ones(sample.n, int)
    sample, copies = _merged(sample)
    share = min(1, most / copies.sum())
    if sample.d == 1 or share == 1:
        return sample, np.ceil(copies * share).astype(int)
    # On a line, heavy pieces can lie evenly. In more columns they fall at random, and would look
    # like repeats. So some of the observations are drawn instead.
    random = np.random.default_rng(0)
    drawn = random.binomial((copies + random.random(sample.n)).astype(np.int64), share)
    kept = np.flatnonzero(drawn)
    return sample.with_rows(sample.rows[kept], drawn[kept].astype(float)), drawn[kept]


def _spread(
    sample: Sample, pieces: np.ndarray, columns: dict[int, Column]
) -> tuple[Sample, Sample, np.ndarray]:
    """The rows' pieces as recorded and spread out in these columns, and which were on a pile."""
    assert sample.weights is not None
    source = np.repeat(np.arange(sample.n), pieces)
    rank = np.arange(len(source)) - (np.cumsum(pieces) - pieces)[source]
    rows = sample.rows[source]
    on_pile = np.zeros(len(rows), bool)
    random = np.random.default_rng(0)
    for k, column in columns.items():
        if sample.d == 1:  # A row's pieces lie evenly, which adds no noise.
            draws = (random.random(sample.n)[source] + rank) / pieces[source]
        else:
            draws = random.random(len(source))
        moved = column.jittered(rows[:, k], draws)
        on_pile |= np.isnan(moved)
        # In case the piles must be kept, each is made as wide as its column's other values.
        rows[:, k] = np.where(np.isnan(moved), rows[:, k] + column.scale * (draws - 0.5), moved)
    weights = (sample.weights / pieces)[source]
    spread = sample.with_rows(rows, None if (weights == 1).all() else weights)
    return sample.with_rows(sample.rows[source], spread.weights), spread, on_pile


def _without(sample: Sample, on_pile: np.ndarray) -> Sample:
    """The rows off the piles, or all the rows if too little would be left."""
    if not on_pile.any() or on_pile.all():
        return sample
    rest = sample.subset(~on_pile)
    least_share = _LEAST_SHARE_LEFT if sample.d > 1 else 0
    if rest.observations < max(_LEAST_ROWS_LEFT * sample.d, least_share * sample.observations):
        return sample
    form = "full" if has_spread(sample, "full") else "diagonal"
    return rest if has_spread(rest, form) else sample


def _merged(sample: Sample) -> tuple[Sample, np.ndarray]:
    """Identical rows as one, in canonical order, and how many observations each one stands for."""
    ordered = sample.subset(canonical_order(sample))
    starts = np.flatnonzero(differ_from_last(np, ordered.rows))
    copies = np.diff(starts, append=sample.n).astype(float)
    weights = copies if ordered.weights is None else np.add.reduceat(ordered.weights, starts)
    are_counts = sample.are_counts or sample.weights is None
    merged = ordered.with_rows(ordered.rows.take(starts, axis=0), weights, are_counts=are_counts)
    return merged, weights if are_counts else copies
