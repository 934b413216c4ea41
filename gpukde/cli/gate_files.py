"""The files that the gating commands read and write."""

from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from gpukde import cytometry
from gpukde.cli import figures, options, result_files, summaries
from gpukde.cli.outputs import Outputs, Recogniser, is_same_file, refuse_if_input
from gpukde.cli.summaries import Report
from gpukde.cytometry import Gates, Gating, automatic, report
from gpukde.cytometry.counting import Medians
from gpukde.cytometry.flowjo import is_workspace
from gpukde.cytometry.gatingml import is_gating_ml
from gpukde.cytometry.pictures import gating_panel_count
from gpukde.cytometry.writing import holds_data


class GatingFiles:
    """Checks a command's outputs and reads its gates at the start, and writes at the `finish`.

    Parameters
    ----------
    arguments : Namespace
    has_labels : bool
        Each event is in one population at most, so --out gives its label.
    writes_gates : bool
        Otherwise --gates is an input.
    controls : iterable of Path
        Other inputs.
    """

    def __init__(
        self,
        arguments: Namespace,
        has_labels: bool,
        writes_gates: bool = True,
        controls: Iterable[Path] = (),
    ) -> None:
        self._arguments = arguments
        self._write_events = result_files.write_labels if has_labels else result_files.write_members
        figures.check_format(arguments.plot)
        recognisers: dict[str, Recogniser] = {
            "table": result_files.is_counts,
            "out": result_files.is_labels if has_labels else result_files.is_members,
            "plot": figures.is_picture,
        }
        if "report" in arguments:
            recognisers["report"] = _is_report
        self.parent: str | None
        source, self.parent = (
            options.parent_gate(arguments) if writes_gates else (arguments.gates, None)
        )
        for option in recognisers:
            refuse_if_input(getattr(arguments, option), [source])  # Only --gates may add to it.
        if writes_gates:
            recognisers["gates"] = _can_be_extended
        inputs = map(options.input_file, [*arguments.files, *controls])
        self._outputs = Outputs(arguments, recognisers, [*inputs, options.matrix_file(arguments)])
        self.gates = (
            _gates_to_extend(arguments, source) if writes_gates else Gates.read(arguments.gates)
        )
        self.read = options.Reader(arguments)

    def finish(self, result: Gating, outliers: Mapping[str, list[str]] | None = None) -> Report:
        """Write the outputs that were asked for, and say what to print."""
        arguments = self._arguments
        result.notes += self.read.notes
        written = self._outputs.write(
            table=lambda file: result_files.write_counts(file, result, arguments.table),
            out=lambda file: self._write_events(file, result, arguments.out),
            plot=lambda file: self._write_picture(file, result),
            report=lambda file: file.write(cytometry.html_report(result).encode()),
            gates=lambda file: file.write(result.gates.to_bytes()),
        )
        summary, lines, _ = summaries.of_gating(result)
        if outliers is not None:
            summary["outliers"] = outliers
            lines += [f"{file} stands out: {'; '.join(why)}" for file, why in outliers.items()]
        return Report(summary, [*lines, *written], result.notes)

    def _write_picture(self, file: IO[bytes], result: Gating) -> None:
        files = result.files
        title = Path(files[0]).name if len(files) == 1 else f"{len(files)} files"
        if self.parent:
            title += f", within {self.parent}"
        with figures.panels(file, self._arguments.plot, title, gating_panel_count(result)) as axes:
            cytometry.plot_gating(result, ax=axes)


def medians(arguments: Namespace, gates: Gates) -> Medians:
    """What --medians asks for. Gates that `autogate` made give its table again."""
    if arguments.medians is None and not any(gate.step in automatic.STEPS for gate in gates.ours):
        return None
    return arguments.medians or "all"


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(report.OPENING)) == report.OPENING.encode()


def _can_be_extended(path: Path) -> bool:
    """Any Gating-ML file can, whoever wrote it. A damaged one is worth an error that says where."""
    try:
        Gates.read(path)
    except ValueError as error:
        raise ValueError(
            f"{error}; correct it, give --gates another name, or add --force to replace it"
        ) from None
    return True


def _gates_to_extend(arguments: Namespace, parent_file: Path | None) -> Gates:
    """The gates that the new ones join: those in the file of --gates, or else of --parent."""
    saved_to = arguments.gates
    if saved_to:
        if arguments.raw:
            raise ValueError("Gating-ML cannot describe raw values; leave out --raw or --gates")
        if holds_data(saved_to) and is_workspace(saved_to):
            raise ValueError(f"{saved_to} is a FlowJo workspace; give --gates another name")
        if holds_data(saved_to) and is_gating_ml(saved_to):
            if parent_file and not is_same_file(saved_to, parent_file):
                raise ValueError(
                    f"{saved_to} exists and is not the parent's file; name that one, or a new one"
                )
            return Gates.read(saved_to)
    return Gates.read(parent_file) if parent_file else Gates()
