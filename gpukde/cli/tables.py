"""Read any kind of file as a `Sample`, and write tables."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpukde.cytometry import Sample, read_fcs
from gpukde.cytometry.sample import Channel
from gpukde.engine.inputs import as_rows

#: Each column's name, whether it is used by default, and a function from its place to its values.
Columns = tuple[Sequence[str], Sequence[bool], Callable[[int], np.ndarray]]


def read(path: Path, decimal: str | None = None, **options: Any) -> Sample:
    """`options` are those of `read_fcs`."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    suffix = path.suffix.lower()
    if suffix in (".fcs", ".lmd"):
        return read_fcs(path, **options)
    if suffix in (".xlsx", ".xls", ".ods", ".npz", ".zip", ".gz"):
        raise ValueError(f"{path} cannot be read; use CSV, TSV, Parquet, .npy or FCS")
    n, (names, used, column) = _npy(path) if suffix == ".npy" else _arrow(path, decimal)
    if not n:
        raise ValueError(f"{path} has no rows")
    # One with no name is a data frame's row index.
    channels = [
        Channel(name or f"(column {k + 1})", kind="linear" if name and use else "text")
        for k, (name, use) in enumerate(zip(names, used, strict=True))
    ]
    whole, matrix = cache(column), options.get("compensation")
    return Sample(
        str(path),
        n,
        channels,
        lambda k, rows: whole(k)[rows],
        compensation=None if matrix == "file" else matrix,
        transforms=options.get("transforms"),
        allow_missing=options.get("allow_missing", False),
    )


def _npy(path: Path) -> tuple[int, Columns]:
    try:
        array = np.lib.format.open_memmap(path, "r")
        if names := array.dtype.names:
            used = [array.dtype[name].kind in "iuf" for name in names]
            return array.size, (names, used, lambda k: array[names[k]].ravel().astype(np.float64))
        rows = as_rows(array)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{path} is not an array of numbers with a row for each point: {error}"
        ) from None
    numbered = [str(k + 1) for k in range(rows.shape[1])]
    return len(rows), (numbered, [True] * len(numbered), lambda k: rows[:, k].astype(np.float64))


def _arrow(path: Path, decimal: str | None) -> tuple[int, Columns]:
    import pyarrow as pa

    from gpukde.cli import text_tables

    def has_numbers(kind: pa.DataType) -> bool:
        return bool(
            pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        )

    if path.suffix.lower() in (".parquet", ".pq"):
        import pyarrow.parquet

        try:
            table, mark = pyarrow.parquet.read_table(path), "."
        except pa.ArrowException as error:
            raise ValueError(f"{path} is not a Parquet file: {error}") from None
        used = [
            has_numbers(each.type) and not each.name.startswith("__index_level")
            for each in table.schema
        ]
    else:
        table, used, mark = text_tables.read(path, decimal)
        used = [
            has_numbers(each.type) or (use and each.type == pa.string())
            for each, use in zip(table.schema, used, strict=True)
        ]

    def column(k: int) -> np.ndarray:
        if has_numbers(table.schema[k].type):
            return table.column(k).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        values = np.empty(table.num_rows)
        for row, cell in enumerate(table.column(k).to_pylist()):
            text = "" if cell is None else str(cell).strip()
            try:
                values[row] = np.nan if text in text_tables.MISSING else _number(text, mark)
            except ValueError:
                raise ValueError(
                    f"{path}, data row {row + 1}, column {table.column_names[k]!r}: {text!r} is "
                    "not "
                    "a number; correct it, or choose columns with -c"
                ) from None
        return values

    return table.num_rows, (table.column_names, used, column)


def _number(text: str, mark: str) -> float:
    """Python reads 1_000 as a number, so the other mark is made into something that it cannot."""
    return float(text.translate(str.maketrans(",._", ".!!" if mark == "," else "!.!")))


def write_csv(path: Path, names: Sequence[str], batches: Any) -> None:
    """Each batch is a list of columns. NaN and None are written as empty fields."""
    import pyarrow as pa
    import pyarrow.csv

    with path.open("wb") as file:
        for k, columns in enumerate(batches):
            arrays = [
                each if isinstance(each, pa.Array) else pa.array(each, from_pandas=True)
                for each in columns
            ]
            table = pa.table(arrays, names=[as_text(name) for name in names])
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not k))


def as_text(text: str) -> str:
    """A spreadsheet would run a field that starts like a formula."""
    return f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text
