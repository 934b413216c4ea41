"""Read FCS 2.0, 3.0 and 3.1 files."""

import math
import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gpukde.cytometry.sample import Channel, Sample, Transforms
from gpukde.cytometry.spillover import Spillover

_VERSIONS = (b"FCS2.0", b"FCS3.0", b"FCS3.1")
_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
_NOT_STAINED = re.compile(
    r"[FSV]SC|[FS]S\b|FS.?INT|SS.?INT|forward|side|.*(width|length|-W$)|center|offset|residual",
    re.I,
)
_METAL = re.compile(r".*\d\)?D[id]$")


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
        keywords = _keywords(content)
        widths = _widths(keywords)
        n, start = _events(content, keywords, sum(widths))
        channels = [
            _channel(keywords, k + 1, width, amplification) for k, width in enumerate(widths)
        ]
        order = _BYTE_ORDERS.get(_required(keywords, "$BYTEORD").replace(" ", ""))
        if order is None:
            raise ValueError(f"$BYTEORD is {keywords['$BYTEORD']!r}, which is neither byte order")
    except ValueError as error:
        raise ValueError(f"{path} is not a usable FCS file: {error}") from None
    events = np.frombuffer(content, np.uint8, n * sum(widths), start).reshape(n, sum(widths))
    offsets = np.cumsum([0, *widths])

    def column(k: int, rows: np.ndarray | slice) -> np.ndarray:
        stored, width = events[:, offsets[k] : offsets[k + 1]], widths[k]
        if not channels[k].is_whole:
            return stored.view(f"{order}f{width}")[rows, 0].astype(np.float64)
        if width in (1, 2, 4, 8):
            whole = stored.view(f"{order}u{width}")[rows, 0].astype(np.uint64)
        else:
            places = (256 ** np.arange(width, dtype=np.uint64))[:: 1 if order == "<" else -1]
            whole = stored[rows] @ places
        # Bits above the range may hold flags.
        bits = min((math.ceil(channels[k].span) - 1).bit_length(), 8 * width)
        return (whole & np.uint64((1 << bits) - 1)).astype(np.float64)

    if (
        compensation is not None
        and compensation != "file"
        and not isinstance(compensation, Spillover)
    ):
        compensation = Spillover.read(compensation)
    more = keywords.get("$NEXTDATA", "").strip().strip("0")
    notes = (f"{path} holds more than one data set, and only the first was read.",) * bool(more)
    return Sample(
        str(path), n, channels, column, keywords, compensation, transforms, allow_missing, notes
    )


def _keywords(content: bytes) -> dict[str, str]:
    if content[:6] not in _VERSIONS:
        raise ValueError(f"it starts with {content[:6]!r}, not FCS2.0, FCS3.0 or FCS3.1")
    start, end = _in_header(content, 10), _in_header(content, 18)
    if not 58 <= start < end < len(content):
        raise ValueError(
            f"its text is said to run from byte {start} to {end}, and it has {len(content)} bytes; "
            "it may be truncated"
        )
    keywords = _pairs(content[start : end + 1])
    first, last = (int(_number(keywords, key, 0)) for key in ("$BEGINSTEXT", "$ENDSTEXT"))
    if (
        0 < first < last
        and first != start
        and content[first : first + 1] == content[start : start + 1]
    ):
        keywords = _pairs(content[first : last + 1]) | keywords
    return keywords


def _pairs(text: bytes) -> dict[str, str]:
    """In a value, a doubled delimiter stands for itself. After a key it is an empty value."""
    mark, d = text[:1], re.escape(text[:1])
    pair = re.compile(b"([^%b]++)%b((?:[^%b]++|%b%b)*+)(?:%b|\\Z)" % ((d,) * 6))
    keywords, at = {}, 1
    while found := pair.match(text, at):
        key, value = (
            part.replace(mark * 2, mark).decode(errors="replace") for part in found.groups()
        )
        keywords[key.strip().upper()], at = value, found.end()
    return keywords


def _in_header(content: bytes, at: int) -> int:
    field = content[at : at + 8].strip()
    if len(content) < 58 or not (field or b"0").isdigit():
        raise ValueError("its header is cut short or garbled")
    return int(field or 0)


def _required(keywords: dict[str, str], key: str) -> str:
    if not keywords.get(key, "").strip():
        raise ValueError(f"the keyword {key} is missing")
    return keywords[key].strip()


