"""The plug-in and smoothed cross-validation selectors, which estimate the bias with a pilot."""

import math
from typing import NamedTuple

import numpy as np

from gpukde.bandwidth import criteria, pilots, rules, search
from gpukde.bandwidth.amise import Amise
from gpukde.bandwidth.charts import Above
from gpukde.bandwidth.result import Choice
from gpukde.bandwidth.working import Working
from gpukde.data.sample import Sample
from gpukde.engine import PairSums

PLUGIN_PILOTS = ("scalar", "amse", "samse", "unconstrained")
SCV_PILOTS = ("unconstrained", "samse")


def plugin_working(sample: Sample, form: str) -> Working:
    """In one dimension the reference's scale is the lesser of s and IQR / 1.349."""
    if sample.d > 1:
        return Working.of(sample, form)
    return Working(sample, form, rules.robust_scales(sample, rules.NORMAL_IQR)[None] ** 2)


def estimated_amise(working: Working, r: int, stages: int, pilot: str) -> Amise:
    """The AMISE for derivatives of order r, with the density's roughness estimated."""
    d = working.given.d
    pilots.check_size(d, 2 * r + 4 + 2 * stages, "plugin")
    functionals = pilots.functionals(working, 2 * r + 4, stages, pilot if d > 1 else "scalar")
    return Amise.of(functionals, working.given.size)


def plugin(working: Working, r: int = 0, stages: int = 2, pilot: str = "scalar") -> Choice:
    """The H with the least estimated AMISE."""
    H = estimated_amise(working, r, stages, pilot).minimiser(working.form)
    if H is not None:
        return working.back(H), ()
    if pilot == "amse":  # Only a common pilot keeps the estimated bias positive.
        note = "The amse pilots gave a criterion with no minimum, so the samse pilot is used."
        return plugin(working, r, stages, "samse")[0], (note,)
    note = "The estimated AMISE has no minimum, so the normal reference is used."
    return rules.normal_factor(working.given, r) * working.reference, (note,)


def smoothed(working: Working, r: int, pilot: str) -> Choice:
    """The H with the least smoothed cross-validation (SCV)."""
    sample = working.sample
    form = working.form
    objective = scv_criterion(working, working.search_sums(), r, pilot, whole=False)
    H = search.descend(objective, Above.at(rules.normal(sample, form, r), form), lambda H: False)
    assert H is not None  # Nothing counts as a collapse: V grows without bound as H shrinks.
    return working.back(H), ()


def scv_criterion(
    working: Working, sums: PairSums, r: int, pilot: str, whole: bool
) -> search.Curve:
    """SCV with this pilot. Unless `whole`, it may leave out a term that does not depend on H."""
    d = working.given.d
    n = working.given.size
    pilots.check_size(d, 2 * r + 6, "scv")
    if d == 1 and r == 0:
        psi4, psi8 = (pilots.functionals(working, j, 2, "scalar").values[0] for j in (4, 8))
        constant = (441 / (64 * math.pi)) ** (1 / 18) * (4 * math.pi) ** -0.2 * n ** (-23 / 45)
        return _MovingPilot(sums, constant * psi4**-0.4 * psi8 ** (-1 / 9))
    if pilot == "samse":
        return criteria.scv(sums, _duong_hazelton(working), r, whole)
    # SCV smooths with 2 G, so G is half of the plug-in's pilot.
    pilot_matrix = pilots.unconstrained_pilot(working, 2 * r + 4, stages=2, first_scale=0.5)
    return criteria.scv(sums, pilot_matrix / 2, r, whole)


def _duong_hazelton(working: Working) -> np.ndarray:
    """Duong and Hazelton's scalar pilot for SCV."""
    d = working.given.d
    H0 = working.into(plugin(working, 0, 1, "samse")[0])
    theta = pilots.functionals(working, 6, 1, "samse").traced(2).as_matrices()[0]

    def listed(M: np.ndarray) -> np.ndarray:
        """The distinct entries, with each pair across the diagonal added up."""
        return np.concatenate([M.diagonal(), (M + M.T)[np.triu_indices(d, 1)]])

    k = (4 * math.pi) ** (-d / 2) * listed(2 * H0 + H0.trace() * np.eye(d)) / 8
    return np.eye(d) * pilots.common_pilot(k, listed(theta @ H0), d + 4, working.given.size) ** 2


class _MovingPilot(NamedTuple):
    """Jones, Marron and Park's SCV in one dimension, with the pilot g = constant / h^2."""

    sums: PairSums
    constant: float

    def _at(self, H: np.ndarray) -> criteria.Criterion:
        return criteria.scv(self.sums, (self.constant / H) ** 2, 0, whole=True)

    def variance(self, H: np.ndarray) -> float:
        return self._at(H).variance(H)

    def values(self, H: np.ndarray, scales: np.ndarray) -> np.ndarray:
        return np.array([self.with_gradient(scale * H)[0] for scale in scales])

    def with_gradient(self, H: np.ndarray) -> tuple[float, np.ndarray]:
        fixed = self._at(H)
        value = fixed.variance(H)
        gradient = -value / (2 * H)
        for term, (part, slope) in zip(fixed.terms, fixed.term_sums(H), strict=True):
            value += term.weight * part
            gradient += term.weight * (term.multiple - 2 * term.added / H) * slope
        return value, gradient
