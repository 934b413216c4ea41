"""The commands. Each returns its JSON summary and its lines for people."""

from argparse import Namespace
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import gpukde
from gpukde import backends
from gpukde.bandwidth.select import METHODS
from gpukde.cli import options, outputs, summaries, tables
from gpukde.cli.summaries import Report
from gpukde.cytometry.batch import Named
from gpukde.cytometry.pictures import set_ticks
from gpukde.cytometry.sample import Dimension, on_scales
from gpukde.engine.settings import Settings

Command = Callable[[Namespace], Report]


def info(arguments: Namespace) -> Report:
    """List the backends, or a file's columns."""
    if arguments.file is not None:
        sample = options.reader(arguments)(arguments.file)
        sample.allow_missing, used = True, sample.detectors(None)
        described = (
            dict(zip(used, map(sample.describe, sample.dimensions(used)), strict=True))
            if sample.keywords
            else {}
        )
        lines = [
            f"  {described.get(name, name)}{'' if name in used else '  (not used by default)'}"
            for name in sample.channels
        ]
        summary: dict[str, Any] = {"n": sample.n, "columns": list(sample.channels)}
        summary |= {"markers": list(sample.markers)} if sample.keywords else {}
        return summary, [f"{sample.n:,} rows, with the columns", *lines, *sample.notes]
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
    outputs.check_picture(arguments.plot)
    sample = Named(_simulate(1_000_000), ["x", "y"])
    kde = gpukde.KDE("ucv", **options.settings(arguments))
    seconds = []
    with gpukde.explain() as steps:
        for _ in range(2):  # The first round also loads, or compiles, the kernels.
            began = perf_counter()
            kde.fit(sample).pdf(sample)
            seconds.append(perf_counter() - began)
    title = "1,000,000 simulated points, bandwidth by UCV"
    with outputs.replacing_all([arguments.plot]) as (path,), outputs.picture(path, 1, title) as ax:
        gpukde.plot.contour(kde, ax=ax[0])
    summary, lines = summaries.of_bandwidth(
        len(sample.values), list(sample.columns), kde.bandwidth_, steps
    )
    timing = f"bandwidth and density at every row: {seconds[1]:.2f} s ({seconds[0]:.1f} s at first)"
    return summary, [*lines, timing, f"wrote {arguments.plot}"]


def bandwidth(arguments: Namespace) -> Report:
    """Choose a bandwidth for columns of a file."""
    given = _read(arguments)
    keywords = {
        "form": arguments.form,
        "derivative_order": arguments.derivative_order,
        "pilot": arguments.pilot,
        "stages": arguments.stages,
        "nan_policy": "omit",
        **given.weights,
        **options.settings(arguments),
    }
    every = arguments.method == "all"
    with gpukde.explain() as steps:
        # If the default cannot serve, the sample or the options are at fault.
        chosen = gpukde.select_bandwidth(
            given.smooth, "auto" if every else arguments.method, **keywords
        )
        answers: dict[str, gpukde.Bandwidth | str] = {"auto": chosen}
        for method in METHODS[1:] if every else ():
            try:
                answers[method] = gpukde.select_bandwidth(given.smooth, method, **keywords)
            except ValueError as error:
                answers[method] = str(error)
    summary, lines = summaries.of_bandwidth(given.n, list(given.rows.columns), chosen, steps)
    if every:
        summary, lines = summaries.of_selectors(summary, answers)
    return summary, [*given.notes, *lines]


def density(arguments: Namespace) -> Report:
    """Estimate the density of columns of a file."""
    paths = [arguments.out, arguments.grid, arguments.plot]
    outputs.check_paths(paths, [arguments.file, *options.matrix_file(arguments)])
    outputs.check_picture(arguments.plot)
    given = _read(arguments)
    names = list(given.rows.columns)
    if arguments.plot and len(names) > 2:
        raise ValueError(f"--plot draws one or two columns, not {len(names)}; choose them with -c")
    settings, chosen = (
        {"nan_policy": "omit", **options.settings(arguments)},
        options.bandwidth(arguments.bandwidth),
    )
    with gpukde.explain() as steps, outputs.replacing_all(paths) as (rows, nodes, picture):
        if isinstance(chosen, str):
            chosen = gpukde.select_bandwidth(
                given.smooth, chosen, form=arguments.form, **given.weights, **settings
            )
        kde = gpukde.KDE(chosen, **settings).fit(given.rows, **given.weights)
        if nodes:
            grid = kde.grid(arguments.size)
            axes: dict[str, Any] = {f"axis{k}": axis for k, axis in enumerate(grid.axes)}
            with nodes.open("wb") as file:
                np.savez(file, values=grid.values, columns=names, H=kde.bandwidth_.H, **axes)
        if rows:
            label = "density"
            while label in names:
                label += "_"
            tables.write_csv(rows, [*names, label], [[*given.rows.values.T, kde.pdf(given.rows)]])
        if picture:
            with outputs.picture(picture, 1, f"{arguments.file.name}, {given.n:,} rows") as (ax,):
                (gpukde.plot.curve if len(names) == 1 else gpukde.plot.contour)(kde, ax=ax)
                for axis, dimension in zip((ax.xaxis, ax.yaxis), given.dimensions, strict=False):
                    set_ticks(axis, dimension.scale)
    summary, lines = summaries.of_bandwidth(given.n, names, kde.bandwidth_, steps)
    written = outputs.written(paths) or ["add --out, --grid or --plot to save the density"]
    return summary, [*given.notes, *lines, *written]


class _Given(NamedTuple):
    rows: Named  # on their display scales
    smooth: Named  # for selectors: dequantised, and NaN for events at a limit
    weights: dict[str, Any]  # the keyword that weights them
    n: int  # how many are complete
    dimensions: list[Dimension]
    notes: list[str]


def _read(arguments: Namespace) -> _Given:
    sample = options.reader(arguments)(arguments.file)
    weight = arguments.weights or arguments.counts
    weight = weight and sample.detectors(weight)[0]
    names = [
        name for name in sample.detectors(arguments.columns) if arguments.columns or name != weight
    ]
    if not names:
        raise ValueError(f"{arguments.file} has no column of numbers among {list(sample.channels)}")
    dimensions = sample.dimensions(names)
    rows = smooth = sample.displayed(dimensions)
    complete, weights = np.isfinite(rows).all(axis=1), {}
    if weight:
        values = weights["counts" if arguments.counts else "sample_weight"] = sample.values(
            weight, "raw"
        )[:, 0]
        complete &= np.isfinite(values)
    notes = (
        [*map(sample.describe, dimensions), *sample.notes]
        if sample.keywords or arguments.transform
        else []
    )
    if sample.keywords:
        smooth = on_scales(
            sample.compensated(names, [each.compensation for each in dimensions], None, True),
            dimensions,
        )
        smooth[at_limit := sample.at_limit(names)] = np.nan
        notes.append(f"{at_limit.sum():,} events at a channel's limit do not set the bandwidth")
    return _Given(
        Named(rows, names), Named(smooth, names), weights, int(complete.sum()), dimensions, notes
    )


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
