"""The density levels whose regions hold given shares of the mass or of the rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.subsample import fetched
from gpukde.data.inputs import as_numbers
from gpukde.data.sample import Sample
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators.base import Estimator
from gpukde.estimators.default import fitted
from gpukde.estimators.draws import even_rows
from gpukde.estimators.estimate import Estimate
from gpukde.features.gaps import with_gaps_closed
from gpukde.runtime.settings import check_choice

#: With this many even draws, a region's mass is right to about 0.002.
_DRAWS = 1 << 16
#: The bound on a draw's density. Errors are far smaller than their bound, and differ in sign.
_HEIGHT_RTOL = 2e-3
#: Up to this many rows, fewer digits save no time, and their rounding shows in the levels.
_FEW_ROWS = 4096
#: Under this share of the lightest row's peak, the bound is a share of that instead.
_LEAST_HEIGHT = 0.05
#: Any other estimate is weighed against a Gaussian one with this multiple of H, which covers it.
_COVERING = 2.5


def contour_levels(
    kde: Estimator | ArrayLike, probabilities: ArrayLike, *, of: str = "mass"
) -> np.ndarray:
    """The levels t for which the regions {density >= t} hold the given shares.

    Parameters
    ----------
    kde : a fitted estimator, or a sample
    probabilities : array_like of shape (k,)
        Shares between 0 and 1.
    of : {"mass", "sample"}
        Shares of the estimate's own mass, to about 0.002, or of the rows. Each row's own
        kernel raises the second kind of level when n is small or d is large.

    Returns
    -------
    ndarray of shape (k,)
    """
    kde = fitted(kde)
    check_choice("of", of, ("mass", "sample"))
    shares = check_shares(probabilities)
    if of == "sample":
        sample = fetched(kde.estimate_.centres)
        return sample.quantiles_of(kde.pdf(sample.rows), 1 - shares)
    return Draws.of(kde).levels(shares)


def check_shares(probabilities: ArrayLike) -> np.ndarray:
    shares = np.atleast_1d(as_numbers(probabilities, "probabilities")).astype(np.float64)
    if shares.ndim != 1 or not shares.size or not ((shares > 0) & (shares < 1)).all():
        raise ValueError(
            f"probabilities is {shares.tolist()}; give shares between 0 and 1, such as [0.5, 0.95]"
        )
    return shares


class Draws(NamedTuple):
    """Points that stand for an estimate's mass."""

    points: np.ndarray  # (draws, d)
    heights: np.ndarray  # the estimate at each
    volumes: np.ndarray  # of the space that each stands for

    @classmethod
    def of(cls, kde: Estimator) -> Draws:
        kde, gaps = with_gaps_closed(kde)
        estimate = kde.estimate_
        if own := estimate.even_draws(_DRAWS):
            points, mass = own
            heights = kde.pdf(points)
            return cls(points, heights, mass / heights)
        H = estimate.H if estimate.is_plain else _COVERING * estimate.H
        sample = fetched(estimate.centres)
        points = _even_draws(sample, H)
        is_costly = estimate.is_one_sum and len(sample.rows) > _FEW_ROWS
        heights = _rough_density(estimate, points) if is_costly else kde.pdf(points)
        density_of_draws = heights if estimate.is_plain else KernelSums(sample, H).at(points)
        return cls(gaps.reopen(points), heights, 1 / (len(points) * density_of_draws))

    @property
    def shares(self) -> np.ndarray:
        """The share of the mass that each stands for. Negative parts of an estimate have none."""
        masses = np.maximum(self.heights, 0) * self.volumes
        return masses / masses.sum()

    def levels(self, shares: np.ndarray) -> np.ndarray:
        """The densities above which these shares of the mass lie."""
        order = np.argsort(-self.heights)[: np.count_nonzero(self.heights > 0)]
        mass = self.heights[order] * self.volumes[order]
        return np.interp(shares * mass.sum(), np.cumsum(mass) - mass / 2, self.heights[order])

    def volume_above(self, level: float) -> float:
        return float(self.volumes[self.heights >= level].sum())


def _rough_density(estimate: Estimate, points: np.ndarray) -> np.ndarray:
    """A Gaussian estimate at draws from itself, to no more digits than its levels can use."""
    sample = estimate.sample
    rtol = max(sample.settings.rtol, _HEIGHT_RTOL) if sample.settings.rtol else 0
    accuracy = Accuracy(rtol=rtol, least=_LEAST_HEIGHT * sample.lightest)
    return KernelSums(sample, estimate.H, accuracy).at(points)


def _even_draws(sample: Sample, H: np.ndarray) -> np.ndarray:
    """Points, (draws, d), that follow a Gaussian estimate more evenly than random ones would."""
    from scipy.special import ndtri

    rows, uniform = even_rows(sample, H, _DRAWS)
    rows += np.einsum("jk,kn->jn", np.linalg.cholesky(H), ndtri(uniform.T)).T
    return rows
