"""Rows in spatial order, and the tree over them."""

import numpy as np

from gpukde.backends.base import Array, Frame, Tree
from gpukde.data.sources import Sources
from gpukde.engine import tiles


class Ordered:
    """`sources` are the given ones in spatial order, with heavy ties merged."""

    def __init__(self, given: Sources, whiten: np.ndarray) -> None:
        distinct = given.merged() if given.distinct_share < 0.5 else given
        index = tiles.spatial_order(given.backend, distinct.rows, Frame(given.centre, whiten))
        self.sources = distinct.take(index)
        #: Where each row came from, unless rows were merged.
        self.index = index if distinct is given else None


def in_order(sources: Sources, whiten: np.ndarray) -> Ordered:
    """The rows in a spatial order that suits this whitener. The last one is kept."""
    key = whiten.tobytes()
    if (ordered := sources.orders.get(key)) is None:
        ordered = Ordered(sources, whiten)
        sources.orders = {key: ordered}
    return ordered


def tree_over(sources: Sources, whiten: np.ndarray, weights: Array, is_ordered: bool) -> Tree:
    """A tree over the rows as they lie. Unordered rows get one leaf that holds all space."""
    backend = sources.backend
    frame = Frame(sources.centre, whiten)
    if is_ordered:
        boxes = tiles.tree_boxes(backend, sources.rows, frame)
        return Tree(sources.rows, weights, boxes, backend.leaf, frame)
    boxes = np.zeros((2, 2, sources.d))
    boxes[:, 1] = np.inf
    return Tree(sources.rows, weights, backend.to_device(boxes), sources.n, frame)
