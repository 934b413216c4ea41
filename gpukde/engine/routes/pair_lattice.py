"""The "grid" route for pairs: one power spectrum gives every bandwidth and derivative."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpukde.backends.base import Array, Backend
from gpukde.engine.patch import FINEST_LATTICE, Patch, Placement, along, has_lattices, most_nodes
from gpukde.engine.pricing.jobs import PairJob
from gpukde.engine.pricing.prices import Prices
from gpukde.engine.routes.pair_spectrum import Spectrum, longest_lag, widest_spacing
from gpukde.engine.routes.patches import NO_LATTICE, PatchRoute, rest_times

#: Lags are tapered by a normal cdf, a bandwidth wide, so that no low frequency leaks into the high
#: ones. They end this many bandwidths beyond its middle.
_TAPER_TAIL = 4.5
#: Tapering takes another FFT, which is repaid if it leaves less than this share of the nodes.
_TAPERED_SHARE = 0.3
#: Clearing a lattice, its FFT and the taper take about as long as this many FFTs. A GPU must also
#: plan them.
_TRANSFORMS = 1.6
_TRANSFORMS_WITH_PLANS = 2.5
#: A sample is small if it has fewer numbers than this share of a backend's workspace.
_SMALL_SHARE = 1 / 16
#: A plan that takes this many nanoseconds has a border through dense rows, or a great many rows.
_SLOW_PLAN = 2e9
#: A lattice of so many nodes takes about as long as planning another does.
_PLANNING_NODES = 1 << 15
#: Room that may not be needed gets this share of the nodes that another pass would cost.
_SPARE_SHARE = 0.6
#: A lattice that is kept may serve kernels up to so many times narrower, by dimension.
_MOST_REFINEMENT = {1: 16, 2: 3, 3: 3}
#: It may serve kernels so many times wider, if it then has at most this many times the nodes.
_WIDENINGS = (4, 2)
_LITTLE_LARGER = 1.25
#: On a line, a lattice of up to so many nodes is made in less time than tiles take to be priced.
_SHORT_LINE = 1 << 13


class PairLattice(PatchRoute[PairJob]):
    _fills_spare_room = False

    @property
    def lattices_held(self) -> float:
        job = self.job
        backend = job.sources.backend
        # The nodes and their spectrum. A search in 3-D keeps as much again of other patches.
        held = 3 if job.sources.d == 3 and job.request.uses > 1 else 2
        if self._fills_spare_room:
            return held / 2
        # A border through the dense rows has a great many pairs. So where the rows themselves take
        # little of the host's memory, the first lattice may take more.
        is_small = job.sources.n * job.sources.d < _SMALL_SHARE * backend.workspace
        return held - (is_small and not job.patches and backend.xp is np)

    def price(self) -> float:
        """A slow plan's first lattice may have the room that a transform in place leaves."""
        sources = self.job.sources
        in_place = sources.backend.transforms_in_place and sources.is_in_one_place and sources.d > 1
        if super().price() > _SLOW_PLAN and in_place and not self.job.patches:
            self._fills_spare_room = True
            self.search()
        return self.time

    def why_not(self) -> str | None:
        is_coarse_enough = self.job.request.aliasing >= 10 * FINEST_LATTICE
        return None if has_lattices(self.job.sources.d) and is_coarse_enough else NO_LATTICE

    def search(self) -> None:
        job = self.job
        probes = job.probes
        extent = probes.source_extent
        # The lattice is periodic, so its two margins together keep pairs from wrapping round.
        margin = job.request.reach / 2
        self.try_boxes(probes, extent[None], margin)
        if self._tries_smaller_boxes():
            boxes = np.clip(probes.boxes(), *extent)
            # Tiles visit each pair once, which is half the work of sums at the same rows.
            rest = rest_times(job.prices, probes, boxes, extent, job.request.uses / 2)
            self.try_boxes(probes, boxes, margin, rest)
        if self.patch:
            self.placement = Placement.of(self.patch, extent, extent)

    def make_room(self) -> None:
        """Serve wider and narrower kernels too, as far as that costs less than another lattice."""
        assert self.placement
        sources = self.job.sources
        patch = self.placement.patch
        most = most_nodes(sources, self.lattices_held)
        spare = min(_SPARE_SHARE * sources.spare_nodes + _PLANNING_NODES, most)
        allowed = min(max(spare, _LITTLE_LARGER * math.prod(patch.shape)), most)
        widened = (replace(patch, margin=times * patch.margin) for times in _WIDENINGS)
        patch = next((each for each in widened if math.prod(each.shape) <= allowed), patch)
        room = (spare / math.prod(patch.shape)) ** (1 / sources.d)
        finer = min(max(room, 1), _MOST_REFINEMENT[sources.d])
        patch = replace(patch, spacing=patch.spacing / finer)
        self.placement = self.placement._replace(patch=patch)

    def run(self) -> Spectrum:
        assert self.placement
        sources = self.job.sources
        request = self.job.request
        patch = self.placement.patch
        lag = longest_lag(2 * patch.margin, request.cut)
        patch, spectrum = _tapered(sources.backend, patch, patch.transform(sources), lag)
        return Spectrum(sources.backend, patch, spectrum, request)

    def spacing(self, order: int) -> float | None:
        return widest_spacing(order, self.job.request)

    def lattice_time(self, order: int, nodes: np.ndarray) -> np.ndarray:
        request = self.job.request
        sources = self.job.sources
        prices = self._prices
        lags = 2 * (longest_lag(request.reach, request.cut) + _TAPER_TAIL)
        tapered = (lags / (self.spacing(order) or 1)) ** sources.d
        # About so many are low enough to be kept.
        frequencies = np.minimum(nodes, tapered / _TAPERED_SHARE) / 2**sources.d
        summing = request.uses * (prices.call + frequencies * (prices.pair + prices.load))
        spreading = sources.n * prices.spline(order, nodes)
        transforms = _TRANSFORMS_WITH_PLANS if sources.backend.plans_slowly else _TRANSFORMS
        return 4 * prices.call + spreading + transforms * prices.fft(nodes) + summing

    def _tries_smaller_boxes(self) -> bool:
        """Whether the lattice over all the rows is large enough for a smaller one to gain."""
        return self.patch is None or math.prod(self.patch.shape) > _PLANNING_NODES

    @cached_property
    def _prices(self) -> Prices:
        return Prices(self.job.sources, np.float64, self.job.request.columns)


