"""A small job for each primitive, by which any backend is compared with `NumpyBackend`.

The jobs have more than one tile, leaf and block, a last one that is not full, and sources beyond
the cuts. A new primitive needs a line in `CHECKS`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukde.backends import product_rows, trial_jobs
from gpukde.backends.base import (
    Array,
    Backend,
    Frame,
    PolynomialTree,
    Summand,
    coordinates,
    index_mask,
)
from gpukde.backends.depth_trees import FEWEST_LEAVES, DepthTree, plain_moments
from gpukde.backends.numpy_backend import NumpyBackend
from gpukde.backends.product_rows import ProductRows
from gpukde.kernels.compact import CompactPolynomial
from gpukde.kernels.factors import Argument, Factor
from gpukde.kernels.profile import Profile

#: The errors that are allowed, as shares of a result's largest magnitude.
_FLOAT32 = 2e-5
_FLOAT64 = 1e-11
#: Terms are below 2^-this beyond the cuts, and so do not show in either precision.
_CUT = 60.0

_LEAVES = 256, 256, 88
_N = sum(_LEAVES)
_PAIR_SUMMAND = Summand(((0, 0), (0, 1), (1, 1)), np.array([[-4.0, 1.0], [2.0, -0.5]]))
_DECAYING = Factor(Profile.of(lambda a: 1 + a, 0, np.inf, decay=9.0), (0, 1), Argument.LENGTH)


class Check(NamedTuple):
    primitive: str  # the name of a method of `Backend`
    case: str
    run: Callable[[Backend], Array]
    allowed: float = _FLOAT64

    def error(self, backend: Backend) -> float:
        """The backend's largest error, as a share of the largest magnitude. NaN must match."""
        with np.errstate(all="ignore"):
            expected = self.run(NumpyBackend())
            found = backend.to_host(self.run(backend))
        if found.shape != expected.shape or (np.isnan(found) != np.isnan(expected)).any():
            return np.inf
        return float(np.nanmax(np.abs(found - expected)) / np.nanmax(np.abs(expected)))


def failures(backend: Backend) -> list[str]:
    """A few words on each check that the backend fails."""
    errors = [(check, check.error(backend)) for check in CHECKS]
    return [
        f"{check.primitive} ({check.case}) is off by {error:.1e}"
        for check, error in errors
        if not error <= check.allowed
    ]


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).uniform(-1, 1, shape)


def _rows(d: int) -> np.ndarray:
    """Three clumps along the first axis. The last is wide, and partly beyond the cut."""
    rows = 2 * _random(_N, d)
    rows[:, 0] += np.repeat([0, 3, 20], _LEAVES)
    rows[-_LEAVES[-1] :, 0] += 12 * _random(_LEAVES[-1])
    return rows


def _weights() -> np.ndarray:
    return 0.6 + 0.4 * _random(_N)


def _transfers(backend: Backend) -> Array:
    return backend.to_device(_rows(2))


def _take(backend: Backend) -> Array:
    return backend.take(_transfers(backend), backend.to_device(np.arange(_N)[::-7].copy()))


def _sort(backend: Backend) -> Array:
    keys = backend.to_device(_random(3, _N))
    backend.sort(keys)
    return keys


def _rfftn(backend: Backend) -> Array:
    return backend.rfftn(backend.to_device(_random(6, 10, 12)))


def _rfftn_of(backend: Backend) -> Array:
    added = backend.to_device(_random(6, 10, 12))

    def add(values: Array) -> None:
        values += added

    return backend.rfftn_of(add, added.shape)


def _irfftn(backend: Backend) -> Array:
    not_hermitian = _random(6, 10, 14).view(np.complex128)
    return backend.irfftn(backend.to_device(not_hermitian), (6, 10, 12))


def _part_of_irfftn(backend: Backend) -> Array:
    return backend.part_of_irfftn(_rfftn(backend), (6, 10, 12), (slice(1, 5),) * 3)


def _power_spectrum(backend: Backend) -> Array:
    frequencies = [np.fft.fftfreq(6), np.fft.fftfreq(10), np.fft.rfftfreq(12)]
    factors = [1 + each for each in frequencies]
    rows, power = backend.power_spectrum(_rfftn(backend), frequencies, factors, 0.45)
    return rows + (power / 1000)[:, None]


