"""The random splits of two samples' pooled rows, against which the true split is tested.

A large sample is first dealt into random groups of one size, and whole groups change sides. If
the rows are exchangeable then so are the groups, so the test is still exact. The kernel is summed
once for each two groups, however many splits follow. Domingo-Enrich, Dwivedi and Mackey (2025)
show that this keeps the test's power.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gpukde.engine import KernelSums
from gpukde.features.two_samples import TwoSamples

#: About how many groups there are. With so many, their splits' spread is as steady as the rows'.
_GROUPS = 64
#: The smaller sample has at least so many, so that a split seldom keeps much of it together.
_LEAST_OF_SMALLER = 8
#: With more groups than this, or with fewer rows in each, shuffling the rows is about as quick.
_MOST_GROUPS = 512
_LEAST_GROUP = 256


class Splits:
    """The observed split and `count` random ones, of single rows."""

    def __init__(self, two: TwoSamples, count: int, seed: Any) -> None:
        self.two = two
        self.count = count
        self.seed = seed
        #: For each sample, the share of it that each of its rows, or groups, holds.
        self.shares = [sample.shares for sample in two.each]
        #: And each one's share of the two together.
        self.pooled_shares = two.pooled.shares

    def differences(self) -> Iterator[np.ndarray]:
        """For each split, each one's share of the first sample less that of the second."""
        random = np.random.default_rng(self.seed)
        first, second = self.shares
        observed = np.concatenate([first, -second])
        yield observed
        for _ in range(self.count):
            if self.two.are_weighted:
                flipped = observed * (2 * random.integers(2, size=len(observed)) - 1)
                for part, shares in zip(np.split(flipped, [len(first)]), self.shares, strict=True):
                    part -= part.sum() * shares  # Each sample's total stays 0, as under the null.
                yield flipped
            else:
                yield self._shuffled(random)

    def forms(self, H: np.ndarray, columns: Iterable[np.ndarray], count: int) -> np.ndarray:
        """For each of `count` columns a of such shares, the sum of a_i a_j exp(-q_ij / 2)."""
        return KernelSums(self.two.pooled, H).resampled_pairs(columns, count)

    def _shuffled(self, random: np.random.Generator) -> np.ndarray:
        n1, n2 = self.two.sizes
        copies = self.two.pooled.weights
        if copies is not None:
            drawn = random.multivariate_hypergeometric(copies.astype(np.int64), round(n1))
            return drawn * (1 / n1 + 1 / n2) - copies / n2
        column = _subset(random, self.two.pooled.n, len(self.shares[0])) * (1 / n1 + 1 / n2)
        return np.subtract(column, 1 / n2, out=column)


class GroupSplits(Splits):
    """The same, of groups of `size` rows. A sample's last group may be smaller, and stays put."""

    def __init__(self, two: TwoSamples, count: int, seed: Any, size: int) -> None:
        super().__init__(two, count, seed)
        random = np.random.default_rng([seed, size])
        first, second = (random.permutation(sample.n) // size for sample in two.each)
        row_shares = np.concatenate(self.shares)
        self._groups = np.concatenate([first, second + first.max() + 1])
        totals = np.bincount(self._groups, row_shares)
        self._within = row_shares / totals[self._groups]  # each row's share of its group
        self.shares = np.split(totals, [first.max() + 1])
        self.pooled_shares = np.bincount(self._groups, self.pooled_shares)
        self._sizes = np.bincount(self._groups)
        self._whole = np.flatnonzero(self._sizes == size)

    def forms(self, H: np.ndarray, columns: Iterable[np.ndarray], count: int) -> np.ndarray:
        sums = KernelSums(self.two.pooled, H).between_groups(self._groups, self._within)
        return np.array([column @ sums @ column for column in columns])

    def _shuffled(self, random: np.random.Generator) -> np.ndarray:
        n1, n2 = self.two.sizes
        is_first = np.arange(len(self._sizes)) < len(self.shares[0])
        is_first[self._whole] = random.permutation(is_first[self._whole])
        return self._sizes * np.where(is_first, 1 / n1, -1 / n2)


def splits_of(two: TwoSamples, count: int, seed: Any) -> Splits:
    """Of groups where those are quicker, and otherwise of rows."""
    # Sampling weights make a sample worth fewer rows, which must still fill the groups.
    smaller = two.sizes.min()
    total = two.sizes.sum()
    of_smaller = max(round(_GROUPS * smaller / total), _LEAST_OF_SMALLER)
    is_quicker = of_smaller * total / smaller <= min(count, _MOST_GROUPS)
    has_copies = two.pooled.are_counts  # A row's copies would have to part.
    if has_copies or not is_quicker or smaller < _LEAST_GROUP * of_smaller:
        return Splits(two, count, seed)
    size = int(smaller) // of_smaller
    if two.are_weighted:
        size = two.pooled.n * size // int(total)
    return GroupSplits(two, count, seed, size)


def _subset(random: np.random.Generator, n: int, size: int) -> np.ndarray:
    """A uniformly random mask with `size` true entries."""
    # Tossing a coin for each entry and then mending the count is quicker than shuffling.
    mask = np.frombuffer(random.bytes(n), np.uint8) < 256 * size // n
    surplus = np.count_nonzero(mask) - size
    wrong = np.flatnonzero(mask if surplus > 0 else ~mask)
    mask[random.choice(wrong, abs(surplus), replace=False)] = surplus < 0
    return mask
