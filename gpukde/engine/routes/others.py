"""Gaussian sums in which each target leaves out one source, with a tile for each target."""

from gpukde.backends.base import Array, Frame
from gpukde.engine import tiles
from gpukde.engine.pricing.jobs import OthersJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.tiles import Ladder
from gpukde.kernels.gaussian import BASE2
from gpukde.runtime.progress import Progress

#: Ordering the sources takes as long as visiting them all for this many targets.
_FEW_TARGETS = 16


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
        visited = float(job.probes.visited.mean()) if self.prunes else job.sources.n
        # One pass finds each target's largest term, and another adds the terms.
        time = job.prices.call + 2 * job.m * visited * (job.prices.load + job.prices.pair)
        return time + self.prunes * job.ordering_time

    def run(self) -> Array:
        job = self.job
        sources = job.sources
        skips = job.skips
        if self.prunes:
            frame = Frame(sources.centre, job.request.whiten * BASE2)
            sources, skips = tiles.ordered_with_skips(sources, frame, skips)
        result = sources.backend.xp.empty((job.m, len(job.request.orders)))
        with Progress("kernel sums", job.m) as progress:
            ladder = Ladder(job.request, sources, progress, self.prunes)
            ladder.columns.write(
                sources.backend, *ladder.factored(job.targets, skips), result, None
            )
        return result
