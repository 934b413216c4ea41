"""The "direct" and "pruned" routes for pairs: each pair visited once, a tile at a time."""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gpukde.backends.base import Array, Frame, Summand, TileJob
from gpukde.data import graphs
from gpukde.data.scattered import DaskSources, on_worker
from gpukde.data.sources import Sources, placed
from gpukde.data.stores import Block
from gpukde.engine import tiles as tiling
from gpukde.engine.driver import TileDriver
from gpukde.engine.pricing.jobs import PairJob
from gpukde.engine.pricing.prices import Prices
from gpukde.engine.rounding import Rounding
from gpukde.engine.routes.base import PROBING_CALLS, Route
from gpukde.engine.routes.pair_moments import moment_totals, suit_products
from gpukde.engine.routes.pair_parts import PLAIN, Part, values_and_moments
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import BASE2, Monomial
from gpukde.kernels.radial import Radial
from gpukde.runtime.progress import Progress

#: The share of the tolerance for rounding. Cuts take a fifth.
_ROUNDING_SHARE = 0.75
#: Independent, uniform errors add up to more than this many times the root of the sum of their
#: squared bounds with a probability below 1e-10.
_DEVIATIONS = 4.0
#: A row more bandwidths away than this could be infinite in float32, and make a moment NaN.
_FARTHEST_IN_FLOAT32 = 1e36
#: As the bandwidth changes, boxes may grow by this share before their rows are measured again.
#: Loose boxes prune less. With no pruning they only overstate the rounding.
_GROWTH = 0.02
_GROWTH_UNPRUNED = 0.5


class DirectPairs(Route[PairJob]):
    name = "direct"
    prunes = False
    visited_share = 1.0
    #: If set, two groups of rows in place of the job's: only the pairs between them are summed.
    between: tuple[Sources, Sources] | None = None

    def price(self) -> float:
        job = self.job
        n = self.job.sources.n
        prices = Prices(job.sources, np.float64, job.request.columns)
        one_sum = prices.pairs(n, n / 2)
        at_stake = one_sum * (job.request.uses if prices.costs.is_float64_slow else 1)
        self.ends_search = job.algorithm == "auto" and bool(at_stake < PROBING_CALLS * prices.call)
        if self.ends_search:
            return job.request.uses * (prices.call + float(one_sum))
        return self._price_in_order(visited=n)

    def run(self) -> Part:
        request = self.job.request
        sources, others = self.between or (self.job.sources, None)
        tiled = partial(
            TiledPairs,
            whiten=request.whiten if request.ordered_by is None else request.ordered_by,
            cut=request.cut if self.prunes else math.inf,
            dtype=self.dtype,
            visited_share=self.visited_share,
            tolerance=max(request.tolerance, request.rounding),
        )
        if isinstance(sources, DaskSources):
            return BlockPairs(sources, others, tiled)
        if isinstance(others, DaskSources):
            return BlockPairs(others, sources, tiled)
        return tiled(sources, others)

    def _price_in_order(self, visited: float) -> float:
        """Both pruning and float32 need the rows in spatial order."""
        job = self.job
        n = self.job.sources.n
        prices = self.job.prices
        self.dtype = job.dtype
        one_sum = prices.call + float(prices.pairs(n, visited / 2))
        return prices.costs.ordering + n * prices.order + job.request.uses * one_sum


class PrunedPairs(DirectPairs):
    name = "pruned"
    prunes = True

    def price(self) -> float:
        sources = self.job.sources
        visited = self.job.probes.visited
        self.visited_share = float(visited.max()) / sources.n
        return self._price_in_order(float(visited.mean()) * sources.distinct_share)


