"""The gates of a Gating-ML document, by name: from elements to `Gate` and back."""

import itertools
import re
from collections.abc import Iterable
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree as ET

from gpukde.cytometry import gatingml_elements as elements
from gpukde.cytometry.dimensions import Compensation, Dimension
from gpukde.cytometry.gates import Boolean, Gate
from gpukde.cytometry.gatingml_elements import DATA, GATING, TRANSFORMS, Document
from gpukde.cytometry.scales import Linear, Scale
from gpukde.cytometry.spillover import Spillover

_GATE_ID = f"{GATING}id"
_PARENT_ID = f"{GATING}parent_id"
_DEFINITION_ID = f"{TRANSFORMS}id"
_OPERAND_TAG = f"{GATING}gateReference"
_OPERAND_ID = f"{GATING}ref"
_COMPLEMENT = f"{GATING}use-as-complement"
#: This element marks a gate as ours, and holds its name, as an id cannot hold one like "CD3+".
_OUR_MARK = f"{DATA}custom_info/gpukde"
#: A quadrant has no place for a mark, so the gate that holds it has one that gives its id.
_MARKED_QUADRANT = "quadrant"
#: Gating-ML's references to each file's own matrix, and to none.
_OWN_MATRIX = "FCS"
_NO_MATRIX = "uncompensated"
_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class GateDocument:
    """A document with an index of its gates and definitions. Errors call it `source`."""

    def __init__(self, document: Document, source: str) -> None:
        self.source = source
        self._document = document
        self._root = document.root
        self._index()

    def copy(self) -> "GateDocument":
        return GateDocument(deepcopy(self._document), self.source)

    def with_replaced(self, gates: Iterable[Gate]) -> "GateDocument":
        """A copy with these gates replaced. It shares the others' elements, so it is quick."""
        result = GateDocument(replace(self._document, root=copy(self._root)), self.source)
        result._parsed.update(self._parsed)
        for gate in gates:
            result.replace(gate)
        return result

    def to_bytes(self) -> bytes:
        return self._document.to_bytes()

    @property
    def names(self) -> list[str]:
        return list(self._elements)

    @property
    def our_names(self) -> list[str]:
        """Those of the gates that no other program made."""
        return [name for name, (part, _) in self._elements.items() if not _is_imported(part)]

    def gate(self, name: str) -> Gate:
        """The gate with this name, or else with this id."""
        name = self._known(name)
        if name not in self._parsed:
            try:
                gate = self._read_gate(*self._elements[name])
                gate.check()
            except (KeyError, ValueError, TypeError) as error:
                cause = f"{error} is missing" if isinstance(error, KeyError) else error
                raise ValueError(
                    f"the gate {name!r} in {self.source} cannot be applied: {cause}"
                ) from None
            self._parsed[name] = gate
        return self._parsed[name]

    def dependants(self, name: str) -> list[str]:
        """The gates that have this one as their parent or as an operand."""
        gate_id = self._id_of(name)
        return [
            other
            for other, (_, holder) in self._elements.items()
            if holder.get(_PARENT_ID) == gate_id
            or any(each.get(_OPERAND_ID) == gate_id for each in holder.iter(_OPERAND_TAG))
        ]

    def add(self, gate: Gate) -> None:
        """Add a gate, whose parent and operands must be there already."""
        self._check_new_name(gate.name)
        element = self._element_of(gate)
        element.set(_GATE_ID, self._unused_id(_as_xml_name(gate.name)))
        self._root.append(element)
        self._register(element)

    def replace(self, gate: Gate) -> None:
        """Put a gate in the place of the one with its name. Those within that one stay."""
        old, _ = self._elements[gate.name]
        element = self._element_of(gate)
        element.set(_GATE_ID, old.attrib[_GATE_ID])
        self._root[list(self._root).index(old)] = element
        self._elements[gate.name] = (element, element)
        self._parsed.pop(gate.name, None)

    def remove(self, names: Iterable[str]) -> None:
        """Remove gates. Any that were within one of them move up to its parent."""
        for name in names:
            part, holder = self._elements[self._known(name)]
            if part is not holder:
                holder.remove(part)
            if part is holder or not holder.findall(f"{GATING}Quadrant"):
                self._root.remove(holder)
            for child in self._root:
                if child.get(_PARENT_ID) == part.attrib[_GATE_ID]:
                    del child.attrib[_PARENT_ID]
                    if _PARENT_ID in holder.attrib:
                        child.set(_PARENT_ID, holder.attrib[_PARENT_ID])
        self._index()

    def rename(self, name: str, new_name: str) -> None:
        """Change a gate's name, and its id too, as that is what other programs show."""
        self._check_new_name(new_name)
        part, holder = self._elements[self._known(name)]
        old_id = part.attrib[_GATE_ID]
        self._ids.discard(old_id)
        new_id = self._unused_id(_as_xml_name(new_name))
        for element in self._root.iter():
            for attribute in _GATE_ID, _PARENT_ID, _OPERAND_ID, _MARKED_QUADRANT:
                if element.get(attribute) == old_id:
                    element.set(attribute, new_id)
        mark = _mark_of(part, holder)
        if mark is None:
            mark = _add_mark(holder)
            mark.set("origin", "imported")
            if part is not holder:
                mark.set(_MARKED_QUADRANT, new_id)
        mark.set("name", new_name)
        self._index()

    def _index(self) -> None:
        # By name, each gate's element, and that again or the quadrant gate that holds it.
        self._elements: dict[str, tuple[ET.Element, ET.Element]] = {}
        self._name_by_id: dict[str, str] = {}
        self._parsed: dict[str, Gate] = {}
        self._ids = {_OWN_MATRIX, _NO_MATRIX}
        self._definitions: dict[str, ET.Element] = {}  # transformations and matrices, by id
        for element in self._root:
            self._register(element)

    def _register(self, element: ET.Element) -> None:
        """Index one of the root's children."""
        quadrants = element.findall(f"{GATING}Quadrant")
        for part in element, *quadrants:
            own_id = part.get(_GATE_ID, part.get(_DEFINITION_ID))
            if own_id is None:
                continue
            if own_id in self._ids:
                raise ValueError(f"{self.source} uses the id {own_id!r} twice; change one")
            self._ids.add(own_id)
        self._ids.update(each.get(_GATE_ID, "") for each in element.findall(f"{GATING}divider"))
        if _DEFINITION_ID in element.attrib:
            self._definitions[element.attrib[_DEFINITION_ID]] = element
        for part in quadrants or [element]:
            if _GATE_ID in part.attrib:
                name = _name_of(part, element)
                if name in self._elements:
                    raise ValueError(f"{self.source} has two gates named {name!r}; change one")
                self._elements[name] = (part, element)
                self._name_by_id[part.attrib[_GATE_ID]] = name

    def _known(self, name: str) -> str:
        """The name of the gate with this name, or else with this id."""
        if name not in self._elements and name not in self._name_by_id:
            raise ValueError(f"{self.source} has no gate named {name!r}; it has {self.names}")
        return name if name in self._elements else self._name_by_id[name]

    def _id_of(self, name: str) -> str:
        part, _ = self._elements[self._known(name)]
        return part.attrib[_GATE_ID]

    def _check_new_name(self, name: str) -> None:
        _check_text(name)
        if name in self._elements:
            raise ValueError(f"there is already a gate named {name!r}; give another name")

    def _element_of(self, gate: Gate) -> ET.Element:
        """A gate's element. The scales and matrices that it needs are added to the document."""
        for dimension in gate.dimensions:
            for detector in dimension.detectors:
                _check_text(detector)
        ids = {name: self._id_of(name) for name in gate.needs}
        element = ET.Element("")
        mark = _add_mark(element)
        mark.set("name", gate.name)
        if gate.is_imported:
            mark.set("origin", "imported")
        if gate.step:
            mark.set("step", gate.step)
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
                operand = ET.SubElement(operation, _OPERAND_TAG)
                operand.set(_OPERAND_ID, ids[name])
                if name in gate.boolean.complemented:
                    operand.set(_COMPLEMENT, "true")
        if gate.parent:
            element.set(_PARENT_ID, ids[gate.parent])
        return element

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
        mark = element.find(_OUR_MARK)
        remarks = {} if mark is None else mark.attrib
        return Gate(
            name=_name_of(element, holder),
            parent=self._name_by_id[parent_id] if parent_id else None,
            dimensions=tuple(map(self._read_dimension, dimensions)),
            outside=element.get("eventsInside") == "0",  # FlowJo's addition
            is_imported=_is_imported(element),
            step=remarks.get("step", ""),
            **shape,
        )

    def _read_boolean(self, gate: ET.Element) -> Boolean:
        for operator in "and", "or", "not":
            references = gate.findall(f"{GATING}{operator}/{GATING}gateReference")
            names = [self._name_by_id[each.attrib[_OPERAND_ID]] for each in references]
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


def _check_text(text: str) -> None:
    if not text.strip() or _NOT_ALLOWED_IN_XML.search(text):
        raise ValueError(f"{text!r} cannot be saved: a name is empty, or has a control character")


def _add_mark(gate: ET.Element) -> ET.Element:
    remarks = gate.find(f"{DATA}custom_info")
    if remarks is None:
        remarks = ET.Element(f"{DATA}custom_info")
        gate.insert(0, remarks)
    return ET.SubElement(remarks, "gpukde")


def _is_imported(gate: ET.Element) -> bool:
    mark = gate.find(_OUR_MARK)
    return mark is None or "origin" in mark.attrib


def _mark_of(gate: ET.Element, holder: ET.Element) -> ET.Element | None:
    quadrant = None if gate is holder else gate.attrib[_GATE_ID]
    marks = (mark for mark in holder.findall(_OUR_MARK) if mark.get(_MARKED_QUADRANT) == quadrant)
    return next(marks, None)


def _name_of(gate: ET.Element, holder: ET.Element) -> str:
    mark = _mark_of(gate, holder)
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
