"""exp(-u) as a mixture of Gaussians exp(-u^2 / 2 s^2), whose widths s are half-normal.

The narrow ones make its corner at u = 0, and the wide ones are smooth enough for a lattice.
"""

import math

import numpy as np


def below(width: float, u: np.ndarray) -> np.ndarray:
    """The part that comes from Gaussians up to this width."""
    from scipy.special import erfc, erfcx

    z = u / width
    outer = np.exp(-(z * z + width * width) / 2) * erfcx((z + width) / math.sqrt(2))
    return (np.exp(-u) * erfc((z - width) / math.sqrt(2)) - outer) / 2


def height_below(width: float) -> float:
    """`below` at u = 0."""
    return math.erf(width / math.sqrt(2))


def most_below(narrow: float, wide: float) -> float:
    """The greatest ratio of the part `below` the narrow width to that between the two."""
    return height_below(narrow) / (height_below(wide) - height_below(narrow))


def reach_below(width: float, share: float) -> float:
    """The u beyond which `below` is under this share of exp(-u)."""
    from scipy.special import ndtri

    return width * (width - float(ndtri(share)))
