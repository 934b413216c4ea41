"""From raw files to named populations: clean the events, grow a gating tree, and count."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpukde.cytometry import cleaning, steady_time
from gpukde.cytometry.batch import Batch, File
from gpukde.cytometry.counting import count_batch
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gates import Gate
from gpukde.cytometry.gating import EVENTS_FOR_TREE, check_names
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.pool import Pool, pool_events
from gpukde.cytometry.results import NO_POPULATION, Gating, hierarchy
from gpukde.cytometry.roles import Roles, marker_names
from gpukde.cytometry.sample import Sample
from gpukde.cytometry.scales import Linear
from gpukde.cytometry.tree import tree_gates
from gpukde.data.labels import NamedRows
from gpukde.features.tree import GatingTree, gating_tree

#: Among a plate's pooled events, specks that no analyst would gate are significant. This share is
#: 2% of one well in 96.
DEFAULT_MIN_SHARE = 2e-4
#: Debris and doublets are common, so this many events show where they lie.
_EVENTS_TO_CLEAN = 1 << 16
_DEBRIS_STEP = "debris"
_DOUBLET_STEP = "doublets"
#: The steps of the tree's first split, and of all the others.
_ROOT_STEP = "tree root"
_BRANCH_STEP = "tree"
_CLEANING_STEPS = (steady_time.STEP, steady_time.PLACED_STEP, _DEBRIS_STEP, _DOUBLET_STEP)
STEPS = (*_CLEANING_STEPS, _ROOT_STEP, _BRANCH_STEP)


def autogate(
    files: File | Iterable[File],
    channels: Sequence[str] | None = None,
    *,
    gates: Gates | None = None,
    parent: str | None = None,
    names: Sequence[str] = (),
    time_gate: bool = True,
    debris_gate: bool = True,
    doublet_gate: bool = True,
    read: Callable[[Any], Sample] = read_fcs,
    **options: Any,
) -> Gating:
    """Clean some files' events, find their populations with a gating tree, and count them in each.

    All the files get the same gates, but for the time gate, which is placed in each. Events at a
    channel's limit are kept, and counted in `Count.at_limit`.

    Parameters
    ----------
    files : path or Sample, or an iterable of them
    channels : sequence of str, optional
        What the tree may split on. The default is forward and side scatter and every marker.
    gates : Gates, optional
        The hierarchy to extend, which is not changed. In the result, the new gates replace those
        of an earlier `autogate` in the same parent.
    parent : str, optional
        The gate to work within. Cleaning that it has had is not repeated.
    names : sequence of str
        For the tree's populations, from the largest. The rest are named by phenotype.
    time_gate, debris_gate, doublet_gate : bool
        Whether to make the gates "steady", "cells" and "singlets". One that the files have no
        channels for, or no sign of a need for, is not made, and `Gating.notes` says so.
    read : callable
        As for `gate_populations`.
    **options
        For `gpukde.gating_tree`, such as `alpha` and `max_populations`. `min_share` is 0.0002.

    Returns
    -------
    Gating
        Every gate that was made, each followed by those within it, with each marker's median.
    """
    batch = Batch(files, read)
    gates = gates or Gates()
    parent = gates.checked_parent(parent)
    done = {gate.step for gate in gates.lineage(parent)} if parent else set()
    chain = _Chain(_without_earlier_run(gates, parent), parent, reserved=names)
    roles, split_on, markers = batch.first(lambda sample: _choose_channels(sample, channels))

    if time_gate and not done & {steady_time.STEP, steady_time.PLACED_STEP}:
        _add_time_gate(chain, roles, batch)
    debris_gate = debris_gate and _DEBRIS_STEP not in done
    doublet_gate = doublet_gate and _DOUBLET_STEP not in done
    to_clean = [roles.size] if roles.size and (debris_gate or doublet_gate) else []
    to_clean += roles.pulse_shapes if doublet_gate else []
    pooled = list(dict.fromkeys([*split_on, *to_clean]))
    pool = pool_events(batch, pooled, chain.gates, chain.last, EVENTS_FOR_TREE, as_recorded=True)
    if not len(pool.points):
        raise ValueError(f"no events are within the gate {chain.last!r}")
    notes = list(pool.notes)
    if debris_gate:
        pool = chain.narrow(pool, _debris_gate(pool, roles), "debris")
    if doublet_gate:
        pool = chain.narrow(pool, _doublet_gate(pool, roles), "doublet")

    d = len(split_on)
    options.setdefault("min_share", DEFAULT_MIN_SHARE)
    tree = gating_tree(NamedRows(pool.points[:, :d], markers), zeros=pool.zeros[:d], **options)
    leaves = chain.add_tree(tree, pool, names)
    reported = list(dict.fromkeys([*roles.reported, *split_on]))
    result = count_batch(batch, chain.gates, chain.made, reported)
    result.notes = [*notes, *chain.notes, *_unsplit_channels(tree)]
    for file, size in enumerate(result.sizes):
        result.labels.append(np.full(size, NO_POPULATION, np.int16))
        for leaf in leaves:
            result.labels[-1][result.members(file, leaf)] = result.names.index(leaf)
    return result


class _Chain:
    """The gates made so far. The next cleaning gate, or else the tree, lies within `last`."""

    def __init__(self, gates: Gates, parent: str | None, reserved: Sequence[str]) -> None:
        self.gates = gates
        self.last = parent
        self.made: list[str] = []
        self.notes: list[str] = []
        self._reserved = reserved

    def add(self, gate: Gate) -> None:
        gate = replace(gate, parent=self.last)
        gate = replace(gate, name=self.gates.free_name(gate, self._reserved))
        self.gates.add(gate)
        self.last = gate.name
        self.made.append(gate.name)

    def narrow(self, pool: Pool, gate: Gate | str, kind: str) -> Pool:
        """Add a gate and keep the pooled events in it, or else note why there is no such gate."""
        if isinstance(gate, str):
            self.notes.append(f"no {kind} gate: {gate}")
            return pool
        self.add(gate)
        columns = [each.scale(pool.values(each.channel)) for each in gate.dimensions]
        return pool.subset(gate.contains(np.column_stack(columns)))

    def add_tree(self, tree: GatingTree, pool: Pool, given: Sequence[str]) -> list[str]:
        """Add its gates, each followed by those within it. Returns its leaves' names."""
        check_names(given, len(tree.names))
        if not tree.splits:
            self._reserved = ()
            whole = np.array([[-np.inf, np.inf]])
            name = given[0] if given else tree.names[0]
            self.add(Gate(name, None, pool.dimensions[:1], box=whole, step=_ROOT_STEP))
            return self.made[-1:]
        new_names = dict(zip(tree.names, given, strict=False))
        for split in tree.splits:
            for child in split.children:
                if child not in new_names:
                    taken = [*given, *new_names.values()]
                    new_names[child] = self.gates.free_name(Gate(child, self.last), taken)
        dimensions = pool.dimensions[: len(tree.columns)]
        gates = tree_gates(tree.renamed(new_names), dimensions, self.last)
        for gate in gates:
            step = _ROOT_STEP if gate.parent == self.last else _BRANCH_STEP
            self.gates.add(replace(gate, step=step))
        self.made += hierarchy({gate.name: gate.parent for gate in gates})
        return [new_names[name] for name in tree.names]


