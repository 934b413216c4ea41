"""What the planner picked, and why."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """One decision of the planner.

    Attributes
    ----------
    route : str
        "direct", "pruned", "grid", "scatter" or "matmul".
    backend : str
    precision : str
        "float32" or "float64". Results that float32 cannot deliver are redone in float64.
    sources, targets : int
        How many rows the step started with. `targets` is None for a sum over pairs.
    estimates : mapping of str to float
        Predicted seconds for each route that was considered.
    reason : str
    """

    route: str
    backend: str
    precision: str
    sources: int
    targets: int | None
    estimates: Mapping[str, float]
    reason: str

    def __str__(self) -> str:
        work = "all pairs" if self.targets is None else f"{self.targets:,} targets"
        times = ", ".join(f"{route} {seconds:.2g} s" for route, seconds in self.estimates.items())
        predicted = f" (predicted: {times})" if times else ""
        return (
            f"{self.route} on {self.backend} in {self.precision}, {self.sources:,} rows, {work}: "
            f"{self.reason}{predicted}"
        )


class Steps(list[Step]):
    """A list of `Step` that prints one to a line."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))


_listeners: ContextVar[tuple[Steps, ...]] = ContextVar("gpukde_listeners", default=())


@contextmanager
def explain() -> Iterator[Steps]:
    """Collect the planner's decisions for the calls made inside a ``with`` block.

    Yields
    ------
    list of Step
        It fills as the calls run, and prints as one line for each step.

    Examples
    --------
    >>> with gpukde.explain() as steps:
    ...     kde.pdf(X)
    >>> print(steps)
    """
    steps = Steps()
    token = _listeners.set((*_listeners.get(), steps))
    try:
        yield steps
    finally:
        _listeners.reset(token)


def record(step: Step) -> None:
    """Add a step to the list of every `explain` block that the call is within."""
    for steps in _listeners.get():
        steps.append(step)
