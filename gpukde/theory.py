"""Normal mixtures, for which the error of a kernel estimate is known exactly."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from gpukde import kernels
from gpukde.bandwidth import search
from gpukde.bandwidth.amise import Amise
from gpukde.bandwidth.charts import Above
from gpukde.bandwidth.result import Bandwidth, as_matrix
from gpukde.bandwidth.spread import FORMS, in_form
from gpukde.data import inputs
from gpukde.data.nodes import grid_nodes
from gpukde.engine import KernelSums, PairSums
from gpukde.estimators.base import Estimator
from gpukde.kernels.forms import Product
from gpukde.kernels.gaussian import log_peak, whitener
from gpukde.kernels.profile import quadrature
from gpukde.kernels.tensors import Tensor, laplacian_with_gradient, normal_derivatives
from gpukde.runtime.settings import check_choice

__all__ = ["NormalMixture", "marron_wand"]

#: The kernel of order 2 m is the sum over s < m of (-1/2)^s / s! times phi's 2s-th derivative.
_TERMS = {"gaussian": 1, "gaussian4": 2, "gaussian6": 3, "gaussian8": 4}
#: The three terms of an ISE nearly cancel, so its sums are taken to many digits.
_ISE_RTOL = 1e-11
_ISE_PAIR_TOLERANCE = 1e-7
#: An ISE's grid has so many nodes on each axis, by dimension. It reaches so many standard
#: deviations from each component's mean.
_ISE_NODES = {1: 1 << 14, 2: 512}
_ISE_REACH = 6
#: The MISE is exact, so its minimum is followed until it is this flat.
_FLAT = 1e-7
#: The relative step of a numerical derivative in H.
_STEP = 1e-3

#: From a covariance and an order, the derivatives at 0 of a density smoothed by that normal.
_Derivatives = Callable[[np.ndarray, int], Tensor]


class NormalMixture:
    """A mixture of k normal densities in d dimensions.

    The methods that give errors take `derivative_order`, for the error summed over all
    derivatives of that order, and for d = 1 any `kernel`. Derivatives need one of the Gaussian
    family. Their H is spelled as `KDE`'s bandwidth is, so a number is a standard deviation.

    Parameters
    ----------
    weights : array_like of shape (k,)
    means : array_like of shape (k, d), or (k,) if d = 1
    covariances : array_like of shape (k, d, d), or (k,) variances if d = 1
    """

    def __init__(self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> None:
        self.means = inputs.as_rows(means).astype(np.float64)
        k, self.d = self.means.shape
        inputs.finite_rows(self.means, "means", "raise")
        self.weights = inputs.as_weights(weights, "weights", k, "raise")
        self.weights /= self.weights.sum()
        given = inputs.as_numbers(covariances, "covariances")
        if given.shape != (k, self.d, self.d) and not (self.d == 1 and given.shape == (k,)):
            raise ValueError(
                f"covariances has shape {given.shape}; it must be {(k, self.d, self.d)}"
            )
        matrices = given.reshape(k, self.d, self.d)
        self.covariances = np.array(
            [as_matrix(S, self.d, f"covariances[{i}]") for i, S in enumerate(matrices)]
        )

    def pdf(self, P: ArrayLike) -> np.ndarray:
        """The density, shape (m,), at points P of shape (m, d)."""
        points = inputs.points_for(P, inputs.Columns(self.d, None))
        result = np.zeros(len(points))
        for weight, mean, S in zip(self.weights, self.means, self.covariances, strict=True):
            whiten = whitener(S)
            squared_distances = (((points - mean) @ whiten.T) ** 2).sum(axis=1)
            result += weight * np.exp(log_peak(whiten) - squared_distances / 2)
        return result

    def sample(self, n: int, seed: int | np.random.Generator | None = None) -> np.ndarray:
        """Independent draws, shape (n, d)."""
        random = np.random.default_rng(seed)
        component = random.choice(len(self.weights), n, p=self.weights)
        rows = random.normal(size=(n, self.d))
        for k, (mean, S) in enumerate(zip(self.means, self.covariances, strict=True)):
            rows[component == k] = mean + rows[component == k] @ np.linalg.cholesky(S).T
        return rows

    def ise(self, kde: Estimator) -> float:
        """The integrated squared difference between a fitted estimate and this density.

        It is exact for a plain Gaussian `KDE`. Others are integrated on a grid, for d <= 2.
        """
        sample = kde.estimate_.centres
        H = kde.estimate_.H
        if sample.d != self.d:
            raise ValueError(f"the estimate has {sample.d} column(s), and the mixture {self.d}")
        if not kde.estimate_.is_plain:
            return self._ise_on_grid(kde)
        sample = sample.with_settings(rtol=_ISE_RTOL, algorithm="auto")
        square = PairSums(sample, _ISE_PAIR_TOLERANCE, searching=False).total(2 * H)
        cross = [
            KernelSums(sample, H + S).at(mean[None])[0]
            for mean, S in zip(self.means, self.covariances, strict=True)
        ]
        return float(square - 2 * self.weights @ cross + _overlap(self, 0 * H, 0).values[0])

    def mise(
        self,
        H: ArrayLike | Bandwidth,
        n: float,
        *,
        kernel: str = "gaussian",
        derivative_order: int = 0,
    ) -> float:
        """The exact mean of `ise` over samples of n rows."""
        return self._error(n, kernel, derivative_order).value(as_matrix(H, self.d, "H"))

    def amise(
        self,
        H: ArrayLike | Bandwidth,
        n: float,
        *,
        kernel: str = "gaussian",
        derivative_order: int = 0,
    ) -> float:
        """The leading terms of `mise` as H shrinks and n grows."""
        error = self._error(n, kernel, derivative_order)
        matrix = as_matrix(H, self.d, "H")
        if isinstance(error, _KernelMise):
            roughness = abs(_overlap(self, 0 * matrix, 2 * error.kernel.order).values[0])
            return error.kernel.amise(math.sqrt(matrix[0, 0]), n, float(roughness))
        m = error.terms
        functionals = _overlap(self, 0 * matrix, 4 * m + 2 * derivative_order)
        if m == 1:
            return Amise.of(functionals, n).with_gradient(matrix)[0]
        bias = (matrix[0, 0] / 2) ** m / math.factorial(m)
        return error.variance(matrix) + float(bias**2 * abs(functionals.values[0]))

    def optimal_bandwidth(
        self, n: float, *, kernel: str = "gaussian", derivative_order: int = 0, form: str = "full"
    ) -> Bandwidth:
        """The bandwidth of this form with the least `mise`. Of several minima it is the lowest."""
        check_choice("form", form, FORMS)
        error = self._error(n, kernel, derivative_order)
        spread = self.means - self.weights @ self.means
        within = np.einsum("k,kij->ij", self.weights, self.covariances)
        # Each shape that the best kernel might have is searched at every scale.
        shapes = [within + spread.T * self.weights @ spread]
        if self.d > 1:
            shapes += [within, *self.covariances]
        minima = []
        for shape in (in_form(S, form) for S in shapes):
            # From well above the whole mixture's scale to well below its finest part's.
            finest = min(
                np.linalg.eigvals(np.linalg.solve(shape, S)).real.min() for S in self.covariances
            )
            scales = np.exp(np.arange(3, math.log(finest * n**-0.4) - 2, -0.5))
            values = np.array([np.inf, *(error.value(scale * shape) for scale in scales), np.inf])
            for scale in scales[(values[1:-1] <= values[:-2]) & (values[1:-1] <= values[2:])]:
                H = search.descend(
                    error, Above.at(scale * shape, form), lambda H: False, flat=_FLAT
                )
                minima += [] if H is None else [H]
        return Bandwidth(min(minima, key=error.value), "mise")

    def _ise_on_grid(self, kde: Estimator) -> float:
        if self.d > 2:
            raise ValueError("in over 2 dimensions, ise needs a KDE with the plain Gaussian kernel")
        reach = _ISE_REACH * np.sqrt(np.einsum("kii->ki", self.covariances))
        ends = np.concatenate([kde.estimate_.window, self.means - reach, self.means + reach])
        window = np.column_stack([ends.min(axis=0), ends.max(axis=0)])
        axes, values = kde.grid(_ISE_NODES[self.d], window)
        errors = inputs.as_numbers(values, "values").ravel() - self.pdf(grid_nodes(axes))
        return float((errors**2).sum() * math.prod(axis[1] - axis[0] for axis in axes))

    def _error(self, n: float, kernel: str, r: int) -> _Mise | _KernelMise:
        allowed = tuple(_TERMS) if r else kernels.names()
        check_choice("kernel", kernel, allowed if self.d == 1 else ("gaussian",))
        check_choice("derivative_order", r, (0, 1, 2, 3, 4))
        if not (isinstance(n, Real) and 1 <= float(n) < math.inf):
            raise ValueError(f"n is {n!r}; give a sample size of at least 1")
        if kernel in _TERMS:
            return _Mise(self, n, _TERMS[kernel], r)
        return _KernelMise(self, n, kernels.get(kernel))


def _overlap(mixture: NormalMixture, A: np.ndarray, order: int) -> Tensor:
    """The derivatives at 0 of the density of X - X' + N(0, A), for independent draws X and X'."""
    total = 0.0
    for j, k in combinations_with_replacement(range(len(mixture.weights)), 2):
        S = A + mixture.covariances[j] + mixture.covariances[k]
        gap = mixture.means[j] - mixture.means[k]
        weight = mixture.weights[j] * mixture.weights[k] * (1 if j == k else 2)
        total = total + weight * normal_derivatives(S, order, gap).values
    return Tensor(np.asarray(total), mixture.d, order)


@dataclass(frozen=True)
class _Mise:
    """The MISE of derivatives of order r, for a Gaussian kernel with so many `_TERMS`.

    It is V + (1 - 1/n) O(2 H) - 2 O(H) + O(0), where V is the variance term and O(k H) is the
    `_overlap` smoothed k times by the kernel.
    """

    mixture: NormalMixture
    n: float
    terms: int
    r: int

    def variance(self, H: np.ndarray) -> float:
        return self._smoothed(H, 2, normal_derivatives, gradient=False)[0] / self.n

    def value(self, H: np.ndarray) -> float:
        return self._evaluate(H, gradient=False)[0]

    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]:
        return self._evaluate(H, gradient=True)

    def _evaluate(self, H: np.ndarray, gradient: bool) -> tuple[float, np.ndarray]:
        overlap: _Derivatives = partial(_overlap, self.mixture)
        parts = [
            (1 / self.n, 2, normal_derivatives),
            (1 - 1 / self.n, 2, overlap),
            (-2, 1, overlap),
            (1, 0, overlap),
        ]
        value = 0.0
        slope = np.zeros_like(H)
        for weight, times, derivatives in parts:
            part_value, part_slope = self._smoothed(H, times, derivatives, gradient)
            value += weight * part_value
            slope += weight * part_slope
        return value, slope

    def _smoothed(
        self,
        H: np.ndarray,
        times: int,
        derivatives: _Derivatives,
        gradient: bool,
    ) -> tuple[float, np.ndarray]:
        """(-1)^r Laplacian^r at 0 of a density smoothed so many times, and its derivative in H."""
        kernel = np.polynomial.Polynomial([0.5**s / math.factorial(s) for s in range(self.terms)])
        value = 0.0
        slope = np.zeros_like(H)
        # Terms beyond the first exist only for d = 1, where they are powers of -H Laplacian.
        for s, coefficient in enumerate((kernel**times).coef):
            order = 2 * (self.r + s)
            factor = coefficient * H[0, 0] ** s
            lower = derivatives(times * H, order)
            part = (-1) ** (self.r + s) * lower.traced(self.r + s).values[0]
            value += factor * part
            if gradient:
                change = laplacian_with_gradient(lower, derivatives(times * H, order + 2))[1]
                slope += factor * (times * change + s * part / H[0, 0])
        return float(value), slope


@dataclass(frozen=True)
class _KernelMise:
    """The same for any kernel in one dimension, by quadrature."""

    mixture: NormalMixture
    n: float
    kernel: kernels.Kernel

    def variance(self, H: np.ndarray) -> float:
        return self.kernel.roughness * self.kernel.deviation / (self.n * math.sqrt(H[0, 0]))

    def value(self, H: np.ndarray) -> float:
        mixture = self.mixture
        scale = math.sqrt(H[0, 0]) / self.kernel.deviation
        gaps = (mixture.means - mixture.means.T).ravel()
        variances = (mixture.covariances[:, 0] + mixture.covariances[:, 0].T).ravel()
        products = np.outer(mixture.weights, mixture.weights).ravel()
        heights = products / np.sqrt(2 * np.pi * variances)
        total = self.variance(H) + _overlap(mixture, 0 * H, 0).values[0]
        twice = Product(self.kernel, 1).twice()[0].profile
        for weight, profile in (1 - 1 / self.n, twice), (-2, self.kernel.profile):
            ends = profile.finite_breaks()
            steps = np.arange(ends[0], ends[-1], 4 * math.sqrt(variances.min()) / scale)
            t, weights = quadrature(np.union1d(ends, steps))
            overlap = np.exp(-((scale * t[:, None] - gaps) ** 2) / (2 * variances)) @ heights
            total += weight * (weights * profile(t)) @ overlap
        return float(total)

    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]:
        rise = self.value((1 + _STEP) * H) - self.value((1 - _STEP) * H)
        return self.value(H), rise / (2 * _STEP * H)


def marron_wand(k: int) -> NormalMixture:
    """Test density k, from 1 to 15, of Marron and Wand (1992)."""
    check_choice("k", k, tuple(range(1, 16)))
    two = [(-1, 2 / 3), (1, 2 / 3)]
    # Each part is (weight, mean, standard deviation).
    parts: list[list[tuple[float, ...]]] = [
        [(1, 0, 1)],
        [(1 / 5, 0, 1), (1 / 5, 1 / 2, 2 / 3), (3 / 5, 13 / 12, 5 / 9)],
        [(1 / 8, 3 * ((2 / 3) ** j - 1), (2 / 3) ** j) for j in range(8)],
        [(2 / 3, 0, 1), (1 / 3, 0, 1 / 10)],
        [(1 / 10, 0, 1), (9 / 10, 0, 1 / 10)],
        [(1 / 2, *part) for part in two],
        [(1 / 2, -3 / 2, 1 / 2), (1 / 2, 3 / 2, 1 / 2)],
        [(3 / 4, 0, 1), (1 / 4, 3 / 2, 1 / 3)],
        [(9 / 20, -6 / 5, 3 / 5), (9 / 20, 6 / 5, 3 / 5), (1 / 10, 0, 1 / 4)],
        [(1 / 2, 0, 1), *((1 / 10, j / 2 - 1, 1 / 10) for j in range(5))],
        [*((49 / 100, *part) for part in two), *((1 / 350, j / 2, 1 / 100) for j in range(-3, 4))],
        [(1 / 2, 0, 1), *((2.0 ** (1 - j) / 31, j + 1 / 2, 2.0**-j / 10) for j in range(-2, 3))],
        [
            *((46 / 100, *part) for part in two),
            *((1 / 300, -j / 2, 1 / 100) for j in (1, 2, 3)),
            *((7 / 300, j / 2, 7 / 100) for j in (1, 2, 3)),
        ],
        [(2 ** (5 - j) / 63, (65 - 96 / 2**j) / 21, 32 / 63 / 2**j) for j in range(6)],
        [
            *((2 / 7, (12 * j - 15) / 7, 2 / 7) for j in range(3)),
            *((1 / 21, 2 * j / 7, 1 / 21) for j in (8, 9, 10)),
        ],
    ]
    weights, means, deviations = np.array(parts[k - 1]).T
    return NormalMixture(weights, means, deviations**2)
