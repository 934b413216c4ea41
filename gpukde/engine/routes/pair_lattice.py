"""The "grid" route for pairs: one power spectrum gives every bandwidth and derivative."""

import math
from dataclasses import replace

import numpy as np

from gpukde.backends.base import Summand
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.driver import TileDriver
from gpukde.engine.patch import FINEST_LATTICE, Patch, Placement, has_lattices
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


class PairLattice(PatchRoute[PairJob]):
    def why_not(self) -> str | None:
        is_coarse_enough = self.job.request.aliasing >= 10 * FINEST_LATTICE
        return None if has_lattices(self.job.sources.d) and is_coarse_enough else NO_LATTICE

    def price(self) -> float:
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
        return self.time

    def run(self, finer: float = 1.0) -> Part:
        """With `finer`, the lattice also serves kernels that many times narrower."""
        assert self.placement
        request = self.job.request
        sources = self.job.sources
        patch = replace(self.placement.patch, spacing=self.placement.patch.spacing / finer)
        highest = gaussian.reach(
            _HIGH_FREQUENCY_SHARE * request.tolerance, request.order + sources.d
        )
        return Spectrum(sources, patch, finer * highest)

    def spacing(self, order: int) -> float | None:
        request = self.job.request
        return splines.pair_spacing(order, request.aliasing, self.job.sources.d, request.order)

    def lattice_time(self, order: int, nodes: np.ndarray) -> np.ndarray:
        request = self.job.request
        sources = self.job.sources
        prices = self.job.prices
        in_float64 = Prices(sources, np.float64, request.columns)
        frequencies = nodes / 2**sources.d  # about so many are low enough to be kept
        summing = request.uses * (prices.call + frequencies * (in_float64.pair + in_float64.load))
        spreading = sources.n * prices.spline(order, nodes)
        return 4 * prices.call + spreading + 2.5 * prices.fft(nodes) + summing


class Spectrum:
    """The pairs within `sources`, which lie in the patch's box.

    By Parseval's theorem their sum is that of g's transform times the power spectrum. That
    is itself a kernel sum, at the origin, with the frequencies up to `highest` as its sources.
    """

    def __init__(self, sources: Sources, patch: Patch, highest: float) -> None:
        backend = sources.backend
        self.highest = highest
        rows, power = backend.power_spectrum(
            patch.transform(sources), patch.frequencies, patch.power_factors, highest
        )
        self.frequencies = Sources(backend, rows, power)
        self.frequencies.centre = np.zeros(sources.d)
        self.matrix = patch.frame.matrix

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

    def _root(self, A: np.ndarray) -> np.ndarray:
        """Lower-triangular, with root' root = A in the patch's coordinates."""
        flipped = np.linalg.cholesky(gaussian.in_coordinates(self.matrix, A)[::-1, ::-1])
        return np.ascontiguousarray(flipped[::-1, ::-1].T)

    def _totals(self, whiten: np.ndarray, summand: Summand) -> np.ndarray:
        backend = self.frequencies.backend
        tree = tiles.tree_over(self.frequencies, whiten, self.frequencies.weights, is_ordered=False)
        cut = (self.highest * BASE2) ** 2 / min(summand.rates)
        with Progress("spectrum", 1) as progress:
            totals = TileDriver(backend, tree, summand, progress).at_origin(cut)
        return totals * abs(np.linalg.det(self.matrix))
