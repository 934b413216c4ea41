"""What a few hundred rows reveal: how crowded space is, and which boxes may be worth a grid."""

import math
from functools import cached_property

import numpy as np

from gpukde.backends.base import Array, Frame, coordinates
from gpukde.data.sources import Sources, probe
from gpukde.engine.rounding import whitening_error


class Survey:
    """Probes of the sources and the targets, in bandwidths. Boxes have shape (..., 2, d)."""

    def __init__(self, sources: Sources, targets: Array, whiten: np.ndarray, reach: float) -> None:
        self.sources, self.targets, self.reach = sources, targets, reach
        self.count = int(np.clip(math.sqrt(sources.n + len(targets)) / 2, 48, 768))
        self._probes = probe(sources.backend, sources.rows, self.count)
        frame = Frame(sources.centre, whiten)
        rotation = None
        if 1 < sources.d <= 3:
            rotation = _tightest_axes(coordinates(np, self._probes, frame))
        self.is_turned = rotation is not None
        self.frame = frame if rotation is None else Frame(frame.origin, rotation @ whiten)

    @cached_property
    def source_probes(self) -> np.ndarray:
        return np.clip(coordinates(np, self._probes, self.frame), -1e100, 1e100)

    @cached_property
    def target_probes(self) -> np.ndarray:
        # Another start, so that a sample's own rows do not find themselves.
        rows = probe(self.sources.backend, self.targets, self.count, start=0.5)
        return np.clip(coordinates(np, rows, self.frame), -1e100, 1e100)

    @cached_property
    def source_extent(self) -> np.ndarray:
        box = self.sources.extent(self.frame)
        return self._allowing_for_rounding(box)

    @cached_property
    def target_extent(self) -> np.ndarray:
        if self.targets is self.sources.rows:
            return self.source_extent
        box = Sources(self.sources.backend, self.targets, None).extent(self.frame)
        return self._allowing_for_rounding(box)

    def _allowing_for_rounding(self, box: np.ndarray) -> np.ndarray:
        """The box, grown to hold its rows in this frame and in that of any patch."""
        # A row, a patch's centre and the row about that centre are each whitened once.
        share = 4 * math.sqrt(self.sources.d) * whitening_error(self.frame.matrix)
        return grown(box, max(share, 1e-12) * np.abs(box).max())

    @cached_property
    def neighbours(self) -> np.ndarray:
        """For each target probe, about how many sources are within reach."""
        sources = self.source_probes[:, :: 1 + self.count // 256]
        squared = np.zeros((self.target_probes.shape[1], sources.shape[1]))
        for x, s in zip(self.target_probes, sources, strict=True):
            squared += (x[:, None] - s) ** 2
        found = (squared <= self.reach**2).sum(axis=1).astype(float)
        # Where the probes are too sparse to count, scale from the nearest few.
        few = min(3, squared.shape[1] - 1)
        sparse = np.flatnonzero(found <= few)
        far = np.partition(squared[sparse], few, axis=1)[:, few]
        found[sparse] = few * (self.reach**2 / far) ** (self.sources.d / 2)
        return found * self.sources.n / squared.shape[1]

    @cached_property
    def visited(self) -> np.ndarray:
        """For each target probe, about how many sources its tile cannot skip."""
        n, d = self.sources.n, self.sources.d
        distinct = self.sources.distinct_share
        under_tile = self.sources.backend.tile * n * distinct / len(self.targets)
        widened = ((self.neighbours * distinct) ** (1 / d) + 0.8 * under_tile ** (1 / d)) ** d
        return np.minimum(widened + 32, n * distinct)

    def boxes(self) -> np.ndarray:
        """Nested boxes about the most crowded target, each also grown to catch the tails."""
        seed = self.target_probes[:, self.neighbours.argmax(), None]
        y = np.concatenate([self.target_probes, self.source_probes], axis=1)
        y = y[:, np.argsort(np.abs(y - seed).max(axis=0))]
        nested = np.stack([np.minimum.accumulate(y, axis=1), np.maximum.accumulate(y, axis=1)]).T
        nested = nested.transpose(0, 2, 1)
        # Keep the last box of each size, in steps of a quarter of its volume.
        size = np.floor(4 * np.log(nested[:, 1] - nested[:, 0] + self.reach).sum(axis=1))
        nested = nested[np.append(size[1:] > size[:-1], True)][:48]
        widths = nested[:, 1] - nested[:, 0]
        return np.concatenate([grown(nested, share * (widths + 8)) for share in (0.01, 0.2, 0.5)])


def grown(boxes: np.ndarray, by: np.ndarray | float) -> np.ndarray:
    return np.stack([boxes[..., 0, :] - by, boxes[..., 1, :] + by], axis=-2)


def clipped(boxes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.clip(boxes, limits[0], limits[1])


def opened(boxes: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """The boxes, with the faces that have nothing beyond them moved to infinity."""
    outward = np.array([[-1.0], [1.0]])
    return np.where(outward * boxes >= outward * extent, outward * np.inf, boxes)


def share_outside(probes: np.ndarray, boxes: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """(boxes, probes): of the rows that a probe stands for, the share not `margin` inside a box.

    Rows scatter about their probe, so one that is only just inside counts in part.
    """
    low, high = boxes[:, 0, :, None], boxes[:, 1, :, None]
    depth = np.minimum(probes - low, high - probes) - margin
    inside = (depth >= 0).all(axis=1, keepdims=True)
    spread = np.where(inside, probes, -np.inf).max(axis=2, keepdims=True)
    spread -= np.where(inside, probes, np.inf).min(axis=2, keepdims=True)
    return np.exp(-np.maximum(depth / (0.04 * np.maximum(spread, 0) + 1e-3), 0).min(axis=1))


def _tightest_axes(y: np.ndarray) -> np.ndarray | None:
    """The probes' principal axes, if they fit a thin streak into a much smaller box."""
    distance = np.abs(y).max(axis=0)
    inner = np.clip(y[:, distance <= np.sort(distance)[len(distance) * 4 // 5]], -1e50, 1e50)
    inner = inner - inner.mean(axis=1)[:, None]
    rotation = np.linalg.eigh(np.einsum("in,jn->ij", inner, inner))[1].T
    turned = np.einsum("ij,jn->in", rotation, inner)
    before, after = (np.prod(np.ptp(probes, axis=1) + 8) for probes in (inner, turned))
    return rotation if after < 0.7 * before else None
