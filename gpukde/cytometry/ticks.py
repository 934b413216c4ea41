"""Mark an axis that is on a display scale with the original units."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukde.cytometry.scales import Linear, Log, Scale

#: From below any useful value to beyond a 32-bit range.
_POWERS_OF_TEN = 10.0 ** np.arange(-6, 10)
#: An axis whose ends are within this factor has too few powers of ten, and gets 2 and 5 as well.
_SHORT_AXIS = 150
#: So many labels fit side by side on a panel of the usual size.
_ROOM_FOR_LABELS = 16
#: A value comes back from a scale and its inverse right to about so many decimals.
_DECIMALS = 9


def set_ticks(axis: Any, scale: Scale, room: int = _ROOM_FOR_LABELS) -> None:
    """For a Matplotlib axis whose limits are already set, with `room` for so many labels."""
    if scale == Linear():
        return
    low, high = axis.get_view_interval()
    labels = major_labels(scale, low, high, room, "${sign}10^{{{exponent}}}$".format)
    axis.set_ticks(list(labels), list(labels.values()))

    # Minor ticks start a decade below the smallest labelled value. Any nearer 0 would merge.
    labelled = np.abs(scale.inverse(np.array(list(labels)))).round(_DECIMALS)
    smallest = labelled[labelled > 0].min(initial=np.inf)
    powers = _powers_of_ten(scale, low, high)
    if not isinstance(scale, Log):
        powers = powers[smallest / 10 <= powers]
    values = np.outer(powers, np.arange(2, 10)).ravel()
    _, positions = _placed(scale, np.concatenate([values, -values]))
    axis.set_ticks(positions[(positions > low) & (positions < high)], minor=True)


def _powers_of_ten(scale: Scale, low: float, high: float) -> np.ndarray:
    """Those that an axis may need. A table's logarithms can have any range."""
    if not isinstance(scale, Log):
        return _POWERS_OF_TEN
    first, last = np.log10(scale.inverse(np.array([low, high])))
    return 10.0 ** np.arange(np.floor(first), np.ceil(last) + 1)


def _placed(scale: Scale, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values that have a position on the scale, and those positions."""
    positions = scale(values)
    # A log scale has no position for 0 or below, so those do not come back from its inverse.
    come_back = np.isclose(scale.inverse(positions), values, atol=10.0**-_DECIMALS)
    return values[come_back], positions[come_back]


def major_labels(
    scale: Scale, low: float, high: float, room: int, spell_power: Callable[..., str]
) -> dict[float, str]:
    """Each label, by its position on the axis. `spell_power` takes a `sign` and an `exponent`."""
    least, most = scale.inverse(np.array([low, high]))
    is_short = 0 < most < _SHORT_AXIS * least
    descending = _powers_of_ten(scale, low, high)[::-1]
    # Near 0 the decades crowd together, so the values are tried in order of importance.
    between = [5 * descending, 2 * descending] if is_short else []
    if 0 < most < 10 * least:
        between += [digit * descending for digit in (3, 7, 4, 6, 8, 9, 1.5)]
    values = np.concatenate([[0], descending, *between, -descending])
    labels: dict[float, str] = {}
    for value, position in zip(*_placed(scale, values), strict=True):
        has_room = all(abs(position - other) > (high - low) / room for other in labels)
        if not (low <= position <= high and has_room):
            continue
        if is_short or not value:
            labels[position] = f"{value:g}"
        else:
            exponent = round(np.log10(abs(value)))
            labels[position] = spell_power(sign="-" if value < 0 else "", exponent=exponent)
    return labels
