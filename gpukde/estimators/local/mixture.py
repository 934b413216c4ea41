"""A density that is a sum of layers, each a Gaussian kernel estimate of some weighted points."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from gpukde import kernels
from gpukde.backends.base import Array
from gpukde.data import bounds
from gpukde.data.bounds import Box
from gpukde.data.extremes import extremes, joined_extremes
from gpukde.data.foreign import namespace
from gpukde.data.sample import FAINT, Sample
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators import draws
from gpukde.estimators.distribution import Distribution
from gpukde.estimators.local.coordinates import Coordinates
from gpukde.estimators.local.rows import Rows
from gpukde.estimators.sections import ALL_BITS, Section
from gpukde.estimators.smoother import Smoother
from gpukde.kernels.gaussian import log_peak, reach, whitener

#: A term whose log is this far under a sum's is lost in its rounding.
_UNSEEN = 36
#: Few points have a density under this share of one observation's peak at the fixed bandwidth.
_LOW = 1e-3


@dataclass(eq=False)
class Layer:
    """Gaussians with the covariance H on weighted points, mirrored at the bounds."""

    points: Sample
    H: np.ndarray
    box: Box
    mass: float
    #: For each point, the bandwidth that its weight came from, as a geometric mean of the axes'.
    #: If there are none, it is H itself.
    widths: np.ndarray | None = None

    @classmethod
    def of(cls, rows: Rows, nodes: np.ndarray, masses: np.ndarray, H: np.ndarray) -> "Layer":
        """Nodes with these masses, within the rows' bounds."""
        weights = np.maximum(masses / masses.max(), FAINT)
        points = rows.sample.with_rows(nodes, weights, are_counts=False, kept=None)
        return cls(points, H, rows.box, float(masses.sum()))

    @cached_property
    def smoother(self) -> Smoother:
        """Its mass is 1."""
        return Smoother(self.points, self.H, kernels.get("gaussian"), False, self.box)

    @cached_property
    def distribution(self) -> Distribution:
        return Distribution(Section(self.smoother), clips=False)

    @property
    def peak(self) -> float:
        """The density if all its mass were on one point."""
        return self.mass * math.exp(log_peak(whitener(self.H)))

    def add_density(self, total: Array, points: Array, radii: Array, floor: float) -> None:
        """Add it at points within the bounds, with an error of rtol times itself or the floor."""
        images = self.smoother.with_near_images
        gain = self.smoother.gain(images)
        least = floor / (self.peak * gain)
        negligible = least * images.settings.tolerance
        if negligible >= 1:
            return
        # A coarse layer is a ring around the finer ones, and most points lie in its hole.
        margin = reach(negligible) * math.sqrt(self.H.diagonal().max())
        inner, outer = self._ring
        is_reached = (radii >= inner - margin) & (radii <= outer + margin)
        sums = KernelSums(images, self.H, Accuracy(least=min(least, 1)))
        if bool(is_reached.all()):
            total += self.mass * gain * sums.at(points)
        elif len(reached := namespace(points).flatnonzero(is_reached)):
            total[reached] += self.mass * gain * sums.at(points.take(reached, axis=0))

    @cached_property
    def _ring(self) -> tuple[float, float]:
        """The least and the greatest radius of a point."""
        ends = self.points.each(lambda rows, _: extremes(_radii(rows)[:, None]))
        inner, outer = joined_extremes(ends)[:, 0].tolist()
        return inner, outer

    def add_log_density(self, logs: Array, points: Array, radii: Array) -> None:
        """Add it to the densities that have these logs, wherever it could change them."""
        xp = namespace(points)
        inner, outer = self._ring
        gaps = xp.maximum(xp.maximum(inner - radii, radii - outer), 0)
        with np.errstate(over="ignore"):
            most = math.log(self.peak) - gaps**2 / (2 * float(self.H.diagonal().max()))
        wanted = xp.flatnonzero(most > logs - _UNSEEN)
        if len(wanted):
            own = self.smoother.density(points.take(wanted, axis=0), log=True)
            logs[wanted] = xp.logaddexp(logs[wanted], own + math.log(self.mass))

    def times_sharpness(self) -> "Layer":
        """With each point's weight divided by its width."""
        if self.widths is None:
            return replace(self, mass=self.mass / np.exp(np.log(self.H.diagonal()).mean() / 2))
        shares = self.points.shares / self.widths
        points = self.points.with_weights(shares / shares.max())
        return replace(self, points=points, mass=self.mass * float(shares.sum()))


