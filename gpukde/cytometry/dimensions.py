"""A channel as a gate sees it: compensated, perhaps divided by another, and on a scale."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpukde.cytometry.scales import Linear, Scale
from gpukde.cytometry.spillover import Spillover

#: "file" stands for each file's own matrix, if it has one.
Compensation = Spillover | Literal["file"] | None

#: Events are put on a scale so many at a time, which bounds the memory that it takes.
_SCALE_CHUNK = 1 << 18


class Ratio(NamedTuple):
    """Turns a dimension's channel x into A (x - B) / (y - C), as for singlets by area and height.

    Attributes
    ----------
    denominator : str
        The detector y.
    A, B, C : float
    """

    denominator: str
    A: float = 1.0
    B: float = 0.0
    C: float = 0.0


class Dimension(NamedTuple):
    """A channel as a gate sees it.

    Attributes
    ----------
    channel : str
        The detector's name.
    compensation : Spillover, "file" or None
    scale : Linear, Log, Logicle, Hyperlog or Arcsinh
    ratio : Ratio, optional
        It is taken after compensation, and before the scale.
    """

    channel: str
    compensation: Compensation = None
    scale: Scale = Linear()
    ratio: Ratio | None = None

    @property
    def name(self) -> str:
        """The detector, or for a ratio both, as in FSC-A/FSC-H."""
        return f"{self.channel}/{self.ratio.denominator}" if self.ratio else self.channel

    @property
    def detectors(self) -> list[str]:
        return [self.channel, self.ratio.denominator] if self.ratio else [self.channel]


def on_scales(
    values: np.ndarray, dimensions: Sequence[Dimension], in_place: bool = False
) -> np.ndarray:
    """Compensated values, (events, d), on their dimensions' scales."""
    result = values if in_place else np.empty_like(values)
    for start in range(0, len(values), _SCALE_CHUNK):
        chunk = slice(start, start + _SCALE_CHUNK)
        for k, dimension in enumerate(dimensions):
            result[chunk, k] = dimension.scale(values[chunk, k])
    return result
