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
from gpukde.data.foreign import namespace
from gpukde.data.sample import FAINT, Sample
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators.distribution import Distribution
from gpukde.estimators.estimate import evaluated_where
from gpukde.estimators.local.coordinates import Coordinates
from gpukde.estimators.local.rows import Rows
from gpukde.estimators.sections import ALL_BITS, Section
from gpukde.estimators.smoother import Smoother
from gpukde.kernels.gaussian import log_peak, reach, whitener


@dataclass(eq=False)
class Layer:
    """Gaussians with the covariance H on weighted points, mirrored at the bounds."""

    points: Sample
    H: np.ndarray
    box: Box
    mass: float
    #: For each point, the bandwidth that its weight came from, over the fixed one.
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

    def add_density(self, total: Array, points: Array, floor: float) -> None:
        """Add it at points within the bounds, with an error of rtol times itself or the floor."""
        images = self.smoother.with_near_images
        gain = self.smoother.gain(images)
        least = floor / (self.peak * gain)
        negligible = least * images.settings.tolerance
        if negligible >= 1:
            return
        margin = reach(negligible) * np.sqrt(self.H.diagonal())
        reached = tuple(
            bounds.Axis(low, high, ("reflect", "reflect"))
            for low, high in (self.points.limits + np.outer([-1, 1], margin)).T.tolist()
        )
        sums = KernelSums(images, self.H, Accuracy(least=min(least, 1)))
        total += evaluated_where(sums.at, points, bounds.inside(reached, points), 0.0) * (
            self.mass * gain
        )

    def log_density(self, points: Array) -> Array:
        return self.smoother.density(points, log=True) + math.log(self.mass)

    def times_sharpness(self) -> "Layer":
        """With each point's weight divided by its width."""
        if self.widths is None:
            return self
        shares = self.points.shares / self.widths
        points = self.points.with_weights(shares / shares.max())
        return replace(self, points=points, mass=self.mass * float(shares.sum()))


@dataclass(eq=False)
class Mixture:
    """Layers with the same bounds, in these coordinates. Methods take points in the data's units."""

    layers: list[Layer]
    coordinates: Coordinates
    #: A density, in the coordinates, that few points are under. Those take longer to sum.
    low_density: float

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

    def log_density(self, points: Array) -> Array:
        """At points within the bounds, (m,)."""
        u, log_slopes = self.coordinates.with_log_slopes(points)
        return log_sum(self.layers, u, self.low_density) + log_slopes

    def cdf(self, points: np.ndarray) -> np.ndarray:
        u = self.coordinates.inward(points)
        return np.sum([layer.mass * layer.distribution.cdf(u) for layer in self.layers], axis=0)

    def draw(self, n: int, random: np.random.Generator) -> np.ndarray:
        """So many draws, (n, d), layer by layer."""
        counts = random.multinomial(n, [layer.mass / self.mass for layer in self.layers])
        draws = [
            layer.distribution.draw(count, random)
            for layer, count in zip(self.layers, counts.tolist(), strict=True)
        ]
        return self.coordinates.outward(np.concatenate(draws))

    def times_sharpness(self) -> "Mixture":
        return replace(self, layers=[layer.times_sharpness() for layer in self.layers])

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


def log_sum(layers: list[Layer], points: Array, low_density: float) -> Array:
    """The log of the layers' density at points within their bounds, (m,), to rtol.

    A layer's far tails are slow to sum, and matter only where all the layers are low.
    """
    xp = namespace(points)
    total = xp.zeros(len(points))
    for layer in layers:
        layer.add_density(total, points, low_density / len(layers))
    low = xp.flatnonzero(total < low_density)
    logs = xp.log(xp.maximum(total, low_density))
    if len(low):
        far = points.take(low, axis=0)
        logs[low] = reduce(xp.logaddexp, (layer.log_density(far) for layer in layers))
    return logs
