"""scikit-learn's KernelDensity, with gpukde's sums."""

from __future__ import annotations

from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import sklearn.neighbors
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, validate_data

from gpukde import kernels
from gpukde.compat.great_circles import GreatCircleSums, check_radians
from gpukde.compat.precision import rtol_for
from gpukde.estimators.kde import KDE
from gpukde.kernels.forms import form_of

#: A row exactly one radius away counts on neither side, so a flat kernel is this much narrower.
_JUST_UNDER = 1 - 1e-12
#: gpukde's names for scikit-learn's kernels.
_KERNELS = {
    "gaussian": "gaussian",
    "tophat": "uniform",
    "epanechnikov": "epanechnikov",
    "exponential": "double-exponential",
    "linear": "triangle",
    "cosine": "cosine",
}


class KernelDensity(sklearn.neighbors.KernelDensity):
    """`sklearn.neighbors.KernelDensity`, in which `score_samples` is fast.

    It takes the same parameters. `bandwidth` is the kernel's radius or scale, as there. The
    metric may be the Euclidean or "haversine". The tree's parameters have no effect on the sums.
    """

    __module__ = "gpukde.compat"

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the sample X, shape (n, d), and its weights, shape (n,)."""
        self._validate_params()
        is_known = self.metric in ("euclidean", "l2", "minkowski", "p", "haversine")
        if not is_known or (self.metric_params or {"p": 2}) != {"p": 2}:
            raise ValueError(
                f"metric={self.metric!r} with metric_params={self.metric_params!r} is not "
                "supported; use 'euclidean' or 'haversine', or scikit-learn's own KernelDensity"
            )
        if self.metric == "haversine" and self.algorithm == "kd_tree":
            raise ValueError("invalid metric for KDTree: 'haversine'; use algorithm='auto'")
        rows = self._checked(X, reset=True)
        n, d = rows.shape
        # Each of scikit-learn's rules is a power of this.
        rules = {"scott": n, "silverman": n * (d + 2) / 4}
        self.bandwidth_ = (
            rules[self.bandwidth] ** (-1 / (d + 4)) if self.bandwidth in rules else self.bandwidth
        )
        kernel = _KERNELS[self.kernel]
        deviation = self.bandwidth_ * form_of(kernels.get(kernel), d, False).deviation
        if kernel == "uniform":
            deviation *= _JUST_UNDER
        if isinstance(sample_weight, Real):
            sample_weight = np.full(n, sample_weight)
        self.__dict__.pop("tree_", None)
        self._kde = KDE(deviation, kernel=kernel, rtol=0).fit(rows, sample_weight=sample_weight)
        return self

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The log density, shape (m,), at the rows of X, shape (m, d)."""
        check_is_fitted(self)
        points = self._checked(X, reset=False)
        kde = self._kde
        sample = kde.estimate_.sample
        rtol = self.rtol if 0 < self.rtol < 1 else rtol_for(sample.n, len(points))
        if self.metric == "haversine":
            return GreatCircleSums(sample, self.kernel, self.bandwidth_).log_densities(points, rtol)
        if rtol:  # The fitted estimator is exact.
            kde = KDE(kde.bandwidth_, kernel=kde.kernel).fit(sample.with_settings(rtol=rtol))
        return kde.logpdf(points)

    def _checked(self, X: Any, reset: bool) -> np.ndarray:
        # For a small clean array, scikit-learn's conversions would take longer than the sums.
        is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size
        is_clean = bool(is_plain and np.isfinite(X).all())
        rows = validate_data(self, X, reset=reset, skip_check_array=is_clean, dtype=np.float64)
        if self.metric == "haversine":
            check_radians(rows)
        return rows

    @cached_property
    def tree_(self) -> Any:
        """A tree over the rows that have weight, built when it is first asked for."""
        if not hasattr(self, "_kde"):
            raise AttributeError("tree_ is set by fit")
        sample = self._kde.estimate_.sample
        weights = None if sample.weights is None else sample.weights * sample.weight_unit
        if self.metric == "haversine":
            return sklearn.neighbors.BallTree(sample.rows, self.leaf_size, "haversine", weights)
        return sklearn.neighbors.KDTree(sample.rows, self.leaf_size, sample_weight=weights)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draws, shape (n_samples, d). With "gaussian" and "tophat" they are scikit-learn's own."""
        check_is_fitted(self)
        if self.kernel in ("gaussian", "tophat"):
            return super().sample(n_samples, random_state)
        seed = sklearn.utils.check_random_state(random_state).randint(2**31)
        return self._kde.sample(n_samples, seed)
