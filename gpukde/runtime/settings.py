"""The keywords that every estimator and selector takes."""

import os
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from gpukde import backends

ROUTES = ("direct", "pruned", "grid", "scatter", "matmul")
DEFAULT_RTOL = 1e-5
#: What float64 can deliver, and so what a smaller rtol means.
FINEST = 1e-12


@dataclass(frozen=True)
class Settings:
    backend: str = "auto"
    rtol: float = DEFAULT_RTOL
    algorithm: str = "auto"
    n_jobs: int | None = None
    nan_policy: str = "raise"

    def __post_init__(self) -> None:
        check_choice("backend", self.backend, ("auto", *backends.NAMES))
        check_choice("algorithm", self.algorithm, ("auto", *ROUTES))
        check_choice("nan_policy", self.nan_policy, ("raise", "omit"))
        if not (isinstance(self.rtol, Real) and 0 <= self.rtol < 1):
            raise ValueError(f"rtol is {self.rtol!r}; give a number from 0 up to 1, such as 1e-5")
        jobs = self.n_jobs
        if not (jobs is None or (isinstance(jobs, Integral) and (jobs >= 1 or jobs == -1))):
            raise ValueError(f"n_jobs is {jobs!r}; give a positive integer, or None for all cores")
        if self.rtol == 0 and self.algorithm not in ("auto", "direct"):
            raise ValueError(f"rtol=0 sums every pair, which algorithm={self.algorithm!r} does not")
        self.backend_for(0)  # A named backend that is unavailable fails now, not at the first sum.

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Settings":
        """From stored fields. If their backend is missing here, "auto" takes its place."""
        backend = state["backend"]
        if backend in backends.NAMES and backends.why_unavailable(backend):
            backend = "auto"
        return cls(**state | {"backend": backend})

    @property
    def threads(self) -> int:
        if self.n_jobs is not None and self.n_jobs > 0:
            return int(self.n_jobs)
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    @property
    def tolerance(self) -> float:
        """`rtol`, but no finer than float64 can deliver."""
        return max(self.rtol, FINEST)

    @property
    def route(self) -> str:
        """The route asked for. rtol=0 promises every pair."""
        return "direct" if self.rtol == 0 else self.algorithm

    def backend_for(self, pairs: float, lattice_rows: int | None = None) -> backends.Backend:
        """The backend for work as long as a sum over this many pairs of rows.

        If a lattice can do it, far sooner, `lattice_rows` is the number of its rows and targets.
        """
        if self.route not in ("auto", "grid", "scatter"):
            lattice_rows = None
        return backends.choose(self.backend, pairs, self.threads, lattice_rows)


def check_choice(argument: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not (isinstance(value, str | Integral | None) and value in choices):
        raise ValueError(f"{argument} is {value!r}; use one of {', '.join(map(repr, choices))}")
