"""Fourier series on an interval: a sample's coefficients, and a series' values at points."""

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Lattice
from gpukde.data.sample import Sample
from gpukde.kernels import splines
from gpukde.runtime.settings import Settings

#: With this spline and so many nodes for each harmonic, aliases are under 1e-13.
_ORDER, _NODES = 12, 16


def fourier_coefficients(sample: Sample, window: np.ndarray, count: int) -> np.ndarray:
    """The means of exp(-2 pi i v x) for v from 0 to `count`, with x scaled to [0, 1]."""
    sources = sample.sources(sample.settings.backend_for(8 * len(sample.rows)))
    backend, (size, lattice, correction) = sources.backend, _lattice(window, count)
    values = backend.xp.zeros(size + _ORDER)
    backend.spread(sources.rows, sources.weights, lattice, _ORDER, values)
    values[:_ORDER] += values[size:]
    return backend.to_host(backend.rfftn(values[:size])[: count + 1]) * correction / sources.total


def series(
    backend: Backend, window: np.ndarray, terms: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """The real series with these terms, for v from 0 up, at points (m, 1) within the window."""
    size, lattice, correction = _lattice(window, len(terms) - 1)
    spectrum = np.zeros(size // 2 + 1, complex)
    spectrum[: len(terms)] = size * terms * correction.conj()
    values, xp = backend.irfftn(backend.to_device(spectrum), (size,)), backend.xp
    values, out = xp.concatenate([values, values[:_ORDER]]), xp.zeros(len(points))
    if len(points):
        backend.gather(backend.to_device(points), values, xp.zeros(1), lattice, _ORDER, out)
    return backend.to_host(out)


coefficients = fourier_coefficients


def fourier_series(
    settings: Settings, window: np.ndarray, terms: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """The real series with these terms, for v from 0 up, at points (m, 1) within the window."""
    return series(settings.backend_for(8 * len(points)), window, terms, points)


def _lattice(window: np.ndarray, count: int) -> tuple[int, Lattice, np.ndarray]:
    """Its nodes in a period, the lattice, and what undoes the spline's smoothing and shift."""
    size = _NODES << count.bit_length()
    lattice = Lattice(window[:1], np.array([[size / (window[1] - window[0])]]), np.full(1, 0.5))
    cycles = np.arange(count + 1) / size
    shift = np.exp(2j * np.pi * cycles * (_ORDER / 2 - 0.5))
    return size, lattice, shift / splines.transform(_ORDER, cycles)
