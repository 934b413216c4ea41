"""Gaussian sums for many columns of signed weights at once, as resampling needs them.

Kernels are worked out once, a block at a time, and a matrix product applies them to all the
columns. The sums are right to `TOLERANCE` of their terms' size. A permutation test stays exact,
as the observed split goes through the same sums as the others.

Where the columns are made of a few groups of rows, the sums between the groups serve them all.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, Summand, coordinates
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.driver import TileDriver
from gpukde.engine.patch import Patch, along, lattice_rows
from gpukde.engine.planning.loops import routes_for
from gpukde.engine.planning.points import sources_for
from gpukde.engine.pricing.jobs import PairJob
from gpukde.engine.request import PairRequest
from gpukde.engine.routes.pair_parts import PLAIN
from gpukde.kernels import gaussian
from gpukde.runtime.progress import Progress

TOLERANCE = 1e-2
_REACH = gaussian.reach(0.01 * TOLERANCE)
#: Targets in a block, and the most sources in one, so that their kernels stay in the cache.
_TARGETS = 256
_SOURCES = 2048
#: The float32 weights that are held at once for the products: 256 MB.
WORKSPACE = 1 << 26
#: Columns are made a few at a time: at most so many, with at most so many weights in all.
_MOST_COLUMNS = 64
_MOST_WEIGHTS = 1 << 22
#: Against a lattice for each column or group, a pair costs about this share of its kernel.
_PRODUCT_COST = 0.05
#: The groups' spectra end at this frequency, in radians per bandwidth.
_HIGHEST = gaussian.reach(0.1 * TOLERANCE)
#: They are multiplied together in float64, so many numbers of each at a time.
_SPECTRUM_RUN = 1 << 12
#: Up to this many bandwidths across, a block's differences keep enough digits in float32, and up
#: to the second in float64.
_WIDEST_FLOAT32 = 1000
_WIDEST_FLOAT64 = 1e9
#: Kernels are held at this squared distance, as smaller ones make slow, subnormal products.
_FARTHEST_SQUARE = 80


def products(
    sample: Sample, H: np.ndarray, points: np.ndarray, weights: np.ndarray
) -> Iterator[np.ndarray]:
    """Blocks of the sums of weights, (n, k), times exp(-q / 2) at the points, in any order."""
    sources = sources_for(sample, points)
    backend = sources.backend
    frame = Frame(sources.centre, gaussian.whitener(H))
    blocks = _Blocks(backend, frame, sources.rows, backend.to_device(points))
    on_device = backend.to_device(weights.astype(np.float32, copy=False))
    for _, sums in blocks.times(partial(on_device.take, axis=0), weights.shape[1]):
        yield backend.to_host(sums)


def quadratic_forms(
    sample: Sample, H: np.ndarray, columns: Iterable[np.ndarray], count: int
) -> np.ndarray:
    """For each of `count` columns a, the sum of a_i a_j exp(-q_ij / 2) over all pairs of rows."""
    backend, patches, fringes = _split(sample, H, count)
    xp = backend.xp
    # The fringes' weights are held for many columns, so that each kernel is worked out seldom.
    held_rows = xp.concatenate([xp.zeros(0, np.int64), *(fringe.index for fringe in fringes)])
    batch_size = max(1, WORKSPACE // max(1, len(held_rows)))
    few = int(np.clip(_MOST_WEIGHTS // sample.n, 1, _MOST_COLUMNS))
    stream = iter(columns)
    result = np.zeros(count)

    def in_patches(backend: Backend, column: Array) -> float:
        return sum(patch.form(backend, column) for patch in patches)

    # Patches take most of the time if there are any, so the bar follows them.
    with Progress("resampling", count) as progress:
        for start in range(0, count, batch_size):
            forms = result[start : start + batch_size]
            held = xp.zeros((len(forms), len(held_rows)), np.float32)
            for first in range(0, len(forms), few):
                last = min(first + few, len(forms))
                some = list(map(backend.to_device, islice(stream, last - first)))
                forms[first:last] = backend.side_by_side(in_patches, some)
                held[first:last] = xp.stack([column.take(held_rows) for column in some])
                progress.advance(len(some) if patches else 0)
            for fringe in fringes:
                own = held[:, : len(fringe.index)]
                held = held[:, len(fringe.index) :]
                for share, part in fringe.forms(own):
                    forms += part
                    progress.advance(0 if patches else share * len(forms))
    return result


def between_groups(
    sample: Sample, H: np.ndarray, groups: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each two groups, the sum of w_i w_j exp(-q_ij / 2) over a row of each, (k, k).

    `groups`, (n,), numbers each row's group from 0, and `weights` are (n,).
    """
    count = int(groups.max()) + 1
    backend, patches, fringes = _split(sample, H, count)
    grouping = _Grouping(backend.to_device(groups), backend.to_device(weights), count)
    result = np.zeros((count, count))
    parts: list[_Spectral | _Fringe] = [*patches, *fringes]
    with Progress("resampling", len(parts)) as progress:
        for part in parts:
            for share, sums in part.between_groups(backend, grouping):
                result += backend.to_host(sums)
                progress.advance(share)
    return result


