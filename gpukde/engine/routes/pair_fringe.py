"""Pairs by tiles that need not be summed again for each of a search's last, short steps."""

from typing import NamedTuple

import numpy as np

from gpukde.engine.routes.pair_parts import Part
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import Monomial
from gpukde.kernels.radial import Radial

#: A slope changes by up to about this many times itself as log A does by 1. The squared bias has
#: a factor of 2, and noise has less.
_CURVATURE = 3.0
#: A slope may be near 0 by chance, so no sum is carried further than this in log A.
_FARTHEST = 0.1


class _Tangent(NamedTuple):
    """The sum over pairs of different rows at one kernel, and its derivative in A."""

    g: Radial
    moments: tuple[Monomial, ...]
    A: np.ndarray
    value: float
    slope: np.ndarray


class Fringe:
    """A `Part` that follows its last tangent, for as long as that is estimated to be accurate.

    The sparse rows that a lattice leaves take most of a search's time. Their sum is nearly level
    in A, apart from each row's pair with itself, which has a closed form.

    Parameters
    ----------
    part : Part
    own_weight : float
        The sum of the squared weights, if the part includes the pairs i = j.
    allowed : float
        The error in a slope, as a multiple of the kernel's peak.
    """

    def __init__(self, part: Part, own_weight: float, allowed: float) -> None:
        self.part = part
        self.own_weight = own_weight
        self.allowed = allowed
        self._tangent: _Tangent | None = None

    def sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, moments: tuple[Monomial, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        if scales.tolist() != [1]:
            return self.part.sum(g, A, scales, moments)
        whiten = gaussian.whitener(A)
        peak = np.exp(gaussian.log_peak(whiten))
        own = g.at_zero(len(A)) * self.own_weight * peak
        own_slope = -own / 2 * whiten.T @ whiten
        tangent = self._tangent
        if tangent and self._follows(tangent, g, A, moments, peak):
            value = tangent.value + (tangent.slope * (A - tangent.A)).sum()
            return np.array([value + own]), tangent.slope + own_slope
        values, slope = self.part.sum(g, A, scales, moments)
        if moments:
            self._tangent = _Tangent(g, moments, A, values[0] - own, slope - own_slope)
        return values, slope

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        return self.part.derivatives(A, wanted)

    def _follows(
        self,
        tangent: _Tangent,
        g: Radial,
        A: np.ndarray,
        moments: tuple[Monomial, ...],
        peak: float,
    ) -> bool:
        if g != tangent.g or moments not in ((), tangent.moments):
            return False
        distance = np.abs(np.log(gaussian.ratios(A, tangent.A))).max()
        root = np.linalg.cholesky(tangent.A)
        steepness = np.linalg.norm(root.T @ tangent.slope @ root)
        return bool(
            distance < _FARTHEST and _CURVATURE * steepness * distance < self.allowed * peak
        )
