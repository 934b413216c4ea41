"""A continuous compact kernel on a line, from a fine lattice, with no sorting.

Rows go to the lattice and values come back by straight lines. That changes a row's term by at most
spacing^2 / 4 times the kernel's largest second derivative, plus a part for each corner nearby.
Those errors are summed on the lattice as well. Targets whose bound is too large, and those off the
lattice, are summed exactly from the rows near them.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval

from gpukde.backends.base import Array, Backend, Frame, coordinates
from gpukde.backends.threads import slices
from gpukde.data.sources import Sources, probe
from gpukde.engine.patch import FFT_ROUNDING, Patch, most_nodes
from gpukde.engine.pricing.jobs import FactorJob
from gpukde.engine.pricing.prices import Prices
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.factor_tiles import FactorTiles
from gpukde.engine.routes.running_totals import RunningTotals
from gpukde.kernels.profile import Profile

#: For fewer rows and targets, sorting them takes a few milliseconds and needs no compiler.
_LEAST_ROWS = 1 << 16
#: Straight lines are the B-splines of this order.
_ORDER = 2
#: The share of the tolerance that a sum's bound may take.
_BOUNDED_SHARE = 0.9
#: Where the density is flat, the bound is this share of the tolerance. The rest is for slopes.
_FLAT_SHARE = 1 / 6
#: A row and a target each reach one node beyond themselves, and rounding may add another.
_MARGIN_NODES = 4
#: The box is chosen from so many of the targets, and coordinates are held within `_FARTHEST`.
_PROBES = 4096
_FARTHEST = 1e100
#: A node goes through five FFTs and a few passes, and this many lattices are in memory at once.
_STEPS_PER_NODE = 8
_LATTICES_HELD = 8
#: A row or target that the lattice leaves takes as long as so many sortings, for running totals.
SORTINGS_LEFT = 4
#: A few kernels' constants are kept between calls.
_PROFILES_KEPT = 8
#: The whole route starts about so many steps.
_CALLS = 20


class LineLattice(Route[FactorJob]):
    name = "grid"
    reason = "a compact kernel on a line"

    def why_not(self) -> str | None:
        job = self.job
        if cause := RunningTotals(job).why_not():
            return cause
        self.profile = job.request.kernel.factors[0].profile
        breaks = self.profile.breaks
        if not math.isfinite(breaks[-1] - breaks[0]) or any(map(self.profile.jumps_at, breaks)):
            return "needs a continuous compact kernel"
        is_small = job.algorithm == "auto" and job.sources.n + job.m < _LEAST_ROWS
        if is_small or not (job.request.log and job.m):
            return "needs a relative tolerance and many rows"
        return None

    def price(self) -> float:
        """Find the stretch of the line whose targets are dense enough to repay its nodes."""
        job = self.job
        sources = job.sources
        prices = Prices(sources, np.float64, columns=1)
        spacing = math.sqrt(_FLAT_SHARE * job.request.tolerance / _flat_error(self.profile))
        frame = Frame(sources.centre, job.request.kernel.whiten)
        (y,) = coordinates(np, probe(sources.backend, job.targets, _PROBES), frame)
        y = np.sort(np.clip(y, -_FARTHEST, _FARTHEST))
        rows = sources.n + job.m
        time_per_probe = rows / len(y) * SORTINGS_LEFT * prices.order
        time_per_length = _STEPS_PER_NODE * prices.costs.node / spacing
        # What a box saves is the rise in this from its first probe to its last.
        saved = np.arange(len(y)) * time_per_probe - y * time_per_length
        last = int((saved - np.minimum.accumulate(saved)).argmax())
        first = int(saved[: last + 1].argmin())
        margin = self.profile.reach(0) + _MARGIN_NODES * spacing
        length = y[last] - y[first] + 2 * margin
        if not length / spacing <= most_nodes(sources, _LATTICES_HELD):
            return math.inf
        self.patch = Patch(frame, y[[first, last], None], margin, _ORDER, spacing)
        if job.algorithm == self.name:  # It was asked for, and so is taken if it fits at all.
            return 0.0
        left = len(y) - (last - first + 1)
        passes = _CALLS * prices.call + 2 * rows * self.patch.row_cost(sources)
        return passes + length * time_per_length + left * time_per_probe

    def run(self) -> Array:
        job = self.job
        backend = job.sources.backend
        xp = backend.xp
        sums = self._sums_at_nodes()
        logs = xp.empty(job.m)

        def is_left(own: Backend, part: slice) -> Array:
            found = self._gathered(own, sums, job.targets[part], logs[part])
            return xp.isnan(xp.log(found, out=found))

        left = _indices_where(backend, is_left, job.m)
        if not len(left):
            return logs
        targets = job.targets.take(left, axis=0)
        near = self._sources_near(targets)
        if not len(near):
            logs[left] = -np.inf
            return logs
        rest = replace(job, sources=job.sources.take(near), points=targets, axes=None)
        pairs = FactorTiles(rest)
        # If the rows must be sorted either way, running totals are the quicker.
        logs[left] = (RunningTotals(rest) if pairs.prunes else pairs).run()
        return logs

    def _sums_at_nodes(self) -> Array:
        """At the nodes that the patch serves; NaN where the bound is too large a part of them."""
        sources = self.job.sources
        backend = sources.backend
        patch = self.patch
        offsets = np.arange(-patch.border, patch.border + 1)
        heights = self.profile(offsets * patch.spacing)
        spectrum = patch.transform(sources)

        def smoothed(taps: np.ndarray) -> Array:
            periodic = np.zeros(patch.shape)
            periodic[offsets] = taps
            product = spectrum * backend.rfftn(backend.to_device(periodic))
            return backend.irfftn(product, patch.shape)[patch.border :][: patch.served[0]]

        # A corner's error has a known sign, so half of its bound is taken off in advance.
        corners = _corner_errors(self.profile, offsets, patch.spacing) / 2
        sums = smoothed(heights - corners.sum(axis=0))
        bends = _largest_bend(self.profile) * patch.spacing**2 / 4
        bounds = smoothed(bends + np.abs(corners).sum(axis=0))
        bounds += FFT_ROUNDING * sources.total * float(heights.max())
        is_sure = bounds < _BOUNDED_SHARE * self.job.request.share_of_found * sums
        return backend.xp.where(is_sure, sums, np.nan)

    def _sources_near(self, targets: Array) -> Array:
        """The indices of the rows that may reach these targets."""
        sources = self.job.sources
        xp = sources.backend.xp
        border = self.patch.border
        marks = xp.cumsum(self.patch.spread(Sources(sources.backend, targets, xp.ones(1))) > 0)
        within_border = (marks[2 * border :] - marks[: -2 * border]).astype(np.float64)
        outer = self._outer_sources(targets)
        if not len(outer):
            return outer
        rows = sources.backend.take(sources.rows, outer)
        # Rows near the lattice's ends or beyond them get NaN, and so are kept too.
        is_near = self._gathered(sources.backend, within_border, rows, xp.empty(len(rows))) != 0
        return outer[xp.flatnonzero(is_near)]

    def _outer_sources(self, targets: Array) -> Array:
        """A quick first pass, which drops the rows in the targets' gap about the centre."""
        sources = self.job.sources
        xp = sources.backend.xp
        centre = float(sources.centre[0])
        reach = self.patch.margin / abs(float(self.patch.frame.matrix[0, 0]))
        low = float(xp.where(targets < centre, targets, -np.inf).max()) + reach
        high = float(xp.where(targets < centre, np.inf, targets).min()) - reach

        def is_outer(_: Backend, part: slice) -> Array:
            x = sources.rows[part, 0]
            return (x <= low) | (x >= high)

        return _indices_where(sources.backend, is_outer, sources.n)

    def _gathered(self, backend: Backend, values: Array, rows: Array, out: Array) -> Array:
        """Between values at the nodes from the end of the patch's border on; NaN beyond them."""
        backend.gather(rows, values, backend.xp.zeros(1), self.patch.served_lattice, _ORDER, out)
        return out


