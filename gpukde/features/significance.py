"""Where an estimate's slope and curvature are more than noise."""

import math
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
from gpukde.data import inputs, remote
from gpukde.data.sample import Sample
from gpukde.engine.density import grid_nodes
from gpukde.engine.field import Field, variance_factor
from gpukde.estimators.grid import grid_axes
from gpukde.features.testing import ENOUGH, check_alpha, hochberg, rows_and_bandwidth, rows_nearby
from gpukde.runtime.progress import Progress
from gpukde.runtime.settings import Settings

#: Points at a time, which bounds the memory for their Hessians.
_BATCH = 1 << 19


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
    sample_weight, counts : array_like of shape (n,), optional
    **settings
        `backend`, `rtol`, `algorithm`, `n_jobs` or `nan_policy`, as for `KDE`.

    Returns
    -------
    Significance
    """
    check_alpha(alpha)
    sample = remote.prepare(X, sample_weight, counts, Settings(**settings))
    d, axes = sample.d, None
    if points is not None and (size is not None or window is not None):
        raise ValueError("both points and a grid were given; pass points, or size and window")
    if points is None and size is None and d > 4:
        raise ValueError(f"a grid in {d} dimensions is too large; pass points, such as the rows")
    rows, chosen = rows_and_bandwidth(sample, bandwidth, form)
    if points is None:
        axes = grid_axes(sample, chosen.h, size, window)
        nodes = grid_nodes(axes)
    else:
        nodes = inputs.points_for(points, sample, "points")
        inputs.finite_rows(nodes, "points", "raise", sample.names)

    field = _field(rows, chosen.H, 2)
    logs, slopes, bends, downward = np.zeros((4, len(nodes)))
    for start in range(0, len(nodes), _BATCH):
        part = slice(start, start + _BATCH)
        logs[part], slope, bend = field.at(nodes[part])
        slopes[part] = (slope**2).sum(axis=1)
        bends[part] = (bend**2).sum(axis=(1, 2)) - np.einsum("mkk->m", bend) ** 2 / (d + 2)
        maybe = np.flatnonzero((np.einsum("mkk->km", bend) < 0).all(axis=0))
        downward[part][maybe] = np.linalg.eigvalsh(bend[maybe])[:, -1] < 0
    precision = 2 * np.exp(logs - variance_factor(chosen.H, rows.size))
    tested = rows_nearby(logs, chosen.H, rows.size) >= ENOUGH
    shape = tuple(map(len, axes)) if axes else -1
    modal = hochberg(precision * bends, d * (d + 1) // 2, tested, alpha) & (downward > 0)
    return Significance(
        axes,
        np.exp(logs).reshape(shape),
        (precision * slopes).reshape(shape),
        (precision * bends).reshape(shape),
        tested.reshape(shape),
        hochberg(precision * slopes, d, tested, alpha).reshape(shape),
        modal.reshape(shape),
        chosen,
        sample.names,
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
    sample = Sample.prepare(x, sample_weight, counts, Settings(**settings))
    if sample.d != 1:
        raise ValueError(f"sizer needs one column, and x has {sample.d}; use significance")
    if isinstance(bandwidths, Integral) and int(bandwidths) > 0:
        check_spread(sample, "scalar")
        low, high = (math.sqrt(rules.normal_factor(sample, r)) for r in (0, 2))
        h = rules.robust_scales(sample, 1.349) * np.geomspace(low / 10, 2 * high, int(bandwidths))
    else:
        given = inputs.points_for(bandwidths, inputs.Columns(1, None, sample.units), "bandwidths")
        h = given[:, 0]
    matrices = [as_matrix(each, 1, "bandwidths") for each in h]
    if not matrices:
        raise ValueError("bandwidths is empty; give at least one, or how many")
    (positions,) = grid_axes(sample, h.min(keepdims=True), size, window)
    recording = Recording(sample, for_tests=True, reads_all=True)
    codes = np.zeros((len(h), len(positions)), int)
    with Progress("bandwidths", len(h)) as progress:
        for row, H in zip(codes, matrices, strict=True):
            rows = recording.to_test(H)
            logs, slope, _ = _field(rows, H, 1).at(positions[:, None])
            tested = rows_nearby(logs, H, rows.size) >= ENOUGH
            statistic = 2 * np.exp(logs - variance_factor(H, rows.size)) * slope[:, 0] ** 2
            sloping = hochberg(statistic, 1, tested, alpha)
            row[:] = np.where(sloping, 2 + (slope[:, 0] > 0), tested)
            progress.advance()
    labels = np.array(["sparse", "flat", "decreasing", "increasing"])[codes]
    return Sizer(positions, h, labels, sample.names)


def _field(sample: Sample, H: np.ndarray, order: int) -> Field:
    return Field(sample, H, order, sample.settings.rtol, 1 / sample.size, repeated=False)
