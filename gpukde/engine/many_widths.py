"""One column's estimate and its slope at evenly spaced positions, for many bandwidths."""

import math
from collections.abc import Iterator

import numpy as np

from gpukde.data.sample import Sample
from gpukde.engine.derived.expansion import Expander, Expansion
from gpukde.engine.fourier import COEFFICIENT_ERROR, Fourier
from gpukde.engine.request import CUT_SHARE, Accuracy
from gpukde.kernels import gaussian

#: So many terms of a Fourier series take about as long as summing one bandwidth by itself.
_TERMS_EACH = 2500


def scale_space(sample: Sample, positions: np.ndarray, widths: np.ndarray) -> Iterator[Expansion]:
    """For each of the bandwidths, (k,), the expansion of order 1 at the positions, (m,).

    Errors are a share of the density, or of one observation's peak if that is higher.
    """
    series = _Series(sample, positions, widths)
    if series.can_serve:
        yield from series.expansions()
        return
    accuracy = Accuracy(least=1 / sample.size)
    for h in widths:
        yield Expander(sample, np.array([[h * h]]), 1, accuracy, False).at(positions[:, None])


class _Series:
    """The rows' Fourier series, which takes one pass over them and serves every bandwidth.

    Its period is a whole number of the positions' steps. At those, harmonics that differ by that
    number are the same, so they are added up and one short FFT gives all the values.
    """

    def __init__(self, sample: Sample, positions: np.ndarray, widths: np.ndarray) -> None:
        self.sample = sample
        self.positions = positions
        self.widths = widths
        #: The error allowed, as a share of the kernel's peak.
        self.allowed = sample.settings.tolerance / sample.size
        #: Beyond so many bandwidths a kernel is negligible. So is its transform, in their inverse.
        self.reach = gaussian.reach(CUT_SHARE * self.allowed, 1)
        n_steps = len(positions) - 1
        self.step = np.ptp(positions) / n_steps if n_steps else widths.max()
        #: In steps: the margin on each side that keeps kernels from wrapping round, and the period.
        self.margin = np.ceil(self.reach * widths.max() / self.step)
        self.period = len(positions) + 2 * self.margin

    @property
    def can_serve(self) -> bool:
        settings = self.sample.settings
        finest = self.widths.min()
        # Far from 0, rounding leaves the positions unevenly spaced.
        unevenness = np.spacing(np.abs(self.positions).max()) / finest
        return bool(
            settings.route in ("auto", "grid")
            and CUT_SHARE * self.allowed > COEFFICIENT_ERROR
            and unevenness * self.reach**2 < CUT_SHARE * settings.tolerance
            and max(self._harmonics(finest), self.period) < _TERMS_EACH * len(self.widths)
        )

    def expansions(self) -> Iterator[Expansion]:
        period = int(self.period)
        wanted = slice(int(self.margin), int(self.margin) + len(self.positions))
        coefficients = self._coefficients()
        # Each harmonic stands for its negative too, which the constant lacks.
        coefficients[1:] *= 2
        for h in self.widths:
            count = int(self._harmonics(h)) + 1
            lowest = 2 * math.pi * h / (period * self.step)  # frequency, in 1 / h
            frequencies = lowest * np.arange(count)
            terms = np.zeros((2, period * math.ceil(count / period)), complex)
            terms[0, :count] = coefficients[:count] * np.exp(frequencies**2 / -2)
            terms[1, :count] = 1j * frequencies * terms[0, :count]
            folded = terms.reshape(2, -1, period).sum(axis=1)
            shares, slopes = np.fft.ifft(folded, norm="forward").real[:, wanted]
            # These are now shares of the kernel's peak.
            shares, slopes = np.array([shares, slopes]) * lowest / math.sqrt(2 * math.pi)
            shares = np.maximum(shares, CUT_SHARE * self.allowed)
            logs = np.log(shares) + gaussian.log_peak(np.array([[1 / h]]))
            yield Expansion(logs, (slopes / shares)[:, None], np.zeros((0, 1, 1)))

    def _harmonics(self, h: float) -> float:
        """How many the kernel of this width lets through."""
        return np.ceil(self.reach * self.period * self.step / (2 * math.pi * h))

    def _coefficients(self) -> np.ndarray:
        """Of the rows within the period, as shares of the whole sample's weight."""
        count = int(self._harmonics(self.widths.min()))
        low = float(self.positions[0] - self.margin * self.step)
        high = float(low + self.period * self.step)
        near: Sample | None = self.sample
        if self.sample.limits.min() < low or self.sample.limits.max() > high:
            near = self.sample.where(lambda rows, _: (rows[:, 0] >= low) & (rows[:, 0] <= high))
        if near is None:
            return np.zeros(count + 1, complex)
        share = near.total / self.sample.total
        return share * Fourier(np.array([low, high])).coefficients(near, count)
