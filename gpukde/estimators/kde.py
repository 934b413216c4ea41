"""The fixed-bandwidth kernel density estimator."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.engine import density, inputs
from gpukde.engine.sample import Sample
from gpukde.engine.settings import DEFAULT_RTOL, Settings, check_choice
from gpukde.estimators.grid import Grid, make_axes
from gpukde.kernels.gaussian import Monomial

#: Derivatives of a higher total order cancel too much to be promised.
MAX_ORDER = 8


class KDE:
    """A kernel density estimate, within `rtol` of the exact sum.

    Parameters
    ----------
    bandwidth : float, array_like of shape (d,) or (d, d), Bandwidth or str
        In the data's units: the kernel's standard deviation, one for each axis, or its
        covariance matrix. A string names a method of `select_bandwidth`.
    kernel : {"gaussian"}
    form : {"scalar", "diagonal", "full"}, optional
        The kind of matrix that a selector chooses.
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
        form: str | None = None,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.bandwidth, self.kernel, self.form = bandwidth, kernel, form
        self.backend, self.rtol, self.algorithm = backend, rtol, algorithm
        self.n_jobs, self.nan_policy = n_jobs, nan_policy

    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        *,
        sample_weight: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> Self:
        """Copy the sample and settle the bandwidth.

        Parameters
        ----------
        X : array_like of shape (n, d) or (n,)
        y : ignored
        sample_weight, counts : array_like of shape (n,), optional
            Sampling weights, or how often each row occurred. They give the same density
            for one bandwidth, but different bandwidths.
        """
        check_choice("kernel", self.kernel, ("gaussian",))
        settings = Settings(self.backend, self.rtol, self.algorithm, self.n_jobs, self.nan_policy)
        return self._fit(Sample.prepare(X, sample_weight, counts, settings))

    def _fit(self, sample: Sample) -> Self:
        self._fitted, self.bandwidth_ = sample, settle_bandwidth(sample, self.bandwidth, self.form)
        return self

    def pdf(self, P: ArrayLike) -> np.ndarray:
        """The density, shape (m,), at points P of shape (m, d), (d,) or, if d = 1, (m,)."""
        return self._at(P, partial(density.density, log=False))

    def logpdf(self, P: ArrayLike) -> np.ndarray:
        """The logarithm of the density, shape (m,). It stays accurate where `pdf` underflows."""
        return self._at(P, partial(density.density, log=True))

    def gradient(self, P: ArrayLike) -> np.ndarray:
        """The density's gradient, shape (m, d)."""
        return self._derivatives(P, [(k,) for k in range(self._sample.d)])

    def hessian(self, P: ArrayLike) -> np.ndarray:
        """The density's second derivatives, shape (m, d, d)."""
        d = self._sample.d
        upper = self._derivatives(P, list(combinations_with_replacement(range(d), 2)))
        result = np.empty((len(upper), d, d))
        j, k = np.triu_indices(d)
        result[:, j, k] = result[:, k, j] = upper
        return result

    def derivative(self, P: ArrayLike, order: int | Sequence[int]) -> np.ndarray:
        """One partial derivative, shape (m,). `order` has a count for each axis, as in (2, 1)."""
        return self._derivatives(P, [self._axes_of(order)])[:, 0]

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
            (low, high) for each axis: by default the rows' range and 4 bandwidths more.
        order : d ints, optional
            A derivative to give instead, as for `derivative`.
        log : bool
            Give `logpdf` at the nodes instead.

        Returns
        -------
        Grid
        """
        sample = self._sample
        derivative = () if order is None else self._axes_of(order)
        if log and derivative:
            raise ValueError("a derivative has no logarithm; pass order or log=True, not both")
        axes = make_axes(size, window, sample.limits, self.bandwidth_.h)
        return Grid(axes, density.on_grid(sample, self.bandwidth_.H, axes, derivative, log))

    def marginal(self, axes: Any) -> "KDE":
        keep = self._sample.columns(axes)
        return KDE(self.bandwidth_.H[np.ix_(keep, keep)])._fit(self._sample.projected(keep))

    @property
    def _sample(self) -> Sample:
        if not hasattr(self, "_fitted"):
            raise ValueError("this KDE has no sample yet; call fit(X) first")
        return self._fitted

    @property
    def _scale(self) -> np.ndarray:
        """The covariance of the finest detail that the estimate has."""
        return self.bandwidth_.H

    def _plain(self, purpose: str) -> tuple[Sample, np.ndarray]:
        """The sample and H, for work that holds only for a plain Gaussian estimate."""
        return self._sample, self.bandwidth_.H

    def _derivatives(self, P: ArrayLike, orders: list[Monomial]) -> np.ndarray:
        return self._at(P, partial(density.derivatives, orders=orders))

    def _at(self, P: ArrayLike, evaluate: Callable[..., np.ndarray]) -> np.ndarray:
        sample = self._sample
        points = inputs.as_points(P, sample.d)
        keep = inputs.finite_rows(points, "P", sample.settings.nan_policy, sample.names)
        if keep is None:
            return evaluate(sample, self.bandwidth_.H, points)
        values = evaluate(sample, self.bandwidth_.H, points[keep])
        result = np.full((len(points), *values.shape[1:]), np.nan)
        result[keep] = values
        return result

    def _axes_of(self, order: int | Sequence[int]) -> Monomial:
        counts, d = np.atleast_1d(order), self._sample.d
        if counts.shape != (d,) or counts.dtype.kind not in "iu" or (counts < 0).any():
            raise ValueError(f"order is {order!r}; give {d} non-negative integer(s), one per axis")
        if counts.sum() > MAX_ORDER:
            raise ValueError(f"order is {order!r}; its entries may add up to at most {MAX_ORDER}")
        return tuple(np.repeat(np.arange(d), counts).tolist())
