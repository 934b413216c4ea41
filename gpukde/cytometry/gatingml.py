"""A hierarchy of gates, kept as a Gating-ML 2.0 document."""

import graphlib
import itertools
import re
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree as ET

import numpy as np

from gpukde.cytometry import gatingml_elements as elements
from gpukde.cytometry import writing
from gpukde.cytometry.flowjo import Workspace, is_workspace
from gpukde.cytometry.gates import Boolean, Gate
from gpukde.cytometry.gatingml_elements import DATA, GATING, TRANSFORMS, Document
from gpukde.cytometry.sample import Compensation, Dimension, Sample
from gpukde.cytometry.scales import Linear, Scale
from gpukde.cytometry.spillover import Spillover

_GATE_ID = f"{GATING}id"
_PARENT_ID = f"{GATING}parent_id"
_DEFINITION_ID = f"{TRANSFORMS}id"
_COMPLEMENT = f"{GATING}use-as-complement"
#: This element marks a gate as ours, and holds its name, as an id cannot hold one like "CD3+".
_OUR_MARK = f"{DATA}custom_info/gpukde"
#: Gating-ML's references to each file's own matrix, and to none.
_OWN_MATRIX = "FCS"
_NO_MATRIX = "uncompensated"
_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Gates:
    """Named gates, each within its parent. Whatever else a document holds is kept as it is.

    `Gates()` has none, and `Gates.read` has those of a file. Index it by name to get a `Gate`.
    """

    def __init__(self, document: Document | None = None, source: str = "the gates") -> None:
        self._document = document or Document()
        self._root = self._document.root
        self._source = source  # What errors call it.
        self.workspace: Workspace | None = None  # It has other gates for other files.
        self._added: list[Gate] = []  # to a workspace's own
        # By name, each gate's element, and that again or the quadrant gate that holds it.
        self._elements: dict[str, tuple[ET.Element, ET.Element]] = {}
        self._name_by_id: dict[str, str] = {}
        self._parsed: dict[str, Gate] = {}
        self._ids = {_OWN_MATRIX, _NO_MATRIX}
        self._definitions: dict[str, ET.Element] = {}  # transformations and matrices, by id
        for element in self._root:
            self._register(element)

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
        """The gates that apply to this file. Only a workspace's differ from file to file."""
        if not self.workspace:
            return self
        theirs = self.workspace.gates(self.workspace.find(sample))
        result = Gates.of(theirs, self._source)
        for gate in self._added:
            result.add(gate)
        return result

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
        if self.workspace and not self.workspace.is_uniform():
            raise ValueError(
                f"the files of {self._source} have different gates, and Gating-ML holds one set; "
                "choose one with Gates.read(path, sample=...)"
            )
        return self._document.to_bytes()

    @property
    def names(self) -> list[str]:
        """In the document's order."""
        return list(self._elements)

    def __getitem__(self, name: str) -> Gate:
        name = self._known(name)
        if name not in self._parsed:
            try:
                gate = self._read_gate(*self._elements[name])
                gate.check()
            except (KeyError, ValueError, TypeError) as error:
                cause = f"{error} is missing" if isinstance(error, KeyError) else error
                raise ValueError(
                    f"the gate {name!r} in {self._source} cannot be applied: {cause}"
                ) from None
            self._parsed[name] = gate
        return self._parsed[name]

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

    def events(self, sample: Sample, name: str) -> np.ndarray:
        """The indices of a sample's events that lie in the gate and in all its ancestors."""
        events_in: dict[str | None, np.ndarray] = {None: np.arange(sample.n)}
        for gate in self.for_sample(sample).in_order([name]):
            events = events_in[gate.parent]
            points = sample.displayed([*map(sample.resolve, gate.dimensions)], events)
            events_in[gate.name] = events[gate.selects(points, events_in)]
        return events_in[gate.name]

    def without_step(self, parent: str | None, channels: Sequence[str]) -> "Gates":
        """A copy without the gates that were found before in this parent, on these channels.

        Gates that another program made are never removed.
        """
        document = deepcopy(self._document)
        removed = set()
        for element in list(document.root):
            if _is_imported(element):
                continue
            gate = self[_name_of(element)]
            gate_channels = {dimension.name for dimension in gate.dimensions}
            if gate.parent != parent or gate_channels != set(channels):
                continue
            if self._is_referred_to(element.attrib[_GATE_ID]):
                raise ValueError(
                    f"{self._source} already has gates on these channels, and others depend "
                    f"on {gate.name!r}; write the new gates to another file"
                )
            document.root.remove(element)
            removed.add(gate.name)
        result = Gates(document, self._source)
        result.workspace = self.workspace
        result._added = [gate for gate in self._added if gate.name not in removed]
        return result

    def add(self, gate: Gate) -> None:
        """Add a gate, whose parent and operands must be there already.

        Gating-ML has no gate for the outside of a shape, so one with `outside` is added as two:
        "NAME (inside)", and NAME, which is not that.
        """
        gate.check()
        texts = [gate.name, *(name for each in gate.dimensions for name in each.detectors)]
        if not gate.name.strip() or any(map(_NOT_ALLOWED_IN_XML.search, texts)):
            raise ValueError(
                f"{texts} cannot be saved: a name is empty, or has a control character"
            )
        if gate.name in self._elements:
            raise ValueError(f"there is already a gate named {gate.name!r}; give another name")
        ids = {name: self._elements[self._known(name)][0].attrib[_GATE_ID] for name in gate.needs}
        if gate.outside:
            inside = replace(gate, name=f"{gate.name} (inside)", outside=False)
            self.add(inside)
            self.add(Gate(gate.name, gate.parent, boolean=Boolean("not", (inside.name,))))
            return
        element = ET.Element("")
        mark = ET.SubElement(ET.SubElement(element, f"{DATA}custom_info"), "gpukde", name=gate.name)
        if gate.is_imported:
            mark.set("origin", "imported")
        dimensions = [self._add_dimension(element, dimension) for dimension in gate.dimensions]
        if gate.box is not None:
            element.tag = f"{GATING}RectangleGate"
            elements.add_box(dimensions, gate.box)
        elif gate.polygon is not None:
            element.tag = f"{GATING}PolygonGate"
            elements.add_rows(element, "vertex", "coordinate", gate.polygon)
        elif gate.ellipsoid:
            element.tag = f"{GATING}EllipsoidGate"
            elements.add_ellipsoid(element, gate.ellipsoid)
        elif gate.boolean:
            element.tag = f"{GATING}BooleanGate"
            operation = ET.SubElement(element, GATING + gate.boolean.operator)
            for name in gate.boolean.operands:
                operand = ET.SubElement(operation, f"{GATING}gateReference")
                operand.set(f"{GATING}ref", ids[name])
                if name in gate.boolean.complemented:
                    operand.set(_COMPLEMENT, "true")
        element.set(_GATE_ID, self._unused_id(_as_xml_name(gate.name)))
        if gate.parent:
            element.set(_PARENT_ID, ids[gate.parent])
        self._root.append(element)
        self._register(element)
        if self.workspace:
            self._added.append(gate)

    def _register(self, element: ET.Element) -> None:
        """Index one of the root's children, so that nothing has to be searched for."""
        quadrants = element.findall(f"{GATING}Quadrant")
        for part in element, *quadrants:
            own_id = part.get(_GATE_ID, part.get(_DEFINITION_ID))
            if own_id is None:
                continue
            if own_id in self._ids:
                raise ValueError(f"{self._source} uses the id {own_id!r} twice; change one")
            self._ids.add(own_id)
        self._ids.update(each.get(_GATE_ID, "") for each in element.findall(f"{GATING}divider"))
        if _DEFINITION_ID in element.attrib:
            self._definitions[element.attrib[_DEFINITION_ID]] = element
        for part in quadrants or [element]:
            if _GATE_ID in part.attrib:
                name = _name_of(part)
                if name in self._elements:
                    raise ValueError(f"{self._source} has two gates named {name!r}; change one")
                self._elements[name] = (part, element)
                self._name_by_id[part.attrib[_GATE_ID]] = name

    def _known(self, name: str) -> str:
        """The name of the gate with this name, or else with this id."""
        if name not in self._elements and name not in self._name_by_id:
            raise ValueError(f"{self._source} has no gate named {name!r}; it has {self.names}")
        return name if name in self._elements else self._name_by_id[name]

    def _is_referred_to(self, gate_id: str) -> bool:
        """As a parent, or by a Boolean gate."""
        return any(
            gate_id in (element.get(_PARENT_ID), element.get(f"{GATING}ref"))
            for element in self._root.iter()
        )

    def _unused_id(self, stem: str) -> str:
        numbered = (f"{stem}_{number}" for number in itertools.count(2))
        return next(name for name in itertools.chain([stem], numbered) if name not in self._ids)

    def _read_gate(self, element: ET.Element, holder: ET.Element) -> Gate:
        kind = element.tag.removeprefix(GATING)
        dimensions = element.findall(f"{GATING}dimension")
        shape: dict[str, Any] = {}
        if kind == "RectangleGate":
            shape["box"] = elements.read_box(dimensions)
        elif kind == "Quadrant":
            dimensions, shape["box"] = elements.read_quadrant(holder, element)
        elif kind == "PolygonGate":
            shape["polygon"] = elements.read_rows(element, "vertex", "coordinate")
        elif kind == "EllipsoidGate":
            shape["ellipsoid"] = elements.read_ellipsoid(element)
        elif kind == "BooleanGate":
            shape["boolean"] = self._read_boolean(element)
        else:
            raise ValueError(f"it is a {kind}, which Gating-ML 2.0 does not define")
        parent_id = holder.get(_PARENT_ID)
        return Gate(
            name=_name_of(element),
            parent=self._name_by_id[parent_id] if parent_id else None,
            dimensions=tuple(map(self._read_dimension, dimensions)),
            outside=element.get("eventsInside") == "0",  # FlowJo's addition
            is_imported=_is_imported(element),
            **shape,
        )

    def _read_boolean(self, gate: ET.Element) -> Boolean:
        for operator in "and", "or", "not":
            references = gate.findall(f"{GATING}{operator}/{GATING}gateReference")
            names = [self._name_by_id[each.attrib[f"{GATING}ref"]] for each in references]
            flags = [each.get(_COMPLEMENT) in ("true", "1") for each in references]
            if len(set(zip(names, flags, strict=True))) > len(set(names)):
                raise ValueError("it combines a gate with its own complement")
            if names:
                return Boolean(operator, tuple(names), tuple(itertools.compress(names, flags)))
        raise ValueError("it refers to no gates")

    def _read_dimension(self, element: ET.Element) -> Dimension:
        matrix_id = element.get(f"{GATING}compensation-ref", _NO_MATRIX)
        compensation: Compensation = "file" if matrix_id == _OWN_MATRIX else None
        detector_of: dict[str, str] = {}
        if matrix_id not in (_OWN_MATRIX, _NO_MATRIX):
            dyes, compensation = elements.read_matrix(self._definitions[matrix_id])
            detector_of = dict(zip(dyes, compensation.channels, strict=True))

        ratio = None
        derived = element.find(f"{DATA}new-dimension")
        if derived is not None:
            ratio_id = derived.attrib[f"{DATA}transformation-ref"]
            channel, ratio = elements.read_ratio(self._definitions[ratio_id])
            ratio = ratio._replace(
                denominator=detector_of.get(ratio.denominator, ratio.denominator)
            )
        elif len(channels := elements.read_channels(element)) == 1:
            (channel,) = channels
        else:
            raise ValueError("it has a dimension that is neither a channel nor a ratio")

        scale_id = element.get(f"{GATING}transformation-ref")
        scale: Scale = elements.read_scale(self._definitions[scale_id]) if scale_id else Linear()
        return Dimension(detector_of.get(channel, channel), compensation, scale, ratio)

    def _add_dimension(self, gate: ET.Element, dimension: Dimension) -> ET.Element:
        element = ET.SubElement(gate, f"{GATING}dimension")
        channels = dimension.detectors
        matrix = dimension.compensation
        if isinstance(matrix, Spillover):
            matrix_id = self._define(
                "spectrumMatrix", "spillover", elements.matrix_elements(matrix)
            )
            channels = [
                elements.compensated_name(name) if name in matrix.channels else name
                for name in channels
            ]
        else:
            matrix_id = _OWN_MATRIX if matrix else _NO_MATRIX
        element.set(f"{GATING}compensation-ref", matrix_id)
        if dimension.scale != Linear():
            formula = elements.scale_element(dimension.scale)
            stem = formula.tag.removeprefix(TRANSFORMS)
            scale_id = self._define("transformation", stem, [formula])
            element.set(f"{GATING}transformation-ref", scale_id)
        if dimension.ratio:
            formula = elements.ratio_element(channels, dimension.ratio)
            reference = {
                f"{DATA}transformation-ref": self._define("transformation", "ratio", [formula])
            }
            ET.SubElement(element, f"{DATA}new-dimension", reference)
        else:
            elements.add_channel(element, channels[0])
        return element

    def _define(self, tag: str, stem: str, content: list[ET.Element]) -> str:
        """The id of the transformation or matrix with this content, which is added if it is new."""
        wanted = _flattened(content)
        for definition_id, definition in self._definitions.items():
            # Any attribute but the id, such as a bound, gives the same content another meaning.
            if len(definition.attrib) == 1 and _flattened(definition) == wanted:
                return definition_id
        definition = ET.Element(TRANSFORMS + tag, {_DEFINITION_ID: self._unused_id(stem)})
        definition.extend(content)
        # Gating-ML wants the document's own custom_info first.
        self._root.insert(len(self._root.findall(f"{DATA}custom_info")), definition)
        self._register(definition)
        return definition.attrib[_DEFINITION_ID]


def is_gating_ml(path: Path) -> bool:
    try:
        Document.read(path)
    except ValueError:
        return False
    return True


def _is_imported(gate: ET.Element) -> bool:
    mark = gate.find(_OUR_MARK)
    return mark is None or "origin" in mark.attrib


def _name_of(gate: ET.Element) -> str:
    mark = gate.find(_OUR_MARK)
    return gate.attrib[_GATE_ID] if mark is None else mark.get("name", "")


def _as_xml_name(name: str) -> str:
    """An id for a gate, such as CD3pos for CD3+."""
    name = name.replace("+", "pos")
    name = re.sub(r"-(?![A-Za-z0-9])", "neg", name)  # Within a word it is only a hyphen.
    name = re.sub(r"[^A-Za-z0-9_.]", "_", name)
    return f"_{name}" if re.match(r"[\d.]", name) else name


def _flattened(content: Iterable[ET.Element]) -> list[tuple[str, dict[str, str]]]:
    """Every tag and its attributes, for comparing elements whatever their indentation."""
    return [(element.tag, element.attrib) for part in content for element in part.iter()]
