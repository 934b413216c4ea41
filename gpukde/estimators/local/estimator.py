"""The estimator whose smoothing is cross-validated at each place."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import Bandwidth
from gpukde.data.bounds import within_box
from gpukde.data.sample import Sample
from gpukde.estimators.base import Estimator
from gpukde.estimators.distribution import check_draws, quantiles_at
from gpukde.estimators.local.estimate import LocalEstimate, Piles
from gpukde.estimators.local.fitting import local_estimate
from gpukde.runtime.settings import DEFAULT_RTOL

#: The nodes of a mesh grow as this power of its fineness, and rows grow too sparse to validate on.
_MOST_COLUMNS = 3


class LocalDensity(Estimator):
    """A local log-quadratic density for one to three columns, with nothing to tune.

    It smooths little at sharp peaks and much in long tails, as cross-validation decides at each
    place. It allows for rounding, repeats and hard edges. With under 50 observations for each
    column, it is the default `KDE`.

    Parameters
    ----------
    bounds : sequence of d pairs (low, high), optional
        The limits of the support, with None for an open end. The density is 0 outside them.
    backend, rtol, algorithm, n_jobs, nan_policy
        As for `KDE`.

    Attributes
    ----------
    piles_ : (values, shares), each of shape (k,)
        For one column, the single values that hold a share of the rows, such as 0. `cdf`,
        `quantile` and `sample` include them. `pdf` leaves them out, and so integrates to 1 less
        their shares.
    bandwidth_ : Bandwidth
        The fixed bandwidth that the local ones are multiples of.
    """

    estimate_: LocalEstimate
    _estimate_type = LocalEstimate

    def __init__(
        self,
        *,
        bounds: Any = None,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.bounds = bounds
        super().__init__(backend, rtol, algorithm, n_jobs, nan_policy)

    @property
    def piles_(self) -> Piles:
        return self.estimate_.piles

    @property
    def bandwidth_(self) -> Bandwidth:
        return self.estimate_.fixed

    def bandwidth_at(self, P: ArrayLike) -> np.ndarray:
        """The local kernel's standard deviation on each axis, shape (m, d). NaN out of bounds.

        A quadratic follows curves that a `KDE` flattens, so it can take a much wider kernel.
        """
        return self._at(P, self.estimate_.bandwidths)

    def cdf(self, P: ArrayLike) -> np.ndarray:
        """The estimate's mass at or below each point in every column, shape (m,)."""
        return self._at(P, self.estimate_.cdf, is_cdf=True)

    def quantile(self, q: ArrayLike) -> float | np.ndarray:
        """The least points at which a 1-D estimate's `cdf` reaches q, in the shape of q."""
        if (d := self.estimate_.sample.d) != 1:
            raise ValueError(f"quantile needs one column, not {d}; fit that column alone")
        return quantiles_at(q, self.estimate_.quantiles)

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Independent draws from the estimate, shape (n, d)."""
        check_draws(n)
        return self.estimate_.like_sample(self.estimate_.draw(n, np.random.default_rng(seed)))

    def _estimate_of(self, sample: Sample) -> LocalEstimate:
        if sample.d > _MOST_COLUMNS:
            raise ValueError(
                f"LocalDensity takes up to {_MOST_COLUMNS} columns, and X has {sample.d}; "
                "choose some of them, or use KDE"
            )
        return local_estimate(*within_box(self.bounds, None, sample))
