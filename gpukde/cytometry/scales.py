"""Display scales. Each is one of Gating-ML's transformations, with its parameters."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

#: The usual logicle scale shows an 18-bit range over 4.5 decades.
_USUAL_TOP = 262144.0
_USUAL_DECADES = 4.5
_LEAST_DECADES = 2
#: With a smaller W, the scale would split a population of unstained events in two at 0.
_LEAST_W = 0.5
#: W is set by this quantile of the negative values, if there are enough of them to estimate it.
_NEGATIVE_QUANTILE = 0.05
_LEAST_NEGATIVES = 10
#: The custom in mass cytometry.
_USUAL_COFACTOR = 5.0
#: Beyond about this many decades, float64 overflows.
_MOST_DECADES = 300


@dataclass(frozen=True)
class Linear:
    """(x + A) / (T + A). The default leaves values as they are."""

    T: float = 1.0
    A: float = 0.0

    def __post_init__(self) -> None:
        _check(self, self.T > 0 and self.T + self.A > 0)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (x + self.A) / (self.T + self.A)

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return y * (self.T + self.A) - self.A

    def __str__(self) -> str:
        return "linear"


@dataclass(frozen=True)
class Log:
    """M decades up to T go from 0 to 1. Values that are not positive lie a decade below."""

    T: float = 1e4
    M: float = 4.0

    def __post_init__(self) -> None:
        _check(self, self.T > 0 and self.M > 0)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.log10(np.where(x <= 0, 10 ** (-self.M - 1), x / self.T)) / self.M + 1

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return self.T * 10 ** ((y - 1) * self.M)

    def __str__(self) -> str:
        return f"log, {self.M:.3g} decades"


@dataclass(frozen=True)
class _LinearThenLog:
    """What logicle and hyperlog share."""

    T: float = _USUAL_TOP
    W: float = _LEAST_W
    M: float = _USUAL_DECADES
    A: float = 0.0
    function: ClassVar[str]  # its name in FlowUtils

    def __post_init__(self) -> None:
        valid_W = 0 < self.W <= self.M / 2
        valid_A = -self.W <= self.A <= self.M - 2 * self.W
        _check(self, self.T > 0 and valid_W and valid_A)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self._from_flowutils(self.function, x)

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return self._from_flowutils(f"{self.function}_inverse", y)

    def _from_flowutils(self, function: str, values: np.ndarray) -> np.ndarray:
        """Apply one of FlowUtils' functions. Values that are not finite stay as they are."""
        from flowutils import transforms

        values = np.asarray(values, np.float64)
        result = values.copy()
        finite = np.isfinite(values)
        if finite.any():
            result[finite] = getattr(transforms, function)(
                values[finite], None, self.T, self.M, self.W, self.A
            )
        return result

    def __str__(self) -> str:
        return f"{self.function}, T = {self.T:.7g}, W = {self.W:.3g}, M = {self.M:.3g}"


@dataclass(frozen=True)
class Logicle(_LinearThenLog):
    """Linear over W decades about 0, and logarithmic over M decades up to T, which goes to 1."""

    function = "logicle"


@dataclass(frozen=True)
class Hyperlog(_LinearThenLog):
    """Bagwell's hyperlog, with the parameters T, W, M and A of `Logicle`."""

    function = "hyperlog"


@dataclass(frozen=True)
class Arcsinh:
    """An inverse hyperbolic sine in which T goes to 1, over M decades and A more below 0.

    `Arcsinh.of(5)` is arcsinh(x / 5).
    """

    T: float
    M: float
    A: float = 0.0

    def __post_init__(self) -> None:
        _check(self, self.T > 0 and 0 < self.M < _MOST_DECADES and self.M + self.A > 0)

    @classmethod
    def of(cls, cofactor: float) -> "Arcsinh":
        """The scale arcsinh(x / cofactor)."""
        return cls(cofactor * math.sinh(1), 1 / math.log(10))

    @property
    def cofactor(self) -> float:
        return self.T / math.sinh(self.M * math.log(10))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (np.arcsinh(x / self.cofactor) / math.log(10) + self.A) / (self.M + self.A)

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return self.cofactor * np.sinh((y * (self.M + self.A) - self.A) * math.log(10))

    def __str__(self) -> str:
        return f"arcsinh(x / {self.cofactor:.4g})"


Scale = Linear | Log | Logicle | Hyperlog | Arcsinh


def _check(scale: object, valid: bool) -> None:
    if not (valid and all(map(math.isfinite, vars(scale).values()))):
        raise ValueError(f"{scale!r} is not a valid scale; check its parameters")


def from_spelling(spelling: str, top: float, decades: float, values: np.ndarray) -> Scale:
    """The scale for "linear", "log", "logicle", "logicle:W" or "arcsinh:cofactor".

    `top` is the channel's largest possible value, and `decades` its log amplifier's, or 0.
    Parameters that are not spelled out are fitted to the `values`.
    """
    kind, _, parameter = spelling.lower().partition(":")
    try:
        number = float(parameter) if parameter else None
    except ValueError:
        kind = ""
    if kind == "arcsinh":
        return Arcsinh.of(_USUAL_COFACTOR if number is None else number)
    if kind == "linear" and number is None:
        return Linear()
    if kind == "log" and number is None:
        least_positive = values[values > 0].min(initial=top / 10)
        return Log(top, decades or math.log10(top / least_positive))
    if kind == "logicle":
        # Each tenfold of range beyond the usual needs one more decade.
        M = round(max(_USUAL_DECADES + math.log10(top / _USUAL_TOP), decades, _LEAST_DECADES), 2)
        return Logicle(top, _fitted_W(values, top, M) if number is None else number, M)
    raise ValueError(
        f"{spelling!r} is not a scale; use linear, log, logicle, logicle:W or arcsinh:COFACTOR"
    )


def _fitted_W(values: np.ndarray, top: float, M: float) -> float:
    """Parks, Roederer and Moore's rule: the linear part reaches most of the negative values."""
    negative = values[values < 0]
    if len(negative) < _LEAST_NEGATIVES:
        return _LEAST_W
    reach = -np.quantile(negative, _NEGATIVE_QUANTILE)
    W = round((M + math.log10(reach / top)) / 2, 2)
    return float(np.clip(W, _LEAST_W, M / 2))
