"""The fitted state of an estimator: what its queries, and features and plots, work from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from gpukde.backends.base import Array
from gpukde.bandwidth.result import Bandwidth
from gpukde.data import foreign
from gpukde.data.points import Evaluate
from gpukde.data.sample import Sample
from gpukde.data.stores import put_back
from gpukde.estimators.grid import around, make_axes, shown_limits
from gpukde.runtime.settings import Settings


@dataclass(eq=False)
class Fitted(ABC):
    """What a fit leaves. Its methods take points that have been checked: float64, (m, d)."""

    #: What the estimate is a sum over, wherever that is held.
    sample: Sample

    @abstractmethod
    def saved(self) -> dict[str, Any]:
        """What `restored` needs: plain values, arrays or a `Bandwidth`, by the stored names."""

    @classmethod
    def restored(cls, sample: Sample, saved: dict[str, Any]) -> Self:
        return cls(sample, **saved)

    def to_state(self) -> dict[str, Any]:
        """Plain values and arrays that name none of gpukde's modules, which might move."""
        fitted = {name: to_plain(value) for name, value in self.saved().items()}
        settings = vars(self.sample.settings)
        return {"sample": self.sample.to_state(), "settings": settings, "fitted": fitted}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        settings = Settings.from_state(state["settings"])
        saved = {name: from_plain(value) for name, value in state["fitted"].items()}
        return cls.restored(Sample.from_state(state["sample"], settings), saved)

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask sends an estimate to the workers that hold the points.
        return self.from_state, (self.to_state(),)


@dataclass(eq=False)
class Estimate(Fitted):
    """A fitted density."""

    #: Whether points may be on the GPU. Results are then there too, or on the host.
    takes_gpu_points: ClassVar[bool] = False

    @abstractmethod
    def density(self, points: np.ndarray, log: bool) -> np.ndarray:
        """The density or its log, (m,)."""

    @property
    @abstractmethod
    def H(self) -> np.ndarray:
        """The covariance of a Gaussian kernel that smooths about as much, (d, d)."""

    def like_sample(self, result: Any) -> Any:
        """The result as the kind of array that was fitted."""
        return self.sample.as_given(result)

    @property
    def centres(self) -> Sample:
        """Weighted points in the estimate's own columns that show where its mass lies."""
        return self.sample

    @property
    def support(self) -> np.ndarray:
        """A box, (2, d), that holds all but a trace of the mass."""
        return around(self.centres.limits, np.sqrt(self.H.diagonal()))

    @property
    def window(self) -> np.ndarray:
        """The default window, (2, d): the support, less any tails that a grid cannot show."""
        h = np.sqrt(self.H.diagonal())
        shown = shown_limits(self.centres, h)
        support = self.support
        trimmed = np.clip(around(shown, h), *support)
        return np.where(shown == self.centres.limits, support, trimmed)

    def grid_axes(self, size: Any, window: Any) -> tuple[np.ndarray, ...]:
        """The nodes on each axis, for a size and a window as a user gives them."""
        return make_axes(self.centres, size, window, lambda: self.window)

    @property
    def is_plain(self) -> bool:
        """Whether it is the sum of Gaussian kernels with the covariance `H` at the `centres`."""
        return False

    @property
    def is_one_sum(self) -> bool:
        """Whether it is the engine's own Gaussian estimate of `sample`, with nothing more to do."""
        return False

    def even_draws(self, count: int) -> tuple[np.ndarray, float] | None:
        """Up to so many quasi-random draws from the density, (m, d), and the mass of each.

        None if it has no way to make them.
        """
        return None

    def plain(self, purpose: str) -> tuple[Sample, np.ndarray]:
        """`centres` and `H`, for work that holds only if the estimate `is_plain`."""
        if not self.is_plain:
            raise ValueError(f"{purpose} needs a KDE with the Gaussian kernel and no bounds")
        return self.centres, self.H


def to_plain(value: Any) -> Any:
    """A `Bandwidth` as its fields, and anything else as it is."""
    return {"Bandwidth": vars(value)} if isinstance(value, Bandwidth) else value


def from_plain(value: Any) -> Any:
    if isinstance(value, dict) and "Bandwidth" in value:
        return Bandwidth(**value["Bandwidth"])
    return value


def evaluated_where(evaluate: Evaluate, points: Array, is_wanted: Array, other: float) -> Array:
    """The values at the wanted points, and `other` at the rest."""
    if bool(is_wanted.all()):
        return evaluate(points)
    return put_back(evaluate(points[is_wanted]), is_wanted, other)


def logarithm(values: np.ndarray) -> np.ndarray:
    """-inf for 0 and NaN for a negative value, with no warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return foreign.namespace(values).log(values)
