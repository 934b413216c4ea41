"""An estimate as a distribution: the masses of boxes, quantiles and draws.

This chooses among four ways to a mass. `kernel_sums` and `row_masses` add up each kernel's own,
`cells` integrates the density, and `draws` counts quasi-random points.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpukde.data import bounds
from gpukde.estimators import draws
from gpukde.estimators.cells import Table
from gpukde.estimators.gaps import ClosedGaps
from gpukde.estimators.kernel_sums import KernelSums
from gpukde.estimators.row_masses import MOST_JOINED, RowMasses, joined_axes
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
        return float(self._unscaled(self.ends[:1], self.ends[1:])[0])

    @property
    def support(self) -> np.ndarray:
        """(2, d): a box that holds all of the mass that float64 can tell."""
        ends = self.section.rows.limits + self.section.extent(56)
        # One more float on each side, as the rows' rounding may be coarser than a kernel.
        ends = np.nextafter(ends, [[-np.inf], [np.inf]])
        return bounds.held_within(self.section.box, ends)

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
        section, alone = self.section, self.section.alone
        moved = (low - section.origin, high - section.origin) if section.fixed else (low, high)
        if self._kernel_sums is not None and self._kernel_sums.suits(moved[0]):
            return self._kernel_sums.masses(*moved)
        if self._row_masses is not None:
            boxes = max(len(low), _BOXES_ON_A_LINE) if low.shape[1] == 1 else len(low)
            is_slow = boxes > 2 * _CHECKS and self._row_masses.seconds(boxes) > _TABLE_SECONDS
            if is_slow and self._table:
                return self._from(self._table, low, high)
            return self._row_masses.masses(low, high)
        if alone is not None and not alone.own:
            return draws.KernelDraws(alone).masses(*moved)
        return self._from(self._cloud, low, high)

    def _from(self, source: Table | draws.Cloud, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return source.masses(self._closed.inward(low), self._closed.inward(high))

    @cached_property
    def _closed(self) -> ClosedGaps:
        """What tables and clouds evaluate, on the backend that suits all their sums together."""
        smoother = self.section.smoother
        backend = smoother.sample.settings.backend_for(smoother.sample.n * _MANY_POINTS)
        sample = smoother.sample.with_settings(backend=backend.name)
        return ClosedGaps(Section(replace(smoother, sample=sample), self.section.fixed))

    @cached_property
    def _kernel_sums(self) -> KernelSums | None:
        alone = self.section.alone
        return KernelSums.of(alone) if alone and self.section.is_alone_exact else None

    @cached_property
    def _row_masses(self) -> RowMasses | None:
        smoother, fixed = self.section.smoother, self.section.fixed
        is_served = len(joined_axes(smoother, fixed)) <= MOST_JOINED
        return RowMasses(smoother, fixed) if is_served else None

    @cached_property
    def _table(self) -> Table | None:
        """The estimate's own table, if it is within the tolerance."""
        table = Table.of(self._closed.section, False, self.tolerance)
        if table is None or table.error > self.tolerance:
            return None
        assert self._row_masses is not None
        high = np.vstack([self.section.rows.thinned(_CHECKS).rows, self.ends[1]])
        low = np.broadcast_to(self.ends[0], high.shape)
        errors = self._from(table, low, high) - self._row_masses.masses(low, high)
        return table if np.abs(errors).max() <= self.tolerance / 2 else None

    @cached_property
    def _cloud(self) -> draws.Cloud:
        return draws.Cloud(self._closed.section, False, _BY_DRAWS)

    @cached_property
    def _negative_part(self) -> Table | draws.Cloud:
        """A table or, where that misses the tolerance and draws do better, a cloud of those."""
        section = self._closed.section
        tolerance = self.tolerance if len(section.H) <= 3 else _BY_DRAWS
        table = Table.of(section, True, tolerance)
        if table and table.error <= max(tolerance, draws.LEAST_ERROR):
            return table
        cloud = draws.Cloud(section, True, tolerance)
        return table if table and table.error <= cloud.error else cloud


def quantiles(
    cdf: Callable[[np.ndarray], np.ndarray], shares: np.ndarray, support: np.ndarray, h: float
) -> np.ndarray:
    """To 1e-9 h, by cutting each interval into equal parts again and again."""
    low, high = np.full((2, len(shares)), support)
    # For a few shares, a call of the cdf costs more than its points do.
    parts, each = 8 if len(shares) <= 64 else 2, np.arange(len(shares))
    while (high - low > np.maximum(1e-9 * h, 4 * np.abs(np.spacing(high)))).any():
        cuts = np.linspace(low, high, parts + 1)
        below = cdf(cuts[1:-1].reshape(-1, 1)).reshape(parts - 1, -1) < shares
        place = np.cumprod(below, axis=0).sum(axis=0)
        low, high = cuts[place, each], cuts[place + 1, each]
    return (low + high) / 2
