"""The commands that gate and compare files."""

from argparse import Namespace
from pathlib import Path
from typing import IO

import gpukde
from gpukde import cytometry
from gpukde.cli import figures, options, result_files, summaries
from gpukde.cli.outputs import Outputs, is_same_file, refuse_if_input
from gpukde.cli.summaries import Report
from gpukde.cytometry import Gates, Gating
from gpukde.cytometry.flowjo import is_workspace
from gpukde.cytometry.gatingml import is_gating_ml
from gpukde.cytometry.pictures import panel_count
from gpukde.cytometry.writing import holds_data


def populations(arguments: Namespace) -> Report:
    """Find the populations in one or more files, and make gates of them."""
    parent_file, parent = options.parent_gate(arguments)
    figures.check_format(arguments.plot)
    for path in arguments.table, arguments.out, arguments.plot:
        refuse_if_input(path, [parent_file])  # Only --gates may name it, to add to it.
    outputs = Outputs(
        arguments,
        {
            "table": result_files.is_counts,
            "out": result_files.is_labels,
            "plot": figures.is_picture,
            "gates": _can_be_extended,
        },
        inputs=[*arguments.files, options.matrix_file(arguments)],
    )
    gates = _gates_to_extend(arguments, parent_file)
    read = options.Reader(arguments)
    with gpukde.explain() as steps:
        result = cytometry.gate_populations(
            arguments.files,
            arguments.columns,
            gates=gates,
            parent=parent,
            names=[name.strip() for name in arguments.names.split(",")] if arguments.names else (),
            read=read,
            alpha=arguments.alpha,
            bandwidth=options.bandwidth(arguments),
            **options.engine_settings(arguments),
        )
    assert result.pool and result.found
    written = outputs.write(
        table=lambda file: result_files.write_counts(file, result),
        out=lambda file: result_files.write_labels(file, result),
        plot=lambda file: _write_populations_picture(file, arguments.plot, result, parent),
        gates=lambda file: file.write(result.gates.to_bytes()),
    )
    report = summaries.of_gating(result)
    summary = report.summary | summaries.bandwidth_fields(result.found.kde.bandwidth_, steps)
    return Report(summary, [*report.lines, *written], [*result.pool.notes, *read.notes])


def _can_be_extended(path: Path) -> bool:
    """Any Gating-ML file can, whoever wrote it. A damaged one is worth an error that says where."""
    try:
        Gates.read(path)
    except ValueError as error:
        raise ValueError(
            f"{error}; correct it, give --gates another name, or add --force to replace it"
        ) from None
    return True


def _gates_to_extend(arguments: Namespace, parent_file: Path | None) -> Gates | None:
    """The gates that the new ones join: those in the file of --gates, or else of --parent."""
    saved_to = arguments.gates
    if saved_to:
        if arguments.raw:
            raise ValueError("Gating-ML cannot describe raw values; leave out --raw or --gates")
        if len(arguments.columns or ()) not in (1, 2):
            raise ValueError("--gates needs one or two channels; choose them with -c")
        if holds_data(saved_to) and is_workspace(saved_to):
            raise ValueError(f"{saved_to} is a FlowJo workspace; give --gates another name")
        if holds_data(saved_to) and is_gating_ml(saved_to):
            if parent_file and not is_same_file(saved_to, parent_file):
                raise ValueError(
                    f"{saved_to} exists and is not the parent's file; name that one, or a new one"
                )
            return Gates.read(saved_to)
    return Gates.read(parent_file) if parent_file else None


def _write_populations_picture(
    file: IO[bytes], path: Path, result: Gating, parent: str | None
) -> None:
    assert result.pool
    files = [counts[0].file for counts in result.counts]
    title = Path(files[0]).name if len(files) == 1 else f"{len(files)} files"
    if parent:
        title += f", within {parent}"
    with figures.panels(file, path, title, panel_count(len(result.pool.dimensions))) as axes:
        cytometry.plot_gating(result, ax=axes)


def gate(arguments: Namespace) -> Report:
    """Apply saved gates to files."""
    outputs = Outputs(
        arguments,
        {"table": result_files.is_counts},
        inputs=[*arguments.files, arguments.gates, options.matrix_file(arguments)],
    )
    read = options.Reader(arguments)
    result = cytometry.apply_gates(arguments.files, Gates.read(arguments.gates), read=read)
    written = outputs.write(table=lambda file: result_files.write_counts(file, result))
    report = summaries.of_gating(result)
    return Report(report.summary, [*report.lines, *written], read.notes)


def compare(arguments: Namespace) -> Report:
    """Test whether two files differ, and say where and by how much."""
    first, second = arguments.files
    parent_file, parent = options.parent_gate(arguments)
    figures.check_format(arguments.plot)
    outputs = Outputs(
        arguments,
        {"plot": figures.is_picture},
        inputs=[first, second, parent_file, options.matrix_file(arguments)],
    )
    read = options.Reader(arguments)
    with gpukde.explain() as steps:
        result = cytometry.compare_files(
            first,
            second,
            arguments.columns,
            gates=Gates.read(parent_file) if parent_file else None,
            parent=parent,
            read=read,
            **options.engine_settings(arguments),
        )

    def write_picture(file: IO[bytes]) -> None:
        title = f"first: {first.name}, second: {second.name}"
        with figures.panels(file, arguments.plot, title, panel_count(len(result.effects))) as axes:
            cytometry.plot_comparison(result, ax=axes)

    written = outputs.write(plot=write_picture)
    report = summaries.of_comparison(result)
    summary = report.summary | summaries.bandwidth_fields(result.test.bandwidths[0], steps)
    return Report(summary, [*report.lines, *written], [*result.pool.notes, *read.notes])
