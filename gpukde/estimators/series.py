"""Fourier series estimates on an interval."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.recording import Recording
from gpukde.bandwidth.spread import check_spread
from gpukde.data import foreign
from gpukde.data.bounds import check_rows
from gpukde.data.sample import Sample
from gpukde.engine import Fourier, KernelSums
from gpukde.estimators.base import Estimator
from gpukde.estimators.estimate import Estimate, evaluated_where, logarithm
from gpukde.estimators.grid import LINE_NODES, spread_bulk, window_for
from gpukde.runtime.settings import DEFAULT_RTOL, check_choice

KINDS = ("kronmal-tarter", "wahba")
#: A Gaussian kernel halves a wave with this many cycles to its standard deviation.
_HALVED = math.sqrt(2 * math.log(2)) / (2 * math.pi)
#: The most harmonics that an estimate may have.
MOST_TERMS = 1 << 21
#: The most harmonics that cross-validation weighs.
_SEARCHED = 1 << 13
#: The default window reaches this share of the rows' range beyond each end of it.
_MARGIN = 0.1
#: The harmonics that Wahba's series leaves out may add this share of the tolerance.
_TAIL_SHARE = 0.1
#: Penalties are tried by the log of the harmonic that they halve: from this, in these steps.
_FIRST_CUT = -1.5
_CUT_STEP = 0.1


def harmonic_weights(count: int, penalty: float | None, power: int) -> np.ndarray:
    """The weights of the harmonics from 0 to `count`: Wahba's, or with no penalty all 1."""
    return 1 / (1 + (penalty or 0) * (2 * np.pi * np.arange(count + 1)) ** (2 * power))


@dataclass(eq=False)
class Series(Estimate):
    """A series for the rows in the range `bulk`, and Gaussian kernels for any others."""

    period: np.ndarray  # (2,)
    terms: np.ndarray  # complex: for each harmonic from 0 up, its coefficient times its weight
    weights: np.ndarray  # of the harmonics
    penalty: float | None
    bulk: np.ndarray  # (2,)

    def density(self, points: np.ndarray, log: bool) -> np.ndarray:
        low, high = self.period
        x = points[:, 0]
        is_within = (x >= low) & (x <= high)
        terms = self.terms / (high - low)
        series = partial(Fourier(self.period).values, self.sample.settings, terms)
        values = evaluated_where(series, points, is_within, 0.0)
        if self._far is not None:
            share = self._far.total / self.sample.total
            values = (1 - share) * values + share * KernelSums(self._far, self.H).at(points)
        return logarithm(values) if log else values

    @property
    def H(self) -> np.ndarray:
        """That of the Gaussian kernel with the same roughness."""
        roughness = 2 * (self.weights**2).sum() - 1
        return np.full((1, 1), (np.ptp(self.period) / roughness) ** 2 / (4 * math.pi))

    @property
    def window(self) -> np.ndarray:
        return self.period[:, None]

    def saved(self) -> dict[str, Any]:
        same = {name: getattr(self, name) for name in ("terms", "weights", "penalty", "bulk")}
        return {"window": self.period, **same}

    @classmethod
    def restored(cls, sample: Sample, saved: dict[str, Any]) -> Series:
        bulk = saved.get("bulk", sample.limits[:, 0])
        return cls(
            sample, saved["window"], saved["terms"], saved["weights"], saved["penalty"], bulk
        )

    @cached_property
    def _far(self) -> Sample | None:
        """The rows beyond the bulk, if there are any."""
        if np.array_equal(self.bulk, self.sample.limits[:, 0]):
            return None
        low, high = self.bulk.tolist()
        return self.sample.where(lambda rows, _: (rows[:, 0] < low) | (rows[:, 0] > high))


