"""Which raw values are off scale. $PnR cannot say alone: floats may pass it, or stop short."""

import math
from typing import NamedTuple

import numpy as np

from gpukde.cytometry.channels import Channel

#: A converter's ceiling may lie this share under $PnR, once the baseline has been subtracted.
_NEAR_RANGE = 0.1
#: A pile has at least so many events, and so many times as many as the values beneath it.
_PILE = 8
#: The distinct values beneath it that a pile is compared with.
_NEIGHBOURS = 8
#: A baseline that varies smears the pile over about this share of the ceiling.
_SMEAR = 0.002
#: The events in so many smears' widths beneath show how many to expect with no pile.
_WIDTHS_BENEATH = 20


class Limits(NamedTuple):
    """A channel's raw values that are off scale. They are infinite where there is no limit."""

    floor: float
    ceiling: tuple[float, float]  # the lowest and highest value that is at it

    @classmethod
    def of(cls, channel: Channel, raw: np.ndarray) -> "Limits":
        """From all the channel's raw values."""
        raw = raw[np.isfinite(raw)]
        floor = 0.0 if channel.is_integer else raw.min(initial=math.inf)
        has_floor = channel.is_integer or _is_pile(-raw, -floor)
        return cls(floor if has_floor else -math.inf, _ceiling(channel, raw))

    def are_reached(self, raw: np.ndarray) -> np.ndarray:
        low, high = self.ceiling
        return (raw <= self.floor) | ((raw >= low) & (raw <= high))


def _ceiling(channel: Channel, raw: np.ndarray) -> tuple[float, float]:
    top = raw.max(initial=-math.inf)
    if channel.span - 1 <= top <= channel.span:
        return channel.span - 1, top
    near_range = raw[(raw >= (1 - _NEAR_RANGE) * channel.span) & (raw <= channel.span)]
    if len(near_range) >= _PILE:
        # Events above a pile here are ordinary: an area may pass the ceiling of the pulse's height.
        values, copies = np.unique(near_range, return_counts=True)
        pile = values[copies.argmax()]
        if copies.max() >= _PILE and _is_pile(raw, pile):
            return pile, pile
        width = _SMEAR * top
        beneath = ((raw < top - width) & (raw >= top - width * (1 + _WIDTHS_BENEATH))).sum()
        is_heaped = (raw >= top - width).sum() >= _PILE * max(beneath / _WIDTHS_BENEATH, 1)
        if top <= channel.span and width > 1 and is_heaped:
            return top - width, top
    return (top, top) if _is_pile(raw, top) else (math.inf, math.inf)


def _is_pile(raw: np.ndarray, value: float) -> bool:
    """Whether far more events have this value than those just beneath it."""
    events = int((raw == value).sum())
    if events < _PILE:
        return False
    _, copies = np.unique(raw[raw < value], return_counts=True)
    # A channel with only a few values holds codes, and its highest is no ceiling.
    return len(copies) >= _NEIGHBOURS and events >= _PILE * copies[-_NEIGHBOURS:].mean()
