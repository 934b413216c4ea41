"""The rows that a local fit is made from, and their kernel sums at any width."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import bounds
from gpukde.data.bounds import Box
from gpukde.data.extremes import extremes, joined_extremes
from gpukde.data.foreign import beside, namespace
from gpukde.data.sample import FAINT, Sample
from gpukde.engine import Accuracy, Expansion, KernelSums
from gpukde.estimators.local.merging import Merged
from gpukde.kernels.gaussian import log_peak, whitener

#: Sums are right to this share of themselves, or of one row's kernel if they are less than that.
#: In more dimensions, digits cost far more, and an estimate's own noise is larger.
_TOLERANCES = {1: 1e-4, 2: 1e-3, 3: 3e-3}
#: An image this many bandwidths beyond a bound adds under 1e-7 of its kernel's peak inside.
_IMAGE_REACH = 6
#: With sampling weights, a place with no rows is taken to have this share of a typical one.
_TYPICAL_ROWS = 0.1


class Sums(NamedTuple):
    """A kernel estimate at m points."""

    expansion: Expansion
    one_row: np.ndarray  # (m,): the density that one observation there adds at its own place

    @property
    def counts(self) -> np.ndarray:
        """The observations under the kernel, each counted by its height: (m,)."""
        return np.exp(self.expansion.log) / self.one_row


@dataclass(frozen=True)
class Rows:
    """Independent rows around 0, mirrored at the bounds. Widths are in fixed bandwidths."""

    sample: Sample
    H: np.ndarray  # the fixed bandwidth, which correlates no bounded axis with another
    box: Box

    @property
    def tolerance(self) -> float:
        """For the sums that a fit is made from."""
        return _TOLERANCES[self.sample.d]

    @cached_property
    def whiten(self) -> np.ndarray:
        return whitener(self.H)

    @cached_property
    def colour(self) -> np.ndarray:
        """Takes whitened vectors back."""
        return np.linalg.cholesky(self.H)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The whitened distance between each axis's bounds, which may be infinite: (d,)."""
        return np.ptp(bounds.limits(self.box), axis=0) * self.whiten.diagonal()

    def covariance(self, widths: np.ndarray) -> np.ndarray:
        """Of the kernel with these widths, (d,), along the whitened axes."""
        return (self.colour * widths) @ (self.colour * widths).T

    def kernel(self, width: float) -> np.ndarray:
        """Its covariance. Between two bounds, a wider kernel would only add images."""
        return self.covariance(np.minimum(width, self.lengths / 2))

    def sums(self, width: float, points: np.ndarray, order: int) -> Sums:
        """With derivatives up to this order."""
        H = self.kernel(width)
        typical = math.exp(log_peak(whitener(H))) / self.sample.size
        expansion = self._expansion(self._merged.under(width), H, points, order)
        one_row = np.full(len(points), typical)
        if self._squared is not None:
            squares = np.exp(self._expansion(self._squared.under(width), H, points, 0).log)
            prior = _TYPICAL_ROWS * typical
            one_row *= (squares + prior) / (np.exp(expansion.log) + prior)
        return Sums(expansion, one_row)

    def _expansion(
        self, sample: Sample, H: np.ndarray, points: np.ndarray, order: int
    ) -> Expansion:
        scales = whitener(H).diagonal()
        mirrored = bounds.with_images(sample, self.box, scales, _IMAGE_REACH, every=False)
        gain = mirrored.total / sample.total
        accuracy = Accuracy(rtol=self.tolerance, least=1 / (gain * self.sample.size))
        expansion = KernelSums(mirrored, H, accuracy).expansion_at(points, order)
        return expansion._replace(log=expansion.log + math.log(gain))

    @cached_property
    def extent(self) -> np.ndarray:
        """The box, (2, d), around the whitened rows."""
        whiten = self.whiten

        def in_block(rows: Array, _: Array) -> np.ndarray:
            return extremes(namespace(rows).einsum("nk,jk->nj", rows, beside(rows, whiten)))

        return joined_extremes(self._merged.under(1).each(in_block))

    @cached_property
    def _merged(self) -> Merged:
        return Merged(self.sample, self.whiten, self.sample.size)

    @cached_property
    def _squared(self) -> Merged | None:
        """With sampling weights, the rows with those squared."""
        if self.sample.are_counts or not self.sample.is_weighted:
            return None
        squared = self.sample.with_weights(lambda _, weights: weights**2 + FAINT)
        return Merged(squared, self.whiten, self.sample.size)
