"""What a file says of one of its channels."""

import math
from typing import Literal, NamedTuple

import numpy as np

#: "log" is log-amplified. "text" is a table's column of text or of row labels.
Kind = Literal["linear", "log", "fluorescence", "mass", "time", "text"]

_DEFAULT_SCALES = {"log": "log", "fluorescence": "logicle", "mass": "arcsinh:5"}


class Channel(NamedTuple):
    """One column of a file. The defaults suit a table's column of plain numbers."""

    name: str  # the detector, $PnN
    marker: str = ""  # what it was stained for, $PnS
    kind: Kind = "linear"
    limits: tuple[float, float] = (-math.inf, math.inf)  # raw values at or beyond are off scale
    span: float = math.inf  # the range of the raw values, $PnR
    decades: float = 0.0  # of a log amplifier, from $PnE; 0 if there is none
    value_at_zero: float = 1.0  # what that amplifier stores as 0
    gain: float = 1.0  # of a linear amplifier, $PnG
    is_integer: bool = False

    @property
    def is_measurement(self) -> bool:
        """Whether it is analysed when no channels are named."""
        return self.kind not in ("time", "text")

    def scaled(self, raw: np.ndarray) -> np.ndarray:
        """Raw values with the amplifier undone."""
        if self.decades:
            return self.value_at_zero * 10 ** (raw * (self.decades / self.span))
        return raw if self.gain == 1 else raw / self.gain

    def default_scale(self, is_compensated: bool) -> str:
        """The spelling of the scale that it is shown on."""
        if self.kind == "log" and is_compensated:
            return "logicle"  # Compensation makes negative values, which a log scale cannot show.
        return _DEFAULT_SCALES.get(self.kind, "linear")
