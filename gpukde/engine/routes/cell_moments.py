"""A compact kernel on a one-dimensional grid, exactly, from the moments of the rows in each cell.

The ends of the kernel's pieces fall at the same few places in every cell. Between those places
the kernel at any node is one polynomial, so the sums of the rows' powers there are enough.
"""

import math

import numpy as np

from gpukde.backends.base import Array
from gpukde.engine.pricing.jobs import FactorJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.scatter import nodes_covered, why_not_compact_grid
from gpukde.kernels.factors import Argument
from gpukde.kernels.profile import Profile

#: Powers across a cell would cancel if the kernel covered no more nodes than this.
_FEW_NODES = 4
#: Cells start off the nodes by the first of these shares of a cell that keeps the end of every
#: piece `_CLEARANCE` away from a cell's edge, where rounding would decide its side.
_OFFSETS = np.arange(0.5, 1, 0.07)
_CLEARANCE = 0.01


class CellMoments(Route[FactorJob]):
    name = "scatter"
    reason = "moments of cells"
    ends_search = True

    def why_not(self) -> str | None:
        job = self.job
        if job.sources.d > 1 or job.request.kernel.factors[0].argument != Argument.COORDINATE:
            return "needs a kernel on a line"
        if cause := why_not_compact_grid(job):
            return cause
        return None if nodes_covered(job) > _FEW_NODES else "needs a kernel of several cells"

    def price(self) -> float:
        return self.job.sources.n * self.job.sources.backend.costs.scatter[0]

    def run(self) -> Array:
        assert self.job.axes is not None
        (axis,) = self.job.axes
        sources = self.job.sources
        backend = self.job.sources.backend
        whiten, (factor,) = self.job.request.kernel
        spacing = (axis[-1] - axis[0]) / (len(axis) - 1)
        step = whiten[0, 0] * spacing
        # Node j sees the rows from j + breaks[-1] to j + breaks[0], in cells.
        breaks = -np.array(factor.profile.breaks) / step
        offset = next(
            each for each in _OFFSETS if (abs((breaks + each) % 1 - 0.5) < 0.5 - _CLEARANCE).all()
        )
        breaks += offset
        first = math.floor(breaks[-1])
        last = math.floor(breaks[0])
        splits = np.unique(breaks % 1)
        cells = len(axis) + last - first
        moments = backend.xp.zeros((cells, len(splits) + 1, factor.profile.terms))
        origin = float(axis[0] + (first - offset) * spacing)
        backend.moments(sources.rows, sources.weights, origin, float(1 / spacing), splits, moments)
        moments = backend.to_host(moments)

        taps = _taps(factor.profile, (offset - np.arange(first, last + 1)) * step, splits, step)
        result = np.zeros(len(axis))
        for part, power in np.ndindex(taps.shape[:2]):
            result += np.correlate(moments[:, part, power], taps[part, power])
        return backend.to_device(result)


def _taps(profile: Profile, at_start: np.ndarray, splits: np.ndarray, step: float) -> np.ndarray:
    """What each moment counts for at a node: (parts of a cell, powers, cells that it sees).

    The kernel's argument is `at_start` at the start of each cell, and falls by `step` across it.
    """
    middles = at_start - (np.append(0, splits) + np.append(splits, 1))[:, None] / 2 * step
    taps = np.zeros((len(middles), profile.terms, len(at_start)))
    for low, high, centre, coefficients in profile.pieces:
        own = (low <= middles) & (middles < high)
        powers = np.arange(len(coefficients))
        # The piece's Taylor coefficients about the start of each cell.
        binomials = np.array([[math.comb(k, j) for k in powers] for j in powers]) * coefficients
        lowered = (at_start - centre) ** np.maximum(powers - powers[:, None], 0)[..., None]
        taylor = np.einsum("jk,jkc->jc", binomials, lowered) * (-step) ** powers[:, None]
        taps[:, powers] += own[:, None] * taylor
    return taps
