"""The fitted state of an estimator, as features and plots see it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpukde.data.sample import Sample


class Estimate:
    """A fitted density. The members are described in `Estimator`."""

    def __init__(self, members: Callable[[str], Any]) -> None:
        self._member = members
        self.like_sample: Callable[[Any], Any] = members("like_sample")
        self.grid_axes: Callable[[Any, Any], tuple[np.ndarray, ...]] = members("axes")
        self.density: Callable[..., np.ndarray] = members("density")

    @cached_property
    def centres(self) -> Sample:
        """Weighted points that show where the mass lies, wherever they are held."""
        return self._member("layout")

    @cached_property
    def H(self) -> np.ndarray:
        """The covariance of a Gaussian kernel that smooths about as much, (d, d)."""
        return self._member("scale")

    @cached_property
    def window(self) -> np.ndarray:
        """The default window, (2, d)."""
        return self._member("window")

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is the sum of Gaussian kernels with the covariance `H` at the `centres`."""
        return self._member("is_plain")

    def plain(self, purpose: str) -> tuple[Sample, np.ndarray]:
        """`centres` and `H`, for work that holds only if the estimate `is_plain`."""
        if not self.is_plain:
            raise ValueError(f"{purpose} needs a KDE with the Gaussian kernel and no bounds")
        return self.centres, self.H
