"""The rows that `bandwidth` and `density` work on: the chosen columns of a file, and its groups."""

from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukde.cli import file_formats, maps, options, tables
from gpukde.cytometry.dimensions import Dimension, on_scales
from gpukde.cytometry.sample import Sample
from gpukde.cytometry.scales import Linear, Log, Scale
from gpukde.data.labels import NamedRows

if TYPE_CHECKING:
    from gpukde.cli.table import Table

#: One decade up to 10 goes from 0 to 1, so this is the common logarithm.
_LOG10 = Log(T=10, M=1)
#: A column with more values than this is a measurement or an identifier, and not a grouping.
_MOST_GROUPS = 1000
#: Fewer rows are soon spelled again, and their text would add much to the memory of a selector.
_ROWS_WORTH_COPYING = 1 << 22


@dataclass(frozen=True)
class ChosenRows:
    """A row with a missing value keeps its place, with NaN."""

    rows: NamedRows  # on their display scales
    rows_for_selectors: NamedRows  # the same, but for an FCS file: see `_without_artefacts`
    labels: list[str]  # the columns' names in outputs, such as log10(price)
    scales: list[Scale]
    bounds: list[tuple[float, float]] | None  # on the display scales
    weights: dict[str, Any]  # empty, or the `sample_weight` or `counts` keyword
    is_complete: np.ndarray  # (n,)
    groups: dict[str, np.ndarray]  # with --by, the positions of each group's rows
    notes: list[str]
    other_columns: "Table | None"  # those that --out copies
    #: For each column of `rows`, the file's own text or None. Copying that to an output of text is
    #: many times quicker than spelling the numbers again.
    spellings: list[Any]

    @property
    def n_complete(self) -> int:
        return int(self.is_complete.sum())

    def n_complete_in(self, group: str) -> int:
        return int(self.is_complete[self.groups.get(group, slice(None))].sum())

    def of_group(self, name: str) -> "ChosenRows":
        members = self.groups[name]
        rows = replace(self.rows, values=self.rows.values[members])
        for_selectors = rows
        if self.rows_for_selectors is not self.rows:
            for_selectors = replace(rows, values=self.rows_for_selectors.values[members])
        return replace(
            self,
            rows=rows,
            rows_for_selectors=for_selectors,
            weights={keyword: values[members] for keyword, values in self.weights.items()},
            is_complete=self.is_complete[members],
            groups={},
        )


def read(arguments: Namespace, out: Path | None = None) -> ChosenRows:
    """The file's cells are kept only if they are to be copied to `out`."""
    data = _read(arguments, out)
    tables.release_memory()
    return data


def _read(arguments: Namespace, out: Path | None) -> ChosenRows:
    weight_column = arguments.weights or arguments.counts
    set_aside = [name for name in (weight_column, arguments.by) if name]
    reader = options.Reader(arguments, set_aside, keeps_cells=bool(out or arguments.by))
    sample = reader(arguments.file)
    if "lat" in arguments and maps.is_asked_for(arguments):
        names = maps.columns_of(sample, arguments.columns)
    else:
        names = sample.detectors(arguments.columns)
    if not arguments.columns:
        names = [name for name in names if [name] not in map(sample.detectors, set_aside)]
    sample.require_some(names)

    # Missing values are let through here, so that the error can count them all.
    sample.allow_missing = True
    dimensions = sample.dimensions(names)
    notes = list(reader.notes)
    rows = sample.values_for(dimensions)
    labels = list(names)
    for k in {options.position_among(names, sample, name, "--log") for name in arguments.log}:
        notes += _blank_non_positive(rows[:, k], sample.name, names[k], arguments.drop_missing)
        dimensions[k] = dimensions[k]._replace(scale=_LOG10)
        labels[k] = f"log10({names[k]})"
    if sample.is_fcs or arguments.transform:
        notes = [*map(sample.describe, dimensions), *notes]
    scales = [dimension.scale for dimension in dimensions]
    bounds = options.bounds(arguments, sample, names)
    if bounds:
        _check_within(bounds, rows, sample.name, names, arguments.boundary == "periodic")
        bounds = [_on_scale(ends, scale) for ends, scale in zip(bounds, scales, strict=True)]
    if any(scale != Linear() for scale in scales):
        on_scales(rows, dimensions, in_place=True)

    is_missing = dict(zip(names, ~np.isfinite(rows.T), strict=True))
    weights = {}
    if weight_column:
        values = sample.values(weight_column, "raw")[:, 0]
        weights["counts" if arguments.counts else "sample_weight"] = values
        is_missing[weight_column] = ~np.isfinite(values)
    table = tables.table_of(sample) if out or arguments.by else None
    groups: dict[str, np.ndarray] = {}
    if table and arguments.by:
        groups = table.groups(sample.index(arguments.by), _MOST_GROUPS)
        is_missing[arguments.by] = np.ones(sample.n, bool)
        for members in groups.values():
            is_missing[arguments.by][members] = False
    is_complete, missing_notes = _complete_rows(sample.name, is_missing, arguments.drop_missing)
    notes += missing_notes

    named_rows = for_selectors = NamedRows(rows, names, is_frozen=True)
    if sample.is_fcs:
        at_limit = sample.at_limit(names)
        clean = _without_artefacts(sample, dimensions, at_limit | ~is_complete)
        for_selectors = NamedRows(clean.clip(*np.transpose(bounds)) if bounds else clean, names)
        notes.append(f"{at_limit.sum():,} events at a channel's limit do not set the bandwidth")
    spellings: list[Any] = [None] * len(names)
    # A missing value has many spellings, and is written as an empty cell.
    may_copy = sample.n >= _ROWS_WORTH_COPYING and not missing_notes
    if table and out and file_formats.is_text(out) and may_copy:
        for k, dimension in enumerate(dimensions):
            if dimension.scale == Linear() and not dimension.compensation:
                spellings[k] = table.spelling(sample.index(names[k]))
    replaced = [sample.index(name) for name in names if name in labels]
    return ChosenRows(
        rows=named_rows,
        rows_for_selectors=for_selectors,
        labels=labels,
        scales=scales,
        bounds=bounds,
        weights=weights,
        is_complete=is_complete,
        groups=groups,
        notes=notes,
        other_columns=table.without(replaced) if table and out else None,
        spellings=spellings,
    )


