"""How a sample was recorded: the one account of rounding, heaping, piles and repeats.

Selectors and tests work on the `restored` sample, which is free of them. The estimate itself is
always of the recorded rows, so its kernel is then `widened` until their ties do not show.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpukde.bandwidth import rules
from gpukde.bandwidth.column import LEAST_UNITS, Column
from gpukde.bandwidth.combs import without_comb
from gpukde.bandwidth.repeats import near_twins
from gpukde.bandwidth.spread import at_least, has_spread, in_form, rows_with_spread
from gpukde.bandwidth.subsample import fetched, representative
from gpukde.bandwidth.ties import Piled, Ties, columns_of, may_have_ties
from gpukde.data.sample import Sample
from gpukde.kernels.gaussian import widths_along_axes

#: The most rows that a choice of bandwidth looks at, by dimension. More would barely change it.
_MOST_ROWS = {1: 1 << 22, 2: 1 << 20, 3: 1 << 17}
#: Repeats of fewer values than this, such as one figure for each state, are smoothed as ties.
#: A kernel for so few observations would no longer show where the rows are.
_LEAST_REPEATED = 100
#: Spreading leaves some structure of its own, up to this many times the width that hides ties.
_SPREAD_STRUCTURE = 1.5
#: Ripple shows in an estimate's curvature as it would in the estimate at this share of the width.
_FOR_CURVATURE = 0.8
#: An estimate is no comb while its kernel has this share of the normal reference's width.
_SMOOTH = 0.8
#: In several columns, the teeth of one are put down to its ties only if rows have so many twins.
_MANY_TWINS = 0.3


def most_rows(d: int) -> int:
    return _MOST_ROWS.get(d, 12_000 if d <= 12 else 4000)


@dataclass(frozen=True)
class Recording:
    """The account of a sample. Each part of it is worked out when first needed."""

    sample: Sample
    for_tests: bool = False  # Tests count repeats once, however few are left.
    reads_all: bool = False  # Read every row and spread every tie, which selectors do not need.
    most_size: float = math.inf  # what the rows are worth, if they are correlated in time
    most_read: int = 0  # rows, if a choice is to read fewer than `most_rows`
    #: An account of the same rows, whose findings about ties and repeats hold for this one too.
    earlier: "Recording | None" = None

    def worth(self, size: float) -> Self:
        """The same account, of rows in time order that are worth only so many observations."""
        return replace(self, most_size=size, earlier=self)

    @cached_property
    def in_full(self) -> Self:
        """The account that reads every row and spreads every tie."""
        is_all_read = self.rows_read is self.sample and self.sample.in_memory
        if self.reads_all or (is_all_read and not self.has_ties):
            return self
        return replace(self, reads_all=True, earlier=self if is_all_read else None)

    @property
    def has_ties(self) -> bool:
        return self.ties is not None

    @cached_property
    def near_twins(self) -> float:
        """How many other rows nearly repeat a row, on average, among those that were read."""
        if self.earlier and self.earlier.reads_all == self.reads_all:
            return self.earlier.near_twins
        return near_twins(self._untied, self._untied_share, _SPREAD_STRUCTURE * self._quiet_widths)

    @property
    def is_serial(self) -> bool:
        return self.most_size < self.sample.size

    @property
    def twins(self) -> float:
        """`near_twins`, or as many as would lower the rows' worth to `most_size`, if more."""
        in_time = max(self.sample.size / self.most_size - 1, 0) * self._untied_share
        # A chain that stays put leaves identical rows, which are already counted once.
        return max(self.near_twins, (1 + in_time) / (1 + self._repeats) - 1)

    @cached_property
    def restored(self) -> Sample:
        """The rows without piles, with ties spread out, and with repeats counted once."""
        if not self.twins:
            return self._untied
        rows = fetched(self._untied)
        weights = rows.shares * self._untied.size / (1 + self.twins)
        return rows.with_weights(weights, are_counts=True)

    @property
    def piled(self) -> Piled | None:
        """The rows that `restored` leaves out."""
        return self.ties.untied.piles if self.ties else None

    @property
    def keeps_piles(self) -> bool:
        """Whether nearly all the rows are on piles, so that `restored` spreads those instead."""
        return self.ties is not None and self.ties.untied.keeps_piles

    @property
    def size(self) -> float:
        """How many independent observations the whole sample is worth, outside its piles."""
        twins = self.twins + self._repeats
        # A part of the rows holds that part of each row's twins.
        return self.restored.size * (1 + twins) / (self._untied_share + twins)

    @property
    def units(self) -> np.ndarray:
        """Each column's typical unit of rounding, or 0: (d,)."""
        return np.array([column.unit for column in self._columns] or np.zeros(self.sample.d))

    def least_bandwidth(self, form: str) -> np.ndarray:
        """The H below which the rows cannot tell structure from ties."""
        return _floor(self._quiet_widths, form)

    def shows_at(self, H: np.ndarray) -> bool:
        """Whether exact ties put more error in the estimate with this H than chance does."""
        if self.ties is None:
            return False
        widths = widths_along_axes(H)
        twins = self.ties.repeats + max(
            column.twins_in_piles + column.ripple(np.array([h]))[0]
            for column, h in zip(self._columns, widths, strict=True)
        )
        return bool(twins > self._share or (widths < 0.99 * LEAST_UNITS * self.units).any())

    def to_test(self, H: np.ndarray) -> Sample:
        """The rows on which to test the shape of the estimate with this H.

        They are the recorded ones, unless the way they were recorded could pass for structure.
        """
        if not has_spread(self.rows_read, "diagonal"):
            return self.sample
        if not (self.twins or self.shows_at(H * _FOR_CURVATURE**2)):
            return self.sample
        return self.in_full.restored

    def widened(self, H: np.ndarray, form: str, r: int) -> np.ndarray:
        """H, which is for derivatives of order r, or wider where ties outweigh the added bias."""
        if self.ties is None:
            return H
        # Ties act on one column at a time. The best h falls as n^(-1 / (d + 2 r + 4)), so the
        # density of one column, if it is as rough, is best served by this share of H's width.
        to_one_column = self.size ** (1 / (self.sample.d + 2 * r + 4) - 1 / 5)
        least = [
            column.least_width(to_one_column * h, self._share)
            for column, h in zip(self._columns, widths_along_axes(H), strict=True)
        ]
        return at_least(H, _floor(np.array(least), form))

    def without_combs(self, H: np.ndarray, form: str) -> np.ndarray:
        """H, or wider where a column's estimate would be a comb."""
        bulk = rows_with_spread(self.restored, form) or self.restored
        reference = rules.normal_factor(bulk, 0) * in_form(bulk.covariance, form)
        widths = np.sqrt(H.diagonal())
        normal_widths = np.sqrt(reference.diagonal())
        least = np.zeros(len(H))
        for k in np.flatnonzero(widths < _SMOOTH * normal_widths):
            if len(H) == 1:
                (column,) = self._columns or columns_of(fetched(self.rows_read))
            elif not self._columns or (column := self._columns[k]).twins < _MANY_TWINS:
                continue
            wider = without_comb(column, widths[k], normal_widths[k])
            least[k] = wider if wider > widths[k] else 0
        return at_least(H, _floor(least, form))

    def note_if_under_unit(self, H: np.ndarray) -> tuple[str, ...]:
        """For an H that was chosen on the rows as they were recorded."""
        if (self.units <= widths_along_axes(H)).all():
            return ()
        return (f"h is under one unit, as the columns are rounded to {self._units_in_words}.",)

    @property
    def _units_in_words(self) -> str:
        return ", ".join(f"{unit:.3g}" for unit in self.units)

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.ties and self.ties.untied.piled:
            count = round(self.ties.untied.piled / self._share)
            notes.append(
                f"{count:,} rows piled on single values were left out of the choice of bandwidth."
            )
        if self.ties and self.ties.repeats:
            notes.append("Identical rows were taken as repeats of one observation.")
        if self.is_serial:
            notes.append(f"The rows were taken as a series worth {self.size:,.0f} observations.")
        elif self.near_twins:
            notes.append(f"Rows in tight clumps were taken as repeats of {self.size:,.0f} sites.")
        if self.units.any():
            units = self._units_in_words
            notes.append(f"Ties were allowed for, taking the columns as rounded to {units}.")
        if self.rows_read.n < self.sample.n:
            read = self.rows_read.n
            notes.append(f"The choice was made on {read:,} of the rows, and scaled to all of them.")
        return tuple(notes)

    @cached_property
    def rows_read(self) -> Sample:
        """All of them, or as many as a choice of bandwidth needs."""
        if self.earlier:
            return self.earlier.rows_read
        if not self.reads_all:
            few = representative(self.sample, self.most_read or most_rows(self.sample.d))
            # A column may differ in only a rare few rows.
            if few is self.sample or has_spread(few, "diagonal"):
                return few
        return fetched(self.sample)

    @property
    def _share(self) -> float:
        return self.rows_read.size / self.sample.size

    @cached_property
    def ties(self) -> Ties | None:
        if self.earlier:
            ties = self.earlier.ties
            return ties.spreading_all() if ties and self.reads_all else ties
        if not may_have_ties(self.sample):
            return None
        least_sites = 0 if self.for_tests else _LEAST_REPEATED
        return Ties.of(fetched(self.rows_read), least_sites, spreads_all=self.reads_all)

    @property
    def _repeats(self) -> float:
        return self.ties.repeats if self.ties else 0

    @property
    def _untied(self) -> Sample:
        return self.ties.untied.sample if self.ties else self.rows_read

    @property
    def _untied_share(self) -> float:
        return self._share * (self.ties.untied.share if self.ties else 1)

    @property
    def _columns(self) -> list[Column]:
        return self.ties.columns if self.ties else []

    @property
    def _quiet_widths(self) -> np.ndarray:
        return np.array([column.quiet_width for column in self._columns] or np.zeros(self.sample.d))


def _floor(widths: np.ndarray, form: str) -> np.ndarray:
    """The least matrix of the form that has these widths."""
    return np.eye(len(widths)) * (widths.max() if form == "scalar" else widths) ** 2
