"""The commands that gate and compare files. Each returns its JSON summary and its lines."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpukde
from gpukde import cytometry
from gpukde.cli import options, outputs, summaries, tables
from gpukde.cli.summaries import Report
from gpukde.cytometry import Gates, Gating
from gpukde.cytometry.pictures import panel_count


def populations(arguments: Namespace) -> Report:
    """Find the populations in one or more files, and make gates of them."""
    source, parent = _parent(arguments)
    paths = [arguments.table, arguments.out, arguments.plot, arguments.gates]
    outputs.check_paths(paths, [*arguments.files, *options.matrix_file(arguments)])
    outputs.check_paths(paths[:-1], [source] if source else [])
    outputs.check_picture(arguments.plot)
    gates = Gates.read(source) if source else None
    if arguments.gates:
        if arguments.raw:
            raise ValueError("Gating-ML cannot describe raw values; leave out --raw or --gates")
        if arguments.gates.exists():
            if source and not arguments.gates.samefile(source):
                raise ValueError(
                    f"{arguments.gates} exists and is not the parent's file; name that one, or a "
                    "new one"
                )
            gates = Gates.read(arguments.gates)
        if len(arguments.columns or ()) not in (1, 2):
            raise ValueError("--gates needs one or two channels; choose them with -c")
    with gpukde.explain() as steps:
        result = cytometry.gate_populations(
            arguments.files,
            arguments.columns,
            gates=gates,
            parent=parent,
            names=[name.strip() for name in arguments.names.split(",")] if arguments.names else (),
            read=options.reader(arguments),
            alpha=arguments.alpha,
            bandwidth=options.bandwidth(arguments.bandwidth),
            **options.settings(arguments),
        )
    assert result.pool and result.found and result.centers is not None
    with outputs.replacing_all(paths) as (table, labels, picture, saved):
        if table:
            _write_table(table, result)
        if labels:
            tables.write_csv(
                labels, ["file", "event", "label", "population"], _label_batches(result)
            )
        if picture:
            files = (
                result.counts[0][0].file
                if len(result.counts) == 1
                else f"{len(result.counts)} files"
            )
            title = f"{Path(files).name}{f', within {parent}' if parent else ''}"
            with outputs.picture(picture, panel_count(len(result.pool.labels)), title) as axes:
                cytometry.plot_gating(result, ax=axes)
        if saved:
            result.gates.write(saved)
    summary, lines = summaries.of_gating(result, result.centers.tolist())
    summary |= summaries.of_choice(result.found.kde.bandwidth_, steps)
    return summary, [*result.pool.notes, *lines, *outputs.written(paths)]


def gate(arguments: Namespace) -> Report:
    """Apply saved gates to files."""
    outputs.check_paths([arguments.table], [*arguments.files, arguments.gates])
    result = cytometry.apply_gates(
        arguments.files, Gates.read(arguments.gates), read=options.reader(arguments)
    )
    with outputs.replacing_all([arguments.table]) as (table,):
        if table:
            _write_table(table, result)
    summary, lines = summaries.of_gating(result, None)
    return summary, [*lines, *outputs.written([arguments.table])]


def compare(arguments: Namespace) -> Report:
    """Test whether two files differ, and say where and by how much."""
    (source, parent), (first, second) = _parent(arguments), arguments.files
    outputs.check_paths(
        [arguments.plot], [first, second, *[source] * bool(source), *options.matrix_file(arguments)]
    )
    outputs.check_picture(arguments.plot)
    with gpukde.explain() as steps:
        result = cytometry.compare_files(
            first,
            second,
            arguments.columns,
            gates=Gates.read(source) if source else None,
            parent=parent,
            read=options.reader(arguments),
            **options.settings(arguments),
        )
    with outputs.replacing_all([arguments.plot]) as (picture,):
        if picture:
            title = f"first: {first.name}, second: {second.name}"
            with outputs.picture(picture, panel_count(len(result.effects)), title) as axes:
                cytometry.plot_comparison(result, ax=axes)
    summary, lines = summaries.of_comparison(result)
    summary |= summaries.of_choice(result.test.bandwidths[0], steps)
    return summary, [*result.pool.notes, *lines, *outputs.written([arguments.plot])]


def _parent(arguments: Namespace) -> tuple[Any, str | None]:
    """The file and the name in FILE:NAME, either of which may hold a colon."""
    text = arguments.parent
    if text is None:
        return None, None
    for at in (k for k, letter in enumerate(text[:-1]) if letter == ":"):
        if Path(text[:at]).is_file():
            return Path(text[:at]), text[at + 1 :]
    raise ValueError(
        f"--parent is {text!r}; give a file of gates that exists and a gate, as in gates.xml:P1"
    )


def _write_table(path: Path, result: Gating) -> None:
    counts = [count for each in result.counts for count in each]
    channels = list(dict.fromkeys(channel for count in counts for channel in count.medians))
    rows = [
        (
            *(text and tables.as_text(text) for text in count[:3]),
            count.events,
            count.share,
            count.at_limit,
            *(count.medians.get(channel, np.nan) for channel in channels),
        )
        for count in counts
    ]
    names = [
        "file",
        "population",
        "parent",
        "count",
        "share",
        "at_limit",
        *(f"median {c}" for c in channels),
    ]
    tables.write_csv(path, names, [list(zip(*rows, strict=True))])


def _label_batches(result: Gating) -> Iterator[list[Any]]:
    import pyarrow as pa

    names = pa.array([None, *map(tables.as_text, result.names)])
    for counts, labels in zip(result.counts, result.labels, strict=True):
        for start in range(0, len(labels), 1 << 20):
            part = labels[start : start + (1 << 20)]
            file = pa.repeat(tables.as_text(counts[0].file), len(part))
            yield [file, start + 1 + np.arange(len(part)), part, names.take(part + 1)]
