"""A file's columns as it stores them, which can be read as numbers or copied to an output."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukde.cli import numerals
from gpukde.cli.numerals import Notation

#: What a column holds is judged from so many of its cells.
_CELLS_JUDGED = 400
#: Fewer rows than this are converted sooner than threads start.
_ROWS_WORTH_THREADS = 50_000
#: Digits that a number would not keep: leading zeros, a telephone number's +, or more than 15.
_CODE = r"^\s*(0\d|\+\d+\s*$|-?\d{16,}\s*$)"


@dataclass
class Table:
    source: str  # what messages call the file
    cells: pa.Table
    notation: Notation = field(default_factory=Notation)  # of numbers that are stored as text
    has_types: bool = True  # False for a text file, whose cells are all text
    text_may_be_numbers: bool = False  # True for a text file or a workbook
    may_have_labels: bool = True  # False for an array, in which every column is data
    index: Sequence[str] = ()  # the columns that pandas marked as its index
    notes: tuple[str, ...] = ()
    is_blank: np.ndarray | None = None  # for each of the file's rows, if `cells` lacks blank ones
    #: The columns of text that `numbers` has read whole, and found to be bare numbers.
    _plain: set[int] = field(default_factory=set, init=False)

    @classmethod
    def of_arrays(cls, source: str, columns: Mapping[str, np.ndarray]) -> "Table":
        def for_arrow(values: np.ndarray) -> np.ndarray:
            is_long_double = values.dtype.type == np.longdouble
            return values.astype(
                np.float64 if is_long_double else values.dtype.newbyteorder("="), copy=False
            )

        return cls(source, pa.table({name: for_arrow(each) for name, each in columns.items()}))

    @cached_property
    def names(self) -> list[str]:
        return self.cells.column_names

    def without_blank_rows(self) -> "Table":
        """Spreadsheets save them as empty cells. In a single column, that is a missing value."""
        columns = self.cells.columns
        if len(columns) == 1 or not all(column.null_count for column in columns):
            return self
        is_blank = reduce(pc.and_, map(pc.is_null, columns)).to_numpy()
        if not is_blank.any():
            return self
        return replace(self, cells=self.cells.filter(~is_blank), is_blank=is_blank)

    def with_blank_rows(self, columns: list[Any]) -> list[Any]:
        """Columns of an output, with the file's blank rows put back so that the two line up."""
        if self.is_blank is None:
            return columns
        rows = pa.array(np.cumsum(~self.is_blank) - 1, mask=self.is_blank)
        return [as_arrow(column).take(rows) for column in columns]

    def without(self, positions: Sequence[int]) -> "Table":
        kept = [k for k in range(self.cells.num_columns) if k not in positions]
        return replace(self, cells=self.cells.select(kept))

    def set_numbers(self, k: int, values: np.ndarray) -> None:
        """Put column k's numbers in the place of its cells, which frees those."""
        self.cells = self.cells.set_column(k, self.names[k], pa.array(values))

    def holds_numbers(self, k: int) -> bool:
        """True also if a few cells are not numbers, as those must be reported."""
        column = self.cells.column(k)
        if is_number_type(column.type):
            return True
        if not (self.text_may_be_numbers and column.type == pa.string()):
            return False
        with suppress(pa.ArrowInvalid):
            if pc.any(pc.is_finite(column[:_CELLS_JUDGED].cast(pa.float64()))).as_py():
                return True
        return numerals.mostly_numbers(numerals.first_filled(column, _CELLS_JUDGED))

    def holds_codes(self, k: int) -> bool:
        """Whether the column starts with whole numbers that are spelled as only codes are."""
        cells = numerals.first_filled(as_text(self.cells.column(k)[:_CELLS_JUDGED]), _CELLS_JUDGED)
        digits = [cell for cell in cells if cell.isdecimal()]
        is_code = pc.match_substring_regex(pa.array(digits, pa.string()), _CODE)
        return len(digits) == len(cells) and bool(pc.any(is_code).as_py())

    def numbers(self, k: int, most_rows: int | None = None) -> np.ndarray:
        """Column k in float64, with NaN where a value is missing. Other text is an error."""
        column = self.cells.column(k)[:most_rows]
        if is_number_type(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy()
        column = as_text(column)
        notation = self.notation.with_currency_of(column)
        values = np.empty(len(column))
        starts = np.cumsum([0, *map(len, column.chunks)])

        def convert(start: int, chunk: pa.Array) -> bool:
            plain = notation.read_plain(chunk)
            try:
                found = notation.read(chunk) if plain is None else plain
            except numerals.NotANumber as fault:
                raise ValueError(
                    f"{self.source}, data row {start + fault.row + 1}, column {self.names[k]!r}: "
                    f"{fault}"
                ) from None
            values[start : start + len(chunk)] = found
            return plain is not None

        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            each = threads.map if len(column) > _ROWS_WORTH_THREADS else map
            are_plain = list(each(convert, starts, column.chunks))
        if most_rows is None and all(are_plain):
            self._plain.add(k)
        return values

    def spelling(self, k: int) -> pa.ChunkedArray | None:
        """Column k, if `numbers` has found it to be text that any program reads as numbers."""
        is_plain = k in self._plain and self.notation.decimal_mark == "."
        return self.cells.column(k) if is_plain else None

    def groups(self, k: int, most: int) -> dict[str, np.ndarray]:
        """The positions of the rows with each value of column k. An empty cell is in no group.

        Numbers are in rising order, and other values in that of their first rows.
        """
        column = self.cells.column(k)
        text = pc.utf8_trim_whitespace(as_text(column))
        empty = numerals.MISSING if self.holds_numbers(k) else [""]
        names = [
            name
            for name in pc.unique(text).drop_null()[: 2 * most].to_pylist()
            if name not in empty
        ]
        if len(names) > most:
            raise ValueError(
                f"{self.source} has over {most:,} values of {self.names[k]!r}; give --by a column "
                "of groups"
            )
        with suppress(ValueError):
            names = sorted(names, key=float)
        codes = pc.index_in(text, pa.array(names, pa.string())).fill_null(len(names)).to_numpy()
        order = np.argsort(codes.astype(np.uint16), kind="stable")
        ends = np.cumsum(np.bincount(codes, minlength=len(names)))
        return dict(zip(names, np.split(order, ends), strict=False))

    def copy_of(self, k: int, to_text: bool) -> pa.ChunkedArray:
        """Column k for an output, which is a text file or else has types.

        A text file's cells are copied as they are spelled. Only a column that is nothing but
        numbers is converted, and only if the output has types or another decimal mark.
        """
        column = self.cells.column(k)
        keeps_spelling = self.has_types or (to_text and self.notation.decimal_mark == ".")
        if keeps_spelling or not self.holds_numbers(k):
            return column
        if pc.any(pc.match_substring_regex(column, _CODE)).as_py():
            return column
        with suppress(ValueError):  # Some of it is text, or some of the numbers are not whole.
            column = pa.chunked_array([pa.array(self.numbers(k), from_pandas=True)])
            column = column.cast(pa.int64())
        return column


def is_number_type(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def as_arrow(column: Any) -> Any:
    """An Arrow array as it is; and of any other sequence, NaN and None become null."""
    is_arrow = isinstance(column, pa.Array | pa.ChunkedArray)
    return column if is_arrow else pa.array(column, from_pandas=True)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    has_no_spelling = (
        pa.types.is_nested(kind) or pa.types.is_duration(kind) or "binary" in str(kind)
    )
    if has_no_spelling or isinstance(kind, pa.BaseExtensionType):
        cells = [None if cell is None else str(cell) for cell in column.to_pylist()]
        return pa.chunked_array([cells], pa.string())
    return column.cast(pa.string())
