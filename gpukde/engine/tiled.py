"""The direct and pruned routes at points: kernels added one by one, a tile at a time.

The two differ only in whether the sources are ordered, so that distant ones can be
skipped. Targets climb a ladder, and leave it at the first rung that meets the tolerance:

1. tiles in the plan's precision, or in float64 if they are too wide for float32;
2. tiles in float64, reaching as far as the sum found so far requires;
3. one target at a time, with its largest term factored out. This always succeeds.
"""

import math
from dataclasses import dataclass

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, Summand, TileJob, Tiles, Tree
from gpukde.engine import tiles as tiling
from gpukde.engine.planner import Plan
from gpukde.engine.progress import Progress, paced
from gpukde.engine.question import Question
from gpukde.engine.sources import Sources, probe
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import BASE2

#: Results for this many numbers are held at once.
WORKSPACE = 1 << 22
#: One tile against one piece of the sources takes about this many operations at most.
_ITEM = 1 << 27
#: ln(total weight / sum) to assume before the sum is known.
_TYPICAL_DEPTH = np.array(10.0)


@dataclass
class Walker:
    """Runs tiles against one tree, in batches that keep Ctrl-C and the bar responsive."""

    backend: Backend
    tree: Tree
    summand: Summand
    share: float  # the largest share of the sources that a tile is expected to visit
    progress: Progress

    def job(self, tiles: Tiles, shifts: Array = None, positions: Array = None) -> TileJob:
        xp, m = self.backend.xp, len(tiles.rows)
        pieces = max(1, min(self.backend.width // len(tiles.cuts), len(self.tree.rows) >> 12))
        shifts = xp.zeros(len(tiles.cuts)) if shifts is None else shifts
        sums, radii = xp.zeros((pieces, m, self.summand.columns)), xp.full(m, np.inf)
        return TileJob(self.tree, tiles, self.summand, np.float64, shifts, positions, sums, radii)

    def run(self, job: TileJob, chosen: np.ndarray, dtype: type[np.floating]) -> None:
        """Add the sums of the tiles where `chosen` is true."""
        (n, d), pieces = self.tree.rows.shape, len(job.sums)
        index = np.flatnonzero(chosen)
        # Scrambled, so that one batch takes as long as another.
        index = index[np.argsort(index * 0.6180339887 % 1)]
        each = (job.tiles.size + d * d / 4 + 8) * (6 + d + 2 * self.summand.columns)
        span = min(n, pieces * int(1 + _ITEM / (each * self.share)))
        for low in range(0, n, span):
            high = min(low + span, n)
            edges = low + np.arange(pieces + 1) * (high - low) // pieces
            for batch in paced(len(index), int(self.backend.width * _ITEM / (each * span))):
                self.backend.tile_sums(job._replace(dtype=dtype), np.sort(index[batch]), edges)
                self.progress.advance(len(index[batch]) * job.tiles.size * (high - low) / n)


def sums_at(question: Question, plan: Plan, given: Sources, targets: Array) -> Array:
    """The answers at the targets, (m, len(question.orders))."""
    backend, xp, m = given.backend, given.backend.xp, len(targets)
    whiten, prune = question.whiten * BASE2, plan.route == "pruned"
    ordered = given.ordered(whiten) if prune else None
    sources = ordered.sources if ordered else given
    # Tree weights are at most 1, which merged rows may exceed.
    heaviest = float(sources.weights.max())
    tree = sources.tree(whiten, xp.log2(sources.weights / heaviest), prune)
    index, least = None, question.floor
    if ordered and ordered.index is not None and _same_rows(backend, given.rows, targets):
        # Each row's sum includes its own weight.
        index, targets, least = ordered.index, sources.rows, 0.9 * question.total / question.count
    elif m > backend.tile and (prune or plan.dtype == np.float32 or sources.n > 8192):
        # Narrow tiles skip more sources, lose fewer digits and allow cheaper arithmetic.
        index = tiling.spatial_order(backend, targets, Frame(sources.centre, whiten))
        targets = targets.take(index, axis=0)

    polynomials = [
        gaussian.derivative_polynomial(question.directions[list(order)]) if order else {(): 1.0}
        for order in question.orders
    ]
    monomials = sorted({monomial for p in polynomials for monomial in p} - {()})
    column = {monomial: k for k, monomial in enumerate([(), *monomials])}
    result = xp.empty((m, len(polynomials)))
    step = max(1, WORKSPACE // len(column) // backend.tile) * backend.tile
    with Progress("kernel sums", m) as progress:
        walker = Walker(backend, tree, Summand(tuple(monomials)), plan.share, progress)
        for start in range(0, m, step):
            part = slice(start, start + step)
            sums, exponent = _climb(question, plan, walker, targets[part], heaviest, least)
            log_scale = exponent * math.log(2) + (question.log_scale + math.log(heaviest))
            to = part if index is None else index[part]
            if question.local:
                logs = xp.log(sums[:, 0]) + log_scale
                result.ravel()[to] = logs if question.log else xp.exp(logs)
                continue
            for k, p in enumerate(polynomials):
                terms = (c / BASE2 ** len(each) * sums[:, column[each]] for each, c in p.items())
                result[to, k] = sum(terms) * xp.exp(log_scale)
    return result


def _climb(
    question: Question, plan: Plan, walker: Walker, targets: Array, unit: float, guess: float
) -> tuple[Array, Array]:
    """Sums, (m, columns), in weights of `unit`, and the power of 2 that each row lacks.

    The first rung assumes that the sums are at least `guess`.
    """
    backend, xp, m = walker.backend, walker.backend.xp, len(targets)
    total, prune = question.total / unit, plan.route == "pruned"
    size = backend.tile if prune else backend.direct_tile
    sums, exponent = xp.zeros((m, walker.summand.columns)), xp.zeros(m)

    def cuts(least_log2: Array) -> Array:
        if not prune:
            return np.inf
        if not question.local:
            return (question.reach * BASE2) ** 2
        return math.log2(total / (0.2 * question.tolerance)) - least_log2

    def by_tile(index: Array, least: Array, first: type[np.floating]) -> Array:
        """Fill in sums, assuming that they are at least `least`. Returns those to redo."""
        rows = targets if len(index) == m else targets.take(index, axis=0)
        tiles = tiling.make_tiles(backend, rows, size, walker.tree.frame, cuts(xp.log2(least)))
        radii = tiling.tile_radii(backend, tiles) / BASE2
        # A typical target is well inside the corners of its box.
        narrow = question.allows(first, radii / math.sqrt(question.d), _TYPICAL_DEPTH)
        wide = ~narrow & question.allows(np.float64, radii, _TYPICAL_DEPTH)
        job = walker.job(tiles)
        walker.run(job, narrow, first)
        walker.run(job, wide, np.float64)
        found = job.sums[0] if len(job.sums) == 1 else job.sums.sum(axis=0)
        sums[slice(None) if len(index) == m else index] = found
        good = job.radii < np.inf
        if question.local:
            good &= found[:, 0] >= (least if prune else 1e-280)
        for chosen, dtype in (narrow, first), (wide, np.float64):
            # Most tiles are narrow enough for any sum, and need no closer look.
            chosen &= ~question.allows(dtype, radii, np.array(650.0))
            if chosen.any():
                at = backend.to_device(np.flatnonzero(np.repeat(chosen, tiles.size)[: len(rows)]))
                depth = xp.full(1, float(_TYPICAL_DEPTH))
                if question.local:
                    depth = 1 + xp.log(total / xp.clip(found[at, 0], 1e-280, total))
                good[at] &= question.allows(dtype, xp.sqrt(job.radii[at]) / BASE2, depth)
        return index[xp.flatnonzero(~good)]

    pending = by_tile(xp.arange(m), xp.full(1, guess / unit), plan.dtype)
    if len(pending) and (prune or plan.dtype == np.float32):
        found = sums[pending, 0]
        # With little or nothing found, a tile would have to reach across the whole sample.
        known = found > (1e-12 * total / question.count if prune and question.local else -1)
        if bool(known.any()):
            least = xp.maximum(found[xp.flatnonzero(known)] / 2, 1e-280)
            failed = by_tile(pending[xp.flatnonzero(known)], least, np.float64)
            pending = xp.concatenate([pending[xp.flatnonzero(~known)], failed])
    if len(pending):
        rows, largest = targets.take(pending, axis=0), xp.zeros(len(pending))
        if question.local:
            first = backend.width * _ITEM // (64 * walker.tree.rows.size)
            for batch in paced(len(rows), first):
                largest[batch] = backend.largest_terms(walker.tree, rows[batch])
        tiles = tiling.make_tiles(backend, rows, 1, walker.tree.frame, cuts(largest))
        job = walker.job(tiles, shifts=-largest)
        walker.run(job, np.ones(len(rows), bool), np.float64)
        found = job.sums.sum(axis=0)
        if question.local:
            # Past 1e8 bandwidths the exponents' rounding exceeds 1, and so does the log's.
            count = float(question.count)
            found = xp.where(found < count, xp.maximum(found, 1.0), count)
        sums[pending], exponent[pending] = found, largest
    return sums, exponent


def _same_rows(backend: Backend, rows: Array, others: Array) -> bool:
    if rows.shape != others.shape:
        return False
    if not np.array_equal(probe(backend, rows, 8), probe(backend, others, 8)):
        return False
    return bool((rows == others).all())
