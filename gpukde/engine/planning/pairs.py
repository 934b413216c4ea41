"""The parts of a sum over pairs, whose lattices are kept for later sums.

A lattice holds most of the rows. Any other sum that it is fine and wide enough for plans only the
few rows that it leaves out, and those may have a lattice kept for them in turn.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gpukde.data.sources import Sources
from gpukde.engine.planning.table import cheapest, priced
from gpukde.engine.pricing.jobs import MOST_PATCHES, PairJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.pair_lattice import PairLattice
from gpukde.engine.routes.pair_parts import Part
from gpukde.engine.routes.pair_spectrum import Spectrum
from gpukde.engine.routes.pair_tiles import PrunedPairs

#: A border between so few pairs of rows takes less time in float64 than it would to price.
_FEW_PAIRS = 1 << 22
#: A core that leaves more than this share of the rows saves too little for the memory they take.
#: In three dimensions a spectrum takes much more, and serves few other kernels.
_MOST_KEPT_OUTSIDE = {1: 0.5, 2: 0.5, 3: 0.02}
#: Once the spectra fill this share of a backend's workspace, tiles take all the rows that are left.
_SPECTRA_SHARE = 0.8


@dataclass
class Core:
    """The spectrum of the rows in a patch, and the rows that the other pairs are made of."""

    spectrum: Spectrum
    rim: Sources | None = None  # just inside the patch
    near: Sources | None = None  # just outside it
    outside: Sources | None = None
    kept: "Kept" = field(default_factory=dict)  # for the rows outside


#: For some rows, the last search's core, under True, and the last single sum's.
Kept = dict[bool, Core]


@dataclass(frozen=True)
class PairPlanner:
    serves: Callable[[Spectrum], bool]  # whether one that was kept will do
    searching: bool
    makes_room: bool  # in new lattices, for other kernels

    def parts(self, job: PairJob, kept: Kept) -> list[Part]:
        parts: list[Part] = []
        room = _SPECTRA_SHARE * job.sources.backend.workspace  # in numbers
        while True:
            core = next((each for each in kept.values() if self.serves(each.spectrum)), None)
            if core is None:
                route = self._choose(job)
                if not isinstance(route, PairLattice):
                    return [*parts, route.run()]
                kept.pop(self.searching, None)  # Its memory is freed first.
                if (core := self._core(route)) is None:
                    job = replace(job, algorithm="pruned")
                    continue
                left = core.outside.n / job.sources.n if core.outside else 0
                if left < _MOST_KEPT_OUTSIDE[job.sources.d]:
                    kept[self.searching] = core
            parts.append(core.spectrum)
            if core.rim and core.near and core.rim.n and core.near.n:
                parts.append(_across_border(job, core.rim, core.near))
            if not (core.outside and core.outside.n):
                return parts
            patches = job.patches + 1
            room -= core.spectrum.frequencies.n * (job.sources.d + 1)
            algorithm = "auto" if patches < MOST_PATCHES and room > 0 else "pruned"
            job = replace(job, sources=core.outside, algorithm=algorithm, patches=patches)
            kept = core.kept

    def _choose(self, job: PairJob) -> Route[PairJob]:
        """A lattice gets its room before `explain` is told of it."""
        prices = priced(job)
        route = min(prices, key=prices.__getitem__)
        if self.makes_room and isinstance(route, PairLattice) and route.placement:
            # Where rows are left out, room is dear in 3-D and in the first lattice of 2-D, and the
            # next single sum seldom fits in it.
            d = job.sources.d
            is_dear = not route.placement.holds_all and (d == 3 or (d == 2 and not job.patches))
            if self.searching or not is_dear:
                route.make_room()
        return cheapest(prices)

    def _core(self, route: PairLattice) -> Core | None:
        """None if the route's patch turns out to hold no rows."""
        job = route.job
        assert route.placement
        patch, territory, holds_all = route.placement
        if holds_all:
            return Core(route.run())
        inside, rim, near, outside = job.sources.split(patch.frame, territory, 2 * patch.margin)
        route.job = replace(job, sources=inside)
        return Core(route.run(), rim, near, outside) if inside.n else None


def _across_border(job: PairJob, rim: Sources, near: Sources) -> Part:
    route = PrunedPairs(replace(job, sources=rim))
    if rim.n * near.n > _FEW_PAIRS:
        route.price()  # The rim's own pairs are about as many as these, and may allow float32.
    route.between = rim, near
    return route.run()
