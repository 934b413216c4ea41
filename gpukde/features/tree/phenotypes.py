"""Name the nodes of a tree by the markers that set them apart, as in "CD3+ CD4+ CD8-"."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

#: The name of the node that holds every event.
ROOT = "all"
#: Of a polygon's two channels, one is named if it parts the sides at least this share as well.
_TELLING = 0.6
#: A marker that no split names is plainly positive in a leaf if the gap down to the dimmest leaf's
#: upper quartile is so many times both their interquartile ranges.
_PLAIN_GAP = 1


class Contrast(NamedTuple):
    """How the two sides of a split differ."""

    parent: int  # the node that is split. Split k makes the nodes 2k + 1 and 2k + 2.
    channels: tuple[int, ...]
    quartiles: np.ndarray  # (2 sides, channels, 3)


def telling_channels(
    channels: Sequence[int], quartiles: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """The channels that tell a split's sides apart, each with the two sides' medians."""
    lower, medians, upper = np.moveaxis(quartiles, 2, 0)
    gaps = np.abs(medians[1] - medians[0])
    lengths = gaps + (upper - lower).sum(axis=0)
    clarity = gaps / np.where(lengths > 0, lengths, 1)
    telling = np.flatnonzero(clarity >= _TELLING * clarity.max()).tolist()
    return [(channels[k], medians[:, k]) for k in telling]


def node_names(
    contrasts: Sequence[Contrast], leaves: Mapping[int, np.ndarray], markers: Sequence[str]
) -> list[str]:
    """A different name for each node, from the root. Each leaf has its quartiles, (channels, 3)."""
    # The split that parts a channel most widely says what is positive, for the whole tree.
    widest: dict[int, np.ndarray] = {}
    for contrast in contrasts:
        for channel, medians in telling_channels(contrast.channels, contrast.quartiles):
            widest[channel] = max(widest.get(channel, medians), medians, key=np.ptp)

    phenotypes: list[dict[int, str]] = [{}]
    for contrast in contrasts:
        sides = [dict(phenotypes[contrast.parent]), dict(phenotypes[contrast.parent])]
        for channel, medians in telling_channels(contrast.channels, contrast.quartiles):
            positives = np.count_nonzero(medians > widest[channel].mean())
            levels = [("-", "dim"), ("-", "+"), ("mid", "hi")][positives]
            for side, level in zip(np.argsort(medians), levels, strict=True):
                sides[side][channel] = level
        phenotypes += sides

    for channel, node in _plainly_positive(leaves, widest):
        phenotypes[node].setdefault(channel, "+")

    names = []
    seen: Counter[str] = Counter()
    for phenotype in phenotypes:
        name = " ".join(markers[channel] + level for channel, level in phenotype.items()) or ROOT
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def _plainly_positive(
    leaves: Mapping[int, np.ndarray], widest: Mapping[int, np.ndarray]
) -> list[tuple[int, int]]:
    """Each channel and leaf that is bright in it. T cells that CD4 split off are still CD3+."""
    lower, medians, upper = np.moveaxis(np.array(list(leaves.values())), 2, 0)
    found = []
    for channel in range(medians.shape[1]):
        dimmest = medians[:, channel].argmin()
        ranges = upper[:, channel] - lower[:, channel]
        gaps = lower[:, channel] - upper[dimmest, channel]
        is_bright = gaps > _PLAIN_GAP * (ranges + ranges[dimmest])
        ends = widest.get(channel, np.array([medians[dimmest, channel], medians[:, channel].max()]))
        is_bright &= lower[:, channel] > ends.mean()
        found += [(channel, node) for node, bright in zip(leaves, is_bright, strict=True) if bright]
    return found