def _without_earlier_run(gates: Gates, parent: str | None) -> Gates:
    """A copy without the cleaning gates and the tree that were made before in this parent.

    If the parent is a node of another run's tree, that tree's branches stay.
    """
    earlier: list[str] = []
    for gate in gates.in_order(gate.name for gate in gates.ours if gate.step in STEPS):
        starts_here = gate.parent == parent and gate.step != _BRANCH_STEP
        # Another run within one of this tree's nodes starts with a step that no branch has.
        in_branch = bool(gate.parent) and gates[gate.parent or ""].step not in _CLEANING_STEPS
        goes_on = gate.parent in earlier and (gate.step == _BRANCH_STEP or not in_branch)
        if gate.step in STEPS and (starts_here or goes_on):
            earlier.append(gate.name)
    return gates.without_earlier(earlier)


def _choose_channels(
    sample: Sample, channels: Sequence[str] | None
) -> tuple[Roles, list[str], list[str]]:
    """The channels' roles, the detectors that the tree may split on, and what it calls them."""
    roles = Roles.of(sample)
    detectors = sample.detectors(channels) if channels else [*roles.scatter, *roles.markers]
    detectors = detectors or sample.detectors(None)
    sample.require_some(detectors)
    short_names = {roles.forward: "FSC", roles.side: "SSC"} if sample.is_fcs else {}
    markers = zip(detectors, marker_names(sample, detectors), strict=True)
    return roles, detectors, [short_names.get(detector, marker) for detector, marker in markers]


