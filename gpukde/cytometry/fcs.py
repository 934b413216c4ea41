"""Read FCS 2.0, 3.0, 3.1 and 3.2 files."""

import math
import re
import warnings
from functools import partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gpukde.cytometry import fcs_text
from gpukde.cytometry.channels import NOT_STAINED, Channel, Kind, numbered_repeats
from gpukde.cytometry.fcs_text import HEADER_BYTES, Keywords
from gpukde.cytometry.sample import Sample, Transforms
from gpukde.cytometry.spillover import Spillover

_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
#: The widths that each $DATATYPE may have: integers, floats and doubles.
_ALLOWED_BITS = {"I": range(8, 65, 8), "F": [32], "D": [64]}
#: FCS 3.2 may say in $PnTYPE what a channel measures. Otherwise its name has to tell.
_KINDS: dict[str, Kind] = {
    "time": "time",
    "forward scatter": "linear",
    "side scatter": "linear",
    "electronic volume": "linear",
    "raw fluorescence": "fluorescence",
    "unmixed fluorescence": "fluorescence",
    "mass": "mass",
    "index": "text",
    "classification": "text",
}
_TIME_NAMES = ("time", "hdr-t")
#: Mass cytometers name a channel by its isotope, as in Nd146Di or (Sm149)Dd.
_ISOTOPE = re.compile(r".*\d\)?D[id]$")
_MASS_CYTOMETER = re.compile("cytof|helios", re.I)
#: Integers with no more levels than this are already fit for display, on a linear axis.
_MOST_DISPLAY_LEVELS = 1024
#: Real amplifiers have about 4 to 7 decades, so a far larger $PnE is damage.
_MOST_DECADES = 20


class UnreadDataSets(UserWarning):
    """A file has several data sets, and none was chosen."""


def read_fcs(
    path: str | PathLike,
    *,
    dataset: int | None = None,
    compensation: Any = "file",
    transforms: Transforms = None,
    amplification: bool = True,
    allow_missing: bool = False,
) -> Sample:
    """Read a file of events.

    Parameters
    ----------
    path : path
    dataset : int, optional
        Which of several data sets, counted from 1. The default is the first, with a warning if
        there are more. `Sample.datasets` says how many.
    compensation : "file", None, Spillover or path
        The file's own matrix if it has one; none; or another, which a CSV file may hold.
    transforms : scale, or mapping of channel to scale, optional
        A scale such as ``Logicle(W=1)``, or "linear", "log", "logicle", "logicle:W" or
        "arcsinh:cofactor". By default scatter is linear, log-amplified channels are "log",
        mass channels "arcsinh:5", and the others "logicle" with W from the negative values.
    amplification : bool
        Apply $PnE and $PnG.
    allow_missing : bool
        Pass on values that are not finite, instead of raising.

    Returns
    -------
    Sample
    """
    sets = fcs_text.data_sets(Path(path).read_bytes())
    if dataset is not None and not 1 <= dataset <= len(sets):
        raise ValueError(f"{path} has {len(sets)} data set(s), counted from 1, so no {dataset}")
    content = sets[(dataset or 1) - 1]
    name = f"{path}#{dataset}" if dataset and len(sets) > 1 else str(path)
    try:
        keywords = fcs_text.read_keywords(content)
        widths = _channel_widths(keywords)
        n, start = _locate_events(content, keywords, sum(widths))
        channels = [
            _describe_channel(keywords, k + 1, width, amplification)
            for k, width in enumerate(widths)
        ]
        byte_order = _byte_order(keywords)
    except ValueError as error:
        raise ValueError(f"{name} is not a usable FCS file: {error}") from None
    event_bytes = np.frombuffer(content, np.uint8, n * sum(widths), start).reshape(n, sum(widths))
    channel_bytes = np.split(event_bytes, np.cumsum(widths)[:-1], axis=1)

    if compensation not in (None, "file") and not isinstance(compensation, Spillover):
        compensation = Spillover.read(compensation)
    notes = [f"{name}: {change}" for change in _rename_repeats(channels)]
    if len(sets) > 1 and dataset is None:
        notes.append(
            f"{path} holds {len(sets)} data sets, and only the first was read; choose one with "
            "--dataset, or in Python dataset="
        )
        warnings.warn(notes[-1], UnreadDataSets, stacklevel=2)
    if content is sets[-1] and keywords.text("$NEXTDATA").strip("0"):
        notes.append(f"{name}: $NEXTDATA points to another data set, which is not there")
    return Sample(
        name,
        n,
        channels,
        partial(_decode, channel_bytes, channels, byte_order),
        keywords=dict(keywords),
        compensation=compensation,
        transforms=transforms,
        allow_missing=allow_missing,
        notes=tuple(notes),
        datasets=len(sets),
    )


