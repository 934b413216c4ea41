"""The masses of boxes, from the exact mass that each row's own kernel has in them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gpukde.estimators import edges
from gpukde.estimators.sections import Given, unweighted
from gpukde.estimators.smoother import Smoother
from gpukde.kernels.forms import Spherical
from gpukde.kernels.orthants import Orthants
from gpukde.runtime.progress import Progress

#: The most axes that a kernel may tie together.
MOST_JOINED = 3
#: Pairs of a box and a row that are held at once.
_WORKSPACE = 1 << 16
#: Rough seconds for a pair on one axis of a product.
_PRODUCT_TIME = 3e-8
#: The same on 0, 1, 2 or 3 joined axes.
_JOINED_TIMES = (0, 5e-8, 2e-7, 5e-7)
#: Rough seconds for a box on an axis with boundary kernels.
_BOUNDARY_TIME = 5e-3


def joined_axes(smoother: Smoother, fixed: dict[int, float]) -> list[int]:
    """The free axes along which the kernel is not a factor of its own."""
    free = [k for k in smoother.shared if k not in fixed]
    if not (smoother.is_product and free):
        return free
    H = Given.of(smoother.H, free, list(fixed)).H if fixed else smoother.H[np.ix_(free, free)]
    return [k for k, row in zip(free, H, strict=True) if np.count_nonzero(row) > 1]


class RowMasses:
    """For any estimate or conditional with up to `MOST_JOINED` `joined_axes`."""

    def __init__(self, smoother: Smoother, fixed: dict[int, float]) -> None:
        self.smoother = smoother
        self.free = [k for k in range(len(smoother.H)) if k not in fixed]
        self.joined = joined_axes(smoother, fixed)
        sample, unit = smoother.images
        if any(smoother.box[k].is_bounded for k in fixed):
            sample = smoother.with_every_image(range(len(smoother.H)))
        if fixed:
            sample, log_weights = unweighted(sample)
        self.rows = sample.rows
        self.weights = unit * (np.ones(sample.n) if sample.weights is None else sample.weights)
        #: The kernel's shape in the free axes, and how far conditioning moves each row's.
        self.H = smoother.H[np.ix_(self.free, self.free)]
        self.shifts = np.zeros((sample.n, 0))
        #: Each row's distance from the fixed values, if that changes the shape of its kernel.
        self.distances = np.zeros(sample.n)
        if fixed:
            self._hold(fixed, log_weights)
        if self.joined:
            self.orthants = self._orthants()
            self.totals = self.orthants.totals(self.distances) if fixed else None
        if fixed:
            ends = np.array([smoother.box[k][:2] for k in self.free]).T
            self.weights /= self.masses(ends[:1], ends[1:])[0]

    def seconds(self, m: int) -> float:
        """About how long so many boxes take."""
        pair = _PRODUCT_TIME * (len(self.free) - len(self.joined)) + _JOINED_TIMES[len(self.joined)]
        return m * (len(self.rows) * pair + _BOUNDARY_TIME * len(self.smoother.own))

    def masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """For boxes within the bounds, from their corners, each (m, d)."""
        result = np.zeros(len(low))
        step = max(1, _WORKSPACE // len(self.rows))
        with Progress("masses", len(low)) as progress, np.errstate(over="ignore"):
            for start in range(0, len(low), step):
                part = slice(start, start + step)
                result[part] = np.einsum("mn,n->m", self._each(low[part], high[part]), self.weights)
                progress.advance(len(result[part]))
        return result

    def _each(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Each row's mass in each box, (m, n)."""
        result = np.ones((len(low), len(self.rows)))
        for j, k in enumerate(self.free):
            if k in self.smoother.own:
                along = partial(edges.masses_between, *self.smoother.edge(k), rows=self.rows[:, k])
                result *= [along(*ends) for ends in zip(low[:, j], high[:, j], strict=True)]
            elif k not in self.joined:
                ends = self._standard(low[:, j], k), self._standard(high[:, j], k)
                result *= self.smoother.kernel.profile.mass_between(*ends)
        if self.joined:
            columns = [self.free.index(k) for k in self.joined]
            result *= box_mass(self._below, low[:, columns], high[:, columns])
        return result

    def _below(self, points: np.ndarray) -> np.ndarray:
        """Each row's mass below each point in the joined axes, (m, n)."""
        result = np.zeros((len(points), len(self.rows)))
        reach = self.orthants.radii(self.distances)
        for start in range(0, len(self.rows), _WORKSPACE):
            rows = slice(start, start + _WORKSPACE)
            p = np.array([self._standard(points[:, j], k, rows) for j, k in enumerate(self.joined)])
            least = p.min(axis=0)
            found = (least >= 0) * (1.0 if self.totals is None else self.totals[rows])
            cut = np.nonzero(np.abs(least) < reach[rows])
            found[cut] -= self.orthants.shadows(
                p[:, cut[0], cut[1]].T, self.distances[rows][cut[1]]
            )
            result[:, rows] = found
        return result

    def _standard(self, x: np.ndarray, k: int, rows: slice = slice(None)) -> np.ndarray:
        """Values on axis k less the kernels' centres, in the standard form, (m, n)."""
        j = self.free.index(k)
        gaps = x[:, None] - self.rows[rows, k]
        if self.shifts.size:
            gaps -= self.shifts[rows, j]
        return gaps * (self.smoother.form.deviation / math.sqrt(self.H[j, j]))

    def _hold(self, fixed: dict[int, float], log_weights: np.ndarray) -> None:
        """Cut each row's kernel at the fixed values. The weights are right up to a constant."""
        smoother, kernel = self.smoother, self.smoother.kernel
        for k in fixed.keys() & smoother.own:
            self.weights *= edges.values(*smoother.edge(k), fixed[k], self.rows[:, k])
        logs = np.zeros(len(self.rows))
        if held := [k for k in fixed if k in smoother.shared]:
            gaps = np.array([fixed[k] for k in held]) - self.rows[:, held]
            given = Given.of(smoother.H, self.free, held)
            self.H = given.H
            self.shifts, squared = given.sections(gaps)
            if kernel.name == "gaussian":
                logs = -squared / 2
            elif smoother.is_product:
                t = gaps * smoother.whiten.diagonal()[held]
                self.weights *= kernel.profile.polynomial(t).prod(axis=1)
                logs = kernel.profile.exponent(t).sum(axis=1)
            else:
                assert isinstance(smoother.form, Spherical)
                profile = smoother.form.profile
                self.distances = smoother.form.deviation * np.sqrt(squared)
                self.weights *= self.distances < profile.breaks[-1]
                if not self.joined:
                    self.weights *= profile.polynomial(self.distances)
                    logs = profile.exponent(self.distances)
        logs = logs + log_weights
        kept = np.flatnonzero(self.weights)
        self.weights = self.weights[kept] * np.exp(logs[kept] - logs[kept].max())
        self.rows, self.shifts = self.rows[kept], self.shifts[kept]
        self.distances = self.distances[kept]

    def _orthants(self) -> Orthants:
        form, kernel = self.smoother.form, self.smoother.kernel
        if not isinstance(form, Spherical):
            form = Spherical(kernel, len(self.joined))
        # A far section of an exponential would underflow, so it is measured from the nearest.
        profile = replace(form.profile, anchor=float(self.distances.min()))
        reach = kernel.profile.reach(10 - math.log2(self.smoother.sample.settings.tolerance))
        if kernel.base.decay:
            reach += 2 * (form.d + form.hidden)  # The mass moves outwards with each dimension.
        columns = [self.free.index(k) for k in self.joined]
        h = np.sqrt(self.H.diagonal())
        correlation = (self.H / h / h[:, None])[np.ix_(columns, columns)]
        return Orthants(profile, [0, *(b for b in kernel.base.breaks if b > 0)], correlation, reach)


def box_mass(
    cdf: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The mass of boxes, each (m, d), by inclusion and exclusion of their corners."""
    corners, signs = high[None], np.ones(1)
    for k in np.flatnonzero((low > -np.inf).any(axis=0)):
        lower = corners.copy()
        lower[:, :, k] = low[:, k]
        corners, signs = np.concatenate([corners, lower]), np.concatenate([signs, -signs])
    below = cdf(corners.reshape(-1, high.shape[1]))
    return np.einsum("c,c...->...", signs, below.reshape(len(signs), len(low), *below.shape[1:]))
