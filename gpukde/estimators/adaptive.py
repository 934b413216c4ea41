"""Estimators whose bandwidth varies: with the row, or with the point of estimation."""

import math
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth import clustered, rules
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.bandwidth.spread import default_form
from gpukde.data.sample import Sample
from gpukde.engine import scaled
from gpukde.engine.field import Field
from gpukde.engine.neighbours import Neighbours
from gpukde.estimators.base import Estimator
from gpukde.estimators.grid import spread_bulk
from gpukde.kernels.catalogue import sphere_area
from gpukde.kernels.gaussian import log_peak, whitener
from gpukde.runtime.settings import DEFAULT_RTOL, check_choice

KINDS = ("abramson", "clustered", "balloon", "knn", "zero-bias")
#: Abramson's scales are held below this, or rows far in the tails would spoil the bias.
MOST_SCALE = 5.0
#: The limits of a balloon's scale.
BALLOON = (0.25, 2.0)
#: The scales at which a zero of the bias is looked for.
_LADDER = 2.0 ** np.arange(-1, 8.1, 0.5)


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
        self.bandwidth, self.kind, self.form = bandwidth, kind, form
        self.clusters, self.neighbours = clusters, neighbours
        self.backend, self.rtol, self.algorithm = backend, rtol, algorithm
        self.n_jobs, self.nan_policy = n_jobs, nan_policy

    def _fit(self, sample: Sample) -> Self:
        kind, scales = self.kind, None
        check_choice("kind", kind, KINDS)
        if kind == "zero-bias" and sample.d > 1:
            raise ValueError(f"kind='zero-bias' is defined for one column, and X has {sample.d}")
        k = round(math.sqrt(sample.size)) if self.neighbours is None else self.neighbours
        for name, value, most in (
            ("neighbours", k, sample.size + 1e-6),
            ("clusters", self.clusters, 64),
        ):
            if not (isinstance(value, Integral) and 1 <= value <= most):
                raise ValueError(f"{name} is {value!r}; give a whole number from 1 to {int(most)}")
        chosen = self._choose(sample)
        if kind == "abramson":
            logs = (
                self._pilot(sample, chosen.H * (1.5**2 if self._is_auto else 1), 0)
                .at(sample.rows)
                .log
            )
            scales = np.exp(
                np.minimum(
                    (np.average(logs, weights=sample.weights) - logs) / 2, math.log(MOST_SCALE)
                )
            )
        elif kind == "clustered":
            scales = clustered.scales(sample, chosen.H, self.clusters)
        return self._restore(sample, kind, chosen, scales, k / sample.size)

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
        if self.kind == "abramson":  # Its smaller bias allows more smoothing than a fixed kernel's.
            chosen = settle_bandwidth(sample, "auto", self.form, 1)
            return replace(chosen, H=1.1**2 * chosen.H)
        return settle_bandwidth(sample, "auto", self.form, 2)  # The pilot must show f''.

    def _saved(self) -> dict[str, Any]:
        return {
            "kind": self._kind,
            "chosen": self.bandwidth_,
            "scales": self.scales_,
            "share": self._share,
        }

    def _restore(
        self, sample: Sample, kind: str, chosen: Bandwidth, scales: np.ndarray | None, share: float
    ) -> Self:
        vars(self).pop("_tree", None)
        self._fitted, self._kind, self._share = sample, kind, share
        self.bandwidth_, self.scales_ = chosen, scales
        return self

    @property
    def _scale(self) -> np.ndarray:
        d = self._sample.d
        if self._kind == "knn":  # A ball of that share at the centre of a normal sample.
            return self.bandwidth_.H / rules.normal_factor(self._sample, 0) * self._share ** (2 / d)
        return self.bandwidth_.H

    @property
    def _support(self) -> np.ndarray:
        if self.scales_ is None:
            return super()._support
        reach = 4 * self.scales_[:, None] * self.bandwidth_.h
        return np.array(
            [(self._sample.rows - reach).min(axis=0), (self._sample.rows + reach).max(axis=0)]
        )

    def _density(self, points: np.ndarray, log: bool) -> np.ndarray:
        sample, H = self._sample, self.bandwidth_.H
        if not len(points):
            return np.zeros(0)
        if self.scales_ is not None:
            logs = scaled.logs_by_row(sample, H, self.scales_, points)
        elif self._kind == "knn":
            radii, held = self._tree.balls(points, self._share)
            if not radii.all():
                raise ValueError(
                    "all the rows lie on one of the points, so no ball holds them; use KDE"
                )
            log_ball = (
                math.log(sphere_area(sample.d) / sample.d) - np.log(whitener(H).diagonal()).sum()
            )
            logs = np.log(held) - log_ball - sample.d * np.log(radii)
        else:
            scales = self._balloon(points) if self._kind == "balloon" else self._unbiased(points)
            logs = scaled.logs_by_target(sample, H, points, scales)
        return logs if log else np.exp(logs)

    @cached_property
    def _tree(self) -> Neighbours:
        return Neighbours(self._sample, self.bandwidth_.H)

    @staticmethod
    def _pilot(sample: Sample, H: np.ndarray, order: int) -> Field:
        # In a kernel's tail, an error in its scale is magnified.
        return Field(sample, H, order, sample.settings.rtol / 30, 0.0, repeated=False)

    def _balloon(self, points: np.ndarray) -> np.ndarray:
        """(d R(K) f / (n (Laplacian f)^2))^(1 / (d + 4)), in the coordinates where H is I."""
        sample, H, d = self._sample, self.bandwidth_.H, self._sample.d
        logs, _, bend = self._pilot(sample, H, 2).at(points)
        variance = math.log(d / sample.size) + log_peak(whitener(2 * H))
        bias = logs + 2 * np.log(np.abs(np.einsum("mkk->m", bend)) + 1e-300)
        return np.exp(np.clip((variance - bias) / (d + 4), *np.log(BALLOON)))

    def _unbiased(self, points: np.ndarray) -> np.ndarray:
        sample, H = self._sample, self.bandwidth_.H
        logs, _, bend = self._pilot(sample, H, 2).at(points)
        finer = sample.with_settings(rtol=sample.settings.rtol / 30)

        def excess(index: np.ndarray, u: np.ndarray) -> np.ndarray:
            """The log of the pilot smoothed at the scale exp(u), over the pilot."""
            return (
                scaled.logs_by_target(finer, H, points[index], np.sqrt(1 + np.exp(2 * u)))
                - logs[index]
            )

        # For each point, two log scales that bracket a zero, and the excess at each.
        ends, values = np.full((2, 2, len(points)), np.nan)
        index = np.flatnonzero(bend[:, 0, 0] > 0)
        for scale in _LADDER:
            found = self._pilot(sample, H * (1 + scale**2), 0).at(points[index]).log - logs[index]
            side = (found <= 0).astype(int)
            ends[side, index], values[side, index] = math.log(scale), found
            index = index[found > 0]
        index, u = np.flatnonzero(np.isfinite(ends).all(axis=0)), np.zeros(len(points))
        for _ in range(40 if len(index) else 0):  # False position, halving the end that stays.
            (a, b), (fa, fb) = ends[:, index], values[:, index]
            before, u[index] = u[index], (a * fb - b * fa) / (fb - fa)
            found = excess(index, u[index])
            side = (found <= 0).astype(int)
            values[1 - side, index] /= np.where(ends[side, index] == before, 2, 1)
            ends[side, index], values[side, index] = u[index], found
            if not len(
                index := index[np.abs(u[index] - before) > max(sample.settings.rtol / 30, 1e-11)]
            ):
                break
        return np.exp(u)
