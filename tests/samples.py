"""Simulated samples, most of them hard for grids. The benchmarks use them too."""

from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    X: np.ndarray
    H: np.ndarray
    weights: np.ndarray | None = None


def mixture(n, d, seed=0):
    """Three tilted normal components."""
    r = np.random.default_rng([seed, d])
    means = r.normal(0, 1.5, (3, d))
    shapes = np.eye(d) * r.uniform(0.5, 1, (3, 1, d)) + r.normal(0, 0.3 / d**0.5, (3, d, d))
    X, component = r.normal(size=(n, d)), r.choice(3, n, p=[0.5, 0.3, 0.2])
    for k in range(3):
        X[component == k] = X[component == k] @ shapes[k] + means[k]
    return X


def normal_reference(X):
    n, d = X.shape
    return (4 / ((d + 2) * n)) ** (2 / (d + 4)) * np.atleast_2d(np.cov(X.T))


KINDS = (
    "mixture",
    "cauchy",
    "cauchy-wide",
    "lognormal",
    "outlier",
    "clusters",
    "streak",
    "ties",
    "weights",
    "uniform",
    "tiny",
    "huge",
)
#: Kinds whose tiles and boxes span many more bandwidths than float32 can resolve.
FAR_KINDS = ("sentinel", "far-clusters")


def case(kind, n, d, seed=0):
    """A sample, with a bandwidth that suits its bulk unless the kind is about the bandwidth."""
    r = np.random.default_rng([seed, n, d])
    X = mixture(n, d, seed)
    H, round_H = normal_reference(X), np.eye(d) * n ** (-2 / (d + 4))
    far = 1e6 * np.sqrt(H.diagonal())
    if kind.startswith("cauchy"):
        X = r.normal(size=(n, d)) / np.abs(r.normal(size=(n, 1)))
        return Case(X, normal_reference(X) if kind == "cauchy-wide" else round_H)
    if kind == "lognormal":
        X = r.lognormal(size=(n, d))
        return Case(X, normal_reference(X))
    if kind == "streak":
        return Case(r.normal(size=(n, 1)) + 1e-3 * r.normal(size=(n, d)), round_H / 25)
    if kind == "uniform":
        return Case(r.uniform(size=(n, d)), round_H / 12)
    if kind == "weights":
        return Case(X, H, 10 ** r.uniform(-12, 0, n))
    if kind == "outlier":
        X[n // 2] += far
    elif kind == "clusters":
        X[r.random(n) < 0.4] += far
    elif kind == "sentinel":
        X[: n // 10, 0] = 99999999
    elif kind == "far-clusters":
        X[r.random(n) < 0.4] += 1e4 * far
    elif kind == "ties":
        X = np.round(X)
    return Case(X, H * {"tiny": 1e-6, "huge": 1e4}.get(kind, 1))


def chain(n, d, correlation, seed=0):
    """An AR(1) chain whose rows are each standard normal."""
    from scipy.signal import lfilter

    steps = np.random.default_rng([seed, n, d]).normal(size=(n, d))
    steps[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], steps, axis=0)


def track(n, crossings, seed=0):
    """An animal's smooth path over a standard normal home range, which it crosses so often."""
    from scipy.signal import lfilter

    position, heading = np.exp(-np.array([1, 10]) * crossings / n)
    smoothed = lfilter([1 - heading], [1, -heading], chain(2 * n, 2, position, seed), axis=0)
    both = position * heading
    variance = (1 - heading) / (1 + heading) * (1 + both) / (1 - both)
    return smoothed[n:] / np.sqrt(variance)
