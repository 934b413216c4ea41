"""How fast a GPU is: a few timings, and the planner's costs that follow from them."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from gpukde.backends import trial_jobs
from gpukde.backends.base import Backend, Costs

#: Work grows by this factor until it takes so many seconds, which is long beside a launch.
_GROWTH = 4
LONG_ENOUGH = 0.01
#: The least and the most rows, nodes or numbers that are timed. The most take 64 MB as rows.
_FEWEST = 1 << 10
_MOST = 1 << 22
#: One of the planner's steps is about so many calls, and it starts to order rows in so many steps.
_LAUNCHES_IN_STEP = 25
_STEPS_IN_ORDERING = 4
#: The spline that is timed, and the nodes on each side of its lattice.
_ORDER = 6
_SIDE = 512

#: Makes work of about a size. It gives what starts the work, and how many units that does.
Work = Callable[[Backend, int], tuple[Callable[[], object], int]]


class Rates(NamedTuple):
    """Nanoseconds for one of each, in two dimensions."""

    pair32: float
    pair64: float
    spline: float  # a row that is spread
    node: float  # in an FFT
    key: float  # in a sort
    byte: float  # copied to the device and back
    launch: float  # with the wait for it


#: From a data-centre card's published rates. They have not been measured.
ESTIMATED = Rates(
    pair32=3.2e-4, pair64=1.7e-3, spline=0.2, node=0.05, key=0.12, byte=0.2, launch=12e3
)


def costs_of(rates: Rates) -> Costs:
    """The shares are from counts of instructions. Whitening and splines are all in float64."""
    return Costs(
        pair32=(0.6 * rates.pair32, 0.2 * rates.pair32),
        pair64=(0.84 * rates.pair64, 0.08 * rates.pair64),
        product=(20 * rates.pair32 + 2 * rates.pair64, 0.03 * rates.pair64),
        load=(12 * rates.pair32 + 0.5 * rates.pair64, 8 * rates.pair32 + 0.4 * rates.pair64),
        order=(2.5 * rates.key, 4 * rates.key),
        spline=(0.28 * rates.spline, 0.02 * rates.spline),
        line=0.15 * rates.key,
        scatter=(0.5 * rates.spline, 0.05 * rates.spline),
        node=rates.node,
        call=_LAUNCHES_IN_STEP * rates.launch,
        ordering=_STEPS_IN_ORDERING * _LAUNCHES_IN_STEP * rates.launch,
    )


def measured(backend: Backend) -> Rates:
    return Rates(
        pair32=_rate(backend, partial(_pairs, np.float32)),
        pair64=_rate(backend, partial(_pairs, np.float64)),
        spline=_rate(backend, _spreading),
        node=_rate(backend, _transform),
        key=_rate(backend, _sorting),
        byte=_rate(backend, _copying),
        launch=1e9 * _seconds(backend, _spreading(backend, 1)[0]),
    )


def _rate(backend: Backend, work: Work) -> float:
    size = _FEWEST
    while True:
        start, units = work(backend, size)
        seconds = _seconds(backend, start)
        if seconds >= LONG_ENOUGH or size >= _MOST:
            return 1e9 * seconds / units
        size *= _GROWTH


def _seconds(backend: Backend, start: Callable[[], object]) -> float:
    """The best of a few runs. The first may compile, and another program may delay any."""
    times = []
    for _ in range(3):
        began = perf_counter()
        start()
        backend.wait()
        times.append(perf_counter() - began)
    return min(times)


def _points(n: int) -> np.ndarray:
    return np.random.default_rng(0).random((n, 2))


def _pairs(dtype: type[np.floating], backend: Backend, n: int) -> tuple[Callable[[], object], int]:
    rows = _points(n)
    everywhere = np.array([[[0.0, 0.0], [np.inf, np.inf]]] * 2)
    tree = trial_jobs.tree_over(backend, rows[:1], np.zeros(1))
    tree = tree._replace(rows=backend.to_device(rows), boxes=backend.to_device(everywhere), leaf=n)
    job = trial_jobs.tile_job(backend, tree, rows, backend.tile, np.inf)._replace(dtype=dtype)
    tiles = np.arange(len(job.skips))
    return partial(backend.tile_sums, job, tiles, np.array([0, n])), n * n


def _spreading(backend: Backend, n: int) -> tuple[Callable[[], object], int]:
    lattice = trial_jobs.lattice(2)
    rows = backend.to_device(_points(n) * (_SIDE - 2 * _ORDER) / lattice.matrix[0, 0])
    out = backend.xp.zeros((_SIDE, _SIDE))
    return partial(backend.spread, rows, backend.xp.ones(1), lattice, _ORDER, out), n


def _transform(backend: Backend, n: int) -> tuple[Callable[[], object], int]:
    return partial(backend.rfftn, backend.xp.ones((round(n**0.5),) * 2)), n


def _sorting(backend: Backend, n: int) -> tuple[Callable[[], object], int]:
    keys = backend.to_device(_points(n).reshape(1, -1))
    return lambda: backend.sort(keys.copy()), keys.size


def _copying(backend: Backend, n: int) -> tuple[Callable[[], object], int]:
    rows = _points(n)
    return lambda: backend.to_host(backend.to_device(rows)), rows.nbytes
