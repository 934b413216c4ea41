"""The command that describes this installation, or a file."""

from argparse import Namespace
from typing import Any

import gpukde
from gpukde import backends
from gpukde.cli import options
from gpukde.cli.checking import Check
from gpukde.cli.summaries import Report
from gpukde.cytometry import Sample
from gpukde.runtime.settings import Settings


def info(arguments: Namespace) -> Report:
    """List or test the backends, or list a file's columns."""
    if arguments.file is None:
        return _checked_backends() if arguments.check else _backends()
    if arguments.check:
        raise ValueError("--check tests this installation, and takes no file")
    return _columns(options.Reader(arguments)(arguments.file))


def _backends() -> Report:
    threads = Settings().threads
    states = {}
    lines = [f"gpukde {gpukde.__version__}, {threads} CPU threads"]
    for name in backends.NAMES:
        reason = backends.why_unavailable(name)
        states[name] = {"available": not reason, "reason": reason}
        lines.append(f"  {name:6} unavailable: {reason}" if reason else f"  {name:6} available")
    return Report({"version": gpukde.__version__, "threads": threads, "backends": states}, lines)


def _checked_backends() -> Report:
    listed = _backends()
    check = Check()
    return Report({**listed.summary, **check.summary()}, [*listed.lines, *check.lines()])


def _columns(sample: Sample) -> Report:
    sample.allow_missing = True  # Missing values are no obstacle to listing the columns.
    used = sample.detectors(None)
    summary: dict[str, Any] = {"n": sample.n, "columns": list(sample.channels)}
    descriptions = {name: name for name in used}
    if sample.is_fcs:
        summary["markers"] = list(sample.markers)
        descriptions = {each.channel: sample.describe(each) for each in sample.dimensions(used)}
    lines = [f"{sample.n:,} rows, with the columns"]
    for name in sample.channels:
        lines.append("  " + descriptions.get(name, f"{name}  (not used by default)"))
    return Report(summary, lines, sample.notes)
