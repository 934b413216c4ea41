"""Apply gates to files, and count what is in each."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gpukde.cytometry.batch import Batch, File
from gpukde.cytometry.dimensions import Dimension, on_scales
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gates import Gate
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.pool import packed
from gpukde.cytometry.results import Count, Gating
from gpukde.cytometry.roles import Roles, marker_names
from gpukde.cytometry.sample import Sample
from gpukde.cytometry.scales import Linear
from gpukde.cytometry.views import View
from gpukde.data.thinning import spread_indices

#: The channels whose medians are wanted in every gate. None leaves each gate with its own.
Medians = Sequence[str] | Literal["all"] | None

#: Events that are kept for pictures: in all, and at most for one gate in one file.
_DRAWN_IN_ALL = 1 << 23
_MOST_DRAWN = 100_000


def apply_gates(
    files: File | Iterable[File],
    gates: Gates,
    *,
    only: Sequence[str] | None = None,
    medians: Medians = None,
    read: Callable[[Any], Sample] = read_fcs,
) -> Gating:
    """Count the events of each file in every gate.

    The gates hold their own compensation and scales.

    Parameters
    ----------
    files, read
        As for `gate_populations`.
    gates : Gates
    only : sequence of str, optional
        The gates to count. Each still lies within its ancestors.
    medians : sequence of str or "all", optional
        Channels whose medians are given in every gate, by marker. By default each gate has those
        of its own channels, by detector.

    Returns
    -------
    Gating
    """
    return count_batch(Batch(files, read), gates, only, medians)


def count_batch(batch: Batch, gates: Gates, only: Sequence[str] | None, medians: Medians) -> Gating:
    """`apply_gates`, for a batch from which an earlier pass may have left files out."""
    # This raises any fault in the gates before a file is blamed.
    groups = _sibling_groups(gates, only)
    most_drawn = min(_DRAWN_IN_ALL // (len(batch) * len(groups)) + 1, _MOST_DRAWN)
    counted = list(
        batch.map(lambda _, sample: _count_file(sample, gates, only, medians, most_drawn))
    )
    counts = [each.counts for each in counted]
    return Gating(
        names=list(dict.fromkeys(count.population for count in itertools.chain(*counts))),
        counts=counts,
        errors=batch.errors,
        gates=gates,
        by_marker=medians is not None,
        sizes=[each.size for each in counted],
        member_bits=[each.member_bits for each in counted],
        views=[each.views for each in counted],
    )


class _Counted(NamedTuple):
    """One file's part of a `Gating`."""

    counts: list[Count]
    size: int
    member_bits: dict[str, np.ndarray]
    views: list[View]


def _count_file(
    sample: Sample, gates: Gates, only: Sequence[str] | None, medians: Medians, most_drawn: int
) -> _Counted:
    gates = gates.for_sample(sample)
    groups = _sibling_groups(gates, only)
    in_groups = [gate.name for group in groups for gate in group]
    wanted = dict.fromkeys(gates[name].name for name in only or in_groups)
    markers = None if medians is None else _markers(sample, medians, groups)
    events_in: dict[str | None, np.ndarray] = {None: np.arange(sample.n)}
    counts = {}
    views = []
    for group in groups:
        parent = group[0].parent
        events = events_in[parent]
        dimensions = tuple(map(sample.resolve, group[0].dimensions))
        own = Measured(sample, dimensions, events, known=markers)
        points = own.points()
        drawn = spread_indices(len(events), most_drawn)
        drawn = drawn[np.isfinite(points[drawn]).all(axis=1)]
        drawn_inside = {}
        for gate in group:
            inside = gate.selects(points, events_in) & own.is_complete
            events_in[gate.name] = events[inside]
            if gate.name in wanted:
                drawn_inside[gate.name] = inside[drawn]
                counted, members = (markers, events[inside]) if markers else (own, inside)
                counts[gate.name] = counted.count(gate.name, parent, members, own.complete)
        if dimensions and drawn_inside:
            labels = tuple(sample.axis_label(dimension) for dimension in dimensions)
            shown = points[drawn].astype(np.float32)
            views.append(View(group, dimensions, labels, shown, drawn_inside))
    bits = {name: packed(events_in[name], sample.n) for name in wanted}
    return _Counted([counts[name] for name in wanted], sample.n, bits, views)


