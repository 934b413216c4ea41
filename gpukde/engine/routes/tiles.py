"""The "direct" and "pruned" routes for the Gaussian: kernels added one by one, a tile at a time.

The two differ only in whether the sources are ordered, so that distant ones can be skipped.
Targets climb a ladder, and leave it at the first rung that meets the tolerance:

1. tiles in the route's precision, or in float64 if they are too wide for float32;
2. tiles in float64, reaching as far as the sum found so far requires;
3. each target with its largest term factored out. This always succeeds.

A job of a few hundred rows first tries one float64 tile.
"""

import math
from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpukde.backends import SMALL, Backend
from gpukde.backends.base import Array, Frame, Summand, TileJob, Tiles, Tree
from gpukde.data import foreign
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.driver import MOST_OPERATIONS, TileDriver
from gpukde.engine.pricing.jobs import GaussianJob
from gpukde.engine.request import CUT_SHARE, GaussianRequest
from gpukde.engine.rounding import Rounding, monomial_size
from gpukde.engine.routes.base import PROBING_CALLS, Route
from gpukde.engine.routes.far_targets import simplified
from gpukde.engine.routes.prewhitened import prewhitened
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import BASE2
from gpukde.kernels.polynomials import Polynomial
from gpukde.runtime.progress import Progress, paced

#: From this many pairs times axes the last rung works in tiles, which repays another compilation.
SHARED_WORK = 1 << 35
#: The share of the tolerance for cuts and rounding. The rest covers what their bounds leave out.
_BOUNDED_SHARE = 0.95
#: Sums below this may have lost terms to underflow.
_SMALLEST = 1e-280
#: Stands for a sum of 0 where it must be divided by.
_TINY = float(np.finfo(float).tiny)
#: A sum below this share of an average weight would make its tile reach across the whole sample.
_NOTHING_FOUND = 1e-12
#: With more sources than this, ordering the targets pays even if nothing is pruned.
_MANY_SOURCES = 8192
#: Exponents round by this share of their size.
_EXPONENT_ROUNDING = 1e-14


class Direct(Route[GaussianJob]):
    name = "direct"
    prunes = False
    visited_share = 1.0

    def price(self) -> float:
        job = self.job
        prices = self.job.prices
        self.dtype = job.dtype
        time = prices.call + job.m * prices.order + prices.pairs(job.m, job.sources.n)
        self.ends_search = bool(time < PROBING_CALLS * prices.call)
        return float(time)

    def run(self) -> Array:
        job = self.job
        request = self.job.request
        if job.algorithm == "auto" and (cheaper := simplified(job)):
            route = Pruned(cheaper)
            route.report({route: route.price()})
            return route.run()
        if parts := prewhitened(job):
            values = job.sources.backend.xp.empty((job.m, len(request.orders)))
            for part, places in parts:
                same_route = type(self)(part)
                same_route.visited_share = self.visited_share
                values[places] = same_route.run()
            return values
        if not job.patches:
            return self._sums(request)
        # The sources that earlier patches hide have used a cut's share of the tolerance.
        values = self._sums(replace(request, tolerance=request.tolerance * (1 - CUT_SHARE)))
        if request.relative and not request.least:  # They may be much of a very small sum.
            log_floor = math.log(request.floor) + request.log_scale
            is_small = values[:, 0] < (log_floor if request.log else math.exp(log_floor))
            values[job.sources.backend.xp.flatnonzero(is_small)] = np.nan
        return values

    def _sums(self, request: GaussianRequest) -> Array:
        given = self.job.sources
        targets = self.job.targets
        m = self.job.m
        backend = given.backend
        xp = given.backend.xp
        whiten = request.whiten * BASE2
        sources, origins = tiles.in_order(given, whiten) if self.prunes else (given, None)
        guess = Guess(request.least or request.typical, depth=1 + request.d / 2)
        is_one_tile = backend.name == "numpy" and not self.prunes and m <= backend.direct_tile
        is_one_tile &= m * sources.n <= SMALL
        is_own = not is_one_tile and given.has_rows(targets)
        if is_own:  # Each row's sum includes its own term, which is most of it in many dimensions.
            own_term = 0.9 * request.total / request.count
            guess = Guess(max(request.least, own_term), depth=1 / request.d)
        index = None
        if is_own and origins is not None:
            index = origins
            targets = sources.rows
        elif m > backend.tile and (
            self.prunes or self.dtype == np.float32 or sources.n > _MANY_SOURCES
        ):
            # Narrow tiles skip more sources, lose fewer digits and allow cheaper arithmetic.
            index = tiles.spatial_order(backend, targets, Frame(sources.centre, whiten))
            targets = backend.take(targets, index)

        result = xp.empty((m, len(request.orders)))
        with Progress("kernel sums", m) as progress:
            ladder = Ladder(request, sources, progress, self.prunes, self.visited_share)
            for batch in ladder.driver.batches(m):
                found = ladder.in_one_tile(targets[batch]) if is_one_tile else None
                found = found or ladder.climb(targets[batch], self.dtype, guess)
                where = (result[batch], None) if index is None else (result, index[batch])
                ladder.columns.write(backend, *found, *where)
        return result


