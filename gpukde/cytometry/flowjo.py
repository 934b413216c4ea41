"""FlowJo 10 workspaces, which FlowKit parses, as gates that Gating-ML can hold.

FlowJo draws on axes that Gating-ML does not have, such as its biexponential. So each gate is
brought back to the original units, where a polygon's straight edges become curves.
"""

from collections import Counter
from graphlib import TopologicalSorter
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree as ET

import numpy as np

from gpukde.cytometry.dimensions import Dimension
from gpukde.cytometry.gates import Boolean, Gate
from gpukde.cytometry.gatingml_elements import GATING, read_channels
from gpukde.cytometry.sample import Sample
from gpukde.cytometry.spillover import Spillover

#: Edges are cut into pieces of at most this share of an axis: half of one of FlowJo's 256 bins.
_LONGEST_PIECE = 1 / 512
#: The usual range of a channel, which sets the length of its axis.
_FULL_SCALE = 262144.0
#: Beyond any event. FlowJo shows what is off scale at the axis' end, so a gate there reaches it.
_FAR = 1e12
#: Rounding to so many digits restores a limit that was a whole number, as events may be.
_DIGITS = 12

#: The names of a population's ancestors, from the top, and then its own.
_GatePath = tuple[str, ...]


def is_workspace(path: str | PathLike) -> bool:
    with open(path, "rb") as file:
        try:
            _, root = next(ET.iterparse(file, ["start"]))
        except (ET.ParseError, LookupError, ValueError):
            return False
    return bool(root.tag == "Workspace")


class Workspace:
    """The gates of each of a workspace's files. `samples` names the files that have any."""

    def __init__(self, path: str | PathLike) -> None:
        try:
            import flowkit
        except ImportError:
            raise ValueError(
                f"{path} is a FlowJo workspace, which needs FlowKit: pip install 'gpukde[flowjo]'"
            ) from None
        self._path = path
        try:
            parsed = flowkit.parse_wsp(str(path))["samples"]
        except Exception as error:  # FlowKit raises many kinds, for what it cannot parse.
            raise ValueError(f"FlowKit cannot read the workspace {path}: {error!r}") from error
        # FlowKit keeps only the last of the files that share a name.
        nodes = list(ET.parse(path).iter("SampleNode"))
        stated = Counter(node.get("name") for node in nodes)
        self._repeated = {name for name, copies in stated.items() if copies > 1}
        self._nodes = {node.get("name"): node for node in nodes}
        self._parsed = {name: each for name, each in parsed.items() if _gate_paths(each)}
        self.samples = list(self._parsed)
        if not self.samples:
            raise ValueError(f"the workspace {path} has no gates")
        # FlowJo lets populations under different parents share a name. Those go by their paths.
        paths = {each for sample in self._parsed.values() for each in _gate_paths(sample)}
        uses = Counter(each[-1] for each in paths)
        self._names = {each: each[-1] if uses[each[-1]] == 1 else "/".join(each) for each in paths}

    def find(self, sample: Sample) -> str:
        """The workspace's name for a file: by the file's own name, or else by its $FIL."""
        file = Path(sample.name).name
        stated = sample.keywords.get("$FIL")
        by_name = []
        by_keyword = []
        for name, parsed in self._parsed.items():
            if file in (name, PurePosixPath(unquote(parsed["sample_uri"] or "")).name):
                by_name.append(name)
            if stated and stated in (name, parsed["keywords"].get("$FIL")):
                by_keyword.append(name)
        # Plates reuse their wells' names, so the time of acquisition must agree too.
        found = [
            name
            for name in by_name or by_keyword
            if all(
                self._parsed[name]["keywords"].get(key, value).strip() == value.strip()
                for key, value in sample.keywords.items()
                if key in ("$DATE", "$BTIM")
            )
        ]
        if len(found) != 1 or found[0] in self._repeated:
            raise ValueError(
                f"{sample.name} does not match exactly one of the gated files in {self._path}, "
                f"by name and time of acquisition; they are {self.samples}"
            )
        return found[0]

    def is_uniform(self) -> bool:
        """Whether all its files have the same gates."""
        with np.printoptions(threshold=np.iinfo(int).max):
            return len({repr(self.gates(sample)) for sample in self.samples}) == 1

    def gates(self, sample: str) -> list[Gate]:
        """A file's gates, each after those that it needs."""
        if sample not in self._parsed:
            raise ValueError(f"{self._path} has no gates for {sample!r}, only for {self.samples}")
        gates = {
            self._names[path]: self._convert(sample, path)
            for path in _gate_paths(self._parsed[sample])
        }
        order = TopologicalSorter({name: gate.needs for name, gate in gates.items()})
        return [gates[name] for name in order.static_order()]

    def _convert(self, sample: str, path: _GatePath) -> Gate:
        """From one of FlowKit's gates, whose coordinates are on FlowJo's axes."""
        parsed = self._parsed[sample]
        theirs = parsed["gating_strategy"].get_gate(path[-1], ("root", *path[:-1]))
        name = self._names[path]
        parent = self._names.get(path[:-1])
        if theirs.gate_type == "BooleanGate":
            operands = tuple(
                self._names[*each["path"][1:], each["ref"]] for each in theirs.gate_refs
            )
            return Gate(name, parent, boolean=Boolean(theirs.type, operands), is_imported=True)

        dimensions = []
        stated = parsed["compensation"]
        for each, channel in zip(
            theirs.dimensions, _channels(self._nodes[sample], path), strict=True
        ):
            matrix = None
            # FlowKit would compensate a gate on FL1 just as one on Comp-FL1.
            if stated and channel == stated["prefix"] + each.id + stated["suffix"]:
                source = f"the matrix in {self._path}"
                matrix = Spillover.of(stated["detectors"], stated["matrix_array"], source)
            dimensions.append(Dimension(each.id, matrix))
        axes = [parsed["transforms"].get(each.transformation_ref) for each in theirs.dimensions]
        shape: dict[str, Any] = {}
        if theirs.gate_type == "PolygonGate":
            outline = _subdivided(np.array(theirs.vertices, float), axes)
            shape["polygon"] = np.column_stack(list(map(_in_original_units, outline.T, axes)))
        else:
            limits = np.array([[each.min, each.max] for each in theirs.dimensions], float)
            box = np.array(list(map(_in_original_units, limits, axes)))
            shape["box"] = np.where(np.isnan(limits), [-np.inf, np.inf], box)
        return Gate(
            name,
            parent,
            tuple(dimensions),
            outside=theirs.use_complement,
            is_imported=True,
            **shape,
        )


