"""The fixed-bandwidth kernel density estimator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde import kernels
from gpukde.bandwidth.result import Bandwidth, adjusted, check_factor
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.data import bounds as boxes
from gpukde.data import foreign, inputs
from gpukde.data.sample import Sample
from gpukde.estimators import sections
from gpukde.estimators.base import Estimator
from gpukde.estimators.distribution import check_draws, quantiles_at
from gpukde.estimators.fixed import FixedEstimate
from gpukde.estimators.grid import Grid
from gpukde.estimators.leave_out import leave_one_out
from gpukde.estimators.sections import Section
from gpukde.estimators.smoother import Smoother, suited
from gpukde.kernels.gaussian import Monomial
from gpukde.runtime.settings import DEFAULT_RTOL

#: Derivatives of a higher total order cancel too much to be promised.
MAX_ORDER = 8


class KDE(Estimator):
    """A kernel density estimate, within `rtol` of the exact sum.

    Parameters
    ----------
    bandwidth : float, array_like of shape (d,) or (d, d), Bandwidth or str
        In the data's units: the kernel's standard deviation, one for each axis, or its
        covariance matrix. A string names a method of `select_bandwidth`.
    adjust : float
        Multiplies the chosen or given standard deviations. Above 1 the estimate is smoother.
    kernel : str
        One of `gpukde.kernels.names()`.
    product : bool
        Use a product of one kernel for each axis, instead of one function of the distance.
    form : {"scalar", "diagonal", "full"}, optional
        The kind of matrix that a selector chooses.
    serial : bool
        The rows are in time order, as in a chain or a track, so a selector allows for their
        correlation.
    bounds : sequence of d (low, high), optional
        The density is 0 outside them, or repeats if they are periodic. None leaves an end, or
        an axis, open.
    boundary : str or sequence, optional
        "reflect" (the default), "periodic", "linear", "floating", "zero", "floating-by-row" or
        "zero-by-point": one for all axes, or for each axis a name or a pair of names.
    clip : bool
        Set negative values, as from a higher-order or boundary kernel, to 0, and renormalise.
    backend : {"auto", "cuda", "numba", "numpy"}
        "auto" takes the variable GPUKDE_BACKEND if it is set, and otherwise goes by the
        size of each call. A named backend that is unavailable is an error.
    rtol : float
        The error allowed: relative at every point for `pdf` and `logpdf`, and relative to
        the largest magnitude for grids and derivatives. 0 sums every pair in float64.
    algorithm : {"auto", "direct", "pruned", "grid", "scatter", "matmul"}
        For tests and benchmarks. `explain` shows what "auto" picks.
    n_jobs : int, optional
        CPU threads; by default, one for each core. Results do not depend on it.
    nan_policy : {"raise", "omit"}
        For rows with a missing, masked or infinite value. "omit" leaves them out of the
        sample, and gives NaN for such a query point.

    Attributes
    ----------
    bandwidth_ : Bandwidth
        Set by `fit`. It includes `adjust`.
    """

    estimate_: FixedEstimate
    _estimate_type = FixedEstimate

    def __init__(
        self,
        bandwidth: ArrayLike | Bandwidth | str = "auto",
        *,
        adjust: float = 1.0,
        kernel: str = "gaussian",
        product: bool = False,
        form: str | None = None,
        serial: bool = False,
        bounds: Any = None,
        boundary: Any = None,
        clip: bool = False,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.bandwidth = bandwidth
        self.adjust = adjust
        self.kernel = kernel
        self.product = product
        self.form = form
        self.serial = serial
        self.bounds = bounds
        self.boundary = boundary
        self.clip = clip
        super().__init__(backend, rtol, algorithm, n_jobs, nan_policy)

    @property
    def bandwidth_(self) -> Bandwidth:
        return self.estimate_.bandwidth

    def leave_one_out(self) -> np.ndarray:
        """Each fitted row's log density under the estimate from the other rows, shape (n,).

        Low values mark outliers. The bandwidth stays as it is, and with `counts` one copy of the
        row is left out. A row that was omitted, or has no weight, gets NaN.
        """
        return self.estimate_.sample.local.per_row(leave_one_out(self.estimate_.section), np.nan)

    def gradient(self, P: ArrayLike) -> np.ndarray:
        """The density's gradient, shape (m, d)."""
        orders = [(k,) for k in range(self._d)]
        return self._at(P, partial(self.estimate_.derivatives, orders=orders))

    def hessian(self, P: ArrayLike) -> np.ndarray:
        """The density's second derivatives, shape (m, d, d)."""
        estimate = self.estimate_
        # Each mixed derivative is found once, and put in both of its places.
        orders = list(combinations_with_replacement(range(self._d), 2))
        places = np.empty((self._d, self._d), int)
        for place, (j, k) in enumerate(orders):
            places[j, k] = places[k, j] = place

        def evaluate(points: np.ndarray) -> np.ndarray:
            values = estimate.derivatives(points, orders)
            return values.take(foreign.beside(values, places), axis=1)

        return self._at(P, evaluate)

    def derivative(self, P: ArrayLike, order: int | Sequence[int]) -> np.ndarray:
        """One partial derivative, shape (m,). `order` has a count for each axis, as in (2, 1)."""
        estimate = self.estimate_
        orders = [self._monomial(order)]
        return self._at(P, lambda points: estimate.derivatives(points, orders)[:, 0])

    def grid(
        self,
        size: int | Sequence[int] | None = None,
        window: ArrayLike | None = None,
        *,
        order: int | Sequence[int] | None = None,
        log: bool = False,
    ) -> Grid:
        """The density at the nodes of a regular grid. Rows outside the window still count.

        Parameters
        ----------
        size : int or d ints, optional
            Nodes on each axis: by default 1024, 256, 64 and 24 for d = 1 to 4.
        window : array_like of shape (d, 2), optional
            (low, high) for each axis: by default the range of the rows, less any tails that the
            grid cannot resolve, and 4 bandwidths more for the Gaussian, within any bounds.
        order : d ints, optional
            A derivative to give instead, as for `derivative`.
        log : bool
            Give `logpdf` at the nodes instead.

        Returns
        -------
        Grid
        """
        derivative = () if order is None else self._monomial(order)
        if log and derivative:
            raise ValueError("a derivative has no logarithm; pass order or log=True, not both")
        if log:
            return super().grid(size, window, log=True)
        if derivative:
            evaluate = partial(self.estimate_.derivatives, orders=[derivative])
            return self._at_nodes(size, window, evaluate)
        axes = self.estimate_.grid_axes(size, window)
        return self._grid_of(axes, self.estimate_.on_grid(axes))

    def cdf(self, P: ArrayLike) -> np.ndarray:
        """The estimate's mass at or below each point in every column, shape (m,)."""
        return self._at(P, self.estimate_.cdf, is_cdf=True)

    def probability(self, low: ArrayLike, high: ArrayLike) -> float | np.ndarray:
        """The mass of the box from `low` to `high`, each of shape (d,). Ends may be infinite.

        Corners of shape (m, d) give the masses of m boxes, shape (m,). On a periodic axis,
        finite ends give an arc, which may cross the bounds, as from 350 to 370 degrees.
        """
        rows = self.estimate_.centres
        lows, highs = inputs.as_corners(low, high, rows.d, rows.names, rows.units)
        if not (lows <= highs).all():
            raise ValueError("low must be at most high in every column, and neither may be NaN")
        masses = self.estimate_.distribution.masses(lows, highs)
        is_one_box = len(masses) == 1 and max(np.ndim(low), np.ndim(high)) < 2
        return float(masses[0]) if is_one_box else masses

    def quantile(self, q: ArrayLike) -> float | np.ndarray:
        """The points at which a 1-D estimate's `cdf` equals q, in the shape of q."""
        if self._d != 1:
            raise ValueError(f"quantile needs one column, not {self._d}; take a marginal")
        return quantiles_at(q, self.estimate_.distribution.quantiles)

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Independent draws from the estimate, shape (n, d)."""
        check_draws(n)
        estimate = self.estimate_
        if not (estimate.section.smoother.is_positive or estimate.clips):
            raise ValueError(
                "this estimate can be negative, so it has no draws; fit with clip=True"
            )
        return estimate.like_sample(estimate.distribution.draw(n, np.random.default_rng(seed)))

    def marginal(self, axes: int | str | Sequence[int | str]) -> KDE:
        """The fitted estimate of these columns alone, which are given by index or by name."""
        given = [axes] if isinstance(axes, int | str | Integral) else axes
        kept = self.estimate_.centres.columns(given)
        if not kept:
            raise ValueError("axes is empty; name at least one column to keep")
        return self._derived(sections.marginal(self.estimate_.section, kept))

    def conditional(self, values: Mapping[int | str, float]) -> KDE:
        """The fitted estimate of the other columns, given these values, as in ``{0: 1.5}``."""
        fixed = inputs.as_fixed(self.estimate_.centres, values)
        return self._derived(sections.conditional(self.estimate_.section, fixed))

    def _estimate_of(self, sample: Sample) -> FixedEstimate:
        kernel = kernels.get(self.kernel)
        check_factor("adjust", self.adjust)
        sample, box = boxes.within_box(self.bounds, self.boundary, sample)
        chosen = settle_bandwidth(
            sample,
            self.bandwidth,
            self.form,
            kernel=kernel,
            product=self.product,
            box=box,
            serial=self.serial,
        )
        chosen = adjusted(chosen, self.adjust)
        chosen = suited(chosen, kernel, self.product, box, isinstance(self.bandwidth, str))
        smoother = Smoother(sample, chosen.H, kernel, self.product, box)
        return FixedEstimate(Section(smoother), chosen, self.clip)

    def _derived(self, section: Section) -> KDE:
        """A fitted estimator for a marginal or a conditional, with parameters that describe it."""
        chosen = replace(self.bandwidth_, H=section.H)
        derived = KDE(**self.get_params())
        unadjusted = adjusted(chosen, 1 / self.adjust)
        derived.set_params(bandwidth=unadjusted, form=None, bounds=None, boundary=None)
        if any(axis.is_bounded for axis in section.box):
            derived.bounds = [(axis.low, axis.high) for axis in section.box]
            derived.boundary = [axis.boundaries for axis in section.box]
        derived.estimate_ = FixedEstimate(section, chosen, self.estimate_.clips)
        return derived

    @property
    def _d(self) -> int:
        return len(self.estimate_.H)

    def _monomial(self, order: int | Sequence[int]) -> Monomial:
        """The axes to differentiate along, each repeated by its count: (2, 1) gives (0, 0, 1)."""
        d = self._d
        counts = np.atleast_1d(order)
        if counts.shape != (d,) or counts.dtype.kind not in "iu" or (counts < 0).any():
            raise ValueError(f"order is {order!r}; give {d} non-negative integer(s), one per axis")
        if counts.sum() > MAX_ORDER:
            raise ValueError(f"order is {order!r}; its entries may add up to at most {MAX_ORDER}")
        return tuple(np.repeat(np.arange(d), counts).tolist())
