"""Read the whole of a CSV or TSV file, once `text_layout` has judged its first lines."""

import codecs
import csv
import re
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpukde.cli import text_layout
from gpukde.cli.text_cells import MISSING, mostly_numbers
from gpukde.cli.text_layout import LINES_JUDGED, Layout, TextOptions

_SUMMARY_LABEL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.I)
#: A label that also occurs in this many first rows is a category, and not a summary's.
_ROWS_SEARCHED_FOR_LABEL = 1000


def read(path: Path, options: TextOptions) -> tuple[pa.Table, Layout]:
    """The rows of data, and how they were laid out."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(islice(file, LINES_JUDGED))
        layout = text_layout.judge(path, lines, options)
        table = _read_rows(path, layout, "".join(lines[: layout.lines_before_data]))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except (pa.ArrowInvalid, csv.Error) as error:
        raise ValueError(
            f"{path} is not one table, with a field for each column in every row: {error}"
        ) from None
    table = _without_empty_rows(table)
    _refuse_summary_row(path, table)
    return table, layout


def is_mostly_numbers(column: pa.ChunkedArray) -> bool:
    """For a column that was read as text, as one "NA" or one mistyped number is enough to cause."""
    if column.type != pa.string():
        return False
    cells = pc.utf8_trim_whitespace(column).drop_null()
    filled = cells.filter(pc.invert(pc.is_in(cells, pa.array(MISSING))))
    return mostly_numbers(filled[:LINES_JUDGED].to_pylist())


def _read_rows(path: Path, layout: Layout, text_before_data: str) -> pa.Table:
    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f' "{layout.delimiter}') else "skip"

    with path.open("rb") as file:
        has_byte_order_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        file.seek(len(text_before_data.encode("utf-8-sig" if has_byte_order_mark else "utf-8")))
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=layout.names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                invalid_row_handler=skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(
                decimal_point=layout.decimal_mark, null_values=[""], strings_can_be_null=True
            ),
        )


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """Spreadsheets write an empty row as bare delimiters. In one column it is a missing value."""
    if table.num_columns == 1 or not all(column.null_count for column in table.columns):
        return table
    return table.filter(reduce(pc.or_, map(pc.is_valid, table.columns)))


def _refuse_summary_row(path: Path, table: pa.Table) -> None:
    if table.num_rows < 2:
        return
    for column in table.columns:
        label = str(column[-1].as_py()).strip()
        earlier = column[:-1][:_ROWS_SEARCHED_FOR_LABEL]
        if _SUMMARY_LABEL.fullmatch(label) and column[-1] not in earlier:
            raise ValueError(
                f"{path} ends with a row labelled {label!r}, which is not a point; remove it"
            )
