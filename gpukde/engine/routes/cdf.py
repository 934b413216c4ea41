"""The Gaussian estimate's cdf, from a lattice or pair by pair.

The differences of the cdf's spline coefficients are a smoothing of the sample, which an FFT
gives. Running totals along each axis then undo the differences.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpukde.backends import NumpyBackend
from gpukde.backends.base import Array, Frame
from gpukde.data import foreign
from gpukde.data.sample import Sample
from gpukde.data.sources import box_depths
from gpukde.engine.patch import MOST_NODES, Patch, along, grown, has_lattices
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
        time = self.job.sources.n * _time_for_a_row(self.job)
        self.ends_search = self.job.algorithm == "auto" and time < _CALL
        # A lattice that was asked for is taken if it fits at all.
        return np.finfo(float).max if self.job.algorithm == "grid" else time

    def run(self) -> Array:
        return self.job.exactly(self.job.sample, self.job.points) / self.job.sample.total

    def report(self, prices: Mapping[Route[Any], float]) -> None:
        """The sums that `exactly` takes report themselves."""


class _Totals(NamedTuple):
    patch: Patch
    coefficients: Array  # of the cdf of the rows in the patch's box
    outside: Sample | None  # the other rows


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

        probes = sample.thinned(int(np.clip(job.m // 8, _FEWEST_PROBES, _MOST_PROBES))).rows
        probes = np.sort((probes - sample.centre) * scales, axis=0)
        cut = (_TAILS * len(probes)).astype(int)
        boxes = np.stack([self.whole, *np.stack([probes[cut], probes[-1 - cut]], axis=1)])
        rows_outside = np.append(0, 2 * d * (cut + 1) / len(probes)) * n
        best = math.inf
        for order in splines.ORDERS:
            if spacing := splines.pair_spacing(order, self.tolerance, d):
                sides = (boxes[:, 1] - boxes[:, 0] + 2 * self.reach) / spacing + 3 * order
                nodes = sides.prod(axis=1)
                times = np.where(nodes <= MOST_NODES, nodes * _NODE, np.inf)
                times += rows_outside * _time_for_a_row(job)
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
        patch, coefficients, outside = totals
        is_on_host = foreign.namespace(job.points) is np
        low, high = backend.to_device(self.frame.origin + patch.box / self.frame.matrix.diagonal())
        targets = xp.clip(backend.to_device(job.points) if is_on_host else job.points, low, high)
        found = xp.empty(job.m)
        backend.gather(targets, coefficients, xp.zeros(1), patch.lattice, self.order, found)
        sums = job.sample.heaviest * (backend.to_host(found) if is_on_host else found)
        if outside:
            sums += job.exactly(outside, job.points)
        return sums / job.sample.total

    def _totals(self) -> _Totals:
        sources = self.job.sources
        frame = self.frame
        box = self.box
        backend = sources.backend
        xp = sources.backend.xp
        outside = None
        if not np.array_equal(box, self.whole):

            def is_outside(rows: Array, _: Array) -> Array:
                own = NumpyBackend() if isinstance(rows, np.ndarray) else backend
                return ~(box_depths(own, rows, frame, box) >= 0)

            outside = self.job.sample.where(is_outside)
            sources = sources.split(frame, box, 0.0)[0]
        d = sources.d
        spacing = self.spacing
        patch = Patch(frame, grown(box, self.reach), self.order * spacing, self.order, spacing)
        w = [backend.to_device(along(k, d, each)) for k, each in enumerate(patch.frequencies)]
        spectrum = patch.transform(sources)
        entries = zip(*np.nonzero(self.covariance), strict=True)
        spectrum *= xp.exp(sum(float(self.covariance[j, k] / -2) * w[j] * w[k] for j, k in entries))
        for k, each in enumerate(patch.frequencies):
            # The difference between neighbouring nodes is the integral over one spacing.
            cycles = each * spacing / (2 * math.pi)
            factor = np.exp(-1j * math.pi * cycles) * np.sinc(cycles) / patch.window_power[k]
            spectrum *= backend.to_device(along(k, d, factor))
        values = backend.irfftn(spectrum, patch.shape)
        for k in range(d):
            values = xp.cumsum(values, axis=k)
        return _Totals(patch, xp.ascontiguousarray(values), outside)


def _time_for_a_row(job: CdfJob) -> float:
    """To sum one row's mass below every point, pair by pair."""
    return job.m * job.cost * job.sources.d * _PAIR
