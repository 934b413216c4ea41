"""The Gaussian estimate's cdf from a lattice, in up to three dimensions.

The differences of the cdf's spline coefficients are a smoothing of the sample, which an FFT
gives. Running totals along each axis then undo the differences.
"""

import math
from functools import lru_cache

import numpy as np

from gpukde.backends.base import Array, Frame
from gpukde.engine.patch import Patch, along
from gpukde.engine.planner import MAX_NODES
from gpukde.engine.report import Step, record
from gpukde.engine.sample import Sample
from gpukde.engine.settings import FINEST
from gpukde.engine.sources import Sources, box_depths, central_point
from gpukde.engine.survey import grown
from gpukde.kernels import gaussian, splines

#: The shares of each tail that may be left off the lattice.
_TAILS = np.array([1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 1e-2, 1e-1])
#: Nanoseconds for a node, and for one axis of a pair that is summed by itself.
_NODE, _PAIR = 30.0, 4.0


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
        self._made = lru_cache(1)(self._make)

    def at(self, points: np.ndarray, repeats: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The sums, (m,), and the indices of the rows that they leave out.

        None if it is quicker to sum each pair, which would have to be done `repeats` times.
        """
        sample, route, m = self.sample, self.sample.settings.route, len(points)
        if sample.d > 3 or route not in ("auto", "grid"):
            return None
        each_row = m * repeats * sample.d * _PAIR
        if route == "auto" and sample.n * each_row < 1e5:
            return None
        probes = (
            sample.thinned(int(np.clip(m // 8, 1 << 10, 1 << 17))).rows - self.frame.origin
        ) * self.frame.matrix.diagonal()
        probes = np.sort(probes, axis=0)
        ends = (_TAILS * len(probes)).astype(int)
        left = np.append(0, 2 * sample.d * (ends + 1) / len(probes)) * sample.n
        boxes = np.stack([self.whole, *np.stack([probes[ends], probes[-1 - ends]], axis=1)])
        least, best = sample.n * each_row if route == "auto" else math.inf, None
        for order, spacing in self.spacings.items():
            with np.errstate(all="ignore"):
                sides = (boxes[:, 1] - boxes[:, 0] + 2 * self.reach) / spacing + 3 * order
                nodes = sides.prod(axis=1)
            times = np.where(nodes <= MAX_NODES, nodes * _NODE + left * each_row, np.inf)
            times += (sample.n + m) * (4 + order**sample.d / 4)
            if times.min() < least:
                least, best = times.min(), (boxes[times.argmin()].tobytes(), order)
        if best is None:
            return None

        patch, values, sources, outside = self._made(*best, sample.n * m)
        backend, scales = sources.backend, self.frame.matrix.diagonal()
        record(
            Step("grid", backend.name, "float64", sample.n, m, {}, "running totals of a lattice")
        )
        targets = backend.to_device(np.clip(points, *(self.frame.origin + patch.box / scales)))
        found = backend.xp.empty(m)
        backend.gather(targets, values, backend.xp.zeros(1), patch.lattice, patch.order, found)
        unit = 1.0 if sample.weights is None else sample.weights.max()
        return unit * backend.to_host(found), outside

    def _make(self, key: bytes, order: int, pairs: int) -> tuple[Patch, Array, Sources, np.ndarray]:
        sample, box, d = self.sample, np.frombuffer(key).reshape(2, -1), self.sample.d
        sources = sample.sources(sample.settings.backend_for(pairs if d > 1 else 64 * sample.n))
        backend, xp, outside = sources.backend, sources.backend.xp, np.zeros(0, int)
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
        return patch, xp.ascontiguousarray(values), sources, outside
