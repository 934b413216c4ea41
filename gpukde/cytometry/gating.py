"""Find the populations of a batch of files, make gates of them, and count what is in each."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukde.cytometry import outlines
from gpukde.cytometry.batch import Batch, File
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gates import Gate
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.pool import Pool, pool_events
from gpukde.cytometry.sample import Dimension, Sample, on_scales
from gpukde.data.whitened import Whitened
from gpukde.features.populations import NearestLabel, Populations, find_populations

#: The most events that populations are found from, in 1, 2, 3, 4, and 5 or more channels. Each
#: event costs more as channels are added. All the events are labelled afterwards.
_MOST_EVENTS = (1 << 20, 1 << 20, 1 << 18, 50_000, 30_000)
#: Gates are intervals or polygons, so populations in more channels than this get none.
_MOST_GATED_CHANNELS = 2
_NO_POPULATION = -1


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
        By detector or ratio, compensated, in the original units; NaN if there are no events.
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
        """Of the parent's events; NaN if it has none."""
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
    def counts_by_population(self) -> dict[str, list[Count]]:
        """Each population's counts in the files that have it. A workspace's files may differ."""
        grouped: dict[str, list[Count]] = {name: [] for name in self.names}
        for count in itertools.chain(*self.counts):
            grouped[count.population].append(count)
        return grouped

    @property
    def shares(self) -> np.ndarray:
        """Each population's share of its parent, over all the files, shape (k,)."""
        by_name = self.counts_by_population.values()
        events = np.array([sum(count.events for count in counts) for counts in by_name])
        parents = np.array([sum(count.parent_events for count in counts) for counts in by_name])
        return events / np.where(parents > 0, parents, np.nan)


