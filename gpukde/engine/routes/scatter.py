"""The "scatter" route: add each row's kernel to the nodes of the grid that it reaches."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.polynomial.polynomial import polyval

from gpukde.backends.base import Array, Lattice
from gpukde.engine.patch import has_lattices
from gpukde.engine.pricing.jobs import FactorJob, GaussianJob
from gpukde.engine.rounding import FLOAT32_UNIT
from gpukde.engine.routes.base import PROBING_CALLS, Route
from gpukde.kernels.factors import Argument, Factor, squared_reach
from gpukde.kernels.gaussian import BASE2
from gpukde.kernels.profile import Profile
from gpukde.runtime.progress import row_blocks

_ONLY_GRIDS = "serves only grid() of the density itself, in at most 3 dimensions"
#: Nodes are placed by their index, which moves them by a few roundings of their coordinates.
#: These are the errors that follow, for each bandwidth from 0. A compact kernel's edge is steeper.
_GAUSSIAN_MOVE = 8e-15
_COMPACT_MOVE = 1e-14
#: By dimension, the side of a cube with the volume of a ball of diameter 1.
_BALL_SIDES = {1: 1.0, 2: 0.89, 3: 0.81}
#: Nodes along a line are taken this many at a time.
_VECTOR = 8
#: Tiles are as fast as scattering for a compact kernel on more nodes, or for fewer rows.
_MOST_NODES_COVERED = 2048
_FEW_ROWS = 4096
#: The share of the tolerance that a compact kernel's rounding may take.
_ROUNDED_SHARE = 0.9
#: Float32 moves a radius by at most so many roundings of the kernel's own.
_RADIUS_UNITS = 10
#: By dimension, so many balls cover one of twice their radius.
_HALF_BALLS = {1: 2, 2: 7, 3: 21}
#: A kernel's height and slope are read at so many radii, and those of a few kernels are kept.
_SAMPLED_RADII = 257
_PROFILES_KEPT = 8


class Scatter(Route[GaussianJob]):
    name = "scatter"

    def why_not(self) -> str | None:
        request = self.job.request
        axes = self.job.axes
        if axes is None or request.relative or request.order or not has_lattices(request.d):
            return _ONLY_GRIDS
        if _GAUSSIAN_MOVE * _farthest_node(axes, request.whiten) > request.tolerance:
            return f"{_ONLY_GRIDS}, and rounding has moved this grid's nodes"
        return None

    def price(self) -> float:
        job = self.job
        request = self.job.request
        assert job.axes is not None
        self.dtype = job.dtype
        across = _nodes_across(job.axes, request.whiten, request.reach)
        across = np.minimum(across, [len(axis) for axis in job.axes]) * _BALL_SIDES[request.d]
        lines = np.cumprod(np.append(1, across[:-1]))
        fixed, per_node = job.prices.costs.scatter
        per_node *= 1 if request.dtype == np.float32 else 2
        self.row_cost = float(fixed + per_node * (_VECTOR * lines.sum() + lines[-1] * across[-1]))
        row_time = job.sources.n * self.row_cost
        self.ends_search = row_time < PROBING_CALLS * job.prices.call
        return job.prices.call + row_time + job.m * job.prices.costs.node

    def run(self) -> Array:
        request = self.job.request
        cut = (request.reach * BASE2) ** 2
        values = _scattered(self, request.whiten * BASE2, cut, factor=None)
        values *= math.exp(request.log_scale)
        return values.reshape(-1, 1)


class CompactScatter(Route[FactorJob]):
    """For a spherical kernel of compact support. It needs no spatial order."""

    name = "scatter"
    reason = "a compact kernel"
    ends_search = True

    def why_not(self) -> str | None:
        job = self.job
        if job.request.kernel.factors[0].argument == Argument.COORDINATE:
            return "needs a spherical kernel"
        return why_not_compact_grid(job)

    def price(self) -> float:
        request = self.job.request
        factor = request.kernel.factors[0]
        # Float64 is as fast without a root, or for a kernel of few nodes.
        is_dear = factor.argument == Argument.LENGTH and _compact_span(self.job)[-1] > _VECTOR
        if is_dear and request.of_peak:
            error = _float32_error(factor.profile, self.job.sources.d)
            self.dtype = np.float32 if error <= _ROUNDED_SHARE * request.tolerance else np.float64
        fixed, per_node = self.job.sources.backend.costs.scatter
        self.row_cost = fixed + 2 * per_node * nodes_covered(self.job)
        return self.job.sources.n * self.row_cost

    def run(self) -> Array:
        whiten, factors = self.job.request.kernel
        return _scattered(self, whiten, squared_reach(factors, 0), factors[0]).ravel()


@lru_cache(_PROFILES_KEPT)
def _float32_error(profile: Profile, d: int) -> float:
    """The most that float32 changes a sum of this function of the radius, over the sum's peak.

    A few balls of half the radius cover the rows that reach a node. No such ball holds more weight
    than the peak over the kernel's least value within it.
    """
    reach = profile.reach(0)
    radii = np.linspace(0, reach, _SAMPLED_RADII)
    heights = profile(radii)
    least = float(heights[radii <= reach / 2].min())
    has_jump = any(map(profile.jumps_at, profile.breaks[1:]))
    if has_jump or least <= 0 or heights.min() < -least * FLOAT32_UNIT:
        return math.inf
    slope = float(np.abs(profile.derivative()(radii[:-1])).max())
    sizes = max(
        # Horner's rule rounds the term of a power j up to 2 j + 2 times.
        polyval(max(high - origin, origin - low), np.abs(c) * (2 * np.arange(len(c)) + 2))
        for low, high, origin, c in profile.pieces
    )
    return FLOAT32_UNIT * (_RADIUS_UNITS * reach * slope + sizes) * _HALF_BALLS[d] / least


def why_not_compact_grid(job: FactorJob) -> str | None:
    """What any route needs that adds one compact factor to the nodes of a grid."""
    whiten, (factor, *others) = job.request.kernel
    if job.axes is None or job.request.log or not has_lattices(job.sources.d):
        return _ONLY_GRIDS
    if others or factor.profile.decays or min(map(len, job.axes)) < 2:
        return "needs one compact factor, and two nodes on each axis"
    if _COMPACT_MOVE * _farthest_node(job.axes, whiten) >= job.request.tolerance:
        return "needs nodes that rounding has not moved"
    is_small = job.algorithm == "auto" and job.sources.n <= _FEW_ROWS
    if is_small or nodes_covered(job) > _MOST_NODES_COVERED:
        return "is no faster than tiles"
    return None


def nodes_covered(job: FactorJob) -> float:
    """The number of nodes in the box around one compact kernel."""
    return float(_compact_span(job).prod())


def _compact_span(job: FactorJob) -> np.ndarray:
    assert job.axes is not None
    whiten, factors = job.request.kernel
    return _nodes_across(job.axes, whiten, math.sqrt(squared_reach(factors, 0)))


def _scattered(
    route: Scatter | CompactScatter, whiten: np.ndarray, cut: float, factor: Factor | None
) -> Array:
    """The backend's `scatter` of all the job's sources, in the grid's shape."""
    sources = route.job.sources
    axes = route.job.axes
    assert axes is not None
    backend = sources.backend
    steps = _node_steps(axes, whiten)
    lattice = Lattice(np.array([axis[0] for axis in axes]), np.diag(1 / steps), np.zeros(len(axes)))
    values = backend.xp.zeros(tuple(map(len, axes)))
    for part in row_blocks("scattering", sources.n, route.row_cost, backend.wait):
        rows, weights = sources.part(part)
        backend.scatter(rows, weights, lattice, whiten * steps, cut, route.dtype, factor, values)
    return values


def _farthest_node(axes: Sequence[np.ndarray], whiten: np.ndarray) -> float:
    """About how many bandwidths from 0 a node can be."""
    largest = np.array([np.abs(axis[[0, -1]]).max() for axis in axes])
    return float((np.abs(whiten) @ largest).max())


def _nodes_across(axes: Sequence[np.ndarray], whiten: np.ndarray, reach: float) -> np.ndarray:
    """On each axis, how many nodes a kernel of this reach spans."""
    return 2 * reach / (whiten.diagonal() * _node_steps(axes, whiten))


def _node_steps(axes: Sequence[np.ndarray], whiten: np.ndarray) -> np.ndarray:
    """The distance between nodes on each axis; about a bandwidth where there is only one."""
    return np.array(
        [
            (axis[-1] - axis[0]) / (len(axis) - 1) if len(axis) > 1 else 1 / whiten[k, k]
            for k, axis in enumerate(axes)
        ]
    )
