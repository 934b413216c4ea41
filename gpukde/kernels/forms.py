"""Kernels in several dimensions: a product of one for each axis, or one function of the radius.

Both are in standard form, as in `catalogue`, and have the same methods. `deviation` is the standard
deviation along an axis, and `roughness` the integral of the square.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.kernels.catalogue import Kernel, sphere_area
from gpukde.kernels.factors import Argument, Factor
from gpukde.kernels.gaussian import Monomial, over_axis, times_axis
from gpukde.kernels.profile import Piece, Profile, quadrature

#: A marginal's integrand bends sharply near 0, so its range is cut at these shares of itself.
_PANELS = np.append(0, 4.0 ** np.arange(-10, 1))
#: In more dimensions than this, the powers in a spherical kernel's constants overflow.
MAX_SPHERICAL = 100


@dataclass(frozen=True)
class Product:
    """K(t_1) ... K(t_d), in standard form."""

    kernel: Kernel
    d: int

    @property
    def deviation(self) -> float:
        return self.kernel.deviation

    @property
    def roughness(self) -> float:
        return self.kernel.roughness**self.d

    def normal_bias(self) -> float:
        """The integrated squared bias for standard normal data, over h^(2 order)."""
        p = self.kernel.order
        d = self.d
        # Each is the mean of a power of a frequency, whose density is exp(-w^2) / sqrt(pi).
        same = _normal_moment(2 * p, 0.5)
        mixed = _normal_moment(p, 0.5) ** 2
        squared = (d * same + d * (d - 1) * mixed) * (4 * math.pi) ** (-d / 2)
        return (self.kernel.moment(p) / math.factorial(p)) ** 2 * squared

    def factors(self, axes: tuple[int, ...], order: Monomial = ()) -> list[list[Factor]]:
        """Products whose sum is the kernel on these axes, or its derivative along `order`."""
        profiles = dict.fromkeys(axes, self.kernel.profile)
        for k in order:
            profiles[k] = profiles[k].derivative()
        return [[Factor(profile, (k,)) for k, profile in profiles.items()]]

    def twice(self) -> list[Factor]:
        """The kernel correlated with itself."""
        return [Factor(_correlated(self.kernel.profile), (k,)) for k in range(self.d)]

    @property
    def uniforms(self) -> int:
        """How many uniform numbers `draw` takes for a point."""
        return self.d

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """Points, (m, d), from uniform numbers, (m, uniforms)."""
        return self.kernel.profile.quantiles(uniform)


@dataclass(frozen=True)
class Spherical:
    """k(|t|), in standard form. With `hidden` axes, it is a marginal of that in d + hidden."""

    kernel: Kernel
    d: int
    hidden: int = 0

    @cached_property
    def profile(self) -> Profile:
        """As a function of the radius."""
        if self.hidden:
            return _marginal(self._whole.profile, self.hidden)
        base = self.kernel.base
        coefficients = self.kernel.correction(self.d)
        pieces = tuple(
            piece._replace(low=max(piece.low, 0)) for piece in base.pieces if piece.high > 0
        )
        return replace(base, pieces=pieces).times(lambda r: Polynomial(coefficients)(r * r))

    @property
    def is_even(self) -> bool:
        """Whether it is smooth in r^2, as the kernels with a single piece are."""
        return len(self.kernel.base.pieces) == 1 and not self.hidden

    @cached_property
    def deviation(self) -> float:
        d = self.d + self.hidden
        moment = self.kernel.radial_moment
        return 1.0 if self.kernel.base.gauss else math.sqrt(moment(d + 1) / moment(d - 1) / d)

    def _over_space(self, power: int, of_kernel: int) -> float:
        """The integral over all of space of r^power k(r)^of_kernel."""
        power += self.d - 1
        integral = self.profile.integrate(lambda k, r: k**of_kernel * r**power, power)
        return sphere_area(self.d) * integral

    @cached_property
    def roughness(self) -> float:
        return self._over_space(0, 2)

    def normal_bias(self) -> float:
        """The integrated squared bias for standard normal data, over h^(2 order)."""
        p = self.kernel.order
        d = self.d
        along_one = self._over_space(p, 1) * _normal_moment(p, 1) / math.prod(range(d, d + p, 2))
        squared = math.prod(range(d, d + 2 * p, 2)) / 2**p * (4 * math.pi) ** (-d / 2)
        return (along_one / math.factorial(p)) ** 2 * squared

    def factors(self, axes: tuple[int, ...], order: Monomial = ()) -> list[list[Factor]]:
        """Products whose sum is the kernel on these axes, or its derivative along `order`."""
        if not self.is_even:
            if order:
                raise ValueError(
                    f"derivatives of {self.kernel.name!r} in several dimensions need product=True"
                )
            return [[Factor(self.profile, axes, Argument.LENGTH)]]
        (piece,) = self.profile.pieces
        in_square = Piece(0, piece.high**2, 0, piece.coefficients[::2])
        profiles = [Profile((in_square,), decay=self.profile.gauss)]
        # A term is a derivative of k in r^2, times a monomial.
        terms: Counter[tuple[int, Monomial]] = Counter({(0, ()): 1})
        for k in order:
            profiles.append(profiles[-1].derivative())
            before = terms
            terms = Counter()
            for (j, monomial), count in before.items():
                terms[j + 1, times_axis(monomial, k)] += 2 * count
                if k in monomial:
                    terms[j, over_axis(monomial, k)] += count * monomial.count(k)
        line = Profile.of(lambda t: t, -math.inf, math.inf)
        return [
            [
                Factor(profiles[j].scaled(count), axes, Argument.SQUARE),
                *(Factor(line, (k,)) for k in monomial),
            ]
            for (j, monomial), count in terms.items()
        ]

    def twice(self) -> list[Factor]:
        """The kernel convolved with itself, if it is even."""
        k = self.profile
        radius = k.reach(20)  # Beyond it, the kernel is under a millionth.
        unit, weights = quadrature(np.linspace(0, 1, 3))

        def overlap(distance: np.ndarray) -> np.ndarray:
            # Half of the lens in which two balls meet, by its axis z and the distance s from it.
            distance = distance[:, None, None]
            widest = np.arccos(distance / (2 * radius))
            z, rim = (radius * f(widest * unit[:, None]) for f in (np.cos, np.sin))
            s = rim * unit
            values = k(np.hypot(z, s)) * k(np.hypot(z - distance, s)) * s ** (self.d - 2)
            return 2 * sphere_area(self.d - 1) * (values * rim**2 * widest) @ weights @ weights

        profile = Profile.fitted(overlap, [0, 2 * radius], 1e-10 * self.roughness)
        return [Factor(profile, tuple(range(self.d)), Argument.LENGTH)]

    @property
    def uniforms(self) -> int:
        return self.d + self.hidden + 1

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """Points, (m, d), from uniform numbers, (m, uniforms)."""
        from scipy.special import ndtri

        normal = ndtri(np.clip(uniform[:, 1:], 1e-300, None))
        lengths = self._radii(uniform) / np.linalg.norm(normal, axis=1)
        return normal[:, : self.d] * lengths[:, None]

    def signs(self, uniform: np.ndarray) -> np.ndarray:
        """The kernel's sign at each of those points, which follow its size."""
        return np.sign(self._whole.profile(self._radii(uniform)))

    @cached_property
    def _whole(self) -> "Spherical":
        return Spherical(self.kernel, self.d + self.hidden)

    def _radii(self, uniform: np.ndarray) -> np.ndarray:
        return self._whole.profile.quantiles(uniform[:, 0], self._whole.d - 1)


