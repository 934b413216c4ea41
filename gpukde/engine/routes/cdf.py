"""The Gaussian estimate's cdf, from a lattice or pair by pair.

The differences of the cdf's spline coefficients are a smoothing of the sample, which an FFT
gives. Running totals along each axis then undo the differences.

Rows beyond the lattice's box are moved onto its faces. That changes the cdf only at points within
a kernel's reach of those faces or beyond them, which are then put right pair by pair.
"""

import math
from collections.abc import Mapping
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from gpukde.backends.base import Array, Frame, coordinates
from gpukde.data import foreign
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources, box_depths
from gpukde.data.stores import Block
from gpukde.engine.patch import Patch, along, grown, has_lattices, most_nodes, opened
from gpukde.engine.pricing.jobs import CdfJob
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.patches import NO_LATTICE
from gpukde.kernels import gaussian, splines
from gpukde.runtime.settings import FINEST

#: The shares of each tail that may be left off the lattice.
_TAILS = np.array([1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 1e-2, 1e-1])
#: The tails are measured on about an eighth as many rows as there are points, within these.
_FEWEST_PROBES = 1 << 10
_MOST_PROBES = 1 << 17
#: The share of the tolerance for the kernels' mass beyond the lattice.
_BEYOND_SHARE = 0.1
#: The nodes and their spectrum are in memory together.
_LATTICES_HELD = 2
#: Nanoseconds for any lattice, a node, a node of a row's stencil, and one axis of a lone pair.
_CALL = 1e5
_NODE = 30.0
_STENCIL = 0.25
_PAIR = 4.0


class CdfByPairs(Route[CdfJob]):
    name = "direct"

    def is_asked_for(self) -> bool:
        return True

    def price(self) -> float:
        time = self.job.sources.n * self.job.m * _time_for_a_pair(self.job)
        self.ends_search = self.job.algorithm == "auto" and time < _CALL
        # A lattice that was asked for is taken if it fits at all.
        return np.finfo(float).max if self.job.algorithm == "grid" else time

    def run(self) -> Array:
        return self.job.exactly(self.job.sample, self.job.points) / self.job.sample.total

    def report(self, prices: Mapping[Route[Any], float]) -> None:
        """The sums that `exactly` takes report themselves."""


class _Totals(NamedTuple):
    patch: Patch
    coefficients: Array  # of the cdf, once the rows are all in the box
    unmoved: np.ndarray  # the box of points at which that is the sample's own cdf
    outside: Sample | None  # the rows that were moved
    moved: Sample | None  # the same, on the box's faces


