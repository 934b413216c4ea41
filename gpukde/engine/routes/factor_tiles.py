"""The "direct" and "pruned" routes for any product of factors: kernels added one by one."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gpukde.backends import SMALL
from gpukde.backends.base import Array, Frame, Summand, Tree, coordinates
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.driver import TileDriver
from gpukde.engine.pricing.jobs import BandJob, FactorJob
from gpukde.engine.pricing.prices import Prices
from gpukde.engine.request import CUT_SHARE
from gpukde.engine.routes.base import Route
from gpukde.kernels.factors import squared_reach
from gpukde.runtime.progress import Progress

#: A first cut suits sums down to this share of an average row's own term.
_LEAST_SHARE = 2.0**-12
#: Centring on a tile of a larger radius would cost a compact kernel's edge too many digits.
_WIDEST_TILE = 300.0
#: Ordering the rows takes as long as summing them all for this many targets.
_FEW_TARGETS = 32
#: Cuts are widened by this, so that a row exactly on a compact kernel's edge is not skipped.
_CUT_SLACK = 1.000001
#: A sum is trusted from 2^-this, where no term that matters has underflowed, up to 2^this.
_RANGE = 700
_SMALLEST = 2.0**-_RANGE
_LARGEST = 2.0**_RANGE
#: The backends cap a shifted exponential at 2^900. A sum below this times the lightest weight
#: has no such term, with room for the factors' polynomials.
_HELD = 2.0**800
#: No kernel's exponent is more than this many times the squared distance.
_STEEPEST = 1e4
#: Exponents round by this share of their size.
_EXPONENT_ROUNDING = 1e-14


def route_name(job: FactorJob | BandJob) -> str:
    """Whether tiles of factors are "pruned" for this job, or "direct"."""
    repays_order = job.sources.n * job.m > SMALL and job.m > _FEW_TARGETS
    prunes = repays_order if job.algorithm == "auto" else job.algorithm != "direct"
    return "pruned" if prunes else "direct"


class FactorTiles(Route[FactorJob]):
    """It serves every job, whichever route was asked for, and always in float64."""

    reason = "the kernel has no lattice route"

    def __init__(self, job: FactorJob) -> None:
        super().__init__(job)
        self.backend = job.sources.backend
        self.whiten, self.factors = job.request.kernel
        self.name = route_name(job)
        self.prunes = self.name == "pruned"

    def is_asked_for(self) -> bool:
        return True

    @property
    def pair_time(self) -> float:
        return Prices(self.job.sources, np.float64, columns=1).pair

    def price(self) -> float:
        """The most that it can take, if nothing is pruned."""
        return self.job.sources.n * self.job.m * self.pair_time

    def run(self) -> Array:
        targets = self.job.targets
        return self.logs_at(targets) if self.job.request.log else self.sums_at(targets)

    def sums_at(self, targets: Array, least: Array = None) -> Array:
        """The sums, (m,). Tails are cut where they cannot matter to sums of `least`, (m,)."""
        backend = self.backend
        xp = self.backend.xp
        m = len(targets)
        result = xp.zeros(m)
        if not m or not self._mean_weight:
            return result
        cuts = xp.zeros(m) + self._cuts(
            xp.log2(xp.full(1, self._least) if least is None else least)
        )
        with Progress("kernel sums", m) as progress:
            driver = self._driver(progress)
            for batch in driver.batches(m):
                rows = targets[batch]
                index = xp.arange(batch.start, batch.stop)
                if len(rows) > backend.tile and len(rows) * self._sources.n > SMALL:
                    order = tiles.spatial_order(backend, rows, self._tree.frame)
                    rows = backend.take(rows, order)
                    index = index[order]
                job = driver.tiled(rows, backend.tile, cuts[index])
                is_narrow = job.tiles.radii <= _WIDEST_TILE
                driver.run(job, is_narrow, np.float64)
                result[index] = job.sums.sum(axis=0)[:, 0]
                if not is_narrow.all():
                    wide = index[tiles.rows_of(backend, job.tiles, ~is_narrow)]
                    result[wide] = driver.one_by_one(targets.take(wide, axis=0), cuts[wide])[:, 0]
        return result

    def logs_at(self, targets: Array) -> Array:
        """The sums' logarithms, (m,), to a relative tolerance however small they are."""

        def again(index: Array, least: Array) -> Array:
            return self.sums_at(targets.take(index, axis=0), least)

        no_skips = self.backend.xp.full(len(targets), -1, np.int64)
        return self._logs(self.sums_at(targets), again, targets, no_skips)

    def logs_without(self, skips: Array) -> Array:
        """The job's logarithms, (m,), where target j leaves out the source with index skips[j]."""
        xp = self.backend.xp
        targets = self.job.targets
        self._sources = self.job.sources
        if self.prunes:
            frame = Frame(self._sources.centre, self.whiten)
            self._sources, skips = tiles.ordered_with_skips(self._sources, frame, skips)

        def sums(index: Array, least: Array) -> Array:
            cuts = self._cuts(xp.log2(least))
            return self._one_by_one(targets.take(index, axis=0), cuts, skips=skips[index])

        first = sums(xp.arange(len(targets)), xp.full(1, self._least))
        return self._logs(first, sums, targets, skips)

    def logs_beside(self, targets: Array, log_least: Array) -> Array:
        """As `logs_at`, but right only relative to exp(log_least), (m,), which spares work."""
        xp = self.backend.xp
        least = xp.exp(xp.minimum(log_least, math.log(_LARGEST)))
        near = xp.flatnonzero(least > _SMALLEST)
        far = xp.flatnonzero(~(least > _SMALLEST))
        logs = xp.empty(len(targets))
        logs[near] = xp.log(self.sums_at(targets.take(near, axis=0), least[near]))
        logs[far] = self._far_logs_beside(targets.take(far, axis=0), log_least[far])
        return logs

    def _far_logs_beside(self, targets: Array, log_least: Array) -> Array:
        """With exp(log_least) as their unit, most such sums need no search for a shift."""
        xp = self.backend.xp
        logs = xp.full(len(targets), np.nan)
        if len(known := xp.flatnonzero(xp.isfinite(log_least))):
            shifts = -log_least[known] / math.log(2)
            sums = self._one_by_one(targets.take(known, axis=0), self._cuts(-shifts), shifts=shifts)
            logs[known] = xp.where(sums < self._trusted, xp.log(sums) + log_least[known], np.nan)
        unknown = xp.flatnonzero(xp.isnan(logs))
        logs[unknown] = self.logs_at(targets.take(unknown, axis=0))
        return logs

    @cached_property
    def _trusted(self) -> float:
        """A shifted sum up to this has no term that the backend capped."""
        weights = self._sources.weights
        return min(_LARGEST, _HELD * float(self.backend.xp.where(weights > 0, weights, 1.0).min()))

    @cached_property
    def _mean_weight(self) -> float:
        weights = self.job.sources.weights
        return float(self.backend.xp.abs(weights).sum()) / len(weights)

    @property
    def _least(self) -> float:
        return self.job.request.least or self._mean_weight * _LEAST_SHARE

    @cached_property
    def _sources(self) -> Sources:
        given = self.job.sources
        return tiles.in_order(given, self.whiten).sources if self.prunes else given

    @cached_property
    def _tree(self) -> Tree:
        return tiles.tree_over(self._sources, self.whiten, self._sources.weights, self.prunes)

    def _driver(self, progress: Progress) -> TileDriver:
        return TileDriver(self.backend, self._tree, Summand(factors=tuple(self.factors)), progress)

    def _cuts(self, least_log2: Array) -> Array:
        """The squared distances beyond which sources cannot matter to sums at least this large."""
        if not self.prunes:
            return math.inf
        total = self._mean_weight * self.job.sources.n
        bits = math.log2(total / (CUT_SHARE * self.job.request.tolerance)) - least_log2
        cuts = squared_reach(self.factors, self.backend.to_host(bits)) * _CUT_SLACK
        return self.backend.to_device(np.full(bits.shape, cuts))

    def _logs(
        self, sums: Array, again: Callable[[Array, Array], Array], targets: Array, skips: Array
    ) -> Array:
        """The logs of first sums. again(index, least) must redo some with the cut for `least`."""
        xp = self.backend.xp
        shifts = xp.zeros(len(targets))
        if any(factor.profile.decays for factor in self.factors):
            if self.prunes and len(
                low := xp.flatnonzero((sums < self._least) & (sums > _SMALLEST))
            ):
                sums[low] = again(low, sums[low])
            if len(far := xp.flatnonzero(sums <= _SMALLEST)):
                sums[far], shifts[far] = self._shifted(targets.take(far, axis=0), skips[far])
        return xp.log(xp.maximum(sums, 0)) - shifts * math.log(2)

    def _shifted(self, targets: Array, skips: Array) -> tuple[Array, Array]:
        """Sums that would underflow, times 2^shift, and the shifts, which a bisection finds."""
        backend = self.backend
        xp = self.backend.xp
        m = len(targets)
        frame = self._tree.frame
        # A sum that is still 0 at the shift for the farthest source has none in its support.
        radius = float(np.abs(self._sources.extent(frame)).max())
        farthest = ((xp.abs(coordinates(xp, targets, frame)) + radius) ** 2).sum(axis=0)
        last_shifts = np.minimum(_STEEPEST * (1 + backend.to_host(farthest)), 1e300)

        sums = np.zeros(m)
        shifts = np.full(m, float(_RANGE))
        low, high = np.zeros(m), np.full(m, np.inf)
        pending = np.arange(m)
        while len(pending):
            tried = shifts[pending]
            index = backend.to_device(pending)
            shift = backend.to_device(tried)
            cuts = self._cuts(-shift - _RANGE)
            rows = targets.take(index, axis=0)
            found = backend.to_host(self._one_by_one(rows, cuts, shifts=shift, skips=skips[index]))
            sums[pending] = found
            is_small = found < _SMALLEST
            # The first shift, or a smaller one, is too small for any exponential to be held.
            is_large = found > np.where(tried > _RANGE, self._trusted, _LARGEST)
            low[pending] = np.where(is_small, tried, low[pending])
            high[pending] = np.where(is_large, tried, high[pending])
            # Once the exponents' rounding exceeds the range, any shift nearby is as good.
            is_coarse = high[pending] - low[pending] < _EXPONENT_ROUNDING * tried
            sums[pending[is_coarse]] = 1.0
            is_empty = is_small & np.isinf(high[pending]) & ~(tried < last_shifts[pending])
            pending = pending[(is_small | is_large) & ~is_coarse & ~is_empty]
            shifts[pending] = np.where(np.isinf(high), 4 * low, (low + high) / 2)[pending]
        return backend.to_device(sums), backend.to_device(shifts)

    def _one_by_one(self, targets: Array, cuts: Array, **for_each: Array) -> Array:
        with Progress("kernel sums", len(targets)) as progress:
            return self._driver(progress).one_by_one(targets, cuts, **for_each)[:, 0]
