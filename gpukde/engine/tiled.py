"""The direct and pruned routes at points: kernels added one by one, a tile at a time.

The two differ only in whether the sources are ordered, so that distant ones can be
skipped. Targets climb a ladder, and leave it at the first rung that meets the tolerance:

1. tiles in the plan's precision, or in float64 if they are too wide for float32;
2. tiles in float64, reaching as far as the sum found so far requires;
3. each target with its largest term factored out. This always succeeds.

A job of a few hundred rows first tries one float64 tile, with no planning.
"""

import math
from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpukde.backends import SMALL, Backend
from gpukde.backends.base import Array, Frame, Summand, TileJob, Tiles, Tree
from gpukde.data.sources import Sources, probe
from gpukde.engine import tiles as tiling
from gpukde.engine.ordering import in_order, tree_over
from gpukde.engine.planner import Plan
from gpukde.engine.question import CUT_SHARE, Question
from gpukde.engine.rounding import Rounding, monomial_size
from gpukde.engine.walker import ITEM, WORKSPACE, Walker
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import BASE2, Monomial
from gpukde.runtime.progress import Progress, paced

#: The share of the tolerance for cuts and rounding. The rest covers what their bounds leave out.
_BOUNDED_SHARE = 0.95
#: Sums below this may have lost terms to underflow.
_SMALLEST = 1e-280
#: Stands for a sum of 0 where it must be divided by.
_TINY = float(np.finfo(float).tiny)
_NO_CUT = np.full(1, np.inf)
#: From this many pairs times axes the last rung works in tiles, which repays another compilation.
SHARED_WORK = 1 << 35


class _Guess(NamedTuple):
    """What the first rung assumes about the sums. A wrong guess costs only time."""

    least: float  # a sum that most exceed
    depth: float  # the mean depth of their terms, as `rounding` defines it


