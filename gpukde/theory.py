"""Normal mixtures, for which the error of a kernel estimate is known exactly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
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
from gpukde.engine import density
from gpukde.engine.pairs import PairSums
from gpukde.estimators.base import Estimator
from gpukde.kernels.forms import Product
from gpukde.kernels.gaussian import log_peak, whitener
from gpukde.kernels.profile import quadrature
from gpukde.kernels.tensors import (
    Tensor,
    laplacian_with_gradient,
    normal_derivatives,
)
from gpukde.runtime.settings import check_choice

#: The kernel of order 2 m is the sum over s < m of (-1/2)^s / s! times phi's 2s-th derivative.
_TERMS = {"gaussian": 1, "gaussian4": 2, "gaussian6": 3, "gaussian8": 4}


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
            result += weight * np.exp(
                log_peak(whiten) - (((points - mean) @ whiten.T) ** 2).sum(1) / 2
            )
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
        sample, H = kde._rows, kde._scale
        if sample.d != self.d:
            raise ValueError(f"the estimate has {sample.d} column(s), and the mixture {self.d}")
        if not kde._is_plain:
            return self._ise_on_grid(kde)
        # The three terms nearly cancel, so each is taken to many digits.
        sample = sample.with_settings(rtol=1e-11, algorithm="auto")
        square = PairSums(sample, 1e-7, searching=False).total(2 * H)
        cross = [
            density.density(sample, H + S, mean[None], log=False)[0]
            for mean, S in zip(self.means, self.covariances, strict=True)
        ]
        return float(square - 2 * self.weights @ cross + self._overlap(0 * H, 0).values[0])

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
        error, matrix = self._error(n, kernel, derivative_order), as_matrix(H, self.d, "H")
        if isinstance(error, _KernelMise):
            roughness = abs(self._overlap(0 * matrix, 2 * error.kernel.order).values[0])
            return error.kernel.amise(math.sqrt(matrix[0, 0]), n, float(roughness))
        m, r = error.terms, derivative_order
        functionals = self._overlap(0 * matrix, 4 * m + 2 * r)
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
        shapes = [within + spread.T * self.weights @ spread, within]
        shapes = [
            in_form(S, form) for S in (shapes[:1] if self.d == 1 else [*shapes, *self.covariances])
        ]
        minima = []
        for shape in shapes:
            # From well above the whole mixture's scale to well below its finest part's.
            finest = min(
                np.linalg.eigvals(np.linalg.solve(shape, S)).real.min() for S in self.covariances
            )
            scales = np.exp(np.arange(3, math.log(finest * n**-0.4) - 2, -0.5))
            values = np.array([np.inf, *(error.value(scale * shape) for scale in scales), np.inf])
            for scale in scales[(values[1:-1] <= values[:-2]) & (values[1:-1] <= values[2:])]:
                H = search.descend(error, Above.at(scale * shape, form), lambda H: False, flat=1e-7)
                minima += [] if H is None else [H]
        return Bandwidth(min(minima, key=error.value), "mise")

    def _ise_on_grid(self, kde: Estimator) -> float:
        if self.d > 2:
            raise ValueError("in over 2 dimensions, ise needs a KDE with the plain Gaussian kernel")
        reach = 6 * np.sqrt(np.einsum("kii->ki", self.covariances))
        ends = np.concatenate([kde._window, self.means - reach, self.means + reach])
        window = np.column_stack([ends.min(axis=0), ends.max(axis=0)])
        axes, values = kde.grid(1 << 14 if self.d == 1 else 512, window)
        errors = inputs.as_numbers(values, "values").ravel() - self.pdf(density.grid_nodes(axes))
        return float((errors**2).sum() * math.prod(axis[1] - axis[0] for axis in axes))

    def _error(self, n: float, kernel: str, r: int) -> "_Mise | _KernelMise":
        allowed = tuple(_TERMS) if r else kernels.names()
        check_choice("kernel", kernel, allowed if self.d == 1 else ("gaussian",))
        check_choice("derivative_order", r, (0, 1, 2, 3, 4))
        if not (isinstance(n, Real) and 1 <= float(n) < math.inf):
            raise ValueError(f"n is {n!r}; give a sample size of at least 1")
        if kernel in _TERMS:
            return _Mise(self, n, _TERMS[kernel], r)
        return _KernelMise(self, n, kernels.get(kernel))

    def _overlap(self, A: np.ndarray, order: int) -> Tensor:
        """The derivatives at 0 of the density of X - X' + N(0, A), for independent X and X'."""
        total = 0.0
        for j, k in combinations_with_replacement(range(len(self.weights)), 2):
            S, u = self.covariances[j] + self.covariances[k], self.means[j] - self.means[k]
            weight = self.weights[j] * self.weights[k] * (1 if j == k else 2)
            total = total + weight * normal_derivatives(A + S, order, u).values
        return Tensor(np.asarray(total), self.d, order)


@dataclass(frozen=True)
class _Mise:
    """V + (1 - 1/n) O(2 H) - 2 O(H) + O(0), where O is the overlap seen through the kernel."""

    mixture: NormalMixture
    n: float
    terms: int
    r: int

    def variance(self, H: np.ndarray) -> float:
        return self._through(H, 2, normal_derivatives, False)[0] / self.n

    def value(self, H: np.ndarray) -> float:
        return self._evaluate(H, False)[0]

    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]:
        return self._evaluate(H, True)

    def _evaluate(self, H: np.ndarray, gradient: bool) -> tuple[float, np.ndarray]:
        overlap = self.mixture._overlap
        parts = [
            (1 / self.n, 2, normal_derivatives),
            (1 - 1 / self.n, 2, overlap),
            (-2, 1, overlap),
            (1, 0, overlap),
        ]
        results = [(weight, *self._through(H, times, of, gradient)) for weight, times, of in parts]
        return sum(w * value for w, value, _ in results), sum(
            (w * slope for w, _, slope in results), 0 * H
        )

    def _through(
        self,
        H: np.ndarray,
        times: int,
        derivatives: Callable[[np.ndarray, int], Tensor],
        gradient: bool,
    ) -> tuple[float, np.ndarray]:
        """(-1)^r Laplacian^r at 0 of a density smoothed so many times, and its derivative in H."""
        kernel = np.polynomial.Polynomial([0.5**s / math.factorial(s) for s in range(self.terms)])
        value, slope = 0.0, np.zeros_like(H)
        # Terms beyond the first exist only for d = 1, where they are powers of -H Laplacian.
        for s, coefficient in enumerate((kernel**times).coef):
            order, factor = 2 * (self.r + s), coefficient * H[0, 0] ** s
            lower = derivatives(times * H, order)
            value += factor * (part := (-1) ** (self.r + s) * lower.traced(self.r + s).values[0])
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
        mixture, scale = self.mixture, math.sqrt(H[0, 0]) / self.kernel.deviation
        gaps = (mixture.means - mixture.means.T).ravel()
        variances = (mixture.covariances[:, 0] + mixture.covariances[:, 0].T).ravel()
        heights = np.outer(mixture.weights, mixture.weights).ravel() / np.sqrt(
            2 * np.pi * variances
        )
        total = self.variance(H) + mixture._overlap(0 * H, 0).values[0]
        twice = Product(self.kernel, 1).twice()[0].profile
        for weight, profile in (1 - 1 / self.n, twice), (-2, self.kernel.profile):
            ends = profile.finite_breaks()
            steps = np.arange(ends[0], ends[-1], 4 * math.sqrt(variances.min()) / scale)
            t, weights = quadrature(np.union1d(ends, steps))
            overlap = np.exp(-((scale * t[:, None] - gaps) ** 2) / (2 * variances)) @ heights
            total += weight * (weights * profile(t)) @ overlap
        return float(total)

    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]:
        return self.value(H), (self.value(1.001 * H) - self.value(0.999 * H)) / (0.002 * H)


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
