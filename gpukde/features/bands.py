"""Confidence bands for the smoothed density."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.recording import Recording
from gpukde.data import cells
from gpukde.data.sample import Sample
from gpukde.engine import columns
from gpukde.engine.density import grid_nodes
from gpukde.engine.field import Field, Whitened, log_variance
from gpukde.estimators.base import Estimator
from gpukde.features.testing import check_alpha
from gpukde.kernels.gaussian import log_peak, whitener

_DRAWS = 1000


@dataclass(frozen=True, eq=False)
class Band:
    """Limits for the smoothed density. Arrays have the grid's shape.

    Attributes
    ----------
    axes : tuple of d ndarrays
    density, lower, upper : ndarray
    """

    axes: tuple[np.ndarray, ...]
    density: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def confidence_band(
    kde: Estimator,
    size: int | Sequence[int] | None = None,
    window: ArrayLike | None = None,
    *,
    alpha: float = 0.05,
    simultaneous: bool = True,
    seed: int | None = 0,
) -> Band:
    """A band for the estimate's expectation: the true density smoothed by the kernel.

    It leaves out the bias, so the true density may lie outside it at sharp peaks.

    Parameters
    ----------
    kde : KDE
        Fitted, with the Gaussian kernel and no bounds.
    size, window : optional
        The grid, as for `KDE.grid`.
    alpha : float
        The chance of missing.
    simultaneous : bool
        Cover all the nodes at once, rather than each by itself.
    seed : int or None
        For the simulation that widens a simultaneous band.

    Returns
    -------
    Band
    """
    check_alpha(alpha)
    sample, H = kde._plain("confidence_band")
    axes = kde._axes(size, window)
    nodes = grid_nodes(axes)
    density, lower, upper = _limits(sample, H, nodes, alpha, simultaneous, seed)
    restored = Recording(sample, for_tests=True).to_test(H)
    if restored is not sample:
        # The band must hold what the estimate would be without the ties' ripple, too.
        _, below, above = _limits(restored, H, nodes, alpha, simultaneous, seed)
        lower = np.minimum(lower, below)
        upper = np.maximum(upper, above)
    shape = tuple(map(len, axes))
    return Band(axes, density.reshape(shape), lower.reshape(shape), upper.reshape(shape))


def _limits(
    sample: Sample,
    H: np.ndarray,
    nodes: np.ndarray,
    alpha: float,
    simultaneous: bool,
    seed: int | None,
) -> np.ndarray:
    """The estimate at the nodes, and its lower and upper limits: (3, m)."""
    from scipy.special import ndtri

    n = sample.size
    # Densities are in units of one row's peak.
    unit = log_peak(whitener(H)) - np.log(n)
    mean = np.exp(Field(sample, H, 0, sample.settings.rtol, 1 / n, False).at(nodes).log - unit)
    variance = np.exp(log_variance(sample, H, nodes, 1e-3 / n) - 2 * unit)
    variance = np.maximum(variance - mean**2 / n, 1e-3 * variance)
    z = -ndtri(alpha / 2)
    if simultaneous and (mean > 1).any():
        largest = _largest_deviations(sample, H, nodes[mean > 1], np.random.default_rng(seed))
        z = max(z, np.quantile(largest, 1 - alpha))
    # As in Fay and Feuer's limits for a weighted count, the upper one allows for an unseen row.
    lower = _gamma_quantile(mean, variance, -z)
    upper = _gamma_quantile(mean + 1, variance + 1, z)
    return np.array([mean, lower, upper]) * np.exp(unit)


def _gamma_quantile(mean: np.ndarray, variance: np.ndarray, z: float) -> np.ndarray:
    """By Wilson and Hilferty's approximation. A sum of few kernels is skewed, as a gamma is."""
    ninth = variance / (9 * mean**2)
    return mean * np.maximum(1 - ninth + z * np.sqrt(ninth), 0) ** 3


def _largest_deviations(
    sample: Sample, H: np.ndarray, nodes: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Draws of the largest standardised error, from a normal multiplier on each cell of rows."""
    space = Whitened(sample, H)
    first, place = cells.distinct(np.floor(space.into(sample.rows) / 0.7))
    shares = sample.shares
    variances = np.bincount(place, shares / sample.size if sample.are_counts else shares**2)
    noise = random.standard_normal((len(first), _DRAWS), np.float32)
    noise *= np.sqrt(variances / variances.sum())[:, None]
    noise -= np.bincount(place, shares).astype(np.float32)[:, None] * noise.sum(axis=0)
    nodes = nodes[cells.one_in_each(space.into(nodes), 1 / 3)]
    largest = np.zeros(_DRAWS)
    for errors in columns.products(sample.subset(first), H, nodes, noise):
        spread = np.sqrt((errors**2).mean(axis=1, keepdims=True)) + 1e-30
        largest = np.maximum(largest, np.abs(errors / spread).max(axis=0))
    return largest
