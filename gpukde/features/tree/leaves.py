"""Populations in many columns, as the leaves of a gating tree.

Groups may lie apart along a diagonal and overlap in every pair of columns. So a node that no
column or pair splits is tried on the sample's leading principal components too.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde.backends.base import Array
from gpukde.bandwidth.subsample import glanced
from gpukde.data.foreign import namespace
from gpukde.data.points import evaluated
from gpukde.data.sample import Sample
from gpukde.features.tree.growth import checked_zeros, grow, has_ties
from gpukde.features.tree.result import GatingTree

_COMPONENTS = 4
_ROWS_FOR_COMPONENTS = 1 << 14
#: Pairs of columns show all that a component of fewer would.
_LEAST_COLUMNS = 3


@dataclass(frozen=True, eq=False)
class Components:
    """Adds the principal components to rows as further columns."""

    centre: np.ndarray  # (d,)
    loadings: np.ndarray  # (d, components)

    @classmethod
    def of(cls, sample: Sample) -> "Components":
        """Columns with ties are left out, as their lattices and piles would make false valleys."""
        some = glanced(sample, _ROWS_FOR_COMPONENTS).bulk
        spreads = some.rows.std(axis=0)
        used = [k for k in range(some.d) if spreads[k] > 0 and not has_ties(some.rows[:, k])]
        if len(used) < _LEAST_COLUMNS:
            return cls(some.centre, np.zeros((some.d, 0)))
        correlation = some.covariance[np.ix_(used, used)] / np.outer(spreads[used], spreads[used])
        leading = np.linalg.eigh(correlation)[1][:, ::-1][:, :_COMPONENTS]
        loadings = np.zeros((some.d, leading.shape[1]))
        loadings[used] = leading / spreads[used, None]
        return cls(some.centre, loadings)

    def __call__(self, rows: Array) -> Array:
        xp = namespace(rows)
        scores = xp.einsum("nd,dk->nk", rows - xp.asarray(self.centre), xp.asarray(self.loadings))
        return xp.concatenate([rows, scores], axis=1)


@dataclass(frozen=True, eq=False)
class Leaves:
    """A tree over a sample's columns and its components."""

    tree: GatingTree
    components: Components
    example: Sample  # one row in memory, which has the columns' names and units

    @classmethod
    def of(cls, sample: Sample, alpha: float, zeros: ArrayLike | None) -> "Leaves":
        components = Components.of(sample)
        spare = components.loadings.shape[1]
        zeros = np.append(checked_zeros(zeros, sample.d), np.full(spare, -np.inf))
        widened = replace(sample.moved(components), names=None, units=None)
        tree = grow(widened, alpha, zeros, spare=spare)
        # The gates are all that is needed of the rows that they were placed on.
        return cls(replace(tree, sample=tree.sample.thinned(1)), components, sample.thinned(1))

    @property
    def medians(self) -> np.ndarray:
        return self.tree.medians[:, : self.example.d]

    def predict(self, P: ArrayLike) -> Any:
        label = self.tree.labeller()
        components = self.components
        return evaluated(lambda points: label(components(points)), P, self.example, missing=-1)
