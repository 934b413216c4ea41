"""Kernels other than the plain Gaussian, as products of factors that backends can evaluate."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpukde.kernels.profile import Profile

#: A scale for each source or target rides along as a last coordinate, shrunk by this so that
#: it adds nothing to distances.
PASSENGER = 2.0**-100


class Argument(IntEnum):
    """What a factor takes from its axes of y, the whitened target less the source."""

    COORDINATE = 0  # the one axis, with its sign
    SQUARE = 1  # the squared length
    LENGTH = 2
    SCALED = 3  # the squared length, times the size of the passenger


class Factor(NamedTuple):
    profile: Profile
    axes: tuple[int, ...]
    argument: Argument = Argument.COORDINATE

    def argument_of(self, y: np.ndarray) -> np.ndarray:
        """From differences, (d, ...)."""
        if self.argument == Argument.COORDINATE:
            return y[self.axes[0]]
        squared = (y[list(self.axes)] ** 2).sum(axis=0)
        if self.argument == Argument.SCALED:
            return squared * np.abs(y[-1]) / PASSENGER
        return np.sqrt(squared) if self.argument == Argument.LENGTH else squared


def squared_reach(factors: Sequence[Factor], bits: Any) -> Any:
    """The squared distance beyond which the product is below 2^-bits. Passengers are at least 1."""
    total, covered = 0.0, set[int]()
    for profile, axes, argument in factors:
        if not covered.issuperset(axes):  # A later factor on the same axes is only a multiplier.
            squared = argument in (Argument.SQUARE, Argument.SCALED)
            total = total + profile.reach(bits) ** (1 if squared else 2)
        covered.update(axes)
    return total


def packed(factors: Sequence[Factor], d: int) -> np.ndarray:
    """The table that compiled kernels read.

    It holds the number of factors, and then for each: its argument, how many pieces and how
    many coefficients in each, its decay, anchor and gauss for powers of 2, and a 1 or 0 for
    each axis; then its profile's `table`.
    """
    table: list[Any] = [len(factors)]
    for profile, axes, argument in factors:
        table += [argument, len(profile.pieces), profile.terms]
        table += [profile.decay / math.log(2), profile.anchor, profile.gauss / math.log(2)]
        table += [k in axes for k in range(d)]
        table += profile.table.ravel().tolist()
    return np.array(table, np.float64)
