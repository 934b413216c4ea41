"""One gate: a region of one or more channels."""

from dataclasses import dataclass

import numpy as np

from gpukde.cytometry.polygons import in_polygon
from gpukde.cytometry.sample import Dimension


@dataclass(frozen=True, eq=False)
class Gate:
    """A polygon or a box, on its dimensions' scales, within the gate named `parent`.

    Attributes
    ----------
    name : str
    parent : str or None
    dimensions : tuple of d Dimension
    polygon : ndarray of shape (vertices, 2), or None
    box : ndarray of shape (d, 2), or None
        low <= x < high on each dimension. An open end is infinite.
    """

    name: str
    parent: str | None
    dimensions: tuple[Dimension, ...]
    polygon: np.ndarray | None = None
    box: np.ndarray | None = None

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which of the points, (m, d) on the gate's scales, lie in it. Its parent is ignored."""
        if self.box is not None:
            low, high = self.box.T
            return np.logical_and.reduce((points >= low) & (points < high), axis=1)
        assert self.polygon is not None
        return in_polygon(self.polygon, points)