def gate_populations(
    files: File | Iterable[File],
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
    files : path or Sample, or an iterable of them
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
    batch = Batch(files, read)
    gates = gates or Gates()
    # This raises any fault in the gates before a file is blamed, and turns an id into a name.
    parent = gates.lineage(parent)[-1].name if parent else None
    pool = pool_events(batch, channels, gates, parent, _MOST_EVENTS)
    found = find_populations(pool.within_limits(), **options)

    if len(pool.dimensions) <= _MOST_GATED_CHANNELS:
        gates = gates.without_step(parent, pool.detectors)
        all_names = _name_populations(names, len(found.shares), parent, gates.names)
        new_gates = _outline_populations(found, pool, all_names, parent)
        for gate in new_gates:
            gates.add(gate)
        label_points = _labeller_by_gates(new_gates)
    else:
        all_names = _name_populations(names, len(found.shares), parent, gates.names)
        label_points = _labeller_by_nearest_event(found, pool)

    def count_and_label(position: int, sample: Sample) -> tuple[list[Count], np.ndarray]:
        events = pool.events_in_parent(position, sample)
        in_parent = _ParentEvents(sample, parent, pool.dimensions, events)
        labels = label_points(in_parent.points)
        counts = [in_parent.count(name, labels == label) for label, name in enumerate(all_names)]
        all_labels = np.full(sample.n, _NO_POPULATION, np.int16)
        all_labels[slice(None) if events is None else events] = labels
        return counts, all_labels

    results = list(batch.map(count_and_label))
    centers = [
        dimension.scale.inverse(coordinates)
        for dimension, coordinates in zip(pool.dimensions, found.centers.T, strict=True)
    ]
    return Gating(
        names=all_names,
        counts=[counts for counts, _ in results],
        errors=batch.errors,
        gates=gates,
        centers=np.column_stack(centers),
        labels=[labels for _, labels in results],
        found=found,
        pool=pool,
    )


def apply_gates(
    files: File | Iterable[File], gates: Gates, *, read: Callable[[Any], Sample] = read_fcs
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
    batch = Batch(files, read)
    _sibling_groups(gates)  # This raises any fault in the gates before a file is blamed.

    def count_all(position: int, sample: Sample) -> list[Count]:
        events_in: dict[str | None, np.ndarray] = {None: np.arange(sample.n)}
        counts = []
        for group in _sibling_groups(gates.for_sample(sample)):
            parent = group[0].parent
            dimensions = [sample.resolve(dimension) for dimension in group[0].dimensions]
            in_parent = _ParentEvents(sample, parent, dimensions, events_in[parent])
            for gate in group:
                inside = gate.selects(in_parent.points, events_in)
                events_in[gate.name] = events_in[parent][inside]
                counts.append(in_parent.count(gate.name, inside))
        return counts

    counts = list(batch.map(count_all))
    names = dict.fromkeys(count.population for count in itertools.chain(*counts))
    return Gating(list(names), counts, batch.errors, gates)


def _sibling_groups(gates: Gates) -> list[list[Gate]]:
    """Gates with one parent and the same dimensions, which share their values, from the top."""
    if not gates.names:
        raise ValueError("there are no gates to apply")
    depths: dict[str, int] = {}
    for gate in gates.in_order(gates.names):
        depths[gate.name] = 1 + max((depths[name] for name in gate.needs), default=0)
    groups: dict[tuple[int, str | None, tuple[Dimension, ...]], list[Gate]] = {}
    for name in sorted(gates.names, key=depths.__getitem__):
        gate = gates[name]
        groups.setdefault((depths[name], gate.parent, gate.dimensions), []).append(gate)
    return list(groups.values())


class _ParentEvents:
    """One file's events within a parent gate, ready for its populations to be counted."""

    def __init__(
        self,
        sample: Sample,
        parent: str | None,
        dimensions: Sequence[Dimension],
        events: np.ndarray | None,
    ) -> None:
        self.file = sample.name
        self.parent = parent
        self.names = [dimension.name for dimension in dimensions]
        self.values = sample.values_for(dimensions, events)
        self.points = on_scales(self.values, dimensions)
        self.at_limit = np.zeros(len(self.values), bool)
        for detector in {name for dimension in dimensions for name in dimension.detectors}:
            self.at_limit |= sample.at_limit(detector, events)
        # An event whose ratio has a denominator of 0 is not missing.
        is_measured = [dimension.ratio is None for dimension in dimensions]
        self.n_complete = int(np.isfinite(self.values[:, is_measured]).all(axis=1).sum())

    def count(self, population: str, is_member: np.ndarray) -> Count:
        members = np.flatnonzero(is_member)
        medians = dict.fromkeys(self.names, np.nan)
        if len(members):
            for name, values in zip(self.names, self.values.T, strict=True):
                medians[name] = float(np.median(values[members], overwrite_input=True))
        return Count(
            file=self.file,
            population=population,
            parent=self.parent,
            events=len(members),
            parent_events=self.n_complete,
            at_limit=int(self.at_limit[members].sum()),
            medians=medians,
        )


def _name_populations(
    given: Sequence[str], count: int, parent: str | None, taken: Sequence[str]
) -> list[str]:
    """The given names, and then numbers such as P3, or CD3+.3 within the parent CD3+."""
    if len(given) > count or len(set(given)) < len(given):
        raise ValueError(
            f"{count} population(s) were found, and the names are {list(given)}; give at most one "
            "for each, all different"
        )
    prefix = f"{parent}." if parent else "P"
    numbered = (f"{prefix}{number}" for number in itertools.count(len(given) + 1))
    unused = (name for name in numbered if name not in taken and name not in given)
    return [*given, *itertools.islice(unused, count - len(given))]


def _outline_populations(
    found: Populations, pool: Pool, names: list[str], parent: str | None
) -> list[Gate]:
    """A gate for each population, in one or two channels."""
    points = pool.within_limits().values
    if len(pool.dimensions) == 1:
        boxes = outlines.intervals(points[:, 0], found.labels, found.centers[:, 0])
        return [
            Gate(name, parent, pool.dimensions, box=box)
            for name, box in zip(names, boxes, strict=True)
        ]
    extent = np.array([pool.points.min(axis=0), pool.points.max(axis=0)])
    polygons = outlines.polygons(points, found.labels, extent)
    return [
        Gate(name, parent, pool.dimensions, polygon=polygon)
        for name, polygon in zip(names, polygons, strict=True)
    ]


#: From points on the display scales, (m, d), to each one's population, (m,).
_Labeller = Callable[[np.ndarray], np.ndarray]


def _labeller_by_gates(gates: list[Gate]) -> _Labeller:
    def label_points(points: np.ndarray) -> np.ndarray:
        labels = np.full(len(points), _NO_POPULATION, np.int16)
        for label, gate in enumerate(gates):
            labels[gate.contains(points)] = label
        return labels

    return label_points


def _labeller_by_nearest_event(found: Populations, pool: Pool) -> _Labeller:
    """Each point joins the population of the nearest pooled event, measured in bandwidths."""
    space = Whitened(found.kde.estimate_.centres, found.kde.bandwidth_.H)
    nearest_label = NearestLabel(space, space.into(pool.within_limits().values), found.labels)

    def label_points(points: np.ndarray) -> np.ndarray:
        labels = np.full(len(points), _NO_POPULATION, np.int16)
        is_complete = np.isfinite(points).all(axis=1)
        labels[is_complete] = nearest_label(points[is_complete])
        return labels

    return label_points
