"""Means of a smooth kernel of the arc, where places crowd a sphere."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine.planning.points import over_blocks, sources_for
from gpukde.engine.routes.latitude_band import BAND_REACHES, Band, Smoothing
from gpukde.runtime.report import Step, record

#: With fewer pairs than this, a band cannot repay its lattice.
_FEW_PAIRS = 1 << 22
#: Below this tolerance a lattice's rounding bars most points.
_FINEST = 1e-9
#: float64 holds a longitude to about this many radians, with room for a kernel's slope.
_PLACE_ROUNDING = 1e-13


def sphere_means(
    places: Sample,
    points: Array,
    kernel: Callable[[np.ndarray], np.ndarray],
    width: float,
    rtol: float,
    unit: float = 1.0,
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
        The relative error that is aimed at, for means of at least an average row's own term.
    """
    xp = foreign.namespace(points)
    if places.n * len(points) < _FEW_PAIRS or rtol < max(_FINEST, _PLACE_ROUNDING / width):
        return xp.zeros(len(points)), xp.full(len(points), np.inf)
    smoothing = Smoothing.of(kernel, width, rtol, least=1 / places.n)
    found = over_blocks(sources_for(places, points), points, partial(_sums, smoothing, unit))
    found /= places.total / places.heaviest
    return found[0], found[1]


def _sums(smoothing: Smoothing, unit: float, sources: Sources, targets: Array) -> Array:
    """The sums and their errors, (2, m)."""
    backend = sources.backend
    xp = backend.xp
    by_latitude = xp.argsort(sources.rows[:, 0])
    index = by_latitude if sources.has_rows(targets) else xp.argsort(targets[:, 0])
    ordered = sources.take(by_latitude)
    rows = ordered.rows * unit
    targets = rows if index is by_latitude else backend.take(targets, index) * unit
    row_latitudes, latitudes = (backend.to_host(each[:, 0].copy()) for each in (rows, targets))

    # Bands are numbered from the first target, so that one city lies in as few as it can.
    numbers = np.floor((latitudes - latitudes[0]) / (BAND_REACHES * smoothing.reach))
    starts = np.r_[0, np.flatnonzero(np.diff(numbers)) + 1]
    stops = np.r_[starts[1:], len(targets)]
    firsts = np.searchsorted(row_latitudes, latitudes[starts] - smoothing.reach)
    lasts = np.searchsorted(row_latitudes, latitudes[stops - 1] + smoothing.reach, "right")
    found = xp.zeros((2, len(targets)))
    found[1] = math.inf
    total = sources.total

    def fill(own: Backend, k: int) -> int:
        """Serve what is crowded of one band. It returns how many boxes that took."""
        part = slice(starts[k], stops[k])
        near = Sources(own, rows[firsts[k] : lasts[k]], ordered.part(slice(firsts[k], lasts[k]))[1])
        band = Band(own, smoothing, latitudes[starts[k]], latitudes[stops[k] - 1])
        if len(boxes := band.crowded_boxes(near, targets[part])):
            sums = band.sums(near, targets[part], boxes)
            is_served = xp.isfinite(sums)
            errors = smoothing.errors(sums, near.total, total)
            found[0][index[part]] = xp.where(is_served, sums, 0.0)
            found[1][index[part]] = xp.where(is_served, errors, math.inf)
        return len(boxes)

    busy = np.flatnonzero((stops - starts) * (lasts - firsts) >= _FEW_PAIRS)
    if count := sum(backend.side_by_side(fill, busy.tolist())):
        reason = f"the crowded parts of a sphere, in {count} boxes of latitude and longitude"
        record(Step("grid", backend.name, "float64", sources.n, len(targets), {}, reason))
    return found
