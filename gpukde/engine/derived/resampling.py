"""Gaussian sums for many columns of signed weights at once, as resampling needs them.

Kernels are worked out once, a block at a time, and a matrix product applies them to all the
columns. The sums are right to `TOLERANCE` of their terms' size. A permutation test stays exact,
as the observed split goes through the same sums as the others.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, coordinates
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.engine import tiles
from gpukde.engine.patch import Patch, along, lattice_rows
from gpukde.engine.planning.loops import routes_for
from gpukde.engine.planning.points import sources_for
from gpukde.engine.pricing.jobs import PairJob
from gpukde.engine.request import PairRequest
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
#: In a matrix product, a pair costs about this share of its kernel.
_PRODUCT_COST = 0.05
#: Up to this many bandwidths across, a block's differences keep enough digits in float32.
_WIDEST_FLOAT32 = 1000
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
    for _, sums in blocks.times(backend.to_device(weights.astype(np.float32, copy=False))):
        yield backend.to_host(sums)


def quadratic_forms(
    sample: Sample, H: np.ndarray, columns: Iterable[np.ndarray], count: int
) -> np.ndarray:
    """For each of `count` columns a, the sum of a_i a_j exp(-q_ij / 2) over all pairs of rows."""
    rows = lattice_rows(sample, sample.n * count)
    sources = sample.sources(sample.settings.backend_for(sample.n**2 / 2, rows))
    backend = sources.backend
    xp = sources.backend.xp
    with np.errstate(all="ignore"):
        patches, groups = _split(sources, gaussian.whitener(H), sample.settings.route)
    # The groups' weights are held for many columns, so that each kernel is worked out seldom.
    held_rows = xp.concatenate([xp.zeros(0, np.int64), *(group.index for group in groups)])
    batch_size = max(1, WORKSPACE // max(1, len(held_rows)))
    few = int(np.clip(_MOST_WEIGHTS // sources.n, 1, _MOST_COLUMNS))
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
            for group in groups:
                own = held[:, : len(group.index)]
                held = held[:, len(group.index) :]
                for share, part in group.forms(own):
                    forms += part
                    progress.advance(0 if patches else share * len(forms))
    return result


class _Numbered(Sources):
    """Sources that keep each row's index in the sample through every split."""

    def __init__(self, sources: Sources, index: Array) -> None:
        super().__init__(sources.backend, sources.rows, sources.weights)
        self.index = index

    def take(self, index: Array) -> "_Numbered":
        return _Numbered(super().take(index), self.index[index])


def _split(
    sources: Sources, whiten: np.ndarray, algorithm: str
) -> tuple[list["_Spectral"], list["_Group"]]:
    """Patches, and groups for the pairs that those leave."""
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
    groups = []
    route: Any
    for route in routes_for(PairJob(request=request, sources=numbered, algorithm=algorithm)):
        if route.placement:
            patches.append(_Spectral(route.job.sources, route.placement.patch))
        else:
            groups.append(_Group(frame, *(route.between or [route.job.sources])))
    return patches, groups


class _Group:
    """The pairs within `sources`, or those between them and `others`, by matrix products."""

    def __init__(self, frame: Frame, sources: _Numbered, others: _Numbered | None = None) -> None:
        self.backend = backend = sources.backend
        self.blocks = _Blocks(backend, frame, sources.rows, others.rows if others else None)
        self.count = sources.n
        self.index = backend.xp.concatenate([each.index for each in (sources, others) if each])

    def forms(self, columns: Array) -> Iterator[tuple[float, np.ndarray]]:
        """For columns at `index`, (k, rows): each block's share of the work, and its sums, (k,)."""
        xp = self.backend.xp
        left = xp.ascontiguousarray(columns[:, : self.count].T)
        right = left if self.blocks.is_half else xp.ascontiguousarray(columns[:, self.count :].T)
        for index, sums in self.blocks.times(left):
            half = self.backend.to_host((sums * right.take(index, axis=0)).sum(axis=0))
            yield len(index) / len(right), 2 * half


class _Spectral:
    """The pairs within a patch, by Parseval's theorem."""

    def __init__(self, sources: _Numbered, patch: Patch) -> None:
        self.rows = sources.rows
        self.index = sources.index
        self.patch = patch
        self.factor: Array = 1.0
        for k, w in enumerate(patch.frequencies):
            factor = math.sqrt(2 * math.pi) * np.exp(-(w**2) / 2) * patch.power_factors[k]
            self.factor = self.factor * sources.backend.to_device(along(k, sources.d, factor))

    def form(self, backend: Backend, column: Array) -> float:
        weights = column if len(column) == len(self.index) else column.take(self.index)
        spectrum = self.patch.transform(Sources(backend, self.rows, weights))
        return float(((spectrum.real**2 + spectrum.imag**2) * self.factor).sum())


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

    def times(self, weights: Array) -> Iterator[tuple[Array, Array]]:
        """For each block, its targets' indices and their sums of each column of weights."""
        backend = self.backend
        xp = self.backend.xp
        leaf = self.backend.leaf
        order, sources, leaves = self.sources
        index, targets, boxes = self.targets
        weights = weights.take(order, axis=0)
        for start, (low, high) in zip(range(0, len(targets), _TARGETS), boxes, strict=True):
            own = slice(start, start + _TARGETS)
            gaps = np.maximum(np.maximum(leaves[:, 0] - high, low - leaves[:, 1]), 0)
            near = np.flatnonzero((np.minimum(gaps, _REACH + 1) ** 2).sum(axis=1) <= _REACH**2)
            near = (near[:, None] * leaf + np.arange(leaf)).ravel()
            near = near[(near < len(sources)) & (near >= start * self.is_half)]
            sums = xp.zeros((len(targets[own]), weights.shape[1]), np.float32)
            for first in range(0, len(near), _SOURCES):
                part = near[first : first + _SOURCES]
                kernels = self._kernels(targets[own], sources.take(backend.to_device(part), axis=0))
                if self.is_half and first == 0:  # The block's own rows meet in both orders.
                    kernels[:, : len(sums)] *= 0.5
                sums += kernels @ weights.take(backend.to_device(part), axis=0)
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