def _cell(file: str, row: int, column: str) -> str:
    """Where a value is, for an error."""
    return f"{file}, data row {row + 1}, column {column!r}"


def _blank_non_positive(values: np.ndarray, file: str, name: str, may_drop: bool) -> list[str]:
    """Make the values that have no logarithm missing, in place. Returns a note on them."""
    has_no_log = values <= 0
    if not has_no_log.any():
        return []
    row = int(has_no_log.argmax())
    extent = f"{has_no_log.sum():,} value(s) of {name} are 0 or less"
    if not may_drop:
        raise ValueError(
            f"{_cell(file, row, name)}: {values[row]:g} has no logarithm. In "
            f"all, {extent}; add --drop-missing to skip them, or use --transform arcsinh:1"
        )
    values[has_no_log] = np.nan
    return [f"{extent}, and count as missing"]


def _check_within(
    bounds: list[tuple[float, float]],
    rows: np.ndarray,
    file: str,
    names: list[str],
    is_periodic: bool,
) -> None:
    for name, values, (low, high) in zip(names, rows.T, bounds, strict=True):
        if is_periodic and np.isfinite([low, high]).all():  # On 0:360, -10 means 350.
            continue
        is_outside = np.isfinite(values) & ((values < low) | (values > high))
        if is_outside.any():
            row = int(is_outside.argmax())
            raise ValueError(
                f"{_cell(file, row, name)}: {values[row]} is outside the "
                f"bounds {low:g}:{high:g}, as are {is_outside.sum():,} value(s) in all"
            )


def _on_scale(ends: tuple[float, float], scale: Scale) -> tuple[float, float]:
    low, high = scale(np.array(ends))
    return -np.inf if isinstance(scale, Log) and ends[0] <= 0 else float(low), float(high)


def _complete_rows(
    file: str, is_missing: dict[str, np.ndarray], may_drop: bool
) -> tuple[np.ndarray, list[str]]:
    """Which rows have every value, and a note on the rest. Each mask has shape (n,)."""
    incomplete = np.logical_or.reduce(list(is_missing.values()))
    if not incomplete.any():
        return ~incomplete, []
    by_column = ", ".join(f"{name} {m.sum():,}" for name, m in is_missing.items() if m.any())
    extent = f"{incomplete.sum():,} of {len(incomplete):,} rows have a missing value ({by_column})"
    if incomplete.all():
        raise ValueError(f"{file}: {extent}; choose other columns with -c")
    if not may_drop:
        row = int(incomplete.argmax())
        column = next(name for name, mask in is_missing.items() if mask[row])
        raise ValueError(
            f"{_cell(file, row, column)}: the value is missing or infinite. "
            f"In all, {extent}; add --drop-missing to skip them, or choose columns with -c"
        )
    return ~incomplete, [f"{extent}, and are skipped"]


def _without_artefacts(
    sample: Sample, dimensions: list[Dimension], left_out: np.ndarray
) -> np.ndarray:
    """The events with their rounding undone, and NaN for those left out, as at a limit.

    A selector would take the ties of either kind for fine structure.
    """
    rows = on_scales(sample.values_for(dimensions, dequantise=True), dimensions)
    rows[left_out] = np.nan
    return rows
