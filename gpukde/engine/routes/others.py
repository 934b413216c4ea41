"""Gaussian sums in which each target leaves out one source.

The targets are lonely rows. In few dimensions they are few, and most sources are far from all of
them. One quick pass then picks out the rest, as ordering every source would take far longer.
"""

import math
from dataclasses import replace

import numpy as np

from gpukde.backends.base import Array, Frame
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.patch import has_lattices
from gpukde.engine.pricing.jobs import OthersJob
from gpukde.engine.request import GaussianRequest
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.tiles import Guess, Ladder
from gpukde.kernels.gaussian import BASE2
from gpukde.runtime.progress import Progress
from gpukde.runtime.settings import FINEST

#: Ordering the sources takes as long as visiting them all for this many targets.
_FEW_TARGETS = 16
#: Picking out the near sources pays if there are this many sources for each target.
_SOURCES_EACH = 100
#: The first pick serves sums down to this share of an average weight: a neighbour at 4 bandwidths.
_LEAST_SHARE = math.exp(-8)
#: From so many targets, with at most so many sources for each, whole tiles are several times as
#: fast. They cannot leave a row out, so its term is subtracted from a sum with more digits.
_MANY_TARGETS = 512
_SOURCES_EACH_IN_TILES = 16
#: Those digits suffice if the other rows make up this share of the sum.
_LEAST_OTHERS = 1e-3
#: The side of a cell, in bandwidths. Reaches are this much longer, to allow for rounding.
_CELL = 2.0
_SPARE = 1.01
#: Cells beyond this many from the centre count as one, so that their numbers are exact.
_LAST_CELL = 2.0**30
#: Cells share the entries of a table that stays in the cache. A clash only keeps more sources.
_TABLE = 1 << 20
_STRIDES = np.array([1, 1021, 10211])
#: A target that reaches more cells than this is left for a visit to all the sources.
_MOST_CELLS = 1 << 16


class OneByOne(Route[OthersJob]):
    """It stands in for the routes that cannot leave a source out, and always works in float64."""

    def __init__(self, job: OthersJob) -> None:
        super().__init__(job)
        self.prunes = job.algorithm != "direct" and job.m > _FEW_TARGETS
        self.name = "pruned" if self.prunes else "direct"

    def is_asked_for(self) -> bool:
        return self.job.algorithm != "matmul"

    def price(self) -> float:
        job = self.job
        if has_lattices(job.sources.d):  # No other route competes, so probing would be wasted.
            self.reason = "each target leaves a row out"
            return 0.0
        visited = float(job.probes.visited.mean()) if self.prunes else job.sources.n
        # One pass finds each target's largest term, and another adds the terms.
        time = job.prices.call + 2 * job.m * visited * (job.prices.load + job.prices.pair)
        return time + self.prunes * job.ordering_time

    def run(self) -> Array:
        job = self.job
        request = job.request
        sources = job.sources
        backend = sources.backend
        xp = backend.xp
        is_sparse = has_lattices(sources.d) and sources.n > _SOURCES_EACH * job.m
        if job.is_leftover or job.algorithm == "direct" or not is_sparse:
            return self._sums(sources, job.targets, job.skips)
        cells = _Cells(sources, request.whiten)
        values = xp.full((job.m, len(request.orders)), np.nan)
        pending = np.arange(job.m)
        least = _LEAST_SHARE * request.total / request.count
        log_least = np.full(job.m, math.log(least))
        first_reach = replace(request, least=least).reach
        # A smaller sum needs a longer reach. A derivative's polynomial at most doubles the growth.
        growth = 4 if request.order else 2
        # What the first pick adds up to is a least sum, and so sets the reach of the second.
        for _ in range(2):
            reaches = np.sqrt(first_reach**2 + growth * (math.log(least) - log_least))
            fits = cells.can_reach(reaches)
            if not fits.any():
                break
            index = backend.to_device(pending[fits])
            targets = job.targets.take(index, axis=0)
            near = cells.near(targets, reaches[fits], job.skips[index])
            found = self._sums(sources.take(near), targets, xp.searchsorted(near, job.skips[index]))
            log_sums = backend.to_host(found[:, 0]) - request.log_scale
            is_short = ~(log_sums >= log_least[fits])
            found[backend.to_device(np.flatnonzero(is_short))] = np.nan
            values[index] = found
            pending = pending[fits][is_short]
            log_least = log_sums[is_short] - 1
        return values

    def _sums(self, sources: Sources, targets: Array, skips: Array) -> Array:
        request = self.job.request
        backend = sources.backend
        xp = backend.xp
        result = xp.empty((len(targets), len(request.orders)))
        pending = xp.arange(len(targets))
        prunes = self.prunes and len(targets) > _FEW_TARGETS
        with Progress("kernel sums", len(targets)) as progress:
            if prunes:
                frame = Frame(sources.centre, request.whiten * BASE2)
                sources, skips = tiles.ordered_with_skips(sources, frame, skips)
                # A target is near the row that it leaves out, so this orders the targets too.
                pending = xp.argsort(skips)
            if prunes and _can_subtract(request, sources, targets, skips):
                found = _by_subtracting(request, sources, skips[pending], progress)
                result[:, 0][pending] = found
                pending = pending[xp.flatnonzero(xp.isnan(found))]
            if len(pending):
                ladder = Ladder(request, sources, progress, prunes)
                sums = ladder.factored(targets.take(pending, axis=0), skips[pending])
                ladder.columns.write(backend, *sums, result, pending)
        return result


