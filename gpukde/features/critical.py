"""Modes, saddles and minima in one or two dimensions."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data import cells
from gpukde.estimators.default import fitted
from gpukde.estimators.kde import KDE
from gpukde.features.landscape import Landscape, groups

#: The side, in bandwidths, of the cells that are searched for a change of sign.
_CELL = 0.5
#: The density 4 bandwidths from a lone row, over its peak.
_LEAST = math.exp(-8)
#: A direction curves upwards if its second derivative is above this, which errors cannot reach.
_UPWARD = 1e-5
#: The gradient within a cell may pass its values at the corners by this share of their range.
_BULGE = 0.25
#: Bisection ends within so many bandwidths, or when float64 has no more digits.
_BISECTED = 1e-7
_MOST_BISECTIONS = 50


@dataclass(frozen=True, eq=False)
class CriticalPoints:
    """The points at which an estimate is level.

    Attributes
    ----------
    points : ndarray of shape (k, d)
        Highest first.
    density : ndarray of shape (k,)
    kinds : ndarray of str, shape (k,)
        "mode", "saddle" or "minimum".
    """

    points: np.ndarray
    density: np.ndarray
    kinds: np.ndarray


def critical_points(kde: KDE | ArrayLike) -> CriticalPoints:
    """Find an estimate's modes, saddles and minima.

    In two dimensions, those lower than the density 4 bandwidths from a lone row are left out.

    Parameters
    ----------
    kde : KDE, or a sample
        Fitted to one or two columns, with the Gaussian kernel and no bounds.

    Returns
    -------
    CriticalPoints
    """
    kde = fitted(kde)
    sample, H = kde.estimate_.plain("critical_points")
    if sample.d > 2:
        raise ValueError(f"critical_points needs 1 or 2 columns, not {sample.d}; use find_modes")
    landscape = Landscape(sample, H, _LEAST, hessians="many")
    # Blocks of 2 bandwidths, out to 4 bandwidths from the rows, are cut into cells.
    blocks = cells.around(cells.occupied(landscape.rows, 4 * _CELL), -2, 2)[0]
    candidates = cells.divided(blocks, 4)
    for side in _CELL, _CELL / 2:
        candidates = cells.divided(_changing_sign(landscape, candidates, side), 2)
    y, converged = landscape.settle((candidates + 0.5) * _CELL / 4, upward_curvatures=None)
    y = y[converged & (landscape.rough(y).log > landscape.lowest)]
    y = y[groups(y)[0]]
    rising = (np.linalg.eigvalsh(landscape.fine(y).bend) > _UPWARD).sum(axis=1)
    if sample.d == 1:
        modes = np.sort(y[rising == 0], axis=0)
        with_tails = Landscape(sample, H, least=0.0, hessians="many", gaps=landscape.gaps)
        y = np.concatenate([modes, _minima(with_tails, modes)])
        rising = (np.arange(len(y)) >= len(modes)).astype(int)
    kinds = np.where(rising == 0, "mode", np.where(rising == sample.d, "minimum", "saddle"))
    points = landscape.back(y)
    logs = kde.logpdf(points)
    order = np.argsort(-logs, kind="stable")
    return CriticalPoints(points[order], np.exp(logs[order]), kinds[order])


def _changing_sign(landscape: Landscape, candidates: np.ndarray, side: float) -> np.ndarray:
    """The cells in which each component of the gradient may vanish."""
    corners, own_corners = cells.around(candidates, 0, 1)
    logs, slopes, _ = landscape.rough(corners * side)
    is_high_enough = logs[own_corners].max(axis=1) > landscape.lowest
    slopes = slopes[own_corners]
    low, high = slopes.min(axis=1), slopes.max(axis=1)
    margin = _BULGE * (high - low)
    return candidates[((low <= margin) & (high >= -margin)).all(axis=1) & is_high_enough]


def _minima(landscape: Landscape, modes: np.ndarray) -> np.ndarray:
    """On a line there is one between each two modes, however deep, and bisection finds it."""
    low, high = modes[:-1], modes[1:]
    for _ in range(_MOST_BISECTIONS if len(low) else 0):
        middle = (low + high) / 2
        falling = landscape.fine(middle).slope < 0
        low = np.where(falling, middle, low)
        high = np.where(falling, high, middle)
        if (high - low).max() < _BISECTED:
            break
    return (low + high) / 2