def _gate_paths(parsed: dict[str, Any]) -> list[_GatePath]:
    """FlowKit starts each path with "root", which is left out."""
    return [(*path[1:], name) for name, path in parsed["gating_strategy"].get_gate_ids()]


def _channels(node: ET.Element, path: _GatePath) -> list[str]:
    """A population's channels as FlowJo names them, from its file's element."""
    for name in path:
        node = next(each for each in node.findall("Subpopulations/*") if each.get("name") == name)
    dimensions = node.findall(f"Gate/*/{GATING}dimension")
    return [channel for dimension in dimensions for channel in read_channels(dimension)]


def _on_axis(values: list[float], axis: Any) -> np.ndarray:
    return axis.apply(np.array(values)[:, None])[:, 0] if axis else np.array(values)


def _subdivided(vertices: np.ndarray, axes: list[Any]) -> np.ndarray:
    """The same polygon with short edges, unless both its axes are linear."""
    if all(axis is None or type(axis).__name__ == "LinearTransform" for axis in axes):
        return vertices
    lengths = [np.ptp(_on_axis([0, _FULL_SCALE], axis)) for axis in axes]
    pieces = []
    for start, end in zip(vertices, np.roll(vertices, -1, axis=0), strict=True):
        share_of_axis = min(np.abs((end - start) / lengths).max(), 1)
        count = int(share_of_axis / _LONGEST_PIECE) + 1
        pieces.append(np.linspace(start, end, count, endpoint=False))
    return np.concatenate(pieces)


def _in_original_units(positions: np.ndarray, axis: Any) -> np.ndarray:
    """From positions, (m,), on one of FlowKit's transforms, or on None."""
    if axis is None:
        return positions
    positions = np.nan_to_num(positions)
    if hasattr(axis, "inverse"):
        values = axis.inverse(positions[:, None].copy())[:, 0]
    else:  # FlowJo's log axis
        values = axis.offset * 10 ** (positions * axis.decades)
    lowest, highest = _on_axis([-_FAR, _FAR], axis)
    values = np.select([positions <= lowest, positions >= highest], [-_FAR, _FAR], values)
    return np.array([float(f"{value:.{_DIGITS}g}") for value in values])
