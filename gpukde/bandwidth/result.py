"""The `Bandwidth` record, and the ways in which users may spell one."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from gpukde.data.inputs import as_numbers

#: What a selector returns: H, and notes for the user.
Choice = tuple[np.ndarray, tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Bandwidth:
    """A kernel's covariance, in the data's squared units.

    Attributes
    ----------
    H : ndarray of shape (d, d)
    h : ndarray of shape (d,)
        The kernel's standard deviation on each axis.
    method : str
        The selector that chose it, or "given".
    notes : tuple of str
        Anything to know about the choice, such as a bound that was reached.
    """

    __module__ = "gpukde"  # Pickles then name no inner module, which might move.

    H: np.ndarray
    method: str = "given"
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        H = np.array(self.H, dtype=np.float64)
        H.flags.writeable = False
        object.__setattr__(self, "H", H)

    @property
    def h(self) -> np.ndarray:
        return np.sqrt(self.H.diagonal())


def check_factor(argument: str, factor: Any) -> None:
    if not (isinstance(factor, Real) and 0 < float(factor) < np.inf):
        raise ValueError(f"{argument} is {factor!r}; give one positive number")


def adjusted(bandwidth: Bandwidth, factor: float) -> Bandwidth:
    """The bandwidth with its standard deviations multiplied by the factor."""
    if factor == 1:
        return bandwidth
    with np.errstate(over="ignore"):
        H = bandwidth.H * float(factor) * float(factor)
    return replace(bandwidth, H=as_matrix(H, len(H), "the bandwidth times adjust"))


def as_matrix(bandwidth: Any, d: int, argument: str = "bandwidth") -> np.ndarray:
    """H, (d, d), from a standard deviation, one for each axis, a covariance or a `Bandwidth`."""
    given = bandwidth.H if isinstance(bandwidth, Bandwidth) else bandwidth
    values = as_numbers(given, argument).astype(np.float64)
    if values.shape not in [(), (d,), (d, d)]:
        raise ValueError(
            f"{argument} has shape {values.shape}, and the sample has {d} column(s); give one "
            f"standard deviation, {d} of them, or a ({d}, {d}) covariance matrix"
        )
    deviations = values if values.ndim < 2 else np.sqrt(np.maximum(values.diagonal(), 0))
    if not (np.isfinite(values).all() and (deviations > 0).all()):
        raise ValueError(f"{argument} is {values.tolist()}; it must be positive and finite")
    if not ((deviations > 1e-150) & (deviations < 1e150)).all():
        raise ValueError(f"{argument} must be between 1e-150 and 1e150; rescale the data")
    if values.ndim < 2:
        return np.eye(d) * values**2
    correlation = values / deviations / deviations[:, None]
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise ValueError(f"{argument} is not symmetric; a matrix must be the kernel's covariance")
    if np.linalg.eigvalsh(correlation + correlation.T)[0] <= 1e-14:
        raise ValueError(
            f"{argument} is not positive definite; a matrix must be the kernel's covariance"
        )
    return (values + values.T) / 2
