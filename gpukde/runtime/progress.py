"""Keep long work interruptible, show a bar when it lasts, and say how long very long work will."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

#: Seconds of work after which a bar appears.
DELAY = 1.5
#: Seconds for which a batch should keep Ctrl-C waiting.
BATCH = 0.2
#: A batch is at most this many times the last, whose time may have been too short to measure.
_MOST_GROWTH = 16
#: The last batch may be this many times too long, as a few items would leave most threads idle.
_LONGEST_LAST = 1.5
#: Work that is expected to take more seconds than this says so, on a terminal or not.
_LONG = 40.0
#: A forecast rests on two stretches of work, each of at least this many seconds.
_LEAST_MEASURED = 0.15
#: Only work with these labels goes at a steady pace, and always on to its total.
_STEADY = ("kernel sums", "pair sums", "resampling", "neighbours")


@dataclass
class _Task:
    """What a forecast is about."""

    label: str
    of: str  # the label of a `Progress` whose work will be repeated
    passes: float = 1.0  # how many times
    #: Holds the forecast once it is made. A task shares this list with the tasks inside it.
    told: list[float] = field(default_factory=list)


_task: ContextVar[_Task | None] = ContextVar("gpukde_task", default=None)


@contextmanager
def expecting(label: str, passes: float, of: str) -> Iterator[None]:
    """Make one forecast for the block: so many times as long as a `Progress` labelled `of`."""
    outer = _task.get()
    token = _task.set(_Task(label, of, passes, outer.told if outer else []))
    try:
        yield
    finally:
        _task.reset(token)


class Progress:
    """A bar on standard error, if that is a terminal. With no total it counts steps."""

    def __init__(self, label: str, total: float | None = None) -> None:
        self.label = label
        self.total = total
        self.done = 0.0
        self._began = perf_counter()
        self._bar: Any = None
        task = _task.get() or _Task(label, of=label)
        self._task = task if task.of == label else _Task(label, label, told=task.told)
        self._mark: tuple[float, float] | None = None  # the time and the work as a stretch began
        self._last_pace = 0.0  # the last stretch's seconds for each unit of work

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, work: float = 1) -> None:
        self.done += work
        if self.total and self.label in _STEADY and not self._task.told:
            self._forecast(self.total)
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

    def _forecast(self, total: float) -> None:
        now = perf_counter()
        self._mark = self._mark or (now, self.done)
        elapsed = now - self._mark[0]
        work = self.done - self._mark[1]
        if elapsed < _LEAST_MEASURED or not work:
            return
        # Compiling, or another program, may have slowed one stretch, so the quicker of two counts.
        pace = min(self._last_pace, elapsed / work)
        self._last_pace = elapsed / work
        self._mark = now, self.done
        seconds = pace * (total * self._task.passes - self.done)
        if seconds > _LONG:
            self._task.told.append(seconds)
            logger = logging.getLogger("gpukde")
            logger.warning("gpukde: expect about %s for %s", _in_words(seconds), self._task.label)


def _in_words(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{round(seconds, -1):.0f} seconds"


def paced(count: int, first: int, wait: Callable[[], None] = lambda: None) -> Iterator[slice]:
    """Slices of range(count), resized so that each takes about `BATCH` seconds.

    They differ from run to run, so use them only where the result does not depend on them. For
    work on a device, `wait` is called between them, so that it is timed and Ctrl-C is seen.
    """
    start = 0
    size = max(1, first)
    while start < count:
        began = perf_counter()
        if count - start < _LONGEST_LAST * size:
            size = count - start
        yield slice(start, start + size)
        start += size
        if start < count:
            wait()
        seconds = max(perf_counter() - began, BATCH / _MOST_GROWTH)
        size = max(1, int(size * BATCH / seconds))


def row_blocks(
    label: str, n: int, nanoseconds_each: float, wait: Callable[[], None] = lambda: None
) -> Iterator[slice]:
    """Slices of range(n) of about `BATCH` seconds each, with a bar. They are the same each run."""
    blocks = max(1, round(n * nanoseconds_each / (1e9 * BATCH)))
    size = max(1, -(-n // blocks))
    with Progress(label, n) as progress:
        for start in range(0, n, size):
            if start:
                wait()
            yield slice(start, start + size)
            progress.advance(size)
