"""The parts of a sum over pairs, of which the dearest is kept for later sums.

That is the first lattice, which holds most of the rows. Any other sum that it is fine and wide
enough for plans only the few rows that it leaves out.
"""

from dataclasses import replace
from typing import NamedTuple

from gpukde.data.sources import Sources
from gpukde.engine.planning.loops import routes_for
from gpukde.engine.planning.table import choose
from gpukde.engine.pricing.jobs import PairJob
from gpukde.engine.routes.pair_lattice import PairLattice
from gpukde.engine.routes.pair_parts import Part
from gpukde.engine.routes.pair_spectrum import Spectrum
from gpukde.engine.routes.pair_tiles import PrunedPairs

#: A border between so few pairs of rows takes less time in float64 than it would to price.
_FEW_PAIRS = 1 << 22


class Core(NamedTuple):
    """The spectrum of the rows in a patch, and the rows that the other pairs are made of."""

    spectrum: Spectrum
    border: tuple[Sources, Sources] | None = None  # the rows just inside, and just outside
    outside: Sources | None = None

    def parts(self, job: PairJob) -> list[Part]:
        """For a job on all the rows, which the spectrum serves."""
        parts: list[Part] = [self.spectrum]
        if self.border:
            rim, near = self.border
            across = PrunedPairs(replace(job, sources=rim))
            if rim.n * near.n > _FEW_PAIRS:
                # The rim's own pairs are about as many as the border's, and may allow float32.
                across.price()
            across.between = self.border
            parts.append(across.run())
        if self.outside:
            parts += _parts_of(replace(job, sources=self.outside, algorithm="auto", patches=1))
        return parts


def planned(job: PairJob, makes_room: bool) -> tuple[list[Part], Core | None]:
    """The parts, and their core if they have one. `makes_room` in that for other kernels."""
    route = choose(job)
    if not isinstance(route, PairLattice):
        return [route.run()], None
    assert route.placement
    # Where rows are left outside, the next single sum seldom has a kernel near enough to this one.
    if makes_room and (job.request.uses > 1 or route.placement.holds_all or job.sources.d == 1):
        route.make_room()
    patch, territory, holds_all = route.placement
    if holds_all:
        core = Core(route.run())
        return core.parts(job), core
    inside, rim, near, outside = job.sources.split(patch.frame, territory, 2 * patch.margin)
    if not inside.n:
        return _parts_of(replace(job, algorithm="pruned")), None
    route.job = replace(job, sources=inside)
    core = Core(
        route.run(), (rim, near) if rim.n and near.n else None, outside if outside.n else None
    )
    return core.parts(job), core


def _parts_of(job: PairJob) -> list[Part]:
    return [route.run() for route in routes_for(job)]
