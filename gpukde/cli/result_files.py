"""The tables and grids that the commands write, each with a way to recognise an earlier one."""

import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpukde.cli import file_formats
from gpukde.cli.chosen_rows import ChosenRows
from gpukde.cytometry import Gating
from gpukde.estimators.grid import Grid, enclosing

_COUNTS_HEADER = ["file", "population", "parent", "count", "share", "at_limit"]
_OPTIONAL_COUNTS = re.compile("median |percent_of_parent$")
_LABELS_HEADER = ["file", "event", "label", "population"]
_MEMBER_PREFIX = "in "
#: Rows are written so many at a time, as each part is first copied to Arrow's layout.
_ROWS_AT_ONCE = 1 << 18
_DENSITY_LABEL = re.compile("density_*")
#: We write every digit of a float64. R and spreadsheets stop at 15, and measurements far sooner.
_FULL_PRECISION = re.compile(r"[1-9](\.?\d){15}")


def write_densities(
    file: IO[bytes], path: Path, data: ChosenRows, densities: np.ndarray
) -> list[str]:
    """For `density --out`: the chosen columns, the density, (n,), and the file's other columns.

    Returns any notes.
    """
    table = data.other_columns
    assert table
    label = _density_label(data.labels)
    spare_label = _density_label([*data.labels, label, *table.names])
    other_names = [spare_label if name == label else name for name in table.names]
    others = [table.copy_of(k, file_formats.is_text(path)) for k in range(len(table.names))]
    chosen = [
        values if text is None else text
        for values, text in zip(data.rows.values.T, data.spellings, strict=True)
    ]
    columns = table.with_blank_rows([*chosen, densities, *others])
    notes = _write(file, path, "densities", [*data.labels, label, *other_names], _in_parts(columns))
    if spare_label in other_names:
        notes.append(f"the input's own column {label} is written as {spare_label}")
    return notes


def _in_parts(columns: list[Any]) -> Iterator[list[Any]]:
    for start in range(0, len(columns[0]), _ROWS_AT_ONCE):
        yield [column[start : start + _ROWS_AT_ONCE] for column in columns]


def is_densities(path: Path, source: Path, kind: str = "densities") -> bool:
    """Whether this is a table of ours with densities, and is not more data like the `source`.

    Real tables may have a column named density too, so in text the spelling must be ours as well:
    every name in quotes, and densities with all their digits.
    """

    def has_our_rows(header_line: str, rows: list[list[str]]) -> bool:
        header = rows[0]
        quoted = ['"' + name.replace('"', '""') + '"' for name in header]
        places = [k for k, name in enumerate(header) if k and _DENSITY_LABEL.fullmatch(name)]
        densities = (cell for row in rows[1:] for k in places for cell in row[k : k + 1])
        return (
            header_line in (",".join(quoted), "\t".join(quoted))
            and any(map(_FULL_PRECISION.search, densities))
            and not _starts_with(source, header_line)
        )

    return _was_written(path, kind, has_our_rows)


def _starts_with(source: Path, line: str) -> bool:
    start = f"{line}\n".encode()
    if not source.is_file():
        return False
    with source.open("rb") as file:
        return file.read(len(start)) == start


def _density_label(names: Sequence[str]) -> str:
    label = "density"
    while label in names:
        label += "_"
    return label


def write_grid(
    file: IO[bytes],
    path: Path,
    names: Sequence[str],
    fits: Mapping[str, Any],
    size: int | None,
    by: str | None,
) -> None:
    """For `density --grid`. With `by`, the groups' estimates share one grid."""
    grids = _on_one_grid(list(fits.values()), size)
    if path.suffix.lower() == ".npz":
        values = [grid.values for grid in grids]
        H = [fit.bandwidth_.H for fit in fits.values()]
        axes: dict[str, Any] = {f"axis{k}": axis for k, axis in enumerate(grids[0].axes)}
        if by:
            np.savez(file, columns=names, values=values, H=H, groups=list(fits), **axes)
        else:
            np.savez(file, columns=names, values=values[0], H=H[0], **axes)
        return
    import pyarrow as pa

    nodes = [axis.ravel() for axis in np.meshgrid(*grids[0].axes, indexing="ij")]
    parts = (
        [*nodes, grid.values.ravel(), *([pa.repeat(group, grid.values.size)] if by else [])]
        for group, grid in zip(fits, grids, strict=True)
    )
    last = [by] if by else []
    _write(file, path, "grid", [*names, _density_label([*names, *last]), *last], parts)


