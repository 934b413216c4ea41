"""The routes that work on a lattice: "grid" (spread, FFT, gather) and "scatter"."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Lattice
from gpukde.data.sources import Sources
from gpukde.engine.patch import Patch, along
from gpukde.engine.question import Question
from gpukde.kernels import splines
from gpukde.kernels.factors import Factor
from gpukde.kernels.gaussian import BASE2
from gpukde.kernels.splines import ENVELOPE
from gpukde.runtime.progress import row_blocks

#: The spline coefficients of one answer, and the guard to add to it.
Surface = tuple[Array, Array]


def surfaces(question: Question, patch: Patch, error: float, sources: Sources) -> Iterator[Surface]:
    """One for each of the question's orders.

    For a local tolerance, the guard bars the cells where `error` times the envelope is too
    large a part of the sum.
    """
    backend, spectrum = sources.backend, patch.transform(sources)
    directions = question.directions
    if not np.array_equal(patch.frame.matrix, question.whiten):  # The patch's axes are turned.
        directions = directions @ (patch.frame.matrix @ np.linalg.inv(question.whiten)).T
    for order in question.orders:
        product = smoothed(backend, patch, spectrum, 1.0, 1.0)
        if order:
            frequencies = (_frequency_along(backend, patch, directions[axis]) for axis in order)
            product *= math.prod(frequencies, start=1j ** len(order))
        values, guard = coefficients(backend, patch, product), backend.xp.zeros(1)
        if question.local and not order:
            envelope = coefficients(
                backend, patch, smoothed(backend, patch, spectrum, ENVELOPE, 1.0)
            )
            guard = _guard(question, patch, error, values, envelope, sources)
        if not question.log:
            values *= math.exp(question.log_scale)
        yield values, guard


def gathered(
    question: Question, patch: Patch, found: Iterable[Surface], sources: Sources, targets: Array
) -> Array:
    """The answers, (m, len(question.orders)); NaN for targets outside the patch or barred."""
    backend, xp = sources.backend, sources.backend.xp
    lattice = patch.lattice._replace(offset=patch.lattice.offset - patch.border)
    result = xp.empty((len(question.orders), len(targets)))
    for (values, guard), out in zip(found, result, strict=True):
        for part in row_blocks("gathering", len(targets), patch.row_cost(sources)):
            backend.gather(targets[part], values, guard, lattice, patch.order, out[part])
    if question.least:
        scale = 1 if question.log else math.exp(question.log_scale)
        xp.maximum(result[0], question.negligible * scale, out=result[0])
    if question.local:
        result[1:] /= result[0]
    if question.log:
        xp.log(result[0], out=result[0])
        result[0] += question.log_scale
    return result.T


def smoothed(backend: Backend, patch: Patch, spectrum: Array, width: float, height: float) -> Array:
    """The spectrum of the spline coefficients of the sum with a kernel this wide and high."""
    factors, d = [], len(patch.shape)
    for k, w in enumerate(patch.frequencies):
        gaussian = math.sqrt(2 * math.pi) * width * np.exp(-((width * w) ** 2) / 2)
        factors.append(along(k, d, gaussian / patch.window_power[k] / patch.spacing))
    result = spectrum * backend.to_device(factors[0] * height)
    if d > 1:  # The other axes together are small, and so take one pass.
        result *= backend.to_device(math.prod(factors[2:], start=factors[1]))
    return result


def coefficients(backend: Backend, patch: Patch, product: Array) -> Array:
    """From such a spectrum, the coefficients at the nodes that the patch serves."""
    served = tuple(slice(patch.border, patch.border + size) for size in patch.served)
    return backend.xp.ascontiguousarray(backend.irfftn(product, patch.shape)[served])


def noise(patch: Patch, values: Array, sources: Sources, order: int) -> float:
    """The error that does not fall with distance from the sources."""
    # FFTs round relative to everything on the lattice, of which the peak may be off the box.
    peak = min(sources.total, max(float(values.max()), 1e-3 * sources.total))
    return peak * (4e-15 + 4.4 * sources.d * splines.cut_off_error(patch.spacing, order))


def _frequency_along(backend: Backend, patch: Patch, direction: np.ndarray) -> Array:
    return sum(
        backend.to_device(along(k, len(direction), direction[k] * w))
        for k, w in enumerate(patch.frequencies)
        if direction[k]
    )


def _guard(
    question: Question,
    patch: Patch,
    error: float,
    values: Array,
    envelope: Array,
    sources: Sources,
) -> Array:
    """For each stencil, NaN if the error bound fails at a corner of its middle cell, else 0."""
    xp, allowed = sources.backend.xp, 0.8 * question.tolerance
    envelope *= error / allowed
    envelope += noise(patch, values, sources, question.order) / allowed
    envelope += 0 if question.least else question.floor
    fails, first = (values < envelope) & (question.least < envelope), patch.order // 2 - 1
    for k, size in enumerate(values.shape):
        before = (slice(None),) * k
        cells = size - patch.order + 1
        fails = (
            fails[*before, first : first + cells] | fails[*before, first + 1 : first + 1 + cells]
        )
    guard = xp.zeros(values.shape)
    xp.copyto(guard[tuple(map(slice, fails.shape))], np.nan, where=fails)
    return guard


def sums_by_scatter(
    question: Question,
    sources: Sources,
    axes: Sequence[np.ndarray],
    row_cost: float,
    dtype: type[np.floating],
) -> Array:
    """The sums at the nodes of a regular grid, (nodes, 1)."""
    cut = (question.reach * BASE2) ** 2
    values = scattered(sources, axes, question.whiten * BASE2, cut, row_cost, dtype, None)
    values *= math.exp(question.log_scale)
    return values.reshape(-1, 1)


def scattered(
    sources: Sources,
    axes: Sequence[np.ndarray],
    whiten: np.ndarray,
    cut: float,
    row_cost: float,
    dtype: type[np.floating],
    factor: Factor | None,
) -> Array:
    """The backend's `scatter` of all the sources, on a grid with these axes."""
    backend, steps = sources.backend, node_steps(axes, whiten)
    lattice = Lattice(np.array([axis[0] for axis in axes]), np.diag(1 / steps), np.zeros(len(axes)))
    values = backend.xp.zeros(tuple(map(len, axes)))
    for part in row_blocks("scattering", sources.n, row_cost):
        backend.scatter(*sources.part(part), lattice, whiten * steps, cut, dtype, factor, values)
    return values


def node_steps(axes: Sequence[np.ndarray], whiten: np.ndarray) -> np.ndarray:
    """The distance between nodes on each axis; about a bandwidth where there is only one."""
    return np.array(
        [
            (axis[-1] - axis[0]) / (len(axis) - 1) if len(axis) > 1 else 1 / whiten[k, k]
            for k, axis in enumerate(axes)
        ]
    )
