"""Numbers as people and spreadsheets spell them: which cells are numbers, and their values."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, filterfalse, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: The spellings of a missing value.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")

INTEGER = re.compile(r"[-+]?\d+")
#: With either decimal mark.
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
#: One number with any punctuation, such as (1.5), $3 or 1,200, but not several fields in one.
_PUNCTUATED_NUMBER = re.compile(r"[^\w;\t]*(\d[^\w;\t]*)+([eE][-+]?\d+)?")
#: A date, a time, a sum, or a range such as 25-34 or (0,10]. These are labels, and not quantities.
_DATE_OR_RANGE = re.compile(
    r".*\d ?[-+/:] ?\d.*|\d{1,4}\. ?\d\d?\. ?\d{2,4}\.?|[(\[].*,.*\]|\[.*,.*\)"
)
#: What a calculation leaves in place of a number, such as inf or #DIV/0!.
_FAILED_CALCULATION = re.compile(r"[-+]?inf(inity)?|#[A-Z/0]+[!?]", re.I)
_STARTS_AS_NUMBER = re.compile(r"\W*\d")

_MINUS_SIGN = "\N{MINUS SIGN}"
_CURRENCY = re.compile("[$€£¥₹]")
#: What may part thousands whichever the decimal mark: spaces of three widths, and apostrophes.
_ALWAYS_GROUPING = " \u00a0\u202f'\u2019"
#: East Asian keyboards type digits and their punctuation in this block.
_FULL_WIDTH = "^[\uff01-\uff5e]+$"
#: Its point or comma may be the decimal mark, or may part thousands.
_TWO_WAYS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
#: So many cells settle a decimal mark. One that has the other mark is an error when it is used.
_MOST_VOTES = 2000
#: What Arrow reads as a number.
_PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$"


def filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell not in MISSING]


def is_number(cell: str) -> bool:
    """Whether it is one in any notation."""
    cell = _bare(cell)
    return Notation(".").can_spell(cell) or Notation(",").can_spell(cell)


def _bare(cell: str) -> str:
    return _CURRENCY.sub("", cell).strip().replace(_MINUS_SIGN, "-")


def has_digits_cell(cells: Sequence[str]) -> bool:
    """Whether any cell is only digits and punctuation, as in most rows of data and few titles."""
    return any(map(_PUNCTUATED_NUMBER.fullmatch, cells))


def stands_for_number(cell: str) -> bool:
    """True also for numbers that cannot be read, which must be reported and not passed over."""
    if _PUNCTUATED_NUMBER.fullmatch(cell):
        return not _DATE_OR_RANGE.fullmatch(cell)
    return bool(_FAILED_CALCULATION.fullmatch(cell))


def may_be_mistyped_number(cell: str) -> bool:
    """As 5o is. So are many column names, such as 1st, so this is weak evidence."""
    return bool(_STARTS_AS_NUMBER.match(cell)) or stands_for_number(cell)


def mostly_numbers(cells: Sequence[str]) -> bool:
    values = filled(cells)
    return sum(map(stands_for_number, values)) > len(values) / 2


def first_filled(column: pa.ChunkedArray, count: int, containing: str = "") -> list[str]:
    """The first cells that are not missing, and that contain one of these characters, if any."""
    found: list[str] = []
    # The first few cells are usually enough, and a chunk may be long.
    for chunk in chain(column[:count].chunks, column[count:].chunks):
        if containing:
            chunk = chunk.filter(pc.match_substring_regex(chunk, f"[{containing}]"))
        found += _trimmed(chunk).drop_null()[: count - len(found)].to_pylist()
        if len(found) == count:
            break
    return found


def _trimmed(cells: pa.Array) -> pa.Array:
    """Without spaces around them, and null where they are missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


class NotANumber(ValueError):
    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


