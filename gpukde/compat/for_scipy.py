"""SciPy's gaussian_kde, with gpukde's sums."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import Bandwidth
from gpukde.compat.precision import rtol_for
from gpukde.estimators.kde import KDE

#: The tolerances of a box's mass: in up to two dimensions, and in more, where digits cost more.
_PLANE_RTOL = 1e-10
_SPACE_RTOL = 1e-6


class gaussian_kde(scipy.stats.gaussian_kde):
    """`scipy.stats.gaussian_kde`, in which the sums over the sample are fast.

    Parameters
    ----------
    dataset : array_like of shape (d, n) or (n,)
    bw_method : "scott", "silverman", float or callable, optional
        As in SciPy, a number is a factor on the sample's standard deviation.
    weights : array_like of shape (n,), optional
    """

    __module__ = "gpukde.compat"

    def evaluate(self, points: ArrayLike) -> np.ndarray:
        """The density, shape (m,), at points of shape (d, m), or at one of shape (d,)."""
        return self._at(points, "pdf")

    __call__ = evaluate

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        """The log density, shape (m,), at points of shape (d, m), or at one of shape (d,)."""
        return self._at(x, "logpdf")

    def integrate_kde(self, other: scipy.stats.gaussian_kde) -> float:
        """The integral of the product of this estimate and another."""
        if other.d != self.d:
            raise ValueError("KDEs are not the same dimensionality")
        both = self._fitted(self.covariance + other.covariance, other.n)
        return float(both.pdf(other.dataset.T) @ other.weights)

    def integrate_box(
        self,
        low_bounds: ArrayLike,
        high_bounds: ArrayLike,
        maxpts: int | None = None,
        *,
        rng: Any = None,
    ) -> float:
        """The mass of a box. It takes no random numbers, so `maxpts` and `rng` have no effect."""
        low, high = (np.broadcast_to(each, self.d) for each in (low_bounds, high_bounds))
        kde = KDE(self.covariance, rtol=_PLANE_RTOL if self.d <= 2 else _SPACE_RTOL)
        kde.fit(self.dataset.T, sample_weight=self.weights)
        sign = (-1) ** (low > high).sum()  # As in an integral whose limits are the wrong way round.
        return float(sign * kde.probability(np.minimum(low, high), np.maximum(low, high)))

    def marginal(self, dimensions: ArrayLike) -> gaussian_kde:
        """The estimate of these dimensions alone."""
        theirs = super().marginal(dimensions)
        return gaussian_kde(theirs.dataset, theirs.factor, theirs.weights)

    def _fitted(self, H: np.ndarray, m: int) -> KDE:
        # The attributes are public and may have been changed, so no fit is kept.
        weights = self.weights if np.ptp(self.weights) else None
        kde = KDE(Bandwidth(H), rtol=rtol_for(self.n, m))
        return kde.fit(self.dataset.T, sample_weight=weights)

    def _at(self, points: ArrayLike, method: str) -> np.ndarray:
        columns = np.atleast_2d(np.asarray_chkfinite(points))
        if columns.shape == (1, self.d):
            columns = columns.T
        if columns.ndim != 2 or len(columns) != self.d:
            raise ValueError(
                f"points have dimension {len(columns)}, dataset has dimension {self.d}"
            )
        values = getattr(self._fitted(self.covariance, columns.shape[1]), method)(columns.T)
        return values.astype(np.common_type(self.covariance, columns), copy=False)
