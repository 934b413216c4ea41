"""What the shared options of the commands mean."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpukde.cli import tables
from gpukde.cytometry import Sample, Spillover


def settings(arguments: Namespace) -> dict[str, Any]:
    return {"backend": arguments.backend, "rtol": arguments.rtol, "n_jobs": arguments.n_jobs}


def bandwidth(text: str) -> Any:
    try:
        return np.array(text.split(","), float).squeeze()
    except ValueError:
        return text


def matrix_file(arguments: Namespace) -> list[Path]:
    """The file that --compensation names, if it names one."""
    given = getattr(arguments, "compensation", "file")
    return [] if given in ("file", "none") else [Path(given)]


def reader(arguments: Namespace) -> Callable[[Path], Sample]:
    chosen = {"allow_missing": arguments.drop_missing}
    if "compensation" in arguments:
        matrices = [Spillover.read(path) for path in matrix_file(arguments)]
        spelled = (text.rpartition("=") for text in arguments.transform)
        chosen |= {
            "compensation": matrices[0]
            if matrices
            else {"file": "file", "none": None}[arguments.compensation],
            "transforms": {channel: scale for channel, _, scale in spelled},
            "amplification": not arguments.raw,
        }
    return partial(
        tables.read, decimal={"point": ".", "comma": ","}.get(arguments.decimal), **chosen
    )
