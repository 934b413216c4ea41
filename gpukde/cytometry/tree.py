"""A gating tree's splits as gates, which can be saved and applied to other files."""

from collections.abc import Sequence

import numpy as np

from gpukde.cytometry.dimensions import Dimension
from gpukde.cytometry.gates import Boolean, Gate
from gpukde.features.tree import GatingTree


def tree_gates(
    tree: GatingTree, dimensions: Sequence[Dimension], parent: str | None = None
) -> list[Gate]:
    """Two gates for each split of a tree, each after its parent, for `Gates.of` or `Gates.add`.

    Parameters
    ----------
    tree : GatingTree
    dimensions : sequence of d Dimension
        What the tree's columns hold, as from `Sample.dimensions`.
    parent : str, optional
        The gate that the tree's events were taken from.
    """
    if len(dimensions) != len(tree.columns):
        raise ValueError(
            f"the tree has {len(tree.columns)} columns, and there are {len(dimensions)} "
            "dimensions; give one for each"
        )
    gates = []
    for split in tree.splits:
        above = parent if split is tree.splits[0] else split.parent
        shown = tuple(dimensions[k] for k in split.columns)
        outer, inner = split.children
        if split.polygon is None:
            gates.append(Gate(outer, above, shown, box=np.array([[-np.inf, split.threshold]])))
            gates.append(Gate(inner, above, shown, box=np.array([[split.threshold, np.inf]])))
        else:
            gates.append(Gate(inner, above, shown, polygon=split.polygon))
            gates.append(Gate(outer, above, boolean=Boolean("not", (inner,))))
    return gates
