"""What the commands print: a JSON object, or lines for people."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import gpukde
from gpukde import backends
from gpukde.cytometry import Count, FileComparison, Gating
from gpukde.cytometry.comparison import PERMUTATIONS, THRESHOLD_QUANTILE
from gpukde.cytometry.results import hierarchy
from gpukde.plot.tree import percent

#: The width of a number with five significant digits, a sign and an exponent.
_NUMBER_WIDTH = 11
#: With more columns, the rows of H would not fit across a terminal.
_MOST_COLUMNS_OF_H = 6
#: Nor would more medians beside a tree. The table and the JSON have them all.
_MOST_MEDIANS = 3


class Report(NamedTuple):
    """A command's result."""

    summary: dict[str, Any]  # printed with --json
    lines: list[str]  # printed without it
    notes: Sequence[str] = ()  # how the input was read; printed either way


def bandwidth_fields(chosen: gpukde.Bandwidth, steps: list[gpukde.Step]) -> dict[str, Any]:
    """The JSON fields for a bandwidth, with the fastest backend that any step ran on."""
    backend = min((step.backend for step in steps), key=backends.NAMES.index, default="numpy")
    return {"method": chosen.method, "backend": backend, **_matrix_fields(chosen)}


def _matrix_fields(chosen: gpukde.Bandwidth) -> dict[str, Any]:
    return {"H": chosen.H.tolist(), "h": chosen.h.tolist(), "notes": list(chosen.notes)}


def of_bandwidth(
    n: int, names: Sequence[str], chosen: gpukde.Bandwidth, steps: list[gpukde.Step]
) -> Report:
    """A line for each column, with its h and its row of H."""
    summary = {"n": n, "columns": list(names), **bandwidth_fields(chosen, steps)}
    name_width = max(map(len, names))
    shows_H = len(names) <= _MOST_COLUMNS_OF_H
    lines = [
        f"{n:,} rows, bandwidth {chosen.method}, backend {summary['backend']}",
        f"  {'':{name_width}} {'h':>{_NUMBER_WIDTH}}   {'H' if shows_H else '(--json gives H)'}",
    ]
    for name, h, row in zip(names, chosen.h, chosen.H, strict=True):
        entries = " ".join(f"{entry:<{_NUMBER_WIDTH}.5g}" for entry in row) if shows_H else ""
        lines.append(f"  {name:{name_width}} {h:{_NUMBER_WIDTH}.5g}   {entries}".rstrip())
    return Report(summary, lines + [f"note: {note}" for note in chosen.notes])


def of_selectors(summary: dict[str, Any], answers: dict[str, gpukde.Bandwidth | str]) -> Report:
    """A table of each method's bandwidth, or of the reason why it has none."""
    has_correlation = len(summary["columns"]) == 2
    headings = [f"h {name}" for name in summary["columns"]]
    if has_correlation:
        headings.append("correlation")
    width = max(_NUMBER_WIDTH, *map(len, headings))
    lines = [
        f"{summary['n']:,} rows",
        f"  {'method':12} " + " ".join(f"{heading:>{width}}" for heading in headings),
    ]
    selectors: dict[str, Any] = {}
    for method, answer in answers.items():
        if isinstance(answer, str):
            selectors[method] = {"error": answer}
            lines.append(f"  {method:12}   ({answer})")
            continue
        selectors[method] = _matrix_fields(answer)
        numbers = list(answer.h)
        if has_correlation:
            numbers.append(answer.H[0, 1] / answer.h.prod())
        cells = " ".join(f"{number:{width}.5g}" for number in numbers)
        lines.append(f"  {method:12} {cells}  {' '.join(answer.notes)}".rstrip())
    return Report({**summary, "selectors": selectors}, lines)


def of_groups(by: str | None, reports: dict[str, Report], errors: dict[str, str]) -> Report:
    """The report of each value of the column `by`. With no such column, there is only one."""
    if by is None:
        return reports[""]
    groups = [{"group": group, **report.summary} for group, report in reports.items()]
    summary = {
        "n": sum(group["n"] for group in groups),
        "columns": groups[0]["columns"],
        "by": by,
        "groups": groups,
        "errors": [{"group": group, "error": message} for group, message in errors.items()],
    }
    lines = []
    for group, report in reports.items():
        lines += [f"{by} {group}: {report.lines[0]}", *report.lines[1:]]
    return Report(summary, lines)


def of_gating(result: Gating) -> Report:
    """Each population over all the files. The JSON has each file's counts too."""
    totals = [_over_all_files(counts) for counts in result.counts_by_population.values()]
    channels = list(dict.fromkeys(name for count in totals for name in count.medians))
    summary = {
        "n": totals[0].parent_events,
        "columns": channels,
        "populations": _population_fields(totals, result.centers),
        "files": [
            {
                "file": counts[0].file,
                "n": counts[0].parent_events,
                "populations": _population_fields(counts, result.centers),
            }
            for counts in result.counts
        ],
        "errors": [{"file": file, "error": message} for file, message in result.errors],
    }
    first_line = f"{summary['n']:,} events"
    if totals[0].parent:
        first_line += f" within {totals[0].parent}"
    if len(result.counts) > 1:
        first_line += f" in {len(result.counts)} files"
    table = _population_table(totals, channels, result.by_marker)
    if len(result.counts) > 1 and "median" in table[0]:
        first_line += "; medians are those of the typical file"
    return Report(summary, [first_line, *table])


