"""Read a sheet of a workbook. Its titles and its header are told apart as in a text file."""

import io
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

import pyarrow as pa

from gpukde.cli.numerals import MISSING, Notation, has_digits_cell, is_number
from gpukde.cli.table import Table
from gpukde.cli.table_options import TableOptions
from gpukde.cli.text_header import Row
from gpukde.cli.text_layout import LINES_JUDGED, header_of


def read(source: str, content: bytes, options: TableOptions) -> Table:
    sheet, notes = _open_sheet(source, content, options.sheet)
    if notes:
        source = f"{source}, sheet {sheet.name}"
    header = header_of(source, _first_rows(sheet), "\t", options.has_header)
    data = sheet.to_python()[header.data[0].line - sheet.start[0] :]
    # Numbers that were pasted in may be stored as text, in any notation.
    texts = (cell.strip() for row in data[:LINES_JUDGED] for cell in row if isinstance(cell, str))
    marked = [text for text in texts if ("." in text or "," in text) and is_number(text)]
    notation, notation_notes = Notation.settled(options.decimal_mark, marked, usual_mark=".")
    columns = [_column(cells, notation.decimal_mark) for cells in zip(*data, strict=True)]
    cells = pa.table(columns, names=header.names)
    notes += notation_notes + header.notes
    table = Table(source, cells, notation, text_may_be_numbers=True, notes=notes)
    return table.without_blank_rows()


def _open_sheet(source: str, content: bytes, name: str | None) -> tuple[Any, tuple[str, ...]]:
    """The named sheet, or else the first visible one with a table, with a note if it has rivals."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        listed = ", ".join(workbook.sheet_names)
        if name and name not in workbook.sheet_names:
            raise ValueError(f"{source} has no sheet named {name!r}; it has {listed}")
        visible = SheetVisibleEnum.Visible
        names = (
            [name] if name else [s.name for s in workbook.sheets_metadata if s.visible == visible]
        )
        for each in names:
            sheet = workbook.get_sheet_by_name(each, load_merged_cells=False)
            if len(names) == 1:
                return sheet, ()
            # A cover sheet may well have one number, such as a year.
            if sum(has_digits_cell(row.cells) for row in _first_rows(sheet)) > 1:
                return sheet, (f"of the sheets {listed}, {each} is read; --sheet names another",)
    except CalamineError as error:
        raise ValueError(f"{source} is not a workbook that can be read: {error}") from None
    raise ValueError(f"{source} has no table of numbers on its sheets {listed}")


def _first_rows(sheet: Any) -> list[Row]:
    """As text, and without the blank ones."""
    first_line = sheet.start[0] if sheet.start else 0
    rows = [
        Row(line, [_spelled(cell, ".").strip() for cell in cells], starts_with_quote=False)
        for line, cells in enumerate(sheet.to_python(nrows=LINES_JUDGED), first_line)
    ]
    return [row for row in rows if any(row.cells)]


def _column(cells: Sequence[Any], decimal_mark: str) -> pa.Array:
    """Numbers, dates or truth values if it has only one of those, and otherwise text."""
    kinds = {type(cell) for cell in cells if cell not in MISSING}
    values = [None if cell in MISSING else cell for cell in cells]
    if kinds and kinds <= {int, float}:
        numbers = pa.array(values, pa.float64())
        with suppress(pa.ArrowInvalid):  # A workbook stores even whole numbers as floats.
            numbers = numbers.cast(pa.int64())
        return numbers
    if kinds == {date, datetime}:  # A time of midnight comes as a date.
        return pa.array([datetime.combine(v, time()) if type(v) is date else v for v in values])
    if len(kinds) == 1 and str not in kinds:
        return pa.array(values)
    return pa.array([_spelled(cell, decimal_mark) or None for cell in cells], pa.string())


def _spelled(cell: Any, decimal_mark: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal_mark)
    return str(cell)
