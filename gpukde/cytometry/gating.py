"""Find the populations of a batch of files, make gates of them, and count what is in each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukde.cytometry import gates as shapes
from gpukde.cytometry.batch import Batch, File, Pool
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gates import Gate
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.sample import Dimension, Sample, on_scales
from gpukde.engine.field import Whitened
from gpukde.features.populations import NearestLabel, Populations, find_populations

#: The most events that populations are found from, by dimension. All events are then labelled.
_MOST_EVENTS = {1: 1 << 20, 2: 1 << 20, 3: 1 << 18, 4: 50_000, 5: 30_000}


class Count(NamedTuple):
    """One population in one file.

    Attributes
    ----------
    file, population : str
    parent : str or None
    events, parent_events : int
    at_limit : int
        How many of the events are at a channel's limit.
    medians : dict of str to float
        By detector, compensated, in the original units; NaN if there are no events.
    """

    file: str
    population: str
    parent: str | None
    events: int
    parent_events: int
    at_limit: int
    medians: dict[str, float]

    @property
    def share(self) -> float:
        return self.events / self.parent_events if self.parent_events else np.nan


@dataclass(eq=False)
class Gating:
    """Populations, and their counts in each file.

    Attributes
    ----------
    names : list of k str
    counts : list of lists of k Count
        One list for each file that could be used.
    errors : list of (file, message)
        The files that could not.
    gates : Gates
        The whole hierarchy. Populations in three or more channels add none.
    centers : ndarray of shape (k, d)
        Each population's mode, in the original units. This and the rest come only from
        `gate_populations`.
    labels : list of ndarrays of int
        For each of `counts`, each event's population, or -1.
    found : Populations
        Of the pooled events, on their display scales.
    """

    names: list[str]
    counts: list[list[Count]]
    errors: list[tuple[str, str]]
    gates: Gates
    centers: np.ndarray | None = None
    labels: list[np.ndarray] = field(default_factory=list, repr=False)
    found: Populations | None = field(default=None, repr=False)
    pool: Pool | None = field(default=None, repr=False)

    @property
    def shares(self) -> np.ndarray:
        """Each population's share of its parent, over all the files, shape (k,)."""
        events, parents = (
            np.array([[each[3:5] for each in counts] for counts in self.counts]).sum(axis=0).T
        )
        return events / np.where(parents > 0, parents, np.nan)


def gate_populations(
    files: File | Sequence[File],
    channels: Sequence[str] | None = None,
    *,
    gates: Gates | None = None,
    parent: str | None = None,
    names: Sequence[str] = (),
    read: Callable[[Any], Sample] = read_fcs,
    **options: Any,
) -> Gating:
    """Find one set of populations in the pooled events of some files, and count them in each.

    Events at a channel's limit neither set the bandwidth nor make a population, but they are
    counted in the one that they lie beside. For one or two channels the populations become
    gates, and those are what is counted.

    Parameters
    ----------
    files : path or Sample, or a list of them
    channels : sequence of str, optional
        Detectors or markers. The default is all but Time.
    gates : Gates, optional
        The hierarchy to extend, which is not changed. In the result, the new gates replace any
        that were found before in the same parent and channels.
    parent : str, optional
        The gate to work within.
    names : sequence of str
        For the populations, from the largest. The rest are numbered.
    read : callable
        Turns a path into a `Sample`. Use `functools.partial` to give `read_fcs` options.
    **options
        For `gpukde.find_populations`, on the display scales.

    Returns
    -------
    Gating
    """
    batch, gates = Batch(files, read), gates or Gates()
    parent = gates.lineage(parent)[-1].name if parent else None
    pool = Pool.of(batch, channels, gates, parent, _MOST_EVENTS)
    detectors, compensations, _ = zip(*pool.dimensions, strict=True)
    found = find_populations(pool.within_limits(), **options)
    if len(detectors) <= 2:
        gates = gates.without_step(parent, detectors)
    chosen = _names(names, len(found.shares), parent, gates.names)
    made = _gates(found, pool, chosen, parent)
    for gate in made:
        gates.add(gate)
    space, nearest = Whitened(found.kde._sample, found.kde.bandwidth_.H), None
    if not made:
        nearest = NearestLabel(space, space.into(found.kde._sample.rows), found.labels)

    def count(k: int, sample: Sample) -> tuple[list[Count], np.ndarray]:
        events = pool.events(k, sample)
        values = sample.compensated(detectors, compensations, events)
        points, whole = on_scales(values, pool.dimensions), np.isfinite(values).all(axis=1)
        labels = np.full(len(points), -1, np.int16)
        if nearest:
            labels[whole] = nearest(points[whole])
        for label, gate in enumerate(made):
            labels[gate.contains(points)] = label
        at_limit, every = sample.at_limit(detectors, events), np.full(sample.n, -1, np.int16)
        every[slice(None) if events is None else events] = labels
        return [
            _count(
                sample, name, parent, labels == label, int(whole.sum()), at_limit, detectors, values
            )
            for label, name in enumerate(chosen)
        ], every

    counts, labels = map(list, zip(*batch.each(count), strict=True))
    centers = np.column_stack(
        [each.scale.inverse(x) for each, x in zip(pool.dimensions, found.centers.T, strict=True)]
    )
    return Gating(chosen, counts, _errors(batch), gates, centers, labels, found, pool)


