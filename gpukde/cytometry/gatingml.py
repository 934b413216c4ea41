"""A hierarchy of gates, kept as a Gating-ML 2.0 document."""

import re
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import fields
from os import PathLike
from typing import Any
from xml.etree import ElementTree as ET

import numpy as np

from gpukde.cytometry.gates import Gate
from gpukde.cytometry.sample import Dimension, Sample
from gpukde.cytometry.scales import Arcsinh, Linear, Log, Logicle, Scale
from gpukde.cytometry.spillover import Spillover

_SPACES = {"gating": "gating", "transforms": "transformations", "data-type": "datatypes"}
_URIS = {
    prefix: f"http://www.isac-net.org/std/Gating-ML/v2.0/{end}" for prefix, end in _SPACES.items()
}
G, T, D = (f"{{{uri}}}" for uri in _URIS.values())
_SCALES: dict[str, Any] = {"flin": Linear, "flog": Log, "logicle": Logicle, "fasinh": Arcsinh}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Gates:
    """Named gates, each within its parent. Whatever else a document holds is kept as it is.

    Rectangle and polygon gates can be applied. Index it by name to get a `Gate`.
    """

    def __init__(self) -> None:
        self._root, self._source = ET.Element(f"{G}Gating-ML"), "the gates"

    @classmethod
    def read(cls, path: str | PathLike) -> "Gates":
        """From a Gating-ML 2.0 file."""
        gates = cls()
        try:
            parser = ET.XMLParser(target=ET.TreeBuilder(insert_comments=True))
            gates._root, gates._source = ET.parse(path, parser).getroot(), str(path)
        except ET.ParseError as error:
            raise ValueError(f"{path} is not XML: {error}") from None
        if gates._root.tag != f"{G}Gating-ML":
            raise ValueError(f"{path} is not Gating-ML 2.0: its root is {gates._root.tag}")
        return gates

    def write(self, path: str | PathLike) -> None:
        """To a Gating-ML 2.0 file."""
        for prefix, uri in _URIS.items():
            ET.register_namespace(prefix, uri)
        ET.indent(self._root)
        ET.ElementTree(self._root).write(path, "utf-8", xml_declaration=True)

    @property
    def names(self) -> list[str]:
        """In the document's order."""
        return [_name(element) for element in self._elements]

    def __getitem__(self, name: str) -> Gate:
        element, kind = self._element(name), self._element(name).tag.removeprefix(G)
        if kind not in ("PolygonGate", "RectangleGate"):
            raise ValueError(
                f"{name!r} in {self._source} is a {kind}; only rectangles and polygons can be "
                "applied"
            )
        parent, listed = element.get(f"{G}parent_id"), element.findall(f"{G}dimension")
        try:
            common = (
                _name(element),
                parent and _name(self._element(parent)),
                tuple(map(self._dimension, listed)),
            )
            if kind == "RectangleGate":
                box = [[each.get(f"{G}min", "-inf"), each.get(f"{G}max", "inf")] for each in listed]
                return Gate(*common, None, np.array(box, float).reshape(-1, 2))
            corners = [
                [c.attrib[f"{D}value"] for c in v.iter(f"{G}coordinate")]
                for v in element.iter(f"{G}vertex")
            ]
            if (
                len(listed) != 2
                or len(corners) < 3
                or not np.isfinite(np.array(corners, float)).all()
            ):
                raise ValueError("a polygon needs two dimensions and three finite vertices")
            return Gate(*common, np.array(corners, float).reshape(len(corners), 2))
        except (KeyError, ValueError, TypeError) as error:
            raise ValueError(
                f"the gate {name!r} in {self._source} cannot be applied: {error}"
            ) from None

    def lineage(self, name: str) -> list[Gate]:
        """The gate's ancestors, from the top, and then the gate."""
        gates = [self[name]]
        while gates[0].parent:
            if len(gates) > len(self._elements):
                raise ValueError(f"the gate {name!r} in {self._source} is its own ancestor")
            gates.insert(0, self[gates[0].parent])
        return gates

    def events(self, sample: Sample, name: str) -> np.ndarray:
        """The indices of a sample's events that lie in the gate and in all its ancestors."""
        events = np.arange(sample.n)
        for gate in self.lineage(name):
            events = events[gate.contains(sample.displayed(gate.dimensions, events))]
        return events

    def without_step(self, parent: str | None, channels: Sequence[str]) -> "Gates":
        """A copy without the gates that were found before in this parent, on these channels."""
        copy = deepcopy(self)
        for element in copy._elements:
            if element.find(f"{D}custom_info/gpukde") is None:
                continue
            gate = self[_name(element)]
            if gate.parent == parent and {each.channel for each in gate.dimensions} == set(
                channels
            ):
                if any(
                    element.get(f"{G}id") in (each.get(f"{G}parent_id"), each.get(f"{G}ref"))
                    for each in self._root.iter()
                ):
                    raise ValueError(
                        f"{self._source} already has gates on these channels, and others depend "
                        f"on {gate.name!r}; write the new gates to another file"
                    )
                copy._root.remove(element)
        return copy

    def add(self, gate: Gate) -> None:
        """Add a gate, whose parent must be there already."""
        texts = [gate.name, *(each.channel for each in gate.dimensions)]
        if not gate.name.strip() or any(map(_NOT_XML.search, texts)):
            raise ValueError(
                f"{texts} cannot be saved: a name is empty, or has a control character"
            )
        if gate.name in self.names:
            raise ValueError(f"there is already a gate named {gate.name!r}; give another name")
        # An id is an XML name, so "CD3+" is kept beside it.
        stem = re.sub(
            r"[^A-Za-z0-9_.]",
            "_",
            re.sub(r"-(?![A-Za-z0-9])", "neg", gate.name.replace("+", "pos")),
        )
        kind = "RectangleGate" if gate.polygon is None else "PolygonGate"
        element = ET.Element(G + kind, {f"{G}id": self._unused(re.sub(r"^(?=[\d.])", "_", stem))})
        if gate.parent:
            element.set(f"{G}parent_id", self._element(gate.parent).attrib[f"{G}id"])
        ET.SubElement(ET.SubElement(element, f"{D}custom_info"), "gpukde", name=gate.name)
        self._root.append(element)
        for k, dimension in enumerate(gate.dimensions):
            added = self._add_dimension(element, dimension)
            for end, value in zip(
                ("min", "max"), [] if gate.box is None else gate.box[k].tolist(), strict=False
            ):
                if np.isfinite(value):
                    added.set(G + end, repr(value))
        for corner in [] if gate.polygon is None else gate.polygon.tolist():
            vertex = ET.SubElement(element, f"{G}vertex")
            for value in corner:
                ET.SubElement(vertex, f"{G}coordinate", {f"{D}value": repr(value)})

    @property
    def _elements(self) -> list[ET.Element]:
        return [each for each in self._root if f"{G}id" in each.attrib]

    def _element(self, name: str) -> ET.Element:
        for key in _name, lambda each: each.get(f"{G}id"):
            for element in self._elements:
                if key(element) == name:
                    return element
        raise ValueError(f"{self._source} has no gate named {name!r}; it has {self.names}")

    def _unused(self, stem: str) -> str:
        taken = {each.get(space + "id") for each in self._root.iter() for space in (G, T)} | {
            "FCS",
            "uncompensated",
        }
        return next(
            name
            for name in [stem, *(f"{stem}_{k}" for k in range(2, len(taken) + 3))]
            if name not in taken
        )

    def _definitions(self, tag: str) -> dict[str, ET.Element]:
        return {each.attrib[f"{T}id"]: each for each in self._root.findall(T + tag)}

    def _dimension(self, element: ET.Element) -> Dimension:
        (name,) = _names(element) or ["?"]
        if name == "?":
            raise ValueError("it has a dimension that is not a channel, such as a ratio")
        reference, scale = (
            element.get(f"{G}compensation-ref", "uncompensated"),
            element.get(f"{G}transformation-ref"),
        )
        found = Linear() if scale is None else _scale(self._definitions("transformation")[scale])
        if reference in ("FCS", "uncompensated"):
            return Dimension(name, "file" if reference == "FCS" else None, found)
        dyes, matrix = _matrix(self._definitions("spectrumMatrix")[reference])
        return Dimension(matrix.channels[dyes.index(name)] if name in dyes else name, matrix, found)

    def _add_dimension(self, gate: ET.Element, dimension: Dimension) -> ET.Element:
        (name, matrix, scale), element = dimension, ET.SubElement(gate, f"{G}dimension")
        reference = "FCS" if matrix else "uncompensated"
        if isinstance(matrix, Spillover):
            reference, name = (
                self._defined("spectrumMatrix", "spillover", _matrix_parts(matrix)),
                f"Comp-{name}",
            )
        element.set(f"{G}compensation-ref", reference)
        if scale != Linear():
            kind = next(tag for tag, each in _SCALES.items() if isinstance(scale, each))
            part = ET.Element(
                T + kind, {T + key: repr(float(value)) for key, value in vars(scale).items()}
            )
            element.set(f"{G}transformation-ref", self._defined("transformation", kind, [part]))
        ET.SubElement(element, f"{D}fcs-dimension", {f"{D}name": name})
        return element

    def _defined(self, tag: str, stem: str, parts: list[ET.Element]) -> str:
        """The id of a definition with these parts, which is added if it is new."""

        def content(parts: Any) -> list:
            return [(each.tag, each.attrib) for part in parts for each in part.iter()]

        for name, element in self._definitions(tag).items():
            if content(element) == content(parts):
                return name
        element = ET.Element(T + tag, {f"{T}id": self._unused(stem)})
        element.extend(parts)
        self._root.insert(sum(each.tag == f"{D}custom_info" for each in self._root), element)
        return element.attrib[f"{T}id"]