class BlockPairs(NamedTuple):
    """A `Part` whose sources are in Dask blocks. Workers sum the pairs of each two blocks."""

    sources: DaskSources
    others: Sources | None
    tiled: Callable[[Sources, Sources | None], Part]  # makes the part for rows on one worker

    def sum(self, *arguments: Any, **keywords: Any) -> tuple[np.ndarray, np.ndarray]:
        found = self._of_each(lambda part: part.sum(*arguments, **keywords))
        values, slopes = zip(*found, strict=True)
        return np.sum(values, axis=0), np.sum(slopes, axis=0)

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        return np.sum(self._of_each(lambda part: part.derivatives(A, wanted)), axis=0)

    def _of_each(self, summed: Callable[[Part], Any]) -> list[Any]:
        sources, others, tiled = self
        settings = sources.settings

        def task(first: Block, second: Block | None) -> Any:
            own = on_worker(settings, *first, len((second or first)[0]))
            return summed(tiled(own, second and placed(own.backend, *second)))

        if others is None or isinstance(others, DaskSources):
            return graphs.compute(sources.rows.pairs(task, others.rows if others else None))
        near = others.backend.to_host(others.rows), others.backend.to_host(others.weights)
        return graphs.compute(sources.rows.delayed(lambda *block: task(block, near)))


