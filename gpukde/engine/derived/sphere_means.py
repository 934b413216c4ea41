"""Means of a smooth kernel of the arc, where places crowd a sphere."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukde.backends import Backend, cuda_backend
from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine.planning.points import over_blocks, sources_for
from gpukde.engine.routes.latitude_band import BAND_REACHES, Band, Smoothing
from gpukde.runtime.report import Step, record

#: With fewer pairs than this, no lattice is worth pricing.
_FEW_PAIRS = 1 << 22
#: Near a pole a kernel spans much of each circle, so bands also end at so many reaches from it.
_FROM_POLE = np.array([1.5, 3, 6])
#: Below this tolerance a lattice's rounding bars most points.
_FINEST = 1e-9
#: float64 holds a longitude to about this many radians, with room for a kernel's slope.
_PLACE_ROUNDING = 1e-13


class _Extent(NamedTuple):
    """A band's lowest and highest latitudes, its targets, and the sources that reach them."""

    low: float
    high: float
    targets: slice
    sources: slice


def sphere_means(
    places: Sample,
    points: Array,
    kernel: Callable[[np.ndarray], np.ndarray],
    width: float,
    rtol: float,
    *,
    unit: float = 1.0,
    least: float = 0.0,
    pair_cost: float = 1.0,
) -> tuple[Array, Array]:
    """The weighted means of the kernel at points, and bounds on their errors: each (m,).

    Only points in crowded parts are served. The rest have an infinite error, and are quicker
    to sum by pairs. Results are on the side where the points are.

    Parameters
    ----------
    places, points : Sample, and array of shape (m, 2)
        Latitudes and longitudes, in units of `unit` radians.
    kernel : callable
        Of arcs in radians. It must be a sum of Gaussians, of the chord or wrapped round the sphere.
    width : float
        The narrowest one's standard deviation.
    rtol : float
    least : float
        The error that is aimed at is `rtol` of any mean from this share of the kernel's height up.
        By default it is an average row's own term.
    pair_cost : float
        How many times as long as the Gaussian's the caller's own pairs would take.
    """
    xp = foreign.namespace(points)
    m = len(points)
    if places.n * m >= _FEW_PAIRS and rtol >= max(_FINEST, _PLACE_ROUNDING / width):
        smoothing = Smoothing.of(kernel, width, rtol, least or 1 / places.n, pair_cost)
        try:
            sources = sources_for(places, points)
            if smoothing.may_repay(sources, places.n, m):
                found = over_blocks(sources, points, partial(_sums, smoothing, unit))
                found /= places.total / places.heaviest
                return found[0], found[1]
        except Exception as error:  # Sums by pairs can be cut into pieces that fit a GPU.
            if not cuda_backend.is_out_of_memory(error):
                raise
    return xp.zeros(m), xp.full(m, np.inf)


def _sums(smoothing: Smoothing, unit: float, sources: Sources, targets: Array) -> Array:
    """The sums and their errors, (2, m)."""
    backend = sources.backend
    xp = backend.xp
    by_latitude = xp.argsort(sources.rows[:, 0])
    index = by_latitude if sources.has_rows(targets) else xp.argsort(targets[:, 0])
    ordered = sources.take(by_latitude)
    ordered.rows *= unit
    targets = ordered.rows if index is by_latitude else backend.take(targets, index) * unit
    found = xp.zeros((2, len(targets)))
    found[1] = math.inf
    total = sources.total

    def fill(own: Backend, extent: _Extent) -> int:
        """Serve what is crowded of one band. It returns how many boxes that took."""
        near = Sources(own, *ordered.part(extent.sources))
        within = targets[extent.targets]
        band = Band(own, smoothing, extent.low, extent.high)
        if len(boxes := band.crowded_boxes(near, within)):
            sums = band.sums(near, within, boxes)
            is_served = xp.isfinite(sums)
            errors = smoothing.errors(sums, near.total, total)
            found[0][index[extent.targets]] = xp.where(is_served, sums, 0.0)
            found[1][index[extent.targets]] = xp.where(is_served, errors, math.inf)
        return len(boxes)

    if count := sum(backend.side_by_side(fill, _busy_bands(smoothing, ordered, targets))):
        reason = f"the crowded parts of a sphere, in {count} boxes of latitude and longitude"
        record(Step("grid", backend.name, "float64", sources.n, len(targets), {}, reason))
    return found


def _busy_bands(smoothing: Smoothing, sources: Sources, targets: Array) -> list[_Extent]:
    """Those that may repay a lattice. The sources and the targets are in order of latitude."""
    backend = sources.backend
    xp = backend.xp
    latitudes = targets[:, 0]
    # Bands are numbered from the first target, so that one city lies in as few as it can.
    numbers = xp.floor((latitudes - latitudes[0]) / (BAND_REACHES * smoothing.reach))
    polar = math.pi / 2 - smoothing.reach * _FROM_POLE
    polar = polar[polar > smoothing.reach]
    numbers += xp.searchsorted(backend.to_device(np.r_[-polar, polar[::-1]]), latitudes.copy())
    starts = np.r_[0, backend.to_host(xp.flatnonzero(numbers[1:] != numbers[:-1])) + 1]
    stops = np.r_[starts[1:], len(targets)]
    ends = latitudes[backend.to_device(np.array([starts, stops - 1]))]
    reached = ends + backend.to_device(np.array([[-smoothing.reach], [smoothing.reach]]))
    firsts, lasts = backend.to_host(xp.searchsorted(sources.rows[:, 0].copy(), reached))
    lows, highs = backend.to_host(ends)
    return [
        _Extent(lows[k], highs[k], slice(starts[k], stops[k]), slice(firsts[k], lasts[k]))
        for k in np.flatnonzero(smoothing.may_repay(sources, lasts - firsts, stops - starts))
    ]