def sums_at(question: Question, plan: Plan, given: Sources, targets: Array) -> Array:
    """The answers at the targets, (m, len(question.orders))."""
    backend, xp, m = given.backend, given.backend.xp, len(targets)
    whiten, prune = question.whiten * BASE2, plan.route == "pruned"
    ordered = in_order(given, whiten) if prune else None
    sources = ordered.sources if ordered else given
    # Tree weights are at most 1, which merged rows may exceed.
    heaviest = float(sources.weights.max())
    tree = tree_over(sources, whiten, xp.log2(sources.weights / heaviest), prune)
    index = None
    guess = _Guess(question.least or question.typical, depth=1 + question.d / 2)
    is_own = _same_rows(backend, given.rows, targets)
    if is_own:  # Each row's sum includes its own term, which is most of it in many dimensions.
        own_term = 0.9 * question.total / question.count
        guess = _Guess(question.least or own_term, depth=1 / question.d)
    if ordered and ordered.index is not None and is_own:
        index, targets = ordered.index, sources.rows
    elif m > backend.tile and (prune or plan.dtype == np.float32 or sources.n > 8192):
        # Narrow tiles skip more sources, lose fewer digits and allow cheaper arithmetic.
        index = tiling.spatial_order(backend, targets, Frame(sources.centre, whiten))
        targets = backend.take(targets, index)

    columns = _Columns(question, heaviest)
    result = xp.empty((m, len(question.orders)))
    step = max(1, WORKSPACE // columns.summand.columns // backend.tile) * backend.tile
    is_small = (
        backend.name == "numpy"
        and not prune
        and m <= backend.direct_tile
        and m * sources.n <= SMALL
    )
    with Progress("kernel sums", m) as progress:
        walker = Walker(backend, tree, columns.summand, plan.share, progress)
        for start in range(0, m, step):
            part = slice(start, start + step)
            found = _at_once(question, walker, targets[part], heaviest) if is_small else None
            if found is None:
                found = _climb(question, plan, walker, targets[part], heaviest, guess)
            where = (result[part], None) if index is None else (result, index[part])
            columns.write(backend, *found, *where)
    return result


def sums_of_others(question: Question, ordered: Sources, index: Array) -> Array:
    """The answers at the sources with these indices, each leaving itself out."""
    xp, columns = ordered.backend.xp, _Columns(question, 1.0)
    tree = tree_over(ordered, question.whiten * BASE2, xp.log2(ordered.weights), is_ordered=True)
    with Progress("kernel sums", len(index)) as progress:
        walker = Walker(ordered.backend, tree, columns.summand, 1.0, progress)
        sums, exponent = _factored(
            question, walker, ordered.rows.take(index, axis=0), True, 1.0, index
        )
    result = xp.empty((len(index), len(question.orders)))
    columns.write(ordered.backend, sums, exponent, result, None)
    return result


class _Columns:
    """The monomial sums that a question needs, and the way from them to its answers."""

    def __init__(self, question: Question, unit: float) -> None:
        self.question, self.log_scale = question, question.log_scale + math.log(unit)
        self.negligible = question.negligible / unit
        directions = question.directions
        self.polynomials: list[dict[Monomial, float]] = [
            gaussian.derivative_polynomial(directions[list(order)]) if order else {(): 1.0}
            for order in question.orders
        ]
        self.summand = Summand(tuple(sorted({m for p in self.polynomials for m in p} - {()})))

    def write(
        self, backend: Backend, sums: Array, exponent: Array, out: Array, index: Array
    ) -> None:
        """Put the answers in the rows of `out` that `index` names, or in order if it is None."""

        def task(part: slice) -> None:
            for k, answer in enumerate(self._answers(backend.xp, sums[part], exponent[part])):
                out[:, k][part if index is None else index[part]] = answer

        backend.by_chunk(task, len(sums))

    def _answers(self, xp: ModuleType, sums: Array, exponent: Array) -> list[Array]:
        column = dict(zip([(), *self.summand.monomials], sums.T, strict=True))
        log_scale = exponent * math.log(2) + self.log_scale

        def combined(p: dict[Monomial, float]) -> Array:
            return sum(c / BASE2 ** len(monomial) * column[monomial] for monomial, c in p.items())

        if not self.question.local:
            return [combined(p) * xp.exp(log_scale) for p in self.polynomials]
        total = xp.maximum(column[()], self.negligible)
        logs = xp.log(total) + log_scale
        ratios = [combined(p) / total for p in self.polynomials[1:]]
        return [logs if self.question.log else xp.exp(logs), *ratios]


def _cuts(xp: ModuleType, question: Question, prune: bool, unit: float, least_log2: Array) -> Array:
    """The squared distances beyond which sources cannot matter to sums at least this large."""
    if not prune:
        return np.inf
    if not question.local:
        return (question.reach * BASE2) ** 2
    cuts = math.log2(question.total / unit / (CUT_SHARE * question.tolerance)) - least_log2
    if question.order:
        # Monomials grow with the distance. The wider cut is less deep than twice the first.
        cuts = xp.maximum(cuts, 4.0 * question.order)
        cuts = cuts + xp.log2(monomial_size(2 * math.log(2) * cuts, question.order))
    return cuts


def _are_accurate(
    question: Question, walker: Walker, job: TileJob, at: Array, skipped: Array, unit: float
) -> Array:
    """Whether the sums of the targets `at`, taken in `job.dtype`, are within the tolerance.

    Sources beyond the cuts would add at most `skipped` to a local sum. Sums are in `unit`.
    """
    xp, n, order = walker.backend.xp, len(walker.tree.rows), question.order
    rounding = Rounding(job.dtype, question.whiten)
    sums = xp.maximum(job.sums[:, at, 0].sum(axis=0), _TINY)
    if question.local:
        allowed = _BOUNDED_SHARE * question.tolerance * xp.maximum(sums, question.least / unit)
        allowed -= skipped
    else:
        # The peak is at least any sum, and at least the heaviest row's own term.
        peak = float(xp.where(sums > 1, sums, 1.0).max())
        allowed = (_BOUNDED_SHARE - CUT_SHARE) * question.tolerance * peak
    # Terms below exp(-s) of their mean make up at most exp(-s) of the sum, which bounds the
    # mean size of the exponents. Depths are no larger, and float32 measures them.
    depth = exponent = xp.maximum(math.log(n) - xp.log(sums), 0.0) + order
    if job.dtype == np.float32 and not order:
        depth = job.square_sums[:, at].sum(axis=0) * math.log(2) / sums
    if len(walker.tree.weights) == 1:  # Equal weights have the logarithm 0.
        exponent = 0.0
    allowed = allowed / monomial_size(depth, order) - n * rounding.underflow
    radii = xp.sqrt(job.radii[at]) / BASE2
    is_within = rounding.allows(radii, depth, allowed / sums, order=order, exponent=exponent)
    return is_within & (allowed > 0)


def _at_once(
    question: Question, walker: Walker, targets: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """As `_climb`, in one tile, for a job that takes less time than planning tiles would."""
    m, (n, d) = len(targets), walker.tree.rows.shape
    job = walker.job(
        Tiles(targets, m, walker.tree.frame.origin[None], np.zeros((1, 2, d)), _NO_CUT)
    )
    walker.backend.tile_sums(job, np.zeros(1, int), np.array([0, n]))
    is_accurate = _are_accurate(question, walker, job, slice(None), 0.0, unit).all()
    return (job.sums[0], np.zeros(m)) if is_accurate else None


def _climb(
    question: Question, plan: Plan, walker: Walker, targets: Array, unit: float, guess: _Guess
) -> tuple[Array, Array]:
    """Sums, (m, columns), in weights of `unit`, and the power of 2 that each row lacks."""
    backend, xp, m = walker.backend, walker.backend.xp, len(targets)
    total, prune = question.total / unit, plan.route == "pruned"
    size = backend.tile if prune else backend.direct_tile
    sums, exponent = xp.zeros((m, walker.summand.columns)), xp.zeros(m)

    def by_tile(index: Array, least: Array, first: type[np.floating]) -> Array:
        """Fill in sums, assuming that they are at least `least`. Returns those to redo."""
        rows = targets if len(index) == m else targets.take(index, axis=0)
        cuts = _cuts(xp, question, prune, unit, xp.log2(least))
        job = walker.job(tiling.make_tiles(backend, rows, size, walker.tree.frame, cuts))
        skipped = xp.zeros(len(rows)) + (CUT_SHARE * question.tolerance * least if prune else 0.0)
        # A typical target is well inside the corners of its box.
        radii = backend.to_host(job.tiles.radii) / BASE2 / math.sqrt(question.d)
        untried = np.ones(len(radii), bool)
        is_accurate = xp.zeros(len(rows), bool)
        for dtype in dict.fromkeys([first, np.float64]):
            chosen = untried & question.may_use(dtype, radii, guess.depth)
            untried &= ~chosen
            if chosen.any():
                walker.run(job, chosen, dtype)
                at = tiling.rows_of(backend, job.tiles, chosen)
                is_accurate[at] = _are_accurate(
                    question, walker, job._replace(dtype=dtype), at, skipped[at], unit
                )
        sums[slice(None) if len(index) == m else index] = job.sums.sum(axis=0)
        return index[xp.flatnonzero(~is_accurate)]

    pending = by_tile(xp.arange(m), xp.full(1, guess.least / unit), plan.dtype)
    if len(pending) and (prune or plan.dtype == np.float32):
        found = xp.maximum(sums[pending, 0], 2 * question.least / unit)
        # With little or nothing found, a tile would have to reach across the whole sample.
        known = found > (1e-12 * total / question.count if prune and question.local else -1)
        if bool(known.any()):
            least = xp.maximum(found[xp.flatnonzero(known)] / 2, _SMALLEST)
            failed = by_tile(pending[xp.flatnonzero(known)], least, np.float64)
            pending = xp.concatenate([pending[xp.flatnonzero(~known)], failed])
    if len(pending):
        rows, skips = targets.take(pending, axis=0), xp.full(len(pending), -1, np.int64)
        sums[pending], exponent[pending] = _factored(question, walker, rows, prune, unit, skips)
    return sums, exponent


def _factored(
    question: Question, walker: Walker, rows: Array, prune: bool, unit: float, skips: Array
) -> tuple[Array, Array]:
    """The last rung of `_climb`. Each target leaves out the source that `skips` names."""
    backend, xp = walker.backend, walker.backend.xp
    largest = xp.zeros(len(rows))
    relative = question.local and not question.least
    if relative:
        for batch in paced(len(rows), backend.width * ITEM // (64 * walker.tree.rows.size)):
            largest[batch] = backend.largest_terms(walker.tree, rows[batch], skips[batch])
    found = xp.zeros((len(rows), walker.summand.columns))
    cuts = xp.zeros(len(rows))
    cuts[:] = _cuts(xp, question, prune, unit, largest + math.log2(question.least / unit or 1))
    alone = xp.arange(len(rows))
    if relative and _can_share(question, len(rows) * walker.tree.rows.size, largest, skips):
        found, alone = _in_shared_tiles(question, walker, rows, cuts, largest)
    if len(alone):
        tiles = tiling.make_tiles(backend, rows[alone], 1, walker.tree.frame, cuts[alone])
        job = walker.job(tiles)._replace(shifts=-largest[alone], skips=skips[alone])
        walker.run(job, np.ones(len(alone), bool), np.float64)
        found[alone] = job.sums.sum(axis=0)
    if relative:
        # Past 1e8 bandwidths the exponents' rounding exceeds 1, and so does the log's.
        count = float(question.count)
        found[:, 0] = xp.where(found[:, 0] < count, xp.maximum(found[:, 0], 1.0), count)
    return found, largest


def _can_share(question: Question, work: int, largest: Array, skips: Array) -> bool:
    """Whether far targets are many enough to gain from tiles, and near enough for their digits."""
    if work < SHARED_WORK or int(skips.max()) >= 0:
        return False
    return -1e-14 * float(largest.min()) < question.tolerance


def _in_shared_tiles(
    question: Question, walker: Walker, rows: Array, cuts: Array, largest: Array
) -> tuple[Array, Array]:
    """Sums with the largest terms factored out, and the indices of those that are not accurate.

    A tile has one shift. An extra axis, on which all sources are at 0, gives each target the
    squared distance that makes up the difference.
    """
    backend, xp, size = walker.backend, walker.backend.xp, walker.backend.tile
    shifts = tiling.largest_in_each(backend, -largest, len(rows), size)
    excess = shifts[xp.arange(len(rows)) // size] + largest
    rows = xp.concatenate([rows, xp.sqrt(excess)[:, None]], axis=1)
    walker = replace(walker, tree=_with_extra_axis(xp, walker.tree))
    job = walker.job(tiling.make_tiles(backend, rows, size, walker.tree.frame, cuts))
    walker.run(job._replace(shifts=shifts), np.ones(len(shifts), bool), np.float64)
    depth = math.log(question.count) + question.order + (excess - largest) * math.log(2)
    is_accurate = question.may_use(np.float64, xp.sqrt(job.radii) / BASE2, depth)
    return job.sums.sum(axis=0), xp.flatnonzero(~is_accurate)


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


def _same_rows(backend: Backend, rows: Array, others: Array) -> bool:
    if rows.shape != others.shape:
        return False
    if not np.array_equal(probe(backend, rows, 8), probe(backend, others, 8)):
        return False
    return bool((rows == others).all())
