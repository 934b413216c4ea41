"""Lets selectors see a bounded sample without its edges.

An edge looks like very fine structure, and would shrink the bandwidth. So the rows near one
are mirrored, or wrapped, under a window that fades smoothly to 0. The squares of a row's weight
and its image's add up to 1, so variance and bias keep the balance that they have in the
bounded estimate.
"""

import numpy as np

from gpukde.backends.base import Array
from gpukde.bandwidth import rules
from gpukde.bandwidth.subsample import canonical_order
from gpukde.data.bounds import Box, limits
from gpukde.data.foreign import beside, namespace, to_host
from gpukde.data.sample import Sample
from gpukde.data.stores import Block
from gpukde.kernels.gaussian import whitener

#: Each bounded axis can double the rows. With more axes than this, a row is replaced by its image
#: at random instead of being joined by it.
_MOST_DOUBLINGS = 3
#: The window fades over this many standard deviations, which makes it smoother than the density.
_FADE = 4


def turned(sample: Sample, box: Box) -> Sample:
    """With each periodic column turned so that its mean direction lies midway between its ends.

    Where a circle is cut open is arbitrary, and must not decide the bandwidth.
    """
    periodic = [k for k, axis in enumerate(box) if axis.has("periodic")]
    if not periodic:
        return sample
    low, high = limits(box)[:, periodic]

    def turns(rows: Array) -> Array:
        return (rows[:, periodic] - beside(rows, low)) / beside(rows, high - low)

    def resultant(rows: Array, weights: Array) -> np.ndarray:
        arrows = namespace(rows).exp(2j * np.pi * turns(rows))
        return to_host((arrows if weights is None else arrows * weights[:, None]).sum(axis=0))

    means = np.angle(np.sum(sample.each(resultant), axis=0)) / (2 * np.pi)

    def turn(rows: Array, weights: Array) -> Block:
        shifted = turns(rows) + beside(rows, 0.5 - means)
        rows = rows.copy()
        within = shifted - namespace(rows).floor(shifted)
        rows[:, periodic] = beside(rows, low) + beside(rows, high - low) * within
        return rows, weights

    return sample.rewritten(turn) or sample


def tapered(sample: Sample, box: Box) -> Sample:
    """The sample to select on: its rows and their images, weighted by the window."""
    bounded = [k for k, axis in enumerate(box) if axis.is_bounded]
    if not bounded:
        return sample
    random = np.random.default_rng(0) if len(bounded) > _MOST_DOUBLINGS else None
    if random:
        sample = sample.subset(canonical_order(sample))
    scales = rules.robust_scales(sample, rules.NORMAL_IQR)
    rows = sample.rows.copy()
    index = np.arange(sample.n)
    window = np.ones(sample.n)
    for k in bounded:
        length = box[k].high - box[k].low
        width = length / 2 if length < 3 * _FADE * scales[k] else _FADE * scales[k]
        parts = [(rows, index, window)]
        values = rows[:, k].copy()
        for end, inward, kind in box[k].ends:
            depth = inward * (values - end) / width
            near = np.flatnonzero(depth < 1)
            angle = np.pi / 4 * (1 - np.sin(np.pi / 2 * depth[near]))
            moved = values[near] + inward * length if kind == "periodic" else 2 * end - values[near]
            if random:
                is_image = random.random(len(near)) < np.sin(angle) ** 2
                rows[near[is_image], k] = moved[is_image]
            else:
                images = rows[near]
                images[:, k] = moved
                parts.append((images, index[near], window[near] * np.sin(angle)))
                window[near] *= np.cos(angle)
        rows, index, window = map(np.concatenate, zip(*parts, strict=True))
    if len(rows) == sample.n:
        return sample.with_rows(rows, sample.weights)
    weights = window if sample.weights is None else window * sample.weights[index]
    if sample.are_counts:
        weights = weights * weights.sum() / (weights * window).sum()
    return sample.with_rows(rows, weights).subset(weights > 0)


def uncorrelated(H: np.ndarray, box: Box) -> np.ndarray:
    """H with each bounded axis made independent of the others, at its conditional variance."""
    whiten = whitener(H)
    free = np.array([not axis.is_bounded for axis in box])
    kept = np.outer(free, free) | np.eye(len(H), dtype=bool)
    return np.linalg.inv(whiten.T @ whiten * kept) * kept
