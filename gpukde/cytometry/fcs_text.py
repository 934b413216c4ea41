"""The parts of an FCS file that describe its data: the fixed header, and the keywords."""

import math
import re

#: The header holds the version, and then the first and last byte of each segment.
HEADER_BYTES = 58
_VERSIONS = (b"FCS2.0", b"FCS3.0", b"FCS3.1", b"FCS3.2")
#: A version and four offsets, which neither a table nor events could hold by chance.
HEADER = re.compile(rb"FCS\d\.\d    [ \d]{32}")
_TEXT_OFFSETS_AT = 10
_DATA_OFFSETS_AT = 26
_OFFSET_DIGITS = 8
#: A larger number in a keyword is damage, and would overflow in arithmetic.
_LARGEST_NUMBER = 1e300


class Keywords(dict[str, str]):
    """The text segment, with keys in upper case. A blank value counts as a missing one."""

    def text(self, key: str) -> str:
        """The value, or "" if it is missing."""
        return self.get(key, "").strip()

    def required(self, key: str) -> str:
        if not self.text(key):
            raise ValueError(f"the keyword {key} is missing")
        return self.text(key)

    def number(self, key: str, default: float | None = None) -> float:
        """With no `default`, the keyword is required."""
        if default is not None and self.text(key) in ("", "NA"):  # R writes NA for no value.
            return default
        return parse_number(self.required(key), key)


def parse_number(text: str, key: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < _LARGEST_NUMBER:
        raise ValueError(f"{key} is {text!r}, and must be a number from 0 up")
    return number


def data_sets(content: bytes) -> list[memoryview]:
    """From the start of each data set to the file's end, as its offsets count from its start.

    They may be linked by $NEXTDATA, or only follow one another.
    """
    sets = [memoryview(content)]
    while True:
        rest = sets[-1]
        try:
            keywords = read_keywords(rest)
            link = int(keywords.number("$NEXTDATA", default=0))
            ends = [data_offsets(rest)[1], int(keywords.number("$ENDDATA", default=0))]
        except ValueError:  # The fault is reported if this data set is the one chosen.
            return sets
        end = min((end for end in ends if HEADER_BYTES < end <= len(rest)), default=HEADER_BYTES)
        following = HEADER.match(rest, link) if 0 < link < len(rest) else None
        following = following or HEADER.search(rest, end)
        if not following:
            return sets
        sets.append(rest[following.start() :])


def read_keywords(content: memoryview) -> Keywords:
    """From a data set's bytes. Those of a supplemental text segment are included."""
    if (version := bytes(content[:6])) not in _VERSIONS:
        raise ValueError(f"it starts with {version!r}, not FCS2.0, FCS3.0, FCS3.1 or FCS3.2")
    start, end = _offsets(content, _TEXT_OFFSETS_AT)
    if not HEADER_BYTES <= start < end < len(content):
        raise ValueError(
            f"its text is said to run from byte {start} to {end}, and it has {len(content)} bytes; "
            "it may be truncated"
        )
    primary = bytes(content[start : end + 1])
    keywords = _parse_segment(primary)

    extra_start = int(keywords.number("$BEGINSTEXT", default=0))
    extra_end = int(keywords.number("$ENDSTEXT", default=0))
    if 0 < extra_start < extra_end and extra_start != start:
        extra = bytes(content[extra_start : extra_end + 1])
        if extra[:1] == primary[:1]:  # Without the same delimiter, it is not a text segment.
            return Keywords(_parse_segment(extra) | keywords)
    return keywords


def data_offsets(content: memoryview) -> tuple[int, int]:
    """The first and last byte of the events according to the header, or zeros."""
    return _offsets(content, _DATA_OFFSETS_AT)


def _offsets(content: memoryview, at: int) -> tuple[int, int]:
    middle = at + _OFFSET_DIGITS
    first = bytes(content[at:middle]).strip() or b"0"
    last = bytes(content[middle : middle + _OFFSET_DIGITS]).strip() or b"0"
    if len(content) < HEADER_BYTES or not (first.isdigit() and last.isdigit()):
        raise ValueError("its header is cut short or garbled")
    return int(first), int(last)


def _parse_segment(segment: bytes) -> Keywords:
    """A segment is /key/value/key/value/, where its first byte is the delimiter.

    Within a value, a doubled delimiter stands for itself. Straight after a key, it marks an
    empty value, which the standard forbids but instruments write.
    """
    delimiter = segment[:1]
    key_and_value = re.compile(
        b"([^/]++)/((?:[^/]++|//)*+)(?:/|\\Z)".replace(b"/", re.escape(delimiter))
    )
    keywords = Keywords()
    position = 1
    while found := key_and_value.match(segment, position):
        key, value = (_as_text(part.replace(2 * delimiter, delimiter)) for part in found.groups())
        keywords[key.strip().upper()] = value
        position = found.end()
    return keywords


def _as_text(stored: bytes) -> str:
    """UTF-8, as the standard asks, or else Windows' form of Latin-1, as older instruments write."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored.decode("cp1252", errors="replace")
