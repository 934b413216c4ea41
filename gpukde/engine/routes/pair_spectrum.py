"""The power spectrum of the rows in a patch, which gives their sums over pairs."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyval

from gpukde.backends.base import Array, Backend, Summand, Tree
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.driver import TileDriver
from gpukde.engine.patch import FINEST_LATTICE, Patch
from gpukde.engine.request import PairRequest
from gpukde.engine.routes.pair_parts import PLAIN, values_and_moments
from gpukde.kernels import gaussian, splines
from gpukde.kernels.gaussian import BASE2, Monomial
from gpukde.kernels.radial import Radial
from gpukde.kernels.tensors import Tensor, entries
from gpukde.runtime.progress import Progress

#: The share of the tolerance for the frequencies that are left out.
_HIGH_FREQUENCY_SHARE = 0.1
#: Beyond so many radians per bandwidth, a kernel's transform is below any tolerance. That holds for
#: its derivatives too.
_HIGHEST_SUMMED = 13.0
#: On a line, NumPy sums up to so many frequencies in less time than a backend takes to start.
_FEW_FREQUENCIES = 1 << 15
#: A wide kernel needs only the low ones, so a spectrum of up to so many is copied to the host.
_MOST_COPIED = 1 << 17
#: The widths of kernels are compared with this allowance for their rounding.
_SAME_WIDTH = 1 + 1e-9


def widest_spacing(order: int, request: PairRequest) -> float | None:
    """The most bandwidths between nodes at which splines of this order serve the request."""
    if request.aliasing < 10 * FINEST_LATTICE:
        return None
    return splines.pair_spacing(order, request.aliasing, len(request.whiten), request.order)


def highest_frequency(request: PairRequest) -> float:
    """The last that matters, in radians per bandwidth."""
    order = request.order + len(request.whiten)
    return gaussian.reach(_HIGH_FREQUENCY_SHARE * request.tolerance, order)


def longest_lag(reach: float, cut: float) -> float:
    """Where a taper may halve the pairs, and yet take no more from a kernel than its cut does.

    The taper's tail times a kernel's is at most a normal tail with the sum of their variances.
    """
    return math.hypot(reach, cut)


class Spectrum:
    """The pairs of the rows in a patch's box.

    By Parseval's theorem their sum is that of g's transform times the power spectrum. That
    is itself a kernel sum, at the origin, with the frequencies for its sources.
    """

    def __init__(
        self, backend: Backend, patch: Patch, spectrum: Array, request: PairRequest
    ) -> None:
        """`spectrum` is the patch's FFT, or the power in it."""
        self.matrix = patch.frame.matrix
        self._order = patch.order
        self._spacing = patch.spacing
        self._reach = 2 * patch.margin  # The lattice is periodic, so its two margins add up.
        self._lag = longest_lag(self._reach, request.cut)
        self._highest = highest_frequency(request) / self._finest_width(request)
        rows, power = backend.power_spectrum(
            spectrum, patch.frequencies, patch.power_factors, self._highest
        )
        self.frequencies = Sources(backend, rows, power)
        self.frequencies.centre = np.zeros(len(self.matrix))
        self._line = None
        if len(self.matrix) == 1 and len(power) <= _MOST_COPIED:
            scale = abs(self.matrix[0, 0])
            self._line = _OnLine(
                scale * backend.to_host(rows)[:, 0], scale * backend.to_host(power)
            )

    def serves(self, request: PairRequest, narrowest: np.ndarray, widest: np.ndarray) -> bool:
        """Whether it is as accurate as the request asks, from one covariance to the other."""
        narrow = self._widths(narrowest)[0] * _SAME_WIDTH
        reach = self._widths(widest)[-1] * request.cut / _SAME_WIDTH
        return (
            narrow >= self._finest_width(request)
            and narrow >= highest_frequency(request) / self._highest
            and reach <= self._reach
            and longest_lag(reach, request.cut) <= self._lag * _SAME_WIDTH
        )

    def _finest_width(self, request: PairRequest) -> float:
        """The narrowest kernel that the lattice resolves, in the patch's coordinates."""
        spacing = widest_spacing(self._order, request)
        return self._spacing / spacing if spacing else math.inf

    def _widths(self, A: np.ndarray) -> np.ndarray:
        """A kernel's principal deviations in the patch's coordinates, ascending."""
        if len(A) == 1:
            return np.sqrt(A[0]) * abs(self.matrix[0, 0])
        return np.sqrt(np.abs(np.linalg.eigvalsh(gaussian.in_coordinates(self.matrix, A))))

    def sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, moments: tuple[Monomial, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._line and self._line.is_quick(A[0, 0] * scales.min()):
            return self._line.sum(g, A, scales, moments)
        d = len(A)
        profile = g.in_frequency()
        root = self._root(A)
        # The patch's axes may be turned, so any entry of the gradient needs every moment.
        summand = Summand(entries(d, 2) if moments else (), profile.table(), tuple(scales))
        totals = self._totals(root * math.sqrt(profile.stretch), summand)
        values, second = values_and_moments(totals, summand, profile, d)
        back = self.matrix.T @ np.linalg.inv(root)
        return values, back @ second @ back.T

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        d = len(A)
        if self._line and self._line.is_quick(A[0, 0]):
            return self._line.derivatives(A, wanted)
        root = self._root(A)
        whiten = gaussian.whitener(A)
        orders = sorted({len(axes) for axes in wanted})
        monomials = tuple(entry for order in orders if order for entry in entries(d, order))
        totals = self._totals(root * BASE2, Summand(monomials, PLAIN))
        moments = dict(
            zip([(), *monomials], totals / math.exp(gaussian.log_peak(whiten)), strict=True)
        )
        turn = np.linalg.solve(whiten.T, self.matrix.T) @ np.linalg.inv(root)
        result: dict[Monomial, float] = {}
        for order in orders:  # Each derivative multiplies the transform by i times a frequency.
            tensor = Tensor(np.array([moments[e] for e in entries(d, order)]), d, order)
            values = tensor.transformed(turn / BASE2).values * (-1) ** (order // 2)
            result.update(zip(entries(d, order), values, strict=True))
        return np.array([result[axes] for axes in wanted])

    def _root(self, A: np.ndarray) -> np.ndarray:
        """Lower-triangular, with root' root = A in the patch's coordinates."""
        flipped = np.linalg.cholesky(gaussian.in_coordinates(self.matrix, A)[::-1, ::-1])
        return np.ascontiguousarray(flipped[::-1, ::-1].T)

    def _totals(self, whiten: np.ndarray, summand: Summand) -> np.ndarray:
        backend = self.frequencies.backend
        tree = self._tree._replace(frame=self._tree.frame._replace(matrix=whiten))
        cut = (_HIGHEST_SUMMED * BASE2) ** 2 / min(summand.rates)
        with Progress("spectrum", 1) as progress:
            totals = TileDriver(backend, tree, summand, progress).at_origin(cut)
        return totals * abs(np.linalg.det(self.matrix))

    @cached_property
    def _tree(self) -> Tree:
        frequencies = self.frequencies
        return tiles.tree_over(frequencies, self.matrix, frequencies.weights, is_ordered=False)


class _OnLine(NamedTuple):
    """A short spectrum of one column, on the host and in the rows' own unit. It is a `Part`."""

    frequencies: np.ndarray  # ascending
    power: np.ndarray

    def is_quick(self, variance: float) -> bool:
        """Whether a kernel with this variance lets few enough of the frequencies through."""
        highest = _HIGHEST_SUMMED / math.sqrt(variance)
        return bool(self.frequencies.searchsorted(highest) <= _FEW_FREQUENCIES)

    def sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, moments: tuple[Monomial, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        profile = g.in_frequency()
        values = np.zeros(len(scales))
        slope = np.zeros((1, 1))
        for k, variance in enumerate(A[0, 0] * scales):
            # A slower decay than the Gaussian's goes on to higher frequencies.
            q, power = self._low(variance, _HIGHEST_SUMMED / math.sqrt(2 * profile.decay))
            e = np.exp(-profile.decay * q)
            terms = power * e
            values[k] = (terms * (polyval(q, profile.polynomial) + profile.square * e)).sum()
            if moments and k == 0:
                factors = polyval(q, profile.slope) - 2 * profile.decay * profile.square * e
                slope[:] = (terms * factors * q).sum() / variance
        return values, slope

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        q, power = self._low(A[0, 0], _HIGHEST_SUMMED)
        terms = math.sqrt(2 * math.pi * A[0, 0]) * power * np.exp(q / -2)
        halves = [len(axes) // 2 for axes in wanted]
        return np.array([(-1) ** half * (terms * q**half).sum() for half in halves])

    def _low(self, variance: float, highest: float) -> tuple[np.ndarray, np.ndarray]:
        """The squared frequencies and their power, up to `highest` radians per bandwidth."""
        width = math.sqrt(variance)
        low = slice(self.frequencies.searchsorted(highest / width, "right"))
        return (width * self.frequencies[low]) ** 2, self.power[low]
