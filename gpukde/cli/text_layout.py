"""Judge from a text file's first lines what parts its fields, and where its table starts."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from gpukde.cli.numerals import NUMBER, has_digits_cell, mostly_numbers
from gpukde.cli.table_options import TableOptions
from gpukde.cli.text_header import FirstRows, Header, Row

LINES_JUDGED = 400
#: If those lines are longer than this in all, the table is wide, and fewer of them tell as much.
_CHARACTERS_JUDGED = 500_000
_LONG_LINES_JUDGED = 50

#: A first line that tells Excel the delimiter.
_EXCEL_HINT = re.compile(r'"?sep=."?\s*', re.I)
#: One number with spaces between its thousands, or several numbers.
_SPACED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}( \d{3})*([.,]\d+)?")


class Layout(NamedTuple):
    delimiter: str
    header: Header


def judge(source: str, lines: list[str], options: TableOptions) -> Layout:
    """The layout of the file that starts with these lines. If it is ambiguous, an error."""
    is_whole = len(lines) < LINES_JUDGED
    if sum(map(len, lines)) > _CHARACTERS_JUDGED and len(lines) > _LONG_LINES_JUDGED:
        lines = lines[:_LONG_LINES_JUDGED]
        is_whole = False
    delimiter = options.delimiter or _delimiter(source, lines, options.decimal_mark)
    rows = _split(lines, delimiter)
    if not is_whole:  # The last row may have been cut off within its quotes.
        del rows[-1:]
    return Layout(delimiter, header_of(source, rows, delimiter, options.has_header))


def header_of(source: str, rows: list[Row], delimiter: str, has_header: bool | None) -> Header:
    with_numbers = [row.cells for row in rows if has_digits_cell(row.cells)]
    if not with_numbers:
        hint = "; fields must be separated by commas, semicolons, tabs, bars or spaces"
        raise ValueError(f"{source} has no rows with numbers{hint if len(rows) > 1 else ''}")
    width = Counter(map(len, with_numbers)).most_common(1)[0][0]
    columns = zip(*(cells for cells in with_numbers if len(cells) == width), strict=True)
    numeric = [k for k, cells in enumerate(columns) if mostly_numbers(cells)] or list(range(width))
    header = FirstRows(source, rows, delimiter, width, numeric).header(has_header)
    if not header.data:
        raise ValueError(f"{source} has no rows under its header")
    return header


def _split(lines: list[str], delimiter: str) -> list[Row]:
    """The rows that are not blank."""
    if delimiter == " ":
        lines = [line.strip().expandtabs() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    line = 0
    for cells in reader:
        if delimiter == " " and cells[:1] == ["#"]:  # NumPy writes its header as a comment.
            cells = [] if has_digits_cell(cells) else cells[1:]
        if any(map(str.strip, cells)) and not _EXCEL_HINT.fullmatch(lines[line]):
            stripped = [cell.strip() for cell in cells]
            rows.append(Row(line, stripped, starts_with_quote=lines[line].startswith('"')))
        line = reader.line_num
    return rows


def _delimiter(source: str, lines: list[str], decimal_mark: str | None) -> str:
    """The one that splits the most lines into several fields, among them a number."""
    # Text has spaces in it, and numbers may have commas, so the other delimiters are preferred.
    candidates = "\t;| " if decimal_mark == "," else "\t;|, "
    scores = {
        each: sum(len(row.cells) > 1 and has_digits_cell(row.cells) for row in _split(lines, each))
        for each in candidates
    }
    unsplit = [line.strip() for line in lines if has_digits_cell([line.strip()])]
    if len(unsplit) >= scores.get(",", 0) and _are_parted_by_spaces(unsplit):
        scores[","] = 0  # Any commas are decimal marks.
    best = max(scores.values())
    if best <= len(unsplit) / 2 and not any(" " in line for line in unsplit):  # One column.
        return ";" if decimal_mark == "," else ","
    delimiter = next(each for each in candidates if scores[each] >= best / 2)
    if delimiter == " " and unsplit and all(map(_SPACED_THOUSANDS.fullmatch, unsplit)):
        example = max(unsplit, key=len)
        raise ValueError(
            f"{source} has lines such as {example!r}, which may be one number or several; add "
            "--delimiter space for several, or --delimiter semicolon for one"
        )
    return delimiter


def _are_parted_by_spaces(lines: list[str]) -> bool:
    words = [word for line in lines for word in line.split()]
    are_numbers = all(NUMBER.fullmatch(word) and word.strip(",") == word for word in words)
    return are_numbers and len(words) > len(lines)
