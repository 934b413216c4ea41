"""The commands that define gates by hand, and change saved ones."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from gpukde import cytometry
from gpukde.cli import gate_files
from gpukde.cli.gate_files import GatingFiles
from gpukde.cli.outputs import Outputs, is_same_file
from gpukde.cli.summaries import Report
from gpukde.cytometry import Gates
from gpukde.cytometry.flowjo import is_workspace
from gpukde.cytometry.results import hierarchy


def define(arguments: Namespace) -> Report:
    """Make gates from a control, from typed-in thresholds or ranges, or at a contour."""
    if (arguments.name is None) != bool(arguments.threshold):
        raise ValueError("--range and --contour need --name, and --threshold names its own gates")
    if (arguments.contour is None) == bool(arguments.columns):
        raise ValueError("--contour needs -c, and --threshold and --range name their own channels")
    controls = []
    make: Any
    if arguments.threshold:
        given = _by_channel(arguments.threshold, "CD69=1000 or CD69=control.fcs")
        thresholds = {channel: _value_or_file(text) for channel, text in given.items()}
        controls = [each for each in thresholds.values() if isinstance(each, Path)]
        make = partial(
            cytometry.gate_thresholds, thresholds=thresholds, percentile=arguments.percentile
        )
    elif arguments.range:
        given = _by_channel(arguments.range, "CD69=1000:5000")
        limits = {channel: _ends(text) for channel, text in given.items()}
        make = partial(cytometry.gate_range, name=arguments.name, limits=limits)
    else:
        make = partial(
            cytometry.gate_contour,
            name=arguments.name,
            channels=arguments.columns,
            share=arguments.contour,
        )
    files = GatingFiles(arguments, has_labels=False, controls=controls)
    medians = gate_files.medians(arguments, files.gates)
    return files.finish(
        make(
            arguments.files,
            gates=files.gates,
            parent=files.parent,
            medians=medians,
            read=files.read,
        )
    )


def _by_channel(texts: list[str], example: str) -> dict[str, str]:
    given = {}
    for text in texts:
        channel, _, value = text.partition("=")
        if not (channel and value) or channel in given:
            raise ValueError(f"{text!r} should give a new channel a value, as in {example}")
        given[channel] = value
    return given


def _value_or_file(text: str) -> float | Path:
    try:
        return float(text)
    except ValueError:
        return Path(text)


def _ends(text: str) -> tuple[float, float]:
    try:
        low, high = text.split(":")
        return float(low or "-inf"), float(high or "inf")
    except ValueError:
        raise ValueError(f"{text!r} is not a range; give LOW:HIGH, LOW: or :HIGH") from None


def edit(arguments: Namespace) -> Report:
    """Rename, merge and remove saved gates, in that order, and list them."""
    source = arguments.source
    has_changes = any([arguments.rename, arguments.merge, arguments.remove])
    if not arguments.to and has_changes:
        arguments.to = source
    if arguments.file and (not arguments.to or is_same_file(arguments.to, source)):
        raise ValueError("--for gives gates for one file only; save them elsewhere with --to")
    if arguments.to and arguments.to.is_file() and is_workspace(arguments.to):
        raise ValueError(f"{arguments.to} is a FlowJo workspace; give --to another name")
    gates = Gates.read(source)
    # Any other file of gates is someone's work, which these gates would replace and not extend.
    outputs = Outputs(
        arguments,
        {"to": lambda path: is_same_file(path, source)},
        inputs=[arguments.file],
    )
    if arguments.file:
        gates = gates.for_sample(cytometry.read_fcs(arguments.file))
    if arguments.rename:
        gates = gates.renamed(dict(arguments.rename))
    for name, *parts in arguments.merge:
        gates = gates.merged(name, parts)
    if arguments.remove:
        gates = gates.without(arguments.remove)
    written = outputs.write(to=lambda file: file.write(gates.to_bytes()))
    parents = {name: gates[name].parent for name in gates.names}
    summary = {"gates": [{"name": name, "parent": parent} for name, parent in parents.items()]}
    lines = ["  " * depth + name for name, depth in hierarchy(parents).items()]
    return Report(summary, [*lines, *written])