class TiledPairs:
    """The pairs within `sources`, or those between them and `others`, summed one by one."""

    def __init__(
        self,
        sources: Sources,
        others: Sources | None,
        *,
        whiten: np.ndarray,
        cut: float,
        dtype: type[np.floating],
        visited_share: float,
        tolerance: float,
    ) -> None:
        needs_order = cut < math.inf or dtype == np.float32
        self.sources = tiling.in_order(sources, whiten).sources if needs_order else sources
        self.others = others and tiling.in_order(others, whiten).sources
        self.cut = cut
        self.dtype = dtype
        self.visited_share = visited_share
        self.tolerance = tolerance
        backend = sources.backend
        growth = _GROWTH if cut < math.inf else _GROWTH_UNPRUNED
        self._leaves = tiling.KeptBounds(backend, self.sources.rows, backend.leaf, growth)
        self._targets = self._leaves
        if self.others:
            self._targets = tiling.KeptBounds(backend, self.others.rows, backend.tile, growth)

    def sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, moments: tuple[Monomial, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        d = len(A)
        whiten = gaussian.whitener(A)
        profile = g.in_space(d)
        summand = Summand(moments, profile.table(), tuple(1 / scales))
        cut = self.cut**2 * profile.stretch * scales.max()
        totals = 2 * self._totals(whiten * math.sqrt(profile.stretch), summand, cut)
        values, second = values_and_moments(totals, summand, profile, d)
        if self.others is None:
            values = values + g.at_zero(d) * self.sources.weight_sum(2)
        peak = math.exp(gaussian.log_peak(whiten))
        slope = -peak * whiten.T @ (values[0] / 2 * np.eye(d) + second) @ whiten
        return peak * values / scales ** (d / 2), slope

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        monomials, hermite = _hermite(len(A), wanted)
        whiten = gaussian.whitener(A) * BASE2
        order = max(map(len, wanted))
        totals = None
        if not self.others and suit_products(
            self.sources, len(monomials), order, self.visited_share
        ):
            totals = moment_totals(self.sources, whiten, ((), *monomials), self.tolerance)
        if totals is None:
            totals = 2 * self._totals(whiten, Summand(monomials, PLAIN), (self.cut * BASE2) ** 2)
        if self.others is None:
            totals[0] += self.sources.weight_sum(2)
        return np.array(
            [(coefficients * totals[columns]).sum() for columns, coefficients in hermite]
        )

    def _totals(self, whiten: np.ndarray, summand: Summand, cut: float) -> np.ndarray:
        """The summand's columns over unordered pairs of different rows."""
        sources = self.sources
        targets = self.others or self.sources
        backend = sources.backend
        xp = sources.backend.xp
        frame = Frame(sources.centre, whiten)
        prunes = self.cut < math.inf
        leaf_ends = self._leaves.ends(frame, backend.leaf) if prunes else None
        tree = tiling.tree_over(sources, whiten, sources.weights, prunes, leaf_ends)
        tile_ends = self._targets.ends(frame, backend.tile)
        dtype = self.dtype if np.abs(tile_ends).max() < _FARTHEST_IN_FLOAT32 else np.float64

        def positions(index: np.ndarray) -> np.ndarray | None:
            return None if self.others else index.copy()

        def weighted(sums: Array, group: Sources) -> np.ndarray:
            return backend.to_host((xp.ascontiguousarray(sums.T) * group.weights).sum(axis=1))

        totals = np.zeros(summand.columns)
        with Progress("pair sums", targets.n) as progress:
            driver = TileDriver(backend, tree, summand, progress, self.visited_share)
            for batch in driver.batches(targets.n):
                index = np.arange(batch.start, batch.stop)
                group = Sources(backend, *targets.part(batch))
                ends = tile_ends[index[:: backend.tile] // backend.tile]
                job = driver.tiled(group.rows, backend.tile, cut, ends)
                is_done = self._run(
                    driver, job._replace(positions=positions(index[:: backend.tile])), dtype
                )
                totals += weighted(job.sums.sum(axis=0), group)
                if len(wide := index[np.repeat(~is_done, backend.tile)[: len(index)]]):
                    group = targets.take(backend.to_device(wide))
                    sums = driver.one_by_one(group.rows, cut, positions=positions(wide))
                    totals += weighted(sums, group)
        return totals

    @cached_property
    def _averaging(self) -> float:
        """By how much the rows' rounding errors cancel in the total, if they are independent."""
        # No row's pairs are more than this share of all the pairs, own ones included.
        weights = self.sources.weights
        squares = (
            float(((weights / weights.max()) ** 2).sum()) if len(weights) > 1 else self.sources.n
        )
        largest_share = 1 / math.sqrt(squares)
        return max(1.0, 1 / (_DEVIATIONS * math.sqrt(largest_share)))

    def _run(self, driver: TileDriver, job: TileJob, least: type[np.floating]) -> np.ndarray:
        """Run each tile in the cheapest accurate precision, from `least` up. Returns which ran."""
        backend = driver.backend
        tiles = job.tiles
        monomials, radial, rates, _ = job.summand
        assert radial is not None
        d = self.sources.d
        order = max(map(len, monomials), default=0) + 2 * (radial.shape[1] - 2)
        # Over all pairs, whatever the sample, the terms' mean depth is at most d / 2.
        depth = (d + order) / 2
        # The square of the exponential, where there is one, is the narrowest kernel.
        per_bandwidth = math.sqrt(max(rates) * (2 if radial[0, 0] else 1)) / BASE2

        def allows(dtype: type[np.floating], radii: np.ndarray) -> np.ndarray:
            rounding = Rounding(dtype, driver.tree.frame.matrix)
            allowed = _ROUNDING_SHARE * self.tolerance
            return rounding.allows(
                radii * per_bandwidth,
                depth,
                allowed,
                order=order,
                exponent=depth,
                averaging=self._averaging if dtype == np.float32 else 1.0,
            )

        corners = tiles.radii
        # The rows are usually well inside the corners of their box. Running a tile tells.
        in_float32 = allows(np.float32, corners / math.sqrt(d)) & (least == np.float32)
        driver.run(job, in_float32, np.float32)
        if (unsure := in_float32 & ~allows(np.float32, corners)).any():
            squared = tiling.largest_in_each(job.squared_radii, len(job.squared_radii), tiles.size)
            too_wide = unsure & ~allows(np.float32, np.sqrt(squared))
            job.sums[:, tiling.rows_of(backend, tiles, too_wide)] = 0
            in_float32 &= ~too_wide
        in_float64 = ~in_float32 & allows(np.float64, corners)
        driver.run(job, in_float64, np.float64)
        return in_float32 | in_float64


@cache
def derivative_columns(d: int, wanted: tuple[Monomial, ...]) -> int:
    """The work of these derivatives for a pair, in columns that each take two multiplications."""
    return 1 + sum(len(monomial) for monomial in _hermite(d, wanted)[0]) // 2


@cache
def _hermite(
    d: int, wanted: tuple[Monomial, ...]
) -> tuple[tuple[Monomial, ...], list[tuple[list[int], np.ndarray]]]:
    """The monomials to sum, and for each derivative its columns and their coefficients."""
    polynomials = [gaussian.derivative_polynomial(np.eye(d)[list(axes)]) for axes in wanted]
    monomials = sorted({monomial for p in polynomials for monomial in p} | {()})
    column = {monomial: k for k, monomial in enumerate(monomials)}
    return tuple(monomials[1:]), [
        ([column[m] for m in p], np.array([c / BASE2 ** len(m) for m, c in p.items()]))
        for p in polynomials
    ]
