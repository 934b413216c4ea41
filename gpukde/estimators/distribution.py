"""An estimate as a distribution: its cdf, and draws from it."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.engine import bounds
from gpukde.engine.cumulative import Cumulative
from gpukde.engine.density import grid_nodes
from gpukde.engine.sample import Sample
from gpukde.engine.settings import FINEST
from gpukde.engine.shaped import FactorSums
from gpukde.estimators.smoother import Smoother
from gpukde.kernels import gaussian
from gpukde.kernels.factors import Factor
from gpukde.kernels.forms import Product
from gpukde.kernels.profile import Profile

#: The most shifts that a cdf is averaged over, as a power of 2.
_SHIFTS = 15
#: Cells in a table, by dimension.
_CELLS = {1: 1 << 18, 2: 1 << 20, 3: 1 << 21}


class _Split(NamedTuple):
    """A kernel as a product over the axes, which integrates exactly, averaged over shifts."""

    scales: np.ndarray  # (d,): of the product's factors
    rising: Profile  # the cdf of each factor
    shifts: np.ndarray  # (k, d)
    weights: np.ndarray  # (k,)


class FromKernels:
    """For estimates that are a weighted sum of one kernel, with images at any bounds."""

    def __init__(self, smoother: Smoother) -> None:
        self.smoother = smoother
        # One more float on each side, as the rows' rounding may be coarser than a kernel.
        ends = np.nextafter(smoother.sample.limits + smoother.extent(56), [[-np.inf], [np.inf]])
        self.support = np.clip(ends, *bounds.limits(smoother.box))

    def cdf(self, points: np.ndarray) -> np.ndarray:
        points = np.clip(points, *self.support)
        # The images' mass below a lower bound comes off.
        low = np.where(
            bounds.limits(self.smoother.box)[0] < self.support[0], -np.inf, self.support[0]
        )
        return box_mass(self._below, np.broadcast_to(low, points.shape), points)

    def draw(self, n: int, random: np.random.Generator) -> np.ndarray:
        smoother, sample = self.smoother, self.smoother.sample
        shares = None if sample.weights is None else sample.shares
        rows = sample.rows.take(random.choice(sample.n, n, p=shares), axis=0)
        if smoother.is_gaussian:
            noise = random.standard_normal((n, sample.d))
        else:
            noise = smoother.form.draw(random.random((n, smoother.form.uniforms)))
        rows += noise @ np.linalg.inv(smoother.whiten).T
        for axis, x in zip(smoother.box, rows.T, strict=True):
            if axis.is_bounded:
                x[:] = axis.folded(x)
        return rows

    def _below(self, points: np.ndarray) -> np.ndarray:
        (images, unit), (scales, rising, shifts, weights) = self.smoother.images, self._split
        result, step = np.zeros(len(points)), max(1, (1 << 20) // len(shifts))
        if self.smoother.is_gaussian and (found := self._lattice.at(points, len(shifts))):
            result, outside = found
            if not len(outside):
                return unit * result
            images = images.subset(outside)
        factors = [Factor(rising, (k,)) for k in range(images.d)]
        sums = FactorSums(images, np.diag(scales), factors, len(points) * len(shifts))
        for start in range(0, len(points), step):
            shifted = (points[start : start + step, None] - shifts).reshape(-1, images.d)
            result[start : start + step] += sums.at(shifted).reshape(-1, len(shifts)) @ weights
        return unit * result

    @cached_property
    def _lattice(self) -> Cumulative:
        return Cumulative(self.smoother.images[0], self.smoother.H)

    @cached_property
    def _split(self) -> _Split:
        smoother, form = self.smoother, self.smoother.form
        if isinstance(form, Product):
            return _split_product(form, smoother.H, smoother.sample.settings.rtol)
        if smoother.sample.d == 1:
            rising = form.profile.two_sided().integral
            return _Split(smoother.whiten[0], rising, np.zeros((1, 1)), np.ones(1))
        # Any kernel is a step, averaged over draws from the kernel.
        shifts = form.draw(_sobol(form.uniforms)) @ np.linalg.inv(smoother.whiten).T
        step, weights = Profile.of(lambda t: 1, 0, math.inf), np.full(len(shifts), 1 / len(shifts))
        return _Split(smoother.H.diagonal() ** -0.5, step, shifts, weights)


def _split_product(form: Product, H: np.ndarray, rtol: float) -> _Split:
    """Only the Gaussian can be correlated. Shifts take all but its least variance."""
    h = np.sqrt(H.diagonal())
    variances, directions = np.linalg.eigh(H / h / h[:, None])
    excess = variances / variances[0] - 1
    spreads, directions = np.sqrt(excess[excess > 1e-13]), directions[:, excess > 1e-13]
    normal, weights = _normal_rule(spreads, max(rtol / 2 ** len(H), FINEST))
    h = h * math.sqrt(variances[0])
    shifts = (normal * spreads) @ directions.T * h
    return _Split(form.deviation / h, form.kernel.profile.integral, shifts, weights)


class Tabulated:
    """For any other estimate in up to three dimensions: its masses in the cells of a fine grid."""

    def __init__(
        self,
        pdf: Callable[[np.ndarray], np.ndarray],
        rows: Sample,
        extent: np.ndarray,
        ends: np.ndarray,
    ) -> None:
        """`extent`, (2, d), is how far kernels reach, and `ends`, (2, d), are the bounds."""
        if rows.d not in _CELLS:
            raise ValueError(
                "with clipping, boundary kernels or a condition on a kernel that is not Gaussian, "
                f"this works in up to 3 dimensions, not {rows.d}; take a marginal first"
            )
        count = round(_CELLS[rows.d] ** (1 / rows.d))
        self.edges = [
            _edges(*each, count) for each in zip(rows.rows.T, extent.T, ends.T, strict=True)
        ]
        self.support = np.array([edges[[0, -1]] for edges in self.edges]).T
        centres = grid_nodes([(edges[1:] + edges[:-1]) / 2 for edges in self.edges])
        volumes = grid_nodes([np.diff(edges) for edges in self.edges]).prod(axis=1)
        self.masses = (pdf(centres) * volumes).reshape([len(edges) - 1 for edges in self.edges])

    def cdf(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(self._cumulative(np.clip(points, *self.support)))

    def draw(self, n: int, random: np.random.Generator) -> np.ndarray:
        shares = np.maximum(self.masses, 0).ravel()
        cell = np.unravel_index(
            random.choice(len(shares), n, p=shares / shares.sum()), self.masses.shape
        )
        return np.column_stack(
            [random.uniform(e[i], e[i + 1]) for e, i in zip(self.edges, cell, strict=True)]
        )

    @cached_property
    def _cumulative(self) -> Callable[[np.ndarray], np.ndarray]:
        from scipy.interpolate import RegularGridInterpolator

        totals = np.pad(self.masses, (1, 0))
        for k in range(totals.ndim):
            totals = totals.cumsum(axis=k)
        return RegularGridInterpolator(self.edges, totals)


def box_mass(
    cdf: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The mass of boxes, each (m, d), by inclusion and exclusion of their corners."""
    corners, signs = high[None], np.ones(1)
    for k in np.flatnonzero((low > -np.inf).any(axis=0)):
        lower = corners.copy()
        lower[:, :, k] = low[:, k]
        corners, signs = np.concatenate([corners, lower]), np.concatenate([signs, -signs])
    return signs @ cdf(corners.reshape(-1, high.shape[1])).reshape(len(signs), -1)


