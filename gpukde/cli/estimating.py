"""The commands that choose a bandwidth or estimate a density, for one file."""

from argparse import Namespace
from collections.abc import Callable
from time import perf_counter
from typing import IO, Any, TypeVar

import numpy as np

import gpukde
from gpukde.bandwidth.selector import METHODS
from gpukde.cli import chosen_rows, figures, file_formats, maps, options, result_files, summaries
from gpukde.cli.chosen_rows import ChosenRows
from gpukde.cli.outputs import Outputs
from gpukde.cli.summaries import Report
from gpukde.cytometry.scales import Linear
from gpukde.data.labels import NamedRows

_DEMO_POINTS = 1_000_000
#: The options that only a `KDE` takes, and their values when they are not given.
_KDE_OPTIONS = {
    "bandwidth": "auto",
    "adjust": 1,
    "form": None,
    "kernel": "gaussian",
    "boundary": None,
}

Result = TypeVar("Result")
Fit = gpukde.KDE | gpukde.LocalDensity | gpukde.GeoKDE


def bandwidth(arguments: Namespace) -> Report:
    """Choose a bandwidth for columns of a file."""
    data = chosen_rows.read(arguments)
    reports, errors = _for_each_group(arguments, data, _report_bandwidth)
    report = summaries.of_groups(arguments.by, reports, errors)
    return Report(report.summary, report.lines, data.notes)