class CdfLattice(Route[CdfJob]):
    name = "grid"
    reason = "totals over a lattice"

    def why_not(self) -> str | None:
        return None if has_lattices(self.job.sources.d) else NO_LATTICE

    def price(self) -> float:
        """Find the box of rows and the spline order that take the least time."""
        job = self.job
        sample = self.job.sample
        n = sample.n
        d = sample.d
        # On a line more digits cost little, and quantiles in the tails need them. Elsewhere the
        # errors at the 2^d corners of a box add up.
        self.tolerance = FINEST if d == 1 else max(sample.settings.rtol / 2 ** (d + 1), FINEST)
        # The axes must stay the data's. In these units the kernel's spectrum is 1 wide on each.
        scales = np.linalg.norm(gaussian.whitener(job.H), axis=0)
        self.frame = Frame(sample.centre, np.diag(scales))
        self.covariance = job.H * scales * scales[:, None]
        deviations = np.sqrt(self.covariance.diagonal())
        self.reach = gaussian.reach(_BEYOND_SHARE * self.tolerance) * deviations
        self.whole = (sample.limits - sample.centre) * scales

        boxes, pairs = self._boxes()
        best = math.inf
        for order in splines.ORDERS:
            if spacing := splines.pair_spacing(order, self.tolerance, d):
                sides = (boxes[:, 1] - boxes[:, 0] + 2 * self.reach) / spacing + 3 * order
                nodes = sides.prod(axis=1)
                fits = nodes <= most_nodes(job.sources, _LATTICES_HELD)
                times = np.where(fits, nodes * _NODE, np.inf)
                times += pairs * _time_for_a_pair(job)
                times += (n + job.m) * (_PAIR + order**d * _STENCIL)
                if times.min() < best:
                    best = float(times.min())
                    self.box = boxes[times.argmin()]
                    self.order = order
                    self.spacing = spacing
        return best

    def run(self) -> Array:
        job = self.job
        backend = self.job.sources.backend
        xp = backend.xp
        key = (self.box.tobytes(), self.order, backend.key)
        if (totals := job.kept.get(key)) is None:  # A search for quantiles asks again and again.
            job.kept.clear()
            totals = job.kept[key] = self._totals()
        patch, coefficients, unmoved, outside, moved = totals
        is_on_host = foreign.namespace(job.points) is np
        points = backend.to_device(job.points) if is_on_host else job.points
        low, high = backend.to_device(self._in_data_units(patch.box))
        found = xp.empty(job.m)
        backend.gather(
            xp.clip(points, low, high), coefficients, xp.zeros(1), patch.lattice, self.order, found
        )
        sums = job.sample.heaviest * (backend.to_host(found) if is_on_host else found)
        if outside and moved:
            depths = box_depths(backend, points, self.frame, unmoved)
            fringe = xp.flatnonzero(~(depths >= 0))
            fringe = backend.to_host(fringe) if is_on_host else fringe
            if len(fringe):
                near = job.points.take(fringe, axis=0)
                sums[fringe] += job.exactly(outside, near) - job.exactly(moved, near)
        return sums / job.sample.total

    def _boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Boxes to try, (k, 2, d), and about how many pairs each would leave to be summed."""
        job = self.job
        count = int(np.clip(job.m // 8, _FEWEST_PROBES, _MOST_PROBES))
        rows = coordinates(np, job.sample.thinned(count).rows, self.frame)
        count = rows.shape[1]
        ordered = np.sort(rows, axis=1).T
        cut = (_TAILS * count).astype(int)
        inner = np.stack([ordered[cut], ordered[-1 - cut]], axis=1)
        boxes = np.stack([self.whole, *np.clip(grown(inner, self.reach), *self.whole)])
        cut_sides = (boxes != self.whole).sum(axis=(1, 2))
        # Between the last probe and the next lie about as many rows as a probe stands for.
        rows_outside = (_count_beyond(ordered, boxes) + cut_sides) * job.sample.n / count
        fringe = np.full(len(boxes), job.m)
        if job.m > _FEWEST_PROBES:  # For fewer, every step of a search keeps to one lattice.
            points = coordinates(np, foreign.to_host(job.points[:: job.m // count + 1]), self.frame)
            beyond = _count_beyond(np.sort(points, axis=1).T, self._unmoved(boxes))
            fringe = np.minimum((beyond + cut_sides) * job.m / points.shape[1], job.m)
        return boxes, 2 * rows_outside * fringe

    def _unmoved(self, boxes: np.ndarray) -> np.ndarray:
        """Where the cdf is the same after the rows outside the boxes are moved onto them."""
        is_open = np.isinf(opened(boxes, self.whole))
        return np.where(is_open, opened(boxes, self.whole), grown(boxes, -self.reach))

    def _in_data_units(self, box: np.ndarray) -> np.ndarray:
        return self.frame.origin + box / self.frame.matrix.diagonal()

    def _totals(self) -> _Totals:
        sources = self.job.sources
        backend = sources.backend
        sample = self.job.sample
        limits = np.where(self.box == self.whole, sample.limits, self._in_data_units(self.box))
        box = coordinates(np, limits, self.frame).T  # as the limits have been rounded
        spacing = self.spacing
        patch = Patch(self.frame, grown(box, self.reach), self.order * spacing, self.order, spacing)

        def onto_box(rows: Array, weights: Array) -> Block:
            return foreign.namespace(rows).clip(rows, *foreign.beside(rows, limits)), weights

        def is_outside(rows: Array, _: Array) -> Array:
            low, high = foreign.beside(rows, limits)
            return reduce(or_, ((x < low[k]) | (x > high[k]) for k, x in enumerate(rows.T)))

        def spread(own: Sources) -> Array:
            return patch.spread(Sources(own.backend, *onto_box(own.rows, own.weights)))

        outside = None if np.array_equal(box, self.whole) else sample.where(is_outside)
        spectrum = backend.rfftn(sources.added_up(spread if outside else patch.spread))
        self._smooth(patch, spectrum)
        values = backend.part_of_irfftn(spectrum, patch.shape, (slice(None),) * sources.d)
        del spectrum
        for k in range(sources.d):
            values = backend.xp.cumsum(values, axis=k)
        values = backend.xp.ascontiguousarray(values)
        moved = outside and outside.rewritten(onto_box)
        return _Totals(patch, values, self._unmoved(box), outside, moved)

    def _smooth(self, patch: Patch, spectrum: Array) -> None:
        """Turn the rows' spectrum into that of the differences of the cdf's coefficients."""
        backend = self.job.sources.backend
        d = len(patch.shape)
        w = [along(k, d, each) for k, each in enumerate(patch.frequencies)]
        exponent = backend.xp.zeros(spectrum.shape)
        for j, k in zip(*np.nonzero(np.triu(self.covariance)), strict=True):
            exponent -= backend.to_device(self.covariance[j, k] / (1 + (j == k)) * w[j] * w[k])
        spectrum *= backend.xp.exp(exponent, out=exponent)
        for k, each in enumerate(patch.frequencies):
            # The difference between neighbouring nodes is the integral over one spacing.
            cycles = each * patch.spacing / (2 * math.pi)
            factor = np.exp(-1j * math.pi * cycles) * np.sinc(cycles) / patch.window_power[k]
            spectrum *= backend.to_device(along(k, d, factor))


def _count_beyond(ordered: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """For each box, how many values are beyond it in all, among sorted columns, (count, d)."""
    return np.sum(
        [
            x.searchsorted(boxes[:, 0, k]) + len(x) - x.searchsorted(boxes[:, 1, k], "right")
            for k, x in enumerate(ordered.T)
        ],
        axis=0,
    )


def _time_for_a_pair(job: CdfJob) -> float:
    """To find one row's mass below one point."""
    return job.cost * job.sources.d * _PAIR