def _bounds(backend: Backend) -> Array:
    return backend.bounds(backend.to_device(_rows(3)), Frame(_random(3), _random(3, 3)), 500)


def _tile_sums(
    dtype: type[np.floating], summand: Summand, backend: Backend, d: int = 2, is_lone: bool = False
) -> Array:
    rows = _rows(d)
    is_over_pairs = summand.radial is not None
    weights = _weights() if is_over_pairs or summand.factors else np.log2(_weights())
    if d == 2 and not (summand.monomials or summand.factors):
        weights = np.zeros(1)  # Equal weights may have a loop of their own.
    tree = trial_jobs.tree_over(backend, rows, weights)
    targets = rows[::50].copy() if is_lone else rows
    job = trial_jobs.tile_job(backend, tree, targets, 1 if is_lone else backend.tile, _CUT)
    job = job._replace(summand=summand, dtype=dtype)
    job = job._replace(sums=backend.xp.zeros((1, len(targets), summand.columns)))
    tiles = np.arange(len(job.skips))
    if is_lone:
        job = job._replace(skips=50 * tiles, shifts=job.shifts + 3)
    elif is_over_pairs:
        job = job._replace(positions=tiles * backend.tile)
    backend.tile_sums(job, tiles, np.array([0, _N]))
    return job.sums


def _largest_terms(backend: Backend) -> Array:
    tree = trial_jobs.tree_over(backend, _rows(2), np.log2(_weights()))
    return backend.largest_terms(tree, tree.rows, backend.xp.arange(_N))


def _nearest(backend: Backend) -> Array:
    tree = trial_jobs.tree_over(backend, _rows(3), _weights())
    rows = coordinates(np, _rows(3), tree.frame).T.copy()
    tree = tree._replace(rows=backend.to_device(rows))
    keys = backend.to_host(backend.nearest(tree, backend.to_device(rows[::2] + 0.1), 5))
    return backend.to_device(keys + (keys.view(np.int64) & index_mask(_N)) / _N)


def _polynomial_sums(backend: Backend) -> Array:
    rows = _rows(2) / 6
    kernel = CompactPolynomial(2, (1.0, -2.0, 1.0), is_product=False)
    tree = trial_jobs.tree_over(backend, rows, _weights())
    boxes = backend.to_host(tree.boxes).copy()
    coefficients = np.zeros((len(boxes), len(kernel.powers)))
    for node, own in trial_jobs.nodes(_N, backend.leaf):
        y = coordinates(np, rows[own], tree.frame)
        moments = ((y - boxes[node, 0, :, None]) ** kernel.powers[:, :, None]).prod(axis=1)
        coefficients[node] = kernel.from_moments @ moments @ _weights()[own]
        boxes[node, 0] -= y[:, 0]
    tree = tree._replace(boxes=backend.to_device(boxes))
    nodes = PolynomialTree(tree, kernel, backend.to_device(coefficients))
    return backend.polynomial_sums(nodes, tree.rows)


def _curve_keys(backend: Backend) -> Array:
    return backend.curve_keys(backend.to_device(_rows(3)), trial_jobs.lattice(3), 5, 10)


def _row_table(backend: Backend) -> Array:
    index = backend.to_device(np.arange(_N)[::-1].copy())
    weights = backend.to_device(_weights())
    return backend.row_table(_transfers(backend), weights, index, trial_jobs.frame(2))


def _run_moments(backend: Backend) -> Array:
    table = np.vstack([_rows(3).T, _weights()]).copy()
    edges = np.array([0, 1, 3, 50, 51, _N - 5])
    return backend.run_moments(backend.to_device(table), backend.to_device(edges))


def _depth_sums(backend: Backend) -> Array:
    """The cells are pairs of rows, with doubts that leave some sums unsure."""
    y = np.ascontiguousarray(_rows(2).T / 6)
    table = plain_moments(np.vstack([y, _weights()]), np.arange(0, _N + 1, 2))
    table[-2:] = 0.2
    boxes = np.zeros((2, 2, 2 * FEWEST_LEAVES))
    boxes[1] = np.abs(y).max()  # Each holds everything.
    tree = DepthTree(backend.to_device(table), backend.to_device(boxes), 1, largest_range=0.2)
    out = backend.xp.zeros(_N)
    backend.depth_sums(tree, backend.to_device(y), slice(64, _N), 0.01, 64, out)
    return out


