"""Gaussian sums for many columns of signed weights at once, as resampling needs them.

Kernels are worked out once, a block at a time, and a matrix product applies them to all the
columns. The sums are right to `TOLERANCE` of their terms' size. A permutation test stays exact,
as the observed split goes through the same sums as the others.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Frame, coordinates
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources, zones
from gpukde.engine import tiles
from gpukde.engine.density import MAX_PATCHES
from gpukde.engine.patch import Patch, along
from gpukde.engine.planner import plan_pairs
from gpukde.kernels import gaussian
from gpukde.runtime.progress import Progress

TOLERANCE = 1e-2
_REACH = gaussian.reach(0.01 * TOLERANCE)
#: Targets in a block, and the most sources in one.
_TARGETS, _SOURCES = 256, 2048
#: Weights held at once.
_WORKSPACE = 1 << 26


def products(sample: Sample, H: np.ndarray, points: np.ndarray, weights: np.ndarray) -> Iterator:
    """Blocks of the sums of weights, (n, k), times exp(-q / 2) at the points, in any order."""
    backend = sample.settings.backend_for(len(sample.rows) * len(points))
    sources, targets = sample.sources(backend), backend.to_device(points)
    frame = Frame(sources.centre, gaussian.whitener(H))
    blocks = _Blocks(backend, frame, sources.rows, targets)
    for _, sums in blocks.times(backend.to_device(weights.astype(np.float32, copy=False))):
        yield backend.to_host(sums)


def quadratic_forms(
    sample: Sample, H: np.ndarray, columns: Iterable[np.ndarray], count: int
) -> np.ndarray:
    """For each of `count` columns a, the sum of a_i a_j exp(-q_ij / 2) over all pairs of rows."""
    sources = sample.sources(sample.settings.backend_for(len(sample.rows) ** 2 / 2))
    backend, xp = sources.backend, sources.backend.xp
    with np.errstate(all="ignore"):
        patches, groups = _split(sources, gaussian.whitener(H), sample.settings.route)
    kept = xp.concatenate([xp.zeros(0, np.int64), *(i for _, *pair in groups for i in pair)])
    result, stream = np.zeros(count), iter(columns)
    step, few = max(1, _WORKSPACE // max(1, len(kept))), int(np.clip(2**22 // sources.n, 1, 64))

    def in_patches(backend: Backend, column: Array) -> float:
        return sum(patch.form(backend, column) for patch in patches)

    with Progress("resampling", 2 * count) as progress:
        for start in range(0, count, step):
            batch = result[start : start + step]
            held = xp.zeros((len(batch), len(kept)), np.float32)
            for first in range(0, len(batch), few):
                some = list(map(backend.to_device, islice(stream, min(few, len(batch) - first))))
                batch[first:][: len(some)] = backend.side_by_side(in_patches, some)
                held[first:][: len(some)] = xp.stack([column.take(kept) for column in some])
                progress.advance(len(some) * (2 if patches else 0.01))
            at = 0
            for blocks, left, right in groups:
                a, b = held[:, at:][:, : len(left)], held[:, at + len(left) :][:, : len(right)]
                at += len(left) + len(right)
                a = xp.ascontiguousarray(a.T)
                b = xp.ascontiguousarray(b.T) if len(right) else a
                for index, sums in blocks.times(a):
                    batch += 2 * backend.to_host((sums * b.take(index, axis=0)).sum(axis=0))
                    progress.advance(0 if patches else 2 * len(batch) * len(index) / len(b))
    return result


def _split(
    sources: Sources, whiten: np.ndarray, route: str
) -> tuple[list["_Spectral"], list[tuple["_Blocks", Array, Array]]]:
    """Patches, and blocks for the pairs that those leave, with their sources and targets."""
    backend, index = sources.backend, sources.backend.xp.arange(sources.n)
    frame, patches, groups = Frame(sources.centre, whiten), [], []
    while sources.n:
        # In a matrix product, a pair costs about a twentieth of its kernel.
        plan = plan_pairs(
            sources, whiten, _REACH, TOLERANCE, 0, 1, 0.05, route, lambda _: np.float32
        )
        if plan.route != "grid" or plan.patch is None or plan.territory is None:
            groups.append((_Blocks(backend, frame, sources.rows, None), index, index[:0]))
            break
        inside, rim, near, rest = zones(sources, plan.patch.frame, plan.territory, _REACH)
        if len(inside):
            patches.append(_Spectral(sources.take(inside), plan.patch, index[inside]))
        if len(rim) and len(near):
            blocks = _Blocks(backend, frame, sources.take(rim).rows, sources.take(near).rows)
            groups.append((blocks, index[rim], index[near]))
        sources, index = sources.take(rest), index[rest]
        route = "auto" if len(inside) and len(patches) < MAX_PATCHES else "pruned"
    return patches, groups


class _Spectral:
    """The pairs within a patch, by Parseval's theorem."""

    def __init__(self, sources: Sources, patch: Patch, index: Array) -> None:
        self.rows, self.patch, self.index = sources.rows, patch, index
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
        self.backend, self.matrix, self.is_half = backend, frame.matrix, targets is None

        def arranged(rows: Array, run: int) -> tuple[Array, Array, np.ndarray]:
            order = tiles.spatial_order(backend, rows, frame)
            rows = backend.take(rows, order)
            return order, rows, backend.to_host(backend.bounds(rows, frame, run))

        self.sources = arranged(sources, backend.leaf)
        self.targets = arranged(sources if self.is_half else targets, _TARGETS)

    def times(self, weights: Array) -> Iterator[tuple[Array, Array]]:
        """For each block, its targets' indices and their sums of each column of weights."""
        backend, xp, leaf = self.backend, self.backend.xp, self.backend.leaf
        (order, sources, leaves), (index, targets, boxes) = self.sources, self.targets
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
        xp, frame = self.backend.xp, Frame(self.backend.to_host(targets[0]), self.matrix)
        x, s = coordinates(xp, targets, frame), coordinates(xp, sources, frame)
        exponent = xp.zeros((len(targets), len(sources)), np.float32)
        dtype = np.float32 if float(xp.abs(x).max()) < 1000 else np.float64
        with np.errstate(over="ignore"):
            for a, b in zip(x.astype(dtype), s.astype(dtype), strict=True):
                difference = a[:, None] - b
                difference *= difference
                exponent += difference
        # Smaller kernels would make subnormal products, which are slow.
        return xp.exp(xp.minimum(exponent, 80, out=exponent) * -0.5)
