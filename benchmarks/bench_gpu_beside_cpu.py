"""Every public function on a GPU beside two CPU cores, and backend="auto" beside the better one."""

import os
from functools import cache, partial

import pytest

import gpukde
from benchmarks.device import IS_REHEARSAL, cupy_or_skip, sized
from benchmarks.everything import jobs, learning, maps
from benchmarks.everything.cases import Case, skewed
from benchmarks.everything.clocks import here
from benchmarks.everything.jobs import Job

cupy_or_skip()

#: One slow function must not take the time of all those after it.
MOST_SECONDS = 300 if IS_REHEARSAL else 30

MORE = [
    Job("gating_tree", (2,), lambda c: gpukde.gating_tree(c.X)),
    Job("compat.gaussian_kde", (2,), lambda c: gpukde.compat.gaussian_kde(c.X.T)(c.P.T)),
    Job(
        "compat.KernelDensity",
        (2,),
        lambda c: gpukde.compat.KernelDensity(bandwidth=c.h.mean()).fit(c.X).score_samples(c.P),
    ),
]
JOBS = {job.name: job for job in [*jobs.JOBS, *learning.JOBS, *maps.JOBS, *MORE]}


def rank(name):
    """A run may be cut short, so each function comes before the variants of any, and plots last."""
    return name.startswith("plot"), "," in name and not name.endswith(("auto", "rows", "cv"))


@cache
def sample(n, d):
    return Case("skewed", skewed(sized(n), d))


def warm(call, backend):
    """The best time. A slow call is run only once, which on a GPU may have been the compiling."""
    timing = here(call, None, MOST_SECONDS)
    return here(call, None, MOST_SECONDS) if backend == "cuda" and timing.seconds > 1 else timing


@pytest.fixture
def two_cores():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("name", sorted(JOBS, key=rank))
def test_two_cores(noted, monkeypatch, two_cores, name):
    """A function that does not take two columns gets the fewest that it does."""
    job = JOBS[name]
    d = 2 if 2 in job.dimensions else min(job.dimensions)
    if d > 3:
        pytest.skip("another job times this function in two dimensions")
    for backend, target in ("cuda", None), ("numba", ">= 10"):
        monkeypatch.setenv("GPUKDE_BACKEND", backend)
        timing = warm(partial(job.ours, sample(10**6, d)), backend)
        remark = "stopped" if timing.stopped else ""
        noted(f"{name}, n = 1e6, d = {d}", backend, timing.seconds, remark, target)


@pytest.mark.parametrize(
    ("n", "d"), [(10**k, d) for d in (2, 1, 3, 8) for k in range(2, 8 if d <= 2 else 6)]
)
@pytest.mark.parametrize("name", ["pdf", "select_bandwidth, auto"])
def test_auto_backend(noted, monkeypatch, name, n, d):
    seconds = {}
    for backend in "cuda", "numba", "auto":
        monkeypatch.setenv("GPUKDE_BACKEND", backend)
        seconds[backend] = warm(partial(JOBS[name].ours, sample(n, d)), backend).seconds
    better = min("cuda", "numba", key=seconds.get)
    group = f"{name}, n = {n:.0e}, d = {d}"
    noted(group, better, seconds[better], "", None)
    noted(group, "auto", seconds["auto"], "", "<= 1.5")