def apply_gates(
    files: File | Sequence[File], gates: Gates, *, read: Callable[[Any], Sample] = read_fcs
) -> Gating:
    """Count the events of each file in every gate.

    The gates hold their own compensation and scales.

    Parameters
    ----------
    files, read
        As for `gate_populations`.
    gates : Gates

    Returns
    -------
    Gating
    """
    batch, steps = Batch(files, read), dict[tuple[str | None, tuple[Dimension, ...]], list[Gate]]()
    for *_, gate in sorted(map(gates.lineage, gates.names), key=len):
        steps.setdefault((gate.parent, gate.dimensions), []).append(gate)
    if not steps:
        raise ValueError("there are no gates to apply")

    def count(k: int, sample: Sample) -> list[Count]:
        inside: dict[str | None, np.ndarray] = {None: np.arange(sample.n)}
        counts = []
        for (parent, dimensions), siblings in steps.items():
            events, (detectors, compensations, _) = inside[parent], zip(*dimensions, strict=True)
            values = sample.compensated(detectors, compensations, events)
            points, at_limit = on_scales(values, dimensions), sample.at_limit(detectors, events)
            total = int(np.isfinite(values).all(axis=1).sum())
            for gate in siblings:
                inside[gate.name] = events[mask := gate.contains(points)]
                counts.append(
                    _count(sample, gate.name, parent, mask, total, at_limit, detectors, values)
                )
        return counts

    counts = list(batch.each(count))
    return Gating([each.population for each in counts[0]], counts, _errors(batch), gates)


def _errors(batch: Batch) -> list[tuple[str, str]]:
    return [(batch.names[k], message) for k, message in sorted(batch.errors.items())]


def _count(
    sample: Sample,
    name: str,
    parent: str | None,
    mask: np.ndarray,
    total: int,
    at_limit: np.ndarray,
    detectors: Sequence[str],
    values: np.ndarray,
) -> Count:
    index = np.flatnonzero(mask)
    medians = [
        float(np.median(x[index], overwrite_input=True)) if len(index) else np.nan for x in values.T
    ]
    return Count(
        sample.name,
        name,
        parent,
        len(index),
        total,
        int(at_limit[index].sum()),
        dict(zip(detectors, medians, strict=True)),
    )


def _names(given: Sequence[str], count: int, parent: str | None, taken: Sequence[str]) -> list[str]:
    if len(given) > count or len(set(given)) < len(given):
        raise ValueError(
            f"{count} population(s) were found, and the names are {list(given)}; give at most one "
            "for each, all different"
        )
    numbered = (f"{parent}.{k}" if parent else f"P{k}" for k in range(len(given) + 1, 1 << 30))
    unused = (name for name in numbered if name not in taken and name not in given)
    return [*given, *(next(unused) for _ in range(count - len(given)))]


def _gates(found: Populations, pool: Pool, names: list[str], parent: str | None) -> list[Gate]:
    points, dimensions = found.kde._sample.rows, pool.dimensions
    if len(dimensions) == 1:
        boxes = shapes.intervals(points[:, 0], found.labels, found.centers[:, 0])
        return [
            Gate(name, parent, dimensions, box=box) for name, box in zip(names, boxes, strict=True)
        ]
    if len(dimensions) > 2:
        return []
    polygons = shapes.outlines(
        points, found.labels, np.array([pool.points.min(axis=0), pool.points.max(axis=0)])
    )
    return [
        Gate(name, parent, dimensions, polygon)
        for name, polygon in zip(names, polygons, strict=True)
    ]
