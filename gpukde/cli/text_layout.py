"""Judge from a text file's first lines where its table starts, and how it is spelled."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

LINES_JUDGED = 400
#: The spellings of a missing value.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")

_INTEGER = re.compile(r"[-+]?\d+")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_NUMBER_WITH_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
#: One number with any punctuation, such as (1.5), $3 or 1,200, but not several fields in one.
_PUNCTUATED_NUMBER = re.compile(r"[^\w;\t]*(\d[^\w;\t]*)+([eE][-+]?\d+)?")
#: A date, a time, or a range such as 25-34 or (0,10]. These are labels, and not quantities.
_DATE_OR_RANGE = re.compile(r".*\d ?[-/:] ?\d.*|[(\[].*,.*\]|\[.*,.*\)")
#: What a number turns into by a slip or a spreadsheet's error, such as 5o, inf or #DIV/0!.
_SPOILED_NUMBER = re.compile(r"\W*\d.*|[-+]?inf(inity)?|#[A-Z/0]+[!?]", re.I)
#: A number whose point or comma could be a thousands separator.
_POSSIBLY_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})?|0")

#: Of values with decimals, at most this share are whole numbers: one in ten, at one decimal.
_SHARE_WHOLE = 0.1
#: A first row of data that would look as odd as this, or less often, may be a header.
_TOO_ODD = 1e-3


class TextOptions(NamedTuple):
    """What the user has said about a text file. None leaves it to be judged."""

    decimal_mark: str | None = None
    has_header: bool | None = None


class Layout(NamedTuple):
    delimiter: str
    decimal_mark: str
    names: list[str]
    lines_before_data: int
    notes: tuple[str, ...]


class _Row(NamedTuple):
    line: int  # on which it starts, from 0
    cells: list[str]


def judge(path: Path, lines: list[str], options: TextOptions) -> Layout:
    """The layout of the file that starts with these lines. If it is ambiguous, an error."""
    delimiter = _delimiter(lines, options.decimal_mark)
    rows = _split(lines, delimiter)
    with_numbers = [row.cells for row in rows if _has_number(row.cells)]
    if not with_numbers:
        raise ValueError(
            f"{path} has no rows with numbers; fields must be separated by commas, semicolons or "
            "tabs"
        )
    width = Counter(map(len, with_numbers)).most_common(1)[0][0]
    columns = zip(*(cells for cells in with_numbers if len(cells) == width), strict=True)
    numeric = [k for k, cells in enumerate(columns) if mostly_numbers(cells)] or list(range(width))

    start = 0 if options.has_header is False else _first_row_of_numbers(rows, width, numeric)
    notes = []
    if options.has_header and not (start and _is_about_as_wide(rows[start - 1], width)):
        start += 1
    elif options.has_header is None and not start and _is_numbered_header(path, rows, numeric):
        start = 1
        notes.append(
            f"the first row, {_shown(rows[0])}, is read as column names; if it is a point, add "
            "--header no"
        )
    if start == len(rows):
        raise ValueError(f"{path} has no rows under its header")
    data = [row.cells for row in rows[start:] if len(row.cells) == width]

    if not start:
        names = [str(k + 1) for k in range(width)]
    elif _omits_row_names(lines, rows[start - 1], rows[start], width):
        names = ["", *rows[start - 1].cells]
    else:
        _check_header(path, rows[:start], width, numeric, delimiter)
        names = rows[start - 1].cells
    decimal_mark = options.decimal_mark or _decimal_mark(path, data, delimiter)
    return Layout(delimiter, decimal_mark, names, rows[start].line, tuple(notes))


def mostly_numbers(cells: Sequence[str]) -> bool:
    """True also for numbers that are mistyped or oddly spelled, which must not be passed over."""
    filled = _filled(cells)
    numbers = [
        cell
        for cell in filled
        if _PUNCTUATED_NUMBER.fullmatch(cell) and not _DATE_OR_RANGE.fullmatch(cell)
    ]
    return len(numbers) > len(filled) / 2


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell not in MISSING]


def _has_number(cells: Sequence[str]) -> bool:
    return any(map(_PUNCTUATED_NUMBER.fullmatch, cells))


def _split(lines: list[str], delimiter: str) -> list[_Row]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows = []
    line = 0
    for cells in reader:
        if any(map(str.strip, cells)):
            rows.append(_Row(line, [cell.strip() for cell in cells]))
        line = reader.line_num
    # If the file goes on, the last row may have been cut off within its quotes.
    return rows[:-1] if len(lines) == LINES_JUDGED else rows


def _delimiter(lines: list[str], decimal_mark: str | None) -> str:
    """The one that splits the most lines into several fields, among them a number."""
    # Rows with decimal commas split at commas too, so the other delimiters are preferred.
    candidates = ["\t", ";"] if decimal_mark == "," else ["\t", ";", ","]
    scores = {
        each: sum(len(row.cells) > 1 and _has_number(row.cells) for row in _split(lines, each))
        for each in candidates
    }
    best = max(scores.values())
    if not best:  # The file has one column.
        return candidates[-1]
    return next(each for each in candidates if scores[each] >= best / 2)


def _first_row_of_numbers(rows: list[_Row], width: int, numeric: list[int]) -> int:
    """The position of the first row that has numbers in most of the `numeric` columns."""
    under_header = False
    for position, row in enumerate(rows):
        cells = _filled([row.cells[k] for k in numeric]) if len(row.cells) == width else []
        if sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells) / 2:
            return position
        # A row under a header is data even if its numbers are spoiled, which is then an error,
        # or are all missing.
        is_spoiled = any(map(_SPOILED_NUMBER.fullmatch, cells))
        if under_header and (is_spoiled or (len(row.cells) == width and not cells)):
            return position
        under_header = len(cells) >= len(numeric) - _blank_corner(row) and bool(cells)
    return len(rows) - 1


def _blank_corner(row: _Row) -> int:
    """How many empty cells a row starts with, as a header does above row labels."""
    return next(k for k, cell in enumerate(row.cells) if cell)


def _is_numbered_header(path: Path, rows: list[_Row], numeric: list[int]) -> bool:
    """Whether a first row of numbers names the columns, as pandas' default 0,1,2 does.

    Any two of three signs make it a header. One alone may be chance, so the user is asked.
    """
    top = rows[0].cells
    below = [row.cells for row in rows[1:] if len(row.cells) == len(top)]
    numbers = {k: cell for k, cell in enumerate(top) if _NUMBER.fullmatch(cell)}
    are_names = all(map(_INTEGER.fullmatch, numbers.values()))
    are_distinct = len(set(numbers.values())) == len(numbers)
    if not (below and numbers and are_names and are_distinct):
        return False
    columns = [_filled(column) for column in zip(*below, strict=True)]

    counts_from_zero = list(numbers.values()) == [str(k) for k in range(len(numbers))]
    # pandas writes even a whole float with a decimal point, so a bare integer is out of place.
    unlike_below = [
        k for k in numbers if columns[k] and not any(map(_INTEGER.fullmatch, columns[k]))
    ]
    word_over_numbers = any(k not in numbers and top[k] not in MISSING for k in numeric)
    blank_over_labels = top[0] == "" and len(set(columns[0])) == len(below)
    heads_labels = word_over_numbers or blank_over_labels
    if counts_from_zero + bool(unlike_below) + heads_labels >= 2:
        return True

    chance = 1.0
    for k in unlike_below:
        chance *= _SHARE_WHOLE * (1 - _SHARE_WHOLE) ** len(columns[k])
    if counts_from_zero:
        why = "pandas numbers columns from 0 in this way"
    elif blank_over_labels:
        why = "it starts with an empty field, as a header does above row labels"
    elif word_over_numbers:
        why = "it has text above a column of numbers"
    elif chance < _TOO_ODD:
        why = "it has whole numbers where no other row has"
    else:
        return False
    raise ValueError(
        f"{path}, line {rows[0].line + 1}: {_shown(rows[0])} may be a point or the columns' "
        f"names, as {why}; add --header no if it is a point, or --header yes"
    )


def _shown(row: _Row) -> str:
    most_cells = 6
    return repr(",".join(row.cells[:most_cells]) + (",..." if row.cells[most_cells:] else ""))


def _is_about_as_wide(row: _Row, width: int) -> bool:
    """Whether a row could be the header, and not only a title. R may leave out one name."""
    return len(row.cells) == width or len(row.cells) == width - 1 > 1


def _omits_row_names(lines: list[str], header: _Row, first: _Row, width: int) -> bool:
    """R's write.table starts each row with its quoted name, and has no heading for those."""
    both_quoted = lines[header.line].startswith('"') and lines[first.line].startswith('"')
    return both_quoted and len(header.cells) == width - 1


