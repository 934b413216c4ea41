"""Read a sheet of a workbook. Its titles and its header are told apart as in a text file."""

import io
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

import pyarrow as pa

from gpukde.cli.numerals import MISSING, Notation
from gpukde.cli.table import Table
from gpukde.cli.table_options import TableOptions
from gpukde.cli.text_header import Row
from gpukde.cli.text_layout import LINES_JUDGED, header_of


def read(source: str, content: bytes, options: TableOptions) -> Table:
    rows, first_line, notes = _read_sheet(source, content, options.sheet)
    notation = Notation(options.decimal_mark or ".", is_certain=bool(options.decimal_mark))
    first_rows = [
        Row(line, [_spelled(cell, ".").strip() for cell in row], starts_with_quote=False)
        for line, row in enumerate(rows[:LINES_JUDGED], first_line)
    ]
    filled_rows = [row for row in first_rows if any(row.cells)]
    header = header_of(source, filled_rows, "\t", options.has_header)
    data = rows[header.data[0].line - first_line :]
    columns = [_column(cells, notation.decimal_mark) for cells in zip(*data, strict=True)]
    cells = pa.table(columns, names=header.names)
    notes += header.notes
    table = Table(source, cells, notation, text_may_be_numbers=True, notes=notes)
    return table.without_blank_rows()


def _read_sheet(
    source: str, content: bytes, name: str | None
) -> tuple[list[list[Any]], int, tuple[str, ...]]:
    """The rows of the sheet, or of the first with any; the first one's place; and any note."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        listed = ", ".join(workbook.sheet_names)
        if name and name not in workbook.sheet_names:
            raise ValueError(f"{source} has no sheet named {name!r}; it has {listed}")
        visible = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        ]
        sheets = (
            workbook.get_sheet_by_name(each, load_merged_cells=False)
            for each in ([name] if name else visible)
        )
        sheet = next((each for each in sheets if each.start), None)
    except CalamineError as error:
        raise ValueError(f"{source} is not a workbook that can be read: {error}") from None
    if sheet is None or sheet.start is None:
        raise ValueError(f"{source} has no rows")
    note = f"of the sheets {listed}, {sheet.name} is read; --sheet names another"
    return sheet.to_python(), sheet.start[0], (note,) if len(visible) > 1 and not name else ()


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
