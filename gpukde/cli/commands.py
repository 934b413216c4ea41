"""The commands. Each returns its JSON summary and its lines for people."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

import gpukde
from gpukde import backends
from gpukde.bandwidth.select import METHODS
from gpukde.cli import outputs, summaries, tables
from gpukde.cli.summaries import Report
from gpukde.engine.settings import Settings

Command = Callable[[Namespace], Report]


@dataclass(frozen=True)
class _Columns:
    """Rows that carry their column names to errors and plots, as a data frame's do."""

    values: np.ndarray
    columns: list[str]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.values


def info(arguments: Namespace) -> Report:
    """List the backends, or a file's columns."""
    if arguments.file is not None:
        table = tables.Table.read(arguments.file)
        n, numeric = table.columns.num_rows, table.numeric_names
        lines = [
            f"  {name or '(no name)'}{'' if name in numeric else '  (not used by default)'}"
            for name in table.names
        ]
        return {"n": n, "columns": table.names}, [f"{n:,} rows, with the columns", *lines]
    causes = {name: backends.why_unavailable(name) for name in backends.NAMES}
    threads = Settings().threads
    lines = [
        f"  {name:6}{f' unavailable: {cause}' if cause else ' available'}"
        for name, cause in causes.items()
    ]
    states = {name: {"available": not cause, "reason": cause} for name, cause in causes.items()}
    summary = {"version": gpukde.__version__, "threads": threads, "backends": states}
    return summary, [f"gpukde {gpukde.__version__}, {threads} CPU threads", *lines]


def demo(arguments: Namespace) -> Report:
    """Choose a bandwidth for a million simulated points, and draw their density."""
    outputs.check_paths([arguments.plot])
    outputs.check_picture(arguments.plot, 2)
    sample = _Columns(_simulate(1_000_000), ["x", "y"])
    kde = gpukde.KDE("ucv", **_settings(arguments))
    seconds = []
    with gpukde.explain() as steps:
        for _ in range(2):  # The first round also loads, or compiles, the kernels.
            began = perf_counter()
            kde.fit(sample).pdf(sample)
            seconds.append(perf_counter() - began)
    outputs.save_picture(arguments.plot, kde, "1,000,000 simulated points, bandwidth by UCV")
    summary, lines = summaries.of_bandwidth(
        len(sample.values), sample.columns, kde.bandwidth_, steps
    )
    timing = f"bandwidth and density at every row: {seconds[1]:.2f} s ({seconds[0]:.1f} s at first)"
    return summary, [*lines, timing, f"wrote {arguments.plot}"]


def bandwidth(arguments: Namespace) -> Report:
    """Choose a bandwidth for columns of a file."""
    sample, weights, n = _read(arguments)
    options = {
        "form": arguments.form,
        "derivative_order": arguments.derivative_order,
        "pilot": arguments.pilot,
        "stages": arguments.stages,
        "nan_policy": "omit",
        **weights,
        **_settings(arguments),
    }
    every = arguments.method == "all"
    with gpukde.explain() as steps:
        # If the default cannot serve, the sample or the options are at fault.
        chosen = gpukde.select_bandwidth(sample, "auto" if every else arguments.method, **options)
        answers: dict[str, gpukde.Bandwidth | str] = {"auto": chosen}
        for method in METHODS[1:] if every else ():
            try:
                answers[method] = gpukde.select_bandwidth(sample, method, **options)
            except ValueError as error:
                answers[method] = str(error)
    report = summaries.of_bandwidth(n, sample.columns, chosen, steps)
    return summaries.of_selectors(report[0], answers) if every else report


def density(arguments: Namespace) -> Report:
    """Estimate the density of columns of a file."""
    paths = [arguments.out, arguments.grid, arguments.plot]
    outputs.check_paths(paths, arguments.file)
    sample, weights, n = _read(arguments)
    if arguments.plot:
        outputs.check_picture(arguments.plot, len(sample.columns))
    given = _parse_bandwidth(arguments.bandwidth)
    kde = gpukde.KDE(given, form=arguments.form, nan_policy="omit", **_settings(arguments))
    with gpukde.explain() as steps:
        kde.fit(sample, **weights)
        if arguments.grid:
            grid = kde.grid(arguments.size)
            axes: dict[str, Any] = {f"axis{k}": axis for k, axis in enumerate(grid.axes)}
            with outputs.replacing(arguments.grid) as partial, partial.open("wb") as file:
                np.savez(
                    file, values=grid.values, columns=sample.columns, H=kde.bandwidth_.H, **axes
                )
        if arguments.out:
            label = "density"
            while label in sample.columns:
                label += "_"
            with outputs.replacing(arguments.out) as partial:
                tables.write_csv(
                    partial, [*sample.columns, label], [*sample.values.T, kde.pdf(sample)]
                )
        if arguments.plot:
            outputs.save_picture(arguments.plot, kde, f"{arguments.file.name}, {n:,} rows")
    summary, lines = summaries.of_bandwidth(n, sample.columns, kde.bandwidth_, steps)
    written = [f"wrote {path}" for path in paths if path]
    return summary, lines + (written or ["add --out, --grid or --plot to save the density"])


def _settings(arguments: Namespace) -> dict[str, Any]:
    return {"backend": arguments.backend, "rtol": arguments.rtol, "n_jobs": arguments.n_jobs}


def _read(arguments: Namespace) -> tuple[_Columns, dict[str, Any], int]:
    """The chosen columns, the keyword that weights them, and how many rows are complete."""
    table = tables.Table.read(arguments.file)
    weight = arguments.weights or arguments.counts
    names = arguments.columns or [name for name in table.numeric_names if name != weight]
    if not names:
        raise ValueError(
            f"{arguments.file} has no column of numbers among {table.names}; fields must be "
            "separated by commas, under one header line"
        )
    values = table.numbers([*names, weight] if weight else names, arguments.drop_missing)
    weights = {"counts" if arguments.counts else "sample_weight": values[:, -1]} if weight else {}
    return _Columns(values[:, : len(names)], names), weights, int(np.isfinite(values).all(1).sum())


def _parse_bandwidth(text: str) -> Any:
    try:
        return np.array(text.split(","), float).squeeze()
    except ValueError:
        return text


def _simulate(n: int) -> np.ndarray:
    """A curved band, a round cloud and a small tight cluster."""
    r = np.random.default_rng(0)
    x, y = r.normal(size=(2, n))
    part = r.choice(3, n, p=[0.62, 0.33, 0.05])
    return np.column_stack(
        [
            np.choose(part, [1.3 * x, 0.55 * x, 2.6 + 0.2 * x]),
            np.choose(part, [0.55 * x**2 + 0.35 * y, 3 + 0.5 * y, -0.7 + 0.12 * (x + y)]),
        ]
    )
