"""Files that are analysed together, under one transform. A bad one does not lose the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.sample import Dimension, Sample, on_scales
from gpukde.engine.progress import Progress
from gpukde.engine.thinning import spread_indices

File = str | PathLike | Sample
Result = TypeVar("Result")


class Batch:
    """Files are read when they are needed, so that only one is held at a time."""

    def __init__(self, files: File | Sequence[File], read: Callable[[Any], Sample]) -> None:
        self.files = list(files) if isinstance(files, list | tuple) else [files]
        self.read, self.errors = read, dict[int, str]()
        self.names = [each.name if isinstance(each, Sample) else str(each) for each in self.files]
        if not self.files:
            raise ValueError("there are no files; give at least one")

    def each(self, task: Callable[[int, Sample], Result]) -> Iterator[Result]:
        """The task's result for each good file and its place. It raises only if all files fail."""
        with Progress("files", len(self.files)) as progress:
            for k, file in enumerate(self.files):
                try:
                    if k not in self.errors:
                        sample = file if isinstance(file, Sample) else self.read(file)
                        if len(self.files) <= 2:
                            self.files[k] = sample
                        yield task(k, sample)
                except (ValueError, OSError) as error:
                    self.errors[k] = " ".join(str(error).split())
                progress.advance()
        if len(self.errors) == len(self.files):
            raise ValueError(
                self.errors[0] + " (no other file worked either)" * (len(self.files) > 1)
            )


@dataclass(eq=False)
class Pool:
    """Some of each file's events within a parent gate, dequantised, on common scales."""

    dimensions: tuple[Dimension, ...]
    labels: tuple[str, ...]  # for people
    notes: tuple[str, ...]
    points: np.ndarray  # (events, d)
    at_limit: np.ndarray  # (events,)
    files: np.ndarray  # (events,): the place of each event's file
    masks: dict[int, np.ndarray | None]  # for each file, its events in the parent; None for all

    @classmethod
    def of(
        cls,
        batch: Batch,
        channels: Sequence[str] | None,
        gates: Gates,
        parent: str | None,
        most: dict[int, int],
    ) -> "Pool":
        """`most` gives the events to take in all, by dimension; its last entry serves above."""
        first: list[Sample] = []
        masks: dict[int, np.ndarray | None] = {}
        notes: list[str] = []

        def take(k: int, sample: Sample) -> tuple[np.ndarray, ...]:
            detectors = sample.detectors(channels)
            if not detectors:
                raise ValueError(
                    f"{sample.name} has no column of numbers among {list(sample.channels)}"
                )
            if first and detectors != (wanted := first[0].detectors(channels)):
                raise ValueError(
                    f"{sample.name} has these channels on {detectors}, and the first file on "
                    f"{wanted}"
                )
            events = gates.events(sample, parent) if parent else np.arange(sample.n)
            masks[k] = np.packbits(np.bincount(events, minlength=sample.n) > 0) if parent else None
            count = most.get(len(detectors), most[max(most)]) // len(batch.files) + 1
            compensations = [sample.compensation] * len(detectors)
            events = events[spread_indices(len(events), count)]
            values = sample.compensated(detectors, compensations, events, dequantise=True)
            # Scales suit the whole file, so that a channel looks the same in every gate.
            some = spread_indices(sample.n, count)
            ungated = sample.compensated(detectors, compensations, some) if parent else values
            whole = np.isfinite(values).all(axis=1)
            first.extend([sample] * (not first))
            notes.extend(sample.notes)
            return (
                values[whole],
                sample.at_limit(detectors, events[whole]),
                np.full(whole.sum(), k),
                ungated,
            )

        values, at_limit, files, ungated = map(np.concatenate, zip(*batch.each(take), strict=True))
        (sample,), d = first, values.shape[1]
        if (~at_limit).sum() < 10 * d:
            raise ValueError(
                f"only {(~at_limit).sum()} events are within the limits"
                f"{f' and the gate {parent!r}' if parent else ''}, which is too few"
            )
        dimensions = tuple(sample.dimensions(sample.detectors(channels), ungated))
        labels = tuple(sample.label(sample.index(each.channel)) for each in dimensions)
        notes = [*map(sample.describe, dimensions), *notes]
        return cls(
            dimensions, labels, tuple(notes), on_scales(values, dimensions), at_limit, files, masks
        )

    def events(self, k: int, sample: Sample) -> np.ndarray | None:
        """The indices of file k's events in the parent gate; None for all."""
        mask = self.masks[k]
        return None if mask is None else np.flatnonzero(np.unpackbits(mask, count=sample.n))

    def within_limits(self, among: np.ndarray | bool = True) -> "Named":
        return Named(self.points[~self.at_limit & among], self.labels)


@dataclass(frozen=True)
class Named:
    """Rows that carry their column names to errors and plots, as a data frame's do."""

    values: np.ndarray
    columns: Sequence[str]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.values