def _rename_repeats(channels: list[Channel]) -> list[str]:
    """Give each channel a name of its own, such as FL1#2 for a second FL1, and list the changes."""
    names = numbered_repeats([channel.name for channel in channels])
    changes = []
    for k, name in enumerate(names):
        if name != channels[k].name:
            changes.append(f"channel {k + 1} repeats the name {channels[k].name}, and is {name}")
            channels[k] = channels[k]._replace(name=name)
    return changes


def _decode(
    channel_bytes: list[np.ndarray],
    channels: list[Channel],
    byte_order: str,
    k: int,
    events: np.ndarray | slice,
) -> np.ndarray:
    """Some events' raw values in channel k, as float64. Each channel's bytes are (n, width)."""
    stored = channel_bytes[k]
    channel = channels[k]
    width = stored.shape[1]
    if not channel.is_integer:
        return stored.view(f"{byte_order}f{width}")[events, 0].astype(np.float64)
    if width in (1, 2, 4, 8):
        integers = stored.view(f"{byte_order}u{width}")[events, 0].astype(np.uint64)
    else:  # NumPy has no integer of this width.
        place_values = 256 ** np.arange(width, dtype=np.uint64)
        integers = stored[events] @ (place_values if byte_order == "<" else place_values[::-1])
    # Bits above those that the range needs may hold flags.
    bits = min((math.ceil(channel.span) - 1).bit_length(), 8 * width)
    return (integers & np.uint64((1 << bits) - 1)).astype(np.float64)


def _byte_order(keywords: Keywords) -> str:
    order = _BYTE_ORDERS.get(keywords.required("$BYTEORD").replace(" ", ""))
    if order is None:
        raise ValueError(f"$BYTEORD is {keywords['$BYTEORD']!r}, which is neither byte order")
    return order