class SeriesDensity(Estimator):
    """A Fourier series estimate for one column. It integrates to 1, but can be negative.

    Parameters
    ----------
    kind : {"kronmal-tarter", "wahba"}
        Keep the first `terms` harmonics, or damp harmonic v by 1 + penalty (2 pi v)^(2 power).
    window : (low, high), optional
        One period, which must hold all the rows; the density is 0 outside it. The default is the
        range of the bulk of the rows and a tenth more at each end. Any rows beyond the bulk
        keep their mass, as Gaussian kernels that smooth as much as the series does.
    terms : int, optional
    penalty : float, optional
        Each is chosen by unbiased cross-validation if it is not given.
    power : int
    backend, rtol, algorithm, n_jobs, nan_policy
        As for `KDE`.

    Attributes
    ----------
    window_ : ndarray of shape (2,)
    terms_ : int
    penalty_ : float or None
    """

    estimate_: Series
    _estimate_type = Series

    def __init__(
        self,
        kind: str = "kronmal-tarter",
        *,
        window: ArrayLike | None = None,
        terms: int | None = None,
        penalty: float | None = None,
        power: int = 2,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.kind = kind
        self.window = window
        self.terms = terms
        self.penalty = penalty
        self.power = power
        super().__init__(backend, rtol, algorithm, n_jobs, nan_policy)

    @property
    def window_(self) -> np.ndarray:
        return self.estimate_.period

    @property
    def terms_(self) -> int:
        return len(self.estimate_.terms) - 1

    @property
    def penalty_(self) -> float | None:
        return self.estimate_.penalty

    def _estimate_of(self, sample: Sample) -> Series:
        self._check(sample)
        if self.window is None:
            bulk = spread_bulk(sample, LINE_NODES)
            period = bulk.limits[:, 0] + np.array([-_MARGIN, _MARGIN]) * np.ptp(bulk.limits)
        else:
            bulk = sample
            period = window_for(self.window, sample)[0]
            check_rows(sample, period[:, None], "window")
        count = self.terms
        penalty = self.penalty
        if self.kind == "wahba":
            penalty = penalty or _best_penalty(bulk, period, self.power)
            # Harmonics beyond this add less than the error, all together.
            p = 2 * self.power
            error = _TAIL_SHARE * sample.settings.tolerance
            enough = (2 / ((p - 1) * error * penalty * (2 * np.pi) ** p)) ** (1 / (p - 1))
            count = int(min(bulk.size // 2, enough + 1, math.inf if count is None else count))
        elif count is None:
            squares, unbiased = _squared_coefficients(bulk, period)
            count = int(np.cumsum(squares - 2 * unbiased).argmin())  # UCV for each count
        if count > MOST_TERMS:
            raise ValueError(
                f"this needs {count:,} terms, and the limit is {MOST_TERMS:,}; smooth more"
            )
        weights = harmonic_weights(count, penalty, self.power)
        terms = weights * Fourier(period).coefficients(bulk, count)
        return Series(sample, period, terms, weights, penalty, bulk.limits[:, 0])

    def _check(self, sample: Sample) -> None:
        check_choice("kind", self.kind, KINDS)
        check_choice("power", self.power, (1, 2, 3, 4))
        if sample.d != 1:
            raise ValueError(f"SeriesDensity is defined for one column, and X has {sample.d}")
        if not (self.terms is None or (isinstance(self.terms, Integral) and self.terms >= 0)):
            raise ValueError(f"terms is {self.terms!r}; give a whole number from 0 up")
        if self.penalty is not None and not (
            self.kind == "wahba" and isinstance(self.penalty, Real) and 0 < self.penalty < math.inf
        ):
            raise ValueError(
                f"penalty is {self.penalty!r}; it must be positive, and is for kind='wahba'"
            )


def _squared_coefficients(sample: Sample, period: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each harmonic's squared size in the sample, and an unbiased estimate of its true one.

    With the weights w for the harmonics, UCV is the sum of w^2 squared - 2 w unbiased.
    """
    check_spread(sample, "scalar")
    # Piles raise every harmonic, and rounding repeats the low ones higher up.
    recording = Recording(sample)
    n = recording.restored.size
    # Stop at the harmonic that a Gaussian kernel, just wide enough to hide the ties, halves.
    least_h = math.sqrt(recording.least_bandwidth("scalar")[0, 0])
    last = np.ptp(period) * _HALVED / least_h if least_h else math.inf
    count = max(1, int(min(n / 2, _SEARCHED, last)))
    # A tied row may have been spread to just beyond the period.
    low, high = period.tolist()
    within = recording.restored
    if within is not sample:
        within = within.moved(lambda rows: foreign.namespace(rows).clip(rows, low, high))
    squares = np.abs(Fourier(period).coefficients(within, count)) ** 2
    return squares, (n * squares - 1) / (n - 1)


def _best_penalty(sample: Sample, period: np.ndarray, power: int) -> float:
    """The penalty with the least UCV."""
    from scipy.optimize import minimize_scalar

    squares, unbiased = _squared_coefficients(sample, period)
    count = len(squares) - 1

    def penalty(log_cut: float) -> float:
        """The one that halves the harmonic exp(log_cut)."""
        return (2 * math.pi * math.exp(log_cut)) ** (-2 * power)

    def ucv(log_cut: float) -> float:
        w = harmonic_weights(count, penalty(log_cut), power)
        return float((w**2 * squares - 2 * w * unbiased).sum())

    cuts = np.arange(_FIRST_CUT, math.log(count) + _CUT_STEP, _CUT_STEP)
    best = cuts[np.argmin([ucv(cut) for cut in cuts])]
    return penalty(minimize_scalar(ucv, bounds=(best - _CUT_STEP, best + _CUT_STEP)).x)
