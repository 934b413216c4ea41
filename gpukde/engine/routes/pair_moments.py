"""Thousands of moments of the pairs' differences at once, as pilots need in many dimensions.

The sum over pairs of K_ij (x_i - x_j)^a is, by the binomial theorem, made of the sums of
x_i^b K_ij x_j^c with b + c = a. Those are symmetric in b and c, so c need only go to half the
order. One matrix product with those few powers then replaces a pass over the pairs for each a.
"""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, coordinates
from gpukde.data.sources import Sources
from gpukde.engine.rounding import FLOAT64_UNIT
from gpukde.kernels.gaussian import Monomial
from gpukde.kernels.tensors import entries
from gpukde.runtime.progress import Progress

#: A pair's kernel takes as long as tiles take for so many moments, and each power for so many.
_KERNEL_COST = 30
_POWER_COST = 0.1
#: Fewer rows than this have too few pairs to repay their own powers.
_LEAST_ROWS = 300
#: The binomial terms cancel. Each is taken to be rounded by this many units, which is an estimate
#: and not a bound: it passes through some hundreds of additions, whose errors have either sign.
_ROUNDINGS = 64
#: Within this many bandwidths of the centre, products give distances to about 1e-9.
_FARTHEST = 1e3
_FINEST = 1e-7
#: Kernels are held at this exponent, as far smaller ones make slow, subnormal products.
_LEAST_EXPONENT = -300.0
#: Targets and sources in a block of kernels, and rows whose every power is held at once.
_TARGETS = 512
_SOURCES = 512
_POWERED = 128
#: Blocks of targets that are shared among threads at a time.
_AT_ONCE = 32


