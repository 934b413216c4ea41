"""The coordinates in which selectors work, so that they follow the data's units."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gpukde.bandwidth import search
from gpukde.bandwidth.spread import in_form
from gpukde.data.sample import Sample
from gpukde.engine import PairSums
from gpukde.kernels.gaussian import ratios, whitener
from gpukde.kernels.tensors import Tensor, entries


@dataclass(frozen=True)
class Working:
    """A sample sphered for a full H, scaled by column for a diagonal one, or scaled as a whole.

    `reference` is the covariance that the normal reference assumes, in the data's units.
    `pilot_tolerance` is for a selector that can bear rougher pilots than `search_sums` gives.
    With a `host`, for the same sample, the pilots use its rows and any lattices that it has made.
    """

    given: Sample
    form: str
    reference: np.ndarray
    pilot_tolerance: float | None = None
    host: "Working | None" = None
    #: What the sums over its pairs keep for one another.
    lattices: dict[Any, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, sample: Sample, form: str) -> "Working":
        return cls(sample, form, sample.covariance)

    @cached_property
    def matrix(self) -> np.ndarray:
        """Takes rows to these coordinates: the reference's symmetric inverse root.

        It is found by rotating the whitener, which is more accurate than eigenvalues are.
        """
        whiten = whitener(in_form(self.reference, self.form))
        if self.form != "full":
            return whiten
        left, _, right = np.linalg.svd(whiten)
        return right.T @ left.T @ whiten

    @cached_property
    def sample(self) -> Sample:
        return self.given.transformed(self.matrix)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The reference in these coordinates."""
        if self.form == "full":
            return np.eye(self.given.d)
        S = self.into(self.reference)
        # Dependent columns are allowed here, and would make the reference infinitely rough.
        diagonal = in_form(S, "diagonal")
        return S if ratios(S, diagonal)[0] > 1e-6 else diagonal

    def into(self, H: np.ndarray) -> np.ndarray:
        """A matrix in the data's units, in these coordinates. `back` undoes it."""
        return _carried(self.matrix, H)

    def back(self, H: np.ndarray) -> np.ndarray:
        inverse = in_form(self.reference, self.form) @ self.matrix.T
        return _carried(inverse, H)

    def search_sums(self) -> PairSums:
        return search_sums(self.sample, self.form, kept=self.lattices)

    def pilot_sums(self) -> PairSums:
        """In the host's coordinates, if there is one."""
        host = self.host or self
        if self.pilot_tolerance and self.given.settings.rtol:
            return PairSums(host.sample, self.pilot_tolerance, searching=False, kept=host.lattices)
        return search_sums(host.sample, searching=False, kept=host.lattices)

    def functional(self, G: np.ndarray, order: int) -> Tensor:
        """The mean over all pairs of the derivatives of phi_G of this order."""
        if self.host is None:
            return self.pilot_sums().tensors(G, [order], own=True)[0]
        # Dividing by the columns' units first lets the solver choose its pivots well.
        units = np.abs(self.matrix).max(axis=0)
        to_host = np.linalg.solve((self.matrix / units).T, (self.host.matrix / units).T).T
        # A tensor is turned only once, from the kernel's own axes. On the way through the host's,
        # in which the kernel may be very thin, its small entries would be lost.
        A = _carried(to_host, G)
        d = len(G)
        whitened = Tensor(self.pilot_sums().derivatives(A, entries(d, order), own=True), d, order)
        return whitened.transformed((whitener(A) @ to_host).T).scaled(abs(np.linalg.det(to_host)))

    def units(self, r: int) -> float:
        """The factor that takes a squared error of r-th derivatives to the data's units."""
        return float(np.exp(np.linalg.slogdet(self.matrix)[1] * (1 + 2 * r / self.given.d)))


def _carried(matrix: np.ndarray, H: np.ndarray) -> np.ndarray:
    """matrix H matrix'. Rounding leaves it lopsided, by more than a thin matrix's own width."""
    product = matrix @ H @ matrix.T
    return (product + product.T) / 2


def search_sums(
    sample: Sample, form: str = "full", searching: bool = True, kept: dict[Any, Any] | None = None
) -> PairSums:
    """Pair sums that are accurate enough for a selector."""
    tolerance = search.TOLERANCE if sample.settings.rtol else 0
    if not searching:  # A pilot's error passes into criteria, which are promised to rtol.
        tolerance = min(tolerance, sample.settings.rtol)
    return PairSums(sample, tolerance, searching, diagonal=form != "full", kept=kept)
