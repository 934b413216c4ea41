"""The Gaussian estimate's cdf from a lattice, in up to three dimensions.

The differences of the cdf's spline coefficients are a smoothing of the sample, which an FFT
gives. Running totals along each axis then undo the differences.
"""

import math
from typing import Any

import numpy as np

from gpukde.backends.base import Array, Frame
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources, box_depths, central_point
from gpukde.engine.patch import Patch, along
from gpukde.engine.planner import MAX_NODES
from gpukde.engine.survey import grown
from gpukde.kernels import gaussian, splines
from gpukde.runtime.report import Step, record
from gpukde.runtime.settings import FINEST

#: The shares of each tail that may be left off the lattice.
_TAILS = np.array([1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 1e-2, 1e-1])
#: Nanoseconds for any lattice, a node, a node of a row's stencil, and one axis of a lone pair.
_CALL, _NODE, _STENCIL, _PAIR = 1e5, 30.0, 0.25, 4.0


class Cumulative:
    """Sums of each row's weight times its kernel's mass below a point."""

    def __init__(self, sample: Sample, H: np.ndarray) -> None:
        self.sample, d = sample, sample.d
        # On a line more digits cost little, and quantiles in the tails need them.
        tolerance = FINEST if d == 1 else max(sample.settings.rtol / 2 ** (d + 1), FINEST)
        # The axes must stay the data's. In these units the kernel's spectrum is 1 wide on each.
        scales = np.linalg.norm(gaussian.whitener(H), axis=0)
        self.frame = Frame(central_point(sample.rows), np.diag(scales))
        self.covariance = H * scales * scales[:, None]
        self.reach = gaussian.reach(0.1 * tolerance) * np.sqrt(self.covariance.diagonal())
        spacings = {order: splines.pair_spacing(order, tolerance, d) for order in splines.ORDERS}
        self.spacings = {order: spacing for order, spacing in spacings.items() if spacing}
        with np.errstate(all="ignore"):
            self.whole = (sample.limits - self.frame.origin) * scales
        self._last: tuple[Any, tuple[Patch, Array, np.ndarray]] | None = None

    def at(self, points: np.ndarray, repeats: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The sums, (m,), and the indices of the rows that they leave out.

        None if it is quicker to sum each pair, which would have to be done `repeats` times.
        """
        sample, m = self.sample, len(points)
        if (plan := self._plan(m, repeats)) is None:
            return None
        box, order = plan
        backend = sample.settings.backend_for(sample.n * (m if sample.d > 1 else 64))
        key, last = (box.tolist(), order, backend.key), self._last
        if last is None or last[0] != key:  # A search for quantiles asks again and again.
            last = self._last = key, self._make(sample.sources(backend), box, order)
        patch, values, outside = last[1]
        record(Step("grid", backend.name, "float64", sample.n, m, {}, "totals over a lattice"))
        ends = self.frame.origin + patch.box / self.frame.matrix.diagonal()
        targets, found = backend.to_device(np.clip(points, *ends)), backend.xp.empty(m)
        backend.gather(targets, values, backend.xp.zeros(1), patch.lattice, order, found)
        return sample.heaviest * backend.to_host(found), outside

    def _plan(self, m: int, repeats: int) -> tuple[np.ndarray, int] | None:
        """The box of rows and the spline order that take the least time, if any beats pairs."""
        (n, d), route = self.sample.rows.shape, self.sample.settings.route
        time_off_lattice = m * repeats * d * _PAIR  # for one row
        best, best_time = None, n * time_off_lattice if route == "auto" else math.inf
        if d > 3 or route not in ("auto", "grid") or best_time < _CALL:
            return None
        probes = self.sample.thinned(int(np.clip(m // 8, 1 << 10, 1 << 17))).rows
        probes = np.sort((probes - self.frame.origin) * self.frame.matrix.diagonal(), axis=0)
        cut = (_TAILS * len(probes)).astype(int)
        boxes = np.stack([self.whole, *np.stack([probes[cut], probes[-1 - cut]], axis=1)])
        rows_off = np.append(0, 2 * d * (cut + 1) / len(probes)) * n
        for order, spacing in self.spacings.items():
            with np.errstate(all="ignore"):
                sides = (boxes[:, 1] - boxes[:, 0] + 2 * self.reach) / spacing + 3 * order
                nodes = sides.prod(axis=1)
            times = np.where(nodes <= MAX_NODES, nodes * _NODE, np.inf)
            times += rows_off * time_off_lattice + (n + m) * (_PAIR + order**d * _STENCIL)
            if times.min() < best_time:
                best, best_time = (boxes[times.argmin()], order), times.min()
        return best

    def _make(
        self, sources: Sources, box: np.ndarray, order: int
    ) -> tuple[Patch, Array, np.ndarray]:
        """The patch, the cdf's coefficients on it, and the indices of the rows outside the box."""
        backend, xp, d, outside = sources.backend, sources.backend.xp, sources.d, np.zeros(0, int)
        if not np.array_equal(box, self.whole):
            inside = box_depths(backend, sources.rows, self.frame, box) >= 0
            outside = backend.to_host(xp.flatnonzero(~inside))
            sources = sources.take(xp.flatnonzero(inside))
        spacing = self.spacings[order]
        patch = Patch(self.frame, grown(box, self.reach), order * spacing, order, spacing)
        w = [backend.to_device(along(k, d, each)) for k, each in enumerate(patch.frequencies)]
        spectrum = patch.transform(sources)
        entries = zip(*np.nonzero(self.covariance), strict=True)
        spectrum *= xp.exp(sum(float(self.covariance[j, k] / -2) * w[j] * w[k] for j, k in entries))
        for k, each in enumerate(patch.frequencies):
            cycles = each * spacing / (2 * math.pi)
            factor = np.exp(-1j * math.pi * cycles) * np.sinc(cycles) / patch.window_power[k]
            spectrum *= backend.to_device(along(k, d, factor))
        values = backend.irfftn(spectrum, patch.shape)
        for k in range(d):
            values = xp.cumsum(values, axis=k)
        return patch, xp.ascontiguousarray(values), outside