def _report_bandwidth(arguments: Namespace, data: ChosenRows) -> Report:
    keywords = {
        "derivative_order": arguments.derivative_order,
        "pilot": arguments.pilot,
        "stages": arguments.stages,
        **data.weights,
        **_settings(arguments, data),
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
    report = summaries.of_bandwidth(data.n_complete, data.labels, chosen, steps)
    return summaries.of_selectors(report.summary, answers) if every_method else report


def _bandwidth_or_reason(
    rows: NamedRows, method: str, keywords: dict[str, Any]
) -> gpukde.Bandwidth | str:
    try:
        return gpukde.select_bandwidth(rows, method, **keywords)
    except ValueError as error:
        return str(error)


def density(arguments: Namespace) -> Report:
    """Estimate the density of columns of a file."""
    arguments = maps.checked(arguments)
    figures.check_format(arguments.plot)
    outputs = Outputs(
        arguments,
        {
            "out": lambda path: result_files.is_densities(path, arguments.file),
            "grid": lambda path: result_files.is_grid(path, arguments.file),
            "plot": figures.is_picture,
            "regions": maps.is_regions,
        },
        inputs=[options.input_file(arguments.file), options.matrix_file(arguments)],
    )
    data = chosen_rows.read(arguments, arguments.out)
    if arguments.out:
        file_formats.check_table(arguments.out, len(data.is_complete))
    notes = list(data.notes)
    title = f"{options.input_file(arguments.file).name}, {data.n_complete:,} rows"

    def write_densities(file: IO[bytes]) -> None:
        densities = _densities_at_rows(data, fits)
        notes.extend(result_files.write_densities(file, arguments.out, data, densities))

    with gpukde.explain() as steps:
        fits, errors = _for_each_group(arguments, data, _fitted)
        regions = {
            group: gpukde.density_regions(fit, arguments.shares) if arguments.regions else []
            for group, fit in fits.items()
        }
        written = outputs.write(
            out=write_densities,
            grid=lambda file: result_files.write_grid(
                file, arguments.grid, data.labels, fits, arguments.size, arguments.by
            ),
            plot=lambda file: figures.write_density(
                file, arguments.plot, title, fits, data.scales, arguments.by
            ),
            regions=lambda file: maps.write_regions(file, regions, arguments.by),
        )
    reports = {
        group: _with_regions(_report_fit(data, group, fit, steps), regions[group])
        for group, fit in fits.items()
    }
    report = summaries.of_groups(arguments.by, reports, errors)
    last_lines = written or ["add --out, --grid or --plot to save the density"]
    return Report(report.summary, [*report.lines, *last_lines], notes)


def _fitted(arguments: Namespace, data: ChosenRows) -> Fit:
    """The estimate that the options ask for, of the whole file or of one group."""
    if maps.is_asked_for(arguments):
        return maps.estimator(arguments).fit(data.rows, **data.weights)
    if arguments.estimator == "local":
        return _local_density(arguments, data).fit(data.rows, **data.weights)
    settings = _settings(arguments, data)
    chosen: Any = options.bandwidth(arguments)
    if isinstance(chosen, str) and data.rows_for_selectors is not data.rows:
        rows = data.rows_for_selectors
        chosen = gpukde.select_bandwidth(rows, chosen, **data.weights, **settings)
    if not isinstance(chosen, str):
        del settings["form"]
    return gpukde.KDE(chosen, adjust=arguments.adjust, **settings).fit(data.rows, **data.weights)


def _local_density(arguments: Namespace, data: ChosenRows) -> gpukde.LocalDensity:
    for option, default in _KDE_OPTIONS.items():
        if getattr(arguments, option) != default:
            raise ValueError(
                f"--estimator local chooses its own smoothing, so it takes no --{option}; "
                "drop one of the two"
            )
    settings = options.engine_settings(arguments)
    return gpukde.LocalDensity(bounds=data.bounds, nan_policy="omit", **settings)


def _report_fit(data: ChosenRows, group: str, fit: Fit, steps: list[gpukde.Step]) -> Report:
    report = summaries.of_bandwidth(data.n_complete_in(group), data.labels, fit.bandwidth_, steps)
    if isinstance(fit, gpukde.KDE):
        return report
    if isinstance(fit, gpukde.GeoKDE):
        notes = [f"note: {note}" for note in fit.bandwidth_.notes]
        lines = [report.lines[0], f"  h {fit.bandwidth_.h[0]:.5g} km", *notes]
        return Report(report.summary | {"unit": "km"}, lines)
    piles = [{"value": value, "share": share} for value, share in np.transpose(fit.piles_).tolist()]
    lines = [
        "note: The smoothing at each place is a multiple of this bandwidth.",
        *(
            "pile: {share:.1%} at {value:g}, which the density leaves out".format(**p)
            for p in piles
        ),
    ]
    return Report(report.summary | {"estimator": "local", "piles": piles}, report.lines + lines)


def _with_regions(report: Report, regions: list[gpukde.Region]) -> Report:
    if not regions:
        return report
    lines = [f"  {100 * each.probability:g}% lies in {each.area:,.7g} km2" for each in regions]
    summary = report.summary | {"regions": list(map(maps.properties, regions))}
    return Report(summary, report.lines + lines)


def _settings(arguments: Namespace, data: ChosenRows) -> dict[str, Any]:
    """The keywords that selectors and estimators share."""
    boundary = arguments.boundary
    if boundary and not data.bounds:
        raise ValueError("--boundary needs --bounds")
    if boundary and data.bounds:
        boundary = [boundary if np.isfinite(ends).any() else None for ends in data.bounds]
    return {
        "form": arguments.form,
        "kernel": arguments.kernel,
        "bounds": data.bounds,
        "boundary": boundary,
        "nan_policy": "omit",
        **options.engine_settings(arguments),
    }


def _for_each_group(
    arguments: Namespace, data: ChosenRows, work: Callable[[Namespace, ChosenRows], Result]
) -> tuple[dict[str, Result], dict[str, str]]:
    """Each group's result, and why others have none. Without --by, the one group is named ""."""
    if not data.groups:
        return {"": work(arguments, data)}, {}
    results = {}
    errors = {}
    for group in data.groups:
        try:
            results[group] = work(arguments, data.of_group(group))
        except ValueError as error:  # Such as a group of one row.
            errors[group] = str(error)
    if not results:
        group, message = next(iter(errors.items()))
        raise ValueError(f"no group has an estimate; for {arguments.by} {group}, {message}")
    return results, errors


def _densities_at_rows(data: ChosenRows, fits: dict[str, Fit]) -> np.ndarray:
    """Each row's density within its group, or NaN if the row was left out: (n,)."""
    if data.groups:
        densities = np.full(len(data.is_complete), np.nan)
        for group, fit in fits.items():
            densities[data.groups[group]] = fit.pdf(data.of_group(group).rows)
    else:
        densities = fits[""].pdf(data.rows)
    densities[~data.is_complete] = np.nan
    return densities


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
        plot=lambda file: figures.write_density(file, arguments.plot, title, {"": kde}, scales)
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
