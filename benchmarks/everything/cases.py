"""The samples, and the exact answers that errors are measured against."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import gamma, ndtr

from gpukde.cytometry import read_fcs
from tests import oracle, shapes
from tests.fcs_files import fcs_bytes
from tests.samples import normal_reference

#: A grid's nodes on each axis.
SIZES = {1: 1024, 2: 256, 3: 64}


def skewed(n, d):
    """Four unequal groups with skewed columns and heavy tails."""
    r = np.random.default_rng([2027, d])
    centres, tilts = r.uniform(-4, 4, (4, d)), np.eye(d) + r.normal(0, 0.3, (4, d, d))
    group = r.choice(4, n, p=[0.55, 0.25, 0.15, 0.05])
    noise = (r.gamma(4, 0.5, (n, d)) - 2) / np.sqrt(r.chisquare(7, (n, 1)) / 7)
    X = centres[group]
    for k, width in enumerate([1, 0.5, 0.8, 0.25]):
        X[group == k] += width * noise[group == k] @ tilts[k]
    return X


def channels(path, d):
    """An FCS file's last d channels but one, as a cytometrist sees them."""
    sample = read_fcs(path)
    return np.ascontiguousarray(sample.values(sample.detectors(None)[-d - 1 : -1]))


@dataclass(eq=False)
class Case:
    name: str
    X: np.ndarray
    rtol: float = 1e-5

    def __post_init__(self):
        self.n, self.d = self.X.shape
        # Diagonal, as KDEpy and statsmodels take no other.
        self.h = np.sqrt(normal_reference(self.X).diagonal())
        self.H, self.size = np.diag(self.h**2), SIZES.get(self.d)
        #: Where densities are wanted. Above 3-D every library's time is in proportion to them.
        self.P = self.X if self.d <= 3 else self.X[: 2 * 10**9 // self.n]
        self.halves = self.X[::2], self.X[1::2]
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)

    def file(self, suffix, part=slice(None)):
        """The rows in a file of this kind."""
        path, rows = self.folder / f"rows{part.start or ''}{suffix}", self.X[part]
        if not path.exists():
            if suffix == ".fcs":
                path.write_bytes(fcs_bytes(1000 * np.exp(rows / self.X.std(axis=0) / 2)))
            elif suffix == ".npy":
                np.save(path, rows)
            else:
                np.savetxt(path, rows, "%.8g", ",")
        return path

    @cached_property
    def exact(self):
        return np.exp(oracle.logpdf(self.X, self.H, self.P[:12]))

    def pdf_error(self, values):
        return np.abs(np.asarray(values)[:12] / self.exact - 1).max()

    def logpdf_error(self, logs):
        return self.pdf_error(np.exp(logs[:12]))

    def grid_error(self, grid, kernel="gaussian"):
        """Relative to the peak, at the highest nodes."""
        axes, values = grid
        index = np.argsort(values, axis=None)[-48::4]
        nodes = np.column_stack(
            [x[i] for x, i in zip(axes, np.unravel_index(index, values.shape), strict=True)]
        )
        exact = np.concatenate([shapes.pdf(kernel, False, self.X, self.H, x[None]) for x in nodes])
        return np.abs(values.ravel()[index] - exact).max() / exact.max()

    def derivative_error(self, values, order):
        """Of the first column, which is along the first axis, relative to the largest."""
        exact = oracle.derivative(self.X, self.H, self.P[:6], (0,) * order)
        return np.abs(np.reshape(values, (len(self.P), -1))[:6, 0] - exact).max() / abs(exact).max()

    def cdf_error(self, values):
        exact = [ndtr((p - self.X) / self.h).prod(axis=1).mean() for p in self.P[:4]]
        return np.abs(values[:4] - exact).max()

    def epanechnikov_error(self, values):
        """Relative, for the spherical kernel whose standard deviations are h."""
        d, radii = self.d, self.h * np.sqrt(self.d + 4)
        sums = [np.maximum(1 - (((p - self.X) / radii) ** 2).sum(1), 0).mean() for p in self.P[:12]]
        ball = np.pi ** (d / 2) / gamma(d / 2 + 1) * radii.prod()
        return np.abs(values[:12] * 2 * ball / (d + 2) / sums - 1).max()
