"""The commands that gate and compare files."""

from argparse import Namespace
from pathlib import Path
from typing import IO

import gpukde
from gpukde import cytometry
from gpukde.cli import figures, gate_files, options, summaries
from gpukde.cli.gate_files import GatingFiles
from gpukde.cli.outputs import Outputs
from gpukde.cli.summaries import Report
from gpukde.cytometry import Gates, Gating, steady_time
from gpukde.cytometry.pictures import panel_count


def autogate(arguments: Namespace) -> Report:
    """Clean files' events, and find, name and count the populations of their whole panel."""
    files = GatingFiles(arguments, has_labels=True)
    result = cytometry.autogate(
        arguments.files,
        arguments.columns,
        gates=files.gates,
        parent=files.parent,
        names=_names(arguments),
        time_gate=arguments.time_gate,
        debris_gate=arguments.debris_gate,
        doublet_gate=arguments.doublet_gate,
        read=files.read,
        alpha=arguments.alpha,
        max_populations=arguments.max_populations,
        min_share=arguments.min_share,
        **options.engine_settings(arguments),
    )
    if arguments.gates:
        result.notes += _note_on_time_gates(result, arguments.gates)
    return files.finish(result, outliers=cytometry.outlying_files(result))


def _note_on_time_gates(result: Gating, path: Path) -> list[str]:
    """Gating-ML has one set of gates, so it cannot hold each file's own."""
    unsteady = [
        count.file
        for name, counts in result.counts_by_population.items()
        for count in counts
        if result.gates[name].step == steady_time.STEP and count.share < 1
    ]
    if not unsteady or len(result.counts) + len(result.errors) == 1:
        return []
    return [
        f"the time gate drops events in {len(unsteady)} file(s). gpukde places it in each file; "
        f"for other programs, save one's own: gpukde edit {path} --for {unsteady[0]} --to own.xml"
    ]


def populations(arguments: Namespace) -> Report:
    """Find the populations in one or more files, and make gates of them."""
    if arguments.gates and len(arguments.columns or ()) not in (1, 2):
        raise ValueError(
            "--gates needs one or two channels; choose them with -c, or use gpukde autogate"
        )
    files = GatingFiles(arguments, has_labels=True)
    with gpukde.explain() as steps:
        result = cytometry.gate_populations(
            arguments.files,
            arguments.columns,
            gates=files.gates,
            parent=files.parent,
            names=_names(arguments),
            tight=arguments.tight,
            read=files.read,
            alpha=arguments.alpha,
            bandwidth=options.bandwidth(arguments),
            **options.engine_settings(arguments),
        )
    assert result.found
    report = files.finish(result)
    report.summary.update(summaries.bandwidth_fields(result.found.kde.bandwidth_, steps))
    return report


def _names(arguments: Namespace) -> list[str]:
    return [name.strip() for name in arguments.names.split(",")] if arguments.names else []


def gate(arguments: Namespace) -> Report:
    """Apply saved gates to files."""
    files = GatingFiles(arguments, has_labels=False, writes_gates=False)
    gates = files.gates.without(arguments.skip) if arguments.skip else files.gates
    result = cytometry.apply_gates(
        arguments.files,
        gates,
        only=arguments.only,
        medians=gate_files.medians(arguments, gates),
        read=files.read,
    )
    return files.finish(result)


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
