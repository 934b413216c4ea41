"""The commands that choose a bandwidth or estimate a density, for one file."""

from argparse import Namespace
from time import perf_counter
from typing import IO, Any, NamedTuple

import numpy as np

import gpukde
from gpukde.bandwidth.selector import METHODS
from gpukde.cli import figures, options, result_files, summaries
from gpukde.cli.outputs import Outputs
from gpukde.cli.summaries import Report
from gpukde.cytometry.pool import NamedRows
from gpukde.cytometry.sample import Dimension, Sample, on_scales
from gpukde.cytometry.scales import Linear, Scale

_DEMO_POINTS = 1_000_000


def bandwidth(arguments: Namespace) -> Report:
    """Choose a bandwidth for columns of a file."""
    data = _read(arguments)
    keywords = {
        "form": arguments.form,
        "derivative_order": arguments.derivative_order,
        "pilot": arguments.pilot,
        "stages": arguments.stages,
        "nan_policy": "omit",
        **data.weights,
        **options.engine_settings(arguments),
    }
    every_method = arguments.method == "all"
    with gpukde.explain() as steps:
        # If even the default fails, the sample or the options are at fault, and that is an error.
        first_method = "auto" if every_method else arguments.method
        chosen = gpukde.select_bandwidth(data.rows_for_selectors, first_method, **keywords)
        answers: dict[str, gpukde.Bandwidth | str] = {first_method: chosen}
        for method in METHODS if every_method else ():
            if method not in answers:
                answers[method] = _bandwidth_or_reason(data.rows_for_selectors, method, keywords)
    report = summaries.of_bandwidth(data.n_complete, data.rows.columns, chosen, steps)
    if every_method:
        report = summaries.of_selectors(report.summary, answers)
    return Report(report.summary, report.lines, data.notes)


def _bandwidth_or_reason(
    rows: NamedRows, method: str, keywords: dict[str, Any]
) -> gpukde.Bandwidth | str:
    try:
        return gpukde.select_bandwidth(rows, method, **keywords)
    except ValueError as error:
        return str(error)


def density(arguments: Namespace) -> Report:
    """Estimate the density of columns of a file."""
    figures.check_format(arguments.plot)
    outputs = Outputs(
        arguments,
        {
            "out": lambda path: result_files.is_densities(path, arguments.file),
            "grid": result_files.is_grid,
            "plot": figures.is_picture,
        },
        inputs=[arguments.file, options.matrix_file(arguments)],
    )
    data = _read(arguments)
    names = data.rows.columns
    settings = {"nan_policy": "omit", **options.engine_settings(arguments)}
    title = f"{arguments.file.name}, {data.n_complete:,} rows"
    with gpukde.explain() as steps:
        chosen: Any = options.bandwidth(arguments)
        if isinstance(chosen, str):
            chosen = gpukde.select_bandwidth(
                data.rows_for_selectors, chosen, form=arguments.form, **data.weights, **settings
            )
        kde = gpukde.KDE(chosen, **settings).fit(data.rows, **data.weights)

        def write_densities(file: IO[bytes]) -> None:
            result_files.write_densities(file, names, data.rows.values, kde.pdf(data.rows))

        written = outputs.write(
            out=write_densities,
            grid=lambda file: result_files.write_grid(file, names, kde, arguments.size),
            plot=lambda file: figures.write_density(file, arguments.plot, title, kde, data.scales),
        )
    report = summaries.of_bandwidth(data.n_complete, names, kde.bandwidth_, steps)
    last_lines = written or ["add --out, --grid or --plot to save the density"]
    return Report(report.summary, [*report.lines, *last_lines], data.notes)


def demo(arguments: Namespace) -> Report:
    """Choose a bandwidth for a million simulated points, and draw their density."""
    figures.check_format(arguments.plot)
    outputs = Outputs(arguments, {"plot": figures.is_picture})
    rows = NamedRows(_simulate(_DEMO_POINTS), ["x", "y"])
    kde = gpukde.KDE("ucv", **options.engine_settings(arguments))

    def seconds_to_estimate() -> float:
        start = perf_counter()
        kde.fit(rows).pdf(rows)
        return perf_counter() - start

    with gpukde.explain() as steps:
        cold = seconds_to_estimate()  # The first run also loads, or compiles, the kernels.
        warm = seconds_to_estimate()
    title = f"{_DEMO_POINTS:,} simulated points, bandwidth by UCV"
    scales = [Linear(), Linear()]
    written = outputs.write(
        plot=lambda file: figures.write_density(file, arguments.plot, title, kde, scales)
    )
    report = summaries.of_bandwidth(_DEMO_POINTS, rows.columns, kde.bandwidth_, steps)
    timing = f"bandwidth and density at every row: {warm:.2f} s ({cold:.1f} s at first)"
    return Report(report.summary, [*report.lines, timing, *written])


