"""Each kernel, boundary and estimator from its definition, with nothing shared with the library."""

import math
from functools import cache

import numpy as np
from scipy.integrate import quad

from tests import oracle


def phi(t):
    return np.exp(-t * t / 2) / math.sqrt(2 * math.pi)


def on(low, high, formula):
    return lambda t: np.where((t >= low) & (t < high), formula(np.clip(t, low, high)), 0.0)


KERNELS = {
    "gaussian": phi,
    "uniform": on(-1, 1, lambda t: 0.5),
    "triangle": on(-1, 1, lambda t: 1 - abs(t)),
    "epanechnikov": on(-1, 1, lambda t: 3 / 4 * (1 - t**2)),
    "biweight": on(-1, 1, lambda t: 15 / 16 * (1 - t**2) ** 2),
    "triweight": on(-1, 1, lambda t: 35 / 32 * (1 - t**2) ** 3),
    "tricube": on(-1, 1, lambda t: 70 / 81 * (1 - abs(t) ** 3) ** 3),
    "cosine": on(-1, 1, lambda t: np.pi / 4 * np.cos(np.pi * t / 2)),
    "indifferent": on(
        -1.5, 1.5, lambda t: np.where(abs(t) < 0.5, 0.75 - t * t, (1.5 - abs(t)) ** 2 / 2)
    ),
    "double-exponential": lambda t: np.exp(-abs(t)) / 2,
    "double-epanechnikov": on(-1, 1, lambda t: 3 * abs(t) * (1 - abs(t))),
    "skewed": on(-2 / 7, 5 / 7, lambda t: 2860 * (t + 2 / 7) ** 3 * (5 / 7 - t) ** 9),
    "shifted-exponential": on(-1, np.inf, lambda t: np.exp(-t - 1)),
    "backward-difference": on(0, 1, lambda t: 1),
    "central-difference": on(-0.5, 0.5, lambda t: 1),
    "polynomial4": on(-1, 1, lambda t: 15 / 32 * (1 - t**2) * (3 - 7 * t**2)),
    "polynomial6": on(-1, 1, lambda t: 105 / 256 * (1 - t**2) * (5 - 30 * t**2 + 33 * t**4)),
    "polynomial8": on(
        -1, 1, lambda t: 315 / 4096 * (1 - t**2) * (35 - 385 * t**2 + 1001 * t**4 - 715 * t**6)
    ),
    "gaussian4": lambda t: (3 - t**2) * phi(t) / 2,
    "gaussian6": lambda t: (15 - 10 * t**2 + t**4) * phi(t) / 8,
    "gaussian8": lambda t: (105 - 105 * t**2 + 21 * t**4 - t**6) * phi(t) / 48,
}
ASYMMETRIC = ["skewed", "shifted-exponential", "backward-difference", "central-difference"]
HIGHER = [name for name in KERNELS if name[-1].isdigit()]
_BREAKS = [-1.5, -1, -0.5, -2 / 7, 0, 0.5, 5 / 7, 1, 1.5, -8, 8]


def integral(function, low=-80, high=80):
    points = [p for p in _BREAKS if low < p < high]
    return quad(function, low, high, points=points or None, epsabs=1e-13, epsrel=1e-12, limit=200)[
        0
    ]


def family(name):
    return KERNELS[{"polynomial": "epanechnikov"}.get(name.rstrip("468"), name.rstrip("468"))]


@cache
def deviation(name):
    mean = integral(lambda t: t * family(name)(t))
    return math.sqrt(integral(lambda t: (t - mean) ** 2 * family(name)(t)))


@cache
def spherical(name, d):
    """The kernel as a function of the radius, and the deviation of one coordinate."""
    k, size = family(name), int(name[-1]) // 2 if name in HIGHER else 1
    moments = [integral(lambda r, j=j: k(r) * r ** (d - 1 + 2 * j), 0) for j in range(2 * size)]
    matrix = [[moments[i + j] for j in range(size)] for i in range(size)]
    c = np.linalg.solve(matrix, np.eye(size)[0]) * math.gamma(d / 2) / (2 * math.pi ** (d / 2))
    return lambda r: k(r) * np.polyval(c[::-1], r * r), math.sqrt(moments[1] / moments[0] / d)


def pdf(name, product, X, H, P, weights=None):
    u, d = P[:, None] - X, X.shape[1]
    if product or d == 1 or name in ASYMMETRIC:
        widths = np.sqrt(np.diag(H)) / deviation(name)
        return (KERNELS[name](u / widths) / widths).prod(axis=2) @ oracle.shares(X, weights)
    k, sigma = spherical(name, d)
    values = k(sigma * np.sqrt(oracle.squared_distances(u, H))) * sigma**d / np.linalg.det(H) ** 0.5
    return values @ oracle.shares(X, weights)


def scott(kind, c, t):
    if kind.startswith("floating"):
        value = 3 / 4 * ((c + 1) - 5 / 4 * (1 + 2 * c) * (t - c) ** 2) * (t - c - 2) ** 2
    else:
        value = (
            15 / 16 * (t - c) ** 2 * (2 + c - t) ** 2 * (7 * c * c + 14 * c + 8 - 7 * (c + 1) * t)
        )
    return np.where((t >= c - 1e-12) & (t <= c + 2), value, 0)


