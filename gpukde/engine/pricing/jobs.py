"""A job is a request with the rows that it is about. Each kind has its own routes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpukde.backends import SMALL
from gpukde.backends.base import Array
from gpukde.data.nodes import grid_nodes
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine.pricing.prices import Prices
from gpukde.engine.pricing.probes import Probes
from gpukde.engine.request import FactorRequest, GaussianRequest, PairRequest

#: After this many patches, whatever is left is summed by tiles.
MOST_PATCHES = 64
#: For fewer targets, float32 saves less than ordering them and redoing some costs. Leftovers
#: are sparse or hard, so many more of them have to be redone.
_FEW_TARGETS = 16
_FEW_LEFTOVERS = 4096


@dataclass(eq=False, kw_only=True)
class Job:
    sources: Sources
    algorithm: str  # the name of the route that was asked for, or "auto"
    patches: int = 0  # how many patches came before this job, and hide sources from it

    @property
    def m(self) -> int | None:
        """The number of targets; None for a sum over pairs."""
        return None


@dataclass(eq=False, kw_only=True)
class GaussianJob(Job):
    request: GaussianRequest
    targets: Array  # (m, d), on the sources' device
    axes: Sequence[np.ndarray] | None = None  # if the targets are the nodes of a regular grid
    #: Multiplies a lattice's allowed error: 1 at first, less on a retry. None allows no lattice.
    tightening: float | None = 1.0
    places: Array = None  # of the targets among the first job's, if patches have taken others
    is_leftover: bool = False  # Did another route leave these targets?

    @property
    def m(self) -> int:
        return len(self.targets)

    @cached_property
    def probes(self) -> Probes:
        return Probes(self.sources, self.targets, self.request.whiten, self.request.reach)

    @cached_property
    def prices(self) -> Prices:
        dtype = np.float64 if self._is_small else self._first_dtype
        if self.is_leftover:  # Many tiles need float64, but not the crowded ones that a GPU feels.
            dtype = self.dtype if self.sources.backend.costs.is_float64_slow else np.float64
        d = self.sources.d
        return Prices(self.sources, dtype, columns=math.comb(d + self.request.order, d))

    @property
    def ordering_time(self) -> float:
        """The time to put the sources and the targets in spatial order."""
        rows = self.sources.n / self.request.uses + self.m
        return 4 * self.prices.call + rows * self.prices.order

    @property
    def dtype(self) -> type[np.floating]:
        """The precision that tiles try first."""
        few = _FEW_LEFTOVERS if self.is_leftover else _FEW_TARGETS
        return np.float64 if self.m < few or self._is_small else self._first_dtype

    @property
    def _is_small(self) -> bool:
        return self.sources.n * self.m <= SMALL

    @cached_property
    def _first_dtype(self) -> type[np.floating]:
        return self.request.dtype

    def rest(self, sources: Array, targets: Array) -> Self:
        """The job that a patch leaves: the sources and the targets with these indices."""
        return replace(
            self,
            sources=self.sources.take(sources),
            targets=self.targets.take(targets, axis=0),
            places=targets if self.places is None else self.places[targets],
            algorithm="auto",
            axes=None,
            tightening=self.tightening if self.patches + 1 < MOST_PATCHES else None,
            patches=self.patches + 1,
            is_leftover=True,
        )


@dataclass(eq=False, kw_only=True)
class BandJob(GaussianJob):
    """Sums of weight width^-d exp(-q / (2 width^2)), each beside a bound on its error: (m, 2)."""

    widths: Array  # (n,): of each source's kernel, from 1 up to `request.widest`
    leasts: Array  # (m,): the sum that each target's error may be relative to, from `request.least`


@dataclass(eq=False, kw_only=True)
class OthersJob(GaussianJob):
    """A relative request, for which each target leaves out one source."""

    skips: Array  # (m,): the index of that source

    @cached_property
    def skips_own_rows(self) -> bool:
        """Whether the targets are the sources, each leaving itself out."""
        sources = self.sources
        is_in_order = bool((self.skips == sources.backend.xp.arange(self.m)).all())
        return is_in_order and sources.has_rows(self.targets)


@dataclass(eq=False, kw_only=True)
class FactorJob(Job):
    """Its routes give one number for each target, (m,), in the unit of the sources' weights."""

    request: FactorRequest
    points: Array = None  # (m, d), on the sources' device
    axes: Sequence[np.ndarray] | None = None  # or those of a regular grid

    @property
    def m(self) -> int:
        return len(self.points) if self.axes is None else math.prod(map(len, self.axes))

    @cached_property
    def targets(self) -> Array:
        if self.axes is None:
            return self.points
        return self.sources.backend.to_device(grid_nodes(self.axes))


@dataclass(eq=False, kw_only=True)
class PairJob(Job):
    request: PairRequest

    @cached_property
    def probes(self) -> Probes:
        return Probes(self.sources, self.sources.rows, self.request.whiten, self.request.reach)

    @cached_property
    def dtype(self) -> type[np.floating]:
        return self.request.dtype_for(self.sources, float(self.probes.neighbours.mean()))

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.sources, self.dtype, self.request.columns)


@dataclass(eq=False, kw_only=True)
class CdfJob(Job):
    """The Gaussian estimate's cdf at points, (m,), on the side where they are."""

    sample: Sample
    H: np.ndarray
    points: Array
    #: For a part of the sample and points, the sums of weight times kernel mass below them.
    exactly: Callable[[Sample, Array], Array]
    cost: int  # how many kernels `exactly` evaluates for each pair
    kept: dict[Any, Any]  # what a route keeps for the next job on this sample and H

    @property
    def m(self) -> int:
        return len(self.points)
