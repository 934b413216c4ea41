"""What the shared options of the commands mean."""

import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpukde.cli import tables
from gpukde.cli.table_options import DECIMAL_MARKS, DELIMITERS, TableOptions
from gpukde.cytometry import Sample, Spillover
from gpukde.cytometry.dimensions import Compensation


def engine_settings(arguments: Namespace) -> dict[str, Any]:
    return {"backend": arguments.backend, "rtol": arguments.rtol, "n_jobs": arguments.n_jobs}


def bandwidth(arguments: Namespace) -> np.ndarray | str:
    """The numbers that --bandwidth gives, or else the name of its method."""
    try:
        return np.array(arguments.bandwidth.split(","), float).squeeze()
    except ValueError:
        return str(arguments.bandwidth)


def bounds(
    arguments: Namespace, sample: Sample, names: list[str]
) -> list[tuple[float, float]] | None:
    """Each column's (low, high) from --bounds [COLUMN=]LOW:HIGH, in the file's units."""
    if not arguments.bounds:
        return None
    for_all = (-np.inf, np.inf)
    by_position = {}
    for text in arguments.bounds:
        name, _, ends = text.rpartition("=")
        try:
            low, high = re.split("[:,]", ends)
            pair = (float(low or "-inf"), float(high or "inf"))
        except ValueError:
            pair = (np.nan, np.nan)
        if not pair[0] < pair[1]:
            raise ValueError(f"--bounds is {text!r}; give LOW:HIGH, as in 0:1, 0: or age=0:120")
        if name:
            by_position[position_among(names, sample, name, "--bounds")] = pair
        else:
            for_all = pair
    return [by_position.get(k, for_all) for k in range(len(names))]


def position_among(chosen: list[str], sample: Sample, name: str, option: str) -> int:
    """Which of the chosen columns an option names."""
    (column,) = sample.detectors(name)
    if column not in chosen:
        raise ValueError(f"{option} names {column}, which is not among the columns; add it with -c")
    return chosen.index(column)


def input_file(path: Path) -> Path:
    """The file that an output must not replace. The shell may have put one on standard input."""
    return Path("/dev/stdin") if str(path) == "-" else path


def matrix_file(arguments: Namespace) -> Path | None:
    """The file that --compensation names, if it names one."""
    return None if arguments.compensation in ("file", "none") else Path(arguments.compensation)


def parent_gate(arguments: Namespace) -> tuple[Path | None, str | None]:
    """The file and the gate in --parent FILE:NAME, either of which may hold a colon."""
    text = arguments.parent
    if text is None:
        return None, None
    for position, letter in enumerate(text[:-1]):
        if letter == ":" and Path(text[:position]).is_file():
            return Path(text[:position]), text[position + 1 :]
    raise ValueError(
        f"--parent is {text!r}; give a file of gates that exists and a gate, as in gates.xml:P1"
    )


class Reader:
    """Reads files as the options ask, and collects in `notes` what to say about them."""

    def __init__(
        self, arguments: Namespace, set_aside: Sequence[str] = (), keeps_cells: bool = False
    ) -> None:
        """The columns `set_aside` have a use other than as dimensions. See `tables.read`."""
        self._keeps_cells = keeps_cells
        self.notes: list[str] = []
        self._uses_default_columns = "columns" in arguments and not arguments.columns
        self._set_aside = set_aside
        self._from_pipes: dict[Path, Sample] = {}
        self._table_options = TableOptions(
            decimal_mark=DECIMAL_MARKS.get(arguments.decimal),
            has_header={"yes": True, "no": False}.get(arguments.header),
            delimiter=DELIMITERS.get(arguments.delimiter),
            encoding=arguments.encoding,
            sheet=arguments.sheet,
        )
        self._fcs_options: dict[str, Any] = {
            "allow_missing": arguments.drop_missing,
            "dataset": arguments.dataset,
            "compensation": _compensation(arguments),
        }
        if "transform" in arguments:  # `gate` takes its scales from the gates instead.
            self._fcs_options |= {
                "transforms": _transforms(arguments),
                "amplification": not arguments.raw,
            }

    def __call__(self, path: Path) -> Sample:
        sample = self._from_pipes.get(path)
        if sample is None:
            sample = tables.read(path, self._table_options, self._keeps_cells, **self._fcs_options)
        if not path.is_file():  # A pipe can be read only once.
            self._from_pipes[path] = sample
        self.notes.extend(sample.notes)
        if self._uses_default_columns and isinstance(sample, tables.TableSample):
            self.notes.extend(sample.notes_on_default_columns(self._set_aside))
        return sample


def _compensation(arguments: Namespace) -> Compensation:
    if path := matrix_file(arguments):
        return Spillover.read(path)
    return "file" if arguments.compensation == "file" else None


def _transforms(arguments: Namespace) -> dict[str, str]:
    """Each [CHANNEL=]SCALE by its channel, which is "" if the scale is for all of them."""
    parts = (text.rpartition("=") for text in arguments.transform)
    return {channel: scale for channel, _, scale in parts}
