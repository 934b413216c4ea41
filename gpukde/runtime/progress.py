"""Keep long work interruptible, and show a bar when it lasts."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

#: Seconds of work after which a bar appears.
DELAY = 1.5
#: Seconds for which a batch should keep Ctrl-C waiting.
BATCH = 0.2
#: A batch is at most this many times the last, whose time may have been too short to measure.
_MOST_GROWTH = 16


class Progress:
    """A bar on standard error, if that is a terminal. With no total it counts steps."""

    def __init__(self, label: str, total: float | None = None) -> None:
        self.label = label
        self.total = total
        self.done = 0.0
        self._began = perf_counter()
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, work: float = 1) -> None:
        self.done += work
        shown = min(self.done, self.total or self.done)
        if self._bar is not None:
            self._bar.update(shown - self._bar.n)
        elif perf_counter() - self._began > DELAY:
            from tqdm import tqdm

            layout = "{l_bar}{bar}| {remaining} left" if self.total else "{desc}: step {n:.0f}"
            self._bar = tqdm(
                desc=self.label,
                total=self.total,
                initial=shown,
                bar_format=layout,
                leave=False,
                disable=None,
            )


def paced(count: int, first: int) -> Iterator[slice]:
    """Slices of range(count), resized so that each takes about `BATCH` seconds.

    They differ from run to run, so use them only where the result does not depend on them.
    """
    start = 0
    size = max(1, first)
    while start < count:
        began = perf_counter()
        yield slice(start, start + size)
        start += size
        seconds = max(perf_counter() - began, BATCH / _MOST_GROWTH)
        size = max(1, int(size * BATCH / seconds))


def row_blocks(label: str, n: int, nanoseconds_each: float) -> Iterator[slice]:
    """Slices of range(n) of about `BATCH` seconds each, with a bar. They are the same each run."""
    blocks = max(1, round(n * nanoseconds_each / (1e9 * BATCH)))
    size = -(-n // blocks)
    with Progress(label, n) as progress:
        for start in range(0, n, size):
            yield slice(start, start + size)
            progress.advance(size)
