"""Places on a sphere, and the definitions of densities there."""

import numpy as np
from scipy.special import logsumexp

#: scikit-learn's kernels, and their integrals over a plane.
ARC_KERNELS = {
    "gaussian": (lambda u: -(u**2) / 2, 2 * np.pi),
    "exponential": (lambda u: -u, 2 * np.pi),
    "tophat": (lambda u: np.where(u < 1, 0, -np.inf), np.pi),
    "epanechnikov": (lambda u: np.log(np.maximum(1 - u**2, 0)), np.pi / 2),
    "linear": (lambda u: np.log(np.maximum(1 - u, 0)), np.pi / 3),
    "cosine": (lambda u: np.log(np.where(u < 1, np.cos(np.pi * u / 2), 0)), 4 - 8 / np.pi),
}


def arcs(P, X):
    """By Vincenty's formula, (m, n), for places in radians."""
    (a, east), (b, west) = P.T[:, :, None], X.T
    along = np.cos(b) * np.cos(east - west)
    north = np.cos(a) * np.sin(b) - np.sin(a) * along
    up = np.sin(a) * np.sin(b) + np.cos(a) * along
    return np.arctan2(np.hypot(np.cos(b) * np.sin(east - west), north), up)


def arc_logpdf(kernel, h, X, P, weights=None):
    log_kernel, integral = ARC_KERNELS[kernel]
    weights = np.ones(len(X)) if weights is None else weights
    with np.errstate(divide="ignore"):
        terms = log_kernel(arcs(P, X) / h) + np.log(weights)
        return logsumexp(terms, axis=1) - np.log(weights.sum() * integral * h * h)


def fisher_logpdf(h, X, P, weights=None, radius=6371.0088):
    """For places in degrees, per unit of area."""
    kappa = (radius / h) ** 2
    terms = -2 * kappa * np.sin(arcs(np.radians(P), np.radians(X)) / 2) ** 2
    shares = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
    return logsumexp(terms, b=shares, axis=1) - np.log(-2 * np.pi * h * h * np.expm1(-2 * kappa))


def as_degrees(vectors):
    x, y, z = vectors.T
    return np.degrees(np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])


def around(place, km, n, seed=0):
    """Draws from a von Mises-Fisher density, in degrees."""
    from scipy.stats import vonmises_fisher

    latitude, longitude = np.radians(place)
    mean = np.cos(latitude) * np.array([np.cos(longitude), np.sin(longitude), np.tan(latitude)])
    return as_degrees(vonmises_fisher(mean, (6371.0088 / km) ** 2, seed=seed).rvs(n))


def everywhere(n, seed=0):
    return as_degrees(np.random.default_rng(seed).normal(size=(n, 3)))
