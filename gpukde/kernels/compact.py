"""Kernels that are one polynomial in the coordinates, inside the unit ball or cube."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.kernels.factors import Argument, Factor

#: A tree's node whose squared distance is this near to the edge's has its pairs summed, as
#: rounding may have put it on the wrong side.
NEAR_EDGE = 1e-5
#: A kernel is taken to end at 0 if its value at the edge is below this share of its terms' sizes.
_ROUNDING = 1e-14
#: Lower powers of the depth with smaller coefficients than this are only rounding.
_SAME_POWER = 1e-13


@dataclass(frozen=True)
class CompactPolynomial:
    """p(|y|^2) in the unit ball or, if it `is_product`, p(y_1^2) ... p(y_d^2) in the unit cube.

    p is either a constant or 0 at 1. Its `coefficients` begin with the constant.
    """

    d: int
    coefficients: tuple[float, ...]
    is_product: bool

    @classmethod
    def of(cls, factors: Sequence[Factor], d: int) -> "CompactPolynomial | None":
        """The product of these factors, if it has this form."""
        profile = factors[0].profile
        (low, high, origin, coefficients), *others = profile.pieces
        if others or profile.decays or high != 1 or origin:
            return None
        is_product = list(factors) == [Factor(profile, (k,)) for k in range(d)]
        if is_product and low == -1 and not coefficients[1::2].any():
            coefficients = coefficients[::2]
        elif list(factors) != [Factor(profile, tuple(range(d)), Argument.SQUARE)] or low:
            return None
        ends_at_zero = abs(coefficients.sum()) < _ROUNDING * np.abs(coefficients).sum()
        if not (ends_at_zero or len(coefficients) == 1):
            return None
        return _kept(d, tuple(np.trim_zeros(coefficients, "b").tolist()), is_product)

    @cached_property
    def height(self) -> float:
        """The kernel over the one that `in_depth` describes."""
        leading = self.coefficients[-1] * (-1) ** (len(self.coefficients) - 1)
        return leading ** (self.d if self.is_product else 1)

    @cached_property
    def in_depth(self) -> tuple[float, ...]:
        """(1, a, ..., b), where p(1 - v) is a multiple of v^k + a v^(k-1) + ... + b v.

        It is empty for a constant. In this form, p is exactly 0 at the edge.
        """
        rising = Polynomial(self.coefficients)(Polynomial([1, -1])).coef
        return tuple((rising[:0:-1] / rising[-1]).tolist())

    @cached_property
    def power_of_depth(self) -> int:
        """k if the kernel is a multiple of (1 - |y|^2)^k in the ball, and otherwise 0."""
        is_power = not self.is_product and np.allclose(self.in_depth[1:], 0, atol=_SAME_POWER)
        return len(self.in_depth) if is_power else 0

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """The kernel over its `height`, at y, (d, ...)."""
        if self.is_product and not self.in_depth:
            return ((y >= -1) & (y < 1)).prod(axis=0)
        depths = 1 - (y * y if self.is_product else (y * y).sum(axis=0, keepdims=True))
        depths = np.fmax(depths, 0)
        values = np.polyval([*self.in_depth, 0], depths) if self.in_depth else depths > 0
        return values.prod(axis=0)

    @cached_property
    def powers(self) -> np.ndarray:
        """The exponents, (terms, d), of the monomials that a shifted kernel has, in rising order.

        With each monomial come all that divide it.
        """
        degree = len(self.coefficients) - 1
        every = np.array(list(itertools.product(range(2 * degree + 1), repeat=self.d)))
        return every if self.is_product else every[((every + 1) // 2).sum(axis=1) <= degree]

    @cached_property
    def from_moments(self) -> np.ndarray:
        """The matrix that takes rows' moments to the coefficients of their kernels' sum.

        Both follow `powers`, and the kernel is divided by its `height`.
        """
        place = {power: j for j, power in enumerate(map(tuple, self.powers.tolist()))}
        matrix = np.zeros((len(place), len(place)))
        for halves in (self.powers[(self.powers % 2 == 0).all(axis=1)] // 2).tolist():
            coefficient = self._coefficient(halves) / self.height
            # By the binomial theorem, each power of point - row is shared between the two.
            for of_row in itertools.product(*(range(2 * half + 1) for half in halves)):
                of_point = tuple(2 * half - j for half, j in zip(halves, of_row, strict=True))
                ways = math.prod(math.comb(i + j, j) for i, j in zip(of_point, of_row, strict=True))
                matrix[place[of_point], place[of_row]] = coefficient * ways * (-1) ** sum(of_row)
        return matrix

    def _coefficient(self, halves: list[int]) -> float:
        """That of the monomial with twice these exponents."""
        if self.is_product:
            return math.prod(self.coefficients[half] for half in halves)
        orderings = math.factorial(sum(halves)) // math.prod(map(math.factorial, halves))
        return self.coefficients[sum(halves)] * orderings


#: A few kernels are kept between calls, with all that has been worked out for them.
_kept = lru_cache(8)(CompactPolynomial)
