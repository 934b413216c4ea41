"""Read columns of numbers from a CSV file, and write them to one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

#: One number with any punctuation, such as (1.5) or 1,200, but not several fields in one.
_DIGITS = re.compile(r"[^\w;\t]*(\d[^\w;\t]*)+")


@dataclass(frozen=True)
class Table:
    path: Path
    columns: pa.Table

    @classmethod
    def read(cls, path: Path) -> "Table":
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        options = pyarrow.csv.ParseOptions(newlines_in_values=True)
        try:
            columns = pyarrow.csv.read_csv(path, parse_options=options)
            if all(map(_is_number, columns.column_names)):  # The first line is data.
                unnamed = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
                columns = pyarrow.csv.read_csv(path, unnamed, options)
                columns = columns.rename_columns([str(k + 1) for k in range(columns.num_columns)])
            names = [name.strip() for name in columns.column_names]
        except (pa.ArrowInvalid, UnicodeDecodeError) as error:
            raise ValueError(
                f"{path} is not UTF-8 text with one header line and commas between fields: {error}"
            ) from None
        if not columns.num_rows:
            raise ValueError(f"{path} has a header but no rows")
        return cls(path, columns.rename_columns(names))

    @property
    def names(self) -> list[str]:
        return self.columns.column_names

    @property
    def numeric_names(self) -> list[str]:
        """The named columns that are mostly numbers. One with no name is a frame's row index."""
        return [
            name
            for name, column in zip(self.names, self.columns.columns, strict=True)
            if name and _mostly_numbers(column)
        ]

    def numbers(self, names: Sequence[str], allow_missing: bool) -> np.ndarray:
        """The named columns as floats, (rows, len(names)), with NaN for missing values."""
        return np.column_stack([self._column(name, allow_missing) for name in names])

    def _column(self, name: str, allow_missing: bool) -> np.ndarray:
        if self.names.count(name) != 1:
            fault = "more than one column" if name in self.names else "no column"
            raise ValueError(
                f"{self.path} has {fault} named {name!r}; its columns are {self.names}"
            )
        column = self.columns[name]
        if not _has_numeric_type(column):
            cells = [_cell(value) for value in column.to_pylist()]
            for row, cell in enumerate(cells):
                if not _is_number(cell):
                    problem = f"{cell!r} is not a number; correct it, or choose columns with -c"
                    raise self._fault(row, name, problem)
            column = pa.array(map(float, cells))
        values = pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if not allow_missing and not np.isfinite(values).all():
            problem = "the value is missing or infinite; correct it, or add --drop-missing"
            raise self._fault(int(np.isfinite(values).argmin()), name, problem)
        return values

    def _fault(self, row: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.path}, data row {row + 1}, column {name!r}: {problem}")


def write_csv(path: Path, names: Sequence[str], columns: Sequence[np.ndarray]) -> None:
    """NaN is written as an empty field."""
    # A spreadsheet would run a name that starts like a formula.
    safe = [f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name for name in names]
    arrays = [pa.array(column, mask=np.isnan(column)) for column in columns]
    pyarrow.csv.write_csv(pa.table(arrays, names=safe), path)


def _has_numeric_type(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _mostly_numbers(column: pa.ChunkedArray) -> bool:
    """True also for numbers that are mistyped or oddly spelled, which must not be passed over."""
    if not pa.types.is_string(column.type):
        return _has_numeric_type(column)
    cells = [cell for cell in map(_cell, column[:200].to_pylist()) if cell != "nan"]
    like_numbers = [_is_number(cell) or bool(_DIGITS.fullmatch(cell)) for cell in cells]
    return 2 * sum(like_numbers) > len(cells)


def _cell(value: object) -> str:
    text = "" if value is None else str(value).strip()
    return "nan" if text in ("", "NA", "N/A") else text


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
