"""Sums over all pairs of rows, for one bandwidth after another.

The rows are split once into parts: patches, whose pairs come from one power spectrum, and
groups that are summed by tiles. The parts serve a range of bandwidths, and are made anew
only when a search leaves it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.data.sample import Sample
from gpukde.data.scattered import Scattered
from gpukde.data.sources import Sources
from gpukde.engine import running
from gpukde.engine.cluster import BlockPairs
from gpukde.engine.density import MAX_PATCHES
from gpukde.engine.pair_parts import Part, Spectrum, TiledPairs
from gpukde.engine.planner import Plan, plan_pairs
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import Monomial
from gpukde.kernels.polynomials import second_moments as second_moments
from gpukde.kernels.radial import Radial
from gpukde.kernels.tensors import Tensor, entries
from gpukde.runtime.settings import FINEST

#: During a search, parts serve bandwidths this many times narrower, by dimension, or wider.
_NARROWER = {1: 2.0, 2: 1.4, 3: 1.3}
_WIDER, _WIDER_ON_A_LINE = 1.3, 3.0
#: About how many sums a search takes from one set of parts.
_USES = 12


class PairSums:
    """Sums of v_i v_j g(X_i - X_j) over ordered pairs i != j, where the weights v add to 1.

    With `own`, the pairs i = j count too. Counts behave as repeated rows. With `diagonal`,
    only the diagonals of gradients are wanted. The error is at most `tolerance` times the
    size of those own pairs' sum, plus that share of the whole sum.
    """

    def __init__(
        self, sample: Sample, tolerance: float, searching: bool, diagonal: bool = False
    ) -> None:
        self.sample, self.searching, self.diagonal = sample, searching, diagonal
        self.tolerance = max(tolerance, FINEST)
        self.wider = _WIDER_ON_A_LINE if searching and sample.d == 1 else _WIDER
        self._parts: list[Part] = []
        self._range: tuple[np.ndarray, np.ndarray, int] | None = None

    @cached_property
    def sources(self) -> Sources:
        pairs = self.sample.n**2 / 2 * (4 if self.searching else 1)
        return self.sample.sources(self.sample.settings.backend_for(pairs))

    def of_polynomial(self, kernel: Polynomial, half_width: float) -> float:
        """On a line, the sum of an even kernel(u / half_width) that ends at 1, with i = j."""
        return running.polynomial_pair_sum(self.sample, kernel, half_width)

    def expect(self, narrowest: np.ndarray, widest: np.ndarray, order: int) -> None:
        """Prepare once for several sums, with these kernels and derivatives of this order."""
        with np.errstate(all="ignore"):
            self._cover(narrowest, widest, order, math.comb(len(widest) + order - 1, order), 3)

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...], own: bool) -> np.ndarray:
        """The sums of derivatives of phi_A, of even order, in the coordinates whitener(A) u."""
        with np.errstate(all="ignore"):
            self._cover(A, A, max(map(len, wanted)), len(wanted), 1)
            sums = np.sum([part.derivatives(A, wanted) for part in self._parts], axis=0)
        sums /= self.sources.total**2
        if not own:
            sums -= (
                np.array([gaussian.derivative_at_zero(axes) for axes in wanted]) / self.sample.size
            )
        return sums * math.exp(gaussian.log_peak(gaussian.whitener(A)))

    def tensors(self, A: np.ndarray, orders: Sequence[int], own: bool) -> list[Tensor]:
        """For each even order, the sums of all such derivatives of phi_A, in the data's axes."""
        d, whiten = len(A), gaussian.whitener(A)
        wanted = [entries(d, order) for order in orders]
        sums = self.derivatives(A, sum(wanted, ()), own)
        parts = np.split(sums, np.cumsum([len(each) for each in wanted])[:-1])
        return [
            Tensor(p, d, order).transformed(whiten.T)
            for p, order in zip(parts, orders, strict=True)
        ]

    def values(self, g: Radial, A: np.ndarray, scales: Sequence[float]) -> np.ndarray:
        """The sum for each of the matrices scale * A, (len(scales),)."""
        return self._sum(g, A, np.asarray(scales, float), gradient=False, own=False)[0]

    def total(self, A: np.ndarray) -> float:
        """The sum of phi_A, with the pairs i = j."""
        return float(self._sum(Radial(), A, np.ones(1), gradient=False, own=True)[0][0])

    def with_gradient(self, g: Radial, A: np.ndarray, own: bool) -> tuple[float, np.ndarray]:
        """The sum, and the symmetric (d, d) matrix G with d(sum) = trace(G dA)."""
        values, gradient = self._sum(g, A, np.ones(1), gradient=True, own=own)
        return float(values[0]), gradient

    def _sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, gradient: bool, own: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        d, order = len(A), 2 * g.laplacians + 2 * gradient
        narrowest = A * scales.min() / (2 if g.half else 1)
        # Unless A is diagonal too, each entry of the gradient needs every moment.
        diagonal = self.diagonal and np.count_nonzero(A) == d
        moments = second_moments(d, diagonal) if gradient else ()
        with np.errstate(all="ignore"):
            self._cover(narrowest, A * scales.max(), order, 1 + len(moments), len(scales))
            results = [part.sum(g, A, scales, moments) for part in self._parts]
        values, slopes = (sum(each) / self.sources.total**2 for each in zip(*results, strict=True))

        # Each part includes its rows' pairs with themselves; these are the ones to leave out.
        whiten = gaussian.whitener(A)
        less = 0 if own else g.at_zero(d) * math.exp(gaussian.log_peak(whiten)) / self.sample.size
        return values - less / scales ** (d / 2), slopes + less / 2 * whiten.T @ whiten

    def _cover(
        self, narrowest: np.ndarray, widest: np.ndarray, order: int, columns: int, uses: int
    ) -> None:
        """Make sure that the parts serve kernels in this range, with derivatives of this order."""
        if self._range is not None:
            low, high, served = self._range
            room = min(gaussian.ratios(narrowest, low)[0], gaussian.ratios(high, widest)[0])
            if order <= served and room > 1 - 1e-9:
                return
            order = max(order, served * self.searching)
        if self.searching:
            narrowest = narrowest / _NARROWER.get(self.sample.d, 1.5) ** 2
            widest, uses = widest * self.wider**2, _USES
        self._parts, self._range = [], None
        self._parts, finer = self._split(narrowest, widest, order, columns, uses)
        self._range = narrowest / finer**2, widest, order

    def _split(
        self, narrowest: np.ndarray, widest: np.ndarray, order: int, columns: int, uses: int
    ) -> tuple[list[Part], float]:
        """The parts, and how many times narrower than asked their kernels may be."""
        sources, d = self.sources, self.sample.d
        whiten = gaussian.whitener(narrowest)
        # In its own bandwidths, a kernel is cut where all the pairs beyond are negligible.
        cut = gaussian.reach(0.2 * self.tolerance / self.sample.size / 2 ** (d / 4), order)
        reach = cut * math.sqrt(gaussian.ratios(widest, narrowest)[-1])

        def dtype_for(neighbours: float) -> type[np.floating]:
            if d > 40:  # The terms then span too many orders of magnitude.
                return np.float64
            # Tiles bound their rounding by the sum of the terms' sizes, but the tolerance is of
            # one row's own term. Over many rows roundings average out, and leave exp2's bias.
            crowd = neighbours * math.gamma(d / 2 + 1) * (2 / (cut * self.wider) ** 2) ** (d / 2)
            return np.float32 if 2e-7 * (10 + crowd) * 1.8**order < self.tolerance else np.float64

        # A lattice's bound is for the worst sample at the narrow end of its range. It scales
        # the criterion's curvature as much as its slope, so a minimiser moves far less.
        aliasing = self.tolerance * (10 if self.searching else 0.5)
        aliasing *= abs(gaussian.derivative_at_zero((0,) * max(order - 2, 0)))
        parts: list[Part] = []
        route, finer = self.sample.settings.route, 1.0
        while True:
            plan = plan_pairs(
                sources, whiten, reach, aliasing, order, columns, uses, route, dtype_for
            )
            if plan.route != "grid" or plan.patch is None:
                within = cut if plan.route == "pruned" else math.inf
                return [*parts, self._tiled(sources, None, whiten, within, plan)], finer
            if self.searching:
                # While nodes are few beside rows, a finer lattice is cheaper than another pass.
                nodes = math.prod(plan.patch.shape)
                most = np.clip((self.sources.spare_nodes / nodes) ** (1 / d), 1, 3)
                finer = float(min(finer, most) if parts else most)
            patch = replace(plan.patch, spacing=plan.patch.spacing / finer)
            frequency = finer * gaussian.reach(0.1 * self.tolerance, order + d)
            if plan.holds_all or plan.territory is None:
                return [*parts, Spectrum(sources, patch, frequency)], finer
            inside, rim, near, sources = sources.split(patch.frame, plan.territory, reach)
            if inside.n:
                parts.append(Spectrum(inside, patch, frequency))
            if rim.n and near.n:
                parts.append(self._tiled(rim, near, whiten, cut, plan))
            if not sources.n:
                return parts, finer
            route = "auto" if inside.n and len(parts) < MAX_PATCHES else "pruned"

    def _tiled(
        self, sources: Sources, others: Sources | None, whiten: np.ndarray, cut: float, plan: Plan
    ) -> Part:
        make = partial(
            TiledPairs,
            whiten=whiten,
            cut=cut,
            dtype=plan.dtype,
            share=plan.share,
            tolerance=self.tolerance,
        )
        if isinstance(sources, Scattered) or isinstance(others, Scattered):
            return BlockPairs(sources, others, make)
        return make(sources, others)
