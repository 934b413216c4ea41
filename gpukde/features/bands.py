"""Confidence bands for the smoothed density."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.recording import Recording
from gpukde.bandwidth.subsample import fetched
from gpukde.data import cells
from gpukde.data.nodes import grid_nodes
from gpukde.data.sample import Sample
from gpukde.data.whitened import Whitened
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators.base import Estimator
from gpukde.features.testing import check_alpha, rows_to_test
from gpukde.kernels.gaussian import log_peak, whitener

#: Simulated errors. So many give a simultaneous band's width to about 1%.
_DRAWS = 1000
#: In bandwidths: rows in a cell of the first side err together, and so do nodes in the second.
_ROW_CELL = 0.7
_NODE_CELL = 1 / 3
#: Variances are followed down to this share of one row's own term, and of their Poisson value.
_LEAST_VARIANCE = 1e-3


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
    serial: bool = False,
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
    serial : bool
        The rows are in time order, as in a chain or a track, so allow for their correlation.
        It is implied by an estimate that was fitted with it.
    seed : int or None
        For the simulation that widens a simultaneous band.

    Returns
    -------
    Band
    """
    check_alpha(alpha)
    sample, H = kde.estimate_.plain("confidence_band")
    axes = kde.estimate_.grid_axes(size, window)
    nodes = grid_nodes(axes)
    density, lower, upper = _limits(sample, H, nodes, alpha, simultaneous, seed)
    serial = serial or kde.get_params().get("serial", False)
    restored = rows_to_test(Recording(sample, for_tests=True), H, serial)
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
    logs = KernelSums(sample, H, Accuracy(least=1 / n)).at(nodes, log=True)
    mean = np.exp(logs - unit)
    squares = KernelSums(sample, H, Accuracy(least=_LEAST_VARIANCE / n)).log_variance_at(nodes)
    poisson_variance = np.exp(squares - 2 * unit)
    variance = np.maximum(poisson_variance - mean**2 / n, _LEAST_VARIANCE * poisson_variance)
    z = -ndtri(alpha / 2)
    if simultaneous and (mean > 1).any():
        # Errors move together in the same way for a large subsample as for all the rows.
        random = np.random.default_rng(seed)
        largest = _largest_deviations(fetched(sample), H, nodes[mean > 1], random)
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
    first, place = cells.distinct(np.floor(space.into(sample.rows) / _ROW_CELL))
    shares = sample.shares
    variances = np.bincount(place, shares / sample.size if sample.are_counts else shares**2)
    noise = random.standard_normal((len(first), _DRAWS), np.float32)
    noise *= np.sqrt(variances / variances.sum())[:, None]
    # The shares add up to 1, so their errors add up to 0.
    noise -= np.bincount(place, shares).astype(np.float32)[:, None] * noise.sum(axis=0)
    nodes = nodes[cells.one_in_each(space.into(nodes), _NODE_CELL)]
    largest = np.zeros(_DRAWS)
    for errors in KernelSums(sample.subset(first), H).resampled_at(nodes, noise):
        spread = np.sqrt((errors**2).mean(axis=1, keepdims=True)) + np.finfo(np.float32).tiny
        largest = np.maximum(largest, np.abs(errors / spread).max(axis=0))
    return largest
