"""What the shared options of the commands mean."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from gpukde.cli import tables
from gpukde.cli.text_layout import TextOptions
from gpukde.cytometry import Sample, Spillover
from gpukde.cytometry.sample import Compensation


def engine_settings(arguments: Namespace) -> dict[str, Any]:
    return {"backend": arguments.backend, "rtol": arguments.rtol, "n_jobs": arguments.n_jobs}


def bandwidth(arguments: Namespace) -> np.ndarray | str:
    """The numbers that --bandwidth gives, or else the name of its method."""
    try:
        return np.array(arguments.bandwidth.split(","), float).squeeze()
    except ValueError:
        return str(arguments.bandwidth)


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

    def __init__(self, arguments: Namespace) -> None:
        self.notes: list[str] = []
        self._uses_default_columns = "columns" in arguments and not arguments.columns
        self._text_options = TextOptions(
            decimal_mark={"point": ".", "comma": ","}.get(arguments.decimal),
            has_header={"yes": True, "no": False}.get(arguments.header),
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
        sample = tables.read(path, self._text_options, **self._fcs_options)
        self.notes.extend(sample.notes)
        if self._uses_default_columns and not sample.is_fcs:
            used = sample.detectors(None)
            if unused := [name for name in sample.channels if name not in used]:
                self.notes.append(f"not used, as they hold text or row labels: {', '.join(unused)}")
        return sample


def _compensation(arguments: Namespace) -> Compensation:
    if path := matrix_file(arguments):
        return Spillover.read(path)
    return "file" if arguments.compensation == "file" else None


def _transforms(arguments: Namespace) -> dict[str, str]:
    """Each [CHANNEL=]SCALE by its channel, which is "" if the scale is for all of them."""
    parts = (text.rpartition("=") for text in arguments.transform)
    return {channel: scale for channel, _, scale in parts}