class Notation(NamedTuple):
    """How a file spells its numbers."""

    decimal_mark: str = "."
    is_certain: bool = False  # If not, a number that can be read two ways is refused.
    currency: str = ""

    @classmethod
    def settled(
        cls, given_mark: str | None, cells: Sequence[str], usual_mark: str
    ) -> tuple["Notation", tuple[str, ...]]:
        """The notation that the user gave, or that these cells with a point or a comma show.

        `usual_mark` is that of this kind of file. A note comes too if a cell is read as thousands,
        where the cell alone would leave doubt.
        """
        if given_mark:
            return cls(given_mark, is_certain=True), ()
        notation = cls._judged(cells, usual_mark)
        other_mark = notation.other_mark
        for cell in cells if notation.is_certain else ():
            if other_mark in cell and _TWO_WAYS.fullmatch(cell):
                value = cell.replace(other_mark, "")
                note = f"numbers such as {cell} are read as {value}; --decimal changes that"
                return notation, (note,)
        return notation, ()

    @classmethod
    def _judged(cls, cells: Sequence[str], usual_mark: str) -> "Notation":
        clear = list(islice(filterfalse(_TWO_WAYS.fullmatch, map(_bare, cells)), _MOST_VOTES))
        votes = {mark: sum(map(cls(mark).can_spell, clear)) for mark in ".,"}
        if votes["."] != votes[","]:
            return cls(max(votes, key=votes.__getitem__), is_certain=True)
        # Of 1.234 and 5,678 in one file, the usual mark is the decimal one.
        return cls(usual_mark, is_certain=any(usual_mark in cell for cell in cells))

    @property
    def other_mark(self) -> str:
        return "," if self.decimal_mark == "." else "."

    @property
    def _grouping(self) -> str:
        return f"[{self.other_mark}{_ALWAYS_GROUPING}]"

    @property
    def _grouped(self) -> str:
        """The pattern of a number with its thousands parted, as in 1,234.5 or India's 1,23,456."""
        gap = self._grouping
        groups = rf"(({gap}\d{{3}})*|({gap}\d\d)+){gap}\d{{3}}"
        return rf"^[-+]?[1-9]\d{{0,2}}{groups}([{self.decimal_mark}]\d*)?$"

    def can_spell(self, cell: str) -> bool:
        is_ungrouped = NUMBER.fullmatch(cell) and self.other_mark not in cell
        return bool(is_ungrouped or re.match(self._grouped, cell))

    def with_currency_of(self, column: pa.ChunkedArray) -> "Notation":
        """A column may have one currency: that of its first cell."""
        sign = _CURRENCY.search("".join(first_filled(column, 1)))
        return self._replace(currency=sign[0] if sign else "")

    def read_plain(self, cells: pa.Array) -> np.ndarray | None:
        """As `read`, or None unless each cell is empty or is a bare number, as in most files."""
        try:
            return _as_floats(self._with_point(cells))
        except pa.ArrowInvalid:
            return None

    def read(self, cells: pa.Array) -> np.ndarray:
        """The values in float64, with NaN for missing ones. Raises `NotANumber`."""
        tidy = _trimmed(cells)
        with suppress(pa.ArrowInvalid):
            return _as_floats(self._with_point(tidy))

        is_full_width = pc.match_substring_regex(tidy, _FULL_WIDTH)
        tidy = pc.if_else(is_full_width, pc.utf8_normalize(tidy, "NFKC"), tidy)
        tidy = pc.replace_substring(tidy, _MINUS_SIGN, "-")
        if self.currency:
            tidy = pc.replace_substring(tidy, self.currency, "", max_replacements=1)
            tidy = pc.utf8_trim_whitespace(tidy)
        is_grouped = pc.match_substring_regex(tidy, self._grouped)
        if not self.is_certain:
            is_unclear = pc.match_substring_regex(tidy, f"^{_TWO_WAYS.pattern}$")
            is_grouped = pc.and_not(is_grouped, is_unclear)
        tidy = pc.if_else(is_grouped, pc.replace_substring_regex(tidy, self._grouping, ""), tidy)
        plain = self._with_point(tidy)
        row = pc.index(pc.match_substring_regex(plain, _PLAIN), False).as_py()
        if row >= 0:
            raise NotANumber(
                row, f"{cells[row].as_py().strip()!r} {self._fault(tidy[row].as_py())}"
            )
        return _as_floats(plain)

    def _with_point(self, cells: pa.Array) -> pa.Array:
        if self.decimal_mark == ".":
            return cells
        # A point that is left is no decimal mark, so it becomes something that no number holds.
        return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")

    def _fault(self, cell: str) -> str:
        if _TWO_WAYS.fullmatch(cell):
            return "can be read two ways; add --decimal point or --decimal comma"
        if NUMBER.fullmatch(cell) and self.other_mark in cell:
            return f"has another decimal mark than {self.decimal_mark!r}; see --decimal"
        if cell.endswith((")", "-")):
            return "is not a number, and may or may not be negative; write it plainly, as -1.5"
        if cell.endswith("%"):
            return "is not a number, and may stand for a share or for a percentage; remove the %"
        if _DATE_OR_RANGE.fullmatch(cell):
            return "is not a number; give a date, a time or a range as one, such as a count of days"
        return "is not a number; correct it, or choose columns with -c"


def _as_floats(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