def suit_products(sources: Sources, monomials: int, order: int, visited_share: float) -> bool:
    """Whether `moment_totals` should be quicker than tiles that visit this share of the pairs."""
    d = sources.d
    if sources.n < _LEAST_ROWS or (order + 1) ** d > np.iinfo(np.int64).max:
        return False
    powers = math.comb(d + order // 2, d)
    return _KERNEL_COST + _POWER_COST * powers < monomials * visited_share / 2


def moment_totals(
    sources: Sources, whiten: np.ndarray, monomials: tuple[Monomial, ...], tolerance: float
) -> np.ndarray | None:
    """The sums of w_i w_j exp2(-|y|^2) times each monomial of y = whiten (x_i - x_j), for i != j.

    The monomials have even orders. None if rounding may exceed this share of the sum of
    w_i w_j exp2(-|y|^2) with i = j too.
    """
    backend = sources.backend
    xp = backend.xp
    n, d = sources.rows.shape
    order = max(map(len, monomials))
    x = coordinates(xp, sources.rows, Frame(sources.centre, whiten))
    if tolerance < _FINEST or not float(xp.abs(x).max()) < _FARTHEST:
        return None
    rows = _Rows(x, sources.weights + xp.zeros(n), order)
    blocks = _slices(n, _TARGETS)
    totals: Array = 0.0
    with Progress("pair sums", n) as progress:
        for some in _slices(len(blocks), _AT_ONCE):
            smoothed = rows.smoothed_powers(backend, blocks[some], progress)
            totals += np.sum(backend.side_by_side(rows.block_totals, smoothed), axis=0)
    sizes = totals[-1]
    if not _ROUNDINGS * FLOAT64_UNIT * sizes <= tolerance * (totals[0] + sources.weight_sum(2)):
        return None
    table = _table(d, order)
    places = table.places(_codes(monomials, order))
    return totals[places] * table.factorials[places]


class _Smoothed(NamedTuple):
    """For the rows i of a block and each c up to half the order, the sum of K_ij w_j x_j^c."""

    block: slice
    sums: Array  # (rows, powers)


class _Rows(NamedTuple):
    x: Array  # (d, n): whitened
    weights: Array  # (n,)
    order: int

    def smoothed_powers(
        self, backend: Backend, blocks: list[slice], progress: Progress
    ) -> list[_Smoothed]:
        xp = backend.xp
        d, n = self.x.shape
        count = math.comb(d + self.order // 2, d)
        smoothed = [_Smoothed(each, xp.zeros((each.stop - each.start, count))) for each in blocks]

        def add(part: slice, powers: Array, own: Backend, to: _Smoothed) -> None:
            to.sums[:] += own.product(self._kernels(own, to.block, part), powers)

        for part in _slices(n, _SOURCES):
            powers = _powers(backend, self.x[:, part], self.weights[part], self.order // 2)
            backend.side_by_side(partial(add, part, xp.concatenate(powers)), smoothed)
            progress.advance((blocks[-1].stop - blocks[0].start) * (part.stop - part.start) / n)
        return smoothed

    def block_totals(self, backend: Backend, smoothed: _Smoothed) -> np.ndarray:
        """A block's part of each moment over its factorial, and then of the terms' sizes."""
        xp = backend.xp
        table = _table(len(self.x), self.order)
        x = self.x[:, smoothed.block]
        weights = self.weights[smoothed.block]
        crossed: list[Array] = [0.0] * len(table.splits)
        for part in _slices(len(weights), _POWERED):
            powers = _powers(backend, x[:, part], weights[part], self.order)
            for k, (high, low) in enumerate(table.splits):
                crossed[k] += backend.product(
                    powers[high], smoothed.sums[part, table.of_order(low)].T
                )
        terms = np.concatenate([backend.to_host(each).ravel() for each in crossed])
        totals = np.bincount(table.sums, terms * table.coefficients, len(table.codes))
        # By convexity and symmetry, this bounds the sum of the sizes of any one moment's terms.
        sizes = (weights * smoothed.sums[:, 0] * (2 * xp.abs(x).max(axis=0)) ** self.order).sum()
        return np.append(totals, float(sizes))

    def _kernels(self, backend: Backend, targets: slice, sources: slice) -> Array:
        """K_ij, with 0 where i = j."""
        xp = backend.xp
        x = self.x[:, targets]
        s = self.x[:, sources]
        # Two more axes make each product the whole exponent.
        left = xp.concatenate([2 * x, -(x**2).sum(axis=0)[None], -xp.ones((1, x.shape[1]))])
        right = xp.concatenate([s, xp.ones((1, s.shape[1])), (s**2).sum(axis=0)[None]])
        kernels = xp.maximum(backend.product(left.T * math.log(2), right.T), _LEAST_EXPONENT)
        xp.exp(kernels, out=kernels)
        own = xp.arange(max(targets.start, sources.start), min(targets.stop, sources.stop))
        kernels[own - targets.start, own - sources.start] = 0
        return kernels


def _slices(n: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def _powers(backend: Backend, x: Array, weights: Array, order: int) -> list[Array]:
    """For each order from 0, the weights times each of its monomials of x: (entries, rows)."""
    d = len(x)
    powers = [weights[None]]
    for j in range(1, order + 1):
        # The entries that start with axis k go on as the last so many of the order below.
        rests = [math.comb(d - k + j - 2, j - 1) for k in range(d)]
        powers.append(backend.xp.concatenate([x[k] * powers[-1][-rests[k] :] for k in range(d)]))
    return powers


def _codes(monomials: tuple[Monomial, ...], order: int) -> np.ndarray:
    """A number for each monomial, such that a product's is the sum of its factors'."""
    return np.array([sum((order + 1) ** axis for axis in each) for each in monomials], np.int64)


class _Table:
    """Every monomial up to an order, lowest order first, and the binomial terms of each."""

    def __init__(self, d: int, order: int) -> None:
        by_order = [entries(d, j) for j in range(order + 1)]
        self._starts = np.cumsum([0, *map(len, by_order)]).tolist()
        self.codes = _codes(sum(by_order, ()), order)
        counts = self.codes[:, None] // (order + 1) ** np.arange(d) % (order + 1)
        self.factorials = np.cumprod([1.0, *range(1, order + 1)])[counts].prod(axis=1)
        #: The orders of b and of c. The terms with the two exchanged are the same.
        self.splits = [
            (whole - low, low) for whole in range(0, order + 1, 2) for low in range(whole // 2 + 1)
        ]
        sums = []
        coefficients = []
        for high, low in self.splits:
            b, c = self.of_order(high), self.of_order(low)
            sums.append(self.places(np.add.outer(self.codes[b], self.codes[c]).ravel()))
            multiple = (-1) ** low * (1 if high == low else 2)
            coefficients.append(multiple / np.outer(self.factorials[b], self.factorials[c]).ravel())
        #: For each term, the place of b + c, and its coefficient over the factorial of that.
        self.sums = np.concatenate(sums)
        self.coefficients = np.concatenate(coefficients)

    def of_order(self, order: int) -> slice:
        return slice(self._starts[order], self._starts[order + 1])

    def places(self, codes: np.ndarray) -> np.ndarray:
        ascending = np.argsort(self.codes)
        return ascending[np.searchsorted(self.codes, codes, sorter=ascending)]


_table = lru_cache(4)(_Table)
