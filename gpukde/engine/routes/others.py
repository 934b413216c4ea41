"""Gaussian sums in which each target leaves out one source, with a tile for each target.

The targets are lonely rows. In few dimensions they are few, and most sources are far from all of
them. One quick pass then picks out the rest, as ordering every source would take far longer.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from gpukde.backends.base import Array, Frame
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.patch import has_lattices
from gpukde.engine.pricing.jobs import OthersJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.tiles import Ladder
from gpukde.kernels.gaussian import BASE2
from gpukde.runtime.progress import Progress

#: Ordering the sources takes as long as visiting them all for this many targets.
_FEW_TARGETS = 16
#: Picking out the near sources pays if there are this many sources for each target.
_SOURCES_EACH = 100
#: They serve sums down to this share of an average weight: one neighbour at 7 bandwidths.
_LEAST_SHARE = math.exp(-25)
#: The reach spans this many cells, with a little to spare for rounding.
_CELLS = 3
_SPARE = 1.01
#: Cells beyond this many from the centre count as one, so that their numbers are exact.
_LAST_CELL = 2.0**30
#: Cells share the entries of a table that stays in the cache. A clash only keeps more sources.
_TABLE = 1 << 20
_STRIDES = (1, 1021, 10211)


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
        xp = sources.backend.xp
        is_sparse = has_lattices(sources.d) and sources.n > _SOURCES_EACH * job.m
        if job.is_leftover or job.algorithm == "direct" or not is_sparse:
            return self._sums(sources, job.skips)
        least = _LEAST_SHARE * request.total / request.count
        near = self._near_sources(replace(request, least=least).reach)
        values = self._sums(sources.take(near), xp.searchsorted(near, job.skips))
        # The sources beyond the reach may be much of a smaller sum.
        values[xp.flatnonzero(~(values[:, 0] >= math.log(least) + request.log_scale))] = np.nan
        return values

    def _sums(self, sources: Sources, skips: Array) -> Array:
        job = self.job
        if self.prunes:
            frame = Frame(sources.centre, job.request.whiten * BASE2)
            sources, skips = tiles.ordered_with_skips(sources, frame, skips)
        result = sources.backend.xp.empty((job.m, len(job.request.orders)))
        with Progress("kernel sums", job.m) as progress:
            ladder = Ladder(job.request, sources, progress, self.prunes)
            found = ladder.factored(job.targets, skips)
        ladder.columns.write(sources.backend, *found, result, None)
        return result

    def _near_sources(self, reach: float) -> Array:
        """Ascending indices that include the skipped sources, and all within reach of a target."""
        job = self.job
        sources = job.sources
        backend = sources.backend
        xp = backend.xp
        bandwidths = np.linalg.norm(np.linalg.inv(job.request.whiten), axis=1)
        scales = _CELLS / (_SPARE * reach * bandwidths)
        strides = _STRIDES[: sources.d]

        def entries(rows: Array) -> Array:
            keys: Array = 0.0
            for k, stride in enumerate(strides):
                cells = (rows[:, k] - float(sources.centre[k])) * float(scales[k])
                keys += xp.floor(xp.clip(cells, -_LAST_CELL, _LAST_CELL)) * stride
            return keys.astype(np.int64) & (_TABLE - 1)

        steps = list(itertools.product(range(-_CELLS, _CELLS + 1), repeat=sources.d))
        around = entries(job.targets)[:, None] + backend.to_device(np.array(steps) @ strides)
        is_marked = xp.zeros(_TABLE, bool)
        is_marked[around.ravel() & (_TABLE - 1)] = True
        is_near = xp.zeros(sources.n, bool)

        def look_up(part: slice) -> None:
            is_near[part] = is_marked.take(entries(sources.rows[part]))

        backend.by_chunk(look_up, sources.n)
        is_near[job.skips] = True
        return xp.flatnonzero(is_near)
