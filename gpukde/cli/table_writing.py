"""Write a table in the format of its extension, and recognise one that was written so.

Text stays text in every format. A table's `kind`, such as "densities", is recorded in the formats
that have a place for it.
"""

import csv
import io
import math
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpukde.cli.file_formats import TEXT_DELIMITERS, FileFormat, check_table
from gpukde.cli.table import as_arrow, as_text, is_number_type
from gpukde.cytometry.channels import numbered_repeats

#: Rows are spelled so many at a time, so that the text of the whole table is never in memory.
_ROWS_AT_ONCE = 1 << 14
#: The slices that are spelled ahead of the writing, for each thread.
_SLICES_PER_THREAD = 2
#: Enough of a file to hold any header of ours, and some rows under it.
_BYTES_TO_RECOGNISE = 1 << 20
#: So many cells show whether the rest are likely to be numbers.
_CELLS_TRIED = 64
#: What a spreadsheet would run, unless it is `_HARMLESS`: a lone sign or a signed number.
_STARTS_AS_FORMULA = r"^[-=+@\t\r]"
_HARMLESS = r"^[-+]([\d.,]*\d[\d.,]*([eE][-+]?\d+)?\s*%?)?$"

# The limits of a workbook.
_SHEET_COLUMNS = 1 << 14
_CELL_CHARACTERS = 32_767
_LARGEST_EXACT_INTEGER = 10**15 - 1
_FIRST_YEAR = 1900
_CELL_FORMATS = {
    date: "yyyy-mm-dd",
    datetime: "yyyy-mm-dd hh:mm:ss",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}


def write(
    file: IO[bytes], path: Path, kind: str, names: Sequence[str], parts: Iterable[Sequence[Any]]
) -> list[str]:
    """Each part is a list of columns, in which NaN and None are missing. Returns any notes."""
    name, compression = FileFormat.of(path)
    if name not in TEXT_DELIMITERS and name != "xlsx":
        names = numbered_repeats(names)
    tables = (pa.table(list(map(as_arrow, columns)), names=names) for columns in parts)
    if name in TEXT_DELIMITERS:
        with pa.output_stream(_KeptOpen(file), compression) as stream:
            return _write_text(stream, TEXT_DELIMITERS[name], tables)
    if name == "xlsx":
        _write_workbook(file, path, kind, names, tables)
    else:
        _write_arrow(file, name, kind, tables)
    return []


def was_written(
    path: Path, kind: str, has_our_rows: Callable[[str, list[list[str]]], bool]
) -> bool:
    """Whether `write` made this table. Text is judged from its first line, and its first rows."""
    from pyarrow import parquet

    name = FileFormat.of(path).name
    try:
        if name in TEXT_DELIMITERS:
            line, rows = _first_rows(path)
            return bool(rows) and has_our_rows(line, rows)
        if name == "xlsx":
            # A spreadsheet program puts its user's name here when it saves a change.
            with zipfile.ZipFile(path) as archive:
                properties = archive.read("docProps/core.xml").decode()
            return f"<cp:lastModifiedBy>{_author(kind)}<" in properties
        with pa.OSFile(str(path)) as file:
            schema = (
                parquet.read_schema(file) if name == "parquet" else pa.ipc.open_file(file).schema
            )
        return (schema.metadata or {}).get(b"author") == _author(kind).encode()
    except (ValueError, OSError, KeyError, csv.Error, zipfile.BadZipFile):
        return False


def _first_rows(path: Path) -> tuple[str, list[list[str]]]:
    """The first line of a text table, and its first rows, the header among them."""
    name, compression = FileFormat.of(path)
    with pa.input_stream(str(path), compression) as stream:
        text = stream.read(_BYTES_TO_RECOGNISE).decode(errors="replace")
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=TEXT_DELIMITERS[name])
    return text.partition("\n")[0], list(rows)


def _author(kind: str) -> str:
    return f"gpukde {kind}"


