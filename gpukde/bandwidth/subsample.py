"""Rows that stand for a large sample, and are the same in whatever order it comes."""

import math

import numpy as np

from gpukde.data.sample import Sample

#: A sample on a GPU or a cluster sends at least this many numbers to be chosen from.
_NUMBERS_FETCHED = 1 << 22
#: Any so many rows give the same bandwidth to well under 1%, so they need not be put in order.
_PLENTY = 1 << 22


def representative(sample: Sample, count: int) -> Sample:
    """The sample, or `count` of its rows at random if it has more. None stay on a cluster."""
    if sample.n > count or sample.on_cluster:
        sample = fetched(sample, count)
    if sample.n <= count:
        return sample
    return sample.subset(representative_indices(sample, count))


def representative_indices(sample: Sample, count: int) -> np.ndarray:
    """Which rows of a sample in memory `representative` takes."""
    if sample.n <= count:
        return np.arange(sample.n)
    chosen = random_indices(sample.n, count)
    return chosen if count >= _PLENTY else canonical_order(sample)[chosen]


def fetched(sample: Sample, least: int = 0) -> Sample:
    """The sample in this process's memory. One that is held elsewhere and large is thinned."""
    if sample.in_memory:
        return sample
    return sample.thinned(max(least, _NUMBERS_FETCHED // sample.d))


def glanced(sample: Sample, count: int) -> Sample:
    """Up to so many rows in memory, to tell whether all of them are worth a look."""
    if sample.in_memory and sample.n > count:
        # Evenly spaced rows would step over twins that lie together.
        return sample.subset(random_indices(sample.n, count))
    return sample.thinned(count)


def random_indices(n: int, count: int) -> np.ndarray:
    """So many distinct indices below n, ascending, and the same every time."""
    random = np.random.default_rng(0)
    if count < n / 16:
        return np.sort(random.choice(n, count, replace=False, shuffle=False))
    # For many it is quicker to toss a coin for each index, and drop the few that are too many.
    odds = math.ceil(256 * (count + 5 * math.sqrt(count)) / n)
    tossed = np.flatnonzero(np.frombuffer(random.bytes(n), np.uint8) < odds)
    return np.delete(tossed, random.choice(len(tossed), len(tossed) - count, replace=False))


def canonical_order(sample: Sample) -> np.ndarray:
    """Indices that put the rows in an order which depends on neither their own nor their units.

    Identical rows come together.
    """
    # Square roots of different numbers keep the rows of a lattice from tying along the line.
    direction = np.sqrt(np.arange(sample.d) + np.pi)
    ranges = sample.limits[1] / 2 - sample.limits[0] / 2
    origin = np.clip(0, *sample.limits)
    direction /= np.where(ranges > 0, ranges, 1)
    return np.argsort(
        np.concatenate(sample.each(lambda rows, _: np.einsum("nk,k->n", rows - origin, direction)))
    )