@dataclass(frozen=True)
class _Grouping:
    groups: Array  # (n,)
    weights: Array  # (n,)
    count: int


class _Numbered(Sources):
    """Sources that keep each row's index in the sample through every split."""

    def __init__(self, sources: Sources, index: Array) -> None:
        super().__init__(sources.backend, sources.rows, sources.weights)
        self.index = index

    def take(self, index: Array) -> "_Numbered":
        return _Numbered(super().take(index), self.index[index])


def _split(
    sample: Sample, H: np.ndarray, count: int
) -> tuple[Backend, list["_Spectral"], list["_Fringe"]]:
    """The backend for `count` columns, patches, and fringes for the pairs that those leave."""
    rows = lattice_rows(sample, sample.n * count)
    sources = sample.sources(sample.settings.backend_for(sample.n**2 / 2, rows))
    whiten = gaussian.whitener(H)
    request = PairRequest(
        whiten,
        cut=_REACH,
        reach=_REACH,
        tolerance=TOLERANCE,
        aliasing=TOLERANCE,
        order=0,
        columns=1,
        uses=_PRODUCT_COST,
        dtype_for=lambda *_: np.float32,
    )
    numbered = _Numbered(sources, sources.backend.xp.arange(sources.n))
    frame = Frame(sources.centre, whiten)
    patches = []
    fringes = []
    job = PairJob(request=request, sources=numbered, algorithm=sample.settings.route)
    route: Any
    with np.errstate(all="ignore"):
        for route in routes_for(job):
            if route.placement:
                patches.append(_Spectral(route.job.sources, route.placement.patch))
            else:
                fringes.append(_Fringe(frame, *(route.between or [route.job.sources])))
    return sources.backend, patches, fringes


class _Fringe:
    """The pairs within `sources`, or those between them and `others`, by matrix products."""

    def __init__(self, frame: Frame, sources: _Numbered, others: _Numbered | None = None) -> None:
        self.backend = backend = sources.backend
        self.blocks = _Blocks(backend, frame, sources.rows, others.rows if others else None)
        self.frame = frame
        self.count = sources.n
        self.index = backend.xp.concatenate([each.index for each in (sources, others) if each])

    def forms(self, columns: Array) -> Iterator[tuple[float, np.ndarray]]:
        """For columns at `index`, (k, rows): each block's share of the work, and its sums, (k,)."""
        xp = self.backend.xp
        left = xp.ascontiguousarray(columns[:, : self.count].T)
        right = left if self.blocks.is_half else xp.ascontiguousarray(columns[:, self.count :].T)
        for index, sums in self.blocks.times(partial(left.take, axis=0), len(columns)):
            half = self.backend.to_host((sums * right.take(index, axis=0)).sum(axis=0))
            yield len(index) / len(right), 2 * half

    def between_groups(
        self, backend: Backend, grouping: _Grouping
    ) -> Iterator[tuple[float, Array]]:
        """For each group of the sources, its share of the work and its sums, (k, k)."""
        xp = backend.xp
        order, sources, _ = self.blocks.sources
        index = self.index[: self.count][order]
        order, targets, _ = self.blocks.targets
        target_index = self.index[0 if self.blocks.is_half else self.count :][order]
        target_groups = grouping.groups[target_index]
        target_weights = grouping.weights[target_index]
        groups = grouping.groups[index]
        tiled = _Tiled(backend, self.frame, targets)
        for group in range(grouping.count):
            own = xp.flatnonzero(groups == group)
            found = xp.zeros((grouping.count, grouping.count))
            if len(own):
                part = Sources(backend, sources.take(own, axis=0), grouping.weights[index[own]])
                sums = tiled.sums_of(part) * target_weights
                found[group] = xp.bincount(target_groups, sums, grouping.count)
            yield 1 / grouping.count, (found + found.T) / (2 if self.blocks.is_half else 1)


