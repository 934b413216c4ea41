"""The gpukde command: its arguments, its output and its exit status."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import gpukde
from gpukde.bandwidth.plugin import PLUGIN_PILOTS
from gpukde.bandwidth.select import METHODS
from gpukde.bandwidth.spread import FORMS
from gpukde.cli import commands, gating
from gpukde.engine.settings import DEFAULT_RTOL

_FILE = "CSV, TSV, Parquet, .npy or FCS, with a row for each point"
_BANDWIDTH = "a method, a standard deviation, or one for each column as in 0.5,2 (auto)"
_PARENT = "work within this saved gate"
_TABLE = "write each file's counts, shares and medians"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        summary, lines = arguments.run(arguments)
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print(f"gpukde: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    print(json.dumps(summary) if arguments.json else "\n".join(lines))
    for failure in summary.get("errors", ()):
        print(f"gpukde: left out {failure['file']}: {failure['error']}", file=sys.stderr)
    return 1 if summary.get("errors") else 0


def _parser() -> argparse.ArgumentParser:
    output = _Parser(add_help=False)
    output.add_argument("--json", action="store_true", help="print one JSON object")

    engine = _Parser(add_help=False, parents=[output])
    engine.add_argument("--backend", default="auto", choices=["auto", "cuda", "numba", "numpy"])
    engine.add_argument("--rtol", type=float, default=DEFAULT_RTOL, help="relative error (1e-5)")
    engine.add_argument("--n-jobs", type=int, metavar="N", help="CPU threads (all cores)")

    reading = _Parser(add_help=False)
    reading.add_argument(
        "--drop-missing", action="store_true", help="skip rows with missing values"
    )
    reading.add_argument("--decimal", choices=["point", "comma"], help="a text file's decimal mark")

    scaling = _Parser(add_help=False, parents=[reading])
    scaling.add_argument(
        "--compensation",
        default="file",
        metavar="MATRIX",
        help="file (its own), none, or a CSV file",
    )
    scaling.add_argument(
        "--transform",
        action="append",
        default=[],
        metavar="[CHANNEL=]SCALE",
        help="linear, log, logicle, logicle:W or arcsinh:COFACTOR; repeat for more channels",
    )
    scaling.add_argument("--raw", action="store_true", help="do not apply $PnE and $PnG")

    columns = _Parser(add_help=False, parents=[engine, scaling])
    columns.add_argument(
        "-c",
        "--column",
        action="extend",
        nargs="+",
        dest="columns",
        metavar="COLUMN",
        help="a column, detector or marker; repeat for more (default: all numbers but Time)",
    )

    sample = _Parser(add_help=False, parents=[columns])
    sample.add_argument("file", type=Path, help=_FILE)
    weights = sample.add_mutually_exclusive_group()
    weights.add_argument("--weights", metavar="COLUMN", help="a column of sampling weights")
    weights.add_argument("--counts", metavar="COLUMN", help="a column of frequencies")
    sample.add_argument("--form", choices=FORMS, help="the kind of bandwidth matrix to choose")

    parser = _Parser(prog="gpukde", description=gpukde.__doc__)
    parser.add_argument("--version", action="version", version=f"gpukde {gpukde.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: commands.Command, *parents: _Parser) -> argparse.ArgumentParser:
        added = subparsers.add_parser(
            run.__name__, parents=parents, help=run.__doc__, description=run.__doc__
        )
        added.set_defaults(run=run)
        return added

    command(commands.info, output, scaling).add_argument("file", type=Path, nargs="?", help=_FILE)

    demo = command(commands.demo, engine)
    demo.add_argument("--plot", type=Path, default=Path("gpukde-demo.png"), metavar="PICTURE")

    bandwidth = command(commands.bandwidth, sample)
    bandwidth.add_argument(
        "--method", default="auto", choices=[*METHODS, "all"], help="'all' lists every answer"
    )
    bandwidth.add_argument("--derivative-order", type=int, default=0, choices=[0, 1, 2])
    bandwidth.add_argument("--pilot", choices=PLUGIN_PILOTS, help="for plugin and scv")
    bandwidth.add_argument("--stages", type=int, default=2, choices=[1, 2], help="for plugin")

    density = command(commands.density, sample)
    density.add_argument("--bandwidth", default="auto", help=_BANDWIDTH)
    density.add_argument("--out", type=Path, metavar="CSV", help="write the density at each row")
    density.add_argument("--grid", type=Path, metavar="NPZ", help="write the density on a grid")
    density.add_argument("--size", type=int, metavar="N", help="the grid's nodes on each axis")
    density.add_argument("--plot", type=Path, metavar="PICTURE", help="draw one or two columns")

    populations = command(gating.populations, columns)
    populations.add_argument("files", type=Path, nargs="+", metavar="FILE", help=_FILE)
    populations.add_argument("--parent", metavar="XML:NAME", help=_PARENT)
    populations.add_argument("--names", metavar="A,B", help="name the populations, largest first")
    populations.add_argument("--gates", type=Path, metavar="XML", help="write or extend Gating-ML")
    populations.add_argument("--table", type=Path, metavar="CSV", help=_TABLE)
    populations.add_argument("--out", type=Path, metavar="CSV", help="write each event's label")
    populations.add_argument("--plot", type=Path, metavar="PICTURE", help="draw the populations")
    populations.add_argument(
        "--alpha", type=float, default=0.05, help="chance of a false one (0.05)"
    )
    populations.add_argument("--bandwidth", default="auto", help=_BANDWIDTH)

    gate = command(gating.gate, output, reading)
    gate.add_argument("files", type=Path, nargs="+", metavar="FILE", help=_FILE)
    gate.add_argument(
        "--gates", type=Path, metavar="XML", required=True, help="a Gating-ML 2.0 file"
    )
    gate.add_argument("--table", type=Path, metavar="CSV", help=_TABLE)

    compare = command(gating.compare, columns)
    compare.add_argument("files", type=Path, nargs=2, metavar="FILE", help=_FILE)
    compare.add_argument("--parent", metavar="XML:NAME", help=_PARENT)
    compare.add_argument("--plot", type=Path, metavar="PICTURE", help="draw where they differ")
    return parser