def quantiles(
    cdf: Callable[[np.ndarray], np.ndarray], shares: np.ndarray, support: np.ndarray, h: float
) -> np.ndarray:
    """To 1e-9 h, by cutting each interval into equal parts again and again."""
    low, high = np.full((2, len(shares)), support)
    # For a few shares, a call of the cdf costs more than its points do.
    parts, each = 8 if len(shares) <= 64 else 2, np.arange(len(shares))
    while (high - low > np.maximum(1e-9 * h, 4 * np.abs(np.spacing(high)))).any():
        cuts = np.linspace(low, high, parts + 1)
        below = cdf(cuts[1:-1].reshape(-1, 1)).reshape(parts - 1, -1) < shares
        place = np.cumprod(below, axis=0).sum(axis=0)
        low, high = cuts[place, each], cuts[place + 1, each]
    return (low + high) / 2


def _edges(x: np.ndarray, extent: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """About `count` cells over the stretches that kernels reach, and one over each gap."""
    x = np.sort(np.concatenate([x, ends[np.isfinite(ends)]]))  # Images enter at the bounds.
    apart = np.flatnonzero(np.diff(x) > 1.01 * np.ptp(extent))
    stretches = np.clip(
        np.column_stack([x[np.append(0, apart + 1)], x[np.append(apart, -1)]]) + extent, *ends
    )
    shares = np.diff(stretches)[:, 0] / np.diff(stretches).sum()
    parts = [
        np.linspace(each[0], each[1], 2 + int(count * share))
        for each, share in zip(stretches, shares, strict=True)
    ]
    return np.unique(np.concatenate(parts))


def _normal_rule(spreads: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for the mean, over standard normal z, of a smooth function of spreads z."""
    from scipy.special import ndtri

    if not len(spreads):
        return np.zeros((1, 0)), np.ones(1)
    reach = gaussian.reach(0.1 * tolerance)
    steps = 2 * math.pi / reach / np.sqrt(1 + spreads**2)
    if (2 * reach / steps + 1).prod() > 1 << _SHIFTS:
        nodes = ndtri(_sobol(len(spreads)))
        return nodes, np.full(len(nodes), 1 / len(nodes))
    nodes = grid_nodes([step * np.arange(-(reach // step), reach // step + 1) for step in steps])
    nodes = nodes[(nodes**2).sum(axis=1) <= reach**2 + 2 * len(steps)]
    weights = np.exp(-(nodes**2).sum(axis=1) / 2)
    return nodes, weights / weights.sum()


def _sobol(d: int) -> np.ndarray:
    from scipy.stats.qmc import Sobol

    return Sobol(d, seed=0).random_base2(_SHIFTS) + 2.0**-31
