"""What a file's extension says of it, for reading and for writing."""

from pathlib import PurePath
from typing import NamedTuple

_FORMATS = {
    ".csv": "csv",
    ".txt": "csv",
    ".dat": "csv",
    "": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".feather": "feather",
    ".arrow": "feather",
    ".xlsx": "xlsx",
    ".xlsm": "other workbook",
    ".xlsb": "other workbook",
    ".xls": "other workbook",
    ".ods": "other workbook",
    ".npy": "npy",
    ".npz": "npz",
}
#: By Arrow's names for them.
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
TEXT_DELIMITERS = {"csv": ",", "tsv": "\t"}
FCS_SUFFIXES = (".fcs", ".lmd")
_SHEET_ROWS = 1 << 20


class FileFormat(NamedTuple):
    name: str  # one of the values of `_FORMATS`, or "unknown"
    compression: str | None

    @classmethod
    def of(cls, path: PurePath) -> "FileFormat":
        compression = _COMPRESSIONS.get(path.suffix.lower())
        uncompressed = path.with_suffix("") if compression else path
        return cls(_FORMATS.get(uncompressed.suffix.lower(), "unknown"), compression)


def is_text(path: PurePath) -> bool:
    return FileFormat.of(path).name in TEXT_DELIMITERS


def check_table(path: PurePath, rows: int = 0) -> None:
    """Raise unless a table with so many rows under its header can be written to `path`."""
    name, compression = FileFormat.of(path)
    if not is_text(path) and (compression or name not in ("parquet", "feather", "xlsx")):
        raise ValueError(
            f"{path} must end in .csv, .tsv, .parquet, .feather or .xlsx; the first two may have "
            ".gz, .zst or .bz2 after them"
        )
    if name == "xlsx" and rows >= _SHEET_ROWS:
        raise ValueError(
            f"{path} cannot hold so many rows, as a sheet ends at {_SHEET_ROWS:,}; write .csv or "
            ".parquet"
        )