class ShortLine(PairLattice):
    """One short lattice over a whole column. Where there is one, nothing else is worth pricing."""

    ends_search = True

    def why_not(self) -> str | None:
        return super().why_not() if self.job.sources.d == 1 else NO_LATTICE

    def price(self) -> float:
        job = self.job
        one_by_one = self._prices.pairs(job.sources.n, job.sources.n / 2)
        if job.request.uses == 1 and one_by_one < self._prices.call:
            return math.inf
        self.search()
        return self.time if self.patch and self.patch.shape[0] <= _SHORT_LINE else math.inf

    def _tries_smaller_boxes(self) -> bool:
        return False


def _tapered(backend: Backend, patch: Patch, spectrum: Array, lag: float) -> tuple[Patch, Array]:
    """A shorter patch and a real power spectrum on it, or else the arguments as they are.

    The power spectrum is the transform of the rows' autocorrelation, in which only lags up to
    `lag` matter. Keeping those alone leaves far fewer frequencies to hold and to sum.
    """
    low, high = patch.box
    width = max(2 * (lag + _TAPER_TAIL - patch.margin) - patch.order * patch.spacing, 0)
    short = replace(patch, box=np.stack([low, np.minimum(high, low + width)]))
    if math.prod(short.shape) > _TAPERED_SHARE * math.prod(patch.shape):
        return patch, spectrum
    flat = spectrum.ravel()

    def square(part: slice) -> None:
        flat[part] = flat[part].real ** 2 + flat[part].imag ** 2

    def multiply(values: Array, k: int, factors: np.ndarray) -> None:
        values *= backend.to_device(along(k, values.ndim, factors))

    backend.by_chunk(square, len(flat))
    power = flat.reshape(spectrum.shape)
    for k, size in enumerate(short.shape):  # This moves lag 0 to the middle of the part kept.
        multiply(power, k, np.exp(-1j * patch.frequencies[k] * patch.spacing * (size // 2)))
    lags = backend.part_of_irfftn(power, patch.shape, tuple(map(slice, short.shape)))
    for k, size in enumerate(short.shape):
        if size < patch.shape[k]:
            beyond = np.abs(np.arange(size) - size // 2) * patch.spacing - lag
            multiply(lags, k, np.array([math.erfc(each / math.sqrt(2)) / 2 for each in beyond]))
    power = backend.rfftn(lags).real
    for k, size in enumerate(power.shape):  # And this moves it back.
        multiply(power, k, (-1.0) ** np.arange(size))
    return short, power
