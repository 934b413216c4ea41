"""The "grid" route for pairs: one power spectrum gives every bandwidth and derivative."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpukde.backends.base import Array, Backend, Summand
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.driver import TileDriver
from gpukde.engine.patch import FINEST_LATTICE, Patch, Placement, along, has_lattices
from gpukde.engine.pricing.jobs import PairJob
from gpukde.engine.pricing.prices import Prices
from gpukde.engine.routes.pair_parts import PLAIN, Part, values_and_moments
from gpukde.engine.routes.patches import NO_LATTICE, PatchRoute, rest_times
from gpukde.kernels import gaussian, splines
from gpukde.kernels.gaussian import BASE2, Monomial
from gpukde.kernels.radial import Radial
from gpukde.kernels.tensors import Tensor, entries
from gpukde.runtime.progress import Progress

#: The share of the tolerance for the frequencies that are left out.
_HIGH_FREQUENCY_SHARE = 0.1
#: Lags are tapered by a normal cdf, a bandwidth wide, so that no low frequency leaks into the high
#: ones. They end this many bandwidths beyond its middle.
_TAPER_TAIL = 4.5
#: Tapering takes another FFT, which is repaid if it leaves less than this share of the nodes.
_TAPERED_SHARE = 0.3
#: On a line, NumPy sums up to so many frequencies in less time than a backend takes to start.
_FEW_FREQUENCIES = 1 << 15


class PairLattice(PatchRoute[PairJob]):
    def why_not(self) -> str | None:
        is_coarse_enough = self.job.request.aliasing >= 10 * FINEST_LATTICE
        return None if has_lattices(self.job.sources.d) and is_coarse_enough else NO_LATTICE

    def search(self) -> None:
        job = self.job
        probes = self.job.probes
        extent = probes.source_extent
        # The lattice is periodic, so its two margins together keep pairs from wrapping round.
        margin = job.request.reach / 2
        self.try_boxes(probes, extent[None], margin)
        boxes = np.clip(probes.boxes(), *extent)
        # Tiles visit each pair once, which is half the work of sums at the same rows.
        rest = rest_times(job.prices, probes, boxes, extent, job.request.uses / 2)
        self.try_boxes(probes, boxes, margin, rest)
        if self.patch:
            self.placement = Placement.of(self.patch, extent, extent)

    def run(self, finer: float = 1.0) -> Part:
        """With `finer`, the lattice also serves kernels that many times narrower."""
        assert self.placement
        request = self.job.request
        sources = self.job.sources
        patch = replace(self.placement.patch, spacing=self.placement.patch.spacing / finer)
        highest = gaussian.reach(
            _HIGH_FREQUENCY_SHARE * request.tolerance, request.order + sources.d
        )
        return Spectrum(sources, patch, finer * highest, self._longest_lag)

    def spacing(self, order: int) -> float | None:
        request = self.job.request
        return splines.pair_spacing(order, request.aliasing, self.job.sources.d, request.order)

    def lattice_time(self, order: int, nodes: np.ndarray) -> np.ndarray:
        request = self.job.request
        sources = self.job.sources
        prices = self.job.prices
        in_float64 = Prices(sources, np.float64, request.columns)
        tapered = (2 * (self._longest_lag + _TAPER_TAIL) / (self.spacing(order) or 1)) ** sources.d
        # About so many are low enough to be kept.
        frequencies = np.minimum(nodes, tapered / _TAPERED_SHARE) / 2**sources.d
        summing = request.uses * (prices.call + frequencies * (in_float64.pair + in_float64.load))
        spreading = sources.n * prices.spline(order, nodes)
        return 4 * prices.call + spreading + 2.5 * prices.fft(nodes) + summing

    @property
    def _longest_lag(self) -> float:
        """Where a taper may halve the pairs, and yet take no more from a kernel than its cut does.

        The taper's tail times a kernel's is at most a normal tail with the sum of their variances.
        """
        return math.hypot(self.job.request.reach, self.job.request.cut)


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


class Spectrum:
    """The pairs within `sources`, which lie in the patch's box.

    By Parseval's theorem their sum is that of g's transform times the power spectrum. That
    is itself a kernel sum, at the origin, with the frequencies up to `highest` as its sources.
    """

    def __init__(self, sources: Sources, patch: Patch, highest: float, lag: float) -> None:
        backend = sources.backend
        self.highest = highest
        patch, spectrum = _tapered(backend, patch, patch.transform(sources), lag)
        rows, power = backend.power_spectrum(
            spectrum, patch.frequencies, patch.power_factors, highest
        )
        self.frequencies = Sources(backend, rows, power)
        self.frequencies.centre = np.zeros(sources.d)
        self.matrix = patch.frame.matrix
        self._tree = tiles.tree_over(self.frequencies, self.matrix, power, is_ordered=False)

    def sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, moments: tuple[Monomial, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        d = len(A)
        profile = g.in_frequency()
        root = self._root(A)
        # The patch's axes may be turned, so any entry of the gradient needs every moment.
        summand = Summand(entries(d, 2) if moments else (), profile.table(), tuple(scales))
        totals = self._totals(root * math.sqrt(profile.stretch), summand)
        values, second = values_and_moments(totals, summand, profile, d)
        back = self.matrix.T @ np.linalg.inv(root)
        return values, back @ second @ back.T

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        d = len(A)
        if d == 1 and self.frequencies.n <= _FEW_FREQUENCIES:
            return self._derivatives_on_line(math.sqrt(A[0, 0]), wanted)
        root = self._root(A)
        whiten = gaussian.whitener(A)
        orders = sorted({len(axes) for axes in wanted})
        monomials = tuple(entry for order in orders if order for entry in entries(d, order))
        totals = self._totals(root * BASE2, Summand(monomials, PLAIN))
        moments = dict(
            zip([(), *monomials], totals / math.exp(gaussian.log_peak(whiten)), strict=True)
        )
        turn = np.linalg.solve(whiten.T, self.matrix.T) @ np.linalg.inv(root)
        result: dict[Monomial, float] = {}
        for order in orders:  # Each derivative multiplies the transform by i times a frequency.
            tensor = Tensor(np.array([moments[e] for e in entries(d, order)]), d, order)
            values = tensor.transformed(turn / BASE2).values * (-1) ** (order // 2)
            result.update(zip(entries(d, order), values, strict=True))
        return np.array([result[axes] for axes in wanted])

    def _derivatives_on_line(self, deviation: float, wanted: tuple[Monomial, ...]) -> np.ndarray:
        width = deviation * abs(self.matrix[0, 0])
        frequencies, power = self._on_host
        low = slice(frequencies.searchsorted(self.highest / width, "right"))
        squares = (width * frequencies[low]) ** 2
        terms = math.sqrt(2 * math.pi) * width * power[low] * np.exp(squares / -2)
        halves = [len(axes) // 2 for axes in wanted]
        return np.array([(-1) ** half * (terms * squares**half).sum() for half in halves])

    @cached_property
    def _on_host(self) -> tuple[np.ndarray, np.ndarray]:
        """On a line, the frequencies in rising order, and their power."""
        to_host = self.frequencies.backend.to_host
        return to_host(self.frequencies.rows)[:, 0], to_host(self.frequencies.weights)

    def _root(self, A: np.ndarray) -> np.ndarray:
        """Lower-triangular, with root' root = A in the patch's coordinates."""
        flipped = np.linalg.cholesky(gaussian.in_coordinates(self.matrix, A)[::-1, ::-1])
        return np.ascontiguousarray(flipped[::-1, ::-1].T)

    def _totals(self, whiten: np.ndarray, summand: Summand) -> np.ndarray:
        backend = self.frequencies.backend
        tree = self._tree._replace(frame=self._tree.frame._replace(matrix=whiten))
        cut = (self.highest * BASE2) ** 2 / min(summand.rates)
        with Progress("spectrum", 1) as progress:
            totals = TileDriver(backend, tree, summand, progress).at_origin(cut)
        return totals * abs(np.linalg.det(self.matrix))
