"""The gpukde command.

| Module | Job |
|---|---|
| `arguments`, `options` | the options of each command, and what the shared ones mean |
| `information`, `estimating`, `gating`, `gate_editing` | the commands |
| `gate_files` | the outputs and the file of gates that the last two share |
| `chosen_rows` | the columns, weights and groups that `estimating` works on |
| `maps` | what `density` does for latitudes and longitudes |
| `checking` | the tests that `info --check` runs |
| `tables`, `row_labels` | any file as a sample, and its default columns |
| `file_formats`, `table_reading`, `table_writing` | a table in the format of its extension |
| `table`, `table_options`, `numerals` | a file's cells, and the numbers that they spell |
| `arrow_process` | Arrow's memory and imports |
| `text_tables`, `workbooks`, `text_layout`, `text_header` | text files and sheets |
| `outputs` | which files an output may replace, and writing them all |
| `result_files`, `figures` | what is in each kind of output, and how to recognise one |
| `summaries` | what is printed |
"""

import atexit
import gc
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from gpukde.cli import outputs
from gpukde.cli.arguments import build_parser
from gpukde.cli.summaries import Report

_SOME_LEFT_OUT = 1
_CHECK_FAILED = 1
_BAD_INPUT = 2
# Shells report a program that a signal ended as 128 plus the signal's number.
_INTERRUPTED = 130
_READER_LEFT = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    # Python's last search for garbage would take a fifth of a small job's time.
    atexit.register(gc.freeze)
    arguments = build_parser().parse_args(argv)
    try:
        report = arguments.run(arguments)
        _print_report(report, arguments)
    except BrokenPipeError:  # As with `| head`, which is no fault.
        _discard_unsent_output()
        return _READER_LEFT
    except (ValueError, TypeError, OSError, MemoryError) as error:
        _discard_unsent_output()
        print(f"gpukde: {_one_line(error, arguments)}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    if report.summary.get("passed") is False:
        return _CHECK_FAILED
    return _SOME_LEFT_OUT if report.summary.get("errors") else 0


def _print_report(report: Report, arguments: Namespace) -> None:
    # A table that is sent to standard output must not have the summary as its last rows.
    stream = sys.stderr if outputs.uses_standard_output(arguments) else sys.stdout
    for note in dict.fromkeys(report.notes):  # The files of a batch often have the same note.
        print(note, file=sys.stderr if arguments.json else stream)
    text = json.dumps(report.summary) if arguments.json else "\n".join(report.lines)
    print(text, file=stream, flush=True)
    for failure in report.summary.get("errors", ()):
        name = failure.get("file") or f"the group {failure['group']}"
        print(f"gpukde: left out {name}: {failure['error']}", file=sys.stderr)


def _one_line(error: Exception, arguments: Namespace) -> str:
    message = " ".join(str(error).split())
    if "form" in arguments:  # The library's advice is spelled for Python.
        message = re.sub(r"form='(\w+)'", r"--form \1", message)
    return message


def _discard_unsent_output() -> None:
    """If standard output is closed or full, stop Python from trying it again as it exits."""
    with suppress(OSError):
        sys.stdout.flush()
        return
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
