"""A lattice of latitudes and longitudes, over one band of a sphere.

Between two circles of latitude, a kernel of the arc depends only on the difference of longitude. So
the lattice is smoothed by FFTs along its circles, and by sums over the nearby circles across them.
The band is cut into boxes of longitude that share one kernel, and only crowded boxes are made.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Self

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Lattice
from gpukde.data.sources import Sources, probe
from gpukde.engine.patch import FFT_ROUNDING, FINEST_LATTICE
from gpukde.engine.pricing.prices import Prices
from gpukde.kernels import splines

#: A band is up to so many times as high as the kernel's reach, and a box about so many as wide.
BAND_REACHES = 6
_BOX_REACHES = 4
#: Up to this width, in radians, a Gaussian on the sphere is as smooth as the plane's.
WIDEST = 0.1
#: A box has so many more nodes than the spacing needs, for the curve of a small circle.
_SPARE_NODES = 8
#: The shares of the tolerance for aliases, and for each error that does not fall with distance.
_ALIAS_SHARE = 0.4
_FLAT_SHARE = 0.1
#: Splines may magnify the step at which the kernel is cut by so much.
_STEP_GAIN = 10
#: The envelope of a Gaussian is this power of it.
_ENVELOPE_POWER = splines.ENVELOPE**-2
#: A spline of lower order is taken if it allows this share of the widest spacing.
_NEARLY_WIDEST = 0.85
#: The arcs at which the kernel's reach is looked for, and the rows from which crowds are judged.
_ARCS = 400
_PROBES = 512
#: Of a band's sources at a target's longitudes, tiles would visit about this share.
_WITHIN_REACH = 0.4
#: As shares of one node's time in an FFT: its other passes, and each term of a sum across circles.
_PASSES = 3
_TERM = 0.05
#: Nanoseconds on the host for each entry of the kernel's table, and a band's calls as steps.
_ENTRY_TIME = 5
_CALLS = 20
#: So many of those entries are made at once, and stay in the cache.
_ENTRIES = 1 << 17

_NODES_AS_GIVEN = Lattice(np.zeros(2), np.eye(2), np.zeros(2))


@dataclass(frozen=True)
class Smoothing:
    """A kernel, and what a lattice needs for its sums. Angles are in radians."""

    kernel: Callable[[np.ndarray], np.ndarray]
    height: float  # the kernel at an arc of 0
    reach: float  # beyond which it is taken as 0
    order: int  # of the spline
    spacing: float
    sharpening: np.ndarray  # weights for neighbouring circles, which undo the spline's smoothing
    aliasing: float  # the error, as a share of the envelope
    flat: float  # the error that does not fall with distance, as a share of height times weight
    pair_cost: float  # the time of a pair that no lattice serves, over that of a Gaussian's

    @classmethod
    def of(
        cls,
        kernel: Callable[[np.ndarray], np.ndarray],
        width: float,
        rtol: float,
        least: float,
        pair_cost: float,
    ) -> Self:
        """It meets rtol where the kernel's mean is at least the share `least` of its height."""
        width = min(width, WIDEST)
        aliasing = max(_ALIAS_SHARE * rtol * least ** (1 - _ENVELOPE_POWER), FINEST_LATTICE)
        flat = max(_FLAT_SHARE * rtol * least, FFT_ROUNDING)
        widest = splines.spacing_for_cut_off(flat / (2 * splines.ALIASES_PER_AXIS))
        assert widest
        for order in splines.ORDERS:
            spacing = min(splines.point_spacing(order, aliasing, 2) or 0, widest)
            if spacing >= _NEARLY_WIDEST * widest:
                break
        arcs = np.geomspace(width, math.pi, _ARCS)
        height = float(kernel(np.zeros(1))[0])
        beyond = arcs[kernel(arcs) < height * flat / _STEP_GAIN]
        reach = float(beyond.min(initial=math.pi))
        sharpening, missed = _sharpening(order, spacing, flat)
        flat = 2 * flat + 2 * missed + FFT_ROUNDING
        return cls(
            kernel, height, reach, order, spacing * width, sharpening, aliasing, flat, pair_cost
        )

    def may_repay(self, sources: Sources, n: Array, m: Array) -> Array:
        """Whether all the pairs of so many rows and targets take longer than any band does."""
        prices = Prices(sources, np.float64, columns=1)
        entries = (2 * self.reach / self.spacing) ** 3
        least = entries * _ENTRY_TIME + _CALLS * prices.call + _PASSES * (n + m) * prices.order
        return n * m * self.pair_cost * prices.pair > least

    def errors(self, sums: Array, near: float, total: float) -> Array:
        """Bounds on the errors of these sums, if rows of the weight `near` were spread."""
        # By Hölder's inequality, the sum of the kernels' envelopes is at most this.
        envelope = (self.height * near) ** (1 - _ENVELOPE_POWER) * abs(sums) ** _ENVELOPE_POWER
        return self.aliasing * envelope + self.flat * self.height * total


