"""An estimate as a distribution: the masses of boxes, quantiles and draws.

This chooses among four ways to a mass. `product_masses` and `row_masses` add up each kernel's own,
`cells` integrates the density, and `draws` counts quasi-random points.
"""

from dataclasses import replace
from functools import cached_property
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data import bounds, inputs
from gpukde.data.points import Evaluate
from gpukde.estimators import draws
from gpukde.estimators.cells import Table
from gpukde.estimators.gaps import ClosedGaps
from gpukde.estimators.product_masses import ProductMasses
from gpukde.estimators.row_masses import MOST_JOINED, RowKernel, RowMasses
from gpukde.estimators.sections import Section

#: The error allowed above three dimensions, where only draws can find some masses.
_BY_DRAWS = 1e-3
#: Once adding up the rows' masses would take so many seconds, a table is tried.
_TABLE_SECONDS = 3.0
#: On a line, every call is priced at this many boxes at least, so that a search for quantiles
#: and the cdf that it inverts take the same way.
_BOXES_ON_A_LINE = 1000
#: A table must match the rows' own masses below this many of the rows.
_CHECKS = 24
#: About how many values of the density a table or a cloud of draws takes.
_MANY_POINTS = 1 << 20
#: Quantiles are found to this share of the bandwidth.
_QUANTILE_ERROR = 1e-9
#: For up to so many quantiles, a call of the cdf costs more than its points do.
_FEW_QUANTILES = 64