class Pruned(Direct):
    name = "pruned"
    prunes = True

    def price(self) -> float:
        job = self.job
        self.dtype = job.dtype
        self.visited_share = float(job.probes.visited.max()) / job.sources.n
        return job.ordering_time + float(job.prices.pairs(job.m, float(job.probes.visited.mean())))


class Guess(NamedTuple):
    """What the first rung assumes about the sums. A wrong guess costs only time."""

    least: float  # a sum that most exceed
    depth: float  # the mean depth of their terms, as `rounding` defines it


class _Sums(NamedTuple):
    columns: Array  # (m, columns), in units of the heaviest weight
    exponents: Array  # (m,): the power of 2 that each row is still to be multiplied by


class Ladder:
    """The rungs, for one request and one tree of sources."""

    def __init__(
        self,
        request: GaussianRequest,
        sources: Sources,
        progress: Progress,
        prunes: bool,
        visited_share: float = 1.0,
    ) -> None:
        self.request = request
        self.prunes = prunes
        self.backend = sources.backend
        self.xp = sources.backend.xp
        # A tree's weights are at most 1, which merged rows may exceed.
        self.unit = sources.heaviest
        self.least = request.least / self.unit
        log_weights = self.xp.log2(sources.weights / self.unit)
        self.tree = tiles.tree_over(sources, request.whiten * BASE2, log_weights, prunes)
        self.columns = _Columns(request, self.unit)
        summand = self.columns.summand
        self.driver = TileDriver(self.backend, self.tree, summand, progress, visited_share)

    def in_one_tile(self, targets: np.ndarray) -> _Sums | None:
        """For a job that takes less time than making tiles would. None if it is not accurate."""
        n, d = self.tree.rows.shape
        centre = self.tree.frame.origin[None]
        no_cut = np.full(1, np.inf)
        job = self.driver.job(Tiles(targets, len(targets), centre, np.zeros((1, 2, d)), no_cut))
        self.backend.tile_sums(job, np.zeros(1, int), np.array([0, n]))
        if not self.are_accurate(job, slice(None), skipped=0.0).all():
            return None
        return _Sums(job.sums[0], np.zeros(len(targets)))

    def climb(self, targets: Array, dtype: type[np.floating], guess: Guess) -> _Sums:
        request = self.request
        xp = self.xp
        sums, pending = self._in_tiles(targets, guess.least / self.unit, dtype, guess.depth)
        if len(pending) and (self.prunes or dtype == np.float32):
            found = xp.maximum(sums[pending, 0], 2 * self.least)
            nothing = _NOTHING_FOUND * request.total / self.unit / request.count
            is_known = found > (nothing if self.prunes and request.relative else -1)
            if len(known := xp.flatnonzero(is_known)):
                again = pending[known]
                least = xp.maximum(found[known] / 2, _SMALLEST)
                rows = targets.take(again, axis=0)
                sums[again], failed = self._in_tiles(rows, least, np.float64, guess.depth)
                pending = xp.concatenate([pending[xp.flatnonzero(~is_known)], again[failed]])
        exponents = xp.zeros(len(targets))
        if len(pending):
            no_skips = xp.full(len(pending), -1, np.int64)
            sums[pending], exponents[pending] = self.factored(
                targets.take(pending, axis=0), no_skips
            )
        return _Sums(sums, exponents)

    def factored(self, targets: Array, skips: Array) -> _Sums:
        """The last rung. Each target leaves out the source that `skips` names, unless it is -1."""
        request = self.request
        backend = self.backend
        xp = self.xp
        m = len(targets)
        largest = xp.zeros(m)
        follows_tails = request.relative and not request.least
        if follows_tails:
            for batch in paced(m, backend.width * MOST_OPERATIONS // (64 * self.tree.rows.size)):
                largest[batch] = backend.largest_terms(self.tree, targets[batch], skips[batch])
        cuts = xp.zeros(m) + self._cuts(largest + math.log2(self.least or 1))
        sums = xp.zeros((m, self.columns.summand.columns))
        alone = xp.arange(m)
        if follows_tails and self._can_share_tiles(largest, skips):
            sums, alone = self._in_shared_tiles(targets, cuts, largest)
        if len(alone):
            sums[alone] = self.driver.one_by_one(
                targets[alone], cuts[alone], shifts=-largest[alone], skips=skips[alone]
            )
        if follows_tails:
            # With its largest term as 1, a sum lies between 1 and n. Past 1e8 bandwidths the
            # exponents round by more than 1, and may put it outside.
            count = float(request.count)
            sums[:, 0] = xp.where(sums[:, 0] < count, xp.maximum(sums[:, 0], 1.0), count)
        return _Sums(sums, largest)

    def are_accurate(self, job: TileJob, at: Array, skipped: Array) -> Array:
        """Whether the sums of the targets `at`, taken in `job.dtype`, are within the tolerance.

        Sources beyond the cuts would add at most `skipped` to a relative sum.
        """
        request = self.request
        xp = self.xp
        n = len(self.tree.rows)
        order = request.order
        rounding = Rounding(job.dtype, request.whiten)
        sums = xp.maximum(job.sums[:, at, 0].sum(axis=0), _TINY)
        if request.relative:
            allowed = _BOUNDED_SHARE * request.tolerance * xp.maximum(sums, self.least)
            allowed -= skipped
        else:
            # The peak is at least any sum, and at least the heaviest row's own term.
            peak = float(xp.where(sums > 1, sums, 1.0).max())
            allowed = (_BOUNDED_SHARE - CUT_SHARE) * request.tolerance * peak
        # Terms below exp(-s) of their mean make up at most exp(-s) of the sum, which bounds the
        # mean size of the exponents. Depths are no larger, and float32 measures them.
        depth = exponent = xp.maximum(math.log(n) - xp.log(sums), 0.0) + order
        if job.dtype == np.float32 and not order:
            depth = job.square_sums[:, at].sum(axis=0) * math.log(2) / sums
        if len(self.tree.weights) == 1:  # Equal weights have the logarithm 0.
            exponent = 0.0
        allowed = allowed / monomial_size(depth, order) - n * rounding.underflow
        radii = xp.sqrt(job.squared_radii[at]) / BASE2
        is_within = rounding.allows(radii, depth, allowed / sums, order=order, exponent=exponent)
        return is_within & (allowed > 0)

    def _in_tiles(
        self, targets: Array, least: Array, first: type[np.floating], depth: float
    ) -> tuple[Array, Array]:
        """Sums, cut as if they are at least `least`, and the indices of the inaccurate ones."""
        request = self.request
        backend = self.backend
        xp = self.xp
        size = backend.tile if self.prunes else backend.direct_tile
        job = self.driver.tiled(targets, size, self._cuts(foreign.namespace(least).log2(least)))
        skipped = xp.zeros(len(targets))
        if self.prunes:
            skipped += CUT_SHARE * request.tolerance * least
        # A typical target is well inside the corners of its box.
        radii = job.tiles.radii / BASE2 / math.sqrt(request.d)
        untried = np.ones(len(radii), bool)
        is_accurate = xp.zeros(len(targets), bool)
        for dtype in dict.fromkeys([first, np.float64]):
            chosen = untried & request.may_use(dtype, radii, depth)
            untried &= ~chosen
            if chosen.any():
                self.driver.run(job, chosen, dtype)
                at = tiles.rows_of(backend, job.tiles, chosen)
                is_accurate[at] = self.are_accurate(job._replace(dtype=dtype), at, skipped[at])
        return job.sums.sum(axis=0), xp.flatnonzero(~is_accurate)

    def _cuts(self, least_log2: Array) -> Array:
        """The squared distances beyond which sources cannot matter to sums at least this large."""
        request = self.request
        xp = foreign.namespace(least_log2)
        if not self.prunes:
            return np.inf
        if not request.relative:
            return (request.reach * BASE2) ** 2
        cuts = math.log2(request.total / self.unit / (CUT_SHARE * request.tolerance)) - least_log2
        if request.order:
            # Monomials grow with the distance. The wider cut is less deep than twice the first.
            cuts = xp.maximum(cuts, 4.0 * request.order)
            cuts = cuts + xp.log2(monomial_size(2 * math.log(2) * cuts, request.order))
        return cuts

    def _can_share_tiles(self, largest: Array, skips: Array) -> bool:
        """Whether far targets are enough to gain from tiles, and near enough to keep digits."""
        if len(largest) * self.tree.rows.size < SHARED_WORK or int(skips.max()) >= 0:
            return False
        return -_EXPONENT_ROUNDING * float(largest.min()) < self.request.tolerance

    def _in_shared_tiles(self, targets: Array, cuts: Array, largest: Array) -> tuple[Array, Array]:
        """Sums with the largest terms factored out, and the indices of the inaccurate ones.

        A tile has one shift. An extra axis, on which all sources are at 0, gives each target the
        squared distance that makes up the difference.
        """
        request = self.request
        xp = self.xp
        size = self.backend.tile
        shifts = tiles.largest_in_each(-largest, len(targets), size)
        excess = self.backend.to_device(shifts)[xp.arange(len(targets)) // size] + largest
        targets = xp.concatenate([targets, xp.sqrt(excess)[:, None]], axis=1)
        driver = replace(self.driver, tree=_with_extra_axis(xp, self.tree))
        job = driver.tiled(targets, size, cuts)._replace(shifts=shifts)
        driver.run(job, np.ones(len(shifts), bool), np.float64)
        depth = math.log(request.count) + request.order + (excess - largest) * math.log(2)
        is_accurate = request.may_use(np.float64, xp.sqrt(job.squared_radii) / BASE2, depth)
        return job.sums.sum(axis=0), xp.flatnonzero(~is_accurate)


class _Columns:
    """The monomial sums that a request needs, and the way from them to its results."""

    def __init__(self, request: GaussianRequest, unit: float) -> None:
        self.request = request
        self.log_scale = request.log_scale + math.log(unit)
        self.negligible = request.negligible / unit
        self.polynomials: list[Polynomial] = [{(): 1.0}] * len(request.orders)
        if request.order:
            directions = request.directions
            self.polynomials = [
                gaussian.derivative_polynomial(directions[list(order)]) for order in request.orders
            ]
        self.summand = Summand(tuple(sorted({m for p in self.polynomials for m in p} - {()})))

    def write(
        self, backend: Backend, sums: Array, exponent: Array, out: Array, index: Array
    ) -> None:
        """Put the results in the rows of `out` that `index` names, or in order if it is None."""

        def task(part: slice) -> None:
            for k, result in enumerate(self._results(backend.xp, sums[part], exponent[part])):
                out[:, k][part if index is None else index[part]] = result

        backend.by_chunk(task, len(sums))

    def _results(self, xp: ModuleType, sums: Array, exponent: Array) -> list[Array]:
        column = dict(zip([(), *self.summand.monomials], sums.T, strict=True))
        log_scale = exponent * math.log(2) + self.log_scale

        def combined(p: Polynomial) -> Array:
            return sum(c / BASE2 ** len(monomial) * column[monomial] for monomial, c in p.items())

        if not self.request.relative:
            return [combined(p) * xp.exp(log_scale) for p in self.polynomials]
        total = xp.maximum(column[()], self.negligible)
        logs = xp.log(total) + log_scale
        ratios = [combined(p) / total for p in self.polynomials[1:]]
        return [logs if self.request.log else xp.exp(logs), *ratios]


def _with_extra_axis(xp: ModuleType, tree: Tree) -> Tree:
    rows, boxes = (
        xp.concatenate([array, xp.zeros((*array.shape[:-1], 1))], axis=-1)
        for array in (tree.rows, tree.boxes)
    )
    matrix = np.eye(rows.shape[1])
    matrix[:-1, :-1] = tree.frame.matrix
    return Tree(
        rows, tree.weights, boxes, tree.leaf, Frame(np.append(tree.frame.origin, 0), matrix)
    )
