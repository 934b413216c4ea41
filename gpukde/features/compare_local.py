"""Where two samples differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import Bandwidth
from gpukde.data.nodes import grid_nodes
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators.grid import grid_axes
from gpukde.features.testing import check_alpha, has_enough_rows, hochberg
from gpukde.features.two_samples import TwoSamples
from gpukde.kernels.variance import log_variance_factor


@dataclass(frozen=True, eq=False)
class LocalComparison:
    """Tests of two smoothed densities at each node. Arrays have the grid's shape.

    Attributes
    ----------
    axes : tuple of d ndarrays
    difference : ndarray
        The first density less the second.
    statistic : ndarray
        Chi-squared on one degree of freedom.
    tested : ndarray of bool
        Where, at the higher of the two densities, each sample would have 5 rows nearby.
    first_higher, second_higher : ndarray of bool
        Where the difference is significant.
    bandwidths : pair of Bandwidth
    names : tuple of str, or None
    """

    axes: tuple[np.ndarray, ...]
    difference: np.ndarray
    statistic: np.ndarray
    tested: np.ndarray
    first_higher: np.ndarray
    second_higher: np.ndarray
    bandwidths: tuple[Bandwidth, ...]
    names: tuple[str, ...] | None


def compare_local(
    X1: ArrayLike,
    X2: ArrayLike,
    size: int | Sequence[int] | None = None,
    window: ArrayLike | None = None,
    *,
    bandwidth: ArrayLike | Bandwidth | str = "auto",
    bandwidths: tuple[Any, Any] | None = None,
    alpha: float = 0.05,
    form: str | None = None,
    sample_weight: tuple[Any, Any] | None = None,
    counts: tuple[Any, Any] | None = None,
    **settings: Any,
) -> LocalComparison:
    """Find where one sample's density is significantly higher, with Hochberg's adjustment.

    Parameters
    ----------
    X1, X2 : array_like of shape (n1, d) and (n2, d)
    size, window : optional
        The grid, as for `KDE.grid`.
    bandwidth, form : optional
        One for both samples, so that their smoothing biases cancel.
    bandwidths : pair, optional
        One for each sample instead. A difference in smoothing then counts as a difference.
    alpha : float
        The chance of any false finding.
    sample_weight, counts : pair of array_like or None, optional
    **settings
        As for `significance`.

    Returns
    -------
    LocalComparison
    """
    check_alpha(alpha)
    two = TwoSamples(X1, X2, sample_weight, counts, settings)
    chosen = two.bandwidths(bandwidth, bandwidths, form)
    axes = grid_axes(two.pooled, np.maximum(chosen[0].h, chosen[1].h), size, window)
    nodes = grid_nodes(axes)
    accuracy = Accuracy(least=1 / two.sizes.max())
    H1, H2 = (each.H for each in chosen)
    n1, n2 = two.sizes
    first_logs, second_logs = (
        KernelSums(sample, H, accuracy).at(nodes, log=True).reshape(tuple(map(len, axes)))
        for sample, H in zip(two.each, (H1, H2), strict=True)
    )
    # Densities are in units of the higher one, so that they cannot both underflow.
    higher = np.maximum(first_logs, second_logs)
    first = np.exp(first_logs - higher)
    second = np.exp(second_logs - higher)
    variance = first * np.exp(log_variance_factor(H1, n1) - higher)
    variance += second * np.exp(log_variance_factor(H2, n2) - higher)
    statistic = (first - second) ** 2 / variance
    tested = has_enough_rows(higher, H1, n1) & has_enough_rows(higher, H2, n2)
    differs = hochberg(statistic, 1, tested, alpha)
    return LocalComparison(
        axes=axes,
        difference=(first - second) * np.exp(higher),
        statistic=statistic,
        tested=tested,
        first_higher=differs & (first > second),
        second_higher=differs & (first < second),
        bandwidths=chosen,
        names=two.pooled.names,
    )
