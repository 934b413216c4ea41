"""Read any kind of file as a `Sample`."""

import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde.cli.file_formats import FCS_SUFFIXES
from gpukde.cli.table_options import TableOptions
from gpukde.cytometry import Sample, read_fcs
from gpukde.cytometry.channels import Channel
from gpukde.cytometry.fcs import UnreadDataSets
from gpukde.cytometry.fcs_text import HEADER, HEADER_BYTES

if TYPE_CHECKING:
    from gpukde.cli.table import Table

_SUMMARY_LABEL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.I)
#: A label that also occurs in this many first rows is a category, and not a summary's.
_ROWS_SEARCHED_FOR_LABEL = 1000


@dataclass(eq=False)
class TableSample(Sample):
    """A file that is not FCS."""

    table: "Table" = field(kw_only=True, repr=False)
    #: By position: what each column that is not used by default holds, and what others may hold.
    unused: dict[int, str] = field(kw_only=True)
    doubtful: dict[int, str] = field(kw_only=True)

    def notes_on_default_columns(self, set_aside: Sequence[str]) -> list[str]:
        """What to say if no columns are named. Those `set_aside` have another use."""
        known = set(map(self.index, set_aside))

        def listed(contents: dict[int, str]) -> str:
            positions = sorted(contents.keys() - known)
            return ", ".join(f"{self.channels[k]} ({contents[k]})" for k in positions)

        headings = {"not used": self.unused, "used, though perhaps not measured": self.doubtful}
        return [f"{heading}: {text}" for heading, of in headings.items() if (text := listed(of))]


def read(
    path: Path, options: TableOptions, keeps_cells: bool = False, **fcs_options: Any
) -> Sample:
    """FCS is known by its header, and the rest by their extension. "-" is standard input.

    Unless it `keeps_cells`, a table's column is replaced by its numbers once those are read.
    `fcs_options` go to `read_fcs`.
    """
    is_standard_input = str(path) == "-"
    if not is_standard_input and (path.is_dir() or not path.exists()):
        raise ValueError(f"there is no file {path}")
    if path.is_file() and _is_fcs(path):
        with warnings.catch_warnings(action="ignore", category=UnreadDataSets):  # A note says it.
            return read_fcs(path, **fcs_options)

    from gpukde.cli import row_labels, table_reading  # They import Arrow, which FCS does not need.

    source = "standard input" if is_standard_input else str(path)
    table = table_reading.read(path, source, options)
    if not table.cells.num_rows:
        raise ValueError(f"{source} has no rows")
    if table.text_may_be_numbers:
        _refuse_summary_row(table)
    unused, doubtful = row_labels.find(table)
    channels = [
        Channel(name or f"(column {k + 1})", kind="text" if k in unused else "linear")
        for k, name in enumerate(table.names)
    ]

    @cache
    def column(k: int) -> np.ndarray:
        release_memory()
        values = table.numbers(k)
        if not keeps_cells:
            table.set_numbers(k, values)
        return values

    compensation = fcs_options.get("compensation")
    return TableSample(
        source,
        table.cells.num_rows,
        channels,
        lambda k, rows: column(k)[rows],
        compensation=None if compensation == "file" else compensation,  # A table has no matrix.
        transforms=fcs_options.get("transforms"),
        allow_missing=fcs_options.get("allow_missing", False),
        notes=table.notes,
        table=table,
        unused=unused,
        doubtful=doubtful,
    )


def release_memory() -> None:
    """Give the system back the room that a table's cells, or any work since, have left."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()


def table_of(sample: Sample) -> "Table":
    """All of a file's columns, as it stores them."""
    from gpukde.cli.table import Table

    if isinstance(sample, TableSample):
        return sample.table
    columns = {}
    for name in sample.channels:
        values = sample.values(name, "raw")[:, 0]
        with np.errstate(over="ignore"):
            singles = values.astype(np.float32)  # As most are stored, and quicker to spell.
        columns[name] = singles if np.array_equal(singles, values, equal_nan=True) else values
    return Table.of_arrays(sample.name, columns)


def _is_fcs(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(HEADER_BYTES)
    return bool(HEADER.match(start)) or path.suffix.lower() in FCS_SUFFIXES


def _refuse_summary_row(table: "Table") -> None:
    if table.cells.num_rows < 2:
        return
    for column in table.cells.columns:
        label = str(column[-1].as_py()).strip()
        earlier = column[:-1][:_ROWS_SEARCHED_FOR_LABEL]
        if _SUMMARY_LABEL.fullmatch(label) and column[-1] not in earlier:
            raise ValueError(
                f"{table.source} ends with a row labelled {label!r}, which is not a point; "
                "remove it"
            )