def _product(backend: Backend) -> Array:
    return backend.product(backend.to_device(_random(50, 9)), backend.to_device(_random(30, 9)))


def _product_sums(spread: float, backend: Backend) -> Array:
    n = 4 * product_rows.ROW_MULTIPLE
    d = product_rows.COLUMN_MULTIPLE
    twins = np.tile(spread * _random(n // 2, d), (2, 1)) + _random(n, d)
    notes = np.zeros((product_rows.SUM + 1, n))
    notes[product_rows.HALF_SQUARE] = (twins**2).sum(axis=1) / 2
    notes[product_rows.SKIP] = -1
    notes[product_rows.SUM] = 1
    rough = twins.astype(np.float32)
    on_device = backend.to_device
    rows = ProductRows(on_device(twins), on_device(rough), on_device(notes), d)
    backend.product_sums(rows, rows, np.array([[0, n // 2, n // 2, n]]), _CUT, is_mutual=True)
    return backend.xp.log2(rows.notes[product_rows.SUM]) + rows.notes[product_rows.TOP]


def _spread(backend: Backend) -> Array:
    out = backend.xp.zeros((40, 20))
    lattice = trial_jobs.lattice(2)
    backend.spread(_transfers(backend), backend.to_device(_weights()), lattice, 6, out)
    return out


def _gather(backend: Backend) -> Array:
    out = backend.xp.zeros(_N)
    guard = backend.to_device(np.where(_random(40, 20) > 0.8, np.nan, 0.0))
    values = backend.to_device(_random(40, 20))
    backend.gather(_transfers(backend), values, guard, trial_jobs.lattice(2), 6, out)
    return out


def _scatter(backend: Backend) -> Array:
    out = backend.xp.zeros((40, 20))
    weights = backend.to_device(_weights())
    lattice = trial_jobs.lattice(2)
    whiten = trial_jobs.frame(2).matrix
    backend.scatter(_transfers(backend), weights, lattice, whiten, _CUT, np.float32, None, out)
    return out


def _moments(backend: Backend) -> Array:
    out = backend.xp.zeros((20, 2, 3))
    weights = backend.to_device(_weights())
    backend.moments(backend.to_device(_rows(1)), weights, -1.0, 1.5, np.array([0.3]), out)
    return out


CHECKS = [
    Check("to_device", "and back", _transfers),
    Check("take", "rows", _take),
    Check("sort", "rows", _sort),
    Check("rfftn", "3 axes", _rfftn),
    Check("rfftn_of", "3 axes", _rfftn_of),
    Check("irfftn", "3 axes", _irfftn),
    Check("part_of_irfftn", "3 axes", _part_of_irfftn),
    Check("power_spectrum", "3 axes", _power_spectrum),
    Check("bounds", "turned", _bounds),
    Check("tile_sums", "float32", partial(_tile_sums, np.float32, Summand()), _FLOAT32),
    Check("tile_sums", "float64", partial(_tile_sums, np.float64, Summand())),
    Check("tile_sums", "5 axes", partial(_tile_sums, np.float32, Summand(), d=5), _FLOAT32),
    Check("tile_sums", "pairs", partial(_tile_sums, np.float32, _PAIR_SUMMAND), _FLOAT32),
    Check("tile_sums", "factors", partial(_tile_sums, np.float64, Summand(factors=(_DECAYING,)))),
    Check("tile_sums", "lone", partial(_tile_sums, np.float64, Summand(), is_lone=True)),
    Check("largest_terms", "of the others", _largest_terms),
    Check("nearest", "3 axes", _nearest),
    Check("polynomial_sums", "biweight", _polynomial_sums),
    Check("curve_keys", "3 axes", _curve_keys),
    Check("row_table", "reversed", _row_table),
    Check("run_moments", "3 axes", _run_moments),
    Check("depth_sums", "cells", _depth_sums, _FLOAT32),
    Check("product", "float64", _product),
    Check("product_sums", "crowded", partial(_product_sums, 1.0)),
    Check("product_sums", "sparse", partial(_product_sums, 20.0)),
    Check("spread", "2 axes", _spread),
    Check("gather", "2 axes", _gather),
    Check("scatter", "float32", _scatter, _FLOAT32),
    Check("moments", "2 parts", _moments),
]
