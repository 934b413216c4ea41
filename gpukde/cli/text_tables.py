"""Read CSV and TSV as people save them: find the delimiter, header and decimal mark."""

import csv
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

#: Lines from which the layout is judged.
_LINES = 400
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
#: One number with any punctuation, such as (1.5) or 1,200, but not several fields in one.
_DIGITS = re.compile(r"[^\w;\t]*(\d[^\w;\t]*)+([eE][-+]?\d+)?")
_SPOILED = re.compile(r"\W*\d.*|[-+]?inf(inity)?|#[A-Z/0]+[!?]", re.I)
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.I)
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})?|0")
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    lines: int  # before the first row of data
    rows: list[list[str]]  # the first few


def read(path: Path, decimal: str | None) -> tuple[pa.Table, list[bool], str]:
    """The table, which of its columns are mostly numbers, and the decimal mark."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(islice(file, _LINES))
        layout = _layout(path, lines, decimal)
        mark = decimal or _decimal_mark(path, layout)

        def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
            return "error" if row.text.strip(f' "{layout.delimiter}') else "skip"

        with path.open("rb") as binary:
            binary.seek(
                3 * (binary.read(3) == b"\xef\xbb\xbf")
                + len("".join(lines[: layout.lines]).encode())
            )
            table = pyarrow.csv.read_csv(
                binary,
                pyarrow.csv.ReadOptions(column_names=layout.names),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=skip_if_blank,
                ),
                pyarrow.csv.ConvertOptions(
                    decimal_point=mark, null_values=[""], strings_can_be_null=True
                ),
            )
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (pa.ArrowInvalid, csv.Error) as error:
        raise ValueError(
            f"{path} is not one table, with a field for each column in every row: {error}"
        ) from None
    if table.num_columns > 1 and all(column.null_count for column in table.columns):
        filled = pc.is_valid(table.column(0))
        for column in table.columns[1:]:
            filled = pc.or_(filled, pc.is_valid(column))
        table = table.filter(filled)
    for column in table.columns:
        if (
            table.num_rows > 1
            and _SUMMARY.fullmatch(text := str(column[-1].as_py()).strip())
            and column[-1] not in column[:-1][:1000]
        ):
            raise ValueError(
                f"{path} ends with a row labelled {text!r}, which is not a point; remove it"
            )
    numeric = [_mostly(_DIGITS, cells) for cells in zip(*layout.rows, strict=True)]
    return table, numeric, mark


def _layout(path: Path, lines: list[str], decimal: str | None) -> Layout:
    def split(delimiter: str) -> list[tuple[int, list[str]]]:
        """The rows that are not blank, each with the line on which it starts."""
        reader, rows, start = csv.reader(lines, delimiter=delimiter), [], 0
        for row in reader:
            rows += [(start, [cell.strip() for cell in row])] * any(map(str.strip, row))
            start = reader.line_num
        return rows[: -1 if len(lines) == _LINES else None]

    def numbers(delimiter: str) -> int:
        return sum(any(map(_DIGITS.fullmatch, row)) and len(row) > 1 for _, row in split(delimiter))

    # Decimal commas split at commas too, so the other delimiters go first.
    found = {delimiter: numbers(delimiter) for delimiter in "\t;" + "," * (decimal != ",")}
    delimiter = next(each for each, count in found.items() if 2 * count >= max(found.values()))
    delimiter = delimiter if found[delimiter] else ";" if decimal == "," else ","
    rows = split(delimiter)
    with_numbers = [row for _, row in rows if any(map(_DIGITS.fullmatch, row))]
    if not with_numbers:
        raise ValueError(
            f"{path} has no rows with numbers; fields must be separated by commas, semicolons or "
            "tabs"
        )
    width = Counter(map(len, with_numbers)).most_common(1)[0][0]
    body = [row for row in with_numbers if len(row) == width]
    numeric = [
        k for k, cells in enumerate(zip(*body, strict=True)) if _mostly(_DIGITS, cells)
    ] or range(width)

    def cells_like(pattern: re.Pattern, k: int) -> list[bool]:
        """For each filled cell of row k in a column of numbers, whether it matches."""
        cells = [rows[k][1][j] for j in numeric] if k >= 0 and len(rows[k][1]) == width else []
        return [bool(pattern.fullmatch(cell)) for cell in cells if cell not in MISSING]

    def is_data(k: int) -> bool:
        """A row under a header is data even if its numbers are spoiled, which is then an error."""
        under_header = len(cells_like(_NUMBER, k - 1)) == len(numeric)
        if under_header and any(cells_like(_SPOILED, k)):
            return True
        return 2 * sum(cells_like(_NUMBER, k)) > len(cells_like(_NUMBER, k))

    first = next((k for k in range(len(rows)) if is_data(k)), len(rows) - 1)
    above = [row for _, row in rows[:first]]
    if above and len(above[-1]) != width:
        hint = "; if the commas are decimal marks, add --decimal comma" * (delimiter == ",")
        raise ValueError(
            f"{path}, line {rows[first - 1][0] + 1}: the header has {len(above[-1])} field(s), "
            f"and the rows have {width}{hint}"
        )
    if (
        len(above) > 1
        and len(above[-2]) == width > 1
        and all(above[-2][k] for k in numeric)
        and len(numeric) > 1
    ):
        raise ValueError(
            f"{path}, lines {rows[first - 2][0] + 1} and {rows[first - 1][0] + 1} both look like "
            "a header; keep only one"
        )
    names = above[-1] if above else [str(k + 1) for k in range(width)]
    return Layout(
        delimiter, names, rows[first][0], [row for _, row in rows[first:] if len(row) == width]
    )


def _decimal_mark(path: Path, layout: Layout) -> str:
    cells = [cell for row in layout.rows for cell in row if _NUMBER.fullmatch(cell)]
    marked = [cell for cell in cells if "," in cell] or [
        cell for cell in cells if "." in cell and layout.delimiter == ";"
    ]
    # Beside whole numbers, 1,234 and 1.234 may be one of those, with its thousands marked.
    if (
        marked
        and all(map(_GROUPED.fullmatch, marked))
        and not (layout.delimiter == ";" and "," in marked[0])
    ):
        if "," in marked[0] and any("." in cell for cell in cells):
            return "."
        raise ValueError(
            f"{path} has numbers such as {marked[0]}, which can be read two ways; add --decimal "
            "point or --decimal comma"
        )
    return (
        ","
        if sum(bool(_WITH_COMMA.fullmatch(cell)) for cell in cells)
        > sum("." in cell for cell in cells)
        else "."
    )


def _mostly(pattern: re.Pattern, cells: tuple[str, ...]) -> bool:
    """True also for numbers that are mistyped or oddly spelled, which must not be passed over."""
    given = [cell for cell in cells if cell not in MISSING]
    return 2 * sum(bool(pattern.fullmatch(cell)) for cell in given) > len(given)
