"""Estimators whose bandwidth varies: with the row, or with the point of estimation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth import clustered, rules
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.bandwidth.spread import default_form
from gpukde.data.sample import Sample
from gpukde.engine import OF_PEAK, RELATIVE, Accuracy, Expansion, KernelSums, Neighbours
from gpukde.estimators.base import Estimator
from gpukde.estimators.estimate import Estimate, logarithm
from gpukde.estimators.grid import MARGIN, Grid, spread_bulk
from gpukde.kernels.catalogue import sphere_area
from gpukde.kernels.gaussian import log_peak, whitener
from gpukde.runtime.settings import DEFAULT_RTOL, check_choice

KINDS = ("abramson", "clustered", "balloon", "knn", "zero-bias")
_SCALED_BY_POINT = ("balloon", "zero-bias")
#: Abramson's scales are held below this, or rows far in the tails would spoil the bias.
MOST_SCALE = 5.0
#: The limits of a balloon's scale.
BALLOON = (0.25, 2.0)
#: The scales at which a zero of the bias is looked for.
_LADDER = 2.0 ** np.arange(-1, 8.1, 0.5)
#: The most steps of the search for that zero, once it is bracketed.
_MOST_STEPS = 40
#: A smaller step in the log scale than this is lost in the rounding of the sums.
_LEAST_STEP = 1e-11
#: With "auto", Abramson's h is this many times the one for a slope, as its bias is smaller.
_ABRAMSON_WIDENING = 1.1
#: Its pilot's h is this many times its own, so that noise does not set the scales.
_PILOT_WIDENING = 1.5
#: A pilot's tolerance is this share of rtol, as a kernel's tail magnifies an error in its scale.
_PILOT_SHARE = 1 / 30
#: Choosing the clusters' scales takes a sum for each pair of clusters.
_MOST_CLUSTERS = 64


@dataclass(eq=False)
class AdaptiveEstimate(Estimate):
    kind: str
    chosen: Bandwidth
    scales: np.ndarray | None  # (n,), for the kinds that have a scale for each row
    share: float  # of the weight that a ball of nearest neighbours holds

    def density(self, points: np.ndarray, log: bool, accuracy: Accuracy = RELATIVE) -> np.ndarray:
        if not len(points):
            return np.zeros(0)
        sums = KernelSums(self.sample, self.chosen.H, accuracy)
        if self.scales is not None:
            logs = sums.logs_with_row_scales(points, self.scales)
        elif self.kind == "knn":
            logs = self._logs_by_neighbours(points)
        else:
            scales_at = _balloon_scales if self.kind == "balloon" else _zero_bias_scales
            scales = scales_at(self.sample, self.chosen.H, points)
            logs = sums.logs_with_point_scales(points, scales)
        return logs if log else np.exp(logs)

    @property
    def H(self) -> np.ndarray:
        if self.kind != "knn":
            return self.chosen.H
        # A ball that holds the share at the centre of a normal sample.
        covariance = self.chosen.H / rules.normal_factor(self.sample, 0)
        return covariance * self.share ** (2 / self.sample.d)

    @property
    def support(self) -> np.ndarray:
        if self.scales is None:
            return super().support
        reach = MARGIN * self.scales[:, None] * self.chosen.h
        rows = self.sample.rows
        return np.array([(rows - reach).min(axis=0), (rows + reach).max(axis=0)])

    def saved(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("kind", "chosen", "scales", "share")}

    @cached_property
    def _neighbours(self) -> Neighbours:
        return Neighbours(self.sample, self.chosen.H)

    def _logs_by_neighbours(self, points: np.ndarray) -> np.ndarray:
        radii, shares = self._neighbours.balls(points, self.share)
        if not radii.all():
            raise ValueError(
                "all the rows lie on one of the points, so no ball holds them; use KDE"
            )
        d = self.sample.d
        log_unit_ball = (
            math.log(sphere_area(d) / d) - np.log(whitener(self.chosen.H).diagonal()).sum()
        )
        return np.log(shares) - log_unit_ball - d * np.log(radii)


class AdaptiveKDE(Estimator):
    """A Gaussian estimate whose bandwidth is scale^2 H, with a scale that varies.

    Parameters
    ----------
    bandwidth, form : optional
        H, as for `KDE`. It is also the bandwidth of the pilot estimate f, except that for
        Abramson's with "auto" the pilot is 1.5 times as wide.
    kind : str
        With a scale for each row, which gives a true density:

        - "abramson": (f at the row / the geometric mean of f at the rows)^(-1/2), at most 5;
        - "clustered": one for each of `clusters` groups from k-means, chosen by UCV.

        With a scale for each point, which does not integrate to 1:

        - "balloon": the scale with the least asymptotic error there, from 1/4 to 2;
        - "knn": the share of the rows in the ball that holds `neighbours`, over its volume;
        - "zero-bias", for one column: where f is convex, the least scale from 1/2 to 256 at
          which smoothing f leaves it unchanged; elsewhere 1. This is experimental.
    clusters : int
    neighbours : int, optional
        The default is the root of the number of rows.
    backend, rtol, algorithm, n_jobs, nan_policy
        As for `KDE`.

    Attributes
    ----------
    bandwidth_ : Bandwidth
    scales_ : ndarray of shape (n,), or None
        For the first two kinds, the scale of each row that has weight.
    """

    estimate_: AdaptiveEstimate
    _estimate_type = AdaptiveEstimate

    def __init__(
        self,
        bandwidth: ArrayLike | Bandwidth | str = "auto",
        *,
        kind: str = "abramson",
        form: str | None = None,
        clusters: int = 7,
        neighbours: int | None = None,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.bandwidth = bandwidth
        self.kind = kind
        self.form = form
        self.clusters = clusters
        self.neighbours = neighbours
        super().__init__(backend, rtol, algorithm, n_jobs, nan_policy)

    @property
    def bandwidth_(self) -> Bandwidth:
        return self.estimate_.chosen

    @property
    def scales_(self) -> np.ndarray | None:
        return self.estimate_.scales

    def grid(
        self,
        size: int | Sequence[int] | None = None,
        window: ArrayLike | None = None,
        *,
        log: bool = False,
    ) -> Grid:
        """The density, or its log, at the nodes of a regular grid, as for `KDE.grid`."""
        accuracy = RELATIVE if log else OF_PEAK
        evaluate = partial(self.estimate_.density, log=log, accuracy=accuracy)
        return self._at_nodes(size, window, evaluate)

    def _estimate_of(self, sample: Sample) -> AdaptiveEstimate:
        check_choice("kind", self.kind, KINDS)
        if self.kind == "zero-bias" and sample.d > 1:
            raise ValueError(f"kind='zero-bias' is defined for one column, and X has {sample.d}")
        neighbours = round(math.sqrt(sample.size)) if self.neighbours is None else self.neighbours
        # The effective size of equal weights may round to just under a whole number.
        _check_count("neighbours", neighbours, int(sample.size + 1e-6))
        _check_count("clusters", self.clusters, _MOST_CLUSTERS)
        if self.kind not in _SCALED_BY_POINT:
            sample = sample.local  # A scale for each row, or a tree of them, is held on the host.
        chosen = self._choose(sample)
        scales = None
        if self.kind == "abramson":
            widening = _PILOT_WIDENING if self._is_auto else 1
            scales = _abramson_scales(sample, chosen.H * widening**2)
        elif self.kind == "clustered":
            scales = clustered.scales(sample, chosen.H, self.clusters)
        return AdaptiveEstimate(sample, self.kind, chosen, scales, neighbours / sample.size)

    @property
    def _is_auto(self) -> bool:
        return isinstance(self.bandwidth, str) and self.bandwidth == "auto"

    def _choose(self, sample: Sample) -> Bandwidth:
        if not self._is_auto:
            return settle_bandwidth(sample, self.bandwidth, self.form)
        if self.kind == "clustered":
            return clustered.start(spread_bulk(sample, form=self.form or "diagonal"), self.form)
        if self.kind == "knn":  # Only the shape of H matters.
            bulk = spread_bulk(sample, form=self.form or default_form(sample.d))
            return settle_bandwidth(bulk, "normal", self.form)
        if self.kind == "abramson":
            chosen = settle_bandwidth(sample, "auto", self.form, 1)
            return replace(chosen, H=_ABRAMSON_WIDENING**2 * chosen.H)
        return settle_bandwidth(sample, "auto", self.form, 2)  # The pilot must show f''.


def _check_count(name: str, value: Any, most: int) -> None:
    if not (isinstance(value, Integral) and 1 <= int(value) <= most):
        raise ValueError(f"{name} is {value!r}; give a whole number from 1 to {most}")


def _pilot(sample: Sample, H: np.ndarray, points: np.ndarray, order: int = 0) -> Expansion:
    """The fixed estimate that scales are chosen by, with its derivatives up to this order."""
    accuracy = Accuracy(rtol=sample.settings.rtol * _PILOT_SHARE)
    return KernelSums(sample, H, accuracy).expansion_at(points, order)


def _abramson_scales(sample: Sample, H: np.ndarray) -> np.ndarray:
    """(f / its geometric mean)^(-1/2) at each row."""
    logs = _pilot(sample, H, sample.rows).log
    log_scales = (np.average(logs, weights=sample.weights) - logs) / 2
    return np.exp(np.minimum(log_scales, math.log(MOST_SCALE)))


def _balloon_scales(sample: Sample, H: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(d R(K) f / (n (Laplacian f)^2))^(1 / (d + 4)), in the coordinates where H is I."""
    log_f, _, hessian_over_f = _pilot(sample, H, points, order=2)
    laplacian_over_f = np.einsum("mkk->m", hessian_over_f)
    log_variance = math.log(sample.d / sample.size) + log_peak(whitener(2 * H))
    log_bias = log_f + 2 * logarithm(np.abs(laplacian_over_f))
    return np.exp(np.clip((log_variance - log_bias) / (sample.d + 4), *np.log(BALLOON)))


