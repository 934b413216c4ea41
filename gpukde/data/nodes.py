"""The nodes of a grid, as points."""

from collections.abc import Sequence

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign, stores
from gpukde.data.sample import Sample


def grid_nodes(axes: Sequence[np.ndarray]) -> np.ndarray:
    """All the nodes of a grid, (nodes, d), with the last axis running fastest."""
    nodes = np.empty((*map(len, axes), len(axes)))
    for k, axis in enumerate(np.meshgrid(*axes, indexing="ij", sparse=True)):
        nodes[..., k] = axis
    return nodes.reshape(-1, len(axes))


def beside_rows(sample: Sample, points: np.ndarray) -> Array:
    """The points on the GPU if the sample is there, so that results at them stay there too."""
    return foreign.cupy().asarray(points) if isinstance(sample.rows, stores.OnDevice) else points
