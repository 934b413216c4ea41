"""A hierarchy of gates, kept as a Gating-ML 2.0 document."""

import graphlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from gpukde.cytometry import steady_time, writing
from gpukde.cytometry.flowjo import Workspace, is_workspace
from gpukde.cytometry.gate_document import GateDocument
from gpukde.cytometry.gates import Boolean, Gate
from gpukde.cytometry.gatingml_elements import Document
from gpukde.cytometry.sample import Sample


class Gates:
    """Named gates, each within its parent. Whatever else a document holds is kept as it is.

    `Gates()` has none, and `Gates.read` has those of a file. Index it by name to get a `Gate`.
    """

    def __init__(self, document: Document | None = None, source: str = "the gates") -> None:
        self._document = GateDocument(document or Document(), source)
        self._source = source  # What errors call it.
        self.workspace: Workspace | None = None  # It has other gates for other files.
        self._added: list[Gate] = []  # to a workspace's own

    @classmethod
    def read(cls, path: str | PathLike, *, sample: str | None = None) -> "Gates":
        """From a Gating-ML 2.0 file, or with FlowKit installed, a FlowJo 10 workspace.

        A workspace has gates for each of its files, and applies each file's own. `sample` names
        one of them, whose gates and matrix then serve for any file.
        """
        if not is_workspace(path):
            if sample is not None:
                raise ValueError(f"{path} is not a FlowJo workspace, so it has no samples")
            return cls(Document.read(path), str(path))
        workspace = Workspace(path)
        gates = cls.of(workspace.gates(sample or workspace.samples[0]), str(path))
        if sample is None:
            gates.workspace = workspace
        return gates

    @classmethod
    def of(cls, gates: Iterable[Gate], source: str = "the gates") -> "Gates":
        """From gates that each come after those that it needs."""
        result = cls(source=source)
        for gate in gates:
            result.add(gate)
        return result

    def for_sample(self, sample: Sample) -> "Gates":
        """The gates that apply to this file.

        A workspace has each file's own, and `autogate`'s time gate is placed anew in each file.
        """
        placed = {
            gate.name: steady_time.placed_in(sample, gate)
            for gate in self.ours
            if gate.step == steady_time.STEP
        }
        if self.workspace:
            theirs = self.workspace.gates(self.workspace.find(sample))
            added = [placed.get(gate.name, gate) for gate in self._added]
            return Gates.of([*theirs, *added], self._source)
        return self._holding(self._document.with_replaced(placed.values())) if placed else self

    def write(self, path: str | PathLike, *, force: bool = False) -> None:
        """To a Gating-ML 2.0 file, whole or not at all.

        An existing file keeps its permissions. If it is not Gating-ML, it is replaced only
        with `force`, and otherwise FileExistsError is raised.
        """
        path = Path(path)
        if writing.holds_data(path) and not (force or is_gating_ml(path)):
            raise FileExistsError(
                f"{path} exists, and is not Gating-ML; write to another name, or pass force=True"
            )
        writing.write_all({path: lambda file: file.write(self.to_bytes())})

    def to_bytes(self) -> bytes:
        """The Gating-ML 2.0 document."""
        self._require_one_set()
        return self._document.to_bytes()

    @property
    def names(self) -> list[str]:
        """In the document's order."""
        return self._document.names

    @property
    def ours(self) -> list[Gate]:
        """The gates that no other program made."""
        return [self[name] for name in self._document.our_names]

    def __getitem__(self, name: str) -> Gate:
        return self._document.gate(name)

    def in_order(self, names: Iterable[str]) -> list[Gate]:
        """These gates and all that they need, each after those that it needs."""
        needs: dict[str, list[str]] = {}
        waiting = [self[name] for name in names][::-1]
        while waiting:
            gate = waiting.pop()
            if gate.name not in needs:
                needs[gate.name] = gate.needs
                waiting += [self[name] for name in gate.needs]
        try:
            return [self[name] for name in graphlib.TopologicalSorter(needs).static_order()]
        except graphlib.CycleError as error:
            name = error.args[1][0]
            raise ValueError(f"the gate {name!r} in {self._source} is its own ancestor") from None

    def lineage(self, name: str) -> list[Gate]:
        """The gate's ancestors, from the top, and then the gate."""
        gates = self.in_order([name])[-1:]  # This also refuses a loop.
        while gates[-1].parent:
            gates.append(self[gates[-1].parent])
        return gates[::-1]

    def checked_parent(self, name: str | None) -> str | None:
        """The name of the gate with this name or id. Any fault in it or its ancestors is raised.

        Otherwise the first file would be blamed.
        """
        return self.lineage(name)[-1].name if name else None

    def events(self, sample: Sample, name: str) -> np.ndarray:
        """The indices of a sample's events that lie in the gate and in all its ancestors."""
        events_in: dict[str | None, np.ndarray] = {None: np.arange(sample.n)}
        for gate in self.for_sample(sample).in_order([name]):
            events = events_in[gate.parent]
            points = sample.displayed([*map(sample.resolve, gate.dimensions)], events)
            events_in[gate.name] = events[gate.selects(points, events_in)]
        return events_in[gate.name]

    def add(self, gate: Gate) -> None:
        """Add a gate, whose parent and operands must be there already.

        Gating-ML has no gate for the outside of a shape, so one with `outside` is added as two:
        "NAME (inside)", and NAME, which is not that.
        """
        gate.check()
        if gate.outside:
            inside = replace(gate, name=f"{gate.name} (inside)", outside=False)
            self.add(inside)
            outside = Boolean("not", (inside.name,))
            self.add(Gate(gate.name, gate.parent, boolean=outside, step=gate.step))
            return
        self._document.add(gate)
        if self.workspace:
            self._added.append(gate)

    def renamed(self, new_names: Mapping[str, str]) -> "Gates":
        """A copy in which these gates have new names, as in {"CD3+ CD4+": "helper T cells"}."""
        self._require_one_set()
        document = self._document.copy()
        for name, new_name in new_names.items():
            document.rename(name, new_name)
        return self._holding(document)

    def merged(self, name: str, parts: Sequence[str]) -> "Gates":
        """A copy with a new gate for the events in any of the parts, which stay as they are.

        Its parent is the nearest gate that all of them are within.
        """
        lineages = [[gate.name for gate in self.lineage(part)] for part in parts]
        operands = tuple(dict.fromkeys(lineage[-1] for lineage in lineages))
        if len(operands) < 2:
            raise ValueError(f"{name!r} would merge {list(parts)}; give two or more gates")
        shared = [each for each in lineages[0] if all(each in other[:-1] for other in lineages)]
        parent = shared[-1] if shared else None
        result = self._holding(self._document.copy(), self.workspace, self._added)
        result.add(Gate(name, parent, boolean=Boolean("or", operands), step="merge"))
        return result

    def without(self, names: Iterable[str]) -> "Gates":
        """A copy with these gates turned off: those within each move up to its parent."""
        removed = list(dict.fromkeys(self[name].name for name in names))
        for name in removed:
            for user in self._document.dependants(name):
                boolean = self[user].boolean
                if user not in removed and boolean and name in boolean.operands:
                    raise ValueError(f"the gate {user!r} is defined by {name!r}; remove both")
        self._require_one_set()
        document = self._document.copy()
        document.remove(removed)
        return self._holding(document)

    def without_step(self, parent: str | None, channels: Sequence[str]) -> "Gates":
        """A copy without the populations that were found before in this parent and channels.

        Gates that another program made are never removed.
        """
        return self.without_earlier(
            gate.name
            for gate in self.ours
            if not gate.step
            and gate.parent == parent
            and {dimension.name for dimension in gate.dimensions} == set(channels)
        )

    def without_earlier(self, names: Iterable[str]) -> "Gates":
        """A copy without the gates of a step that is being repeated. No other may need them."""
        removed = list(names)
        for name in removed:
            if not set(self._document.dependants(name)) <= set(removed):
                raise ValueError(
                    f"{self._source} already has the gates of this step, and others depend "
                    f"on {name!r}; write the new gates to another file"
                )
        document = self._document.copy()
        document.remove(removed)
        added = [gate for gate in self._added if gate.name not in removed]
        return self._holding(document, self.workspace, added)

    def updated(self, gates: Sequence[Gate]) -> "Gates":
        """A copy with these gates. Each replaces any of ours with its name, parent and step."""
        document = self._document.copy()
        for gate in gates:
            gate.check()
            if self._would_replace(gate):
                document.replace(gate)
            else:
                document.add(gate)
        added = {gate.name: gate for gate in [*self._added, *gates]} if self.workspace else {}
        return self._holding(document, self.workspace, added.values())

    def free_name(self, gate: Gate, reserved: Sequence[str] = ()) -> str:
        """The gate's name, or if another gate has that, one such as "CD8+/CD69+"."""
        path = f"{gate.parent}/{gate.name}" if gate.parent else gate.name
        numbered = (f"{path} #{number}" for number in itertools.count(2))
        is_defined_again = bool(gate.step)
        return next(
            name
            for name in itertools.chain([gate.name, path], numbered)
            if name not in [*self.names, *reserved]
            or (is_defined_again and self._would_replace(replace(gate, name=name)))
        )

    def _would_replace(self, gate: Gate) -> bool:
        identity = (gate.name, gate.parent, gate.step)
        return any((old.name, old.parent, old.step) == identity for old in self.ours)

    def _holding(
        self, document: GateDocument, workspace: Workspace | None = None, added: Iterable[Gate] = ()
    ) -> "Gates":
        """Gates from the same source as these, with another document."""
        result = Gates(source=self._source)
        result._document = document
        result.workspace = workspace
        result._added = list(added)
        return result

    def _require_one_set(self) -> None:
        if self.workspace and not self.workspace.is_uniform():
            raise ValueError(
                f"the files of {self._source} have different gates, and Gating-ML holds one set; "
                "choose one with Gates.read(path, sample=...)"
            )


def is_gating_ml(path: Path) -> bool:
    try:
        Document.read(path)
    except ValueError:
        return False
    return True
