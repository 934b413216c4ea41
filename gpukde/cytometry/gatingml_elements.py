"""Gating-ML 2.0's XML: its documents, and the elements for shapes, scales and matrices."""

from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any
from xml.etree import ElementTree as ET

import numpy as np

from gpukde.cytometry.dimensions import Ratio
from gpukde.cytometry.gates import Ellipsoid
from gpukde.cytometry.scales import Arcsinh, Hyperlog, Linear, Log, Logicle, Scale
from gpukde.cytometry.spillover import Spillover

_NAMESPACES = {
    "gating": "http://www.isac-net.org/std/Gating-ML/v2.0/gating",
    "transforms": "http://www.isac-net.org/std/Gating-ML/v2.0/transformations",
    "data-type": "http://www.isac-net.org/std/Gating-ML/v2.0/datatypes",
}
#: ElementTree spells a name as {namespace}name, so these go before tags and attributes.
GATING, TRANSFORMS, DATA = ("{" + uri + "}" for uri in _NAMESPACES.values())
_ROOT_TAG = f"{GATING}Gating-ML"
_SCALE_BY_TAG: dict[str, Any] = {
    "flin": Linear,
    "flog": Log,
    "logicle": Logicle,
    "hyperlog": Hyperlog,
    "fasinh": Arcsinh,
}
_RATIO_PARAMETERS = ("A", "B", "C")
_LARGEST = float(np.finfo(float).max)


@dataclass
class Document:
    """A Gating-ML file."""

    root: ET.Element = field(default_factory=lambda: ET.Element(_ROOT_TAG))
    # Comments and processing instructions outside the root, which an ElementTree has no place for.
    before_root: list[ET.Element] = field(default_factory=list)
    after_root: list[ET.Element] = field(default_factory=list)

    @classmethod
    def read(cls, path: str | PathLike) -> "Document":
        builder = _KeepEverything()
        try:
            root = ET.parse(path, ET.XMLParser(target=builder)).getroot()
        except (ET.ParseError, LookupError, ValueError) as error:  # The last two: its encoding.
            raise ValueError(f"{path} is not XML: {error}") from None
        if root.tag != _ROOT_TAG:
            raise ValueError(f"{path} is not Gating-ML 2.0: its root is {root.tag}")
        within_root = set(root.iter())
        after = [each for each in builder.remarks if each not in within_root]
        return cls(root, builder.remarks_before_root, after)

    def to_bytes(self) -> bytes:
        for prefix, uri in _NAMESPACES.items():
            ET.register_namespace(prefix, uri)
        ET.indent(self.root)
        elements = [*self.before_root, self.root, *self.after_root]
        parts = [ET.tostring(element, "utf-8") for element in elements]
        return b"\n".join([b"<?xml version='1.0' encoding='utf-8'?>", *parts])


class _KeepEverything(ET.TreeBuilder):
    """Builds a tree with its comments and processing instructions, and lists those too."""

    def __init__(self) -> None:
        super().__init__(insert_comments=True, insert_pis=True)
        self.remarks_before_root: list[ET.Element] = []
        self.remarks = self.remarks_before_root  # Until the root starts.

    def start(self, tag: Any, attributes: Any, /) -> Any:
        if self.remarks is self.remarks_before_root:
            self.remarks = []
        return super().start(tag, attributes)

    def comment(self, text: str | None, /) -> Any:
        self.remarks.append(super().comment(text))

    def pi(self, target: str, text: str | None = None, /) -> Any:
        self.remarks.append(super().pi(target, text))


def read_channels(element: ET.Element | None) -> list[str]:
    """The channels that an element lists."""
    listed = [] if element is None else element.findall(f"{DATA}fcs-dimension")
    return [channel.attrib[f"{DATA}name"] for channel in listed]


def add_channel(element: ET.Element, name: str) -> None:
    ET.SubElement(element, f"{DATA}fcs-dimension", {f"{DATA}name": name})


def read_box(dimensions: list[ET.Element]) -> np.ndarray:
    """A rectangle gate's limits, (d, 2), from its dimensions. An open end is infinite."""
    limits = [
        [dimension.get(f"{GATING}min", "-inf"), dimension.get(f"{GATING}max", "inf")]
        for dimension in dimensions
    ]
    return np.array(limits, float).reshape(-1, 2)


def add_box(dimensions: list[ET.Element], box: np.ndarray) -> None:
    for dimension, limits in zip(dimensions, box.tolist(), strict=True):
        # Gating-ML needs a limit on each dimension, and FlowKit needs both on a ratio.
        needs_both = np.isinf(limits).all() or dimension.find(f"{DATA}new-dimension") is not None
        for end, value, open_end in zip(("min", "max"), limits, (-np.inf, np.inf), strict=True):
            if needs_both or value != open_end:
                dimension.set(GATING + end, repr(min(max(value, -_LARGEST), _LARGEST)))


def read_quadrant(gate: ET.Element, quadrant: ET.Element) -> tuple[list[ET.Element], np.ndarray]:
    """The dividers that bound one quadrant of a quadrant gate, and its limits on them, (d, 2)."""
    dividers = {each.attrib[f"{GATING}id"]: each for each in gate.findall(f"{GATING}divider")}
    used = []
    limits = []
    for position in quadrant.findall(f"{GATING}position"):
        used.append(dividers[position.attrib[f"{GATING}divider_ref"]])
        cuts = sorted(float(value.text or "") for value in used[-1].findall(f"{GATING}value"))
        place = np.searchsorted(cuts, float(position.attrib[f"{GATING}location"]), "right")
        limits.append([-np.inf, *cuts, np.inf][place : place + 2])
    return used, np.array(limits)


