"""The "matmul" route: Gaussian sums in many dimensions, with distances from matrix products.

A float32 product only screens the pairs. Those that may matter are done again in float64, each
target's largest term being factored out as it is found. At a sample's own rows, one product
serves both rows of a pair. docs/architecture.md derives the bound on the error.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array
from gpukde.backends.product_rows import (
    ABSENT,
    COLUMN_MULTIPLE,
    HALF_SQUARE,
    ROW_MULTIPLE,
    SKIP,
    SUM,
    TOP,
    WEIGHT,
    ProductRows,
    rounded_up,
)
from gpukde.data.sources import probe
from gpukde.engine.patch import has_lattices
from gpukde.engine.pricing.jobs import GaussianJob, OthersJob
from gpukde.engine.rounding import FLOAT64_UNIT, whitening_error
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.matmul_blocks import Blocks, Round, each_pair_once, from_nearest, gaps
from gpukde.kernels.gaussian import BASE2
from gpukde.runtime.progress import BATCH, Progress, paced

#: The shares of the tolerance: for the terms that are skipped, which sets how many must be redone;
#: for the rounding of the exponents; and for that of adding the terms.
_SKIPPED_SHARE = 0.5
_EXPONENTS_SHARE = 0.25
_ADDITIONS_SHARE = 0.2
#: Roundings in an exponent besides one for each axis, and in adding a term to a sum.
_EXPONENT_UNITS = 16
_ADDITION_UNITS = 4
#: The error of a backend's exp2 in float64.
_EXP2_ERROR = 1e-13
#: A top below any exponent that could be vouched for, yet far above that of an absent row.
_NO_TOP = -1e20
#: The rows are cut into about this many blocks, so that each round has work for many threads.
_BLOCKS = 32
#: There are half the root of n pivots, up to this many.
_MOST_PIVOTS = 256
#: Rows are prepared in slices of this many times a backend's `chunk` of numbers.
_CHUNKS_IN_SLICE = 8
#: Preparing a number takes as long as so many of the products' terms, and the whole job starts
#: this many steps besides its rounds.
_PREPARING_TERMS = 600
_CALLS = 10
#: Up to this many axes most pairs matter, unless tiles could skip them too. Above it few do.
_CROWDED_AXES = 8


class Matmul(Route[GaussianJob]):
    name = "matmul"

    def __init__(self, job: GaussianJob) -> None:
        super().__init__(job)
        self.backend = job.sources.backend
        self.xp = job.sources.backend.xp
        #: With this whitener a term is exp2(-|y|^2 / 2).
        self.whiten = job.request.whiten * (math.sqrt(2) * BASE2)

    def is_asked_for(self) -> bool:
        job = self.job
        # A leftover is what it could not serve. In few dimensions, tiles are as quick.
        suits = job.algorithm == "auto" and not (job.is_leftover or has_lattices(job.sources.d))
        return suits or job.algorithm == self.name

    def why_not(self) -> str | None:
        request = self.job.request
        if request.order or not request.relative:
            return "serves only densities at points"
        adding = _ADDITION_UNITS * FLOAT64_UNIT * self.job.sources.n + _EXP2_ERROR
        if adding > _ADDITIONS_SHARE * request.tolerance:
            return "cannot meet so fine an rtol"
        return None

    def price(self) -> float:
        job = self.job
        n = job.sources.n
        per_term = self.backend.costs.product[1]
        preparing = (n + job.m) * job.sources.d * _PREPARING_TERMS * per_term
        calls = _CALLS + -(-n // self._block_sizes[1])
        # Each term that matters needs an exponential in float64.
        terms = (
            n * job.m * min(_CROWDED_AXES / job.sources.d, 1) ** 2 * self.backend.costs.pair64[0]
        )
        return calls * job.prices.call + preparing + self._pairs * self._pair_time + terms

    def run(self) -> Array:
        job = self.job
        xp = self.xp
        unit = float(job.sources.weights.max())
        sources, source_order, source_groups = self._prepared(job.sources.rows)
        n = job.sources.n
        weights = job.sources.weights
        sources.notes[WEIGHT, :n] = xp.log2(weights if len(weights) == 1 else weights[source_order])
        sources.notes[WEIGHT, :n] -= math.log2(unit)
        source_blocks = Blocks(self.backend, sources, n, self._block_sizes[1])

        if self._is_mutual:
            targets, order = sources, source_order
            targets.notes[SKIP, :n] = xp.arange(n)
            if not isinstance(job, OthersJob):  # Each sum starts with the row's own term.
                targets.notes[TOP, :n] = targets.notes[WEIGHT, :n]
                targets.notes[SUM, :n] = 1
            self._add_up(source_blocks, source_blocks, each_pair_once(source_blocks))
        else:
            targets, order, groups = self._prepared(job.targets)
            if isinstance(job, OthersJob):
                targets.notes[SKIP, : job.m] = xp.argsort(source_order)[job.skips[order]]
            if job.request.least:
                floor = min(math.log2(job.request.least / unit), 0.0)
                targets.notes[TOP] = xp.maximum(targets.notes[TOP], floor)
            nearest = self.backend.to_host(xp.searchsorted(source_groups, groups))
            blocks = Blocks(self.backend, targets, job.m, self._block_sizes[0])
            self._add_up(blocks, source_blocks, from_nearest(blocks, source_blocks, nearest))

        result = xp.empty((job.m, 1))
        result[order, 0] = self._results(targets.notes[:, : job.m], unit)
        return result

    @cached_property
    def _is_mutual(self) -> bool:
        """Whether the targets are the sources, so that each pair need be visited only once."""
        job = self.job
        if isinstance(job, OthersJob):
            return job.skips_own_rows
        return job.sources.has_rows(job.targets)

    @property
    def _pairs(self) -> float:
        return self.job.sources.n * self.job.m / (2 if self._is_mutual else 1)

    @property
    def _pair_time(self) -> float:
        fixed, per_axis = self.backend.costs.product
        return fixed + per_axis * self.job.sources.d

    @property
    def _block_sizes(self) -> tuple[int, int]:
        """The targets and the sources in a block."""
        least, most = self.backend.product_block
        size = rounded_up(min(max(self.job.m // _BLOCKS, least), most), ROW_MULTIPLE)
        if self._is_mutual:
            return size, size
        return size, rounded_up(most * most // size, ROW_MULTIPLE)

    @property
    def _cut(self) -> float:
        """Terms this many bits below a target's largest may be skipped."""
        tolerance = self.job.request.tolerance
        # The last term allows for the rounding of the two exponents that are compared.
        return math.log2(self.job.sources.n / (_SKIPPED_SHARE * tolerance)) + tolerance

    def _add_up(self, targets: Blocks, sources: Blocks, rounds: Iterator[Round]) -> None:
        # The first round is no guide to the pace of the rest, so the bar starts after it.
        self._run_round(targets, sources, next(rounds), lambda pairs: None)
        if len(sources.starts) == 1:
            return
        largest_exponents = -(gaps(targets, sources) ** 2) / 2
        with Progress("kernel sums", self._pairs * (1 - 1 / len(sources.starts))) as progress:
            for first, second, is_mutual in rounds:
                tops = targets.lowest_tops()
                tops = np.minimum(tops[first], tops[second]) if is_mutual else tops[first]
                matter = largest_exponents[first, second] >= tops - self._cut
                progress.advance(int((~matter).sum()) * targets.size * sources.size)
                left = Round(first[matter], second[matter], is_mutual)
                self._run_round(targets, sources, left, progress.advance)

    def _run_round(
        self, targets: Blocks, sources: Blocks, meeting: Round, advance: Callable[[float], None]
    ) -> None:
        backend = self.backend
        blocks = np.c_[targets.ranges[meeting.targets], sources.ranges[meeting.sources]]
        pairs_each = targets.size * sources.size
        first_batch = int(1e9 * BATCH / (pairs_each * self._pair_time))
        for batch in paced(len(blocks), max(first_batch, backend.width)):
            some = blocks[batch]
            backend.product_sums(targets.rows, sources.rows, some, self._cut, meeting.is_mutual)
            advance(len(some) * pairs_each)

    def _results(self, notes: Array, unit: float) -> Array:
        """What the request asks for, (m,), with NaN where rounding may exceed its share."""
        request = self.job.request
        xp = self.xp
        logs = xp.log(notes[SUM]) + notes[TOP] * math.log(2) + math.log(unit)
        if request.least:
            logs = xp.maximum(logs, math.log(request.negligible))
        logs += request.log_scale
        # The most that the lengths of a target, and of a source that matters to it, add up to.
        lengths = 2 * xp.sqrt(2 * notes[HALF_SQUARE]) + xp.sqrt(2 * (self._cut + abs(notes[TOP])))
        share = (request.d + _EXPONENT_UNITS) * FLOAT64_UNIT / 2 + whitening_error(request.whiten)
        is_accurate = share * lengths**2 <= _EXPONENTS_SHARE * request.tolerance
        return xp.where(is_accurate, logs if request.log else xp.exp(logs), np.nan)

    def _prepared(self, given: Array) -> tuple[ProductRows, Array, Array]:
        """The rows in groups, with empty sums; the index that each had; and each one's group.

        A row's group is its nearest pivot. The pairs that matter then lie together in blocks.
        """
        xp = self.xp
        n, d = given.shape
        whitened = xp.empty((n, d))
        half_squares = xp.empty(n)
        groups = xp.zeros(n, np.int64)
        pivots, pivot_half_squares = self._pivots

        def measure(backend: Backend, part: slice) -> None:
            whitened[part], half_squares[part] = self._whitened(backend, given[part])
            nearness = backend.product(whitened[part], pivots) - pivot_half_squares
            groups[part] = nearness.argmax(axis=1)

        self._by_slice(measure, n)
        order = xp.argsort(groups * n + xp.arange(n))  # With no ties, every sort agrees.
        shape = rounded_up(n, ROW_MULTIPLE), rounded_up(d, COLUMN_MULTIPLE)
        rows = xp.zeros(shape)
        rough = xp.zeros(shape, np.float32)

        def arrange(backend: Backend, part: slice) -> None:
            rows[part, :d] = whitened.take(order[part], axis=0)
            rough[part] = rows[part]

        self._by_slice(arrange, n)
        notes = xp.zeros((SUM + 1, len(rows)))
        notes[HALF_SQUARE] = ABSENT
        notes[HALF_SQUARE, :n] = half_squares[order]
        notes[SKIP] = -1
        notes[TOP] = xp.where(notes[HALF_SQUARE] < ABSENT, _NO_TOP, 0.0)
        return ProductRows(rows, rough, notes, d), order, groups[order]

    def _whitened(self, backend: Backend, rows: Array) -> tuple[Array, Array]:
        """The rows about the sample's centre, and half their squared lengths, up to `ABSENT`."""
        xp = self.xp
        centre, whiten = self._frame
        centred = rows - centre
        y = centred * whiten if whiten.ndim == 1 else backend.product(centred, whiten)
        half_squares = xp.einsum("nk,nk->n", y, y) / 2
        # So far a row would overflow float32. It matters to no target that can be vouched for.
        is_near = half_squares < ABSENT
        y[xp.flatnonzero(~is_near)] = 0
        return y, xp.where(is_near, half_squares, ABSENT)

    @cached_property
    def _frame(self) -> tuple[Array, Array]:
        """The centre, and the whitener or its diagonal if that is all of it, on the device."""
        is_diagonal = np.count_nonzero(self.whiten) == len(self.whiten)
        whiten = self.whiten.diagonal() if is_diagonal else self.whiten
        return self.backend.to_device(self.job.sources.centre), self.backend.to_device(whiten)

    @cached_property
    def _pivots(self) -> tuple[Array, Array]:
        """Some whitened sources, each followed by its nearest, and their half squares."""
        backend = self.backend
        sources = self.job.sources
        count = min(math.isqrt(sources.n) // 2 + 1, _MOST_PIVOTS)
        rows = backend.to_device(probe(backend, sources.rows, count))
        pivots, half_squares = self._whitened(backend, rows)
        nearness = backend.to_host(backend.product(pivots, pivots) - half_squares)
        chain = [0]
        while len(chain) < len(nearness):
            nearness[:, chain[-1]] = -np.inf
            chain.append(int(nearness[chain[-1]].argmax()))
        index = backend.to_device(np.array(chain))
        return pivots.take(index, axis=0), half_squares[index]

    def _by_slice(self, task: Callable[[Backend, slice], None], n: int) -> None:
        numbers_each = max(self.job.sources.d, _MOST_PIVOTS)
        step = max(_CHUNKS_IN_SLICE * self.backend.chunk // numbers_each, ROW_MULTIPLE)
        parts = [slice(start, min(start + step, n)) for start in range(0, n, step)]
        self.backend.side_by_side(task, parts)
