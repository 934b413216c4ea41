"""Other libraries doing the same jobs, with the same bandwidth matrix where they can."""

import numpy as np

from tests import oracle


def relative_error(X, H, P, weights=None, count=40):
    """A function giving the worst relative error at the lowest and at some ordinary values."""

    def error(density):
        some = np.r_[np.argsort(density)[: count // 2], : count // 2]
        exact = np.exp(oracle.logpdf(X, H, P[some], weights))
        return np.abs(density[some] / exact - 1).max()

    return error


def scipy_pdf(X, P, factor=1.0):
    """At `factor` times the normal reference, which SciPy calls "silverman"."""
    from scipy.stats import gaussian_kde

    return gaussian_kde(X.T, lambda kde: factor * kde.silverman_factor())(P.T)


def whitened(X, H, P):
    """Rows and points for which the kernel is exp(-|u|^2), and the density's constant."""
    W = np.linalg.inv(np.linalg.cholesky(2 * H)).T
    return X @ W, P @ W, np.linalg.det(2 * np.pi * H) ** -0.5 / len(X)


def keops_pdf(X, H, P, dtype=np.float64):
    from pykeops.numpy import LazyTensor

    sources, targets, constant = whitened(X, H, P)
    x, s = LazyTensor(targets[:, None].astype(dtype)), LazyTensor(sources[None].astype(dtype))
    return (-((x - s) ** 2).sum(-1)).exp().sum(1, backend="CPU").ravel() * constant


def numpy_factors(X, H, P):
    """Whitened rows and points, with two more columns that make their product the exponent."""
    W = np.linalg.inv(np.linalg.cholesky(H)).T
    s, x = ((each - X.mean(axis=0)) @ W for each in (X, P))
    s = np.c_[s, -(s * s).sum(axis=1) / 2, np.ones(len(s))]
    x = np.c_[x, np.ones(len(x)), -(x * x).sum(axis=1) / 2]
    return s.astype(np.float32), x.astype(np.float32)


def numpy_logpdf(s, x, H, leave_out=False, tile=(2048, 2048)):
    """The usual way in many dimensions: tiles of a float32 matrix product, and `exp`.

    s and x are `numpy_factors`. With `leave_out`, the points must be the first of the rows.
    """
    sums = np.zeros(len(x))
    for i in range(0, len(x), tile[0]):
        for j in range(0, len(s), tile[1]):
            terms = x[i : i + tile[0]] @ s[j : j + tile[1]].T
            np.exp(terms, out=terms)
            if leave_out and j <= i < j + tile[1]:
                np.fill_diagonal(terms[:, i - j :], 0)
            sums[i : i + tile[0]] += terms.sum(axis=1)
    with np.errstate(divide="ignore"):
        return np.log(sums / (len(s) - leave_out)) - np.linalg.slogdet(2 * np.pi * H)[1] / 2


def kdepy_grid(X, h, size, kernel="gaussian"):
    """Axes and values. KDEpy has one bandwidth, so the columns are scaled to it."""
    from KDEpy import FFTKDE

    d = X.shape[1]
    if d == 1:
        nodes, values = FFTKDE(kernel, bw=float(h[0])).fit(X).evaluate(size)
        return [nodes], values
    nodes, values = FFTKDE(kernel, bw=1.0).fit(X / h).evaluate((size,) * d)
    axes = np.linspace(nodes[0], nodes[-1], size) * h
    return list(axes.T), values.reshape((size,) * d) / h.prod()


def kdepy_pdf(X, h, size, kernel="gaussian"):
    from scipy.ndimage import map_coordinates

    axes, values = kdepy_grid(X, h, size, kernel)
    positions = [(x - axis[0]) / (axis[1] - axis[0]) for x, axis in zip(X.T, axes, strict=True)]
    return map_coordinates(values, positions, order=1)