class _Tiled:
    """Targets in spatial order, for the sums of one set of sources after another."""

    def __init__(self, backend: Backend, frame: Frame, targets: Array) -> None:
        self.frame = Frame(frame.origin, frame.matrix * gaussian.BASE2)
        self.cut = (_REACH * gaussian.BASE2) ** 2
        self.tiles = tiles.make_tiles(backend, targets, backend.tile, self.frame, self.cut)
        self.is_narrow = self.tiles.radii < _WIDEST_FLOAT32
        self.is_tiled = self.tiles.radii < _WIDEST_FLOAT64
        wide = np.repeat(~self.is_tiled, backend.tile)[: len(targets)]
        self.wide = backend.to_device(np.flatnonzero(wide))

    def sums_of(self, sources: Sources) -> Array:
        backend = sources.backend
        sources = sources.take(tiles.spatial_order(backend, sources.rows, self.frame))
        sources.centre = self.frame.origin
        tree = tiles.tree_over(sources, self.frame.matrix, sources.weights, is_ordered=True)
        with Progress("kernel sums", len(self.tiles.rows)) as progress:
            driver = TileDriver(backend, tree, Summand(radial=PLAIN), progress)
            job = driver.job(self.tiles)
            driver.run(job, self.is_narrow, np.float32)
            driver.run(job, self.is_tiled & ~self.is_narrow, np.float64)
            sums = job.sums.sum(axis=0)[:, 0]
            if len(self.wide):
                far = self.tiles.rows.take(self.wide, axis=0)
                sums[self.wide] = driver.one_by_one(far, self.cut)[:, 0]
        return sums


