"""Draw a split's border, as a threshold or a polygon, along the valley of the density."""

import numpy as np

from gpukde.data.preparing import prepare
from gpukde.engine import OF_PEAK, KernelSums
from gpukde.features.tree import basins
from gpukde.features.tree.polygons import outline
from gpukde.features.tree.screen import CELLS, EMPTY_SHARE, Candidate, Events
from gpukde.runtime.settings import Settings

#: Nodes in each of the screen's cells, along one axis and along each of two.
_NODES_IN_CELL = {1: 8, 2: 2}
#: A polygon reaches this many times the grid's length beyond it, to hold other samples' events.
_REACH = 100


def border_of(candidate: Candidate, events: Events, settings: Settings) -> np.ndarray | None:
    """A threshold, shape (), or a polygon, (vertices, 2). None if the estimate has no valley."""
    axes = candidate.axes
    finer = _NODES_IN_CELL[len(axes)]
    nodes = (np.arange(CELLS * finer) + 0.5) / finer
    density = _density(candidate, events, nodes, settings)
    peaks = basins.climb(density)
    side_of_node = np.kron(candidate.side, np.ones((finer,) * len(axes), int))
    sides = np.where(peaks == basins.EMPTY, basins.EMPTY, side_of_node.take(peaks))
    if not ((sides == 0).any() and (sides == 1).any()):
        return None
    sides = basins.filled_from_nearest(sides)
    low = np.array([axis.low for axis in axes])
    step = np.array([axis.step for axis in axes])
    if len(axes) == 1:
        return (low + step * np.count_nonzero(sides == 0) / finer).reshape(())
    if sides[0, 0]:  # The polygon holds the side that is away from the double negatives.
        sides = 1 - sides
    return low + step * _outline(sides, nodes)


def _density(
    candidate: Candidate, events: Events, nodes: np.ndarray, settings: Settings
) -> np.ndarray:
    """The estimate at the nodes, which are in units of cells. It is 0 in empty space."""
    axes = candidate.axes
    shown = np.all([axis.cells < CELLS for axis in axes], axis=0)
    places = np.column_stack([(axis.values[shown] - axis.low) / axis.step for axis in axes])
    weights = None if events.weights is None else events.weights[shown]
    widths = np.array([axis.width for axis in axes])
    sample = prepare(places, weights, None, settings)
    density = KernelSums(sample, np.diag(widths**2), OF_PEAK).on_grid([nodes] * len(axes))
    one_event = 1 / (events.size * np.prod(np.sqrt(2 * np.pi) * widths))
    return np.where(density > EMPTY_SHARE * one_event, density, 0)


def _outline(inside: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """One polygon around the nodes that are 1, carried far outwards where they meet the edge."""
    far = _REACH * CELLS
    axis = np.concatenate([[-2 * far, -far], nodes, [far, 2 * far]])
    padded = np.pad(np.pad(inside, 1, "edge"), 1)  # The outer ring of 0 closes every outline.
    return outline([axis, axis], padded)
