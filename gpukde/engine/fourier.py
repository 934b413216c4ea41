"""Fourier series on an interval: a sample's coefficients, and a series' values at points."""

from dataclasses import replace

import numpy as np

from gpukde.backends.base import Array, Lattice
from gpukde.data import foreign
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources
from gpukde.kernels import splines
from gpukde.runtime.settings import Settings

#: With this spline and so many nodes for each harmonic, aliases and rounding are under this error.
COEFFICIENT_ERROR = 1e-13
_ORDER = 12
_NODES = 16
#: Spreading or gathering a row takes about as long as so many pairs.
_PAIRS_EACH = 8


class Fourier:
    """Series whose period is this window, (low, high)."""

    def __init__(self, window: np.ndarray) -> None:
        self.window = window

    def coefficients(self, sample: Sample, count: int) -> np.ndarray:
        """The means of exp(-2 pi i v x) for v from 0 to `count`, with x scaled to [0, 1]."""
        sources = sample.sources(sample.settings.backend_for(_PAIRS_EACH * sample.n))
        backend = sources.backend
        size, lattice, correction = _lattice(self.window, count)

        def spread(own: Sources) -> Array:
            values = own.backend.xp.zeros(size + _ORDER)
            own.backend.spread(own.rows, own.weights, lattice, _ORDER, values)
            return values

        values = sources.added_up(spread)
        values[:_ORDER] += values[size:]  # The stencils of the last rows wrap round.
        spectrum = backend.to_host(backend.rfftn(values[:size])[: count + 1])
        return spectrum * correction / sources.total

    def values(self, settings: Settings, terms: np.ndarray, points: Array) -> Array:
        """The real series with these terms, for v from 0 up, at points (m, 1) within the window.

        The result is on the side where the points are.
        """
        is_on_host = foreign.namespace(points) is np
        settings = settings if is_on_host else replace(settings, backend="cuda")
        backend = settings.backend_for(_PAIRS_EACH * len(points))
        xp = backend.xp
        size, lattice, correction = _lattice(self.window, len(terms) - 1)
        spectrum = np.zeros(size // 2 + 1, complex)
        spectrum[: len(terms)] = size * terms * correction.conj()
        values = backend.irfftn(backend.to_device(spectrum), (size,))
        values = xp.concatenate([values, values[:_ORDER]])
        result = xp.zeros(len(points))
        if len(points):
            targets = backend.to_device(points) if is_on_host else points
            backend.gather(targets, values, xp.zeros(1), lattice, _ORDER, result)
        return backend.to_host(result) if is_on_host else result


def _lattice(window: np.ndarray, count: int) -> tuple[int, Lattice, np.ndarray]:
    """Its nodes in a period, the lattice, and what undoes the spline's smoothing and shift."""
    size = _NODES << count.bit_length()
    lattice = Lattice(window[:1], np.array([[size / (window[1] - window[0])]]), np.full(1, 0.5))
    cycles = np.arange(count + 1) / size
    shift = np.exp(2j * np.pi * cycles * (_ORDER / 2 - 0.5))
    return size, lattice, shift / splines.transform(_ORDER, cycles)
