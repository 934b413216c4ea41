"""Pool events from all the files of a batch, so that they get the same scales and gates."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpukde.cytometry.batch import Batch
from gpukde.cytometry.dimensions import Dimension, on_scales
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.sample import Sample
from gpukde.cytometry.scales import Linear, Log
from gpukde.data.labels import NamedRows
from gpukde.data.thinning import spread_indices

#: With fewer events than this for each channel, no bandwidth can be chosen well.
_LEAST_EVENTS_PER_CHANNEL = 10


@dataclass(eq=False)
class Pool:
    """Some of each file's events within a parent gate, on common scales."""

    dimensions: tuple[Dimension, ...]
    labels: tuple[str, ...]  # each dimension's name for people
    notes: tuple[str, ...]  # what was done to each channel, and anything to know about the files
    points: np.ndarray  # (events, d)
    limits_reached: np.ndarray  # (events, d) of bool
    files: np.ndarray  # (events,): the position in the batch of each event's file
    # By a file's position, a bit for each of its events: whether it is in the parent gate.
    # It is empty if there is no parent.
    parent_bits: dict[int, np.ndarray]

    @property
    def detectors(self) -> list[str]:
        return [dimension.channel for dimension in self.dimensions]

    @property
    def at_limit(self) -> np.ndarray:
        """Which events are at the limit of any channel, (events,)."""
        return np.logical_or.reduce(self.limits_reached, axis=1)

    @property
    def zeros(self) -> list[float]:
        """Where no signal lies on each scale that has negative values, for `gating_tree`."""
        return [
            -np.inf if isinstance(each.scale, Linear | Log) else float(each.scale(np.zeros(1))[0])
            for each in self.dimensions
        ]

    def values(self, detector: str) -> np.ndarray:
        """One channel in the original units, (events,)."""
        k = self.detectors.index(detector)
        return self.dimensions[k].scale.inverse(self.points[:, k])

    def subset(self, events: np.ndarray) -> "Pool":
        """With only the pooled events that a mask or some indices give."""
        kept = {name: getattr(self, name)[events] for name in ("points", "limits_reached", "files")}
        return replace(self, **kept)

    def thinned(self, count: int) -> "Pool":
        return self.subset(spread_indices(len(self.points), count))

    def events_in_parent(self, position: int, sample: Sample) -> np.ndarray | None:
        """The indices of all of a file's events in the parent gate; None if there is no parent."""
        if position not in self.parent_bits:
            return None
        return np.flatnonzero(np.unpackbits(self.parent_bits[position], count=sample.n))

    def within_limits(self) -> NamedRows:
        """The points that bandwidths and populations are found from."""
        at_limit = self.at_limit
        points = self.points[~at_limit] if at_limit.any() else self.points
        return NamedRows(points, self.labels, is_frozen=True)


class _Share(NamedTuple):
    """What one file puts into the pool. Values are compensated, but not yet on a scale."""

    values: np.ndarray
    limits_reached: np.ndarray
    files: np.ndarray
    ungated_values: np.ndarray


def packed(events: np.ndarray, n: int) -> np.ndarray:
    """A bit for each of n events, which is 1 for these."""
    is_member = np.zeros(n, bool)
    is_member[events] = True
    return np.packbits(is_member)


def pool_events(
    batch: Batch,
    channels: Sequence[str] | None,
    gates: Gates,
    parent: str | None,
    most_events: Sequence[int],
    as_recorded: bool = False,
) -> Pool:
    """Take an equal number of events from each file, or all that it has.

    `most_events` limits their total in 1, 2, ... channels. Its last entry serves for any more.
    Ties are spread, and there must be enough events within the limits to choose a bandwidth,
    unless the events are wanted `as_recorded`. Then a copy of an earlier file gives none.
    """
    reference: Sample | None = None  # The first good file, which names the channels.
    parent_bits = {}
    notes: list[str] = []
    digests: set[bytes] = set()

    def take_share(position: int, sample: Sample) -> _Share:
        nonlocal reference
        # With no channels named, the first file's are found in the others, in whatever order.
        detectors = sample.detectors(
            reference.detectors(None) if reference and channels is None else channels
        )
        sample.require_some(detectors)
        if reference and detectors != reference.detectors(channels):
            raise ValueError(
                f"{sample.name} has these channels on {detectors}, and the first file on "
                f"{reference.detectors(channels)}"
            )
        events = np.arange(sample.n)
        if parent:
            own_gates = gates.for_sample(sample)
            ancestors = reversed(own_gates.in_order([parent]))
            used = [dimension for gate in ancestors for dimension in gate.dimensions]
            events = own_gates.events(sample, parent)
            sample = sample.compensated_as(used, detectors)
            parent_bits[position] = packed(events, sample.n)
        quota = most_events[min(len(detectors), len(most_events)) - 1] // len(batch) + 1
        events = events[spread_indices(len(events), quota)]
        compensations = [sample.compensation] * len(detectors)
        values = sample.compensated(detectors, compensations, events, dequantise=not as_recorded)
        # Scales are fitted to the whole file, so that a channel looks the same in every gate.
        ungated_values = values
        if parent:
            some = spread_indices(sample.n, quota)
            ungated_values = sample.compensated(detectors, compensations, some)
        is_complete = np.isfinite(values).all(axis=1)
        digest = hashlib.sha256(values.tobytes()).digest()
        if as_recorded and digest in digests:
            is_complete[:] = False  # A file's copy would make every chance dip look significant.
        digests.add(digest)
        reached = [sample.at_limit(detector, events[is_complete]) for detector in detectors]
        reference = reference or sample
        notes.extend(sample.notes)
        return _Share(
            values=values[is_complete],
            limits_reached=np.column_stack(reached),
            files=np.full(is_complete.sum(), position, np.int32),
            ungated_values=ungated_values,
        )

    pooled = _Share(*map(np.concatenate, zip(*batch.map(take_share), strict=True)))
    assert reference
    detectors = reference.detectors(channels)
    if not as_recorded:
        usable = (~pooled.limits_reached.any(axis=1)).sum()
        if usable < _LEAST_EVENTS_PER_CHANNEL * len(detectors):
            within = f"the limits and the gate {parent!r}" if parent else "the limits"
            raise ValueError(f"only {usable} events are within {within}, which is too few")
    dimensions = tuple(reference.dimensions(detectors, pooled.ungated_values))
    return Pool(
        dimensions=dimensions,
        labels=tuple(reference.label(reference.index(detector)) for detector in detectors),
        notes=(*map(reference.describe, dimensions), *notes),
        points=on_scales(pooled.values, dimensions, in_place=True),
        limits_reached=pooled.limits_reached,
        files=pooled.files,
        parent_bits=parent_bits,
    )