def _channel_widths(keywords: Keywords) -> list[int]:
    """How many bytes each channel takes in an event."""
    mode = keywords.get("$MODE", "L").strip().upper()
    if mode != "L":
        raise ValueError(f"$MODE is {mode!r}: it holds histograms, not a list of events")
    widths = []
    for k in range(1, int(keywords.number("$PAR")) + 1):
        datatype = _datatype(keywords, k)
        if datatype not in _ALLOWED_BITS:
            raise ValueError(f"$DATATYPE is {datatype!r}, and only I, F and D can be read")
        bits = keywords.number(f"$P{k}B")
        if bits not in _ALLOWED_BITS[datatype]:
            raise ValueError(
                f"$P{k}B is {bits:g}, which is not a whole-byte width for $DATATYPE {datatype}"
            )
        widths.append(int(bits) // 8)
    if not widths:
        raise ValueError("$PAR is 0, so it has no channels")
    return widths


def _datatype(keywords: Keywords, k: int) -> str:
    """From FCS 3.2, a channel may have a type of its own."""
    return (keywords.text(f"$P{k}DATATYPE") or keywords.required("$DATATYPE")).upper()


def _locate_events(content: memoryview, keywords: Keywords, event_size: int) -> tuple[int, int]:
    """How many events there are, and the byte at which they start.

    The header and the keywords both give offsets. Either may be 0 or wrong, so those are taken
    that fit the events and the file.
    """
    header_start, header_end = fcs_text.data_offsets(content)
    starts = {header_start, int(keywords.number("$BEGINDATA", default=0))} - {0}
    ends = [end for end in (int(keywords.number("$ENDDATA", default=0)), header_end) if end]
    if not (starts and ends):
        raise ValueError("it has no events, or does not say where they are")
    for excess in 0, 1:  # Many instruments give the end one byte too late.
        count_by_start: dict[int, int] = {}
        for start, end in product(starts, ends):
            size = end + 1 - excess - start
            n = int(keywords.number("$TOT", default=size // event_size))
            if size == n * event_size > 0 and HEADER_BYTES <= start <= len(content) - size:
                count_by_start.setdefault(start, n)
        if len(count_by_start) > 1:
            raise ValueError(f"its header and $BEGINDATA disagree, and both fit: {sorted(starts)}")
        for start, n in count_by_start.items():
            return n, start

    start = min(starts)
    n = int(keywords.number("$TOT", default=(ends[0] + 1 - start) // event_size))
    if n <= 0:
        raise ValueError("it has no events")
    size = n * event_size
    if start + size > len(content):
        raise ValueError(
            f"its {n:,} events would end at byte {start + size:,}, and it has only "
            f"{len(content):,}; it may be truncated"
        )
    raise ValueError(
        f"$TOT and $PnB need {size:,} bytes of data, but its offsets are {start:,} and {ends[0]:,}"
    )


def _describe_channel(keywords: Keywords, k: int, width: int, amplification: bool) -> Channel:
    """Channel k, counted from 1, as its $Pk keywords describe it."""
    name = keywords.text(f"$P{k}N") or f"P{k}"
    is_integer = _datatype(keywords, k) == "I"
    span = 256.0**width if is_integer else math.inf
    try:
        span = keywords.number(f"$P{k}R", default=0) or span
    except ValueError:
        if is_integer:  # Floats can be decoded without a range.
            raise
    kind = _KINDS.get(keywords.text(f"$P{k}TYPE").lower().replace("_", " "))
    kind = kind or _kind_by_name(name, keywords.text("$CYT"))
    channel = Channel(name, keywords.text(f"$P{k}S"), kind, span=span, is_integer=is_integer)

    if kind == "time":
        seconds_per_tick = keywords.number("$TIMESTEP", default=1) or 1
        return channel._replace(gain=1 / seconds_per_tick if amplification else 1)
    if kind == "text":
        return channel
    if amplification:
        # Floats are stored after any log amplifier has been undone.
        decades, value_at_zero = _log_amplifier(keywords, f"$P{k}E") if is_integer else (0, 1)
        if decades:
            return channel._replace(
                kind="log", decades=decades, value_at_zero=value_at_zero, can_saturate=True
            )
        channel = channel._replace(gain=keywords.number(f"$P{k}G", default=1) or 1)
    if is_integer and span <= _MOST_DISPLAY_LEVELS:
        channel = channel._replace(kind="linear")
    return channel._replace(can_saturate=channel.kind != "mass")  # Counts have no ceiling.


def _kind_by_name(name: str, cytometer: str) -> Kind:
    if name.lower() in _TIME_NAMES:
        return "time"
    if NOT_STAINED.match(name):
        return "linear"
    return "mass" if _ISOTOPE.match(name) or _MASS_CYTOMETER.search(cytometer) else "fluorescence"


def _log_amplifier(keywords: Keywords, key: str) -> tuple[float, float]:
    """The two numbers of $PnE: the decades, 0 if it is linear, and the value of a raw 0."""
    fields = (keywords.text(key) or "0,0").split(",")
    decades = fcs_text.parse_number(fields[0], key)
    if decades > _MOST_DECADES:
        raise ValueError(f"{key} is {keywords[key]!r}, which is too many decades")
    value_at_zero = fcs_text.parse_number(fields[-1], key) if len(fields) > 1 else 0
    return decades, value_at_zero or 1  # Many files have "4,0" where they mean "4,1".