Form = Product | Spherical


@cache
def form_of(kernel: Kernel, d: int, product: bool, hidden: int = 0) -> Form:
    """The kernel in d dimensions. One that is not symmetric can only be a product."""
    if product or not kernel.symmetric or d == 0:
        return Product(kernel, d)
    if kernel.base.gauss:
        hidden = 0  # A marginal of a Gaussian kernel, of any order, is the same kernel.
    if d + hidden == 1 or kernel.name == "gaussian":
        return Product(kernel, d)
    if d + hidden > MAX_SPHERICAL:
        raise ValueError(
            f"the spherical {kernel.name} kernel takes up to {MAX_SPHERICAL} columns, not "
            f"{d + hidden}; use the Gaussian kernel, or a product"
        )
    return Spherical(kernel, d, hidden)


def needs_diagonal(kernel: Kernel, product: bool) -> bool:
    """With a full matrix, a product would depend on which of its square roots was taken."""
    return (product or not kernel.symmetric) and kernel.name != "gaussian"


def _normal_moment(power: int, variance: float) -> float:
    return 0.0 if power % 2 else math.prod(range(1, power, 2)) * variance ** (power // 2)


@cache
def _correlated(profile: Profile) -> Profile:
    """The integral over t of profile(t) profile(t - u), as a function of u."""
    ends = profile.finite_breaks(40)

    def overlap(u: np.ndarray) -> np.ndarray:
        t, weights = quadrature(np.sort(np.hstack([ends + 0 * u[:, None], ends + u[:, None]])))
        return (weights * profile(t) * profile(t - u[:, None])).sum(axis=1)

    breaks = np.unique(np.abs(ends - ends[:, None]).round(12))
    return Profile.fitted(
        overlap, [0, breaks[-1]] if profile.decays else breaks.tolist(), 1e-12
    ).two_sided()


def _marginal(profile: Profile, hidden: int) -> Profile:
    """A radial function, integrated over `hidden` further axes."""

    def integral(r: np.ndarray) -> np.ndarray:
        """Without the exponential's value at r, which stays a factor."""
        r = r[:, None]
        beyond = (
            np.linspace(0, 60 + 3 * hidden, 8) if profile.decays else np.array(profile.breaks) - r
        )
        ends = np.sqrt(np.maximum(beyond, 0) * (beyond + 2 * r))
        u, weights = quadrature(np.sort(np.hstack([ends, ends[:, -1:] * _PANELS])))
        length = np.hypot(r, u)
        values = profile.polynomial(length) * np.exp(-profile.decay * u * u / (length + r))
        return sphere_area(hidden) * (weights * values * u ** (hidden - 1)).sum(axis=1)

    breaks = [0, *4.0 ** np.arange(20)] if profile.decays else profile.breaks
    scale = float(integral(np.array([0.5]))[0])
    fitted = Profile.fitted(lambda r: integral(r) / scale, breaks, 1e-12)
    return replace(fitted, decay=profile.decay).scaled(scale)
