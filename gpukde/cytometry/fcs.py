"""Read FCS 2.0, 3.0 and 3.1 files."""

import math
import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gpukde.cytometry import fcs_text
from gpukde.cytometry.channels import Channel
from gpukde.cytometry.fcs_text import HEADER_BYTES, Keywords
from gpukde.cytometry.sample import Sample, Transforms
from gpukde.cytometry.spillover import Spillover

_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
#: The widths that each $DATATYPE may have: integers, floats and doubles.
_ALLOWED_BITS = {"I": range(8, 65, 8), "F": [32], "D": [64]}
_TIME_NAMES = ("time", "hdr-t")
#: Channels that measure scatter or a pulse's shape, and not a stain.
_NOT_STAINED = re.compile(
    r"[FSV]SC|[FS]S\b|FS.?INT|SS.?INT|forward|side|.*(width|length|-W$)|center|offset|residual",
    re.I,
)
#: Mass cytometers name a channel by its isotope, as in Nd146Di or (Sm149)Dd.
_ISOTOPE = re.compile(r".*\d\)?D[id]$")
_MASS_CYTOMETER = re.compile("cytof|helios", re.I)
#: Integers with no more levels than this are already fit for display, on a linear axis.
_MOST_DISPLAY_LEVELS = 1024
#: Real amplifiers have about 4 to 7 decades, so a far larger $PnE is damage.
_MOST_DECADES = 20


def read_fcs(
    path: str | PathLike,
    *,
    compensation: Any = "file",
    transforms: Transforms = None,
    amplification: bool = True,
    allow_missing: bool = False,
) -> Sample:
    """Read a file of events.

    Parameters
    ----------
    path : path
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
    content = Path(path).read_bytes()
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
        raise ValueError(f"{path} is not a usable FCS file: {error}") from None
    event_bytes = np.frombuffer(content, np.uint8, n * sum(widths), start).reshape(n, sum(widths))
    channel_bytes = np.split(event_bytes, np.cumsum(widths)[:-1], axis=1)

    def column(k: int, events: np.ndarray | slice) -> np.ndarray:
        return _decode(channel_bytes[k], events, channels[k], byte_order)

    if compensation not in (None, "file") and not isinstance(compensation, Spillover):
        compensation = Spillover.read(compensation)
    notes = []
    if keywords.text("$NEXTDATA").strip("0"):
        notes.append(f"{path} holds more than one data set, and only the first was read.")
    return Sample(
        str(path),
        n,
        channels,
        column,
        keywords=dict(keywords),
        compensation=compensation,
        transforms=transforms,
        allow_missing=allow_missing,
        notes=tuple(notes),
    )


def _decode(
    stored: np.ndarray, events: np.ndarray | slice, channel: Channel, byte_order: str
) -> np.ndarray:
    """Some events' raw values as float64, from a channel's bytes of shape (n, width)."""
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
    datatype = keywords.required("$DATATYPE").upper()
    if datatype not in _ALLOWED_BITS:
        raise ValueError(f"$DATATYPE is {datatype!r}, and only I, F and D can be read")
    widths = []
    for k in range(1, int(keywords.number("$PAR")) + 1):
        bits = keywords.number(f"$P{k}B")
        if bits not in _ALLOWED_BITS[datatype]:
            raise ValueError(
                f"$P{k}B is {bits:g}, which is not a whole-byte width for $DATATYPE {datatype}"
            )
        widths.append(int(bits) // 8)
    if not widths:
        raise ValueError("$PAR is 0, so it has no channels")
    return widths


def _locate_events(content: bytes, keywords: Keywords, event_size: int) -> tuple[int, int]:
    """How many events there are, and the byte at which they start."""
    header_start, header_end = fcs_text.data_offsets(content)
    keyword_start = int(keywords.number("$BEGINDATA", default=0))
    keyword_end = int(keywords.number("$ENDDATA", default=0))
    if header_start and keyword_start and header_start != keyword_start:
        raise ValueError(
            f"its header puts the data at byte {header_start}, and $BEGINDATA at {keyword_start}"
        )
    # The header has no room for offsets from 1e8 up, and FCS 2.0 has no keywords for them.
    start = header_start or keyword_start
    end = keyword_end or header_end
    stated_size = end + 1 - start
    n = int(keywords.number("$TOT", default=stated_size // event_size))
    if n <= 0:
        raise ValueError("it has no events")
    size = n * event_size
    if start + size > len(content):
        raise ValueError(
            f"its {n:,} events would end at byte {start + size:,}, and it has only "
            f"{len(content):,}; it may be truncated"
        )
    # Many instruments give the end one byte too late.
    if start < HEADER_BYTES or stated_size not in (size, size + 1):
        raise ValueError(
            f"$TOT and $PnB need {size:,} bytes of data, but its offsets are {start:,} and {end:,}"
        )
    return n, start


def _describe_channel(keywords: Keywords, k: int, width: int, amplification: bool) -> Channel:
    """Channel k, counted from 1, as its $Pk keywords describe it."""
    name = keywords.text(f"$P{k}N") or f"P{k}"
    is_integer = keywords.text("$DATATYPE").upper() == "I"
    span = keywords.number(f"$P{k}R", default=0) or (256.0**width if is_integer else math.inf)
    channel = Channel(name, keywords.text(f"$P{k}S"), span=span, is_integer=is_integer)
    decades, value_at_zero = _log_amplifier(keywords, f"$P{k}E")

    if name.lower() in _TIME_NAMES:
        seconds_per_tick = keywords.number("$TIMESTEP", default=1) or 1
        return channel._replace(kind="time", gain=1 / seconds_per_tick if amplification else 1)

    channel = channel._replace(limits=(0 if is_integer else -math.inf, span - 1))
    if amplification:
        if decades and is_integer:  # Floats are stored after any log amplifier has been undone.
            return channel._replace(kind="log", decades=decades, value_at_zero=value_at_zero)
        channel = channel._replace(gain=keywords.number(f"$P{k}G", default=1) or 1)
    if _NOT_STAINED.match(name) or (is_integer and span <= _MOST_DISPLAY_LEVELS):
        return channel._replace(kind="linear")
    if _ISOTOPE.match(name) or _MASS_CYTOMETER.search(keywords.text("$CYT")):
        return channel._replace(
            kind="mass", limits=(-math.inf, math.inf)
        )  # Counts have no ceiling.
    return channel._replace(kind="fluorescence")


def _log_amplifier(keywords: Keywords, key: str) -> tuple[float, float]:
    """The two numbers of $PnE: the decades, 0 if it is linear, and the value of a raw 0."""
    fields = (keywords.text(key) or "0,0").split(",")
    decades = fcs_text.parse_number(fields[0], key)
    if decades > _MOST_DECADES:
        raise ValueError(f"{key} is {keywords[key]!r}, which is too many decades")
    value_at_zero = fcs_text.parse_number(fields[-1], key) if len(fields) > 1 else 0
    return decades, value_at_zero or 1  # Many files have "4,0" where they mean "4,1".
