"""A gating tree and its splits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpukde.backends.base import Array
from gpukde.data.foreign import is_on_gpu, namespace
from gpukde.data.points import evaluated
from gpukde.data.sample import Sample
from gpukde.features.tree.phenotypes import ROOT
from gpukde.features.tree.polygons import in_polygon, in_polygon_on_gpu
from gpukde.runtime.settings import Settings


@dataclass(frozen=True, eq=False)
class Split:
    """A gate that parts one node of a tree in two.

    Attributes
    ----------
    parent : str
        The node's name. The root is "all".
    children : (str, str)
        The names of the part outside the gate, and of the part inside.
    shares : ndarray of shape (2,)
        Each child's share of the parent.
    columns : tuple of one or two int
    threshold : float or None
        For one column. Values from it upwards are inside.
    polygon : ndarray of shape (vertices, 2), or None
        For two columns.
    """

    __module__ = "gpukde"  # Pickles then name no inner module, which might move.

    parent: str
    children: tuple[str, str]
    shares: np.ndarray
    columns: tuple[int, ...]
    threshold: float | None
    polygon: np.ndarray | None = field(repr=False)

    @property
    def border(self) -> np.ndarray:
        """The threshold, shape (), or the polygon."""
        return np.array(self.threshold) if self.polygon is None else self.polygon

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which of the points, (m, len(columns)), are inside the gate: (m,)."""
        return is_inside(self.border, points)


def is_inside(border: np.ndarray, points: Array) -> Array:
    """For a threshold, shape (), or a polygon, and points in its one or two columns."""
    if not border.ndim:
        return points[:, 0] >= float(border)
    return (in_polygon_on_gpu if is_on_gpu(points) else in_polygon)(border, points)


class Cut(NamedTuple):
    """A split, by number. The root is node 0, and cut k makes the nodes 2k + 1 and 2k + 2."""

    node: int
    columns: tuple[int, ...]
    border: np.ndarray


def labels_of(cuts: Sequence[Cut], label_of_node: np.ndarray, points: Array) -> Array:
    """The label of the leaf that each of the points, (m, d), falls in. They may be on a GPU."""
    xp = namespace(points)
    nodes = xp.zeros(len(points), np.int64)
    for k, cut in enumerate(cuts):
        rows = xp.flatnonzero(nodes == cut.node)
        shown = xp.stack([points[:, column][rows] for column in cut.columns], axis=1)
        nodes[rows] = 2 * k + 1 + is_inside(cut.border, shown).astype(np.int64)
    return xp.asarray(label_of_node)[nodes]


@dataclass(frozen=True, eq=False)
class GatingTree:
    """The populations at the leaves of a tree of gates, largest first.

    Attributes
    ----------
    names : list of k str
        Their phenotypes, such as "CD3+ CD4+ CD8-".
    shares : ndarray of shape (k,)
    medians : ndarray of shape (k, d)
        Of up to 16,384 of each one's events.
    labels : ndarray of int, shape (n,)
        Each row's population; -1 if the row was omitted or has no weight. It is the same kind
        of array as the sample.
    splits : list of k - 1 Split
        Each comes after the one that made its parent.
    columns : tuple of d str
        The channels' names. Those of an array are x0, x1 and so on.
    """

    __module__ = "gpukde"

    names: list[str]
    shares: np.ndarray
    medians: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    splits: list[Split] = field(repr=False)
    columns: tuple[str, ...]
    sample: Sample = field(repr=False)  # the rows, in memory, that the gates were placed on

    def __getstate__(self) -> dict[str, Any]:
        plain = {"sample": self.sample.to_state(), "settings": vars(self.sample.settings)}
        return vars(self) | plain

    def __setstate__(self, state: dict[str, Any]) -> None:
        sample = Sample.from_state(state["sample"], Settings.from_state(state.pop("settings")))
        vars(self).update(state, sample=sample)

    @property
    def unused_columns(self) -> list[str]:
        """The channels that no split is on."""
        used = {k for split in self.splits for k in split.columns}
        return [name for k, name in enumerate(self.columns) if k not in used]

    def renamed(self, new_names: Mapping[str, str]) -> GatingTree:
        """A copy in which these nodes, other than the root, have new names."""
        nodes = [child for split in self.splits for child in split.children]
        name_of = {ROOT: ROOT} | {name: new_names.get(name, name) for name in nodes}
        if not set(new_names) <= set(nodes) or len(set(name_of.values())) < len(name_of):
            raise ValueError(f"give different new names to some of the nodes {nodes}")
        splits = [
            replace(
                split,
                parent=name_of[split.parent],
                children=(name_of[split.children[0]], name_of[split.children[1]]),
            )
            for split in self.splits
        ]
        return replace(self, names=[name_of[name] for name in self.names], splits=splits)

    def predict(self, P: ArrayLike) -> np.ndarray:
        """The population, shape (m,), whose gates hold each of the points P, shape (m, d)."""
        return evaluated(self.labeller(), P, self.sample, missing=-1)

    def labeller(self) -> Callable[[Array], Array]:
        """`predict` for checked points. It holds only the gates, so it is light to send."""
        nodes = [ROOT, *(child for split in self.splits for child in split.children)]
        cuts = [Cut(nodes.index(each.parent), each.columns, each.border) for each in self.splits]
        labels = [self.names.index(name) if name in self.names else -1 for name in nodes]
        return partial(labels_of, cuts, np.array(labels))

    def nodes(self, points: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Each node's name, from the root, and the indices of the points, (m, d), in it."""
        unsplit = {ROOT: np.arange(len(points))}
        yield from unsplit.items()
        for split in self.splits:
            rows = unsplit.pop(split.parent)
            inside = split.contains(points[rows[:, None], list(split.columns)])
            for name, members in zip(split.children, (rows[~inside], rows[inside]), strict=True):
                unsplit[name] = members
                yield name, members
