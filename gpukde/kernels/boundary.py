"""Boundary kernels, each as a sum of a few fixed profiles with coefficients that vary.

Scott's kernels live on [c, c + 2] for c from -1 to 0. In u = t - c - 1, which runs from -1 at
the boundary to 1, each is a combination of two polynomials.
"""

from functools import cache

import numpy as np

from gpukde.kernels.profile import Profile

_BIWEIGHT = Profile.of(lambda u: (1 - u * u) ** 2, -1, 1)
#: A row on the boundary must count, though rounding may put it just outside.
_EDGE = 1 + 1e-9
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
    m0, m1, m2 = _moments(kernel, np.minimum(high, 1e9)) - _moments(kernel, np.maximum(low, -1e9))
    determinant = m0 * m2 - m1 * m1
    return [(m2 / determinant, kernel), (-m1 / determinant, powers(kernel)[1])]


@cache
def powers(kernel: Profile) -> tuple[Profile, ...]:
    """The kernel times 1, t and t^2."""
    return kernel, kernel.times(lambda t: t), kernel.times(lambda t: t * t)


def _moments(kernel: Profile, t: np.ndarray) -> np.ndarray:
    """The integrals of `powers` up to t, (3, m)."""
    if kernel.gauss == 0.5 and len(kernel.pieces[0].coefficients) == 1:
        from scipy.special import ndtr

        # The default kernel's closed form is many times faster than its fitted integrals.
        mass, height = ndtr(t), kernel(0.0) * np.exp(-np.minimum(t * t / 2, 700))
        return np.array([mass, -height, mass - t * height])
    return np.array([each.integral(t) for each in powers(kernel)])