def _over_all_files(counts: Sequence[Count]) -> Count:
    """One population's counts added up over the files, with the median of their medians."""
    with_events = [count for count in counts if count.events] or counts
    return counts[0]._replace(
        file="",
        events=sum(count.events for count in counts),
        parent_events=sum(count.parent_events for count in counts),
        at_limit=sum(count.at_limit for count in counts),
        medians={
            channel: float(np.median([count.medians[channel] for count in with_events]))
            for channel in counts[0].medians
            if all(channel in count.medians for count in counts)
        },
    )


def _population_fields(counts: list[Count], centers: np.ndarray | None) -> list[dict[str, Any]]:
    """Saved gates have no `centers`, so there each population's medians stand for its centre."""
    populations = []
    for k, count in enumerate(counts):
        medians = {channel: _json_number(value) for channel, value in count.medians.items()}
        populations.append(
            {
                "name": count.population,
                "parent": count.parent,
                "center": list(medians.values()) if centers is None else centers[k].tolist(),
                "share": _json_number(count.share),
                "count": count.events,
                "at_limit": count.at_limit,
                "medians": medians,
            }
        )
    return populations


def _population_table(counts: list[Count], channels: list[str], as_tree: bool) -> list[str]:
    columns = {
        "population": [count.population for count in counts],
        "parent": [count.parent or "" for count in counts],
        "events": [f"{count.events:,}" for count in counts],
        "of parent": [percent(count.share, 2) for count in counts],
        "at limit": [f"{count.at_limit:,}" for count in counts],
    }
    if as_tree:
        order = hierarchy({count.population: count.parent for count in counts})
        places = [columns["population"].index(name) for name in order]
        columns = {heading: [cells[k] for k in places] for heading, cells in columns.items()}
        columns["population"] = ["  " * depth + name for name, depth in order.items()]
        counts = [counts[k] for k in places]
    if as_tree or len(set(columns["parent"])) == 1:
        del columns["parent"]
    for channel in channels if len(channels) <= _MOST_MEDIANS or not as_tree else ():
        columns[f"median {channel}"] = [
            f"{count.medians[channel]:.6g}" if channel in count.medians else "" for count in counts
        ]
    return _aligned(columns)


def of_comparison(result: FileComparison) -> Report:
    """The two files, the p-value, and how each channel differs."""
    effects = result.effects
    files = [
        {"file": file, "n": n, "tested": tested, "at_limit": at_limit}
        for file, n, tested, at_limit in zip(
            result.files, result.events, result.tested, result.at_limit, strict=True
        )
    ]
    summary = {
        "n": sum(result.events),
        "columns": [effect.channel for effect in effects],
        "files": files,
        "statistic": result.test.statistic,
        "p_value": result.test.p_value,
        "effects": [effect._asdict() for effect in effects],
    }
    lines = [
        f"{which}: {file['file']}, {file['n']:,} events ({file['tested']:,} tested, "
        f"{file['at_limit']:,} at a limit)"
        for which, file in zip(("first", "second"), files, strict=True)
    ]
    lines += [
        f"p = {result.test.p_value:.3g}, from {PERMUTATIONS} permutations. This compares two "
        "tubes, not two conditions:",
        "with many events any two tubes differ, so go by the size of the effects.",
    ]
    columns = {
        "channel": list(result.pool.labels),
        "median 1": [f"{effect.medians[0]:.6g}" for effect in effects],
        "median 2": [f"{effect.medians[1]:.6g}" for effect in effects],
        "largest cdf gap": [f"{effect.distance:.1%}" for effect in effects],
        f"{THRESHOLD_QUANTILE:.1%} of first": [f"{effect.threshold:.6g}" for effect in effects],
        "above 1": [percent(effect.above[0], 2) for effect in effects],
        "above 2": [percent(effect.above[1], 2) for effect in effects],
    }
    return Report(summary, [*lines, *_aligned(columns)])


def _json_number(value: float) -> float | None:
    return value if np.isfinite(value) else None  # JSON has no NaN.


def _aligned(columns: dict[str, list[str]]) -> list[str]:
    """The lines of a table, from each heading's cells. Only the first column is aligned left."""
    padded: list[list[str]] = []
    for heading, cells in columns.items():
        width = max(map(len, [heading, *cells]))
        pad = str.rjust if padded else str.ljust
        padded.append([pad(cell, width) for cell in [heading, *cells]])
    return ["  " + "  ".join(row) for row in zip(*padded, strict=True)]
