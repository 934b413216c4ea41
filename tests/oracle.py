"""The definitions, summed over all pairs in float64, too plainly to be wrong."""

import numpy as np
from scipy.special import logsumexp


def shares(X, weights):
    return np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()


def squared_distances(u, A):
    return ((u @ np.linalg.inv(np.linalg.cholesky(A)).T) ** 2).sum(axis=-1)


def log_phi(u, A):
    return -squared_distances(u, A) / 2 - np.linalg.slogdet(2 * np.pi * A)[1] / 2


def logpdf(X, H, P, weights=None):
    log_shares = np.log(shares(X, weights))
    blocks = np.array_split(P, 1 + len(P) * len(X) // 100_000)
    return np.concatenate([logsumexp(log_phi(p[:, None] - X, H) + log_shares, 1) for p in blocks])


def derivative(X, H, P, axes, weights=None):
    """The derivative along each of `axes` in turn, by the Hermite recurrence."""
    u, precision = P[:, None] - X, np.linalg.inv(H)
    z, kernel = u @ precision, np.exp(log_phi(u, H))

    def hermite(axes):
        if not axes:
            return kernel
        k, *rest = axes
        lower = (precision[k, j] * hermite(rest[:i] + rest[i + 1 :]) for i, j in enumerate(rest))
        return -z[..., k] * hermite(rest) - sum(lower)

    return hermite(list(axes)) @ shares(X, weights)


def criterion_terms(X, method, H, weights=None):
    """The terms that add up to the criterion, the variance term first."""
    v, d = shares(X, weights), X.shape[1]
    n, u = 1 / (v**2).sum(), X[:, None] - X
    pairs = np.outer(v, v) * (1 - np.eye(len(X)))

    def total(A, quartic=False):
        q = squared_distances(u, A)
        p = q**2 - 2 * (d + 2) * q + d * (d + 2) if quartic else 1
        return (pairs * p * np.exp(log_phi(u, A))).sum()

    variance = np.exp(log_phi(np.zeros(d), 2 * H)) / n
    if method == "ucv":
        return np.array([variance, total(2 * H), -2 * total(H) / (1 - 1 / n)])
    if method == "bcv":
        return np.array([variance, total(2 * H, True) / 16])
    return np.array([variance, total(H, True) / (4 * (1 - 1 / n))])


def nodes(axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
