"""The tables and grids that the commands write, each with a way to recognise an earlier one."""

import csv
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpukde import KDE
from gpukde.cytometry import Gating

_COUNTS_HEADER = ["file", "population", "parent", "count", "share", "at_limit"]
_MEDIAN_PREFIX = "median "
_LABELS_HEADER = ["file", "event", "label", "population"]
#: Labels are written so many at a time, as a file's name is repeated in memory for each.
_LABELS_AT_ONCE = 1 << 20
#: Enough of a file to hold any header of ours, and the row under it.
_BYTES_TO_RECOGNISE = 1 << 20
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_ONLY_NUMBERS = re.compile(r"([-+.,\de]|inf)*")


def write_densities(
    file: IO[bytes], names: Sequence[str], rows: np.ndarray, densities: np.ndarray
) -> None:
    """For `density --out`: the rows, (n, d), and the density at each, (n,)."""
    _write_csv(file, [*names, _density_label(names)], [[*rows.T, densities]])


def is_densities(path: Path, source: Path) -> bool:
    """Whether this is what `write_densities` writes, and is not more data like the `source`.

    Real tables may end with a column named density too, so the spelling must be ours as well:
    every name in quotes, and nothing but numbers under them.
    """
    header_line, first_row = _first_two_lines(path)
    header = _fields(header_line)
    quoted = ",".join('"' + name.replace('"', '""') + '"' for name in header)
    return (
        len(header) > 1
        and all(header)
        and header[-1] == _density_label(header[:-1])
        and header_line == quoted
        and bool(_ONLY_NUMBERS.fullmatch(first_row))
        and not (source.is_file() and header_line == _first_two_lines(source)[0])
    )


def _density_label(names: Sequence[str]) -> str:
    label = "density"
    while label in names:
        label += "_"
    return label


def write_grid(file: IO[bytes], names: Sequence[str], kde: KDE, size: int | None) -> None:
    """For `density --grid`."""
    grid = kde.grid(size)
    axes: dict[str, Any] = {f"axis{k}": axis for k, axis in enumerate(grid.axes)}
    np.savez(file, values=grid.values, columns=names, H=kde.bandwidth_.H, **axes)


def is_grid(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except zipfile.BadZipFile:
        return False
    others = {name for name in members if not re.fullmatch(r"axis\d+\.npy", name)}
    return others == {"values.npy", "columns.npy", "H.npy"}


def write_counts(file: IO[bytes], result: Gating) -> None:
    """For `--table`: a row for each population in each file."""
    counts = [count for of_file in result.counts for count in of_file]
    channels = list(dict.fromkeys(channel for count in counts for channel in count.medians))
    rows = [
        (
            _not_a_formula(count.file),
            _not_a_formula(count.population),
            count.parent and _not_a_formula(count.parent),
            count.events,
            count.share,
            count.at_limit,
            *(count.medians.get(channel, np.nan) for channel in channels),
        )
        for count in counts
    ]
    header = [*_COUNTS_HEADER, *(_MEDIAN_PREFIX + channel for channel in channels)]
    _write_csv(file, header, [list(zip(*rows, strict=True))])


def is_counts(path: Path) -> bool:
    header = _fields(_first_two_lines(path)[0])
    return [name for name in header if not name.startswith(_MEDIAN_PREFIX)] == _COUNTS_HEADER


def write_labels(file: IO[bytes], result: Gating) -> None:
    """For `populations --out`: a row for each event of each file."""
    _write_csv(file, _LABELS_HEADER, _label_batches(result))


def is_labels(path: Path) -> bool:
    return _fields(_first_two_lines(path)[0]) == _LABELS_HEADER


def _label_batches(result: Gating) -> Iterator[list[Any]]:
    import pyarrow as pa

    # Shifted by one place, so that the label -1 has no name.
    names = pa.array([None, *map(_not_a_formula, result.names)])
    for counts, all_labels in zip(result.counts, result.labels, strict=True):
        for start in range(0, len(all_labels), _LABELS_AT_ONCE):
            labels = all_labels[start : start + _LABELS_AT_ONCE]
            files = pa.repeat(_not_a_formula(counts[0].file), len(labels))
            event_numbers = start + 1 + np.arange(len(labels))
            yield [files, event_numbers, labels, names.take(labels + 1)]


def _write_csv(file: IO[bytes], header: Sequence[str], batches: Iterable[list[Any]]) -> None:
    """Each batch is a list of columns. NaN and None are written as empty fields."""
    import pyarrow as pa
    import pyarrow.csv

    names = [_not_a_formula(name) for name in header]
    for number, columns in enumerate(batches):
        arrays = [
            column if isinstance(column, pa.Array) else pa.array(column, from_pandas=True)
            for column in columns
        ]
        options = pyarrow.csv.WriteOptions(include_header=number == 0)
        pyarrow.csv.write_csv(pa.table(arrays, names=names), file, options)


def _not_a_formula(text: str) -> str:
    """A spreadsheet would run a field that starts like a formula, unless an apostrophe leads."""
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _first_two_lines(path: Path) -> tuple[str, str]:
    with path.open("rb") as file:
        text = file.read(_BYTES_TO_RECOGNISE).decode(errors="replace")
    first, second, *_ = [*text.split("\n", 2), ""]
    return first, second


def _fields(line: str) -> list[str]:
    try:
        return next(csv.reader([line]))
    except csv.Error:
        return []
