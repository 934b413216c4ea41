"""A hierarchy of gates, kept as a Gating-ML 2.0 document."""

import itertools
import re
from collections.abc import Iterable, Sequence
from copy import deepcopy
from os import PathLike
from pathlib import Path
from xml.etree import ElementTree as ET

import numpy as np

from gpukde.cytometry import gatingml_elements as elements
from gpukde.cytometry import writing
from gpukde.cytometry.gates import Gate
from gpukde.cytometry.gatingml_elements import DATA, GATING, TRANSFORMS, Document
from gpukde.cytometry.sample import Dimension, Sample
from gpukde.cytometry.scales import Linear, Scale
from gpukde.cytometry.spillover import Spillover

_GATE_ID = f"{GATING}id"
_PARENT_ID = f"{GATING}parent_id"
_DEFINITION_ID = f"{TRANSFORMS}id"
#: This element marks a gate as ours, and holds its name, as an id cannot hold one like "CD3+".
_OUR_MARK = f"{DATA}custom_info/gpukde"
#: Gating-ML's references to each file's own matrix, and to none.
_OWN_MATRIX = "FCS"
_NO_MATRIX = "uncompensated"
_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Gates:
    """Named gates, each within its parent. Whatever else a document holds is kept as it is.

    `Gates()` has none, and `Gates.read` has those of a file. Rectangle and polygon gates can be
    applied. Index it by name to get a `Gate`.
    """

    def __init__(self, document: Document | None = None, source: str = "the gates") -> None:
        self._document = document or Document()
        self._root = self._document.root
        self._source = source  # What errors call it.

    @classmethod
    def read(cls, path: str | PathLike) -> "Gates":
        """From a Gating-ML 2.0 file."""
        return cls(Document.read(path), str(path))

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
        return self._document.to_bytes()

    @property
    def names(self) -> list[str]:
        """In the document's order."""
        return [_name_of(element) for element in _gate_elements(self._root)]

    def __getitem__(self, name: str) -> Gate:
        element = self._find(name)
        kind = element.tag.removeprefix(GATING)
        if kind not in ("PolygonGate", "RectangleGate"):
            raise ValueError(
                f"{name!r} in {self._source} is a {kind}; only rectangles and polygons can be "
                "applied"
            )
        try:
            parent_id = element.get(_PARENT_ID)
            dimensions = element.findall(f"{GATING}dimension")
            return Gate(
                name=_name_of(element),
                parent=_name_of(self._find(parent_id)) if parent_id else None,
                dimensions=tuple(map(self._read_dimension, dimensions)),
                polygon=elements.read_polygon(element) if kind == "PolygonGate" else None,
                box=elements.read_box(dimensions) if kind == "RectangleGate" else None,
            )
        except (KeyError, ValueError, TypeError) as error:
            raise ValueError(
                f"the gate {name!r} in {self._source} cannot be applied: {error}"
            ) from None

    def lineage(self, name: str) -> list[Gate]:
        """The gate's ancestors, from the top, and then the gate."""
        gate_count = len(_gate_elements(self._root))
        gates = [self[name]]
        while gates[0].parent:
            if len(gates) > gate_count:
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
        """A copy without the gates that were found before in this parent, on these channels.

        Gates that another program made are never removed.
        """
        document = deepcopy(self._document)
        for element in _gate_elements(document.root):
            if element.find(_OUR_MARK) is None:
                continue
            gate = self[_name_of(element)]
            gate_channels = {dimension.channel for dimension in gate.dimensions}
            if gate.parent != parent or gate_channels != set(channels):
                continue
            if self._is_referred_to(element.attrib[_GATE_ID]):
                raise ValueError(
                    f"{self._source} already has gates on these channels, and others depend "
                    f"on {gate.name!r}; write the new gates to another file"
                )
            document.root.remove(element)
        return Gates(document, self._source)

    def add(self, gate: Gate) -> None:
        """Add a gate, whose parent must be there already."""
        texts = [gate.name, *(dimension.channel for dimension in gate.dimensions)]
        if not gate.name.strip() or any(map(_NOT_ALLOWED_IN_XML.search, texts)):
            raise ValueError(
                f"{texts} cannot be saved: a name is empty, or has a control character"
            )
        if gate.name in self.names:
            raise ValueError(f"there is already a gate named {gate.name!r}; give another name")
        kind = "RectangleGate" if gate.polygon is None else "PolygonGate"
        element = ET.Element(GATING + kind, {_GATE_ID: self._unused_id(_as_xml_name(gate.name))})
        if gate.parent:
            element.set(_PARENT_ID, self._find(gate.parent).attrib[_GATE_ID])
        ET.SubElement(ET.SubElement(element, f"{DATA}custom_info"), "gpukde", name=gate.name)
        self._root.append(element)
        dimensions = [self._add_dimension(element, dimension) for dimension in gate.dimensions]
        if gate.box is not None:
            elements.add_box(dimensions, gate.box)
        if gate.polygon is not None:
            elements.add_polygon(element, gate.polygon)

    def _find(self, name: str) -> ET.Element:
        """The gate with this name, or else with this id."""
        gates = _gate_elements(self._root)
        by_name = (element for element in gates if _name_of(element) == name)
        by_id = (element for element in gates if element.get(_GATE_ID) == name)
        found = next(itertools.chain(by_name, by_id), None)
        if found is None:
            raise ValueError(f"{self._source} has no gate named {name!r}; it has {self.names}")
        return found

    def _is_referred_to(self, gate_id: str) -> bool:
        """As a parent, or by a Boolean gate."""
        return any(
            gate_id in (element.get(_PARENT_ID), element.get(f"{GATING}ref"))
            for element in self._root.iter()
        )

    def _unused_id(self, stem: str) -> str:
        taken: set[str | None] = {_OWN_MATRIX, _NO_MATRIX}
        for element in self._root.iter():
            taken |= {element.get(_GATE_ID), element.get(_DEFINITION_ID)}
        numbered = (f"{stem}_{number}" for number in itertools.count(2))
        return next(name for name in itertools.chain([stem], numbered) if name not in taken)

    def _definitions(self, tag: str) -> dict[str, ET.Element]:
        """The document's transformations or matrices, which gates refer to by id."""
        return {each.attrib[_DEFINITION_ID]: each for each in self._root.findall(TRANSFORMS + tag)}

    def _read_dimension(self, element: ET.Element) -> Dimension:
        channels = elements.read_channels(element)
        if len(channels) != 1:
            raise ValueError("it has a dimension that is not a channel, such as a ratio")
        (channel,) = channels
        scale: Scale = Linear()
        scale_id = element.get(f"{GATING}transformation-ref")
        if scale_id is not None:
            scale = elements.read_scale(self._definitions("transformation")[scale_id])
        matrix_id = element.get(f"{GATING}compensation-ref", _NO_MATRIX)
        if matrix_id == _NO_MATRIX:
            return Dimension(channel, None, scale)
        if matrix_id == _OWN_MATRIX:
            return Dimension(channel, "file", scale)
        dyes, matrix = elements.read_matrix(self._definitions("spectrumMatrix")[matrix_id])
        detector = matrix.channels[dyes.index(channel)] if channel in dyes else channel
        return Dimension(detector, matrix, scale)

    def _add_dimension(self, gate: ET.Element, dimension: Dimension) -> ET.Element:
        channel, compensation, scale = dimension
        element = ET.SubElement(gate, f"{GATING}dimension")
        if isinstance(compensation, Spillover):
            content = elements.matrix_elements(compensation)
            matrix_id = self._define("spectrumMatrix", "spillover", content)
            channel = elements.compensated_name(channel)
        else:
            matrix_id = _OWN_MATRIX if compensation else _NO_MATRIX
        element.set(f"{GATING}compensation-ref", matrix_id)
        if scale != Linear():
            formula = elements.scale_element(scale)
            stem = formula.tag.removeprefix(TRANSFORMS)
            scale_id = self._define("transformation", stem, [formula])
            element.set(f"{GATING}transformation-ref", scale_id)
        elements.add_channel(element, channel)
        return element

    def _define(self, tag: str, stem: str, content: list[ET.Element]) -> str:
        """The id of the transformation or matrix with this content, which is added if it is new."""
        for definition_id, definition in self._definitions(tag).items():
            if _flattened(definition) == _flattened(content):
                return definition_id
        definition = ET.Element(TRANSFORMS + tag, {_DEFINITION_ID: self._unused_id(stem)})
        definition.extend(content)
        # Gating-ML wants the document's own custom_info first.
        self._root.insert(len(self._root.findall(f"{DATA}custom_info")), definition)
        return definition.attrib[_DEFINITION_ID]


def is_gating_ml(path: Path) -> bool:
    try:
        Document.read(path)
    except ValueError:
        return False
    return True


def _gate_elements(root: ET.Element) -> list[ET.Element]:
    return [element for element in root if _GATE_ID in element.attrib]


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