class _KeptOpen(io.RawIOBase):
    """Arrow ends a compressed stream by closing its file, which is the caller's to close."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        return self._file.write(content)


def _slices(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in tables:
        for start in range(0, table.num_rows, _ROWS_AT_ONCE):
            yield table.slice(start, _ROWS_AT_ONCE)


def _write_text(stream: pa.NativeFile, delimiter: str, tables: Iterator[pa.Table]) -> list[str]:
    first = next(tables)
    names, n_marked = _not_formulas(pa.array(first.column_names, pa.string()))
    no_rows = pa.table([[]] * len(names), names=names.to_pylist())
    pyarrow.csv.write_csv(no_rows, stream, pyarrow.csv.WriteOptions(delimiter=delimiter))
    slices = _slices(chain([first], tables))
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        started = (threads.submit(_spelled, rows, delimiter) for rows in slices)
        # Later slices are spelled while an earlier one is written.
        ahead = deque(islice(started, _SLICES_PER_THREAD * pa.cpu_count()))
        while ahead:
            text, marked = ahead.popleft().result()
            ahead.extend(islice(started, 1))
            stream.write(text)
            n_marked += marked
    note = (
        f"{n_marked:,} cell(s) that a spreadsheet would run as a formula have an apostrophe "
        "before them; .xlsx and .parquet need none"
    )
    return [note] if n_marked else []


def _spelled(rows: pa.Table, delimiter: str) -> tuple[pa.Buffer, int]:
    """The text of these rows, and how many of their cells were marked as not formulas."""
    columns = []
    n_marked = 0
    for column in rows.columns:
        if not is_number_type(column.type):
            column, marked = _not_formulas(as_text(column))
            n_marked += marked
        columns.append(column)
    rows = pa.table(columns, names=rows.column_names)

    def with_quotes(style: str) -> pa.Buffer:
        text = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=delimiter, quoting_style=style
        )
        pyarrow.csv.write_csv(rows, text, options)
        return text.getvalue()

    # Arrow quotes all text or none, and most copied cells are numbers, which are best left bare.
    try:
        return with_quotes("none"), n_marked
    except pa.ArrowInvalid:
        return with_quotes("needed"), n_marked


def _not_formulas(cells: Any) -> tuple[Any, int]:
    """The cells with an apostrophe before any that a spreadsheet would run, and how many do."""
    # Most copied cells are numbers. That is quick to confirm, but slow to fail for every cell.
    if _are_plain_numbers(cells[:_CELLS_TRIED]) and _are_plain_numbers(cells):
        return cells, 0
    suspects = cells.filter(pc.match_substring_regex(cells, _STARTS_AS_FORMULA))
    formulas = suspects.filter(pc.invert(pc.match_substring_regex(suspects, _HARMLESS)))
    if not len(formulas):
        return cells, 0
    marked = pc.binary_join_element_wise("'", cells, "")
    return pc.if_else(pc.is_in(cells, formulas), marked, cells), len(formulas)


def _are_plain_numbers(cells: Any) -> bool:
    try:
        return bool(pc.all(pc.is_finite(cells.cast(pa.float64())), min_count=0).as_py())
    except pa.ArrowInvalid:
        return False


def _write_arrow(file: IO[bytes], name: str, kind: str, tables: Iterator[pa.Table]) -> None:
    from pyarrow import parquet

    first = next(tables)
    schema = first.schema.with_metadata({"author": _author(kind)})
    if name == "parquet":
        # Floats seldom repeat, and looking for repeats takes longer than the writing.
        repeating = [column.name for column in schema if not pa.types.is_floating(column.type)]
        writer = parquet.ParquetWriter(file, schema, use_dictionary=repeating)
    else:
        writer = pa.ipc.new_file(file, schema)
    with writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_workbook(
    file: IO[bytes], path: Path, kind: str, names: Sequence[str], tables: Iterable[pa.Table]
) -> None:
    import xlsxwriter

    def rows() -> Iterator[tuple[Any, ...]]:
        n = 0
        for table in tables:
            n += table.num_rows
            check_table(path, n)
            for some in _slices([table]):
                yield from zip(*map(_as_python, some.columns), strict=True)

    if len(names) > _SHEET_COLUMNS:
        raise ValueError(f"{path} cannot hold {len(names):,} columns; write .csv or .parquet")
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as workbook:
        workbook.set_properties({"author": _author(kind)})
        formats = {key: workbook.add_format({"num_format": f}) for key, f in _CELL_FORMATS.items()}
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(chain([names], rows())):
            for k, cell in enumerate(row):
                if cell is None:
                    continue
                if _fits_a_cell(cell):
                    sheet.write(number, k, cell, formats.get(type(cell)))
                elif len(text := str(cell)) <= _CELL_CHARACTERS:
                    sheet.write_string(number, k, text)
                else:
                    raise ValueError(
                        f"{path} cannot hold the {len(text):,} characters of row {number}, column "
                        f"{names[k]!r}; write .csv or .parquet"
                    )


def _as_python(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_timestamp(column.type):  # Neither Python nor a workbook has nanoseconds.
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return column.to_pylist()


def _fits_a_cell(value: Any) -> bool:
    """Whether a workbook has a type, other than text, that keeps this value."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return abs(float(value)) <= _LARGEST_EXACT_INTEGER
    has_zone = getattr(value, "tzinfo", None) is not None
    is_too_early = getattr(value, "year", _FIRST_YEAR) < _FIRST_YEAR
    return type(value) in _CELL_FORMATS and not (has_zone or is_too_early)
