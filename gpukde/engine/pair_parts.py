"""The two ways to sum a function over a group of pairs: by tiles, or from a power spectrum."""

import math
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from gpukde.backends.base import Summand, TileJob
from gpukde.data.sources import Sources
from gpukde.engine import tiles as tiling
from gpukde.engine.ordering import in_order, tree_over
from gpukde.engine.patch import Patch, along
from gpukde.engine.rounding import Rounding
from gpukde.engine.walker import WORKSPACE, Walker
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import BASE2, Monomial
from gpukde.kernels.radial import Profile, Radial
from gpukde.kernels.tensors import Tensor, entries
from gpukde.runtime.progress import Progress

#: The radial table for exp2(-t) alone.
_PLAIN = np.array([[0.0, 1.0], [0.0, 1.0]])
#: The share of the tolerance for rounding. Cuts take a fifth.
_ROUNDING_SHARE = 0.75
#: Independent, uniform errors add up to more than this many times the root of the sum of their
#: squared bounds with a probability below 1e-10.
_DEVIATIONS = 4.0


class Part(Protocol):
    def sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, moments: tuple[Monomial, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weighted sums of g over ordered pairs, i = j included, for each scale of A.

        Also the derivative in A at the first scale, right in the entries that `moments` lists.
        """

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        """The same sums of derivatives of exp(-|y|^2 / 2), of even order, in y = whitener(A) u."""


class TiledPairs:
    """The pairs within `sources`, or those between them and `others`, summed one by one."""

    def __init__(
        self,
        sources: Sources,
        others: Sources | None,
        whiten: np.ndarray,
        cut: float,
        dtype: type[np.floating],
        share: float,
        tolerance: float,
    ) -> None:
        self.is_ordered = cut < math.inf or dtype == np.float32
        self.sources = in_order(sources, whiten).sources if self.is_ordered else sources
        self.others = others and in_order(others, whiten).sources
        self.cut, self.dtype, self.share, self.tolerance = cut, dtype, share, tolerance

    def sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, moments: tuple[Monomial, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        d, whiten = len(A), gaussian.whitener(A)
        profile = g.in_space(d)
        summand = Summand(moments, profile.table(), tuple(1 / scales))
        cut = self.cut**2 * profile.stretch * scales.max()
        totals = 2 * self._totals(whiten * math.sqrt(profile.stretch), summand, cut)
        values, second = _unpack(totals, summand, profile, d)
        if self.others is None:
            values = values + g.at_zero(d) * self.sources.weight_sum(2)
        peak = math.exp(gaussian.log_peak(whiten))
        slope = -peak * whiten.T @ (values[0] / 2 * np.eye(d) + second) @ whiten
        return peak * values / scales ** (d / 2), slope

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        monomials, hermite = _hermite(len(A), wanted)
        summand = Summand(monomials, _PLAIN)
        totals = 2 * self._totals(gaussian.whitener(A) * BASE2, summand, (self.cut * BASE2) ** 2)
        if self.others is None:
            totals[0] += self.sources.weight_sum(2)
        return np.array(
            [(coefficients * totals[columns]).sum() for columns, coefficients in hermite]
        )

    def _totals(self, whiten: np.ndarray, summand: Summand, cut: float) -> np.ndarray:
        """The summand's columns over unordered pairs of different rows."""
        sources, targets = self.sources, self.others or self.sources
        backend, xp = sources.backend, sources.backend.xp
        tree = tree_over(sources, whiten, sources.weights, self.cut < math.inf)
        totals = np.zeros(summand.columns)
        step = max(1, WORKSPACE // summand.columns // backend.tile) * backend.tile
        with Progress("pair sums", targets.n) as progress:
            walker = Walker(backend, tree, summand, self.share, progress)

            def add(index: np.ndarray, size: int) -> np.ndarray:
                """Add the targets at `index`. Returns those whose tiles are too wide."""
                group = targets.take(backend.to_device(index))
                tiles = tiling.make_tiles(backend, group.rows, size, tree.frame, cut)
                positions = None if self.others else backend.to_device(index[::size].copy())
                job = walker.job(tiles, positions=positions)
                is_done = self._run(walker, job)
                weighted = xp.ascontiguousarray(job.sums.sum(axis=0).T) * group.weights
                totals[:] += backend.to_host(weighted.sum(axis=1))
                return index[np.repeat(~is_done, size)[: len(index)]]

            for start in range(0, targets.n, step):
                wide = add(np.arange(start, min(start + step, targets.n)), backend.tile)
                if len(wide):
                    add(wide, 1)
        return totals

    @cached_property
    def _averaging(self) -> float:
        """By how much the rows' rounding errors cancel in the total, if they are independent."""
        # No row's pairs are more than this share of all the pairs, own ones included.
        weights, xp = self.sources.weights, self.sources.backend.xp
        relative = xp.zeros(self.sources.n) + weights / weights.max()
        largest_share = 1 / math.sqrt(float((relative * relative).sum()))
        return max(1.0, 1 / (_DEVIATIONS * math.sqrt(largest_share)))

    def _run(self, walker: Walker, job: TileJob) -> np.ndarray:
        """Run each tile in the cheapest precision that is accurate. Returns which ones ran."""
        backend, tiles, (monomials, radial, rates, _) = walker.backend, job.tiles, job.summand
        if tiles.size == 1:
            everything = np.ones(len(tiles.cuts), bool)
            walker.run(job, everything, np.float64)
            return everything
        assert radial is not None
        d = self.sources.d
        order = max(map(len, monomials), default=0) + 2 * (radial.shape[1] - 2)
        # Over all pairs, whatever the sample, the terms' mean depth is at most d / 2.
        depth = (d + order) / 2
        # The square of the exponential, where there is one, is the narrowest kernel.
        per_bandwidth = math.sqrt(max(rates) * (2 if radial[0, 0] else 1)) / BASE2

        def allows(dtype: type[np.floating], radii: np.ndarray) -> np.ndarray:
            rounding = Rounding(dtype, walker.tree.frame.matrix)
            allowed = _ROUNDING_SHARE * self.tolerance
            return rounding.allows(
                radii * per_bandwidth,
                depth,
                allowed,
                order=order,
                exponent=depth,
                averaging=self._averaging if dtype == np.float32 else 1.0,
            )

        corners = backend.to_host(tiles.radii)
        # The rows are usually well inside the corners of their box. Running a tile tells.
        in_float32 = allows(np.float32, corners / math.sqrt(d)) & (self.dtype == np.float32)
        walker.run(job, in_float32, np.float32)
        if (unsure := in_float32 & ~allows(np.float32, corners)).any():
            squared = tiling.largest_in_each(backend, job.radii, len(job.radii), tiles.size)
            too_wide = unsure & ~allows(np.float32, np.sqrt(backend.to_host(squared)))
            job.sums[:, tiling.rows_of(backend, tiles, too_wide)] = 0
            in_float32 &= ~too_wide
        in_float64 = ~in_float32 & allows(np.float64, corners)
        walker.run(job, in_float64, np.float64)
        return in_float32 | in_float64


class Spectrum:
    """The pairs within `sources`, which lie in the patch's box.

    By Parseval's theorem their sum is that of g's transform times the power spectrum. That
    is itself a kernel sum, at the origin, with the frequencies as its sources.
    """

    def __init__(self, sources: Sources, patch: Patch, highest: float) -> None:
        backend, xp, d = sources.backend, sources.backend.xp, sources.d
        self.highest = highest
        axes = [backend.to_device(each) for each in patch.frequencies]
        factors = [backend.to_device(each) for each in patch.power_factors]
        *leading, last = (
            backend.to_device(along(k, d, w * w)) for k, w in enumerate(patch.frequencies)
        )
        kept = xp.flatnonzero(last <= highest**2 - sum(leading))
        spectrum = patch.transform(sources).ravel()
        rows, power = xp.empty((len(kept), d)), xp.empty(len(kept))

        def task(part: slice) -> None:
            index, amplitude = kept[part], spectrum.take(kept[part])
            power[part] = amplitude.real**2 + amplitude.imag**2
            for k in reversed(range(d)):
                rest = index // len(axes[k])
                place, index = index - rest * len(axes[k]), rest
                power[part] *= factors[k].take(place)
                rows[part, k] = axes[k].take(place)

        backend.by_chunk(task, len(kept))
        self.frequencies, self.matrix = Sources(backend, rows, power), patch.frame.matrix

    def sum(
        self, g: Radial, A: np.ndarray, scales: np.ndarray, moments: tuple[Monomial, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        d, profile, root = len(A), g.in_frequency(), self._root(A)
        # The patch's axes may be turned, so any entry of the gradient needs every moment.
        summand = Summand(entries(d, 2) if moments else (), profile.table(), tuple(scales))
        totals = self._totals(root * math.sqrt(profile.stretch), summand)
        values, second = _unpack(totals, summand, profile, d)
        back = self.matrix.T @ np.linalg.inv(root)
        return values, back @ second @ back.T

    def derivatives(self, A: np.ndarray, wanted: tuple[Monomial, ...]) -> np.ndarray:
        d, root, whiten = len(A), self._root(A), gaussian.whitener(A)
        orders = sorted({len(axes) for axes in wanted})
        monomials = tuple(entry for order in orders if order for entry in entries(d, order))
        totals = self._totals(root * BASE2, Summand(monomials, _PLAIN))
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
        backend, d = self.frequencies.backend, len(whiten)
        tree = tree_over(self.frequencies, whiten, self.frequencies.weights, is_ordered=False)
        cut = (self.highest * BASE2) ** 2 / min(summand.rates)
        origin = tiling.make_tiles(backend, backend.xp.zeros((1, d)), 1, tree.frame, cut)
        with Progress("spectrum", 1) as progress:
            walker = Walker(backend, tree, summand, 1.0, progress)
            job = walker.job(origin)
            walker.run(job, np.ones(1, bool), np.float64)
        return backend.to_host(job.sums).sum(axis=(0, 1)) * abs(np.linalg.det(self.matrix))


@cache
def _hermite(
    d: int, wanted: tuple[Monomial, ...]
) -> tuple[tuple[Monomial, ...], list[tuple[list[int], np.ndarray]]]:
    """The monomials to sum, and for each derivative its columns and their coefficients."""
    polynomials = [gaussian.derivative_polynomial(np.eye(d)[list(axes)]) for axes in wanted]
    monomials = sorted({monomial for p in polynomials for monomial in p} | {()})
    column = {monomial: k for k, monomial in enumerate(monomials)}
    return tuple(monomials[1:]), [
        ([column[m] for m in p], np.array([c / BASE2 ** len(m) for m, c in p.items()]))
        for p in polynomials
    ]


def _unpack(
    totals: np.ndarray, summand: Summand, profile: Profile, d: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sums of f for each rate, and for the first rate the sum of f'(q) y y', (d, d)."""
    columns = totals.reshape(len(summand.rates), -1)
    moments = np.zeros((d, d))
    for (j, k), total in zip(summand.monomials, columns[0, 1:], strict=True):
        moments[j, k] = moments[k, j] = total / profile.stretch
    return columns[:, 0], moments
