"""Read a file of any format but FCS as a `Table`. Its extension gives the format."""

import io
import sys
import tokenize
import zipfile
import zlib
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from gpukde.cli import arrow_process, text_tables, workbooks
from gpukde.cli.file_formats import FileFormat
from gpukde.cli.table import Table
from gpukde.cli.table_options import TableOptions
from gpukde.data.inputs import as_rows


def read(path: Path, source: str, options: TableOptions) -> Table:
    """`source` is what messages call the file."""
    arrow_process.use_system_memory()
    file_format, content = _unpacked(path, source)
    if file_format not in ("parquet", "feather"):
        arrow_process.leave_pandas_out()
    match file_format:
        case "npy":
            return _read_npy(source, content)
        case "npz":
            raise ValueError(f"{source} is an archive of arrays; save the one to use as .npy")
        case "parquet" | "feather":
            return _read_arrow(source, content, file_format)
        case "xlsx" | "other workbook":
            return workbooks.read(source, content, options)
    return text_tables.read(source, content, options)


def _unpacked(path: Path, source: str) -> tuple[str, bytes]:
    """The format and the content, out of any compression."""
    content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    file_format = FileFormat.of(path)
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                member = _only_file(archive, source)
                return FileFormat.of(PurePath(member)).name, archive.read(member)
        if file_format.compression:
            content = pa.input_stream(pa.py_buffer(content), file_format.compression).read()
    # RuntimeError is zipfile's word for a password, or for a compression that it lacks.
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{source} cannot be unpacked as {path.suffix}: {error}") from None
    return file_format.name, content


def _only_file(archive: zipfile.ZipFile, source: str) -> str:
    # Beside each file, macOS packs a hidden one.
    files = [
        member.filename
        for member in archive.infolist()
        if not (member.is_dir() or PurePath(member.filename).name.startswith("."))
    ]
    if len(files) != 1:
        raise ValueError(f"{source} holds {len(files)} files; unpack it, and name the table")
    return files[0]


def _read_npy(source: str, content: bytes) -> Table:
    try:
        array = np.lib.format.read_array(io.BytesIO(content))
        if fields := array.dtype.names:
            return Table.of_arrays(source, {field: array[field].ravel() for field in fields})
        rows = as_rows(array)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError, pa.ArrowException) as error:
        raise ValueError(
            f"{source} is not an array of numbers with a row for each point: {error}"
        ) from None
    if rows.dtype == bool:
        rows = rows.view(np.uint8)
    table = Table.of_arrays(source, {str(k + 1): column for k, column in enumerate(rows.T)})
    table.may_have_labels = False
    return table


def _read_arrow(source: str, content: bytes, file_format: str) -> Table:
    from pyarrow import ipc, parquet

    file = pa.BufferReader(content)
    try:
        if file_format == "parquet":
            cells = parquet.ParquetFile(file).read()
        else:
            cells = ipc.open_file(file).read_all()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} is not a {file_format.title()} file: {error}") from None
    if not any("[ns" in str(kind) for kind in cells.schema.types):
        arrow_process.leave_pandas_out()
    index = (cells.schema.pandas_metadata or {}).get("index_columns", [])
    return Table(source, cells, index=index)
