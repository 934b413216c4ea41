"""What a file says of one of its channels."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

#: "log" is log-amplified. "text" is a column of text, row labels or classes.
Kind = Literal["linear", "log", "fluorescence", "mass", "time", "text"]

_DEFAULT_SCALES = {"log": "log", "fluorescence": "logicle", "mass": "arcsinh:5"}
#: Channels that measure scatter or a pulse's shape, and not a stain.
NOT_STAINED = re.compile(
    r"[FSV]SC|[FS]S\b|FS.?INT|SS.?INT|forward|side|.*(width|length|-W$)|center|offset|residual",
    re.I,
)
#: How FlowJo names a channel that it has compensated: Comp-FL1, FJComp-FL1 or <FL1>.
_COMPENSATED = re.compile(r"(?:FJ)?Comp-(.+)|<(.+)>", re.I)
#: Fewer pairs of neighbouring tied values than this may be chance, and show no step.
_LEAST_TIED_NEIGHBOURS = 8
#: On an even lattice, neighbours with so many copies each are never so many steps apart.
_HEAVY_TIES = 20
_MOST_STEPS = 2


class Channel(NamedTuple):
    """One column of a file. The defaults suit a table's column of plain numbers."""

    name: str  # the detector, $PnN
    marker: str = ""  # what it was stained for, $PnS
    kind: Kind = "linear"
    can_saturate: bool = False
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

    def rounding_step(self, raw: np.ndarray) -> float:
        """The spacing of these raw values, which floats too may have; 0 for none."""
        values, copies = np.unique(raw, return_counts=True)
        both_tied = (copies[1:] > 1) & (copies[:-1] > 1)
        gaps = np.diff(values)
        if both_tied.sum() >= _LEAST_TIED_NEIGHBOURS:
            # A low quantile, as some gaps span several steps.
            step = float(np.quantile(gaps[both_tied], 0.25))
            # Values that were transformed after rounding have no one step, and keep their ties.
            ties = np.minimum(copies[1:], copies[:-1])
            heaviest = ties.argmax()
            is_uneven = ties[heaviest] >= _HEAVY_TIES and gaps[heaviest] > _MOST_STEPS * step
            if self.is_integer or not is_uneven:
                return step
        return 1.0 if self.is_integer else 0.0

    def default_scale(self, is_compensated: bool) -> str:
        """The spelling of the scale that it is shown on."""
        if self.kind == "log" and is_compensated:
            return "logicle"  # Compensation makes negative values, which a log scale cannot show.
        return _DEFAULT_SCALES.get(self.kind, "linear")


def uncompensated_name(name: str) -> str | None:
    """FL1 for Comp-FL1; None if the name is not that of a compensated channel."""
    found = _COMPENSATED.fullmatch(name)
    return found[1] or found[2] if found else None


def numbered_repeats(names: Sequence[str]) -> list[str]:
    """The names, with a second FL1 as FL1#2, and so on."""
    earlier = [names[:k].count(name) for k, name in enumerate(names)]
    return [f"{name}#{n + 1}" if n else name for name, n in zip(names, earlier, strict=True)]