def along_axis(name, ends, kinds, h, x, X):
    """The kernel, (len(x), len(X)), on an axis with bounds `ends` and a boundary for each."""
    (a, b), length = ends, ends[1] - ends[0]
    if any(kind.startswith(("floating", "zero")) for kind in kinds):
        name = "biweight"
    K, h = KERNELS[name], h / deviation(name)
    if kinds == ("periodic", "periodic"):
        images = [X + k * length for k in range(-30, 31)]
    elif kinds == ("reflect", "reflect"):
        images = [each + 2 * k * length for k in range(-30, 31) for each in (X, 2 * a - X)]
    else:
        images = [X] + [
            2 * end - X for end, kind in zip(ends, kinds, strict=True) if kind == "reflect"
        ]
    result = np.zeros((len(x), len(X)))
    for i, point in enumerate(x):
        for image in images if a <= point <= b or "periodic" in kinds else []:
            t = (point - image) / h
            values = K(t)
            for end, sign, kind in zip(ends, (1, -1), kinds, strict=True):
                if kind in ("zero", "floating-by-row"):
                    c = sign * (end - image) / h
                    values = np.where(c > -1, scott(kind, c, sign * t), values)
            if "linear" in kinds and not (kinds[1] == "zero" and point > a + h):
                low, high = (
                    {"linear": end, "reflect": 2 * end - other}.get(kind, sign * np.inf)
                    for end, other, sign, kind in zip(ends, ends[::-1], (-1, 1), kinds, strict=True)
                )
                cut = max((point - high) / h, -80), min((point - low) / h, 80)
                m0, m1, m2 = (integral(lambda s, j=j: s**j * K(s), *cut) for j in range(3))
                values = (m2 - m1 * t) * K(t) / (m0 * m2 - m1**2)
            for end, sign, kind in zip(ends, (1, -1), kinds, strict=True):
                if kind in ("floating", "zero-by-point") and (c := sign * (end - point) / h) > -1:
                    values = scott(kind, c, -sign * t)
            result[i] += values / h
    return result


def logs_with_scales(X, H, P, row_scales, point_scales, weights=None):
    from scipy.special import logsumexp

    scales = np.outer(point_scales, row_scales)
    logs = -oracle.squared_distances(P[:, None] - X, H) / (2 * scales**2) - X.shape[1] * np.log(
        scales
    )
    return logsumexp(logs, axis=1, b=oracle.shares(X, weights)) + oracle.log_phi(0 * X[0], H)


def spherical_cdf(name, H, u, panels=40):
    """A spherical kernel's mass below the point u, by integrating over one axis after another."""
    d, root = len(u), np.linalg.cholesky(H)
    k, sigma = spherical(name, d)
    has_tails = name.startswith("gaussian") or name == "double-exponential"
    radius = 1.5 if name == "indifferent" else 1
    nodes, weights = np.polynomial.legendre.leggauss(4)
    unit = ((np.arange(panels)[:, None] + (1 + nodes) / 2) / panels).ravel()
    unit_weights = np.tile(weights / 2 / panels, panels)
    z, mass = np.zeros((1, 0)), np.ones(1)
    for j in range(d):
        end = (sigma * u[j] - z @ root[j, :j])[:, None] / root[j, j]
        if has_tails:  # The nodes crowd at the centre.
            span = np.arcsinh(4 * np.clip(end, -30, 30)) + np.arcsinh(120)
            s = span * unit - np.arcsinh(120)
            along, slope = np.sinh(s) / 4, np.cosh(s) / 4
        else:  # They crowd at the rim.
            rim = np.sqrt(np.maximum(radius**2 - (z * z).sum(axis=1), 1e-300))[:, None]
            span = np.arcsin(np.clip(end / rim, -1, 1)) + np.pi / 2
            along, slope = -rim * np.cos(span * unit), rim * np.sin(span * unit)
        mass = (mass[:, None] * span * unit_weights * slope).ravel()
        z = np.c_[np.repeat(z, len(unit), axis=0), along.ravel()]
    return mass @ k(np.linalg.norm(z, axis=1))


def block_masses(pdf, X, side, span, count):
    """Two-point Gauss rules, with an even `count` of nodes a side, on cubes up to `span` from rows.

    It gives each cube's highest corner, its mass, and the mass of its positive part.
    """
    d = X.shape[1]
    steps = oracle.nodes([np.arange(-span, span + 1)] * d)
    homes = np.unique(np.floor(X / side), axis=0)
    cubes = np.unique((homes[:, None] + steps).reshape(-1, d), axis=0)
    line = (np.arange(1, count, 2)[:, None] + np.array([-1, 1]) / 3**0.5).ravel() / count
    nodes = oracle.nodes([line] * d)
    found = []
    for some in np.array_split(cubes, 1 + len(cubes) * len(nodes) // 2**20):
        values = pdf(((some[:, None] + nodes) * side).reshape(-1, d)).reshape(len(some), -1)
        found.append([values.mean(axis=1), np.maximum(values, 0).mean(axis=1)])
    return (cubes + 1) * side, *np.hstack(found) * side**d