def read_rows(parent: ET.Element, row_tag: str, tag: str) -> np.ndarray:
    """The numbers in each element `row_tag`, such as the coordinates of each vertex."""
    rows = [row.findall(GATING + tag) for row in parent.iter(GATING + row_tag)]
    return np.array([[cell.attrib[f"{DATA}value"] for cell in row] for row in rows], float)


def add_rows(parent: ET.Element, row_tag: str, tag: str, rows: Any) -> None:
    for values in np.asarray(rows, float).tolist():
        row = ET.SubElement(parent, GATING + row_tag)
        for value in values:
            ET.SubElement(row, GATING + tag, {f"{DATA}value": repr(value)})


def read_ellipsoid(gate: ET.Element) -> Ellipsoid:
    distance = gate.find(f"{GATING}distanceSquare")
    if distance is None:
        raise ValueError("it has no distanceSquare; FlowJo's ellipses need its workspace")
    return Ellipsoid(
        mean=read_rows(gate, "mean", "coordinate").ravel(),
        covariance=read_rows(gate, "row", "entry"),
        distance_square=float(distance.attrib[f"{DATA}value"]),
    )


def add_ellipsoid(gate: ET.Element, ellipsoid: Ellipsoid) -> None:
    add_rows(gate, "mean", "coordinate", [ellipsoid.mean])
    add_rows(ET.SubElement(gate, f"{GATING}covarianceMatrix"), "row", "entry", ellipsoid.covariance)
    distance = {f"{DATA}value": repr(float(ellipsoid.distance_square))}
    ET.SubElement(gate, f"{GATING}distanceSquare", distance)


def read_ratio(transformation: ET.Element) -> tuple[str, Ratio]:
    """The numerator's channel, and the rest of the ratio."""
    _refuse_bounds(transformation)
    element = transformation.find(f"{TRANSFORMS}fratio")
    channels = read_channels(element)
    if element is None or len(channels) != 2:
        raise ValueError("its new dimension is not a ratio of two channels")
    parameters = (float(element.attrib[TRANSFORMS + name]) for name in _RATIO_PARAMETERS)
    return channels[0], Ratio(channels[1], *parameters)


def ratio_element(channels: list[str], ratio: Ratio) -> ET.Element:
    """The content of a transformation."""
    values = {TRANSFORMS + name: repr(float(getattr(ratio, name))) for name in _RATIO_PARAMETERS}
    element = ET.Element(f"{TRANSFORMS}fratio", values)
    for channel in channels:
        add_channel(element, channel)
    return element


def _refuse_bounds(transformation: ET.Element) -> None:
    if {f"{TRANSFORMS}boundMin", f"{TRANSFORMS}boundMax"} & set(transformation.attrib):
        raise ValueError("its transformation has bounds")


def read_scale(transformation: ET.Element) -> Scale:
    _refuse_bounds(transformation)
    for tag, kind in _SCALE_BY_TAG.items():
        element = transformation.find(TRANSFORMS + tag)
        if element is not None:
            # The scales' fields have the names of Gating-ML's attributes.
            return kind(*(float(element.attrib[TRANSFORMS + each.name]) for each in fields(kind)))
    raise ValueError(f"its transformation is not one of {', '.join(_SCALE_BY_TAG)}")


def scale_element(scale: Scale) -> ET.Element:
    """The content of a transformation."""
    tag = next(tag for tag, kind in _SCALE_BY_TAG.items() if isinstance(scale, kind))
    parameters = {TRANSFORMS + name: repr(float(value)) for name, value in vars(scale).items()}
    return ET.Element(TRANSFORMS + tag, parameters)


def read_matrix(element: ET.Element) -> tuple[list[str], Spillover]:
    """A spectrum matrix's names for the compensated channels, and the matrix."""
    coefficients = element.iter(f"{TRANSFORMS}coefficient")
    entries = [coefficient.attrib[f"{TRANSFORMS}value"] for coefficient in coefficients]
    detectors = read_channels(element.find(f"{TRANSFORMS}detectors"))
    matrix = Spillover.of(detectors, entries, "its matrix")
    if element.get(f"{TRANSFORMS}matrix-inverted-already") in ("true", "1"):
        matrix = Spillover.of(detectors, matrix.inverse.tolist(), "its matrix")
    return read_channels(element.find(f"{TRANSFORMS}fluorochromes")), matrix


def matrix_elements(matrix: Spillover) -> list[ET.Element]:
    """The content of a spectrum matrix."""
    fluorochromes = ET.Element(f"{TRANSFORMS}fluorochromes")
    detectors = ET.Element(f"{TRANSFORMS}detectors")
    spectra = []
    for detector, row in zip(matrix.channels, matrix.matrix, strict=True):
        add_channel(fluorochromes, compensated_name(detector))
        add_channel(detectors, detector)
        spectrum = ET.Element(f"{TRANSFORMS}spectrum")
        for value in row:
            ET.SubElement(spectrum, f"{TRANSFORMS}coefficient", {f"{TRANSFORMS}value": repr(value)})
        spectra.append(spectrum)
    return [fluorochromes, detectors, *spectra]


def compensated_name(detector: str) -> str:
    """Gating-ML needs a second name for a channel once it is compensated. This is FlowJo's."""
    return f"Comp-{detector}"
