"""Kernels other than the plain Gaussian, as products of factors that backends can evaluate."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpukde.kernels.profile import Profile

#: Where each source or target has a bandwidth of its own, a number that sets it rides along as a
#: last coordinate, the passenger. It is multiplied by this, so that it adds nothing to distances.
PASSENGER = 2.0**-100

#: Where each number is in a factor's part of the `packed` table. From AXES on is a 1 or 0 for each
#: axis, and then come the pieces. kernels_cuda/common.cuh has the same names.
ARGUMENT, PIECES, TERMS, DECAY, ANCHOR, GAUSS, AXES = range(7)
#: The same for a piece. From COEFFICIENTS on are its TERMS coefficients, highest first.
LOW, HIGH, ORIGIN, COEFFICIENTS = range(4)


class Argument(IntEnum):
    """What a factor takes from its axes of y, the whitened target less the source."""

    COORDINATE = 0  # the one axis, with its sign
    SQUARE = 1  # the squared length
    LENGTH = 2
    SCALED = 3  # the squared length, times the size of the passenger


class Factor(NamedTuple):
    """A profile, as a function of some axes of y."""

    profile: Profile
    axes: tuple[int, ...]
    argument: Argument = Argument.COORDINATE

    def argument_of(self, y: np.ndarray) -> np.ndarray:
        """What the profile is evaluated at, for differences y, (d, ...)."""
        if self.argument == Argument.COORDINATE:
            return y[self.axes[0]]
        squared = (y[list(self.axes)] ** 2).sum(axis=0)
        if self.argument == Argument.SCALED:
            return squared * np.abs(y[-1]) / PASSENGER
        return np.sqrt(squared) if self.argument == Argument.LENGTH else squared


def squared_reach(factors: Sequence[Factor], bits: Any) -> Any:
    """The squared distance beyond which the product is below 2^-bits. Passengers are at least 1."""
    total = 0.0
    covered: set[int] = set()
    for profile, axes, argument in factors:
        if not covered.issuperset(axes):  # A later factor on the same axes is only a multiplier.
            squared = argument in (Argument.SQUARE, Argument.SCALED)
            total = total + profile.reach(bits) ** (1 if squared else 2)
        covered.update(axes)
    return total


def packed(factors: Sequence[Factor], d: int) -> np.ndarray:
    """The table that compiled kernels read: the number of factors, and then each one's part.

    Its rates of decay are for powers of 2.
    """
    table: list[Any] = [len(factors)]
    for profile, axes, argument in factors:
        table += [argument, len(profile.pieces), profile.terms]
        table += [profile.decay / math.log(2), profile.anchor, profile.gauss / math.log(2)]
        table += [k in axes for k in range(d)]
        table += profile.table.ravel().tolist()
    return np.array(table, np.float64)
