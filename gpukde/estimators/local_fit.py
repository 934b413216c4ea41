"""A fitted kernel regression: local means and lines, from sums with y in their weights."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpukde.backends.base import Array
from gpukde.bandwidth.result import Bandwidth
from gpukde.data import foreign
from gpukde.data.sample import FAINT, Sample
from gpukde.data.stores import Block
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators.supervised import Predictor
from gpukde.estimators.trend import Trend
from gpukde.kernels import gaussian
from gpukde.kernels.local_line import LocalLine
from gpukde.runtime.settings import FINEST

#: The sums get this share of the tolerance, as residuals are shifted to make them positive.
_SUMS_SHARE = 0.1
#: Residuals are shifted by at most so many typical ones. Those that are lower get a second sum.
_MOST_SHIFT = 8
#: Numbers in the local covariances that are held at once: 64 MB.
_WORKSPACE = 1 << 23


@dataclass(eq=False)
class LocalFit(Predictor):
    """The local fit of the residuals from one overall line, plus that line.

    That is the local linear fit of y itself, but for where `LocalLine` damps the slope: there it
    falls back on the overall slope. A mean of positive values is the ratio of two kernel sums, one
    of which has the values in its weights. Their gradients give the covariance with x.
    """

    bandwidth: Bandwidth
    degree: int

    def saved(self) -> dict[str, Any]:
        return {"bandwidth": self.bandwidth, "degree": self.degree}

    def at(self, points: np.ndarray) -> np.ndarray:
        h = self.bandwidth.h
        low, high = self.sample.limits
        if self.degree:  # A slope says nothing of places that no kernel reaches.
            margins = np.minimum(h, (high - low)[:-1])
            points = np.clip(points, low[:-1] - margins, high[:-1] + margins)
        else:
            points = self.pulled_in(points, h)
        values = self._trend.at(points)
        batch = _WORKSPACE // len(h) ** (1 + self.degree)
        for start in range(0, len(points), batch):
            values[start : start + batch] += self._residuals_at(points[start : start + batch])
        beyond = self.degree * (high[-1] - low[-1])
        return np.clip(values, low[-1] - beyond, high[-1] + beyond)

    def _residuals_at(self, points: np.ndarray) -> np.ndarray:
        rows = self.rows
        H = self.bandwidth.H
        rtol = max(self.rtol_at(points, _SUMS_SHARE), FINEST)
        accuracy = Accuracy(rtol=rtol)
        plain = KernelSums(rows, H, accuracy).expansion_at(points, 2 * self.degree)
        unit, level, parts = self._parts
        means = np.full(len(points), float(level))
        with_y = np.zeros(points.shape)
        for sign, part in parts:
            weighted = KernelSums(part, H, accuracy).expansion_at(points, self.degree)
            log_means = weighted.log - plain.log + math.log(part.total / rows.total)
            # In a gap of millions of bandwidths the logs round by more than they differ.
            mean = sign * np.exp(np.clip(log_means, 0, -math.log(FAINT) / 2))
            means += mean
            with_y += mean[:, None] * (weighted.slope - plain.slope)
        if not self.degree:
            return unit * means
        offset = plain.slope
        covariance = plain.bend + np.eye(rows.d) - offset[:, :, None] * offset[:, None, :]
        log_peak = gaussian.log_peak(gaussian.whitener(H))
        count = rows.observations * np.exp(plain.log - log_peak)
        return unit * (means + LocalLine(offset, covariance, with_y, count, rtol).correction)

    @cached_property
    def _trend(self) -> Trend:
        return Trend.of(self.sample, self.degree)

    @cached_property
    def _parts(self) -> tuple[float, float, list[tuple[int, Sample]]]:
        """A residual is unit (level + the sum of sign times factor), with factors of at least 1.

        Each part is a sign, and the rows with such factors in their weights.
        """
        trend = self._trend
        rounding = float(np.spacing(np.abs(self.sample.limits[:, -1]).max()))
        unit = max(trend.typical_residual, rounding, FAINT)
        lowest = min(self.sample.each(lambda joint, _: float(trend.residuals(joint).min()))) / unit
        cut = max(lowest, -_MOST_SHIFT)
        parts = []
        for sign in (1, -1) if lowest < cut else (1,):
            part = self.sample.rewritten(partial(_with_factors, trend, unit, cut, sign))
            assert part is not None
            parts.append((sign, part))
        return unit, cut - sum(sign for sign, _ in parts), parts


def _with_factors(
    trend: Trend, unit: float, cut: float, sign: int, joint: Array, weights: Array
) -> Block:
    """X's rows, weighted by 1 plus how far their residuals are above the cut, or below it."""
    xp = foreign.namespace(joint)
    factors = 1 + xp.maximum(sign * (trend.residuals(joint) / unit - cut), 0)
    return xp.ascontiguousarray(joint[:, :-1]), factors if weights is None else factors * weights
