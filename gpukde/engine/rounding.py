"""A worst-case bound on the rounding of tile sums. docs/architecture.md derives it.

A tile's targets and sources are centred on the tile and whitened in float64, and then rounded
to the precision of the sum. A target's `radius` is its distance from that centre, in bandwidths.
A term is exp(-depth) times its weight.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gpukde.backends.base import MOST_ADDITIONS, Array
from gpukde.kernels import gaussian

#: Half the gap between float64 numbers near 1: the most that one operation rounds by.
FLOAT64_UNIT = 2.0**-53
FLOAT32_UNIT = 2.0**-24
#: The error of a backend's exp2 with its scaling, in such units of float32.
_EXP2_UNITS = 6
#: Roundings in a squared distance besides one for each axis: those of the source's coordinate
#: and of the difference, which each count twice as they are squared.
_SQUARE_UNITS = 4
#: The bound is linear in how far rounding moves a row, which holds to 2% up to this distance.
_LARGEST_MOVE = 1e-3
#: A term below this share of the heaviest weight may have been flushed to zero.
_UNDERFLOW = {np.float32: 2.0**-116, np.float64: 2.0**-1012}
#: The depth of the terms that matter to a point among the rows.
_TYPICAL_DEPTH = 5.0
#: A finer limit than this is simply float64's own, and stands in for any rtol below it.
_UNREFUSED = 1e-11


def whitening_error(matrix: np.ndarray) -> float:
    """The most that float64 changes y = matrix (x - origin), as a share of the length of y."""
    return _whitening_error(matrix.tobytes(), len(matrix))


@lru_cache(16)
def _whitening_error(entries: bytes, d: int) -> float:
    matrix = np.frombuffer(entries).reshape(d, d)
    # The subtraction rounds once, and so does each product and each sum along a row.
    roundings = 1 + int(np.count_nonzero(matrix, axis=1).max())
    return roundings * FLOAT64_UNIT * gaussian.cancellation(matrix)


def check_attainable(whiten: np.ndarray, rtol: float) -> None:
    """Refuse a tolerance that float64 cannot meet because the bandwidth matrix is so thin."""
    finest = 2 * _TYPICAL_DEPTH * whitening_error(whiten)
    if 0 < rtol < finest and finest > _UNREFUSED:
        raise ValueError(
            "the bandwidth matrix is so nearly singular that float64 can give the estimate only "
            f"to about {finest:.0e}; use a larger rtol, or drop or decorrelate the columns "
            "that are nearly dependent"
        )


@dataclass(frozen=True)
class Rounding:
    """The rounding of tile sums in one precision, under one whitening matrix."""

    dtype: type[np.floating]
    whiten: np.ndarray

    @property
    def unit(self) -> float:
        return float(np.finfo(self.dtype).eps) / 2

    @property
    def underflow(self) -> float:
        """The most that one term loses by underflow, as a share of the heaviest weight."""
        return _UNDERFLOW[self.dtype]

    def move(self, radius: Array) -> Array:
        """How far rounding may move a target and a source at the same place, between them."""
        cast = self.unit if self.dtype == np.float32 else 0.0
        return 2 * (cast + whitening_error(self.whiten)) * radius

    def safe_cuts(self, cuts: Array, radii: Array) -> Array:
        """Squared distances, widened so that rounding skips no source that is within `cuts`."""
        reach = cuts**0.5
        squaring = (len(self.whiten) + _SQUARE_UNITS) * self.unit * reach
        return (reach + squaring + self.move(radii + reach)) ** 2

    def allows(
        self,
        radius: Array,
        depth: Array,
        allowed: Array,
        *,
        order: int = 0,
        exponent: Array = 0.0,
        averaging: float = 1.0,
    ) -> Array:
        """Whether a sum's error is at most `allowed`, as a share of the sum of its terms' sizes.

        `depth` is the terms' mean depth, weighted by their sizes. They have monomials of up
        to this `order`. If a weight's log or a rate enters their exponents, `exponent` is the
        mean size of those. `averaging` divides the errors that have either sign.
        """
        move = self.move(radius)
        # A move changes a term by its distance, and a monomial by about its order.
        centring = (move * ((2 * depth) ** 0.5 + order) + move * move / 2) / averaging
        per_depth = (len(self.whiten) + _SQUARE_UNITS) * self.unit
        per_depth += 2 * whitening_error(self.whiten)
        in_exponents = (per_depth * depth + 2 * self.unit * exponent) / averaging
        additions = MOST_ADDITIONS * (2 if order else 1)
        arithmetic = in_exponents + (_EXP2_UNITS + additions + 3 * order) * self.unit
        is_within = centring + arithmetic <= allowed
        if self.dtype == np.float64:
            # Only centring can be avoided, by giving each target a tile of its own. That is
            # not worth doing unless it would halve the bound.
            is_within = is_within | (centring <= arithmetic)
        return is_within & (move <= _LARGEST_MOVE)


def monomial_size(depth: Array, order: int) -> Array:
    """The most that a derivative's polynomial multiplies a term by, at this depth or less."""
    return ((2 * depth) ** 0.5 + math.sqrt(order)) ** order