class Distribution:
    """With `clips`, that of the estimate's positive part."""

    def __init__(self, section: Section, clips: bool) -> None:
        self.section = section
        self.clips = clips
        self.tolerance = section.smoother.sample.settings.tolerance
        self.ends = bounds.limits(section.box)

    def cdf(self, points: np.ndarray) -> np.ndarray:
        return self.masses(np.broadcast_to(-np.inf, points.shape), points)

    def masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """For boxes, from their corners, each (m, d)."""
        if not len(low):
            return np.zeros(0)
        if self.section.smoother.is_bounded:
            *pieces, origins = bounds.pieces_within(self.section.box, low, high)
            result: np.ndarray = np.bincount(origins, self._unscaled(*pieces))
        else:
            result = self._unscaled(low, high)
        if self.clips:
            result = result / self.clipped_mass
        return np.clip(result, 0, 1) if self.clips or self.section.smoother.is_positive else result

    @cached_property
    def clipped_mass(self) -> float:
        """The integral of the positive part."""
        section = self.section
        everything = self.ends[:1], self.ends[1:]
        if section.smoother.edges and not section.fixed:
            return float(self._unscaled(*everything)[0])
        unclipped = 1.0 if section.fixed else section.smoother.mass
        return unclipped + float(self._from(self._negative_part, *everything)[0])

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """For one column."""
        section = self.section
        h = np.sqrt(section.H[0, 0])
        return inverse_cdf(self.cdf, shares, section.whole_support, section.ends, h)

    def draw(self, n: int, random: np.random.Generator) -> np.ndarray:
        alone = self.section.alone
        if alone is not None and alone.is_positive:
            return draws.from_kernels(alone, n, random) + self.section.origin
        points = draws.by_rejection(self._closed.section, n, random)
        return np.clip(self._closed.outward(points), *self.ends)

    def _unscaled(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Clipping adds the negative part back."""
        masses = self._unclipped(low, high)
        return masses + self._from(self._negative_part, low, high) if self.clips else masses

    def _unclipped(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        section = self.section
        alone = section.alone
        moved = (low - section.origin, high - section.origin) if section.fixed else (low, high)
        if self._product_masses is not None and self._product_masses.suits(moved[0]):
            return self._product_masses.masses(*moved)
        if self._row_masses is not None:
            boxes = max(len(low), _BOXES_ON_A_LINE) if low.shape[1] == 1 else len(low)
            is_slow = boxes > 2 * _CHECKS and self._row_masses.seconds(boxes) > _TABLE_SECONDS
            if is_slow and self._table:
                return self._from(self._table, low, high)
            return self._row_masses.masses(low, high)
        if alone is not None and not alone.edges:
            return draws.shares_in_boxes(alone, *moved)
        return self._from(self._cloud, low, high)

    def _from(self, source: Table | draws.Cloud, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return source.masses(self._closed.inward(low), self._closed.inward(high))

    @cached_property
    def _closed(self) -> ClosedGaps:
        """The estimate as tables and clouds evaluate it."""
        smoother = self.section.smoother
        sample = smoother.sample
        if sample.in_memory:  # They make many calls, so choose a backend for all of those together.
            backend = sample.settings.backend_for(sample.n * _MANY_POINTS)
            sample = sample.with_settings(backend=backend.name)
        return ClosedGaps(Section(replace(smoother, sample=sample), self.section.fixed))

    @cached_property
    def _product_masses(self) -> ProductMasses | None:
        alone = self.section.alone
        return ProductMasses.of(alone) if alone and self.section.is_alone_exact else None

    @cached_property
    def _row_masses(self) -> RowMasses | None:
        smoother = self.section.smoother
        fixed = self.section.fixed
        is_served = len(RowKernel(smoother, fixed).joined) <= MOST_JOINED
        return RowMasses(smoother, fixed) if is_served else None

    @cached_property
    def _table(self) -> Table | None:
        """The estimate's own table, if it is within the tolerance."""
        table = Table.of(self._closed.section, self.tolerance, negative=False)
        if table is None or table.error > self.tolerance:
            return None
        assert self._row_masses is not None
        high = np.vstack([self.section.rows.thinned(_CHECKS).rows, self.ends[1]])
        low = np.broadcast_to(self.ends[0], high.shape)
        errors = self._from(table, low, high) - self._row_masses.masses(low, high)
        return table if np.abs(errors).max() <= self.tolerance / 2 else None

    @cached_property
    def _cloud(self) -> draws.Cloud:
        return draws.Cloud(self._closed.section, _BY_DRAWS, negative=False)

    @cached_property
    def _negative_part(self) -> Table | draws.Cloud:
        """A table or, where that misses the tolerance and draws do better, a cloud of those."""
        section = self._closed.section
        tolerance = self.tolerance if len(section.H) <= MOST_JOINED else _BY_DRAWS
        table = Table.of(section, tolerance, negative=True)
        if table and table.error <= max(tolerance, draws.LEAST_ERROR):
            return table
        cloud = draws.Cloud(section, tolerance, negative=True)
        return table if table and table.error <= cloud.error else cloud


def inverse_cdf(
    cdf: Evaluate, shares: np.ndarray, support: np.ndarray, ends: np.ndarray, h: float
) -> np.ndarray:
    """Where a cdf on a line reaches the shares, within its `support`. 0 and 1 give the `ends`.

    An interval around each quantile is cut into equal parts again and again.
    """
    error = _QUANTILE_ERROR * h
    parts = 8 if len(shares) <= _FEW_QUANTILES else 2
    each = np.arange(len(shares))
    low, high = np.full((2, len(shares)), support)
    while (high - low > np.maximum(error, 4 * np.abs(np.spacing(high)))).any():
        cuts = np.linspace(low, high, parts + 1)
        below = cdf(cuts[1:-1].reshape(-1, 1)).reshape(parts - 1, -1) < shares
        place = np.cumprod(below, axis=0).sum(axis=0)
        low, high = cuts[place, each], cuts[place + 1, each]
    return np.select([shares == 0, shares == 1], list(ends), (low + high) / 2)


def quantiles_at(q: ArrayLike, quantiles: Evaluate) -> float | np.ndarray:
    """The quantiles at the shares that a user gave, in their shape."""
    shares = inputs.as_numbers(q, "q").astype(np.float64)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"q is {shares.tolist()}; give shares from 0 to 1")
    return quantiles(shares.ravel()).reshape(shares.shape)[()]


def check_draws(n: int) -> None:
    if not (isinstance(n, Integral) and n >= 0):
        raise ValueError(f"n is {n!r}; give the number of draws")
