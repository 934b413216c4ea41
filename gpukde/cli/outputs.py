"""A command's output files: checked before the work starts, and written together at its end."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from gpukde.cli import file_formats, tables
from gpukde.cytometry import writing
from gpukde.cytometry.writing import Writer

#: Says whether an existing file is what the same option wrote on an earlier run.
Recogniser = Callable[[Path], bool]

_OUTPUT_OPTIONS = ("out", "grid", "plot", "table", "gates", "report", "to", "regions")
_TABLE_OPTIONS = ("out", "grid", "table")
_STANDARD_OUTPUT = 1


class Outputs:
    """The outputs that were asked for. Making one refuses any that would destroy a file.

    Parameters
    ----------
    arguments : Namespace
    recognisers : mapping of str to Recogniser
        One for each of the command's output options, by the option's name without its dashes.
    inputs : iterable of Path or None
        Files that no output may replace, even with --force.
    """

    def __init__(
        self,
        arguments: Namespace,
        recognisers: Mapping[str, Recogniser],
        inputs: Iterable[Path | None] = (),
    ) -> None:
        self._paths: dict[str, Path] = {
            option: path for option in recognisers if (path := getattr(arguments, option))
        }
        if len(set(map(writing.real_path, self._paths.values()))) < len(self._paths):
            raise ValueError("two outputs have the same name; give each its own")
        sources = list(inputs)
        for option, path in self._paths.items():
            refuse_if_input(path, sources)
            if path.suffix.lower() in file_formats.FCS_SUFFIXES:
                raise ValueError(
                    f"{path} would be overwritten with something that is not FCS; write to "
                    "another name"
                )
            if option in _TABLE_OPTIONS and (option, path.suffix.lower()) != ("grid", ".npz"):
                file_formats.check_table(path)
            writing.check_writable(path)
            # The shell turns `--table w*.csv` into `--table w1.csv w2.csv`, and w1.csv is data.
            if writing.holds_data(path) and not (arguments.force or recognisers[option](path)):
                raise ValueError(
                    f"{path} exists, and is not something that --{option} writes; give --{option} "
                    "another name, or add --force to replace it"
                )

    def write(self, **writers: Writer) -> list[str]:
        """Run the writer of each option that was given. Returns a line for each, to print."""
        tables.release_memory()  # The libraries that draw are loaded only now.
        writing.write_all({path: writers[option] for option, path in self._paths.items()})
        return [f"wrote {path}" for path in self._paths.values()]


def output_path(name: str) -> Path:
    return Path("/dev/stdout" if name == "-" else name)


def refuse_if_input(output: Path | None, inputs: Iterable[Path | None]) -> None:
    for source in inputs:
        if output and source and is_same_file(output, source):
            raise ValueError(f"{output} is the input file; write to another name")


def is_same_file(first: Path, second: Path) -> bool:
    return first.is_file() and second.is_file() and first.samefile(second)


def uses_standard_output(arguments: Namespace) -> bool:
    paths = (getattr(arguments, option, None) for option in _OUTPUT_OPTIONS)
    return any(path and writing.descriptor_of(path) == _STANDARD_OUTPUT for path in paths)
