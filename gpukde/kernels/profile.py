"""Functions of one variable in the form that every backend can evaluate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.polynomial.legendre import leggauss

#: The degree of a fitted piece, and the most times that a stretch is halved to make it fit.
_DEGREE = 12
_MOST_HALVINGS = 40
#: Gauss-Legendre nodes in each interval. They are exact for products of three fitted pieces.
_NODES = 24
#: Where a profile is still above 0 in float64, each power of a adds up to about so many bits.
_BITS_PER_POWER = 5
#: Quantiles are read from a table of the cumulative mass at this many points.
_QUANTILE_POINTS = 1 << 15


class Piece(NamedTuple):
    """A polynomial in a - origin, for low <= a < high."""

    low: float
    high: float
    origin: float
    coefficients: np.ndarray  # constant first

    @classmethod
    def of(cls, formula: Callable[[Any], Any], low: float, high: float) -> "Piece":
        """From a formula in a that does only what polynomials can."""
        origin = (low + high) / 2 if high - low < math.inf else 0.0
        a = Polynomial([origin, 1.0])
        return cls(low, high, origin, (formula(a) + 0 * a).coef)

    def changed(self, change: Callable[[Any, Any], Any]) -> "Piece":
        """With change(polynomial, a) for its polynomial."""
        new = change(Polynomial(self.coefficients), Polynomial([self.origin, 1.0]))
        return self._replace(coefficients=new.coef)


@dataclass(frozen=True, eq=False)
class Profile:
    """Adjoining polynomial pieces, times exp(-decay |a - anchor| - gauss a^2); 0 outside them."""

    pieces: tuple[Piece, ...]
    decay: float = 0.0
    anchor: float = 0.0
    gauss: float = 0.0

    @classmethod
    def of(
        cls, formula: Callable[[Any], Any], low: float, high: float, **rates: float
    ) -> "Profile":
        return cls((Piece.of(formula, low, high),), **rates)

    @classmethod
    def fitted(
        cls, function: Callable[[np.ndarray], np.ndarray], breaks: Sequence[float], error: float
    ) -> "Profile":
        """Pieces that are halved until they match a function, to `error` or that share of it."""

        def fit(low: float, high: float, depth: int) -> list[Piece]:
            series = Chebyshev.interpolate(function, _DEGREE, domain=[low, high])
            middle = (low + high) / 2
            is_poor = np.abs(series.coef[-2:]).sum() > error * max(1, abs(series.coef[0]))
            if is_poor and depth < _MOST_HALVINGS:
                return fit(low, middle, depth + 1) + fit(middle, high, depth + 1)
            powers = np.polynomial.chebyshev.cheb2poly(series.coef)
            return [Piece(low, high, middle, powers / (high - middle) ** np.arange(len(powers)))]

        return cls(tuple(piece for ends in pairwise(breaks) for piece in fit(*ends, 0)))

    def __call__(self, a: Any) -> np.ndarray:
        a = np.asarray(a, float)
        return self.polynomial(a) * np.exp(self.exponent(a))

    def polynomial(self, a: np.ndarray) -> np.ndarray:
        """The function without its exponential."""
        low, high, origin, highest, *others = self.table.T
        within = (low[0] <= a) & (a < high[-1])
        piece = np.searchsorted(low[1:], a, "right") if len(low) > 1 else 0
        u = np.where(within, a - origin[piece], 0)
        result = highest[piece]
        for coefficient in others:
            result = result * u + coefficient[piece]
        return np.where(within, result, 0)

    @property
    def terms(self) -> int:
        """The most coefficients that a piece has."""
        return max(len(piece.coefficients) for piece in self.pieces)

    @cached_property
    def table(self) -> np.ndarray:
        """A row for each piece: its low, high, origin and coefficients, highest first."""
        rows = [[*ends, *[0] * (self.terms - len(c)), *c[::-1]] for *ends, c in self.pieces]
        return np.array(rows, np.float64)

    def exponent(self, a: np.ndarray) -> np.ndarray:
        return -self.decay * np.abs(a - self.anchor) - self.gauss * a * a

    @property
    def breaks(self) -> list[float]:
        return [self.pieces[0].low, *(piece.high for piece in self.pieces)]

    def jumps_at(self, edge: float) -> bool:
        """Whether it is not continuous at this one of its breaks."""
        return math.isfinite(edge) and bool(abs(self(edge + 1e-9) - self(edge - 1e-9)) > 1e-7)

    @cached_property
    def is_slope(self) -> bool:
        """Whether its polynomial is one straight line, which is 0 at the high end."""
        (_, high, origin, coefficients), *others = self.pieces
        if others or len(coefficients) != 2:
            return False
        return math.isclose(coefficients[0], coefficients[1] * (origin - high), rel_tol=1e-15)

    @property
    def decays(self) -> bool:
        return bool(self.decay or self.gauss)

    def reach(self, bits: Any) -> Any:
        """The |a| beyond which the function is below 2^-bits."""
        if not self.decays:
            return max(-self.breaks[0], self.breaks[-1])
        degree = len(self.pieces[-1].coefficients) - 1
        nats = (bits + _BITS_PER_POWER * degree) * math.log(2)
        return (nats / self.gauss) ** 0.5 if self.gauss else nats / self.decay + abs(self.anchor)

    def changed(self, change: Callable[[Any, Any], Any]) -> "Profile":
        return replace(self, pieces=tuple(piece.changed(change) for piece in self.pieces))

    def times(self, formula: Callable[[Any], Any]) -> "Profile":
        return self.changed(lambda p, a: p * formula(a))

    def scaled(self, factor: float) -> "Profile":
        return self.times(lambda a: factor)

    def derivative(self) -> "Profile":
        """The derivative, which holds within each piece and above the anchor."""
        return self.changed(lambda p, a: p.deriv() - p * (self.decay + 2 * self.gauss * a))

    def mirrored(self) -> "Profile":
        """The function of -a."""
        pieces = (
            Piece(-high, -low, -origin, c * (-1.0) ** np.arange(len(c)))
            for low, high, origin, c in reversed(self.pieces)
        )
        return replace(self, pieces=tuple(pieces), anchor=-self.anchor)

    def stretched(self, by: float) -> "Profile":
        """The function of a / by."""
        pieces = (
            Piece(low * by, high * by, origin * by, c / by ** np.arange(len(c), dtype=float))
            for low, high, origin, c in self.pieces
        )
        return Profile(tuple(pieces), self.decay / by, self.anchor * by, self.gauss / by**2)

    def on_whole_numbers(self, last: int) -> "Profile":
        """The same at the whole numbers up to +-last, with ends that rounding cannot cross."""
        ends = np.ceil(np.clip(self.breaks, -last, last + 1)) - 0.5
        pieces = (
            p._replace(low=a, high=b) for p, (a, b) in zip(self.pieces, pairwise(ends), strict=True)
        )
        return replace(self, pieces=tuple(pieces))

    def two_sided(self) -> "Profile":
        """The function of |a|, from one that starts at 0."""
        return replace(self, pieces=self.mirrored().pieces + self.pieces)

    def finite_breaks(self, bits: float = 64) -> np.ndarray:
        """Ends of short intervals, on each of which the function is smooth, out to `reach`."""
        far = self.reach(bits)
        inner = np.arange(-far // 2, far / 2) * 2 if self.decays else [0]  # |a| has a corner at 0.
        low, high = max(self.breaks[0], -far), min(self.breaks[-1], far)
        return np.unique(np.clip([*self.breaks, *inner], low, high))

    def integrate(self, formula: Callable[[Any, Any], Any], power: int = 0) -> float:
        """The integral of formula(value, a), which may have a high power of a as a factor."""
        # A high power moves the integral's mass outwards and steepens it: go further, more finely.
        ends = self.finite_breaks(200 + 8 * power)
        a, weights = quadrature(np.linspace(ends[:-1], ends[1:], 2 + power // 12).T)
        return float((weights * formula(self(a), a)).sum())

    @cached_property
    def integral(self) -> "Profile":
        """The integral from minus infinity, to about 1e-14."""
        plain = (
            Profile.fitted(self, self.finite_breaks(56).tolist(), 1e-14) if self.decays else self
        )
        pieces = []
        total = 0.0
        for piece in plain.pieces:
            rising = Polynomial(piece.coefficients).integ(k=total, lbnd=piece.low - piece.origin)
            pieces.append(piece._replace(coefficients=rising.coef))
            total = float(rising(piece.high - piece.origin))
        return Profile((*pieces, Piece(pieces[-1].high, math.inf, 0.0, np.array([total]))))

    def mass_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The integral from each low to each high. They may be infinite."""
        first, last = self.integral.breaks[0], self.integral.breaks[-2]  # Beyond them it is flat.
        total = self.integral.pieces[-1].coefficients[0]
        result = total * ((high >= last).astype(float) - (low >= last))
        for sign, end in (1, high), (-1, low):
            within = (first < end) & (end < last)
            result[within] += sign * self.integral.polynomial(end[within])
        return result

    def quantiles(self, shares: np.ndarray, power: int = 0) -> np.ndarray:
        """Quantiles of the density that is proportional to a^power times the function's size."""
        ends = self.finite_breaks(40 + 6 * power)
        edges = np.linspace(ends[0], ends[-1], _QUANTILE_POINTS)
        middles = (edges[1:] + edges[:-1]) / 2
        mass = np.append(0, np.cumsum(np.abs(self(middles)) * (middles / ends[-1]) ** power))
        return np.interp(shares * mass[-1], mass, edges)


def quadrature(breaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights for the intervals along the last axis."""
    nodes, weights = _legendre()
    half = np.diff(breaks)[..., None] / 2
    shape = (*breaks.shape[:-1], -1)
    points = breaks[..., :-1, None] + half * (1 + nodes)
    return points.reshape(shape), (half * weights).reshape(shape)


@cache
def _legendre() -> tuple[np.ndarray, np.ndarray]:
    return leggauss(_NODES)
