"""The kernels by name, and their constants."""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import Polynomial

from gpukde.kernels.profile import Piece, Profile

#: The deviation times the roughness of Epanechnikov's kernel, which no other of order 2 is below.
_LEAST_PRODUCT = 0.6 / 5**0.5


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel in one dimension, in its standard form: mostly on [-1, 1]. Call it for K(t).

    Attributes
    ----------
    name : str
    order : int
        That of its first moment that is not 0, after the zeroth.
    derivatives : int or inf
        How many continuous derivatives it has.
    roughness : float
        The integral of its square.
    second_moment : float
    efficiency : float
        How many times as many rows as Epanechnikov's it needs, for the same AMISE. NaN unless
        the order is 2.
    deviation : float
        The standard deviation of its family's second-order kernel, which a bandwidth sets.
    """

    name: str
    base: Profile = field(repr=False)  # the second-order kernel, up to a constant
    derivatives: float = 0
    order: int = 2
    symmetric: bool = True

    def __call__(self, t: np.ndarray) -> np.ndarray:
        return self.profile(t)

    @cached_property
    def profile(self) -> Profile:
        if self.order > 2:
            coefficients = self.correction(1)
            return self.base.times(lambda t: Polynomial(coefficients)(t * t))
        mass = self.base.integrate(lambda k, t: k)
        return self.base.scaled(1 / mass)

    def radial_moment(self, power: int) -> float:
        """The integral of base(r) r^power over r > 0."""
        return self.base.integrate(lambda k, t: k * np.abs(t) ** power, power) / 2

    def correction(self, d: int) -> np.ndarray:
        """The polynomial in r^2 giving base(r) the integral 1 and this order in d dimensions."""
        size = max(self.order // 2, 1)
        moments = np.array([self.radial_moment(d - 1 + 2 * j) for j in range(2 * size - 1)])
        matrix = moments[np.add.outer(range(size), range(size))] * sphere_area(d)
        return np.linalg.solve(matrix, np.eye(size)[0])

    def moment(self, power: int) -> float:
        """The integral of t^power K(t)."""
        return 0.0 if 0 < power < self.order else self.profile.integrate(lambda k, t: k * t**power)

    @cached_property
    def roughness(self) -> float:
        return self.profile.integrate(lambda k, t: k * k)

    @cached_property
    def second_moment(self) -> float:
        return self.moment(2)

    @cached_property
    def deviation(self) -> float:
        mass = self.base.integrate(lambda k, t: k)
        mean = self.moment(1)
        variance = self.base.integrate(lambda k, t: k * (t - mean) ** 2) / mass
        return 1.0 if self.base.gauss else math.sqrt(variance)

    @property
    def efficiency(self) -> float:
        return self.deviation * self.roughness / _LEAST_PRODUCT if self.order == 2 else math.nan

    def amise(self, h: float, n: float, roughness: float) -> float:
        """The AMISE at bandwidth h, if the density's `order`-th derivative has this roughness."""
        scale = h / self.deviation
        bias = scale**self.order * self.moment(self.order) / math.factorial(self.order)
        return self.roughness / (n * scale) + bias**2 * roughness


def sphere_area(d: int) -> float:
    """The surface of the unit ball in d dimensions."""
    return 2 * math.pi ** (d / 2) / math.gamma(d / 2)


def _beta(k: int) -> Profile:
    return Profile.of(lambda t: (1 - t * t) ** k, -1, 1)


@cache
def _catalogue() -> dict[str, Kernel]:
    inf = math.inf
    normal = Profile.of(lambda t: 1, -inf, inf, gauss=0.5)
    # Taylor's series of cos(pi t / 2), far enough to be exact in float64.
    cosine = [
        (-1) ** (j // 2) * (math.pi / 2) ** j / math.factorial(j) * (1 - j % 2) for j in range(21)
    ]
    spline = (
        Piece.of(lambda t: 0.75 - t * t, 0, 0.5),
        Piece.of(lambda t: (1.5 - t) ** 2 / 2, 0.5, 1.5),
    )
    skewed = Profile.of(lambda t: (t + 2 / 7) ** 3 * (5 / 7 - t) ** 9, -2 / 7, 5 / 7)
    shifted = Profile.of(lambda t: 1, -1, inf, decay=1, anchor=-1)
    kernels = [
        Kernel("gaussian", normal, derivatives=inf),
        Kernel("uniform", _beta(0)),
        Kernel("triangle", Profile.of(lambda t: 1 - t, 0, 1).two_sided()),
        Kernel("epanechnikov", _beta(1)),
        Kernel("biweight", _beta(2), derivatives=1),
        Kernel("triweight", _beta(3), derivatives=2),
        Kernel("tricube", Profile.of(lambda t: (1 - t**3) ** 3, 0, 1).two_sided(), derivatives=2),
        Kernel("cosine", Profile((Piece(-1, 1, 0, np.array(cosine)),))),
        Kernel("indifferent", Profile(spline).two_sided(), derivatives=1),
        Kernel("double-exponential", Profile.of(lambda t: 1, 0, inf, decay=1).two_sided()),
        Kernel("double-epanechnikov", Profile.of(lambda t: t * (1 - t), 0, 1).two_sided()),
        Kernel("skewed", skewed, derivatives=2, symmetric=False),
        Kernel("shifted-exponential", shifted, symmetric=False),
        Kernel("backward-difference", Profile.of(lambda t: 1, 0, 1), order=1, symmetric=False),
        Kernel("central-difference", Profile.of(lambda t: 1, -0.5, 0.5), symmetric=False),
        *(Kernel(f"polynomial{p}", _beta(1), order=p) for p in (4, 6, 8)),
        *(Kernel(f"gaussian{p}", normal, derivatives=inf, order=p) for p in (4, 6, 8)),
    ]
    return {kernel.name: kernel for kernel in kernels}


def names() -> tuple[str, ...]:
    """Every kernel's name."""
    return tuple(_catalogue())


def get(name: str) -> Kernel:
    """The kernel with this name."""
    if not (isinstance(name, str) and name in _catalogue()):
        raise ValueError(f"kernel is {name!r}; use one of {', '.join(map(repr, names()))}")
    return _catalogue()[name]


def equivalent_bandwidth(h: float, source: str, target: str) -> float:
    """The bandwidth for the kernel `target` that smooths as `h` does for `source`.

    Both are standard deviations, and both kernels must be of order 2. If one of the bandwidths
    minimises its AMISE, so does the other.
    """
    for name in source, target:
        if get(name).order != 2:
            raise ValueError(f"{name!r} is of order {get(name).order}, and only order 2 converts")
    return h * (get(target).efficiency / get(source).efficiency) ** 0.2
