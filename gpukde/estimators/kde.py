"""The fixed-bandwidth kernel density estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations_with_replacement
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde import kernels
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.data import bounds as boxes
from gpukde.data import foreign, inputs, remote
from gpukde.data.sample import Sample
from gpukde.data.stores import OnCluster
from gpukde.engine import cluster_points
from gpukde.estimators import distribution, sections
from gpukde.estimators.base import Estimator, logarithm
from gpukde.estimators.distribution import Distribution
from gpukde.estimators.grid import Grid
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
    kernel : str
        One of `gpukde.kernels.names()`.
    product : bool
        Use a product of one kernel for each axis, instead of one function of the distance.
    form : {"scalar", "diagonal", "full"}, optional
        The kind of matrix that a selector chooses.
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
    algorithm : {"auto", "direct", "pruned", "grid", "scatter"}
        For tests and benchmarks. `explain` shows what "auto" picks.
    n_jobs : int, optional
        CPU threads; by default, one for each core. Results do not depend on it.
    nan_policy : {"raise", "omit"}
        For rows with a missing, masked or infinite value. "omit" leaves them out of the
        sample, and gives NaN for such a query point.

    Attributes
    ----------
    bandwidth_ : Bandwidth
        Set by `fit`.
    """

    def __init__(
        self,
        bandwidth: ArrayLike | Bandwidth | str = "auto",
        *,
        kernel: str = "gaussian",
        product: bool = False,
        form: str | None = None,
        bounds: Any = None,
        boundary: Any = None,
        clip: bool = False,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.bandwidth, self.kernel, self.product, self.form = bandwidth, kernel, product, form
        self.bounds, self.boundary, self.clip = bounds, boundary, clip
        self.backend, self.rtol, self.algorithm = backend, rtol, algorithm
        self.n_jobs, self.nan_policy = n_jobs, nan_policy

    def gradient(self, P: ArrayLike) -> np.ndarray:
        """The density's gradient, shape (m, d)."""
        return self._at(P, partial(self._derivatives, orders=[(k,) for k in range(self._layout.d)]))

    def hessian(self, P: ArrayLike) -> np.ndarray:
        """The density's second derivatives, shape (m, d, d)."""
        d = self._layout.d
        orders = list(combinations_with_replacement(range(d), 2))
        places = np.array(
            [[orders.index((min(j, k), max(j, k))) for k in range(d)] for j in range(d)]
        )

        def evaluate(points: np.ndarray) -> np.ndarray:
            return self._derivatives(points, orders).take(foreign.beside(points, places), axis=1)

        return self._at(P, evaluate)

    def derivative(self, P: ArrayLike, order: int | Sequence[int]) -> np.ndarray:
        """One partial derivative, shape (m,). `order` has a count for each axis, as in (2, 1)."""
        axes = self._axes_of(order)
        return self._at(P, lambda points: self._derivatives(points, [axes])[:, 0])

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
        derivative = () if order is None else self._axes_of(order)
        if log and derivative:
            raise ValueError("a derivative has no logarithm; pass order or log=True, not both")
        if not (log or derivative):
            axes = self._axes(size, window)
            return self._grid_of(axes, self._clipped(self._section.on_grid(axes)))
        if not derivative:
            return super().grid(size, window, log=log)
        axes = self._axes(size, window)
        return self._grid_of(axes, self._derivatives(self._nodes(axes), [derivative]))

    def cdf(self, P: ArrayLike) -> np.ndarray:
        """The estimate's mass at or below each point in every column, shape (m,)."""
        return self._at(P, self._cdf, is_cdf=True)

    def probability(self, low: ArrayLike, high: ArrayLike) -> float | np.ndarray:
        """The mass of the box from `low` to `high`, each of shape (d,). Ends may be infinite.

        Corners of shape (m, d) give the masses of m boxes, shape (m,). On a periodic axis,
        finite ends give an arc, which may cross the bounds, as from 350 to 370 degrees.
        """
        rows = self._layout
        lows, highs = inputs.as_corners(low, high, rows.d, rows.names, rows.units)
        if not (lows <= highs).all():
            raise ValueError("low must be at most high in every column, and neither may be NaN")
        masses = self._distribution.masses(lows, highs)
        return (
            float(masses[0])
            if len(masses) == 1 and max(np.ndim(low), np.ndim(high)) < 2
            else masses
        )

    def quantile(self, q: ArrayLike) -> float | np.ndarray:
        """The points at which a 1-D estimate's `cdf` equals q, in the shape of q."""
        if self._layout.d != 1:
            raise ValueError(f"quantile needs one column, not {self._layout.d}; take a marginal")
        shares = inputs.as_numbers(q, "q").astype(np.float64)
        if not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError(f"q is {shares.tolist()}; give shares from 0 to 1")
        support, h = self._distribution.support, float(self.bandwidth_.h[0])
        found = distribution.quantiles(self._cdf, shares.ravel(), support, h).reshape(shares.shape)
        ends = self._section.ends
        return np.where(shares == 0, ends[0], np.where(shares == 1, ends[1], found))[()]

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Independent draws from the estimate, shape (n, d)."""
        if not (isinstance(n, Integral) and n >= 0):
            raise ValueError(f"n is {n!r}; give the number of draws")
        if not (self._section.smoother.is_positive or self._clips):
            raise ValueError(
                "this estimate can be negative, so it has no draws; fit with clip=True"
            )
        return self._like_sample(self._distribution.draw(n, np.random.default_rng(seed)))

    def marginal(self, axes: int | str | Sequence[int | str]) -> "KDE":
        """The fitted estimate of these columns alone, which are given by index or by name."""
        kept = self._layout.columns([axes] if isinstance(axes, int | str | Integral) else axes)
        if not kept:
            raise ValueError("axes is empty; name at least one column to keep")
        return self._derived(sections.marginal(self._local, kept))

    def conditional(self, values: Mapping[int | str, float]) -> "KDE":
        """The fitted estimate of the other columns, given these values, as in ``{0: 1.5}``."""
        return self._derived(
            sections.conditional(self._local, inputs.as_fixed(self._layout, values))
        )

    _prepare = staticmethod(remote.prepare)

    def _fit(self, sample: Sample) -> Self:
        kernel = kernels.get(self.kernel)
        if kernel.name != "gaussian" or self.bounds is not None:
            sample = sample.local
        sample, box = boxes.within_box(self.bounds, self.boundary, sample)
        chosen = settle_bandwidth(sample, self.bandwidth, self.form, 0, kernel, self.product, box)
        chosen = suited(chosen, kernel, self.product, box, isinstance(self.bandwidth, str))
        return self._adopt(
            Section(Smoother(sample, chosen.H, kernel, self.product, box)), chosen, self.clip
        )

    def _adopt(self, section: Section, chosen: Bandwidth, clip: bool) -> Self:
        vars(self).pop("_distribution", None)
        self._fitted, self._made, self.bandwidth_ = section.smoother.sample, section, chosen
        self._clips = clip and not section.smoother.is_positive
        return self

    def _derived(self, section: Section) -> "KDE":
        chosen, box = replace(self.bandwidth_, H=section.H), section.box
        parameters: dict[str, Any] = self.get_params() | {
            "bandwidth": chosen,
            "form": None,
            "bounds": None,
            "boundary": None,
        }
        if any(axis.is_bounded for axis in box):
            parameters |= {"bounds": [a[:2] for a in box], "boundary": [a.boundaries for a in box]}
        derived = KDE(**parameters)._adopt(section, chosen, self._clips)
        derived._like_sample = self._like_sample
        return derived

    def _saved(self) -> dict[str, Any]:
        smoother = self._section.smoother
        return {
            "chosen": self.bandwidth_,
            "clip": self._clips,
            "fixed": self._section.fixed,
            "kernel": smoother.kernel.name,
            "box": [tuple(axis) for axis in smoother.box],
            **{name: getattr(smoother, name) for name in ("H", "product", "hidden", "mass")},
        }

    def _restore(
        self,
        sample: Sample,
        chosen: Bandwidth,
        clip: bool,
        fixed: dict,
        kernel: str,
        box: list,
        **rest: Any,
    ) -> Self:
        axes = tuple(boxes.Axis(*axis) for axis in box)
        smoother = Smoother(sample, kernel=kernels.get(kernel), box=axes, **rest)
        return self._adopt(Section(smoother, fixed), chosen, clip)

    @property
    def _section(self) -> Section:
        assert self._sample  # It raises if there has been no fit.
        return self._made

    @property
    def _local(self) -> Section:
        """The section with its rows in memory."""
        section, local = self._section, self._sample.local
        return (
            section if local is self._sample else Section(replace(section.smoother, sample=local))
        )

    @property
    def _layout(self) -> Sample:
        return self._section.rows

    @property
    def _scale(self) -> np.ndarray:
        return self._section.H

    @property
    def _support(self) -> np.ndarray:
        ends = self._layout.limits + self._section.extent(8 / np.log(2))
        return boxes.held_within(self._section.box, ends)

    @property
    def _is_plain(self) -> bool:
        return self._section.smoother.is_gaussian and not self._section.smoother.is_bounded

    def _pdf(self, P: ArrayLike, log: bool) -> np.ndarray:
        if foreign.is_dask(P) and isinstance(self._sample.rows, OnCluster):
            return cluster_points.densities(self._sample, self._scale, P, log)
        return super()._pdf(P, log)

    def _density(self, points: np.ndarray, log: bool) -> np.ndarray:
        if not self._clips:
            return self._section.density(points, log)
        values = self._clipped(self._section.density(points, False))
        return logarithm(values) if log else values

    def _derivatives(self, points: np.ndarray, orders: Sequence[Monomial]) -> np.ndarray:
        if self._clips:
            raise ValueError(
                "clipping leaves corners, which have no derivative; fit with clip=False"
            )
        return self._section.derivatives(points, orders)

    def _clipped(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(values, 0) / self._distribution.clipped_mass if self._clips else values

    @cached_property
    def _distribution(self) -> Distribution:
        return Distribution(self._local, self._clips)

    def _cdf(self, points: np.ndarray) -> np.ndarray:
        return self._distribution.cdf(points)

    def _axes_of(self, order: int | Sequence[int]) -> Monomial:
        counts, d = np.atleast_1d(order), self._layout.d
        if counts.shape != (d,) or counts.dtype.kind not in "iu" or (counts < 0).any():
            raise ValueError(f"order is {order!r}; give {d} non-negative integer(s), one per axis")
        if counts.sum() > MAX_ORDER:
            raise ValueError(f"order is {order!r}; its entries may add up to at most {MAX_ORDER}")
        return tuple(np.repeat(np.arange(d), counts).tolist())
