"""Read a text file's cells as they are spelled, once `text_layout` has judged its first lines."""

import codecs
import csv
import io
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from gpukde.cli import numerals, text_layout
from gpukde.cli.numerals import Notation
from gpukde.cli.table import Table
from gpukde.cli.table_options import TableOptions
from gpukde.cli.text_layout import LINES_JUDGED

#: Tried in turn, if there is no byte-order mark. Latin-1 can read any bytes.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def read(source: str, content: bytes, options: TableOptions) -> Table:
    content, notes = _as_utf8(source, content, options.encoding)
    try:
        lines = list(islice(_lines(content), LINES_JUDGED))
        delimiter, header = text_layout.judge(source, lines, options)
        start = len("".join(lines[: header.data[0].line]).encode())
        cells = _read_cells(content, start, delimiter, header.names)
    except (ValueError, csv.Error) as error:
        if b"\0" in content:
            raise ValueError(
                f"{source} is not text; another format needs its extension, and UTF-16 with no "
                "byte-order mark needs --encoding utf-16-le"
            ) from None
        if not isinstance(error, pa.ArrowInvalid | csv.Error):
            raise
        raise ValueError(
            f"{source} is not one table, with a field for each column in every row: {error}"
        ) from None
    table = Table(source, cells, has_types=False, text_may_be_numbers=True)
    marked = [
        cell
        for k in filter(table.holds_numbers, range(cells.num_columns))
        for cell in numerals.first_filled(cells.column(k), LINES_JUDGED, containing=".,")
    ]
    usual_mark = "," if delimiter == ";" else "."
    table.notation, notation_notes = Notation.settled(options.decimal_mark, marked, usual_mark)
    table.notes = (*notes, *notation_notes, *header.notes)
    return table.without_blank_rows()


def _as_utf8(source: str, content: bytes, encoding: str | None) -> tuple[bytes, tuple[str, ...]]:
    """The text, with a note if its encoding is a guess."""
    if encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff").encode(), ()
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"{source} cannot be read as {encoding}: {error}") from None
    if content.isascii():
        return content, ()
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=_ENCODINGS)
    found = str(decoded.original_encoding)
    if found == "utf-8":  # This spares a copy of a large file.
        return content.removeprefix(codecs.BOM_UTF8), ()
    note = f"the text is read as {found}; if it is in another encoding, add --encoding"
    return (decoded.unicode_markup or "").encode(), () if found.startswith("utf") else (note,)


def _lines(content: bytes, start: int = 0) -> io.TextIOWrapper:
    file = io.BytesIO(content)
    file.seek(start)
    return io.TextIOWrapper(file, "utf-8", newline="")


def _read_cells(content: bytes, start: int, delimiter: str, names: list[str]) -> pa.Table:
    """The rows from the byte `start` on. An empty cell is null."""
    if _is_padded(content, start, delimiter):
        content, start = _without_padding(content, start, delimiter), 0

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f' "`{delimiter}') else "skip"

    cells = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(content)[start:]),
        pyarrow.csv.ReadOptions(column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=_has_quotes(content, start),
            invalid_row_handler=skip_if_blank,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    # Arrow ends an open quote at the end of the file, and so would drop the rows after it.
    last_cell = (cells.num_rows and cells.columns[-1][-1].as_py()) or ""
    if "\n" in last_cell and not content.rstrip().endswith(b'"'):
        raise csv.Error(f"the quote in data row {cells.num_rows} is never closed")
    return cells


def _has_quotes(content: bytes, start: int) -> bool:
    """Many files quote only their header, and are then split at their lines more quickly."""
    return content.find(b'"', start) >= 0


def _is_padded(content: bytes, start: int, delimiter: str) -> bool:
    """Whether there are spaces that Arrow would take for empty fields, or for a quoted cell's."""
    if delimiter != " ":
        return _has_quotes(content, start) and content.find(f'{delimiter} "'.encode(), start) >= 0
    signs = (b"  ", b"\t", b"\n ", b" \n", b" \r")
    is_at_an_end = content.startswith(b" ", start) or content.endswith(b" ")
    return is_at_an_end or any(content.find(sign, start) >= 0 for sign in signs)


def _without_padding(content: bytes, start: int, delimiter: str) -> bytes:
    lines = _lines(content, start)
    stripped = (line.strip().replace("\t", " ") + "\n" for line in lines)
    rows = csv.reader(
        stripped if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True
    )
    with io.TextIOWrapper(file := io.BytesIO(), "utf-8", newline="", write_through=True) as text:
        csv.writer(text, delimiter=delimiter).writerows(rows)
        return file.getvalue()
