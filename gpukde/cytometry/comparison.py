"""Compare two tubes: whether they differ, where, and by how much."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukde.bandwidth.select import select_bandwidth
from gpukde.cytometry.batch import Batch, File, Pool
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.sample import Sample
from gpukde.features.compare import Comparison, compare

#: The most events of both files together that are tested, by dimension.
_MOST_EVENTS = {1: 200_000, 2: 200_000, 3: 40_000, 4: 20_000}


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
    batch, gates = Batch([first, second], read), gates or Gates()
    if parent:
        gates.lineage(parent)  # A fault in the gates is not one in a file.
    pool = Pool.of(batch, channels, gates, parent, _MOST_EVENTS)
    detectors, compensations, _ = zip(*pool.dimensions, strict=True)

    def whole(k: int, sample: Sample) -> tuple[np.ndarray, int]:
        values = sample.compensated(detectors, compensations, events := pool.events(k, sample))
        values = values[np.isfinite(values).all(axis=1)]
        if not len(values):
            raise ValueError(f"{sample.name} has no events to compare")
        return np.sort(values.T), int(sample.at_limit(detectors, events).sum())

    ordered, at_limit = map(list, zip(*batch.each(whole), strict=True))
    for message in batch.errors.values():
        raise ValueError(message)
    chosen = select_bandwidth(pool.within_limits(), derivative_order=2, **settings)
    test = compare(
        pool.points[pool.files == 0], pool.points[pool.files == 1], bandwidth=chosen, **settings
    )
    effects = [_effect(*each) for each in zip(detectors, *ordered, strict=True)]
    events = [each.shape[1] for each in ordered]
    return FileComparison(
        batch.names, events, np.bincount(pool.files).tolist(), at_limit, test, effects, pool
    )


def _effect(channel: str, first: np.ndarray, second: np.ndarray) -> Effect:
    """From each file's values, in order."""
    both, threshold = (first, second), float(np.quantile(first, 0.999))
    distance = max(
        np.abs(
            first.searchsorted(x, "right") / len(first)
            - second.searchsorted(x, "right") / len(second)
        ).max()
        for x in both
    )
    medians, above = (
        tuple(float(np.median(x)) for x in both),
        tuple(float((x > threshold).mean()) for x in both),
    )
    return Effect(channel, medians, threshold, above, float(distance))
