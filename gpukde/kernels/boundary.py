"""Boundary kernels, each as a sum of a few fixed profiles with coefficients that vary.

Scott's kernels live on [c, c + 2] for c from -1 to 0. In u = t - c - 1, which runs from -1 at
the boundary to 1, each is a combination of two polynomials.
"""

from functools import cache

import numpy as np
from numpy.polynomial.legendre import leggauss

from gpukde.kernels.profile import Profile

_BIWEIGHT = Profile.of(lambda u: (1 - u * u) ** 2, -1, 1)
#: A row on the boundary must count, though rounding may put it just outside.
_EDGE = 1 + 1e-9
#: Across a shorter stretch than this, differences of the kernel's integrals cancel.
_SHORT = 0.05
#: Gauss-Legendre nodes that are exact to rounding on either side of 0 in a short stretch.
_SHORT_NODES = 6
#: Where a kernel is below 2^-this, what lies beyond adds nothing to its moments in float64.
_LAST_BIT = 64
#: Stands for an open end: beyond any kernel, yet with finite powers.
_FAR = 1e9
_BASES = {
    "floating": (_BIWEIGHT, Profile.of(lambda u: (1 - u) ** 2, -_EDGE, 1)),
    "zero": (_BIWEIGHT, _BIWEIGHT.times(lambda u: u)),
}


def scott(family: str, c: np.ndarray) -> list[tuple[np.ndarray, Profile]]:
    """The "floating" or the "zero" kernel for each c, as coefficients and profiles in u."""
    if family == "floating":
        coefficients = -15 / 16 * (1 + 2 * c), 0.75 * (c + 1)
    else:
        coefficients = np.full_like(c, 15 / 16), -105 / 16 * (c + 1)
    return list(zip(coefficients, _BASES[family], strict=True))


def linear(kernel: Profile, low: np.ndarray, high: np.ndarray) -> list[tuple[np.ndarray, Profile]]:
    """The kernel times the line that restores its integral and mean, once cut to [low, high]."""
    low, high = np.maximum(low, -_FAR), np.minimum(high, _FAR)
    # The moments are in this unit, so that their products do not underflow.
    unit: np.ndarray | float = 1.0
    if np.all(high - low < _SHORT):
        unit = high - low
        m0, m1, m2 = _short_moments(kernel, low / unit, high / unit, unit)
    else:
        m0, m1, m2 = _moments_between(kernel, low, high)
    determinant = m0 * m2 - m1 * m1
    return [(m2 / determinant / unit, kernel), (-m1 / determinant / unit**2, powers(kernel)[1])]


@cache
def powers(kernel: Profile) -> tuple[Profile, ...]:
    """The kernel times 1, t and t^2."""
    return kernel, kernel.times(lambda t: t), kernel.times(lambda t: t * t)


def _short_moments(
    kernel: Profile, low: np.ndarray, high: np.ndarray, unit: np.ndarray | float
) -> np.ndarray:
    """The integrals of s^j kernel(unit s) from low <= 0 to high >= 0, for j = 0, 1, 2: (3, m)."""
    moments = np.zeros((3, *np.shape(low)))
    for node, weight in zip(*leggauss(_SHORT_NODES), strict=True):
        for end in low, high:
            s = end * (1 + node) / 2
            term = np.abs(end) * weight / 2 * kernel(unit * s)
            moments += [term, term * s, term * s * s]
    return moments


def _moments_between(kernel: Profile, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The integrals of a symmetric kernel's `powers` from low <= 0 to high >= 0, (3, ...)."""
    # Mirrored, the nearer end is always the upper one. The other is seldom within reach.
    nearer = np.minimum(-low, high)
    farther = np.maximum(-low, high)
    moments = _moments(kernel, nearer)
    if np.any(farther < kernel.reach(_LAST_BIT)):
        moments -= _moments(kernel, -farther)
    moments[1] *= np.copysign(1.0, -low - high)
    return moments


def _moments(kernel: Profile, t: np.ndarray) -> np.ndarray:
    """The integrals of `powers` up to t, (3, m)."""
    if kernel.gauss == 0.5 and len(kernel.pieces[0].coefficients) == 1:
        from scipy.special import ndtr

        # The default kernel's closed form is many times faster than its fitted integrals.
        mass = ndtr(t)
        height = kernel(0.0) * np.exp(-np.minimum(t * t / 2, 700))  # Underflow is slow.
        return np.array([mass, -height, mass - t * height])
    return np.array([each.integral(t) for each in powers(kernel)])
