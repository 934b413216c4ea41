"""Lets selectors see a bounded sample without its edges.

An edge looks like very fine structure, and would shrink the bandwidth. So the rows near one
are mirrored, or wrapped, under a window that fades smoothly to 0. The squares of a row's weight
and its image's add up to 1, so variance and bias keep the balance that they have in the
bounded estimate.
"""

from dataclasses import replace

import numpy as np

from gpukde.bandwidth import rules
from gpukde.engine.bounds import Box
from gpukde.engine.sample import Sample
from gpukde.engine.thinning import spread_indices
from gpukde.kernels.gaussian import whitener

#: Each bounded axis can double the rows, and they are thinned to stay below this.
_MOST_ROWS = 1 << 22


def tapered(sample: Sample, box: Box) -> tuple[Sample, float]:
    """The sample to select on, and the share of the observations that it stands for."""
    size, n = sample.size, len(sample.rows)
    most = max(_MOST_ROWS >> sum(axis.is_bounded for axis in box), 64)
    if n > most:
        sample = sample.subset(spread_indices(n, most))
    rows, index, window = sample.rows, np.arange(len(sample.rows)), np.ones(len(sample.rows))
    for k, (axis, scale) in enumerate(zip(box, rules.robust_scales(sample, 1.349), strict=True)):
        length = axis.high - axis.low
        width = length / 2 if length < 12 * scale else 4 * scale
        parts = [(rows, index, window)]
        for end, inward, kind in axis.ends:
            depth = inward * (rows[:, k] - end) / width
            near = np.flatnonzero(depth < 1)
            images = rows[near]
            images[:, k] = (
                images[:, k] + inward * length if kind == "periodic" else 2 * end - images[:, k]
            )
            angle = np.pi / 4 * (1 - np.sin(np.pi / 2 * depth[near]))
            parts.append((images, index[near], window[near] * np.sin(angle)))
            window[near] *= np.cos(angle)
        rows, index, window = map(np.concatenate, zip(*parts, strict=True))
    share = sample.size / size
    if len(rows) == len(sample.rows):
        return sample, share
    weights = window if sample.weights is None else window * sample.weights[index]
    if sample.are_counts:
        weights *= weights.sum() / (weights * window).sum()
    return replace(sample, rows=rows, weights=weights).subset(weights > 0), share


def uncorrelated(H: np.ndarray, box: Box) -> np.ndarray:
    """H with each bounded axis made independent of the others, at its conditional variance."""
    whiten = whitener(H)
    free = np.array([not axis.is_bounded for axis in box])
    kept = np.outer(free, free) | np.eye(len(H), dtype=bool)
    return np.linalg.inv(whiten.T @ whiten * kept) * kept
