"""Output files: checked before the work starts, and written whole or not at all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpukde import KDE, plot


def check_paths(outputs: Sequence[Path | None], source: Path | None = None) -> None:
    paths = [path for path in outputs if path is not None]
    for path in paths:
        if source is not None and path.exists() and source.exists() and path.samefile(source):
            raise ValueError(f"{path} is the input file; write to another name")
        if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
            raise ValueError(f"{path} cannot be written; name a file in a folder that exists")
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("two outputs have the same name; give each its own")


def check_picture(path: Path, d: int) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg", ".jpeg"):
        raise ValueError(f"--plot {path} must end in .png, .pdf, .svg or .jpg")
    if d > 2:
        raise ValueError(f"--plot draws one or two columns, not {d}; choose them with -c")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A name to write to, which becomes `path` if the block succeeds."""
    path = path.resolve()
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        yield path
        return
    partial = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_picture(path: Path, kde: KDE, title: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 5.4), layout="constrained")
    ax = figure.subplots()
    draw = plot.curve if len(kde.bandwidth_.h) == 1 else plot.contour
    draw(kde, ax=ax).set_title(title, parse_math=False)
    with replacing(path) as partial:
        figure.savefig(partial, dpi=150)
