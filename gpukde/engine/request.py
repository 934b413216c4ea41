"""What a caller asks for: a kernel, and a kind of accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukde.kernels.factors import Factor


class FactorKernel(NamedTuple):
    """The product of `factors` at y = whiten (point - row)."""

    whiten: np.ndarray  # (d, d), lower-triangular
    factors: Sequence[Factor]


@dataclass(frozen=True)
class Accuracy:
    """What the error of a sum is a share of, and how large a share.

    Attributes
    ----------
    of_peak : bool
        If true, it is a share of the sum's largest magnitude anywhere. Otherwise it is a share
        of the sum at each point, which needs a positive kernel and positive weights.
    rtol : float, optional
        The share. By default it is the sample's own.
    least : float
        For a Gaussian kernel, a share of the weight. Where the density is less than that much
        weight gives at its own place, the error is relative to the latter. This saves the work
        of following tails that do not matter.
    """

    of_peak: bool = False
    rtol: float | None = None
    least: float = 0.0


RELATIVE = Accuracy()
OF_PEAK = Accuracy(of_peak=True)
