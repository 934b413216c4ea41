"""What a fitted `LocalDensity` holds: mixtures of Gaussians and, on a line, point masses."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from gpukde.backends.base import Array
from gpukde.bandwidth.result import Bandwidth
from gpukde.data import bounds
from gpukde.data.bounds import Box
from gpukde.data.foreign import namespace
from gpukde.data.sample import Sample
from gpukde.estimators.distribution import inverse_cdf
from gpukde.estimators.estimate import Estimate, evaluated_where
from gpukde.estimators.local.mixture import Mixture, log_density_of


class Piles(NamedTuple):
    """The single values that hold a share of the rows, such as 0 or a detector's limit.

    Attributes
    ----------
    values : ndarray of shape (k,)
        In ascending order.
    shares : ndarray of shape (k,)
        Of the whole mass.
    """

    values: np.ndarray
    shares: np.ndarray


@dataclass(eq=False)
class LocalEstimate(Estimate):
    """The masses of the mixtures and the piles add up to 1."""

    fixed: Bandwidth  # the one that `KDE` would choose
    box: Box  # the bounds that were given
    mixtures: list[Mixture]
    piles: Piles

    takes_gpu_points = True

    def density(self, points: Array, log: bool) -> Array:
        logs = self._log_density(self.mixtures, points)
        return logs if log else namespace(logs).exp(logs)

    def bandwidths(self, points: Array) -> Array:
        """The harmonic mean of the bandwidths behind the density at each point, (m, d)."""
        xp = namespace(points)
        sharpened = [mixture.times_sharpness() for mixture in self.mixtures]
        with np.errstate(invalid="ignore"):
            logs = self._log_density(self.mixtures, points) - self._log_density(sharpened, points)
        proportions = self.fixed.h / np.exp(np.log(self.fixed.h).mean())
        return xp.exp(logs)[:, None] * xp.asarray(proportions)

    def cdf(self, points: np.ndarray) -> np.ndarray:
        piled = np.append(0, np.cumsum(self.piles.shares))
        total = piled[np.searchsorted(self.piles.values, points[:, 0], side="right")]
        return np.minimum(total + sum(mixture.cdf(points) for mixture in self.mixtures), 1)

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        values = self.piles.values
        ends = np.concatenate([values, *(each.whole_support[:, 0] for each in self.mixtures)])
        support = np.array([[ends.min()], [ends.max()]])
        found = inverse_cdf(self.cdf, shares, support, bounds.limits(self.box), self.fixed.h[0])
        if len(values):
            tops = self.cdf(values[:, None])
            nearest = np.minimum(np.searchsorted(tops, shares), len(values) - 1)
            depths = tops[nearest] - shares
            on_pile = (depths >= 0) & (depths < self.piles.shares[nearest])
            found[on_pile] = values[nearest[on_pile]]
        return found

    def draw(self, n: int, random: np.random.Generator) -> np.ndarray:
        masses = np.r_[[mixture.mass for mixture in self.mixtures], self.piles.shares]
        counts, piled = np.split(random.multinomial(n, masses / masses.sum()), [len(self.mixtures)])
        draws = [
            each.draw(count, random) for each, count in zip(self.mixtures, counts, strict=True)
        ]
        draws.append(np.repeat(self.piles.values, piled).reshape(-1, self.sample.d))
        return np.clip(random.permutation(np.concatenate(draws)), *bounds.limits(self.box))

    def even_draws(self, count: int) -> tuple[np.ndarray, float]:
        mass = sum(mixture.mass for mixture in self.mixtures) / count
        points = np.concatenate([mixture.even_draws(mass) for mixture in self.mixtures])
        return np.clip(points, *bounds.limits(self.box)), mass

    @property
    def H(self) -> np.ndarray:
        return self.fixed.H

    @property
    def support(self) -> np.ndarray:
        return bounds.held_within(self.box, super().support)

    def saved(self) -> dict[str, Any]:
        return {
            "fixed": self.fixed,
            "box": [tuple(axis) for axis in self.box],
            "mixtures": [mixture.to_state() for mixture in self.mixtures],
            "piles": tuple(self.piles),
        }

    @classmethod
    def restored(cls, sample: Sample, saved: dict[str, Any]) -> Self:
        box = tuple(bounds.Axis(*axis) for axis in saved["box"])
        mixtures = [Mixture.from_state(state, sample) for state in saved["mixtures"]]
        return cls(sample, saved["fixed"], box, mixtures, Piles(*saved["piles"]))

    def _log_density(self, mixtures: list[Mixture], points: Array) -> Array:
        inside = partial(log_density_of, mixtures)
        return evaluated_where(inside, points, bounds.inside(self.box, points), -np.inf)
