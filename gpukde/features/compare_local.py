"""Where two samples differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.result import Bandwidth
from gpukde.engine.density import grid_nodes
from gpukde.engine.field import Field, variance_factor
from gpukde.estimators.grid import grid_axes
from gpukde.features.testing import ENOUGH, check_alpha, hochberg, rows_nearby
from gpukde.features.two_samples import TwoSamples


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
    nodes, least = grid_nodes(axes), 1 / two.sizes.max()
    logs = np.array(
        [
            Field(sample, each.H, 0, sample.settings.rtol, least, repeated=False).at(nodes).log
            for sample, each in zip(two.each, chosen, strict=True)
        ]
    ).reshape(2, *map(len, axes))
    higher, pairs = logs.max(axis=0), list(zip([each.H for each in chosen], two.sizes, strict=True))
    first, second = np.exp(logs - higher)
    V1, V2 = (np.exp(variance_factor(H, n) - higher) for H, n in pairs)
    statistic = (first - second) ** 2 / (V1 * first + V2 * second)
    tested = np.minimum(*(rows_nearby(higher, H, n) for H, n in pairs)) >= ENOUGH
    found = hochberg(statistic, 1, tested, alpha)
    return LocalComparison(
        axes,
        (first - second) * np.exp(higher),
        statistic,
        tested,
        found & (first > second),
        found & (first < second),
        chosen,
        two.pooled.names,
    )