def _markers(sample: Sample, medians: Sequence[str], groups: list[list[Gate]]) -> "Measured":
    """All of a file's events in the channels whose medians are wanted, compensated as its gates."""
    detectors = Roles.of(sample).reported if medians == "all" else sample.detectors(medians)
    gated = [dimension for group in groups for dimension in group[0].dimensions]
    sample = sample.compensated_as(gated, detectors)
    dimensions = [Dimension(name, sample.compensation_of(name)) for name in detectors]
    return Measured(sample, dimensions, None, names=marker_names(sample, detectors))


def _sibling_groups(gates: Gates, only: Sequence[str] | None) -> list[list[Gate]]:
    """Gates with one parent and the same dimensions, which share their values, from the top.

    A gate that is all of its parent but for a sibling comes last in that sibling's group.
    """
    if not gates.names:
        raise ValueError("there are no gates to apply")
    depths: dict[str, int] = {}
    complements: dict[str, Gate] = {}
    for gate in gates.in_order(only or gates.names):
        depths[gate.name] = 1 + max((depths[name] for name in gate.needs), default=0)
        if gate.boolean and gate.boolean.operator == "not":
            operand = gates[gate.boolean.operands[0]]
            if operand.parent == gate.parent and operand.dimensions:
                complements[gate.name] = operand
                depths[gate.name] = depths[operand.name]
    groups: dict[tuple[int, str | None, tuple[Dimension, ...]], list[Gate]] = {}
    needed = [name for name in gates.names if name in depths]
    for name in sorted(needed, key=lambda name: (depths[name], name in complements)):
        shaped = complements.get(name, gates[name])
        groups.setdefault((depths[name], shaped.parent, shaped.dimensions), []).append(gates[name])
    return list(groups.values())


class Measured:
    """Some of a file's events, or all, in some dimensions, ready for populations to be counted.

    `known` has all the events in other dimensions, and saves compensating those channels again.
    """

    def __init__(
        self,
        sample: Sample,
        dimensions: Sequence[Dimension],
        events: np.ndarray | None,
        names: Sequence[str] | None = None,
        known: "Measured | None" = None,
    ) -> None:
        self.sample = sample
        self.dimensions = dimensions
        self.events = events
        self.names = names or [dimension.name for dimension in dimensions]
        unscaled = [dimension._replace(scale=Linear()) for dimension in dimensions]
        self.columns: list[np.ndarray]  # in the original units
        if known and dimensions and all(each in known.dimensions for each in unscaled):
            self.columns = [
                known.columns[known.dimensions.index(each)][events] for each in unscaled
            ]
        else:
            self.columns = list(np.ascontiguousarray(sample.values_for(dimensions, events).T))
        self.is_complete = np.ones(sample.n if events is None else len(events), bool)
        for dimension, column in zip(dimensions, self.columns, strict=True):
            if not dimension.ratio:  # An event whose ratio has a denominator of 0 is not missing.
                self.is_complete &= np.isfinite(column)
        self.complete = int(np.count_nonzero(self.is_complete))

    def points(self) -> np.ndarray:
        """On the dimensions' scales, (events, d)."""
        copy = np.array(self.columns).reshape(len(self.columns), len(self.is_complete))
        return on_scales(copy.T, self.dimensions, in_place=True)

    def count(self, name: str, parent: str | None, members: np.ndarray, of_parent: int) -> Count:
        """For the population whose members among these events are given by a mask or by index."""
        members = np.flatnonzero(members) if members.dtype == bool else members
        medians = [_median(column.take(members)) for column in self.columns]
        return Count(
            file=self.sample.name,
            population=name,
            parent=parent,
            events=len(members),
            parent_events=of_parent,
            at_limit=int(np.count_nonzero(self._at_limit.take(members))),
            medians=dict(zip(self.names, medians, strict=True)),
        )

    @cached_property
    def _at_limit(self) -> np.ndarray:
        reached = np.zeros(len(self.is_complete), bool)
        for detector in {name for dimension in self.dimensions for name in dimension.detectors}:
            reached |= self.sample.at_limit(detector, self.events)
        return reached


def _median(values: np.ndarray) -> float:
    """Of the values that are not NaN, which it reorders. `np.median` is several times slower."""
    count = len(values) - np.count_nonzero(np.isnan(values))  # NaN is ordered last.
    if not count:
        return np.nan
    middle = count // 2
    values.partition(middle)
    lower = values[middle] if count % 2 else values[:middle].max()
    return (float(lower) + float(values[middle])) / 2