def _name(element: ET.Element) -> str:
    ours = element.find(f"{D}custom_info/gpukde")
    return element.attrib[f"{G}id"] if ours is None else ours.get("name", "")


def _names(element: ET.Element | None) -> list[str]:
    return (
        []
        if element is None
        else [each.attrib[f"{D}name"] for each in element.findall(f"{D}fcs-dimension")]
    )


def _scale(element: ET.Element) -> Scale:
    if {f"{T}boundMin", f"{T}boundMax"} & set(element.attrib):
        raise ValueError("its transformation has bounds")
    for tag, kind in _SCALES.items():
        if (found := element.find(T + tag)) is not None:
            return kind(*(float(found.attrib[T + each.name]) for each in fields(kind)))
    raise ValueError(f"its transformation is not one of {', '.join(_SCALES)}")


def _matrix(element: ET.Element) -> tuple[list[str], Spillover]:
    """The names of the compensated channels, and the matrix."""
    entries = [each.attrib[f"{T}value"] for each in element.iter(f"{T}coefficient")]
    matrix = Spillover.of(_names(element.find(f"{T}detectors")), entries, "its matrix")
    if element.get(f"{T}matrix-inverted-already") in ("true", "1"):
        matrix = Spillover.of(matrix.channels, matrix.inverse.tolist(), "its matrix")
    return _names(element.find(f"{T}fluorochromes")), matrix


def _matrix_parts(matrix: Spillover) -> list[ET.Element]:
    parts = [
        ET.Element(T + tag)
        for tag in ("fluorochromes", "detectors", *["spectrum"] * len(matrix.channels))
    ]
    for name, row, spectrum in zip(matrix.channels, matrix.matrix, parts[2:], strict=True):
        ET.SubElement(parts[0], f"{D}fcs-dimension", {f"{D}name": f"Comp-{name}"})
        ET.SubElement(parts[1], f"{D}fcs-dimension", {f"{D}name": name})
        for value in row:
            ET.SubElement(spectrum, f"{T}coefficient", {f"{T}value": repr(value)})
    return parts