def _on_one_grid(fits: list[Any], size: int | None) -> list[Grid]:
    grids = [fit.grid(size) for fit in fits]
    if len(grids) == 1:
        return grids
    window = enclosing([[axis[[0, -1]] for axis in grid.axes] for grid in grids])
    return [fit.grid(size, window) for fit in fits]


def is_grid(path: Path, source: Path) -> bool:
    if path.suffix.lower() != ".npz":
        return is_densities(path, source, "grid")
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        others = {name for name in archive.namelist() if not re.fullmatch(r"axis\d+\.npy", name)}
        return others - {"groups.npy"} == {"values.npy", "columns.npy", "H.npy"}
    return False


def write_counts(file: IO[bytes], result: Gating, path: Path) -> None:
    """For `--table`: a row for each population in each file."""
    columns = result.table()
    _write(file, path, "counts", list(columns), [list(columns.values())])


def is_counts(path: Path) -> bool:
    def has_our_header(line: str, rows: list[list[str]]) -> bool:
        return [name for name in rows[0] if not _OPTIONAL_COUNTS.match(name)] == _COUNTS_HEADER

    return _was_written(path, "counts", has_our_header)


def write_labels(file: IO[bytes], result: Gating, path: Path) -> None:
    """For `populations --out`: a row for each event of each file."""
    _write(file, path, "labels", _LABELS_HEADER, _label_batches(result))


def is_labels(path: Path) -> bool:
    return _was_written(path, "labels", lambda line, rows: rows[0] == _LABELS_HEADER)


def write_members(file: IO[bytes], result: Gating, path: Path) -> None:
    """For `gate --out`: a row for each event of each file, with a 0 or 1 for each gate."""
    header = [*_LABELS_HEADER[:2], *(_MEMBER_PREFIX + name for name in result.names)]
    _write(file, path, "members", header, _member_batches(result))


def is_members(path: Path) -> bool:
    def has_our_header(line: str, rows: list[list[str]]) -> bool:
        gates = [name for name in rows[0] if name.startswith(_MEMBER_PREFIX)]
        return bool(gates) and rows[0] == [*_LABELS_HEADER[:2], *gates]

    return _was_written(path, "members", has_our_header)


def _member_batches(result: Gating) -> Iterator[list[Any]]:
    import pyarrow as pa

    for k, (name, size) in enumerate(zip(result.files, result.sizes, strict=True)):
        gates = [
            result.members(k, gate).view(np.int8)
            if gate in result.member_bits[k]
            else pa.nulls(size, pa.int8())  # A workspace's files may have different gates.
            for gate in result.names
        ]
        for part in _in_parts([np.arange(1, size + 1), *gates]):
            yield [pa.repeat(name, len(part[0])), *part]


def _label_batches(result: Gating) -> Iterator[list[Any]]:
    import pyarrow as pa

    # Shifted by one place, so that the label -1 has no name.
    names = pa.array([None, *result.names], pa.string())
    for counts, all_labels in zip(result.counts, result.labels, strict=True):
        for event_numbers, labels in _in_parts([np.arange(1, len(all_labels) + 1), all_labels]):
            files = pa.repeat(counts[0].file, len(labels))
            yield [files, event_numbers, labels, names.take(labels + 1)]


# Arrow is slow to import, so it is imported only by a command that has a table for an output.


def _write(
    file: IO[bytes], path: Path, kind: str, names: Sequence[str], parts: Iterable[Sequence[Any]]
) -> list[str]:
    from gpukde.cli import table_writing

    return table_writing.write(file, path, kind, names, parts)


def _was_written(
    path: Path, kind: str, has_our_rows: Callable[[str, list[list[str]]], bool]
) -> bool:
    from gpukde.cli import table_writing

    return table_writing.was_written(path, kind, has_our_rows)
