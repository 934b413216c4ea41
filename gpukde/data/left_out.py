"""The arithmetic of leaving each row out of an estimate, whatever its kernel."""

import math
from collections.abc import Callable

import numpy as np

from gpukde.backends.threads import run_all, slices
from gpukde.data.sample import Sample

#: A row's own kernel is subtracted from the density if it makes up at most this share of it.
#: Otherwise the row is lonely: subtracting would lose digits, so the others are summed afresh.
_MOST_OWN = 0.2
#: Subtracting then magnifies the density's error by at most 1 / (1 - `_MOST_OWN`), so the density
#: needs a little less than this share of the tolerance.
DENSITY_SHARE = 0.75
#: Arithmetic on so many rows at a time stays in the cache.
_CHUNK = 1 << 16


class LeftOut:
    """What is left out at each row of a sample in memory: the row, or with counts one copy of it.

    A "part" is the log of what some of the rows add to the whole sample's density at each row.
    """

    def __init__(self, sample: Sample) -> None:
        if sample.observations < 2:
            raise ValueError("leaving a row out needs at least 2 rows with weight; X has 1")
        self.sample = sample
        #: The weight that goes at each row, (n,) or one for all.
        self.weights = 1.0 if sample.are_counts or sample.weights is None else sample.weights
        self.log_shares = np.log(self.weights) - math.log(sample.total)

    def by_subtracting(
        self,
        sums: np.ndarray,
        log_units: np.ndarray | float,
        log_own_kernels: np.ndarray | float,
        other_rows: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """The part that stays, where the density at each row is `sums`, (n,), times its unit.

        It is written over `sums`.
        `other_rows(index)` must give the part of all the other rows, at the rows with these
        indices. `log_own_kernels` is each row's own kernel at that row.
        """
        n = len(sums)
        is_lonely = np.empty(n, bool)

        def subtract(part: slice) -> None:
            rest = sums[part]
            is_lonely[part] = ~(rest >= least_sums[part])
            rest -= own_terms[part]
            np.log(rest, out=rest)
            rest += units[part]

        with np.errstate(all="ignore"):  # What a lonely row gets here may be no number.
            own = np.exp(self.log_shares + log_own_kernels - log_units)
            own_terms, least_sums, units = (
                np.broadcast_to(each, n) for each in (own, own / _MOST_OWN, log_units)
            )
            run_all(subtract, slices(n, n // _CHUNK), self.sample.settings.threads)
        if len(lonely := np.flatnonzero(is_lonely)):
            own_kernels = np.broadcast_to(log_own_kernels, n)[lonely]
            sums[lonely] = self.with_copies(other_rows(lonely), own_kernels, lonely)
        return sums

    def with_copies(
        self, other_rows: np.ndarray, log_own_kernels: np.ndarray | float, index: np.ndarray
    ) -> np.ndarray:
        """The part that stays at these rows: that of the other rows, and of their own copies."""
        sample = self.sample
        if not sample.are_counts or sample.weights is None:
            return other_rows
        with np.errstate(divide="ignore"):
            log_copies = np.log((sample.weights[index] - 1) / sample.total)
        return np.logaddexp(other_rows, log_copies + log_own_kernels)

    @property
    def log_rest(self) -> np.ndarray | float:
        """The log of the share of the weight that stays, by which the part is to be divided."""
        total = self.sample.total
        weights = self.weights
        if isinstance(weights, float):
            return math.log1p(-weights / total)
        rest = total - weights
        # The heaviest row may hold so much of the total that the difference has no digits.
        heaviest = weights.argmax()
        rest[heaviest] = np.delete(weights, heaviest).sum()
        logs = np.log(rest)
        if self.sample.faint:
            logs = np.logaddexp(logs, np.logaddexp.reduce(self.sample.faint[1]))
        return logs - math.log(total)