class Band:
    """The lattice for targets with latitudes from `low` to `high`. Places are in radians.

    Its sources must lie within the kernel's reach of those latitudes.
    """

    def __init__(self, backend: Backend, smoothing: Smoothing, low: float, high: float) -> None:
        from scipy.fft import next_fast_len

        self.backend = backend
        self.smoothing = smoothing
        self.low = low
        reach, spacing = smoothing.reach, smoothing.spacing
        #: How many circles the sharpening reads on each side.
        self.fringe = len(smoothing.sharpening) // 2
        #: How many circles the targets' stencils touch.
        self.circles = int((high - low) / spacing) + smoothing.order + 1
        #: How many circles the kernel spans on each side.
        self.span = math.ceil(reach / spacing) + 1
        overhang = smoothing.order // 2 + self.fringe + 1
        highest = max(-low, high)
        if highest + overhang * spacing + reach > math.pi / 2:
            self.span += 2 * overhang  # Circles past a pole come back down its other side.

        #: The most longitude between a target and a source that reaches it.
        self.across = math.pi
        if highest + reach < math.pi / 2:
            self.across = math.asin(math.sin(reach) / math.cos(highest))
        self.boxes = int(2 * math.pi / (_BOX_REACHES * self.across)) or 1
        margin = self.across if self.boxes > 1 else 0.0  # One box is a whole circle.
        angle = 2 * math.pi / self.boxes + 2 * margin
        radius = math.cos(max(low - reach, -high - reach, 0))
        #: A box's nodes on each circle: its `core`, with a `margin` at each end.
        self.length = 2 * next_fast_len(math.ceil((angle * radius / spacing + _SPARE_NODES) / 2))
        self.margin = math.ceil(self.length * margin / angle)
        self.core = self.length - 2 * self.margin

    def crowded_boxes(self, sources: Sources, targets: Array) -> np.ndarray:
        """The sorted numbers of the boxes that take less time than their pairs would."""
        prices = Prices(sources, np.float64, columns=1)
        around = np.sort(sources.probe(_PROBES)[:, 1] % (2 * math.pi))
        stands_for = self.smoothing.pair_cost * _WITHIN_REACH * sources.n / len(around)
        around = np.concatenate([around - 2 * math.pi, around, around + 2 * math.pi])
        probes = probe(self.backend, targets, _PROBES)
        longitudes = probes[:, 1] % (2 * math.pi)
        near = np.searchsorted(around, longitudes + self.across)
        near -= np.searchsorted(around, longitudes - self.across)
        each = (near * stands_for * prices.pair + prices.order) * len(targets) / len(probes)
        boxes, box_of = np.unique(self._in_boxes(np, probes)[0], return_inverse=True)

        terms = 2 * self.span + 1
        nodes = (self.circles + 2 * self.fringe) * self.length
        saved = np.bincount(box_of, each) - nodes * prices.costs.node * (_PASSES + _TERM * terms)
        if saved[saved > 0].sum() < nodes * terms * _ENTRY_TIME + _CALLS * prices.call:
            return boxes[:0]
        return boxes[saved > 0]

    def sums(self, sources: Sources, targets: Array, boxes: np.ndarray) -> Array:
        """The sums of weight times kernel, (m,); NaN for targets that are not in these boxes."""
        backend = self.backend
        xp = backend.xp
        order = self.smoothing.order
        made = backend.to_device(boxes)
        sharpening = backend.to_device(self.smoothing.sharpening)

        def sharpened(values: Array) -> Array:
            return _across_circles(xp, values, len(sharpening), repeat(sharpening), "j,bjm->bm")

        spectrum = xp.fft.rfftn(sharpened(self._spread(sources, made)), axes=(2,))
        parts = xp.ascontiguousarray(spectrum).view(np.float64)
        parts = _across_circles(xp, parts, 2 * self.span + 1, self._transforms(), "jm,bjm->bm")
        values = xp.fft.irfftn(sharpened(parts).view(np.complex128), (self.length,), axes=(2,))
        values = xp.concatenate([values, values[:, :, : order - 1]], axis=2)

        box, along = self._in_boxes(xp, targets)
        north = (targets[:, 0] - self.low) / self.smoothing.spacing
        nodes = _on_stacked_boxes(xp, made, self.circles, box, north, along)
        result = xp.empty(len(targets))
        stacked = values.reshape(-1, values.shape[2])
        backend.gather(nodes, stacked, xp.zeros(1), _NODES_AS_GIVEN, order, result)
        return result

    def _spread(self, sources: Sources, made: Array) -> Array:
        """The weights on the nodes, (boxes, circles, length)."""
        xp = self.backend.xp
        order = self.smoothing.order
        border = self.span + 2 * self.fringe
        circles = self.circles + 2 * border
        stacked = xp.zeros((len(made) * circles, self.length + order - 1))
        box, along = self._in_boxes(xp, sources.rows)
        north = (sources.rows[:, 0] - self.low) / self.smoothing.spacing + border
        for shift in (-1, 0, 1) if self.margin else (0,):  # Margins lie in the boxes next door.
            beside = (box + shift) % self.boxes
            nodes = _on_stacked_boxes(xp, made, circles, beside, north, along - shift * self.core)
            self.backend.spread(nodes, sources.weights, _NODES_AS_GIVEN, order, stacked)
        stacked[:, : order - 1] += stacked[:, self.length :]  # The last stencils wrap round.
        return stacked.reshape(len(made), circles, -1)[:, :, : self.length]

    def _in_boxes(self, xp: Array, places: Array) -> tuple[Array, Array]:
        """Each place's box, and how many nodes along that it lies."""
        turned = places[:, 1] * (self.boxes / (2 * math.pi))
        box = xp.floor(turned)
        along = xp.minimum(turned - box, 1 - FINEST_LATTICE) * self.core + self.margin
        return box.astype(np.int64) % self.boxes, along

    def _transforms(self) -> Iterator[Array]:
        """For each circle, the kernel to those in its span, by frequency: (span, length + 2).

        It is real, so each entry comes twice: for a spectrum's real and imaginary parts.
        """
        spacing = self.smoothing.spacing
        first = 1 - self.smoothing.order // 2 - self.fringe
        latitudes = self.low + spacing * (first + np.arange(self.circles + 2 * self.fringe))
        step = max(1, _ENTRIES // ((2 * self.span + 1) * self.length))
        for start in range(0, len(latitudes), step):
            found = self._transforms_at(latitudes[start : start + step, None, None])
            yield from self.backend.to_device(found.repeat(2, axis=2))

    def _transforms_at(self, latitudes: np.ndarray) -> np.ndarray:
        smoothing = self.smoothing
        north = smoothing.spacing * np.arange(-self.span, self.span + 1)[:, None]
        steps = np.arange(self.length // 2 + 1)
        east = steps[: self.margin + 1] if self.margin else steps
        east = east * (2 * math.pi / self.boxes / self.core)
        haversines = np.cos(latitudes) * np.cos(latitudes + north) * np.sin(east / 2) ** 2
        haversines += np.sin(north / 2) ** 2
        np.clip(haversines, 0, 1, out=haversines)
        is_near = haversines <= math.sin(smoothing.reach / 2) ** 2
        table = np.zeros(haversines.shape)
        table[is_near] = smoothing.kernel(2 * np.arcsin(np.sqrt(haversines[is_near])))
        transforms = np.fft.hfft(table, self.length)[:, :, : len(steps)]
        return transforms / splines.transform(2 * smoothing.order, steps / self.length)


def _on_stacked_boxes(
    xp: Array, made: Array, circles: int, box: Array, north: Array, along: Array
) -> Array:
    """Coordinates, (m, 2), on the boxes `made`, each above the last. Other boxes are off it."""
    place = xp.minimum(xp.searchsorted(made, box), len(made) - 1)
    return xp.stack([xp.where(made.take(place) == box, north + place * circles, -1.0), along], 1)


def _across_circles(
    xp: Array, values: Array, run: int, weights: Iterator[Array], subscripts: str
) -> Array:
    """Weighted sums over each `run` of neighbouring circles, of values (boxes, circles, length)."""
    result = xp.empty((len(values), values.shape[1] - run + 1, values.shape[2]))
    for first in range(result.shape[1]):
        result[:, first] = xp.einsum(subscripts, next(weights), values[:, first : first + run])
    return result


@cache
def _sharpening(order: int, spacing: float, allowed: float) -> tuple[np.ndarray, float]:
    """The fewest weights that undo the spline for a Gaussian, and their error beside its peak."""
    cycles = np.linspace(0, 0.5, _ARCS)
    gaussian = np.exp(-((2 * math.pi * cycles / spacing) ** 2) / 2)
    smoothed = gaussian * splines.transform(order, cycles)
    for count in range(2, 2 * order):
        basis = np.cos(2 * math.pi * np.outer(cycles, np.arange(count))) * smoothed[:, None]
        weights = np.linalg.lstsq(basis, gaussian, FFT_ROUNDING / _ARCS)[0]
        missed = float(np.abs(basis @ weights - gaussian).sum() / gaussian.sum())
        if missed < allowed:
            break
    return np.r_[weights[:0:-1] / 2, weights[0], weights[1:] / 2], missed