@dataclass(eq=False)
class Mixture:
    """Layers with the same bounds. Points are in the data's units, and u in the `coordinates`."""

    layers: list[Layer]  # the widest first
    coordinates: Coordinates
    #: A density, in the coordinates, that few points are under. Those take longer to sum.
    low_density: float

    @classmethod
    def plain(cls, sample: Sample, H: np.ndarray, box: Box, mass: float) -> "Mixture":
        """The kernel estimate of these rows."""
        layer = Layer(sample, H, box, mass)
        return cls([layer], Coordinates.unchanged(sample.d), mass * low_density_of(sample, H))

    @property
    def mass(self) -> float:
        return sum(layer.mass for layer in self.layers)

    @property
    def whole_support(self) -> np.ndarray:
        """A box, (2, d), outside which the mass is lost in rounding."""
        ends = np.concatenate(
            [layer.points.limits + layer.smoother.extent(ALL_BITS) for layer in self.layers]
        )
        ends = np.array([ends.min(axis=0), ends.max(axis=0)])
        return self.coordinates.outward(np.clip(ends, *bounds.limits(self.layers[0].box)))

    def rough_logs(self, u: Array) -> Array:
        """The log density in the coordinates. Under `low_density`, it is only rough."""
        xp = namespace(u)
        total = xp.zeros(len(u))
        radii = _radii(u)
        for layer in self.layers:
            layer.add_density(total, u, radii, self.low_density / len(self.layers))
        with np.errstate(divide="ignore"):
            return xp.log(total)

    def exact_logs(self, u: Array) -> Array:
        """The same to rtol, however low it is."""
        logs = namespace(u).full(len(u), -np.inf)
        radii = _radii(u)
        for layer in self.layers:
            layer.add_log_density(logs, u, radii)
        return logs

    def cdf(self, points: np.ndarray) -> np.ndarray:
        u = self.coordinates.inward(points)
        return np.sum([layer.mass * layer.distribution.cdf(u) for layer in self.layers], axis=0)

    def draw(self, n: int, random: np.random.Generator) -> np.ndarray:
        """So many draws, (n, d), layer by layer."""
        counts = random.multinomial(n, [layer.mass / self.mass for layer in self.layers])
        parts = [
            layer.distribution.draw(count, random)
            for layer, count in zip(self.layers, counts.tolist(), strict=True)
        ]
        return self.coordinates.outward(np.concatenate(parts))

    def even_draws(self, mass: float) -> np.ndarray:
        """Quasi-random draws, (m, d), each of which stands for this mass."""
        parts = [np.zeros((0, len(self.coordinates.origin)))]
        for layer in self.layers:
            if count := round(layer.mass / mass):
                points, _ = next(draws.even_draws(layer.smoother))
                parts.append(points[:count])
        return self.coordinates.outward(np.concatenate(parts))

    def times_sharpness(self) -> "Mixture":
        """With each point's weight divided by its width."""
        layers = [layer.times_sharpness() for layer in self.layers]
        gain = min(new.mass / old.mass for new, old in zip(layers, self.layers, strict=True))
        return Mixture(layers, self.coordinates, gain * self.low_density)

    def to_state(self) -> dict[str, Any]:
        layers = [
            {
                "points": layer.points.to_state(),
                "H": layer.H,
                "box": [tuple(axis) for axis in layer.box],
                "mass": layer.mass,
                "widths": layer.widths,
            }
            for layer in self.layers
        ]
        coordinates = vars(self.coordinates)
        return {"layers": layers, "coordinates": coordinates, "low_density": self.low_density}

    @classmethod
    def from_state(cls, state: dict[str, Any], sample: Sample) -> "Mixture":
        """With the settings of this sample."""
        layers = [
            Layer(
                Sample.from_state(saved["points"], sample.settings),
                saved["H"],
                tuple(bounds.Axis(*axis) for axis in saved["box"]),
                saved["mass"],
                saved["widths"],
            )
            for saved in state["layers"]
        ]
        return cls(layers, Coordinates(**state["coordinates"]), state["low_density"])


def log_density_of(mixtures: list[Mixture], points: Array) -> Array:
    """The log of their summed density at points within the bounds, (m,), to rtol.

    A layer's far tails are slow to sum, and matter only where all else is low too.
    """
    xp = namespace(points)
    placed = [mixture.coordinates.with_log_slopes(points) for mixture in mixtures]
    logs = [
        mixture.rough_logs(u) + log_slopes
        for mixture, (u, log_slopes) in zip(mixtures, placed, strict=True)
    ]
    rough = reduce(xp.logaddexp, logs)
    for mixture, (u, log_slopes), own in zip(mixtures, placed, logs, strict=True):
        low = xp.flatnonzero(rough < log_slopes + math.log(mixture.low_density))
        if len(low):
            own[low] = mixture.exact_logs(u.take(low, axis=0)) + log_slopes[low]
    return reduce(xp.logaddexp, logs)


def low_density_of(sample: Sample, H: np.ndarray) -> float:
    """A density that few points near these rows are under, for a mass of 1."""
    return _LOW * math.exp(log_peak(whitener(H))) / sample.size


def _radii(points: Array) -> Array:
    """Each point's greatest distance from 0 along an axis, (m,)."""
    xp = namespace(points)
    return reduce(xp.maximum, (xp.abs(points[:, k]) for k in range(points.shape[1])))
