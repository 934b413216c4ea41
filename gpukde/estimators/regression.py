"""Local constant and local linear regression."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.prediction import for_regression
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.data.paired import first_columns
from gpukde.estimators.local_fit import LocalFit
from gpukde.estimators.supervised import Supervised, check_given
from gpukde.estimators.trend import Trend
from gpukde.runtime.settings import DEFAULT_RTOL, check_choice

#: A local line has about d^2 / 2 sums for each point, which limits its columns.
MAX_COLUMNS = 64


class KernelRegression(Supervised):
    """The mean of y given X, from a constant or a line that is fitted near each point.

    Parameters
    ----------
    bandwidth : "cv", float, array_like of shape (d,) or (d, d), or Bandwidth
        Of the Gaussian kernel, as for `KDE`. "cv" gives each column the bandwidth that minimises
        the leave-one-out squared error.
    degree : {1, 0}
        1 is local linear, and 0 is Nadaraya-Watson.
    backend, rtol, algorithm, n_jobs, nan_policy
        As for `KDE`. `rtol` is relative to the range of y.

    Attributes
    ----------
    bandwidth_ : Bandwidth
        Set by `fit`.
    """

    estimate_: LocalFit
    _estimate_type = LocalFit

    def __init__(
        self,
        bandwidth: ArrayLike | Bandwidth | str = "cv",
        *,
        degree: int = 1,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.bandwidth = bandwidth
        self.degree = degree
        super().__init__(backend, rtol, algorithm, n_jobs, nan_policy)

    @property
    def bandwidth_(self) -> Bandwidth:
        return self.estimate_.bandwidth

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        counts: ArrayLike | None = None,
    ) -> Self:
        """Copy X, shape (n, d), and y, shape (n,). Weights are as for `KDE.fit`."""
        check_choice("degree", self.degree, (0, 1))
        check_given(y)
        joint = self._joint(X, y, sample_weight, counts)
        if self.degree and joint.d - 1 > MAX_COLUMNS:
            raise ValueError(
                f"X has {joint.d - 1} columns, and degree=1 takes up to {MAX_COLUMNS}; "
                "use fewer, or degree=0"
            )
        if isinstance(self.bandwidth, str):
            check_choice("bandwidth", self.bandwidth, ("cv",))
            chosen = for_regression(joint, self.degree, Trend.of(joint, self.degree).residuals)
        else:
            chosen = settle_bandwidth(first_columns(joint), self.bandwidth, None)
        self.estimate_ = LocalFit(joint, chosen, self.degree)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The fitted values, shape (m,), at points of shape (m, d)."""
        return self._at(self.estimate_.at, X)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², the share of y's variance that the predictions explain."""
        predicted, values, weights = self._scored(self.predict(X), y, sample_weight)
        values = values.astype(np.float64)
        if not np.ptp(values):  # As in scikit-learn, a constant is either matched or not.
            return float(np.array_equal(predicted, values))
        deviations = values - np.average(values, weights=weights)
        return float(1 - weights @ (values - predicted) ** 2 / (weights @ deviations**2))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        return self._tags("regressor", regressor_tags=RegressorTags())
