"""What a fitted `KDE` holds: an estimate with one bandwidth, perhaps a conditional or clipped."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpukde import kernels
from gpukde.bandwidth.result import Bandwidth
from gpukde.data import bounds, foreign
from gpukde.data.sample import Sample
from gpukde.estimators.distribution import Distribution
from gpukde.estimators.estimate import Estimate, logarithm
from gpukde.estimators.sections import Section
from gpukde.estimators.smoother import Smoother
from gpukde.kernels.gaussian import Monomial

#: The support ends where a kernel is 2^-this of its peak, which for a Gaussian is at 4 h.
_SUPPORT_BITS = 8 / np.log(2)
#: The fields of a `Smoother` that are stored as they are.
_STORED = ("H", "product", "hidden", "mass")


class FixedEstimate(Estimate):
    """With `clip`, it is the section's positive part, divided by the mass of that."""

    takes_gpu_points = True

    def __init__(self, section: Section, bandwidth: Bandwidth, clip: bool) -> None:
        super().__init__(section.smoother.sample)
        self.section = section
        self.bandwidth = bandwidth
        self.clips = clip and not section.smoother.is_positive

    def density(self, points: np.ndarray, log: bool) -> np.ndarray:
        if not self.clips:
            return self.section.density(points, log)
        values = self._clipped(self.section.density(points, log=False))
        return logarithm(values) if log else values

    def on_grid(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        """The density, to a tolerance relative to its peak."""
        values = self.section.on_grid(axes)
        return self._clipped(values) if self.clips else values

    def derivatives(self, points: np.ndarray, orders: Sequence[Monomial]) -> np.ndarray:
        """A column for each of the orders, (m, len(orders))."""
        if self.clips:
            raise ValueError(
                "clipping leaves corners, which have no derivative; fit with clip=False"
            )
        return self.section.derivatives(points, orders)

    def cdf(self, points: np.ndarray) -> np.ndarray:
        return self.distribution.cdf(points)

    @cached_property
    def distribution(self) -> Distribution:
        return Distribution(self.section, self.clips)

    @property
    def H(self) -> np.ndarray:
        return self.section.H

    @property
    def centres(self) -> Sample:
        return self.section.rows

    @property
    def support(self) -> np.ndarray:
        ends = self.centres.limits + self.section.extent(_SUPPORT_BITS)
        return bounds.held_within(self.section.box, ends)

    @property
    def is_plain(self) -> bool:
        return self.section.smoother.is_gaussian and not self.section.smoother.is_bounded

    @property
    def is_one_sum(self) -> bool:
        return self.is_plain and not self.section.fixed and self.section.smoother.mass == 1

    def saved(self) -> dict[str, Any]:
        smoother = self.section.smoother
        return {
            "chosen": self.bandwidth,
            "clip": self.clips,
            "fixed": self.section.fixed,
            "kernel": smoother.kernel.name,
            "box": [tuple(axis) for axis in smoother.box],
            **{name: getattr(smoother, name) for name in _STORED},
        }

    @classmethod
    def restored(cls, sample: Sample, saved: dict[str, Any]) -> Self:
        smoother = Smoother(
            sample,
            kernel=kernels.get(saved["kernel"]),
            box=tuple(bounds.Axis(*axis) for axis in saved["box"]),
            **{name: saved[name] for name in _STORED},
        )
        return cls(Section(smoother, saved["fixed"]), saved["chosen"], saved["clip"])

    def _clipped(self, values: np.ndarray) -> np.ndarray:
        return foreign.namespace(values).maximum(values, 0) / self.distribution.clipped_mass
