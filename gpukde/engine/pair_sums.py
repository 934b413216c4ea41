"""Sums over all pairs of rows, for one bandwidth after another.

The rows are split once into parts: patches, whose pairs come from one power spectrum, and
groups that are summed by tiles. The parts serve a range of bandwidths, and are made anew
only when a search leaves it.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine.patch import lattice_rows
from gpukde.engine.planning.memory import or_on_cpu
from gpukde.engine.planning.pairs import Kept, PairPlanner
from gpukde.engine.pricing.jobs import PairJob
from gpukde.engine.request import CUT_SHARE, PairRequest
from gpukde.engine.routes.pair_fringe import Fringe
from gpukde.engine.routes.pair_parts import Part
from gpukde.engine.routes.pair_spectrum import Spectrum
from gpukde.engine.routes.pair_tiles import TiledPairs, derivative_columns
from gpukde.engine.routes.running_totals import Line
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import Monomial
from gpukde.kernels.polynomials import second_moments
from gpukde.kernels.profile import Profile
from gpukde.kernels.radial import Radial
from gpukde.kernels.tensors import Tensor, entries
from gpukde.runtime.settings import FINEST

#: During a search, parts serve bandwidths this many times narrower, by dimension, or wider.
_NARROWER = {1: 2.0, 2: 1.4, 3: 1.3}
_NARROWER_BY_TILES = 1.5
_WIDER = 1.3
_WIDER_ON_A_LINE = 3.0
#: About how many sums a search takes from one set of parts, and how many follow `expect`
#: or `expect_end`.
_SEARCH_USES = 12
_EXPECTED_USES = 3
_FINAL_USES = 4
#: An order of the rows suits kernels whose variances, along any two directions, have changed by
#: factors within this ratio.
_MOST_RESHAPING = 1.5
#: A search takes at least as long as so many single sums.
_SEARCH_PASSES = 4
#: A lattice's error as a multiple of the tolerance. Its bound is for the worst sample at the
#: narrow end of its range, and it scales a criterion's curvature as much as its slope. So a
#: minimiser moves far less, and a search allows more.
_ALIASING = 0.5
_SEARCH_ALIASING = 10
#: And this multiple is allowed to each `Fringe`.
_FRINGE_ERROR = 3
#: In more dimensions than this, terms span too many orders of magnitude for float32.
_MOST_FLOAT32_AXES = 40
#: The bias of a float32 exp2, and about how much each order of derivative multiplies it by.
_EXP2_BIAS = 2e-7
_BIAS_PER_ORDER = 1.8
#: Where float64 is slow, each part of the pairs may have this share of the bias that is allowed,
#: however few rows it has. A search there allows as much bias as aliasing.
_PART_SHARE = 0.25
#: A float32 tile's additions and exp2 alone take up a tolerance for rounding below this.
_FINEST_FLOAT32 = 3e-6


class _Range(NamedTuple):
    """Kernels from one covariance to another, with derivatives up to an order."""

    narrowest: np.ndarray
    widest: np.ndarray
    order: int

    def holds(self, other: "_Range") -> bool:
        narrow_room = gaussian.ratios(other.narrowest, self.narrowest)[0]
        wide_room = gaussian.ratios(self.widest, other.widest)[0]
        return other.order <= self.order and min(narrow_room, wide_room) > 1 - 1e-9


class _Plan(NamedTuple):
    """Parts, and what they were made for. A spectrum may serve more kernels than those."""

    parts: list[Part]
    kernels: _Range

    def serves(self, needed: _Range, request: PairRequest) -> bool:
        """`request` has the accuracy for the order that is needed."""
        return all(
            part.serves(request, needed.narrowest, needed.widest)
            if isinstance(part, Spectrum)
            else self.kernels.holds(needed)
            for part in self.parts
        )


class PairSums:
    """Sums of v_i v_j g(X_i - X_j) over ordered pairs i != j, where the weights v add to 1.

    Where a method takes `own`, it says whether the pairs i = j count too. Counts behave as
    repeated rows. phi_A is the normal density with the covariance A.

    Parameters
    ----------
    sample : Sample
    tolerance : float
        The error is at most this share of the own pairs' sum, plus this share of the whole sum.
    searching : bool
        Whether many sums will follow, for bandwidths near one another.
    diagonal : bool
        Whether only the diagonals of gradients are wanted.
    rounding : float
        Sums of kernels with no derivatives may also be off by this share of their terms' sizes.
        That allows float32 however crowded the rows are.
    signs : ndarray of shape (n,), optional
        For `total`, and rows in memory: 1 or -1 for each v. A lattice's error is then in
        proportion to the signed sum, which may be far smaller than the plain one.
    kept : dict, optional
        Sums over one sample that are given the same dict, empty at first, share their lattices.
    """

    def __init__(
        self,
        sample: Sample,
        tolerance: float,
        searching: bool,
        diagonal: bool = False,
        rounding: float = 0.0,
        signs: np.ndarray | None = None,
        kept: dict[Any, Any] | None = None,
    ) -> None:
        self.signs = signs
        self.searching = searching
        self.diagonal = diagonal
        self.rounding = rounding
        self.tolerance = max(tolerance, FINEST)
        self.wider = _WIDER_ON_A_LINE if searching and sample.d == 1 else _WIDER
        self._search_uses = _SEARCH_USES
        self._accuracies: dict[int, PairRequest] = {}
        self._makes_room = searching or kept is not None
        self.sample = sample
        self._kept: Kept = {} if kept is None else kept
        self._plan: _Plan | None = None
        self._ordered_for: np.ndarray | None = None  # the kernel that the rows' order suits

    def use(self, sample: Sample) -> None:
        """Take this sample in place of its own, and forget all that was made of that."""
        self.sample = sample
        self._kept.clear()
        self._plan = None
        self._ordered_for = None
        vars(self).pop("sources", None)

    @cached_property
    def sources(self) -> Sources:
        sample = self.sample
        passes = _SEARCH_PASSES if self.searching else 1
        rows = lattice_rows(sample, (passes - 1) * sample.n)
        return sample.sources(sample.settings.backend_for(passes * sample.n**2 / 2, rows))

    @or_on_cpu
    def of_polynomial(self, kernel: Polynomial, half_width: float) -> float:
        """On a line, the sum of an even kernel(u / half_width) that ends at 1, with i = j.

        It sorts the rows, and so needs them in one place: the host or a GPU.
        """
        sample = self.sample.local if self.sample.on_cluster else self.sample
        sources = sample.sources(sample.settings.backend_for(sample.n))
        line = Line(sources, 1 / half_width, Profile.of(kernel, 0, 1).two_sided())
        sums, _ = line.sums_at(sources.rows[:, 0])
        return float((sources.weights * sums).sum()) / sources.total**2

    @or_on_cpu
    def expect(self, narrowest: np.ndarray, widest: np.ndarray, order: int) -> None:
        """Prepare once for several sums, with these kernels and derivatives of this order."""
        columns = math.comb(len(widest) + order - 1, order)
        self._prepare(_Range(narrowest, widest, order), columns, _EXPECTED_USES)

    @or_on_cpu
    def expect_end(self, narrowest: np.ndarray, widest: np.ndarray, order: int) -> None:
        """Prepare for a search that is near its end, and should need just these kernels."""
        columns = math.comb(len(widest) + order - 1, order) + 1
        kernels = _Range(narrowest, widest, order)
        self._make_plan(kernels, kernels, columns, _FINAL_USES)
        self._search_uses = _FINAL_USES
        if self._plan and isinstance(self._plan.parts[0], Spectrum):
            self._plan = self._plan._replace(parts=list(map(self._as_fringe, self._plan.parts)))

    @or_on_cpu
    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...], own: bool) -> np.ndarray:
        """The sums of derivatives of phi_A, of even order, in the coordinates whitener(A) u."""
        columns = derivative_columns(len(A), wanted)
        self._prepare(_Range(A, A, max(map(len, wanted))), columns, uses=1)
        with np.errstate(all="ignore"):
            sums = np.sum([part.derivatives(A, wanted) for part in self._parts], axis=0)
        sums /= self.sources.total**2
        if not own:
            sums -= (
                np.array([gaussian.derivative_at_zero(axes) for axes in wanted]) / self.sample.size
            )
        return sums * math.exp(gaussian.log_peak(gaussian.whitener(A)))

    def tensors(self, A: np.ndarray, orders: Sequence[int], own: bool) -> list[Tensor]:
        """For each even order, the sums of all such derivatives of phi_A, in the data's axes."""
        whiten = gaussian.whitener(A)
        wanted = [entries(len(A), order) for order in orders]
        sums = self.derivatives(A, sum(wanted, ()), own)
        parts = np.split(sums, np.cumsum([len(each) for each in wanted])[:-1])
        return [
            Tensor(p, len(A), order).transformed(whiten.T)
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

    @or_on_cpu
    def _sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, gradient: bool, own: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        d = len(A)
        order = 2 * g.laplacians + 2 * gradient
        narrowest = A * scales.min() / (2 if g.half else 1)
        # Unless A is diagonal too, each entry of the gradient needs every moment.
        diagonal = self.diagonal and np.count_nonzero(A) == d
        moments = second_moments(d, diagonal) if gradient else ()
        needed = _Range(narrowest, A * scales.max(), order)
        self._prepare(needed, columns=1 + len(moments), uses=len(scales))
        with np.errstate(all="ignore"):
            results = [part.sum(g, A, scales, moments) for part in self._parts]
        values, slopes = (sum(each) / self.sources.total**2 for each in zip(*results, strict=True))

        # Each part includes its rows' pairs with themselves; these are the ones to leave out.
        whiten = gaussian.whitener(A)
        less = 0 if own else g.at_zero(d) * math.exp(gaussian.log_peak(whiten)) / self.sample.size
        return values - less / scales ** (d / 2), slopes + less / 2 * whiten.T @ whiten

    def _prepare(self, needed: _Range, columns: int, uses: int) -> None:
        """Make sure that the parts serve this range."""
        if self._plan and self._plan.serves(needed, self._accuracy(needed.order)):
            return
        kernels = needed
        if self.searching:
            narrower = _NARROWER.get(self.sample.d, _NARROWER_BY_TILES)
            order = max(needed.order, self._plan.kernels.order if self._plan else 0)
            kernels = _Range(needed.narrowest / narrower**2, needed.widest * self.wider**2, order)
            uses = self._search_uses
        self._make_plan(needed, kernels, columns, uses)

    def _make_plan(self, needed: _Range, kernels: _Range, columns: int, uses: int) -> None:
        """New parts serve all the `kernels`. A lattice at hand need serve only those `needed`."""
        # The old parts' memory is freed first, and an interrupt leaves no plan that is untrue.
        self._plan = None
        request = replace(self._request(kernels, columns, uses), ordered_by=self._ordering(kernels))
        sources = self.sources
        if self.signs is not None:
            signed = sources.weights * sources.backend.to_device(self.signs)
            sources = Sources(sources.backend, sources.rows, signed)
        job = PairJob(request=request, sources=sources, algorithm=self.sample.settings.route)
        accuracy = self._accuracy(needed.order)

        def serves(spectrum: Spectrum) -> bool:
            is_at_hand = spectrum.frequencies.backend.key == sources.backend.key
            return is_at_hand and spectrum.serves(accuracy, needed.narrowest, needed.widest)

        planner = PairPlanner(serves, self.searching, self._makes_room)
        with np.errstate(all="ignore"):
            self._plan = _Plan(planner.parts(job, self._kept), kernels)

    def _as_fringe(self, part: Part) -> Part:
        if not isinstance(part, TiledPairs):
            return part
        own_weight = 0 if part.others else part.sources.weight_sum(2)
        share = _FRINGE_ERROR * self.tolerance
        return Fringe(part, own_weight, allowed=share * self.sources.total**2 / self.sample.size)

    @property
    def _parts(self) -> list[Part]:
        assert self._plan
        return self._plan.parts

    def _ordering(self, kernels: _Range) -> np.ndarray:
        """The whitener by which to order the rows. It stays while the kernels keep their shape."""
        if self._ordered_for is not None:
            ratios = gaussian.ratios(kernels.narrowest, self._ordered_for)
            if ratios[-1] <= _MOST_RESHAPING * ratios[0]:
                return gaussian.whitener(self._ordered_for)
        self._ordered_for = kernels.narrowest
        return gaussian.whitener(kernels.narrowest)

    def _accuracy(self, order: int) -> PairRequest:
        """A request that says only how accurate the sums of this order must be."""
        if order not in self._accuracies:
            unit = np.eye(self.sample.d)
            request = self._request(_Range(unit, unit, order), columns=1, uses=1)
            # Its own `dtype_for` would refer back to these sums, and delay freeing their memory.
            self._accuracies[order] = replace(request, dtype_for=lambda *_: np.float64)
        return self._accuracies[order]

    def _request(self, kernels: _Range, columns: int, uses: int) -> PairRequest:
        d = self.sample.d
        order = kernels.order
        # In its own bandwidths, a kernel is cut where all the pairs beyond are negligible.
        cut = gaussian.reach(CUT_SHARE * self.tolerance / self.sample.size / 2 ** (d / 4), order)

        rounding = 0.0 if order else self.rounding

        def dtype_for(part: Sources, neighbours: float) -> type[np.floating]:
            if d > _MOST_FLOAT32_AXES:
                return np.float64
            if rounding > _FINEST_FLOAT32:
                return np.float32
            # Tiles bound their rounding by the sum of the terms' sizes, but the tolerance is of
            # one row's own term. Over many rows roundings average out, and leave exp2's bias.
            crowd = neighbours * math.gamma(d / 2 + 1) * (2 / (cut * self.wider) ** 2) ** (d / 2)
            bias = _EXP2_BIAS * (10 + crowd) * _BIAS_PER_ORDER**order
            if part.backend.costs.is_float64_slow:
                share = part.weight_sum(2) / self.sources.weight_sum(2)
                bias *= min(1, share / _PART_SHARE) / (_SEARCH_ALIASING if self.searching else 1)
            return np.float32 if bias < self.tolerance else np.float64

        aliasing = self.tolerance * (_SEARCH_ALIASING if self.searching else _ALIASING)
        return PairRequest(
            gaussian.whitener(kernels.narrowest),
            cut=cut,
            reach=cut * math.sqrt(gaussian.ratios(kernels.widest, kernels.narrowest)[-1]),
            tolerance=self.tolerance,
            aliasing=aliasing * abs(gaussian.derivative_at_zero((0,) * max(order - 2, 0))),
            order=order,
            columns=columns,
            uses=uses,
            dtype_for=dtype_for,
            rounding=rounding,
        )
