"""Grow a gating tree: split the node with the cleanest valley, until none has one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpukde.backends.base import Array
from gpukde.bandwidth.column import Column
from gpukde.bandwidth.subsample import fetched
from gpukde.data.foreign import namespace
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.data.thinning import spread_indices
from gpukde.features.testing import check_alpha
from gpukde.features.tree.borders import border_of
from gpukde.features.tree.phenotypes import Contrast, node_names, telling_channels
from gpukde.features.tree.result import Cut, GatingTree, Split, is_inside, labels_of
from gpukde.features.tree.screen import Events, candidates
from gpukde.runtime.settings import Settings

#: A node's split is chosen on at most so many of its events: 65 of a population of 0.1%.
_MOST_EVENTS = 1 << 16
#: So many events show whether a channel has ties, and its range.
_GLANCE = 1 << 14
#: Ties are harmless while an event shares its value with under this share of the others.
_RARE_TIES = 2e-4
#: No kernel is narrower than this share of its channel's range in the whole sample.
_RESOLUTION = 0.03
#: That range lies between these quantiles.
_RANGE = np.array([0.005, 0.995])
#: Noise is symmetric about zero, so its upper half is at most this many times as far from it.
_LOPSIDED = 2
#: A tail that spills over a gate is at most this share of the node that it lands in, or the
#: second of all the events. Most of it lies within a few of the narrowest kernels of that gate.
_MOST_SPILL = 0.02
_MOST_SPILL_OF_ALL = 0.001
_SHARE_NEAR_GATE = 2 / 3
_NEAR_GATE = 2
_QUARTILES = np.array([0.25, 0.5, 0.75])


class _Plan(NamedTuple):
    """How a node would be split."""

    cost: float
    columns: tuple[int, ...]
    border: np.ndarray
    sides: tuple[np.ndarray, np.ndarray]  # the rows outside, and those inside
    quartiles: np.ndarray  # (2 sides, columns, 3)


def gating_tree(
    X: ArrayLike,
    *,
    alpha: float = 0.05,
    max_populations: int | None = None,
    min_share: float = 0.0,
    zeros: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    **settings: Any,
) -> GatingTree:
    """Find the populations of a whole panel, by gates on one or two channels at a time.

    The events are split along the cleanest significant valley in the density of any channel or
    pair, and so is each part, until no valley is left.

    Parameters
    ----------
    X : array_like of shape (n, d) or (n,)
        On the scales that they are looked at on, such as logicle. A frame's columns name the
        populations.
    alpha : float
        At most about this share of samples from a unimodal density are split.
    max_populations : int, optional
        Stop at so many. The cleanest splits are made first.
    min_share : float
        Make no population with less than about this share of the events.
    zeros : array_like of shape (d,), optional
        Where no signal lies on each column's scale. A logicle or arcsinh scale whose linear part
        is too narrow gives negative events a peak on each side of it, and those are not parted.
    sample_weight, counts, **settings
        As for `significance`.

    Returns
    -------
    GatingTree
    """
    check_alpha(alpha)
    if max_populations is not None and not (
        isinstance(max_populations, Integral) and max_populations >= 1
    ):
        raise ValueError(f"max_populations is {max_populations!r}; give a whole number from 1")
    if not (isinstance(min_share, Real) and 0 <= min_share < 1):
        raise ValueError(f"min_share is {min_share!r}; give a share from 0 to 1, such as 0.001")
    sample = prepare(X, sample_weight, counts, Settings(**settings))
    return grow(sample, alpha, checked_zeros(zeros, sample.d), max_populations, min_share)


def checked_zeros(zeros: ArrayLike | None, d: int) -> np.ndarray:
    zeros = np.full(d, -np.inf) if zeros is None else np.asarray(zeros, float)
    if zeros.shape != (d,):
        raise ValueError(f"zeros has shape {zeros.shape}; give one for each of {d} columns")
    return zeros


def grow(
    sample: Sample,
    alpha: float,
    zeros: np.ndarray,
    most: int | None = None,
    min_share: float = 0.0,
    spare: int = 0,
) -> GatingTree:
    """The tree, with up to `most` leaves. The last `spare` columns are tried only if the rest fail.

    Rows on a GPU or in Dask stay there, and the gates are placed on a subsample of them.
    """
    local = fetched(sample)
    planner = _Planner(local, alpha, zeros, min_share, spare)

    # Nodes are numbered as they are made, so split k makes 2k + 1 and 2k + 2.
    leaves = {0: np.arange(local.n)}
    plans: dict[int, _Plan | None] = {}
    ancestors: list[list[_Plan]] = [[]]
    made: dict[int, _Plan] = {}
    while most is None or len(leaves) < most:
        for node in leaves.keys() - plans.keys():
            plans[node] = planner.plan(leaves[node], ancestors[node])
        ready = {node: plan for node in leaves if (plan := plans[node])}
        if not ready:
            break
        node = min(ready, key=lambda node: ready[node].cost)
        made[node] = ready[node]
        del leaves[node]
        for rows in made[node].sides:
            leaves[len(ancestors)] = rows
            ancestors.append([*ancestors[node], made[node]])

    cuts = [Cut(node, plan.columns, plan.border) for node, plan in made.items()]
    totals = np.zeros(len(ancestors))
    if sample.in_memory:
        leaf_of_row = np.empty(sample.n, int)
        for node, rows in leaves.items():
            leaf_of_row[rows] = node
            totals[node] = planner.total(rows)
    else:
        totals += sample.summed(partial(_weights_in_leaves, cuts))
    for k, cut in reversed(list(enumerate(cuts))):
        totals[cut.node] = totals[2 * k + 1] + totals[2 * k + 2]
    largest_first = sorted(leaves, key=lambda node: -totals[node])
    label_of_node = np.zeros(len(totals), int)
    label_of_node[largest_first] = np.arange(len(leaves))

    columns = sample.names or tuple(f"x{k}" for k in range(sample.d))
    contrasts = [Contrast(node, plan.columns, plan.quartiles) for node, plan in made.items()]
    quartiles = {node: planner.quartiles(rows, range(sample.d)) for node, rows in leaves.items()}
    names = node_names(contrasts, quartiles, columns)
    splits = [
        Split(
            parent=names[cut.node],
            children=(names[2 * k + 1], names[2 * k + 2]),
            shares=totals[2 * k + 1 : 2 * k + 3] / totals[cut.node],
            columns=cut.columns,
            threshold=None if cut.border.ndim else float(cut.border),
            polygon=cut.border if cut.border.ndim else None,
        )
        for k, cut in enumerate(cuts)
    ]
    labels = (
        label_of_node[leaf_of_row] if sample.in_memory else partial(labels_of, cuts, label_of_node)
    )
    return GatingTree(
        names=[names[node] for node in largest_first],
        shares=totals[largest_first] / totals[0],
        medians=np.array([quartiles[node][:, 1] for node in largest_first]),
        labels=sample.per_row(labels, -1),
        splits=splits,
        columns=columns,
        sample=local,
    )


def _weights_in_leaves(cuts: list[Cut], rows: Array, weights: Array) -> Array:
    """By node. Those that are split get 0."""
    nodes = np.arange(2 * len(cuts) + 1)
    return namespace(rows).bincount(labels_of(cuts, nodes, rows), weights, len(nodes))


class _Planner:
    """Finds the best split of any set of a sample's rows."""

    def __init__(
        self, sample: Sample, alpha: float, zeros: np.ndarray, min_share: float, spare: int
    ) -> None:
        self.least_total = min_share * sample.total
        self.main = range(sample.d - spare)
        self.spare = range(sample.d - spare, sample.d)
        self.zeros = zeros
        self.sample = sample
        self.alpha = alpha
        self.counts = sample.weights if sample.are_counts else None
        self.weights = None if sample.are_counts else sample.weights
        glance = self._events(np.arange(sample.n), _GLANCE)
        ranges = [np.ptp(glance.quantiles(values, _RANGE)) for values in glance.recorded]
        self.least_widths = _RESOLUTION * np.array(ranges)
        self.tied_columns = {
            k: Column.of(sample.rows[:, k], self.counts)
            for k, values in enumerate(glance.recorded)
            if has_ties(values)
        }

    def total(self, rows: np.ndarray) -> float:
        return len(rows) if self.sample.weights is None else float(self.sample.weights[rows].sum())

    def plan(self, rows: np.ndarray, ancestors: list[_Plan]) -> _Plan | None:
        least_share = self.least_total / self.total(rows)
        if least_share > 1 / 2:
            return None
        events = self._with_ties_spread(self._events(rows, _MOST_EVENTS))
        events = replace(events, least_share=least_share)
        found = candidates(events, self.main, self.alpha, self.least_widths, weak_too=True)
        # Mixtures of skewed channels depend on each other in ways that would pass for support.
        spares = candidates(events, self.spare, self.alpha, self.least_widths, weak_too=False)
        for candidate in chain(found, spares):
            border = border_of(candidate, events, self.sample.settings)
            if border is None:
                continue
            columns = tuple(axis.channel for axis in candidate.axes)
            inside = is_inside(border, self.sample.rows[rows[:, None], list(columns)])
            if inside.any() and not inside.all():
                sides = (rows[~inside], rows[inside])
                if self._is_spill(min(sides, key=self.total), rows, ancestors):
                    continue
                quartiles = np.array([self.quartiles(side, columns) for side in sides])
                if not self._only_straddles_zero(columns, quartiles):
                    return _Plan(candidate.cost, columns, border, sides, quartiles)
        return None

    def _is_spill(self, side: np.ndarray, rows: np.ndarray, ancestors: list[_Plan]) -> bool:
        """Whether a side is only the tail of a population that lies across an earlier gate."""
        most = max(_MOST_SPILL * self.total(rows), _MOST_SPILL_OF_ALL * self.sample.total)
        if self.total(side) > most:
            return False
        is_near_gate = np.zeros(len(side), bool)
        for ancestor in ancestors:
            columns = list(ancestor.columns)
            points = self.sample.rows[side[:, None], columns]
            inside = is_inside(ancestor.border, points)
            steps = np.diag(_NEAR_GATE * self.least_widths[columns])
            for step in *steps, *-steps:
                is_near_gate |= is_inside(ancestor.border, points + step) != inside
        return bool(is_near_gate.mean() > _SHARE_NEAR_GATE)

    def _only_straddles_zero(self, columns: tuple[int, ...], quartiles: np.ndarray) -> bool:
        """Whether the sides differ only as the two halves of a negative population do."""
        return all(
            medians.max() - self.zeros[k] < _LOPSIDED * (self.zeros[k] - medians.min())
            and medians.max() > self.zeros[k]
            for k, medians in telling_channels(columns, quartiles)
        )

    def _events(self, rows: np.ndarray, most: int) -> Events:
        """Up to so many of the events in these rows. A row with a count is as many events.

        Rows with sampling weights are all taken, as a few of them may hold most of the weight.
        """
        if self.counts is not None:
            ends = np.cumsum(self.counts[rows])
            taken = int(np.clip(ends[-1], 1, most))
            rows = rows[np.searchsorted(ends, (np.arange(taken) + 0.5) * (ends[-1] / taken))]
        elif self.weights is None:
            rows = rows[spread_indices(len(rows), most)]
        recorded = np.ascontiguousarray(self.sample.rows[rows].T)
        return Events(recorded, recorded, None if self.weights is None else self.weights[rows])

    def _with_ties_spread(self, events: Events) -> Events:
        random = np.random.default_rng(0)
        restored = events.recorded.copy()
        for k, column in self.tied_columns.items():
            restored[k] = column.jittered(restored[k], random.random(restored[k].shape))
        return replace(events, restored=restored)

    def quartiles(self, rows: np.ndarray, columns: Iterable[int]) -> np.ndarray:
        """Of these rows, (columns, 3)."""
        events = self._events(rows, _GLANCE)
        return np.array([events.quantiles(events.recorded[k], _QUARTILES) for k in columns])


def has_ties(values: np.ndarray) -> bool:
    """Whether a column that is not constant has enough ties to matter."""
    column = Column.of(values, None)
    return len(column.values) > 1 and column.twins > _RARE_TIES * column.n
