"""What the cells of a text file look like."""

import re
from collections.abc import Sequence

#: The spellings of a missing value.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")

INTEGER = re.compile(r"[-+]?\d+")
#: With either decimal mark.
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
#: One number with any punctuation, such as (1.5), $3 or 1,200, but not several fields in one.
_PUNCTUATED_NUMBER = re.compile(r"[^\w;\t]*(\d[^\w;\t]*)+([eE][-+]?\d+)?")
#: A date, a time, a sum, or a range such as 25-34 or (0,10]. These are labels, and not quantities.
_DATE_OR_RANGE = re.compile(r".*\d ?[-+/:] ?\d.*|[(\[].*,.*\]|\[.*,.*\)")
#: What a calculation leaves in place of a number, such as inf or #DIV/0!.
_FAILED_CALCULATION = re.compile(r"[-+]?inf(inity)?|#[A-Z/0]+[!?]", re.I)
_STARTS_AS_NUMBER = re.compile(r"\W*\d")


def filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell not in MISSING]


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
