"""What a few hundred rows reveal: how crowded space is, and which boxes may be worth a grid."""

import math
from functools import cached_property

import numpy as np

from gpukde.backends.base import Array, Frame, coordinates
from gpukde.data.sources import Sources, probe
from gpukde.engine.patch import grown, has_lattices
from gpukde.engine.rounding import whitening_error

#: Probes are about half the root of the number of rows, within these limits.
_FEWEST = 48
_MOST = 768
#: Neighbours are counted among at most about so many of the sources' probes.
_COUNTED = 256
#: The peak is judged from about so many probes, by how many lie within this radius of another.
#: A ball of that radius has about the volume under a kernel.
_FOR_PEAK = 64
_KERNEL_RADIUS = 1.5
#: Coordinates are held within this, so that their squares and products stay finite.
_FARTHEST = 1e100
#: However sparse the rows, a tile visits about so many sources: those of its own leaf.
_LEAST_VISITED = 32
#: The most nested boxes that are tried, and the shares by which each is also grown.
_MOST_BOXES = 48
_GROWTHS = (0.01, 0.2, 0.5)
#: About how many bandwidths a patch's margins add to each side of a box.
_MARGINS = 8
#: The rows that a probe stands for scatter about it by at most this share of the probes' range.
_SCATTER = 0.04
#: So many scatters inside a box, no row is outside. NumPy's exp is slow where it underflows.
_DEEPEST = 50
#: Turned axes make whitening dearer, so they must leave less than this share of the box's volume.
_TURNED_VOLUME = 0.7


