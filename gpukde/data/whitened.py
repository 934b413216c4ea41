"""The coordinates in which a Gaussian kernel is a standard normal."""

import numpy as np

from gpukde.backends.base import Frame, coordinates
from gpukde.data.sample import Sample
from gpukde.data.sources import central_point
from gpukde.kernels import gaussian

#: The median of so many rows is central enough, and no outlier moves it.
_CENTRE_ROWS = 63


class Whitened:
    """Coordinates in bandwidths of H, centred among the sample's rows."""

    def __init__(self, sample: Sample, H: np.ndarray) -> None:
        self.frame = Frame(central_point(sample.thinned(_CENTRE_ROWS).rows), gaussian.whitener(H))
        self.root = np.linalg.inv(self.frame.matrix)

    def into(self, points: np.ndarray) -> np.ndarray:
        """From the data's units to these coordinates, (m, d)."""
        return coordinates(np, points, self.frame).T

    def back(self, y: np.ndarray) -> np.ndarray:
        """From these coordinates to the data's units, (m, d)."""
        moved = coordinates(np, y, Frame(np.zeros(y.shape[1]), self.root))
        return np.add(moved.T, self.frame.origin, order="C")
