"""Read any kind of file as a `Sample`."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpukde.cli import row_labels
from gpukde.cli.text_cells import MISSING
from gpukde.cli.text_layout import TextOptions
from gpukde.cytometry import Sample, read_fcs
from gpukde.cytometry.channels import Channel
from gpukde.cytometry.fcs import UnreadDataSets
from gpukde.cytometry.fcs_text import HEADER, HEADER_BYTES
from gpukde.data.inputs import as_rows

if TYPE_CHECKING:
    import pyarrow as pa


class _Table(NamedTuple):
    n: int
    names: Sequence[str]
    holds_numbers: Sequence[bool]
    column: Callable[[int], np.ndarray]  # from a column's position to its values, as float64
    notes: tuple[str, ...] = ()
    is_array: bool = False  # An array has no row labels: every column is data.


def read(path: Path, text_options: TextOptions, **fcs_options: Any) -> Sample:
    """FCS is known by its header, and the rest by their suffix. `fcs_options` go to `read_fcs`."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        has_fcs_header = HEADER.match(file.read(HEADER_BYTES))
    if has_fcs_header or suffix in (".fcs", ".lmd"):
        with warnings.catch_warnings(action="ignore", category=UnreadDataSets):  # A note says it.
            return read_fcs(path, **fcs_options)
    if suffix in (".xlsx", ".xls", ".ods", ".npz", ".zip", ".gz"):
        raise ValueError(f"{path} cannot be read; use CSV, TSV, Parquet, .npy or FCS")
    if suffix == ".npy":
        table = _read_npy(path)
    elif suffix in (".parquet", ".pq"):
        table = _read_parquet(path)
    else:
        table = _read_text(path, text_options)
    if not table.n:
        raise ValueError(f"{path} has no rows")

    column = cache(table.column)
    labels = set() if table.is_array else row_labels.find(table.names, table.holds_numbers, column)
    channels = [
        Channel(
            name or f"(column {k + 1})",
            kind="linear" if table.holds_numbers[k] and k not in labels else "text",
        )
        for k, name in enumerate(table.names)
    ]
    compensation = fcs_options.get("compensation")
    return Sample(
        str(path),
        table.n,
        channels,
        lambda k, rows: column(k)[rows],
        compensation=None if compensation == "file" else compensation,  # A table has no matrix.
        transforms=fcs_options.get("transforms"),
        allow_missing=fcs_options.get("allow_missing", False),
        notes=table.notes,
    )


def _read_npy(path: Path) -> _Table:
    try:
        array = np.lib.format.open_memmap(path, "r")
        if fields := array.dtype.names:
            return _Table(
                array.size,
                fields,
                [array.dtype[field].kind in "iuf" for field in fields],
                lambda k: array[fields[k]].ravel().astype(np.float64),
            )
        rows = as_rows(array)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{path} is not an array of numbers with a row for each point: {error}"
        ) from None
    n, d = rows.shape
    names = [str(k + 1) for k in range(d)]
    return _Table(n, names, [True] * d, lambda k: rows[:, k].astype(np.float64), is_array=True)


def _read_parquet(path: Path) -> _Table:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path)
    except pa.ArrowException as error:
        raise ValueError(f"{path} is not a Parquet file: {error}") from None
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    return _Table(
        table.num_rows,
        table.column_names,
        [_is_number_type(field.type) and field.name not in index for field in table.schema],
        lambda k: _as_floats(path, table, k, "."),
    )


def _read_text(path: Path, text_options: TextOptions) -> _Table:
    from gpukde.cli import text_tables

    table, layout = text_tables.read(path, text_options)
    return _Table(
        table.num_rows,
        table.column_names,
        [
            _is_number_type(column.type) or text_tables.is_mostly_numbers(column)
            for column in table.columns
        ],
        lambda k: _as_floats(path, table, k, layout.decimal_mark),
        layout.notes,
    )


def _is_number_type(kind: "pa.DataType") -> bool:
    from pyarrow import types

    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def _as_floats(path: Path, table: "pa.Table", k: int, decimal_mark: str) -> np.ndarray:
    """Column k, with NaN where a value is missing. Other text in it is an error."""
    column = table.column(k)
    if _is_number_type(column.type):
        return column.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    values = np.empty(table.num_rows)
    for row, cell in enumerate(column.to_pylist()):
        text = "" if cell is None else str(cell).strip()
        try:
            values[row] = np.nan if text in MISSING else _parse_number(text, decimal_mark)
        except ValueError:
            raise ValueError(
                f"{path}, data row {row + 1}, column {table.column_names[k]!r}: {text!r} is not "
                "a number; correct it, or choose columns with -c"
            ) from None
    return values


def _parse_number(text: str, decimal_mark: str) -> float:
    other_mark = "," if decimal_mark == "." else "."
    if other_mark in text or "_" in text:  # Python would read 1_000 as a number.
        raise ValueError(text)
    return float(text.replace(decimal_mark, "."))