class _Spectral:
    """The pairs within a patch, by Parseval's theorem."""

    def __init__(self, sources: _Numbered, patch: Patch) -> None:
        self.rows = sources.rows
        self.index = sources.index
        self.patch = patch
        self.backend = sources.backend

    def _factor(self) -> Array:
        """The weight of each frequency's power in the sum."""
        result: Array = 1.0
        for k, w in enumerate(self.patch.frequencies):
            factor = math.sqrt(2 * math.pi) * np.exp(-(w**2) / 2) * self.patch.power_factors[k]
            result = result * self.backend.to_device(along(k, len(self.patch.shape), factor))
        return result

    #: Kept only for `form`, which needs it for every column.
    factor = cached_property(_factor)

    def form(self, backend: Backend, column: Array) -> float:
        weights = column if len(column) == len(self.index) else column.take(self.index)
        spectrum = self.patch.transform(Sources(backend, self.rows, weights))
        return float(((spectrum.real**2 + spectrum.imag**2) * self.factor).sum())

    def between_groups(
        self, backend: Backend, grouping: _Grouping
    ) -> Iterator[tuple[float, Array]]:
        """For each run of frequencies, its share of the work and its sums, (k, k)."""
        xp = backend.xp
        d = len(self.patch.shape)
        groups = grouping.groups[self.index]
        members = [xp.flatnonzero(groups == group) for group in range(grouping.count)]
        squares = (along(k, d, w**2) for k, w in enumerate(self.patch.frequencies))
        low = backend.to_device(np.flatnonzero(sum(squares) <= _HIGHEST**2))
        at_once = max(1, WORKSPACE // (4 * grouping.count))  # Half of it, in complex numbers.

        def fill(out: Array, wanted: Array, roots: Array, backend: Backend, group: int) -> None:
            own = members[group]
            rows = Sources(backend, self.rows.take(own, axis=0), grouping.weights[self.index[own]])
            spectrum = self.patch.transform(rows).ravel().take(wanted) * roots
            out[group] = spectrum.view(np.float64)

        for start in range(0, len(low), at_once):
            wanted = low[start : start + at_once]
            roots = xp.sqrt(self._factor().ravel().take(wanted))
            spectra = xp.zeros((grouping.count, 2 * len(wanted)), np.float32)
            backend.side_by_side(partial(fill, spectra, wanted, roots), list(range(grouping.count)))
            for first in range(0, spectra.shape[1], _SPECTRUM_RUN):
                run = spectra[:, first : first + _SPECTRUM_RUN].astype(np.float64)
                yield run.shape[1] / (2 * len(low)), run @ run.T
            del spectra  # before the next are made


class _Blocks:
    """The kernels between sources and targets. With no targets, half of those among the sources."""

    def __init__(self, backend: Backend, frame: Frame, sources: Array, targets: Array) -> None:
        self.backend = backend
        self.matrix = frame.matrix
        self.is_half = targets is None

        def arranged(rows: Array, run: int) -> tuple[Array, Array, np.ndarray]:
            """The spatial order, the rows in it, and the box around each run of them."""
            order = tiles.spatial_order(backend, rows, frame)
            rows = backend.take(rows, order)
            return order, rows, backend.to_host(backend.bounds(rows, frame, run))

        self.sources = arranged(sources, backend.leaf)
        self.targets = arranged(sources if self.is_half else targets, _TARGETS)

    def times(
        self, weights_of: Callable[[Array], Array], count: int
    ) -> Iterator[tuple[Array, Array]]:
        """For each block, its targets' indices and their sums of `count` columns of weights.

        `weights_of` takes the indices of some sources.
        """
        backend = self.backend
        xp = self.backend.xp
        leaf = self.backend.leaf
        order, sources, leaves = self.sources
        index, targets, boxes = self.targets
        for start, (low, high) in zip(range(0, len(targets), _TARGETS), boxes, strict=True):
            own = slice(start, start + _TARGETS)
            gaps = np.maximum(np.maximum(leaves[:, 0] - high, low - leaves[:, 1]), 0)
            near = np.flatnonzero((np.minimum(gaps, _REACH + 1) ** 2).sum(axis=1) <= _REACH**2)
            near = (near[:, None] * leaf + np.arange(leaf)).ravel()
            near = near[(near < len(sources)) & (near >= start * self.is_half)]
            sums = xp.zeros((len(targets[own]), count), np.float32)
            for first in range(0, len(near), _SOURCES):
                part = backend.to_device(near[first : first + _SOURCES])
                kernels = self._kernels(targets[own], sources.take(part, axis=0))
                if self.is_half and first == 0:  # The block's own rows meet in both orders.
                    kernels[:, : len(sums)] *= 0.5
                sums += kernels @ weights_of(order[part])
            yield index[own], sums

    def _kernels(self, targets: Array, sources: Array) -> Array:
        xp = self.backend.xp
        frame = Frame(self.backend.to_host(targets[0]), self.matrix)
        x = coordinates(xp, targets, frame)
        s = coordinates(xp, sources, frame)
        exponent = xp.zeros((len(targets), len(sources)), np.float32)
        dtype = np.float32 if float(xp.abs(x).max()) < _WIDEST_FLOAT32 else np.float64
        with np.errstate(over="ignore"):
            for a, b in zip(x.astype(dtype), s.astype(dtype), strict=True):
                difference = a[:, None] - b
                difference *= difference
                exponent += difference
        return xp.exp(xp.minimum(exponent, _FARTHEST_SQUARE, out=exponent) * -0.5)
