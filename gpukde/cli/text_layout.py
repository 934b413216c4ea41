"""Judge from a text file's first lines where its table starts, and how it is spelled."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gpukde.cli.text_cells import NUMBER, has_digits_cell, mostly_numbers
from gpukde.cli.text_header import FirstRows, Row

LINES_JUDGED = 400

_NUMBER_WITH_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
#: A number whose point or comma could be a thousands separator.
_POSSIBLY_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})?|0")
#: A first line that tells Excel the delimiter.
_EXCEL_HINT = re.compile(r'"?sep=."?\s*', re.I)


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


def judge(path: Path, lines: list[str], options: TextOptions) -> Layout:
    """The layout of the file that starts with these lines. If it is ambiguous, an error."""
    delimiter = _delimiter(lines, options.decimal_mark)
    rows = _split(lines, delimiter)
    with_numbers = [row.cells for row in rows if has_digits_cell(row.cells)]
    if not with_numbers:
        raise ValueError(
            f"{path} has no rows with numbers; fields must be separated by commas, semicolons or "
            "tabs"
        )
    width = Counter(map(len, with_numbers)).most_common(1)[0][0]
    columns = zip(*(cells for cells in with_numbers if len(cells) == width), strict=True)
    numeric = [k for k, cells in enumerate(columns) if mostly_numbers(cells)] or list(range(width))
    header = FirstRows(path, rows, delimiter, width, numeric).header(options.has_header)
    if not header.data:
        raise ValueError(f"{path} has no rows under its header")
    data = [row.cells for row in header.data if len(row.cells) == width]
    decimal_mark = options.decimal_mark or _decimal_mark(path, data, delimiter)
    return Layout(delimiter, decimal_mark, header.names, header.data[0].line, header.notes)


def _split(lines: list[str], delimiter: str) -> list[Row]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter)
    rows = []
    line = 0
    for cells in reader:
        if any(map(str.strip, cells)) and not _EXCEL_HINT.fullmatch(lines[line]):
            stripped = [cell.strip() for cell in cells]
            rows.append(Row(line, stripped, starts_with_quote=lines[line].startswith('"')))
        line = reader.line_num
    # If the file goes on, the last row may have been cut off within its quotes.
    return rows[:-1] if len(lines) == LINES_JUDGED else rows


def _delimiter(lines: list[str], decimal_mark: str | None) -> str:
    """The one that splits the most lines into several fields, among them a number."""
    # Rows with decimal commas split at commas too, so the other delimiters are preferred.
    candidates = ["\t", ";"] if decimal_mark == "," else ["\t", ";", ","]
    scores = {
        each: sum(len(row.cells) > 1 and has_digits_cell(row.cells) for row in _split(lines, each))
        for each in candidates
    }
    best = max(scores.values())
    if not best:  # The file has one column.
        return candidates[-1]
    return next(each for each in candidates if scores[each] >= best / 2)


def _decimal_mark(path: Path, data: list[list[str]], delimiter: str) -> str:
    numbers = [cell for row in data for cell in row if NUMBER.fullmatch(cell)]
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
