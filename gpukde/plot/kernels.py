"""Pictures of kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde import kernels
from gpukde.estimators.series import KINDS, harmonic_weights
from gpukde.kernels import boundary as edges
from gpukde.plot.canvas import DASHES, for_lines, labelled_axes
from gpukde.runtime.settings import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Kernels without an end are drawn until they fall to 2 to the minus this power.
_BITS = 10
#: The harmonics that stand for Wahba's endless series, and the least points on a period.
_HARMONICS = 2048
_PERIOD_POINTS = 8192


def kernel(
    names: str | Sequence[str] = "gaussian",
    *,
    boundary: str | None = None,
    terms: int = 5,
    penalty: float = 1e-6,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw kernels in their standard form.

    Parameters
    ----------
    names : str or sequence of str
        From `gpukde.kernels.names()`; or "kronmal-tarter" or "wahba", for a series estimate's
        kernel over one period; or "floating" or "zero", as for `boundary`.
    boundary : {"linear", "floating", "zero"}, optional
        Draw instead the kernel at several distances from a lower bound at 0.
    terms, penalty : optional
        For the series kernels, as for `SeriesDensity`.
    ax : matplotlib.axes.Axes, optional
    **style
        For Matplotlib's `plot`.
    """
    check_choice("boundary", boundary, (None, "linear", "floating", "zero"))
    curves: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for name in [names] if isinstance(names, str) else names:
        if name in KINDS:
            is_endless = name == "wahba"
            weights = harmonic_weights(_HARMONICS, penalty, 2) if is_endless else np.ones(terms + 1)
            size = max(_PERIOD_POINTS, 16 * len(weights))
            values = np.fft.irfft(weights, size) * size
            curves[name] = np.arange(size) / size - 0.5, np.fft.fftshift(values)
        elif name in ("floating", "zero") or boundary:
            curves |= _near_a_bound(name, boundary or name)
        else:
            ends = kernels.get(name).base.finite_breaks(_BITS)[[0, -1]]
            t = np.linspace(ends[0] - 0.1, ends[1] + 0.1, 2001)
            curves[name] = t, kernels.get(name)(t)
    ax = labelled_axes(["t", "K(t)"], 2, ax)
    ax.axhline(0, color="0.7", linewidth=0.5)
    for k, (label, curve) in enumerate(curves.items()):
        ax.plot(*curve, **for_lines({"linestyle": DASHES[k % len(DASHES)], "label": label}, style))
    ax.legend(frameon=False)
    return ax


def _near_a_bound(name: str, boundary: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The weight that a point at each of several distances from the bound gives to a row at t."""
    profile = kernels.get(name if boundary == "linear" else "biweight").profile
    t = np.linspace(0, 1 + profile.reach(_BITS), 1001)
    curves = {}
    for distance in np.array([0, 0.25, 0.5, 1])[:, None]:
        if boundary == "linear":
            parts = edges.linear(profile, -distance, distance + np.inf)
            offsets = t - distance
        else:  # Scott's kernels keep their place, from the bound to 2.
            parts = edges.scott(boundary, -distance)
            offsets = t - 1
        values = sum((factor * part(offsets) for factor, part in parts), np.zeros_like(t))
        curves[f"{boundary}, {distance[0]:g} from the bound"] = t, values
    return curves
