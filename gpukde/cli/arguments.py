"""The commands' options, and their help."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import gpukde
from gpukde import kernels
from gpukde.bandwidth.plugin import PLUGIN_PILOTS
from gpukde.bandwidth.selector import METHODS
from gpukde.bandwidth.spread import FORMS
from gpukde.cli import estimating, gate_editing, gating, information
from gpukde.cli.outputs import output_path
from gpukde.cli.summaries import Report
from gpukde.cli.table_options import DECIMAL_MARKS, DELIMITERS
from gpukde.cytometry.automatic import DEFAULT_MIN_SHARE
from gpukde.cytometry.defining import DEFAULT_PERCENTILE
from gpukde.runtime.settings import DEFAULT_RTOL

_FILE_HELP = (
    "CSV, TSV, xlsx, Parquet, Feather, .npy or FCS, with a row for each point; - is standard input"
)

Command = Callable[[Namespace], Report]
#: Adds some options to a command.
OptionGroup = Callable[[ArgumentParser], None]


class _OneLineErrors(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def build_parser() -> ArgumentParser:
    """The parser. Its result's `run` is the function of the command that was named."""
    parser = _OneLineErrors(prog="gpukde", description=gpukde.__doc__)
    parser.add_argument("--version", action="version", version=f"gpukde {gpukde.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    # Every command that analyses columns of a file has these.
    analysis = (_columns, _reading, _scaling, _engine)
    _add_command(commands, information.info, _info, _reading, _scaling)
    _add_command(commands, estimating.demo, _demo, _force, _engine)
    _add_command(commands, estimating.bandwidth, _one_sample, _selector, *analysis)
    _add_command(commands, estimating.density, _one_sample, _density, _bandwidth, _force, *analysis)
    batch = (_files, _table, _force)
    finding = (*batch, _finding, _parent, *analysis)
    _add_command(commands, gating.autogate, _autogate, _report, *finding)
    _add_command(commands, gating.populations, _populations, _bandwidth, *finding)
    _add_command(commands, gating.gate, _gate, *batch, _counting, _report, _reading)
    defining = (*batch, _counting, _report, _parent, _columns, _reading, _scaling)
    _add_command(commands, gate_editing.define, _define, *defining)
    _add_command(commands, gate_editing.edit, _edit, _force)
    _add_command(commands, gating.compare, _compare, _parent, _force, *analysis)
    return parser


def _add_command(commands: Any, run: Command, *groups: OptionGroup) -> None:
    """The function gives the command its name, and its docstring is the command's help."""
    parser = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    for add_options in groups:
        add_options(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


# Options that one command has.


def _info(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, nargs="?", help=_FILE_HELP)
    parser.add_argument(
        "--check", action="store_true", help="test each backend, and print its errors and speeds"
    )


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--plot", type=Path, default=Path("gpukde-demo.png"), metavar="PICTURE")


def _selector(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--method", default="auto", choices=[*METHODS, "all"], help="'all' lists every answer"
    )
    parser.add_argument("--derivative-order", type=int, default=0, choices=[0, 1, 2])
    parser.add_argument("--pilot", choices=PLUGIN_PILOTS, help="for plugin and scv")
    parser.add_argument("--stages", type=int, default=2, choices=[1, 2], help="for plugin")


def _density(parser: ArgumentParser) -> None:
    _plot(parser, "density", "draw the density")
    parser.add_argument(
        "--out",
        type=output_path,
        metavar="TABLE",
        help="write each row with its density: .csv, .tsv, .parquet, .feather, .xlsx or -",
    )
    parser.add_argument(
        "--grid", type=output_path, metavar="FILE", help="write it on a grid: .npz, or a table"
    )
    parser.add_argument(
        "--estimator",
        default="kde",
        choices=["kde", "local"],
        help="one bandwidth, or smoothing that varies with the place (kde)",
    )
    parser.add_argument(
        "--adjust", type=float, default=1.0, metavar="FACTOR", help="multiply the bandwidth (1)"
    )
    parser.add_argument("--size", type=int, metavar="N", help="the grid's nodes on each axis")
    for option, angle in ("--lat", "latitude"), ("--lon", "longitude"):
        parser.add_argument(
            option,
            nargs="?",
            const="",
            metavar="COLUMN",
            help=f"the {angle} of places, in degrees (the column so named); lengths are then in km",
        )
    parser.add_argument(
        "--regions", type=output_path, metavar="GEOJSON", help="write the places' densest regions"
    )
    parser.add_argument(
        "--shares", type=float, nargs="+", metavar="SHARE", help="that the regions hold (0.5 0.95)"
    )


def _autogate(parser: ArgumentParser) -> None:
    _plot(parser, "autogate", "draw every gate")
    for kind, events in (
        ("time", "unsteady stretches"),
        ("debris", "debris"),
        ("doublet", "doublets"),
    ):
        parser.add_argument(
            f"--no-{kind}-gate", action="store_false", dest=f"{kind}_gate", help=f"keep {events}"
        )
    parser.add_argument("--max-populations", type=int, metavar="N", help="stop the tree at so many")
    parser.add_argument(
        "--min-share",
        type=float,
        default=DEFAULT_MIN_SHARE,
        metavar="SHARE",
        help="of the cleaned events, that a population must have (%(default)s)",
    )


def _populations(parser: ArgumentParser) -> None:
    _plot(parser, "populations", "draw the populations")
    parser.add_argument(
        "--tight", type=float, metavar="SHARE", help="gate each at the contour that holds, say, 0.9"
    )


def _define(parser: ArgumentParser) -> None:
    _plot(parser, "define", "draw the new gates")
    parser.add_argument("--gates", type=Path, metavar="XML", help="write or extend Gating-ML")
    parser.add_argument("--name", help="of a range or a contour")
    kinds = parser.add_mutually_exclusive_group(required=True)
    several: dict[str, Any] = {"action": "extend", "nargs": "+"}
    kinds.add_argument(
        "--threshold",
        "--quadrants",
        **several,
        metavar="CHANNEL=VALUE",
        help="a value in the original units, or a control's file; two make quadrants",
    )
    kinds.add_argument(
        "--range", **several, metavar="CHANNEL=LOW:HIGH", help="as in CD69=1000:; two make a box"
    )
    kinds.add_argument(
        "--contour", type=float, metavar="SHARE", help="hold this share of the parent, on -c"
    )
    parser.add_argument(
        "--percentile",
        type=float,
        default=DEFAULT_PERCENTILE,
        help="of a control's events, below its threshold (%(default)s)",
    )


def _edit(parser: ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="XML", help="Gating-ML 2.0")
    each: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--rename", **each, nargs=2, metavar=("OLD", "NEW"), help="rename a gate")
    parser.add_argument(
        "--merge", **each, nargs="+", metavar=("NEW", "GATE"), help="add a gate that joins others"
    )
    _gate_names(parser, "--remove", "remove these; those within them move up")
    parser.add_argument(
        "--for", type=Path, dest="file", metavar="FILE", help="with this file's own time gate"
    )
    parser.add_argument("--to", type=Path, metavar="XML", help="write here, and not in place")


def _gate(parser: ArgumentParser) -> None:
    _plot(parser, "gate", "draw the gates")
    _gate_names(parser, "--only", "count only these gates, each within its ancestors")
    _gate_names(parser, "--skip", "turn these gates off")
    parser.add_argument(
        "--gates", type=Path, metavar="XML", required=True, help="Gating-ML 2.0, or a FlowJo .wsp"
    )
    parser.add_argument(
        "--compensation",
        default="file",
        metavar="MATRIX",
        help="for the Comp- channels of FlowJo's Gating-ML: file (its own), or a CSV file",
    )


def _compare(parser: ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs=2, metavar="FILE", help=_FILE_HELP)
    _plot(parser, "compare", "draw where they differ")


# Options that several commands share.


def _one_sample(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help=_FILE_HELP)
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--weights", metavar="COLUMN", help="a column of sampling weights")
    weights.add_argument("--counts", metavar="COLUMN", help="a column of frequencies")
    parser.add_argument("--form", choices=FORMS, help="the kind of bandwidth matrix to choose")
    parser.add_argument("--by", metavar="COLUMN", help="treat each of this column's groups apart")
    parser.add_argument(
        "--log",
        action="extend",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="work on this column's common logarithm",
    )
    parser.add_argument(
        "--bounds",
        action="append",
        metavar="[COLUMN=]LOW:HIGH",
        help="where values must lie, as in 0:1, 0: or x=-1:1; repeat for more columns",
    )
    parser.add_argument(
        "--boundary",
        choices=["reflect", "periodic", "linear"],
        help="what the density does at its bounds (reflect)",
    )
    parser.add_argument(
        "--kernel", default="gaussian", choices=kernels.names(), metavar="NAME", help="%(choices)s"
    )


def _files(parser: ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help=_FILE_HELP)


def _finding(parser: ArgumentParser) -> None:
    parser.add_argument("--names", metavar="A,B", help="name the populations, largest first")
    parser.add_argument("--gates", type=Path, metavar="XML", help="write or extend Gating-ML")
    parser.add_argument("--out", type=output_path, metavar="TABLE", help="write each event's label")
    parser.add_argument(
        "--alpha", type=float, default=0.05, help="the chance of a false population (0.05)"
    )


def _counting(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=output_path, metavar="TABLE", help="write which gates hold each event"
    )
    parser.add_argument(
        "--medians",
        action="extend",
        nargs="*",
        metavar="CHANNEL",
        help="give these channels' medians in every gate, by marker (with none, all of them)",
    )


def _gate_names(parser: ArgumentParser, option: str, purpose: str) -> None:
    parser.add_argument(
        option, action="extend", nargs="+", default=[], metavar="GATE", help=purpose
    )


def _report(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--report", type=Path, metavar="HTML", help="write a page of the gates and of every file"
    )


def _columns(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-c",
        "--column",
        action="extend",
        nargs="+",
        dest="columns",
        metavar="COLUMN",
        help="a column, detector or marker; repeat for more (default: all numbers, but for row "
        "numbers, identifiers, dates and an FCS file's Time)",
    )


def _reading(parser: ArgumentParser) -> None:
    parser.add_argument("--drop-missing", action="store_true", help="skip rows with missing values")
    parser.add_argument("--decimal", choices=DECIMAL_MARKS, help="a text file's decimal mark")
    parser.add_argument("--delimiter", choices=DELIMITERS, help="what parts a text file's fields")
    parser.add_argument("--encoding", metavar="NAME", help="a text file's, such as cp1251")
    parser.add_argument("--sheet", metavar="NAME", help="a workbook's sheet (the first)")
    parser.add_argument(
        "--header", choices=["yes", "no"], help="whether a text file starts with column names"
    )
    parser.add_argument(
        "--dataset", type=int, metavar="N", help="which of an FCS file's data sets, from 1"
    )


def _scaling(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--compensation",
        default="file",
        metavar="MATRIX",
        help="file (its own), none, or a CSV file",
    )
    parser.add_argument(
        "--transform",
        action="append",
        default=[],
        metavar="[CHANNEL=]SCALE",
        help="linear, log, logicle, logicle:W or arcsinh:COFACTOR; repeat for more channels",
    )
    parser.add_argument("--raw", action="store_true", help="do not apply $PnE and $PnG")


def _engine(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", default="auto", choices=["auto", "cuda", "numba", "numpy"])
    parser.add_argument("--rtol", type=float, default=DEFAULT_RTOL, help="relative error (1e-5)")
    parser.add_argument("--n-jobs", type=int, metavar="N", help="CPU threads (all cores)")


def _bandwidth(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--bandwidth",
        default="auto",
        help="a method, a standard deviation, or one for each column as in 0.5,2 (auto)",
    )


def _parent(parser: ArgumentParser) -> None:
    parser.add_argument("--parent", metavar="XML:NAME", help="work within this saved gate")


def _table(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--table",
        type=output_path,
        metavar="TABLE",
        help="write each file's counts, shares and medians",
    )


def _plot(parser: ArgumentParser, command: str, purpose: str) -> None:
    unnamed = Path(f"gpukde-{command}.png")
    parser.add_argument(
        "--plot",
        type=Path,
        nargs="?",
        const=unnamed,
        metavar="PICTURE",
        help=f"{purpose} (with no name, in {unnamed})",
    )


def _force(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="let outputs replace files that gpukde did not write"
    )
