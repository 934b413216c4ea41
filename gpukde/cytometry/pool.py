"""Pool events from all the files of a batch, so that they get the same scales and gates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpukde.cytometry.batch import Batch
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.sample import Dimension, Sample, on_scales
from gpukde.data.thinning import spread_indices

#: With fewer events than this for each channel, no bandwidth can be chosen well.
_LEAST_EVENTS_PER_CHANNEL = 10


@dataclass(frozen=True)
class NamedRows:
    """Rows that carry their column names to errors and plots, as a data frame's do."""

    values: np.ndarray
    columns: Sequence[str]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.values


@dataclass(eq=False)
class Pool:
    """Some of each file's events within a parent gate, dequantised, on common scales."""

    dimensions: tuple[Dimension, ...]
    labels: tuple[str, ...]  # each dimension's name for people
    notes: tuple[str, ...]  # what was done to each channel, and anything to know about the files
    points: np.ndarray  # (events, d)
    at_limit: np.ndarray  # (events,) of bool
    files: np.ndarray  # (events,): the position in the batch of each event's file
    # By a file's position, a bit for each of its events: whether it is in the parent gate.
    # It is empty if there is no parent.
    parent_bits: dict[int, np.ndarray]

    @property
    def detectors(self) -> list[str]:
        return [dimension.channel for dimension in self.dimensions]

    def events_in_parent(self, position: int, sample: Sample) -> np.ndarray | None:
        """The indices of all of a file's events in the parent gate; None if there is no parent."""
        if position not in self.parent_bits:
            return None
        return np.flatnonzero(np.unpackbits(self.parent_bits[position], count=sample.n))

    def within_limits(self) -> NamedRows:
        """The points that bandwidths and populations are found from."""
        return NamedRows(self.points[~self.at_limit], self.labels)


class _Share(NamedTuple):
    """What one file puts into the pool. Values are compensated, but not yet on a scale."""

    values: np.ndarray
    at_limit: np.ndarray
    files: np.ndarray
    ungated_values: np.ndarray


def pool_events(
    batch: Batch,
    channels: Sequence[str] | None,
    gates: Gates,
    parent: str | None,
    most_events: Sequence[int],
) -> Pool:
    """Take an equal number of events from each file, or all that it has.

    `most_events` limits their total in 1, 2, ... channels. Its last entry serves for any more.
    """
    reference: Sample | None = None  # The first good file, which names the channels.
    parent_bits = {}
    notes: list[str] = []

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
            ancestors = reversed(gates.for_sample(sample).in_order([parent]))
            used = [dimension for gate in ancestors for dimension in gate.dimensions]
            events = gates.events(sample, parent)
            sample = sample.compensated_as(used, detectors)
            parent_bits[position] = np.packbits(np.bincount(events, minlength=sample.n) > 0)
        quota = most_events[min(len(detectors), len(most_events)) - 1] // len(batch) + 1
        events = events[spread_indices(len(events), quota)]
        compensations = [sample.compensation] * len(detectors)
        values = sample.compensated(detectors, compensations, events, dequantise=True)
        # Scales are fitted to the whole file, so that a channel looks the same in every gate.
        ungated_values = values
        if parent:
            some = spread_indices(sample.n, quota)
            ungated_values = sample.compensated(detectors, compensations, some)
        is_complete = np.isfinite(values).all(axis=1)
        reference = reference or sample
        notes.extend(sample.notes)
        return _Share(
            values=values[is_complete],
            at_limit=sample.at_limit(detectors, events[is_complete]),
            files=np.full(is_complete.sum(), position),
            ungated_values=ungated_values,
        )

    pooled = _Share(*map(np.concatenate, zip(*batch.map(take_share), strict=True)))
    assert reference
    detectors = reference.detectors(channels)
    usable = (~pooled.at_limit).sum()
    if usable < _LEAST_EVENTS_PER_CHANNEL * len(detectors):
        within = f"the limits and the gate {parent!r}" if parent else "the limits"
        raise ValueError(f"only {usable} events are within {within}, which is too few")
    dimensions = tuple(reference.dimensions(detectors, pooled.ungated_values))
    return Pool(
        dimensions=dimensions,
        labels=tuple(reference.label(reference.index(detector)) for detector in detectors),
        notes=(*map(reference.describe, dimensions), *notes),
        points=on_scales(pooled.values, dimensions),
        at_limit=pooled.at_limit,
        files=pooled.files,
        parent_bits=parent_bits,
    )