def _simulate(n: int) -> np.ndarray:
    """A curved band, a round cloud and a small tight cluster, shape (n, 2)."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, n))
    band = [1.3 * x, 0.55 * x**2 + 0.35 * y]
    cloud = [0.55 * x, 3 + 0.5 * y]
    cluster = [2.6 + 0.2 * x, -0.7 + 0.12 * (x + y)]
    part = random.choice(3, n, p=[0.62, 0.33, 0.05])
    return np.ascontiguousarray(np.choose(part, [band, cloud, cluster]).T)


class _Data(NamedTuple):
    """The chosen columns of a file. A row with a missing value keeps its place, with NaN."""

    rows: NamedRows  # on their display scales
    rows_for_selectors: NamedRows  # the same, but for an FCS file: see `_without_artefacts`
    scales: list[Scale]
    weights: dict[str, Any]  # empty, or the `sample_weight` or `counts` keyword
    n_complete: int
    notes: list[str]


def _read(arguments: Namespace) -> _Data:
    read = options.Reader(arguments)
    sample = read(arguments.file)
    weight_column = arguments.weights or arguments.counts
    if weight_column:
        (weight_column,) = sample.detectors(weight_column)
    names = sample.detectors(arguments.columns)
    if not arguments.columns and weight_column in names:
        names.remove(weight_column)
    sample.require_some(names)

    # Missing values are let through here, so that the error can count them all.
    sample.allow_missing = True
    dimensions = sample.dimensions(names)
    rows = sample.displayed(dimensions)
    is_missing = dict(zip(names, ~np.isfinite(rows.T), strict=True))
    weights = {}
    if weight_column:
        values = sample.values(weight_column, "raw")[:, 0]
        weights["counts" if arguments.counts else "sample_weight"] = values
        is_missing[weight_column] = ~np.isfinite(values)
    n_complete, missing_notes = _count_complete(sample.name, is_missing, arguments.drop_missing)

    notes = [*read.notes, *missing_notes]
    if sample.is_fcs or arguments.transform:
        notes = [*map(sample.describe, dimensions), *notes]
    rows_for_selectors = rows
    if sample.is_fcs:
        at_limit = sample.at_limit(names)
        rows_for_selectors = _without_artefacts(sample, dimensions, at_limit)
        notes.append(f"{at_limit.sum():,} events at a channel's limit do not set the bandwidth")
    scales = [dimension.scale for dimension in dimensions]
    return _Data(
        NamedRows(rows, names),
        NamedRows(rows_for_selectors, names),
        scales,
        weights,
        n_complete,
        notes,
    )


def _count_complete(
    file: str, is_missing: dict[str, np.ndarray], may_drop: bool
) -> tuple[int, list[str]]:
    """How many rows have every value, and a note on the rest. Each mask has shape (n,)."""
    incomplete = np.logical_or.reduce(list(is_missing.values()))
    n_complete = int((~incomplete).sum())
    if n_complete == len(incomplete):
        return n_complete, []
    by_column = ", ".join(f"{name} {m.sum():,}" for name, m in is_missing.items() if m.any())
    extent = f"{incomplete.sum():,} of {len(incomplete):,} rows have a missing value ({by_column})"
    if not n_complete:
        raise ValueError(f"{file}: {extent}; choose other columns with -c")
    if not may_drop:
        row = int(incomplete.argmax())
        column = next(name for name, mask in is_missing.items() if mask[row])
        raise ValueError(
            f"{file}, data row {row + 1}, column {column!r}: the value is missing or infinite. "
            f"In all, {extent}; add --drop-missing to skip them, or choose columns with -c"
        )
    return n_complete, [f"{extent}, and are skipped"]


def _without_artefacts(
    sample: Sample, dimensions: list[Dimension], at_limit: np.ndarray
) -> np.ndarray:
    """The events with their rounding undone, and NaN for those at a limit.

    A selector would take the ties of either kind for fine structure.
    """
    rows = on_scales(sample.values_for(dimensions, dequantise=True), dimensions)
    rows[at_limit] = np.nan
    return rows