def _indices_where(backend: Backend, test: Callable[[Backend, slice], Array], n: int) -> Array:
    """Those in range(n) that pass the test, which is run on parts that stay in the cache."""
    xp = backend.xp

    def of_part(own: Backend, part: slice) -> Array:
        return xp.flatnonzero(test(own, part)) + part.start

    return xp.concatenate(backend.side_by_side(of_part, slices(n, n // (2 * backend.chunk))))


def _corner_errors(profile: Profile, offsets: np.ndarray, spacing: float) -> np.ndarray:
    """For each corner, taps that bound what it adds to a term, with that sign: (corners, offsets).

    A pair's term is a mean over three offsets in a row. If they have a corner between them, one
    is alone on its side, and the error is at most its distance times the change of slope.
    """
    distances = np.abs(offsets - np.array(profile.breaks)[:, None] / spacing)
    return np.where(distances <= 1, distances, 0) * _turns(profile)[:, None] * spacing


@lru_cache(_PROFILES_KEPT)
def _flat_error(profile: Profile) -> float:
    """Where the density is flat, the errors' share of the sum, over the spacing's square."""
    smooth = _largest_bend(profile) / 4 * 2 * profile.reach(0)
    corners = np.abs(_turns(profile)).sum() / 2
    return (smooth + corners) / profile.integrate(lambda k, _: k)


@lru_cache(_PROFILES_KEPT)
def _turns(profile: Profile) -> np.ndarray:
    """The change of slope at each of the profile's breaks."""
    turns = np.zeros(len(profile.breaks))
    for j, (low, high, origin, coefficients) in enumerate(profile.pieces):
        turns[j : j + 2] += polyval([low - origin, high - origin], polyder(coefficients)) * [1, -1]
    return turns


@lru_cache(_PROFILES_KEPT)
def _largest_bend(profile: Profile) -> float:
    """The largest size of the second derivative within a piece."""
    largest = 0.0
    for low, high, origin, coefficients in profile.pieces:
        ends = low - origin, high - origin
        level = np.roots(polyder(coefficients, 3)[::-1]).real
        bends = polyval(np.clip([*ends, *level], *ends), polyder(coefficients, 2))
        largest = max(largest, float(np.abs(bends).max()))
    return largest
