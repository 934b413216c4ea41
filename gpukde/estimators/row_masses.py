"""The masses of boxes, from the exact mass that each row's own kernel has in them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gpukde.estimators.estimate import logarithm
from gpukde.estimators.sections import Cut
from gpukde.estimators.smoother import Smoother
from gpukde.kernels.forms import Spherical
from gpukde.kernels.orthants import Orthants
from gpukde.runtime.progress import Progress

#: The most axes that a kernel may tie together.
MOST_JOINED = 3
#: Pairs of a box and a row that are held at once.
_WORKSPACE = 1 << 16
#: A pass over the rows serves about this many pairs, and at least so many boxes.
_PAIRS_IN_A_PASS = 1 << 20
_LEAST_BOXES = 16
#: Rough seconds for a pair on one axis of a product.
_PRODUCT_TIME = 3e-8
#: The same on 0, 1, 2 or 3 joined axes.
_JOINED_TIMES = (0, 5e-8, 2e-7, 5e-7)
#: Rough seconds for a box on an axis with boundary kernels.
_BOUNDARY_TIME = 5e-3
#: A kernel is followed until it is below 2^-this of the tolerance.
_SPARE_BITS = 10


class RowMasses:
    """For any estimate or conditional whose kernel joins up to `MOST_JOINED` free axes."""

    def __init__(self, smoother: Smoother, fixed: dict[int, float]) -> None:
        kernel = self.kernel = RowKernel(smoother, fixed)
        sample = smoother.with_near_images
        if any(smoother.box[k].is_bounded for k in fixed):
            sample = smoother.with_every_image(range(sample.d))
        sample = sample.for_numpy  # The kernels' masses are NumPy code.
        if fixed:
            reweighted = sample.reweighted(lambda rows: kernel.heights(rows)[1])
            assert reweighted is not None  # A section has mass.
            sample = reweighted
            if not smoother.is_positive:
                sample = sample.with_weights(lambda rows, w: kernel.heights(rows)[0] * w)
        if kernel.joined:
            nearest = min(sample.each(lambda rows, _: kernel.distances(rows).min())) if fixed else 0
            kernel.make_orthants(float(nearest), sample.settings.tolerance)
        if fixed:
            sample = sample.rewritten(lambda rows, w: (kernel.sections(rows), w)) or sample
        self.sample = sample
        #: What makes a sum of weight times mass a probability.
        self.unit = smoother.mass / smoother.sample.total
        if fixed:
            ends = np.array([smoother.box[k][:2] for k in kernel.free]).T
            self.unit = 1 / self.sums(ends[:1], ends[1:])[0]

    def seconds(self, m: int) -> float:
        """About how long so many boxes take."""
        joined = len(self.kernel.joined)
        pair = _PRODUCT_TIME * (len(self.kernel.free) - joined) + _JOINED_TIMES[joined]
        return m * (self.sample.n * pair + _BOUNDARY_TIME * len(self.kernel.edges))

    def masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """For boxes within the bounds, from their corners, each (m, d)."""
        return self.unit * self.sums(low, high)

    def sums(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The sums over the rows of weight times mass."""
        result = np.zeros(len(low))
        step = max(_LEAST_BOXES, _PAIRS_IN_A_PASS // self.sample.n)
        with Progress("masses", len(low)) as progress:
            for start in range(0, len(low), step):
                part = slice(start, start + step)
                result[part] = self.sample.summed(partial(self.kernel.sums, low[part], high[part]))
                progress.advance(len(result[part]))
        return result


class RowKernel:
    """The kernel that each row has in the free axes, once it is cut at any fixed values.

    It holds no sample, so that it can be sent to wherever a block of rows is.
    """

    def __init__(self, smoother: Smoother, fixed: dict[int, float]) -> None:
        self.fixed = fixed
        self.kernel = smoother.kernel
        self.form = smoother.form
        self.edges = smoother.edges
        self.free = [k for k in range(len(smoother.H)) if k not in fixed]
        held = {k: value for k, value in fixed.items() if k not in self.edges}
        self.cut = Cut(smoother.H, self.free, held)
        shared = [j for j, k in enumerate(self.free) if k not in self.edges]
        #: The places among the free axes of those along which it is not a factor of its own.
        self.joined = shared
        if smoother.is_product:
            self.joined = [j for j in shared if np.count_nonzero(self.cut.H[j]) > 1]

    def heights(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The signs and the logs of the factors that cutting puts on the rows' weights."""
        factors = np.ones(len(rows))
        logs = np.zeros(len(rows))
        for k in self.fixed.keys() & self.edges.keys():
            factors *= self.edges[k].values(self.fixed[k], rows[:, k])
        if self.cut.held and self.kernel.name == "gaussian":
            logs = -self.cut.squared_distances(rows) / 2
        elif self.cut.held and isinstance(self.form, Spherical):
            distances = self.distances(rows)
            factors *= distances < self.form.profile.breaks[-1]
            if not self.joined:  # Otherwise the height is part of the orthants' masses.
                factors *= self.form.profile.polynomial(distances)
                logs = self.form.profile.exponent(distances)
        elif self.cut.held:
            t = self.form.deviation * self.cut.whitened_gaps(rows)
            factors *= self.kernel.profile.polynomial(t).prod(axis=1)
            logs = self.kernel.profile.exponent(t).sum(axis=1)
        return np.sign(factors), logs + logarithm(np.abs(factors))

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Each row's distance from the fixed values, if that changes the shape of its kernel."""
        if self.cut.held and isinstance(self.form, Spherical):
            return self.form.deviation * np.sqrt(self.cut.squared_distances(rows))
        return np.zeros(len(rows))

    def make_orthants(self, nearest: float, tolerance: float) -> None:
        """Prepare the masses in the joined axes. `nearest` is the least of the `distances`."""
        kernel = self.kernel
        form = self.form
        if not isinstance(form, Spherical):
            form = Spherical(kernel, len(self.joined))
        # A far section of an exponential would underflow, so it is measured from the nearest.
        profile = replace(form.profile, anchor=nearest)
        reach = kernel.profile.reach(_SPARE_BITS - math.log2(tolerance))
        if kernel.base.decay:
            reach += 2 * (form.d + form.hidden)  # The mass moves outwards with each dimension.
        h = np.sqrt(self.cut.H.diagonal())
        correlation = (self.cut.H / h / h[:, None])[np.ix_(self.joined, self.joined)]
        breaks = [0, *(b for b in kernel.base.breaks if b > 0)]
        self.orthants = Orthants(profile, breaks, correlation, reach)

    def sections(self, rows: np.ndarray) -> np.ndarray:
        """What `sums` takes in place of the rows if any values are fixed, as `_Block` reads it."""
        distances = self.distances(rows)
        totals = self.orthants.totals(distances) if self.joined else np.ones(len(rows))
        return np.column_stack([rows[:, self.free], self.cut.shifts(rows), distances, totals])

    def sums(
        self, low: np.ndarray, high: np.ndarray, rows: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        """For each box, the sum over these rows of weight times mass."""
        result = np.zeros(len(low))
        weights = np.ones(len(rows)) if weights is None else weights
        masses_in = partial(self._masses, _Block(self, rows))
        step = max(1, _WORKSPACE // len(rows))
        with np.errstate(over="ignore"):
            for start in range(0, len(low), step):
                part = slice(start, start + step)
                result[part] = np.einsum("mn,n->m", masses_in(low[part], high[part]), weights)
        return result

    def _masses(self, block: "_Block", low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Each row's mass in each box, (m, n)."""
        result = np.ones((len(low), len(block.centres)))
        for j, k in enumerate(self.free):
            if k in self.edges:
                between = partial(self.edges[k].masses_between, rows=block.centres[:, j])
                result *= [between(*ends) for ends in zip(low[:, j], high[:, j], strict=True)]
            elif j not in self.joined:
                ends = block.standard(low[:, j], j), block.standard(high[:, j], j)
                result *= self.kernel.profile.mass_between(*ends)
        if self.joined:
            below = partial(self._below, block)
            result *= box_mass(below, low[:, self.joined], high[:, self.joined])
        return result

    def _below(self, block: "_Block", points: np.ndarray) -> np.ndarray:
        """Each row's mass below each point in the joined axes, (m, n)."""
        corners = np.array(
            [block.standard(x, j) for x, j in zip(points.T, self.joined, strict=True)]
        )
        least = corners.min(axis=0)
        result = (least >= 0) * block.totals
        # Only where a face of the orthant passes through a kernel is there more to do.
        point, row = np.nonzero(np.abs(least) < self.orthants.radii(block.distances))
        result[point, row] -= self.orthants.shadows(corners[:, point, row].T, block.distances[row])
        return result


class _Block:
    """The kernels of some rows, in the free axes."""

    def __init__(self, kernel: RowKernel, rows: np.ndarray) -> None:
        d = len(kernel.free)
        self.scales = kernel.form.deviation / np.sqrt(kernel.cut.H.diagonal())
        self.centres = rows[:, :d]
        # Far from 0, adding these to the centres would round them away.
        self.shifts = rows[:, d : 2 * d] if kernel.cut.slopes.any() else None
        self.distances = rows[:, -2] if kernel.fixed else np.zeros(len(rows))
        self.totals = rows[:, -1] if kernel.fixed else 1.0

    def standard(self, x: np.ndarray, j: int) -> np.ndarray:
        """Values on free axis j less the kernels' centres, in the standard form, (m, n)."""
        gaps = x[:, None] - self.centres[:, j]
        if self.shifts is not None:
            gaps -= self.shifts[:, j]
        return gaps * self.scales[j]


def box_mass(
    cdf: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The mass of boxes, each (m, d), by inclusion and exclusion of their corners."""
    corners = high[None]
    signs = np.ones(1)
    for k in np.flatnonzero((low > -np.inf).any(axis=0)):
        lower = corners.copy()
        lower[:, :, k] = low[:, k]
        corners = np.concatenate([corners, lower])
        signs = np.concatenate([signs, -signs])
    below = cdf(corners.reshape(-1, high.shape[1]))
    return np.einsum("c,c...->...", signs, below.reshape(len(signs), len(low), *below.shape[1:]))