def _number(keywords: dict[str, str], key: str, default: float | None = None) -> float:
    if default is not None and not keywords.get(key, "").strip():
        return default
    return _parsed(_required(keywords, key), key)


def _parsed(text: str, key: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < 1e300:
        raise ValueError(f"{key} is {text!r}, and must be a number from 0 up")
    return number


def _widths(keywords: dict[str, str]) -> list[int]:
    """The bytes of each channel."""
    if (mode := keywords.get("$MODE", "L").strip().upper()) != "L":
        raise ValueError(f"$MODE is {mode!r}: it holds histograms, not a list of events")
    kind = _required(keywords, "$DATATYPE").upper()
    allowed = {"I": range(8, 65, 8), "F": [32], "D": [64]}.get(kind)
    if allowed is None:
        raise ValueError(f"$DATATYPE is {kind!r}, and only I, F and D can be read")
    widths = []
    for k in range(1, int(_number(keywords, "$PAR")) + 1):
        if (bits := _number(keywords, f"$P{k}B")) not in allowed:
            raise ValueError(
                f"$P{k}B is {bits:g}, which is not a whole-byte width for $DATATYPE {kind}"
            )
        widths.append(int(bits) // 8)
    if not widths:
        raise ValueError("$PAR is 0, so it has no channels")
    return widths


def _events(content: bytes, keywords: dict[str, str], size: int) -> tuple[int, int]:
    """How many events of this size there are, and the byte at which they start."""
    start, end = _in_header(content, 26), _in_header(content, 34)
    first, last = (int(_number(keywords, key, 0)) for key in ("$BEGINDATA", "$ENDDATA"))
    if start and first and start != first:
        raise ValueError(f"its header puts the data at byte {start}, and $BEGINDATA at {first}")
    start, end = start or first, last or end  # A header has no room for offsets from 1e8 up.
    n = int(_number(keywords, "$TOT", (end + 1 - start) // size))
    if n <= 0:
        raise ValueError("it has no events")
    if start + n * size > len(content):
        raise ValueError(
            f"its {n:,} events would end at byte {start + n * size:,}, and it has only "
            f"{len(content):,}; it may be truncated"
        )
    # Many instruments give the end one byte too late.
    if start < 58 or end + 1 - start - n * size not in (0, 1):
        raise ValueError(
            f"$TOT and $PnB need {n * size:,} bytes of data, but its offsets are {start:,} and "
            f"{end:,}"
        )
    return n, start


def _channel(keywords: dict[str, str], k: int, width: int, amplification: bool) -> Channel:
    name = keywords.get(f"$P{k}N", "").strip() or f"P{k}"
    marker, is_whole = (
        keywords.get(f"$P{k}S", "").strip(),
        keywords["$DATATYPE"].strip().upper() == "I",
    )
    span = _number(keywords, f"$P{k}R", 0) or (256.0**width if is_whole else math.inf)
    amplifier = (keywords.get(f"$P{k}E", "").strip() or "0,0").split(",")
    decades, start = _parsed(amplifier[0], f"$P{k}E"), _parsed(amplifier[-1], f"$P{k}E")
    if decades > 20:
        raise ValueError(f"$P{k}E is {keywords[f'$P{k}E']!r}, which is too many decades")
    # Floats are stored after any amplifier has been undone.
    decades *= is_whole and amplification
    gain = (_number(keywords, f"$P{k}G", 1) or 1) if amplification and not decades else 1
    limits = (0 if is_whole else -math.inf, span - 1)
    if name.lower() in ("time", "hdr-t"):
        step = _number(keywords, "$TIMESTEP", 1) or 1
        return Channel(
            name,
            marker,
            "time",
            span=span,
            gain=1 / step if amplification else 1,
            is_whole=is_whole,
        )
    if decades:
        kind = "log"
    elif _NOT_STAINED.match(name) or (is_whole and span <= 1024):
        kind = "linear"
    elif _METAL.match(name) or re.search("cytof|helios", keywords.get("$CYT", ""), re.I):
        kind, limits = "arcsinh:5", (-math.inf, math.inf)  # Counts have no ceiling.
    else:
        kind = "logicle"
    return Channel(
        name,
        marker,
        kind,
        limits,
        span,
        decades,
        (len(amplifier) > 1 and start) or 1,
        gain,
        is_whole,
    )
