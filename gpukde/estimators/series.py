"""Fourier series estimates on an interval."""

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.recording import Recording
from gpukde.bandwidth.spread import check_spread
from gpukde.data.bounds import check_rows
from gpukde.data.sample import Sample, extremes
from gpukde.engine import fourier
from gpukde.engine.density import density
from gpukde.estimators.base import Estimator, evaluated_where, logarithm
from gpukde.estimators.grid import LINE_NODES, around, spread_bulk, window_for
from gpukde.runtime.settings import DEFAULT_RTOL, check_choice

KINDS = ("kronmal-tarter", "wahba")
#: A Gaussian kernel halves a wave with this many cycles to its standard deviation.
_HALVED = math.sqrt(2 * math.log(2)) / (2 * math.pi)
#: The most harmonics that an estimate may have, and that cross-validation weighs.
MOST_TERMS, _SEARCHED = 1 << 21, 1 << 13


def harmonic_weights(count: int, penalty: float | None, power: int) -> np.ndarray:
    """The weights of the harmonics from 0 to `count`: Wahba's, or with no penalty all 1."""
    return 1 / (1 + (penalty or 0) * (2 * np.pi * np.arange(count + 1)) ** (2 * power))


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
        self.kind, self.window = kind, window
        self.terms, self.penalty, self.power = terms, penalty, power
        self.backend, self.rtol, self.algorithm = backend, rtol, algorithm
        self.n_jobs, self.nan_policy = n_jobs, nan_policy

    def _fit(self, sample: Sample) -> Self:
        self._check(sample)
        if self.window is None:
            bulk = spread_bulk(sample, LINE_NODES)
            window = bulk.limits[:, 0] + np.array([-0.1, 0.1]) * np.ptp(bulk.limits)
        else:
            bulk, window = sample, window_for(self.window, sample)[0]
            check_rows(sample, window[:, None], "window")
        terms, penalty = self.terms, self.penalty
        if self.kind == "wahba":
            penalty = self._chosen(bulk, window) if penalty is None else penalty
            # Harmonics beyond this add less than the tolerance, all together.
            p, tolerance = 2 * self.power, 0.1 * sample.settings.tolerance
            enough = (2 / ((p - 1) * tolerance * penalty * (2 * np.pi) ** p)) ** (1 / (p - 1))
            terms = int(min(bulk.size // 2, enough + 1, math.inf if terms is None else terms))
        elif terms is None:
            terms = int(self._chosen(bulk, window))
        if terms > MOST_TERMS:
            raise ValueError(
                f"this needs {terms:,} terms, and the limit is {MOST_TERMS:,}; smooth more"
            )
        weights = harmonic_weights(terms, penalty, self.power)
        series = weights * fourier.coefficients(bulk, window, terms)
        return self._restore(sample, window, series, weights, penalty, bulk.limits[:, 0])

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

    def _chosen(self, sample: Sample, window: np.ndarray) -> float:
        """The number of terms, or the penalty, with the least UCV."""
        from scipy.optimize import minimize_scalar

        check_spread(sample, "scalar")
        # Piles raise every harmonic, and rounding repeats the low ones higher up.
        recording = Recording(sample)
        sample = recording.restored
        n = sample.size
        # Stop at the harmonic that a Gaussian kernel, just wide enough to hide the ties, halves.
        quiet = math.sqrt(recording.least_bandwidth("scalar")[0, 0])
        last = np.ptp(window) * _HALVED / quiet if quiet else math.inf
        count = max(1, int(min(n / 2, _SEARCHED, last)))
        # A tied row may have been spread to just beyond the period.
        sample = replace(sample, rows=np.clip(sample.rows, *window))
        power = np.abs(fourier.coefficients(sample, window, count)) ** 2

        def each_term(w: Any) -> np.ndarray:
            return w**2 * power - 2 * w * (n * power - 1) / (n - 1)

        if self.kind != "wahba":
            return float(np.cumsum(each_term(1)).argmin())

        def ucv(log_cut: float) -> float:
            return float(each_term(harmonic_weights(count, penalty(log_cut), self.power)).sum())

        def penalty(log_cut: float) -> float:
            """The one that halves the harmonic exp(log_cut)."""
            return (2 * math.pi * math.exp(log_cut)) ** (-2 * self.power)

        cuts = np.arange(-1.5, math.log(count) + 0.1, 0.1)
        best = cuts[np.argmin([ucv(cut) for cut in cuts])]
        return penalty(minimize_scalar(ucv, bounds=(best - 0.1, best + 0.1)).x)

    def _saved(self) -> dict[str, Any]:
        return {
            "window": self.window_,
            "terms": self._terms,
            "weights": self._weights,
            "penalty": self.penalty_,
            "bulk": self._bulk,
        }

    def _restore(
        self,
        sample: Sample,
        window: np.ndarray,
        terms: np.ndarray,
        weights: np.ndarray,
        penalty: float | None,
        bulk: np.ndarray | None = None,
    ) -> Self:
        """`bulk` is the range of the rows that the series is of: by default all."""
        self._bulk = sample.limits[:, 0] if bulk is None else bulk
        is_far = (sample.rows[:, 0] < self._bulk[0]) | (sample.rows[:, 0] > self._bulk[1])
        self._far = sample.subset(is_far) if is_far.any() else None
        self._far_share = 0.0 if self._far is None else self._far.total / sample.total
        self._fitted, self.window_, self._terms, self._weights = sample, window, terms, weights
        self.terms_, self.penalty_ = len(terms) - 1, penalty
        return self

    @property
    def _scale(self) -> np.ndarray:
        """That of the Gaussian kernel with the same roughness."""
        roughness = 2 * (self._weights**2).sum() - 1
        return np.full((1, 1), (np.ptp(self.window_) / roughness) ** 2 / (4 * math.pi))

    @property
    def _support(self) -> np.ndarray:
        boxes = [self._window]
        if self._far is not None:
            boxes.append(around(self._far.limits, np.sqrt(self._scale[0])))
        return extremes(np.concatenate(boxes))

    @property
    def _window(self) -> np.ndarray:
        assert self._sample  # It raises if there has been no fit.
        return self.window_[:, None]

    def _density(self, points: np.ndarray, log: bool) -> np.ndarray:
        backend, (low, high) = self._sample.settings.backend_for(8 * len(points)), self.window_

        def within(points: np.ndarray) -> np.ndarray:
            return fourier.series(backend, self.window_, self._terms, points) / (high - low)

        values = evaluated_where(
            within, points, (points[:, 0] >= low) & (points[:, 0] <= high), 0.0
        )
        if self._far is not None:
            kernels = density(self._far, self._scale, points, log=False)
            values = (1 - self._far_share) * values + self._far_share * kernels
        return logarithm(values) if log else values