def _can_subtract(request: GaussianRequest, sources: Sources, targets: Array, skips: Array) -> bool:
    """Whether the targets are the rows that they leave out, and are enough to fill narrow tiles."""
    if request.order or not request.log or not has_lattices(request.d):
        return False
    is_crowded = len(targets) >= max(_MANY_TARGETS, sources.n / _SOURCES_EACH_IN_TILES)
    if not is_crowded or _LEAST_OTHERS * request.tolerance < FINEST:
        return False
    return bool((sources.rows.take(skips, axis=0) == targets).all())


def _by_subtracting(
    request: GaussianRequest, sources: Sources, index: Array, progress: Progress
) -> Array:
    """Log sums at these rows less their own terms, or NaN where too few digits would be left."""
    backend = sources.backend
    xp = backend.xp
    tolerance = (1 - request.tolerance) * _LEAST_OTHERS * request.tolerance
    finer = replace(request, tolerance=tolerance, log=False, log_scale=0.0)
    own = sources.weights if len(sources.weights) == 1 else sources.weights[index]
    ladder = Ladder(finer, sources, progress, prunes=True)
    guess = Guess(0.9 * float(own.min()), depth=1 / request.d)
    sums = xp.empty((len(index), 1))
    found = ladder.climb(sources.rows.take(index, axis=0), np.float64, guess)
    ladder.columns.write(backend, *found, sums, None)
    others = sums[:, 0] - own
    others = xp.where(others >= _LEAST_OTHERS * sums[:, 0], others, np.nan)
    return xp.log(others) + request.log_scale


class _Cells:
    """The sources' cells in a lattice along the data's axes, for d <= 3."""

    def __init__(self, sources: Sources, whiten: np.ndarray) -> None:
        self.sources = sources
        backend = sources.backend
        root = np.linalg.inv(whiten)
        bandwidths = np.linalg.norm(root, axis=1)
        self.scales = 1 / (_CELL * bandwidths)
        #: The most cells that one bandwidth spans, in any direction.
        self.stretch = _SPARE * np.linalg.norm(root * self.scales[:, None], 2)
        self.entries = backend.xp.zeros(sources.n, np.int32)

        def locate(part: slice) -> None:
            self.entries[part] = self._entries_of(sources.rows[part])

        backend.by_chunk(locate, sources.n)

    def can_reach(self, reaches: np.ndarray) -> np.ndarray:
        return 2 * reaches * self.stretch + 3 < _MOST_CELLS ** (1 / self.sources.d)

    def near(self, targets: Array, reaches: np.ndarray, also: Array) -> Array:
        """Ascending indices that include `also`, and every source within a target's reach."""
        backend = self.sources.backend
        xp = backend.xp
        d = self.sources.d
        entries = self._entries_of(targets)
        radii = np.ceil(reaches * self.stretch).astype(int)
        is_marked = xp.zeros(_TABLE, bool)
        for radius in np.unique(radii).tolist():
            steps = np.indices((2 * radius + 1,) * d).reshape(d, -1).T - radius
            is_within = (np.maximum(np.abs(steps) - 1, 0) ** 2).sum(axis=1) < radius**2
            offsets = backend.to_device(steps[is_within] @ _STRIDES[:d])
            centres = entries[backend.to_device(np.flatnonzero(radii == radius))]
            for first in range(0, len(centres), step := max(_TABLE // len(offsets), 1)):
                is_marked[(centres[first : first + step, None] + offsets) & (_TABLE - 1)] = True
        is_near = xp.zeros(self.sources.n, bool)

        def look_up(part: slice) -> None:
            is_near[part] = is_marked.take(self.entries[part])

        backend.by_chunk(look_up, self.sources.n)
        is_near[also] = True
        return xp.flatnonzero(is_near)

    def _entries_of(self, rows: Array) -> Array:
        xp = self.sources.backend.xp

        def cells_along(k: int) -> Array:
            y = rows[:, k] - float(self.sources.centre[k])
            y *= float(self.scales[k])
            xp.clip(y, -_LAST_CELL, _LAST_CELL, out=y)
            return xp.floor(y, out=y).astype(np.int32)

        keys = cells_along(0)
        for k in range(1, self.sources.d):
            keys += cells_along(k) * int(_STRIDES[k])  # An overflow spares the lowest bits.
        keys &= _TABLE - 1
        return keys