class Probes:
    """Some of the sources and the targets, in bandwidths. Boxes have shape (..., 2, d)."""

    def __init__(self, sources: Sources, targets: Array, whiten: np.ndarray, reach: float) -> None:
        self.sources = sources
        self.targets = targets
        self.reach = reach
        self.count = int(np.clip(math.sqrt(sources.n + len(targets)) / 2, _FEWEST, _MOST))
        self._probes = sources.probe(self.count)
        frame = Frame(sources.centre, whiten)
        rotation = None
        if sources.d > 1 and has_lattices(sources.d):
            rotation = _tightest_axes(coordinates(np, self._probes, frame))
        self.is_turned = rotation is not None
        self.frame = frame if rotation is None else Frame(frame.origin, rotation @ whiten)

    @cached_property
    def source_probes(self) -> np.ndarray:
        return np.clip(coordinates(np, self._probes, self.frame), -_FARTHEST, _FARTHEST)

    @cached_property
    def target_probes(self) -> np.ndarray:
        # Another start, so that a sample's own rows do not find themselves.
        if self.targets is self.sources.rows:
            rows = self.sources.probe(self.count, start=0.5)
        else:
            rows = probe(self.sources.backend, self.targets, self.count, start=0.5)
        return np.clip(coordinates(np, rows, self.frame), -_FARTHEST, _FARTHEST)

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
        squared = self._from_targets(self.source_probes)
        found = (squared <= self.reach**2).sum(axis=1).astype(float)
        # Where the probes are too sparse to count, scale from the nearest few.
        few = min(3, squared.shape[1] - 1)
        sparse = np.flatnonzero(found <= few)
        far = np.partition(squared[sparse], few, axis=1)[:, few]
        found[sparse] = few * (self.reach**2 / far) ** (self.sources.d / 2)
        return found * self.sources.n / squared.shape[1]

    @cached_property
    def peak_share(self) -> float:
        """Roughly the largest sum, as a share of the total. One below a few percent may read 0."""
        few = self.source_probes[:, :: 1 + self.count // _FOR_PEAK]
        near = (_squared_distances(few, few) <= _KERNEL_RADIUS**2).sum(axis=1)
        # A probe finds itself, and the luckiest finds another however sparse the rows are.
        return max(int(near.max()) - 2, 0) / len(near)

    @cached_property
    def spacings(self) -> np.ndarray:
        """For each target probe, about how far it is to the next."""
        squared = self._between_targets
        second = min(1, squared.shape[1] - 1)  # The nearest may be the probe itself.
        return np.sqrt(np.partition(squared, second, axis=1)[:, second])

    @cached_property
    def _between_targets(self) -> np.ndarray:
        return self._from_targets(self.target_probes)

    def _from_targets(self, others: np.ndarray) -> np.ndarray:
        """From each target probe to about `_COUNTED` of the others."""
        return _squared_distances(self.target_probes, others[:, :: 1 + self.count // _COUNTED])

    @cached_property
    def visited(self) -> np.ndarray:
        """For each target probe, about how many sources its tile cannot skip."""
        n = self.sources.n
        d = self.sources.d
        distinct = self.sources.distinct_share
        under_tile = self.sources.backend.tile * n * distinct / len(self.targets)
        # A tile sees what is within reach of any of its targets: a ball widened by the tile.
        widened = ((self.neighbours * distinct) ** (1 / d) + 0.8 * under_tile ** (1 / d)) ** d
        return np.minimum(widened + _LEAST_VISITED, n * distinct)

    def boxes(self) -> np.ndarray:
        """Nested boxes about the place with the most pairs, each also grown to catch the tails."""
        # A lone target beside an earlier patch has many neighbours, but is worth no lattice.
        company = np.maximum((self._between_targets <= self.reach**2).sum(axis=1), 1)
        seed = self.target_probes[:, (self.neighbours * company).argmax(), None]
        y = np.concatenate([self.target_probes, self.source_probes], axis=1)
        y = y[:, np.argsort(np.abs(y - seed).max(axis=0))]
        nested = np.stack([np.minimum.accumulate(y, axis=1), np.maximum.accumulate(y, axis=1)]).T
        nested = nested.transpose(0, 2, 1)
        # Keep the last box of each size, in steps of a quarter of its volume.
        size = np.floor(4 * np.log(nested[:, 1] - nested[:, 0] + self.reach).sum(axis=1))
        nested = nested[np.append(size[1:] > size[:-1], True)][:_MOST_BOXES]
        widths = nested[:, 1] - nested[:, 0]
        return np.concatenate([grown(nested, share * (widths + _MARGINS)) for share in _GROWTHS])


def are_inside(probes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Which probes each box holds: (boxes, probes)."""
    low, high = boxes[:, 0, :, None], boxes[:, 1, :, None]
    return np.logical_and.reduce((probes > low) & (probes < high), axis=1)


def share_outside(
    probes: np.ndarray,
    boxes: np.ndarray,
    margin: float = 0.0,
    spacings: np.ndarray | float = np.inf,
) -> np.ndarray:
    """(boxes, probes): of the rows that a probe stands for, the share not `margin` inside a box.

    Rows scatter about their probe, so a probe that is only just inside counts in part. They
    scatter by no more than the probes' `spacings`, which are small on a skewed sample's steep side.
    """
    low, high = boxes[:, 0, :, None], boxes[:, 1, :, None]
    depth = np.minimum(probes - (low + margin), (high - margin) - probes)
    inside = (depth >= 0).all(axis=1, keepdims=True)
    spread = np.where(inside, probes, -np.inf).max(axis=2, keepdims=True)
    spread -= np.where(inside, probes, np.inf).min(axis=2, keepdims=True)
    depth /= np.minimum(_SCATTER * np.maximum(spread, 0), spacings) + 1e-3
    return np.exp(-np.clip(depth.min(axis=1), 0, _DEEPEST))


def _squared_distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Between points whose coordinates are (d, m) and (d, n): (m, n)."""
    squared = np.zeros((some.shape[1], others.shape[1]))
    for x, other in zip(some, others, strict=True):
        squared += (x[:, None] - other) ** 2
    return squared


def _tightest_axes(y: np.ndarray) -> np.ndarray | None:
    """The probes' principal axes, if they fit a thin streak into a much smaller box."""
    # Outliers would set the axes, so only the inner four fifths count.
    distance = np.abs(y).max(axis=0)
    inner = np.clip(y[:, distance <= np.sort(distance)[len(distance) * 4 // 5]], -1e50, 1e50)
    inner = inner - inner.mean(axis=1)[:, None]
    rotation = np.linalg.eigh(np.einsum("in,jn->ij", inner, inner))[1].T
    turned = np.einsum("ij,jn->in", rotation, inner)
    before, after = (np.prod(np.ptp(probes, axis=1) + _MARGINS) for probes in (inner, turned))
    return rotation if after < _TURNED_VOLUME * before else None
