"""Compare two tubes: whether they differ, where, and by how much."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukde.bandwidth.select import select_bandwidth
from gpukde.cytometry.batch import Batch, File
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.pool import Pool, pool_events
from gpukde.cytometry.sample import Sample
from gpukde.features.compare import Comparison, compare

#: The most events of both files together that are tested, in 1, 2, 3, and 4 or more channels.
#: Each event costs more as channels are added.
_MOST_EVENTS = (200_000, 200_000, 40_000, 20_000)
#: Enough for a p-value of 0.001.
PERMUTATIONS = 999
#: A positive threshold is customarily set at this quantile of the control tube.
THRESHOLD_QUANTILE = 0.999


class Effect(NamedTuple):
    """How one channel differs. Pairs are for the first file and the second.

    Attributes
    ----------
    channel : str
    medians : pair of float
        In the original units, as is `threshold`.
    threshold : float
        The first file's 99.9th percentile.
    above : pair of float
        The shares of events above it. Responders are often a tail and not a mode.
    distance : float
        The largest gap between the two cumulative distributions, from 0 to 1.
    """

    channel: str
    medians: tuple[float, ...]
    threshold: float
    above: tuple[float, ...]
    distance: float


@dataclass(eq=False)
class FileComparison:
    """The result of `compare_files`.

    Attributes
    ----------
    files : pair of str
    events, tested, at_limit : pair of int
        Each file's events in the parent gate, how many were tested, and how many are at a limit.
    test : Comparison
        It compares two tubes, not two conditions, which would need replicates.
    effects : list of Effect
    """

    files: list[str]
    events: list[int]
    tested: list[int]
    at_limit: list[int]
    test: Comparison
    effects: list[Effect]
    pool: Pool = field(repr=False)


def compare_files(
    first: File,
    second: File,
    channels: Sequence[str] | None = None,
    *,
    gates: Gates | None = None,
    parent: str | None = None,
    read: Callable[[Any], Sample] = read_fcs,
    **settings: Any,
) -> FileComparison:
    """Compare two files under one transform.

    Parameters
    ----------
    first, second : path or Sample
    channels, gates, parent, read : optional
        As for `gate_populations`.
    **settings
        `backend`, `rtol` or `n_jobs`, as for `KDE`.

    Returns
    -------
    FileComparison
    """
    batch = Batch([first, second], read)
    gates = gates or Gates()
    parent = gates.checked_parent(parent)
    pool = pool_events(batch, channels, gates, parent, _MOST_EVENTS)

    def summarise(position: int, sample: Sample) -> tuple[np.ndarray, int]:
        """All the file's values in the parent, sorted, (d, events); and how many are at a limit."""
        events = pool.events_in_parent(position, sample)
        values = sample.values_for(pool.dimensions, events)
        values = values[np.isfinite(values).all(axis=1)]
        if not len(values):
            raise ValueError(f"{sample.name} has no events to compare")
        return np.sort(values.T), int(sample.at_limit(pool.detectors, events).sum())

    summaries = list(batch.map(summarise))
    if batch.errors:  # A comparison needs both files.
        _, message = batch.errors[0]
        raise ValueError(message)
    (first_values, first_at_limit), (second_values, second_at_limit) = summaries
    bandwidth = select_bandwidth(pool.within_limits(), derivative_order=2, **settings)
    test = compare(
        pool.points[pool.files == 0],
        pool.points[pool.files == 1],
        bandwidth=bandwidth,
        n_permutations=PERMUTATIONS,
        **settings,
    )
    return FileComparison(
        files=batch.names,
        events=[first_values.shape[1], second_values.shape[1]],
        tested=np.bincount(pool.files).tolist(),
        at_limit=[first_at_limit, second_at_limit],
        test=test,
        effects=list(map(_effect, pool.detectors, first_values, second_values)),
        pool=pool,
    )


def _effect(channel: str, first: np.ndarray, second: np.ndarray) -> Effect:
    """From each file's sorted values in one channel."""

    def cdf(values: np.ndarray, at: np.ndarray) -> np.ndarray:
        return values.searchsorted(at, "right") / len(values)

    both = (first, second)
    threshold = float(np.quantile(first, THRESHOLD_QUANTILE))
    return Effect(
        channel,
        medians=tuple(float(np.median(values)) for values in both),
        threshold=threshold,
        above=tuple(float((values > threshold).mean()) for values in both),
        distance=max(float(np.abs(cdf(first, at) - cdf(second, at)).max()) for at in both),
    )
