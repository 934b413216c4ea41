"""Selectors that are defined for one column only. Most work where its robust scale is 1."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.bandwidth import plugin, rules, search
from gpukde.bandwidth.result import Choice
from gpukde.bandwidth.spread import narrowness_test
from gpukde.bandwidth.working import Working, search_sums
from gpukde.data.sample import Sample
from gpukde.engine import PairSums

#: The integral of the Gaussian kernel's square.
_ROUGHNESS = 1 / (2 * math.sqrt(math.pi))
#: The fourth derivative of a kernel of order 6 on [-1, 1].
_L4 = (
    135135
    / 4096
    * Polynomial([1, 0, -1])
    * Polynomial([189, 0, -7236, 0, 42814, 0, -80036, 0, 46189])
)
#: The chain of functionals starts from the roughness of the derivative after this one.
_ISJ_STAGES = 6
#: Its last kernel is seldom more than this many times narrower than its first.
_ISJ_NARROWING = 4


def _roughness(sums: PairSums, order: int, g: float) -> float:
    """|psi^_order(g^2)|, the roughness of a derivative."""
    return _unitless_roughness(sums, order, g) * (1 / g) ** (order + 1)


def _unitless_roughness(sums: PairSums, order: int, g: float) -> float:
    """The same, with g as the unit of length."""
    return g * abs(float(sums.derivatives(np.array([[g * g]]), ((0,) * order,), own=True)[0]))


def sheather_jones(working: Working, direct: bool) -> Choice:
    """As R's bw.SJ. Of several roots, the largest is taken.

    The pilots' constants are Sheather and Jones's, for a normal reference of scale 1.
    """
    sample = working.sample
    n = working.sample.size
    fourth = partial(_roughness, search_sums(sample, searching=not direct), 4)
    sixth = _roughness(search_sums(sample, searching=False), 6, 1.23 * n ** (-1 / 9)) * n / (n - 1)

    def bandwidth(g: float) -> float:
        return (_ROUGHNESS * (n - 1) / (n * n * fourth(g))) ** 0.2

    if direct:
        return working.back(np.array([[bandwidth((2.394 / (n * sixth)) ** (1 / 7)) ** 2]])), ()
    factor = 1.357 * (fourth(1.24 * n ** (-1 / 7)) * n / (n - 1) / sixth) ** (1 / 7)
    if h := _fixed_point(sample, lambda h: bandwidth(factor * h ** (5 / 7)), capped=False):
        return working.back(np.array([[h * h]])), ()
    return _without_root(working, "sj")


def improved_sheather_jones(sample: Sample) -> Choice:
    """Botev, Grotowski and Kroese's chain of functionals, which needs no normal reference.

    Each link is a ratio of widths, so it works in the data's own units.
    """
    n = sample.size
    sums = search_sums(sample)
    # One pass over the rows then serves the whole chain, for all but very rough samples.
    widest = 2 * _first_guess(sample) ** 2 * np.eye(1)
    sums.expect(widest / _ISJ_NARROWING**2, widest, order=2 * _ISJ_STAGES + 2)

    def next_width(h: float, order: int, constant: float) -> float:
        """(constant / (n roughness))^(1 / (order + 1)), with the roughness at root 2 times h."""
        g = math.sqrt(2) * h
        return g * (constant / (n * _unitless_roughness(sums, order, g))) ** (1 / (order + 1))

    def bandwidth(h: float) -> float:
        for j in range(_ISJ_STAGES, 1, -1):
            constant = (1 + 2 ** (-j - 0.5)) / 3 * math.prod(range(1, 2 * j, 2))
            h = next_width(h, 2 * j + 2, constant / math.sqrt(math.pi / 2))
        return next_width(h, 4, _ROUGHNESS)

    if h := _fixed_point(sample, bandwidth, capped=True):
        return np.array([[h * h]]), ()
    return _without_root(plugin.plugin_working(sample, "scalar"), "isj")


def _first_guess(sample: Sample) -> float:
    """An h above any that suits the sample."""
    return 2 * math.sqrt(rules.oversmoothed(sample, "scalar")[0, 0])


def _fixed_point(sample: Sample, bandwidth: Callable[[float], float], capped: bool) -> float | None:
    """The largest h with bandwidth(h) = h. As that grows with h, none lies between the two."""
    is_too_narrow = narrowness_test(sample, "scalar")
    log_h = search.largest_root(
        lambda log_h: log_h - math.log(bandwidth(math.exp(log_h))),
        math.log(_first_guess(sample)),
        lambda log_h: is_too_narrow(np.array([[math.exp(2 * log_h)]])),
        capped,
        safe_step=lambda gap: gap,
    )
    return None if log_h is None else math.exp(log_h)


def _without_root(working: Working, method: str) -> Choice:
    note = f"The {method} equation has no root, so the two-stage plug-in is used."
    return plugin.plugin(working)[0], (note,)


class SecondOrderAmise(NamedTuple):
    """R(K) / (n h) + h^4 I2 / 4 - h^6 I3 / 8, where I2 and I3 estimate R(f'') and R(f''')."""

    n: float
    I2: float
    I3: float

    @classmethod
    def of(cls, sample: Sample) -> "SecondOrderAmise":
        """With the pilots of Hall, Sheather, Jones and Marron."""
        n = sample.size
        iqr = float(rules.interquartile_ranges(sample)[0])
        if not iqr:
            raise ValueError("hsjm needs an interquartile range above 0; use the method 'auto'")
        width = 4.29 * iqr * n ** (-1 / 11)
        sums = search_sums(sample, searching=False)
        I2 = sums.of_polynomial(_L4, width) / width**5
        I3 = _roughness(sums, 6, 0.91 * iqr * n ** (-1 / 9))
        return cls(n, I2 * n / (n - 1), I3 * n / (n - 1))

    def values(self, H: np.ndarray, scales: np.ndarray) -> np.ndarray:
        t = H[0, 0] * scales
        return _ROUGHNESS / (self.n * np.sqrt(t)) + t**2 * self.I2 / 4 - t**3 * self.I3 / 8


def hall_sheather_jones_marron(working: Working) -> Choice:
    """The second-order AMISE is unbounded below, so its local minimum is taken by a series."""
    n, I2, I3 = SecondOrderAmise.of(working.sample)
    if I2 <= 0:
        H, notes = sheather_jones(working, direct=False)
        return H, ("hsjm estimated a negative roughness, so sj is used.", *notes)
    first = (_ROUGHNESS / (n * I2)) ** 0.2
    return working.back(np.array([[(first + 3 * I3 / (20 * I2) * first**3) ** 2]])), ()
