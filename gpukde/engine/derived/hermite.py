"""A polynomial times the Gaussian is a sum of its derivatives, which the lattice route serves."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import starmap
from operator import iadd

import numpy as np
from numpy.polynomial.hermite_e import poly2herme

from gpukde.backends.base import Array
from gpukde.data.sample import Sample
from gpukde.engine.planning.points import gaussian_sums, gaussian_sums_to_own_peaks, sources_for
from gpukde.engine.request import GaussianRequest, Stretch
from gpukde.kernels.factors import Argument, Factor
from gpukde.kernels.gaussian import Monomial, log_peak
from gpukde.kernels.polynomials import Polynomial, times
from gpukde.runtime.settings import FINEST

#: Higher derivatives would need a tolerance that no lattice meets.
_MOST_DEGREE = 6
#: Below this many pairs, adding the kernels one by one is as fast.
LEAST_PAIRS = 1 << 24


def as_gaussian_derivatives(
    sample: Sample,
    whiten: np.ndarray,
    products: Sequence[Sequence[Factor]],
    points: Array,
    spared: Sequence[Stretch] = (),
) -> list[Array] | None:
    """The sums of each product of factors, within the tolerance of its peak, from one request.

    Within a `spared` stretch, a sum that is odd along its axis may be given as 0. Peaks cannot
    then be measured, so the errors are relative to that of the plain Gaussian's sum.

    None if a product is not of that form, a weight is not positive, or nothing would be gained.
    """
    settings = sample.settings
    is_large = settings.route == "auto" and sample.n * len(points) >= LEAST_PAIRS
    if not (is_large or settings.route == "grid") or sample.store.weight_sums.least <= 0:
        return None
    combinations = []
    for factors in products:
        polynomial = _polynomial(factors, sample.d)
        if polynomial is None or max(map(len, polynomial)) > _MOST_DEGREE:
            return None
        combinations.append(_as_derivatives(polynomial))
    orders = sorted({axes for each in combinations for axes in each})
    request = replace(
        GaussianRequest.for_density(sample, whiten).of_peak(orders),
        tolerance=max(settings.rtol / max(map(len, combinations)), FINEST),
        along_whitened_axes=True,
        spared=tuple(spared),
    )
    sums = gaussian_sums if spared else gaussian_sums_to_own_peaks
    values = sums(request, sources_for(sample, points), points, settings.route)
    unit = sample.total * math.exp(-log_peak(whiten))
    uses = Counter(axes for each in combinations for axes in each)

    def term(axes: Monomial, coefficient: float) -> Array:
        column = values[:, orders.index(axes)]
        scaled = column.copy() if uses[axes] > 1 else column
        scaled *= float(unit * coefficient)
        return scaled

    return [reduce(iadd, starmap(term, each.items())) for each in combinations]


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
        piece, *others = profile.pieces
        squared = argument == Argument.SQUARE
        if others or piece.high < math.inf or not (squared or piece.low == -math.inf):
            return None
        rates[list(axes)] += profile.decay if squared else profile.gauss
        inner: Polynomial = {(k,) * (1 + squared): 1.0 for k in axes}
        result = times(result, _composed(piece.coefficients, inner))
    return result if (rates == 0.5).all() else None


def _composed(coefficients: np.ndarray, inner: Polynomial) -> Polynomial:
    """The polynomial with these coefficients, of `inner`, which has no constant term."""
    result: Polynomial = {}
    for coefficient in coefficients[::-1]:
        result = times(result, inner) | ({(): coefficient} if coefficient else {})
    return result