def _zero_bias_scales(sample: Sample, H: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Where f is convex, the least scale at which smoothing f leaves it unchanged; elsewhere 1.

    The search is for a zero of the excess: the log of the smoothed f, less the log of f.
    """
    log_f, _, hessian_over_f = _pilot(sample, H, points, order=2)
    # For each point, the log scales below and above a zero, and the excess at each.
    ends, excesses = np.full((2, 2, len(points)), np.nan)
    unsettled = np.flatnonzero(hessian_over_f[:, 0, 0] > 0)
    for scale in _LADDER:
        smoothed = _pilot(sample, H * (1 + scale**2), points[unsettled]).log
        excess = smoothed - log_f[unsettled]
        side = (excess <= 0).astype(int)
        ends[side, unsettled] = math.log(scale)
        excesses[side, unsettled] = excess
        unsettled = unsettled[excess > 0]

    # False position. When one end moves twice in a row, the other's excess is halved.
    rtol = sample.settings.rtol * _PILOT_SHARE
    sums = KernelSums(sample, H, Accuracy(rtol=rtol))
    log_scales = np.zeros(len(points))
    unsettled = np.flatnonzero(np.isfinite(ends).all(axis=0))
    for _ in range(_MOST_STEPS):
        if not len(unsettled):
            break
        low, high = ends[:, unsettled]
        at_low, at_high = excesses[:, unsettled]
        before = log_scales[unsettled]
        guess = (low * at_high - high * at_low) / (at_high - at_low)
        widths = np.sqrt(1 + np.exp(2 * guess))
        excess = sums.logs_with_point_scales(points[unsettled], widths) - log_f[unsettled]
        side = (excess <= 0).astype(int)
        excesses[1 - side, unsettled] /= np.where(ends[side, unsettled] == before, 2, 1)
        ends[side, unsettled] = log_scales[unsettled] = guess
        excesses[side, unsettled] = excess
        unsettled = unsettled[np.abs(guess - before) > max(rtol, _LEAST_STEP)]
    return np.exp(log_scales)
