"""The definitions in long double, for samples on which the float64 of `oracle` is not enough."""

from fractions import Fraction

import numpy as np

from tests import shapes

Long = np.longdouble


def root(H):
    """The Cholesky factor. Elimination is in exact fractions, so a thin H loses no digits."""
    rest = np.array([[Fraction(entry) for entry in row] for row in H])
    result = np.zeros(H.shape, Long)
    for k in range(len(H)):
        column = rest[:, k] / rest[k, k]
        result[:, k] = np.array([_long(entry) for entry in column]) * np.sqrt(_long(rest[k, k]))
        rest = rest - np.outer(column, rest[k])
    return result


def _long(fraction):
    leading = float(fraction)
    return Long(leading) + Long(float(fraction - Fraction(leading)))


def thinness(H):
    """The longest axis of H's correlation matrix over its shortest."""
    h = np.sqrt(H.diagonal())
    return np.linalg.cond(H / h / h[:, None]) ** 0.5


def whitened(H, u):
    """The y with root(H) y = u, for u of shape (d, ...)."""
    factor, y = root(H), []
    for k in range(len(H)):
        y.append((u[k] - sum(factor[k, j] * y[j] for j in range(k))) / factor[k, k])
    return np.array(y)


def differences(X, H, P):
    """Each point less each row, whitened: (d, m, n)."""
    return whitened(H, P.T.astype(Long)[:, :, None] - X.T.astype(Long)[:, None])


def log_shares(X, weights):
    logs = np.zeros(len(X), Long) if weights is None else np.log(weights.astype(Long))
    return logs - log_sum(logs)


def log_sum(logs):
    largest = logs.max(axis=-1, keepdims=True)
    return largest[..., 0] + np.log(np.exp((logs - largest).astype(float)).sum(axis=-1))


def log_peak(H):
    return -np.log(root(H).diagonal()).sum() - len(H) / 2 * np.log(2 * np.pi)


def logpdf(X, H, P, weights=None, scales=1.0):
    """`scales` stretch the kernel of each row, (n,), or at each point, (m, 1)."""
    q = (differences(X, H, P) ** 2).sum(axis=0) / scales / scales
    logs = log_shares(X, weights) - q / 2 - len(H) * np.log(scales)
    return (log_sum(logs) + log_peak(H)).astype(float)


def derivative(X, H, P, axes, weights=None):
    """The first or second derivative along these axes."""
    y, whiten = differences(X, H, P), whitened(H, np.eye(len(H), dtype=Long))
    terms = np.exp((log_shares(X, weights) - (y**2).sum(axis=0) / 2 + log_peak(H)).astype(float))
    slopes = [-np.einsum("k,kmn->mn", whiten[:, axis], y) for axis in axes]
    factor = slopes[0]
    if len(axes) == 2:
        factor = slopes[0] * slopes[1] - whiten[:, axes[0]] @ whiten[:, axes[1]]
    return (terms * factor).sum(axis=1).astype(float)


def shape(X, H, P, weights=None):
    """The log density, and over the density its whitened gradient and Hessian's first row."""
    y = differences(X, H, P)
    logs = log_shares(X, weights) - (y**2).sum(axis=0) / 2
    parts = np.exp((logs - logs.max(axis=1, keepdims=True)).astype(float))
    parts /= parts.sum(axis=1, keepdims=True)
    slope = -(parts * y).sum(axis=2).T
    bend = (parts * y * y[0]).sum(axis=2).T - np.eye(len(H))[0]
    return [each.astype(float) for each in (log_sum(logs) + log_peak(H), slope, bend)]


def left_out(X, H, index, weights=None):
    """The log density of the rows with these indices, each from the other rows."""
    logs = np.tile(log_shares(X, weights), (len(index), 1))
    logs[np.arange(len(index)), index] = -np.inf
    terms = logs - (differences(X, H, X[index]) ** 2).sum(axis=0) / 2
    return (log_sum(terms) - log_sum(logs) + log_peak(H)).astype(float)


def likelihood(X, H, weights=None):
    """Minus the mean log density of each row, from the other rows."""
    logs = log_shares(X, weights)
    terms = logs - (differences(X, H, X) ** 2).sum(axis=0) / 2
    np.fill_diagonal(terms, -np.inf)
    shares = np.exp(logs)
    return -float(shares @ (log_sum(terms) + log_peak(H) - np.log1p(-shares)))


def lone_derivative(X, H, axes, weights=None):
    """The scale of that derivative for the heaviest row alone."""
    lengths = np.sqrt((whitened(H, np.eye(len(H), dtype=Long)) ** 2).sum(axis=0))
    return float(np.exp(log_shares(X, weights).max() + log_peak(H)) * lengths[axes].prod())


def criterion_terms(X, method, H, weights=None):
    """As `oracle.criterion_terms`, for "ucv" and "bcv"."""
    shares, d = np.exp(log_shares(X, weights)).astype(float), len(H)
    n, pairs = 1 / (shares**2).sum(), np.outer(shares, shares) * (1 - np.eye(len(X)))
    q = (differences(X, H, X) ** 2).sum(axis=0).astype(float)
    peak = float(np.exp(log_peak(H)))
    wide_peak = peak / 2 ** (d / 2)
    wide = pairs * np.exp(-q / 4) * wide_peak
    if method == "ucv":
        narrow = pairs * np.exp(-q / 2) * peak
        return np.array([wide_peak / n, wide.sum(), -2 * narrow.sum() / (1 - 1 / n)])
    quartic = (q / 2) ** 2 - (d + 2) * q + d * (d + 2)
    return np.array([wide_peak / n, (wide * quartic).sum() / 16])


def kernel_terms(name, X, H, P, weights=None, product=False):
    """A kernel's terms, (m, n), and the peaks of those within 1.01 of its support."""
    if product:
        kernel, sigma = shapes.KERNELS[name], shapes.deviation(name)
        y = sigma * differences(X, H, P).astype(float)
        heights = np.exp(log_shares(X, weights)) * (sigma / root(H).diagonal()).prod()
        peaks = kernel(0.0) ** len(H) * heights * (np.abs(y).max(axis=0) < 1.01)
        return kernel(y).prod(axis=0) * heights, peaks
    kernel, sigma = shapes.spherical(name, len(H))
    radii = sigma * np.sqrt((differences(X, H, P) ** 2).sum(axis=0)).astype(float)
    heights = np.exp(log_shares(X, weights)) * sigma ** len(H) / root(H).diagonal().prod()
    return kernel(radii) * heights, kernel(np.zeros(1)) * heights * (radii < 1.01)


def log_double_exponential(X, H, P, weights=None):
    kernel, sigma = shapes.spherical("double-exponential", len(H))
    radii = (len(H) + Long(1)) ** 0.5 * np.sqrt((differences(X, H, P) ** 2).sum(axis=0))
    peak = kernel(np.zeros(1))[0] * sigma ** len(H) / root(H).diagonal().prod()
    return (log_sum(log_shares(X, weights) - radii) + np.log(peak)).astype(float)
