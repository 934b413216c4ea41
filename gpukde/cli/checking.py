"""`gpukde info --check`: each backend's errors and speeds, for a bug report."""

import platform
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.metadata import version
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import gpukde
from gpukde import backends
from gpukde.backends import cards
from gpukde.runtime.progress import Progress
from gpukde.runtime.settings import DEFAULT_RTOL, FINEST

#: The rows in a job. NumPy, which is for small jobs, gets fewer.
ROWS = {"cuda": 40_000, "numba": 10_000, "numpy": 1000}
#: The exact sum is taken at so many points: the most remote, and evenly spaced others.
_CHECKED = 24
_BANDWIDTH = 0.3
_ROW = "{backend:8}{job:20}{rows:7}{seconds:9.2g}{error:9.0e}{allowed:9.0e}"


class _Job(NamedTuple):
    name: str
    d: int
    algorithm: str
    rtol: float = DEFAULT_RTOL


_JOBS = [
    _Job("grid, 2 columns", 2, "grid"),
    _Job("pruned, 2 columns", 2, "pruned"),
    _Job("direct, 2 columns", 2, "direct"),
    _Job("float64, 2 columns", 2, "direct", rtol=0),
    _Job("matmul, 16 columns", 16, "matmul"),
]


class Check:
    """Runs when its outcome is first asked for."""

    @cached_property
    def card(self) -> cards.Card | None:
        return None if backends.why_unavailable("cuda") else cards.current(again=True)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        names = [name for name in backends.NAMES if not backends.why_unavailable(name)]
        if self.card and self.card.failures:
            names.remove("cuda")
        rows = []
        with Progress("checking", len(names) * len(_JOBS)) as progress:
            for name in names:
                for job in _JOBS:
                    rows.append(_outcome(name, job))
                    progress.advance()
        return rows

    @property
    def has_passed(self) -> bool:
        return all(row["passed"] for row in self.rows) and not (self.card and self.card.failures)

    def summary(self) -> dict[str, Any]:
        card = self.card and {**self.card._asdict(), "rates": self.card.rates._asdict()}
        return {"passed": self.has_passed, "card": card, "jobs": self.rows}

    def lines(self) -> Iterator[str]:
        libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba"))
        yield f"{platform.platform()}, Python {platform.python_version()}, {libraries}"
        if self.card:
            yield self.card.description
            yield from (f"  FAILED: {failure}" for failure in self.card.failures)
        if self.card and not self.card.failures:
            rates = (f"{name} {rate:.2g}" for name, rate in self.card.rates._asdict().items())
            yield f"  every primitive agrees with NumPy; nanoseconds each: {', '.join(rates)}"
        yield ""
        yield "backend density at own rows    rows  seconds    error  allowed"
        for row in self.rows:
            yield _ROW.format(**row) + ("" if row["passed"] else "  FAILED")
        yield ""
        yield "All checks passed." if self.has_passed else "A check FAILED. Please report this."


def _outcome(backend: str, job: _Job) -> dict[str, Any]:
    n = ROWS[backend]
    X = np.random.default_rng(0).standard_t(5, (n, job.d))  # Its tails are left by any lattice.
    kde = gpukde.KDE(_BANDWIDTH, backend=backend, algorithm=job.algorithm, rtol=job.rtol)
    logs, seconds = _timed(lambda: kde.fit(X).logpdf(X))
    some = np.r_[np.argsort(logs)[: _CHECKED // 3], 0 : n : n // _CHECKED + 1]
    error = float(np.abs(logs[some] - _exact_logs(X, X[some])).max())
    allowed = max(job.rtol, FINEST)
    return {
        "backend": backend,
        "job": job.name,
        "rows": n,
        "seconds": seconds,
        "error": error,
        "allowed": allowed,
        "passed": bool(error <= allowed and np.isfinite(logs).all()),
    }


def _timed(call: Callable[[], np.ndarray]) -> tuple[np.ndarray, float]:
    call()  # It may compile.
    began = perf_counter()
    return call(), perf_counter() - began


def _exact_logs(X: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The definition. Each point is a row, so no sum underflows."""
    means = [np.exp(-(((X - point) / _BANDWIDTH) ** 2).sum(axis=1) / 2).mean() for point in points]
    return np.log(means) - X.shape[1] * np.log(np.sqrt(2 * np.pi) * _BANDWIDTH)