def _check_header(
    path: Path, above_data: list[_Row], width: int, numeric: list[int], delimiter: str
) -> None:
    """The last row above the data must name every column, and be the only row that does."""
    *titles, header = above_data
    if len(header.cells) != width:
        hint = "; if the commas are decimal marks, add --decimal comma" if delimiter == "," else ""
        raise ValueError(
            f"{path}, line {header.line + 1}: the header has {len(header.cells)} field(s), and "
            f"the rows have {width}{hint}"
        )
    if titles and len(numeric) > 1:
        title = titles[-1]
        if len(title.cells) == width and all(title.cells[k] for k in numeric):
            raise ValueError(
                f"{path}, lines {title.line + 1} and {header.line + 1} both look like a header; "
                "keep only one"
            )


def _decimal_mark(path: Path, data: list[list[str]], delimiter: str) -> str:
    numbers = [cell for row in data for cell in row if _NUMBER.fullmatch(cell)]
    with_comma = [cell for cell in numbers if "," in cell]
    with_point = [cell for cell in numbers if "." in cell]
    # Files with semicolons usually have decimal commas, and other files decimal points. The
    # unusual mark may separate thousands, unless its numbers or the usual mark show otherwise.
    usual, unusual = (with_comma, with_point) if delimiter == ";" else (with_point, with_comma)
    if unusual and all(map(_POSSIBLY_GROUPED.fullmatch, unusual)):
        if usual:
            return "," if delimiter == ";" else "."
        raise ValueError(
            f"{path} has numbers such as {unusual[0]}, which can be read two ways; add --decimal "
            "point or --decimal comma"
        )
    decimal_commas = sum(bool(_NUMBER_WITH_COMMA.fullmatch(cell)) for cell in with_comma)
    return "," if decimal_commas > len(with_point) else "."
