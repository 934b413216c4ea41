"""Where an estimate's slope and curvature are more than noise."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth import rules
from gpukde.bandwidth.recording import Recording
from gpukde.bandwidth.result import Bandwidth, as_matrix
from gpukde.bandwidth.spread import check_spread
from gpukde.data import inputs
from gpukde.data.nodes import grid_nodes
from gpukde.data.preparing import prepare
from gpukde.engine import Accuracy, Expansion, KernelSums, scale_space
from gpukde.estimators.grid import grid_axes
from gpukde.features.testing import check_alpha, has_enough_rows, hochberg, rows_and_bandwidth
from gpukde.kernels.variance import log_variance_factor
from gpukde.runtime.progress import Progress
from gpukde.runtime.settings import Settings

#: Points at a time, which bounds the memory for their Hessians.
_BATCH = 1 << 19
#: A grid has a default size only up to so many columns.
_MOST_GRID_COLUMNS = 4


@dataclass(frozen=True, eq=False)
class Significance:
    """Tests of the smoothed density at each node. Arrays have the grid's shape, or (m,).

    Attributes
    ----------
    axes : tuple of d ndarrays, or None if points were given
    density : ndarray
        The estimate that was tested. Ties that would show in it are spread out, and piles left out.
    gradient_statistic, curvature_statistic : ndarray
        Wald statistics, chi-squared on d and d (d + 1) / 2 degrees of freedom.
    tested : ndarray of bool
        Where the effective sample size is at least 5.
    gradient_region : ndarray of bool
        Where the gradient is significantly different from 0.
    modal_region : ndarray of bool
        Where the curvature is significant, and downward in every direction.
    bandwidth : Bandwidth
    names : tuple of str, or None
        The columns' names.
    """

    axes: tuple[np.ndarray, ...] | None
    density: np.ndarray
    gradient_statistic: np.ndarray
    curvature_statistic: np.ndarray
    tested: np.ndarray
    gradient_region: np.ndarray
    modal_region: np.ndarray
    bandwidth: Bandwidth
    names: tuple[str, ...] | None


def significance(
    X: ArrayLike,
    size: int | Sequence[int] | None = None,
    window: ArrayLike | None = None,
    *,
    bandwidth: ArrayLike | Bandwidth | str = "auto",
    points: ArrayLike | None = None,
    alpha: float = 0.05,
    form: str | None = None,
    serial: bool = False,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    **settings: Any,
) -> Significance:
    """Find the regions of significant gradient and curvature, with Hochberg's adjustment.

    Parameters
    ----------
    X : array_like of shape (n, d) or (n,)
    size, window : optional
        The grid, as for `KDE.grid`.
    bandwidth, form : optional
        As for `KDE`. A selector chooses for second derivatives.
    points : array_like of shape (m, d), optional
        Test at these points instead of on a grid, in any number of dimensions.
    alpha : float
        The chance of any false finding, for each of the two regions.
    serial : bool
        The rows are in time order, as in a chain or a track, so allow for their correlation.
    sample_weight, counts : array_like of shape (n,), optional
    **settings
        `backend`, `rtol`, `algorithm`, `n_jobs` or `nan_policy`, as for `KDE`.

    Returns
    -------
    Significance
    """
    check_alpha(alpha)
    sample = prepare(X, sample_weight, counts, Settings(**settings))
    d = sample.d
    if points is not None and (size is not None or window is not None):
        raise ValueError("both points and a grid were given; pass points, or size and window")
    if points is None and size is None and d > _MOST_GRID_COLUMNS:
        raise ValueError(f"a grid in {d} dimensions is too large; pass points, such as the rows")
    rows, chosen = rows_and_bandwidth(sample, bandwidth, form, serial)
    if points is None:
        axes = grid_axes(sample, chosen.h, size, window)
        nodes = grid_nodes(axes)
    else:
        axes = None
        nodes = inputs.points_for(points, sample, "points")
        inputs.finite_rows(nodes, "points", "raise", sample.names)

    # Nothing is tested below one row's peak, so the tails beyond need not be followed.
    sums = KernelSums(rows, chosen.H, Accuracy(least=1 / rows.size))
    logs, squared_slopes, squared_bends = np.zeros((3, len(nodes)))
    is_downward = np.zeros(len(nodes), bool)
    for start in range(0, len(nodes), _BATCH):
        part = slice(start, start + _BATCH)
        logs[part], slope, bend = sums.expansion_at(nodes[part], 2)
        squared_slopes[part] = (slope**2).sum(axis=1)
        # The errors of the Hessian's diagonal entries are correlated, hence the trace.
        squared_bends[part] = (bend**2).sum(axis=(1, 2)) - np.einsum("mkk->m", bend) ** 2 / (d + 2)
        # Eigenvalues are costly, and can all be negative only if the diagonal is.
        maybe = np.flatnonzero((np.einsum("mkk->km", bend) < 0).all(axis=0))
        is_downward[start + maybe] = np.linalg.eigvalsh(bend[maybe])[:, -1] < 0
    shape = tuple(map(len, axes)) if axes else -1
    logs = logs.reshape(shape)
    precision = _precision(logs, chosen.H, rows.size)
    gradient = precision * squared_slopes.reshape(shape)
    curvature = precision * squared_bends.reshape(shape)
    tested = has_enough_rows(logs, chosen.H, rows.size)
    is_curved = hochberg(curvature, d * (d + 1) // 2, tested, alpha)
    return Significance(
        axes=axes,
        density=np.exp(logs),
        gradient_statistic=gradient,
        curvature_statistic=curvature,
        tested=tested,
        gradient_region=hochberg(gradient, d, tested, alpha),
        modal_region=is_curved & is_downward.reshape(shape),
        bandwidth=chosen,
        names=sample.names,
    )


@dataclass(frozen=True, eq=False)
class Sizer:
    """The sign of a density's slope, for each amount of smoothing.

    Attributes
    ----------
    positions : ndarray of shape (m,)
    bandwidths : ndarray of shape (k,)
    labels : ndarray of str, shape (k, m)
        "increasing", "decreasing", "flat" (no significant slope) or "sparse" (too few rows).
    names : tuple of str, or None
    """

    positions: np.ndarray
    bandwidths: np.ndarray
    labels: np.ndarray
    names: tuple[str, ...] | None


def sizer(
    x: ArrayLike,
    size: int = 401,
    window: ArrayLike | None = None,
    *,
    bandwidths: int | ArrayLike = 51,
    alpha: float = 0.05,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    **settings: Any,
) -> Sizer:
    """Chaudhuri and Marron's SiZer map: the gradient test of `significance` at many bandwidths.

    Parameters
    ----------
    x : array_like of shape (n,)
    size : int
        How many positions.
    window : (low, high), optional
        The default is the range of the rows, without far outliers.
    bandwidths : int or array_like of shape (k,)
        The bandwidths, or how many to spread from a tenth of the normal reference up to twice
        the one for second derivatives.
    alpha : float
        The chance of any false finding, at each bandwidth.
    sample_weight, counts, **settings
        As for `significance`.

    Returns
    -------
    Sizer
    """
    check_alpha(alpha)
    sample = prepare(x, sample_weight, counts, Settings(**settings))
    if sample.d != 1:
        raise ValueError(f"sizer needs one column, and x has {sample.d}; use significance")
    if isinstance(bandwidths, Integral) and int(bandwidths) > 0:
        check_spread(sample, "scalar")
        low, high = (math.sqrt(rules.normal_factor(sample, r)) for r in (0, 2))
        h = rules.robust_scales(sample, rules.NORMAL_IQR) * np.geomspace(
            low / 10, 2 * high, int(bandwidths)
        )
    else:
        given = inputs.points_for(bandwidths, inputs.Columns(1, None, sample.units), "bandwidths")
        h = given[:, 0]
    matrices = [as_matrix(each, 1, "bandwidths") for each in h]
    if not matrices:
        raise ValueError("bandwidths is empty; give at least one, or how many")
    (positions,) = grid_axes(sample, h.min(keepdims=True), size, window)
    recording = Recording(sample, for_tests=True, reads_all=True)
    # Narrow kernels may be tested on rows whose ties are spread, and wide ones on those recorded.
    served_by = defaultdict(list)
    for k, H in enumerate(matrices):
        served_by[recording.to_test(H)].append(k)
    labels = np.empty((len(h), len(positions)), "U10")
    with Progress("bandwidths", len(h)) as progress:
        for rows, served in served_by.items():
            for k, expansion in zip(served, scale_space(rows, positions, h[served]), strict=True):
                labels[k] = _slope_labels(expansion, matrices[k], rows.size, alpha)
                progress.advance()
    return Sizer(positions, h, labels, sample.names)


def _slope_labels(expansion: Expansion, H: np.ndarray, n: float, alpha: float) -> np.ndarray:
    slope = expansion.slope[:, 0]
    tested = has_enough_rows(expansion.log, H, n)
    is_sloping = hochberg(_precision(expansion.log, H, n) * slope**2, 1, tested, alpha)
    direction = np.where(slope > 0, "increasing", "decreasing")
    return np.where(is_sloping, direction, np.where(tested, "flat", "sparse"))


def _precision(logs: np.ndarray, H: np.ndarray, n: float) -> np.ndarray:
    """One over the variance of each component of an `Expansion`'s slope."""
    return 2 * np.exp(logs - log_variance_factor(H, n))
