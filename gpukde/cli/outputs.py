"""Output files: checked before the work starts, and written whole or not at all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def check_paths(outputs: Sequence[Path | None], sources: Sequence[Path] = ()) -> None:
    paths = [path for path in outputs if path is not None]
    for path in paths:
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise ValueError(f"{path} is the input file; write to another name")
        if path.suffix.lower() in (".fcs", ".lmd"):  # As when --table takes the first of *.fcs.
            raise ValueError(
                f"{path} would be overwritten with something that is not FCS; write to another name"
            )
        if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
            raise ValueError(f"{path} cannot be written; name a file in a folder that exists")
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("two outputs have the same name; give each its own")


def check_picture(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".jpeg"):
        raise ValueError(f"--plot {path} must end in .png, .pdf, .svg or .jpg")


@contextmanager
def replacing_all(paths: Sequence[Path | None]) -> Iterator[list[Any]]:
    """Names to write to, which become `paths` if the block succeeds."""
    targets = [path and path.resolve() for path in paths]
    # A pipe or a device must not be replaced.
    partials = {
        path: path.with_name(f".{os.getpid()}.{path.name}")
        for path in targets
        if path and (path.is_file() or not path.exists())
    }
    try:
        yield [path and partials.get(path, path) for path in targets]
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


@contextmanager
def picture(path: Path, panels: int, title: str) -> Iterator[Any]:
    """So many axes, in a figure that is saved if the block succeeds."""
    from matplotlib.figure import Figure

    rows, columns = -(-panels // 3), min(panels, 3)
    size = (7, 5.8) if panels == 1 else (4.6 * columns + 1, 4 * rows)
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle(title, parse_math=False)
    yield [figure.add_subplot(rows, columns, k + 1) for k in range(panels)]
    figure.savefig(path, dpi=130)


def written(paths: Sequence[Path | None]) -> list[str]:
    return [f"wrote {path}" for path in paths if path]
