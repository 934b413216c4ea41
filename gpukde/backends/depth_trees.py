"""The sources of `Backend.depth_sums`: rows, or cells that each stand for several.

The kernel is a power of the depth 1 - |x - y|^2, where that is positive. For a cell, y is the mean
of its rows and the depth is the mean of theirs, which is lower by its `VARIANCE`.
"""

from typing import Any, NamedTuple

import numpy as np

#: The sources in a leaf. Each is one bit of a 64-bit word.
LEAF = 64
#: A tree has at least so many leaves, whose boxes can be tried at once. Spare ones have no sources.
FEWEST_LEAVES = 32
#: The rows of a table that follow the d coordinates. Only cells have those after the weight.
#: No row's depth is further than `RANGE` from its cell's, and `DOUBT` scales the cell's error.
WEIGHT, VARIANCE, RANGE, DOUBT = range(4)
#: The coordinates must be precise enough to leave no depth further off than this.
DEPTH_ERROR = 1e-9
#: What follows the mean's d coordinates in `Backend.run_moments`, after `WEIGHT` and `VARIANCE`:
#: the largest squared distance from the mean, and the sum of the covariances' squares.
SQUARED_RADIUS, SQUARED_COVARIANCES = 2, 3


class DepthTree(NamedTuple):
    """Sources in spatial order, with the boxes of a `Tree` that hold all of their rows.

    With u for a source's depth and k for the power, its term is::

        weight max(u, 0)^k + doubt

    A row's doubt is 0. A cell's is the most by which that term can differ from its rows' sum::

        DOUBT max(RANGE - |u|, 0)                           if k is 1
        DOUBT (u + RANGE)^(k - 2), where u + RANGE >= 0     otherwise
    """

    table: Any  # (d + 1 or d + 4, whole leaves of sources); the last leaf is filled with no weight
    boxes: Any  # (2, d, 2 leaves): the middles and the half-widths
    power: int
    largest_range: float

    @property
    def has_cells(self) -> bool:
        return bool(len(self.table) > self.boxes.shape[1] + 1)


def in_whole_leaves(count: int) -> int:
    """The columns of a table for so many sources."""
    return -(-count // LEAF) * LEAF


def moments_shape(table: Any, edges: Any) -> tuple[int, int]:
    """That of the result of `Backend.run_moments`."""
    return len(table) + SQUARED_COVARIANCES, in_whole_leaves(len(edges) - 1)


def plain_moments(table: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """`Backend.run_moments` in NumPy."""
    *y, weights = table[:, : edges[-1]]
    starts = edges[:-1]
    runs = np.repeat(np.arange(len(starts)), np.diff(edges))
    totals = np.add.reduceat(weights, starts)
    shares = weights / np.where(totals > 0, totals, 1)[runs]
    firsts = np.take(y, starts, axis=1)
    means = firsts + np.add.reduceat(shares * (y - firsts[:, runs]), starts, axis=1)
    offsets = y - means[:, runs]
    covariances = np.add.reduceat(shares * offsets * offsets[:, None], starts, axis=2)
    squared_radii = np.maximum.reduceat((offsets**2).sum(axis=0), starts)
    squares = (covariances**2).sum(axis=(0, 1))
    out = np.zeros(moments_shape(table, edges))
    out[:, : len(starts)] = *means, totals, np.trace(covariances), squared_radii, squares
    return out


def plain_sums(tree: DepthTree, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sums of the terms at a few targets, (d, m), and bounds on their errors, in NumPy."""
    d = len(targets)
    middles, halves = tree.boxes[..., tree.boxes.shape[2] // 2 :][
        ..., : tree.table.shape[1] // LEAF
    ]
    gaps = np.maximum(np.abs(targets[:, :, None] - middles[:, None]) - halves[:, None], 0)
    is_near = ((gaps**2).sum(axis=0) <= 1 + DEPTH_ERROR).any(axis=0)
    near = tree.table[:, np.repeat(is_near, LEAF)]
    weights, variances, ranges, scales = near[d:] if tree.has_cells else (near[d], 0, 0, 0)
    depths = 1 - variances - sum((targets[k, :, None] - near[k]) ** 2 for k in range(d))
    deepest = depths + ranges
    if tree.power == 1:
        doubts = scales * np.maximum(ranges - np.abs(depths), 0)
    else:
        doubts = scales * (deepest >= 0) * deepest ** (tree.power - 2)
    terms = weights * np.maximum(depths, 0) ** tree.power + doubts
    errors = doubts + tree.power * DEPTH_ERROR * weights * (deepest >= -DEPTH_ERROR)
    return terms.sum(axis=1), errors.sum(axis=1)
