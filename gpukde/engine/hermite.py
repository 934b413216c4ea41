"""A polynomial times the Gaussian is a sum of its derivatives, which the lattice route serves."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.polynomial.hermite_e import poly2herme

from gpukde.data.sample import Sample
from gpukde.engine import density
from gpukde.engine.rounding import check_attainable
from gpukde.kernels.factors import Argument, Factor
from gpukde.kernels.gaussian import Monomial, log_peak
from gpukde.kernels.polynomials import Polynomial as Polynomial
from gpukde.kernels.polynomials import times as times

#: Higher derivatives would need a tolerance that no lattice meets.
_MOST_DEGREE = 6
#: Below this many pairs, adding the kernels one by one is as fast.
LEAST_PAIRS = 1 << 24


def sums(
    sample: Sample, whiten: np.ndarray, products: Sequence[Sequence[Factor]], points: np.ndarray
) -> list[np.ndarray] | None:
    """What `FactorSums.at` gives for each product, within the tolerance of the peak.

    They share one lattice. The result is None if this route cannot serve them.
    """
    settings, weights = sample.settings, sample.weights
    large = settings.route == "auto" and len(sample.rows) * len(points) >= LEAST_PAIRS
    if not (large or settings.route == "grid") or (weights is not None and weights.min() <= 0):
        return None
    combinations = []
    for factors in products:
        polynomial = _polynomial(factors, sample.d)
        if polynomial is None or max(map(len, polynomial)) > _MOST_DEGREE:
            return None
        combinations.append(_as_derivatives(polynomial))
    orders = sorted({axes for each in combinations for axes in each})
    check_attainable(whiten, settings.rtol)
    finer = sample.with_settings(rtol=settings.rtol / max(map(len, combinations)))
    question, sources = density.ask(
        finer, np.eye(sample.d), len(points), tuple(orders), local=False, log=False
    )
    question = replace(question.with_whitener(whiten), along_whitened_axes=True)
    values = density.solve_to_own_peaks(question, sources, points, finer.settings.route)
    found = dict(zip(orders, values.T, strict=True))
    unit, zeros = sample.total * math.exp(-log_peak(whiten)), np.zeros(len(points))
    return [
        sum((unit * c * found[axes] for axes, c in each.items()), zeros) for each in combinations
    ]


def _as_derivatives(polynomial: Polynomial) -> Polynomial:
    """The coefficient of each derivative of the Gaussian, along the whitened axes."""
    combination = defaultdict[Monomial, float](float)
    for monomial, coefficient in polynomial.items():
        term: Polynomial = {(): coefficient}
        for k in set(monomial):
            # He_j(y) phi is (-1)^j times phi's j-th derivative along a whitened axis.
            along: Polynomial = {(k,): -1.0}
            term = times(term, _composed(poly2herme([0] * monomial.count(k) + [1]), along))
        for axes, value in term.items():
            combination[axes] += value
    return {axes: value for axes, value in combination.items() if value}


def _polynomial(factors: Sequence[Factor], d: int) -> Polynomial | None:
    """The p for which the factors are p(y) exp(-|y|^2 / 2), if there is one."""
    result: Polynomial = {(): 1.0}
    rates = np.zeros(d)
    for profile, axes, argument in factors:
        (piece, *others), squared = profile.pieces, argument == Argument.SQUARE
        if others or piece.high < math.inf or not (squared or piece.low == -math.inf):
            return None
        rates[list(axes)] += profile.decay if squared else profile.gauss
        inner: Polynomial = {(k,) * (1 + squared): 1.0 for k in axes}
        result = times(result, _composed(piece.coefficients, inner))
    return result if (rates == 0.5).all() else None


def _composed(coefficients: np.ndarray, inner: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for coefficient in coefficients[::-1]:
        result = times(result, inner) | ({(): coefficient} if coefficient else {})
    return result
