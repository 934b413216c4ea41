"""Display scales. Each is one of Gating-ML's transformations, with its parameters."""

import math
from dataclasses import dataclass

import numpy as np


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
class Logicle:
    """Linear over W decades about 0, and logarithmic over M decades up to T, which goes to 1."""

    T: float = 262144.0
    W: float = 0.5
    M: float = 4.5
    A: float = 0.0

    def __post_init__(self) -> None:
        _check(
            self,
            self.T > 0 and 0 < self.W <= self.M / 2 and -self.W <= self.A <= self.M - 2 * self.W,
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self._through("logicle", x)

    def inverse(self, y: np.ndarray) -> np.ndarray:
        return self._through("logicle_inverse", y)

    def _through(self, function: str, values: np.ndarray) -> np.ndarray:
        from flowutils import transforms

        values = np.asarray(values, np.float64)
        result, finite = values.copy(), np.isfinite(values)
        if finite.any():
            result[finite] = getattr(transforms, function)(
                values[finite], None, self.T, self.M, self.W, self.A
            )
        return result

    def __str__(self) -> str:
        return f"logicle, T = {self.T:.7g}, W = {self.W:.3g}, M = {self.M:.3g}"


@dataclass(frozen=True)
class Arcsinh:
    """Gating-ML's form of it. `Arcsinh.of(5)` is arcsinh(x / 5)."""

    T: float
    M: float
    A: float = 0.0

    def __post_init__(self) -> None:
        _check(self, self.T > 0 and 0 < self.M < 300 and self.M + self.A > 0)

    @classmethod
    def of(cls, cofactor: float) -> "Arcsinh":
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


Scale = Linear | Log | Logicle | Arcsinh


def _check(scale: Scale, valid: bool) -> None:
    if not (valid and all(map(math.isfinite, vars(scale).values()))):
        raise ValueError(f"{scale!r} is not a valid scale; check its parameters")


def named(spelling: str, top: float, decades: float, values: np.ndarray) -> Scale:
    """The scale for "linear", "log", "logicle", "logicle:W" or "arcsinh:cofactor".

    `top` is the channel's largest possible value, and `decades` its log amplifier's, or 0.
    """
    kind, _, parameter = spelling.lower().partition(":")
    try:
        number = float(parameter) if parameter else None
    except ValueError:
        kind = ""
    if kind == "arcsinh":
        return Arcsinh.of(5.0 if number is None else number)
    if kind == "linear" and number is None:
        return Linear()
    if kind == "log" and number is None:
        return Log(top, decades or math.log10(top / values[values > 0].min(initial=top / 10)))
    if kind != "logicle":
        raise ValueError(
            f"{spelling!r} is not a scale; use linear, log, logicle, logicle:W or arcsinh:COFACTOR"
        )
    # 4.5 decades suit 18 bits, and a longer range needs as many more.
    M, negative = round(max(4.5 + math.log10(top / 2**18), decades, 2), 2), values[values < 0]
    if number is None and len(negative) >= 10:
        # Parks, Roederer and Moore's rule. Below 0.5 it would split a negative population at 0.
        number = float(
            np.clip(round((M + math.log10(-np.quantile(negative, 0.05) / top)) / 2, 2), 0.5, M / 2)
        )
    return Logicle(top, 0.5 if number is None else number, M)
