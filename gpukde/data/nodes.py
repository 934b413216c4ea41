"""The nodes of a grid, as points."""

from collections.abc import Sequence

import numpy as np


def grid_nodes(axes: Sequence[np.ndarray]) -> np.ndarray:
    """All the nodes of a grid, (nodes, d), with the last axis running fastest."""
    nodes = np.empty((*map(len, axes), len(axes)))
    for k, axis in enumerate(np.meshgrid(*axes, indexing="ij", sparse=True)):
        nodes[..., k] = axis
    return nodes.reshape(-1, len(axes))
