"""The Python peers. Each takes a `Case` and uses its bandwidth."""

from importlib import import_module

import numpy as np
import scipy.stats
import sklearn.neighbors
from statsmodels.nonparametric import bandwidths
from statsmodels.nonparametric.api import KDEMultivariate, KDEUnivariate

from benchmarks import peers
from tests import shapes


def load():
    """Import the peers that a machine which runs only our own jobs may lack."""
    import_module("pykeops").set_verbose(False)
    for name in "pykeops.numpy", "KDEpy", "flowio", "scipy.ndimage":
        import_module(name)


def scipy_kde(c):
    kde = scipy.stats.gaussian_kde(c.X.T)
    kde.covariance, kde.cho_cov = c.H, np.diag(c.h)  # Its bandwidth is otherwise never diagonal.
    return kde


def sklearn_kde(c, kernel="gaussian", width=1.0):
    return sklearn.neighbors.KernelDensity(bandwidth=width, kernel=kernel, rtol=1e-5).fit(c.X / c.h)


def sklearn_pdf(c, kernel="gaussian", width=1.0):
    return np.exp(sklearn_kde(c, kernel, width).score_samples(c.P / c.h)) / c.h.prod()


def statsmodels_kde(c, bandwidth=None):
    return KDEMultivariate(c.X, "c" * c.d, bandwidth or c.h)


def statsmodels_grid(c):
    found = KDEUnivariate(c.X[:, 0]).fit(bw=c.h[0], gridsize=c.size)
    return [found.support], found.density


def kdepy_grid(c, kernel="gaussian"):
    return peers.kdepy_grid(c.X, _kdepy_h(c, kernel), c.size, kernel)


def kdepy_pdf(c, kernel="gaussian"):
    return peers.kdepy_pdf(c.X, _kdepy_h(c, kernel), {1: 4096, 2: 512, 3: 64}[c.d], kernel)


def _kdepy_h(c, kernel):
    """KDEpy scales a spherical kernel by the deviation that it has in one dimension."""
    if kernel == "gaussian":
        return c.h
    name = {"epa": "epanechnikov", "tri": "triangle"}[kernel]
    return c.h * shapes.deviation(name) / shapes.spherical(name, c.d)[1]


def kdepy_reflected(c):
    """As its manual does it."""
    mirrored = np.vstack([c.X, 2 * c.X.min() - c.X])
    return peers.kdepy_grid(mirrored, c.h, 2 * c.size)


def keops_pdf(c):
    return peers.keops_pdf(c.X, c.H, c.P, np.float32)


def numpy_logpdf(c, leave_out=False):
    factors = peers.numpy_factors(c.X, c.H, c.X if leave_out else c.P)
    return peers.numpy_logpdf(*factors, c.H, leave_out)


def kdepy_rule(name):
    return lambda c: getattr(import_module("KDEpy.bw_selection"), name)(c.X)


def statsmodels_rule(name):
    return lambda c: bandwidths.select_bandwidth(c.X[:, 0], name, None)


def flowio_read(c):
    return import_module("flowio").FlowData(str(c.file(".fcs"))).as_array()
