"""Find the populations of a batch of files, make gates of them, and count what is in each."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpukde.cytometry import outlines
from gpukde.cytometry.batch import Batch, File
from gpukde.cytometry.counting import Measured
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gates import Gate
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.pool import Pool, pool_events
from gpukde.cytometry.results import NO_POPULATION, Count, Gating
from gpukde.cytometry.sample import Sample
from gpukde.data.labels import NamedRows
from gpukde.data.whitened import Whitened
from gpukde.features.populations import NearestLabel, Populations, find_populations, uses_tree

#: The most events that populations are found from, in 1, 2, 3, 4, and 5 or more channels. Each
#: event costs more as channels are added. All the events are labelled afterwards.
_MOST_EVENTS = (1 << 20, 1 << 20, 1 << 18, 50_000, 30_000)
#: A tree is grown on up to so many: 500 of a population of 0.1%.
EVENTS_FOR_TREE = (1 << 19,)
#: Gates are intervals or polygons, so populations in more channels than this get none.
_MOST_GATED_CHANNELS = 2


def gate_populations(
    files: File | Iterable[File],
    channels: Sequence[str] | None = None,
    *,
    gates: Gates | None = None,
    parent: str | None = None,
    names: Sequence[str] = (),
    tight: float | None = None,
    read: Callable[[Any], Sample] = read_fcs,
    **options: Any,
) -> Gating:
    """Find one set of populations in the pooled events of some files, and count them in each.

    Events at a channel's limit neither set the bandwidth nor make a population, but they are
    counted in the one that they lie beside. For one or two channels the populations become
    gates, and those are what is counted. Above three they are the leaves of a gating tree,
    which sees the events at a limit too, unless a `bandwidth` is given.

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
    tight : float, optional
        Draw each gate at the contour that holds this share of its population. By default the
        gates leave no event out.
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
    parent = gates.checked_parent(parent)
    d = batch.first(lambda sample: len(sample.detectors(channels)))
    if tight is not None:
        outlines.check_contour(tight, d)
    by_tree = uses_tree(d, options.get("bandwidth", "auto"), options.get("serial", False))
    if by_tree:  # A tree allows for ties and piles itself.
        pool = pool_events(batch, channels, gates, parent, EVENTS_FOR_TREE, as_recorded=True)
        options.setdefault("zeros", pool.zeros)
        found = find_populations(NamedRows(pool.points, pool.labels), **options)
    else:
        pool = pool_events(batch, channels, gates, parent, _MOST_EVENTS)
        found = find_populations(pool.within_limits(), **options)

    if len(pool.dimensions) <= _MOST_GATED_CHANNELS:
        gates = gates.without_step(parent, pool.detectors)
        all_names = _name_populations(names, len(found.shares), parent, gates.names)
        new_gates = _outline_populations(found, pool, all_names, parent)
        if tight is not None:
            points = pool.within_limits().values
            new_gates = [outlines.tightened(gate, points, tight) for gate in new_gates]
        for gate in new_gates:
            gates.add(gate)
        label_points = _labeller_by_gates(new_gates)
    else:
        all_names = _name_populations(names, len(found.shares), parent, gates.names)
        label_points = _where_complete(found.predict if by_tree else _as_nearest_event(found, pool))

    def count_and_label(position: int, sample: Sample) -> tuple[list[Count], np.ndarray]:
        events = pool.events_in_parent(position, sample)
        in_parent = Measured(sample, pool.dimensions, events)
        labels = label_points(in_parent.points())
        counts = [
            in_parent.count(name, parent, labels == label, in_parent.complete)
            for label, name in enumerate(all_names)
        ]
        all_labels = np.full(sample.n, NO_POPULATION, np.int16)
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
        notes=list(pool.notes),
    )


def check_names(given: Sequence[str], count: int) -> None:
    if len(given) > count or len(set(given)) < len(given):
        raise ValueError(
            f"{count} population(s) were found, and the names are {list(given)}; give at most one "
            "for each, all different"
        )


def _name_populations(
    given: Sequence[str], count: int, parent: str | None, taken: Sequence[str]
) -> list[str]:
    """The given names, and then numbers such as P3, or CD3+.3 within the parent CD3+."""
    check_names(given, count)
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
        labels = np.full(len(points), NO_POPULATION, np.int16)
        for label, gate in enumerate(gates):
            labels[gate.contains(points)] = label
        return labels

    return label_points


def _as_nearest_event(found: Populations, pool: Pool) -> _Labeller:
    """Each point joins the population of the nearest pooled event, measured in bandwidths."""
    space = Whitened(found.kde.estimate_.centres, found.kde.bandwidth_.H)
    return NearestLabel(space, space.into(pool.within_limits().values), found.labels)


def _where_complete(label: _Labeller) -> _Labeller:
    """Points with a missing value get no population."""

    def label_points(points: np.ndarray) -> np.ndarray:
        labels = np.full(len(points), NO_POPULATION, np.int16)
        is_complete = np.isfinite(points).all(axis=1)
        if is_complete.any():
            labels[is_complete] = label(points[is_complete])
        return labels

    return label_points