def _add_time_gate(chain: _Chain, roles: Roles, batch: Batch) -> None:
    if not roles.time:
        chain.notes.append("no time gate: there is no Time channel")
        return
    gate = steady_time.time_gate("steady", None, roles.time)
    if len(batch) == 1:  # Other programs then drop the same events.
        gate = replace(batch.first(lambda one: steady_time.placed_in(one, gate)), step=gate.step)
    chain.add(gate)


def _debris_gate(pool: Pool, roles: Roles) -> Gate | str:
    """The gate, or why there is none."""
    if not roles.size:
        return "there is no forward scatter or DNA channel"
    pool = pool.thinned(_EVENTS_TO_CLEAN)
    k = pool.detectors.index(roles.size)
    dimension = pool.dimensions[k]
    threshold = cleaning.debris_threshold(
        pool.points[~pool.limits_reached[:, k], k], dimension.scale
    )
    if threshold is None:
        return f"{roles.size} has no peak of small events apart from the cells"
    return Gate("cells", None, (dimension,), box=np.array([[threshold, np.inf]]), step=_DEBRIS_STEP)


def _doublet_gate(pool: Pool, roles: Roles) -> Gate | str:
    """The gate, or why there is none."""
    pool = pool.thinned(_EVENTS_TO_CLEAN)
    if roles.size and not roles.forward:
        k = pool.detectors.index(roles.size)
        dna = pool.dimensions[k]
        if threshold := cleaning.double_dna_threshold(pool.points[:, k], dna.scale):
            box = np.array([[-np.inf, threshold]])
            return Gate("singlets", None, (dna,), box=box, step=_DOUBLET_STEP)
    if not (roles.size and roles.pulse_shapes):
        return "there is no pulse height or width beside an area"
    areas = pool.values(roles.size)
    for name in roles.pulse_shapes:
        columns = [pool.detectors.index(each) for each in (roles.size, name)]
        reached = pool.limits_reached[:, columns]
        shapes = pool.values(name)
        ceiling = shapes[reached[:, 1] & (shapes > np.median(shapes))].min(initial=np.inf)
        within = ~reached.any(axis=1)
        polygon = cleaning.singlet_polygon(areas[within], shapes[within], ceiling)
        if polygon is not None:
            dimensions = tuple(pool.dimensions[k]._replace(scale=Linear()) for k in columns)
            return Gate("singlets", None, dimensions, polygon=polygon, step=_DOUBLET_STEP)
    return f"single cells do not stand out in {' or '.join(roles.pulse_shapes)}"


def _unsplit_channels(tree: GatingTree) -> list[str]:
    """A note of the channels that no picture of the tree shows."""
    unused = tree.unused_columns
    return [f"no gate of the tree is on {', '.join(unused)}"] if unused else []
