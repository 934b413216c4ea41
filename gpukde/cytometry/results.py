"""What gating gives: each population's count in each file."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.pool import Pool
from gpukde.cytometry.views import View
from gpukde.features.populations import Populations

#: The label of an event that is in no population.
NO_POPULATION = -1


class Count(NamedTuple):
    """One population in one file.

    Attributes
    ----------
    file, population : str
    parent : str or None
    events, parent_events : int
    at_limit : int
        How many of the events are at a channel's limit.
    medians : dict of str to float
        Compensated, in the original units; NaN if there are no events. Those of a gate's own
        channels go by detector or ratio, and those of `autogate` or `medians=` by marker.
    """

    file: str
    population: str
    parent: str | None
    events: int
    parent_events: int
    at_limit: int
    medians: dict[str, float]

    @property
    def share(self) -> float:
        """Of the parent's events; NaN if it has none."""
        return self.events / self.parent_events if self.parent_events else np.nan


def hierarchy(parents: Mapping[str, str | None]) -> dict[str, int]:
    """From each population's parent to its depth, with each followed by those within it."""
    within: dict[str | None, list[str]] = {}
    for name, parent in parents.items():
        within.setdefault(parent if parent in parents else None, []).append(name)
    depths: dict[str, int] = {}
    waiting = [(name, 0) for name in reversed(within.get(None, []))]
    while waiting:
        name, depth = waiting.pop()
        depths[name] = depth
        waiting += [(child, depth + 1) for child in reversed(within.get(name, []))]
    return depths


@dataclass(eq=False)
class Gating:
    """Populations, and their counts in each file.

    Attributes
    ----------
    names : list of k str
    counts : list of lists of k Count
        One list for each file that could be used.
    errors : list of (file, message)
        The files that could not.
    gates : Gates
        The whole hierarchy. `gate_populations` in three or more channels adds none.
    labels : list of ndarrays of int
        For each of `counts`, each event's place in `names`, or -1. Only `gate_populations` and
        `autogate` give them, as other gates may overlap.
    notes : list of str
        What was done to each channel, and anything else to know.
    centers : ndarray of shape (k, d)
        Each population's centre, in the original units. This and `found` come only from
        `gate_populations`.
    found : Populations
        Of the pooled events, on their display scales.
    """

    names: list[str]
    counts: list[list[Count]]
    errors: list[tuple[str, str]]
    gates: Gates
    centers: np.ndarray | None = None
    labels: list[np.ndarray] = field(default_factory=list, repr=False)
    found: Populations | None = field(default=None, repr=False)
    pool: Pool | None = field(default=None, repr=False)
    notes: list[str] = field(default_factory=list, repr=False)
    by_marker: bool = False  # Every population has the same channels' medians.
    #: For each of `counts`: its number of events, a bit for each in each gate, and what to draw.
    sizes: list[int] = field(default_factory=list, repr=False)
    member_bits: list[dict[str, np.ndarray]] = field(default_factory=list, repr=False)
    views: list[list[View]] = field(default_factory=list, repr=False)

    @property
    def files(self) -> list[str]:
        """The name of each file in `counts`."""
        return [counts[0].file for counts in self.counts]

    @property
    def counts_by_population(self) -> dict[str, list[Count]]:
        """Each population's counts in the files that have it. A workspace's files may differ."""
        grouped: dict[str, list[Count]] = {name: [] for name in self.names}
        for count in itertools.chain(*self.counts):
            grouped[count.population].append(count)
        return grouped

    @property
    def shares(self) -> np.ndarray:
        """Each population's share of its parent, over all the files, shape (k,)."""
        by_name = self.counts_by_population.values()
        events = np.array([sum(count.events for count in counts) for counts in by_name])
        parents = np.array([sum(count.parent_events for count in counts) for counts in by_name])
        return events / np.where(parents > 0, parents, np.nan)

    def members(self, file: int, name: str) -> np.ndarray:
        """Which events of a file, by its place in `counts`, are in a population: (events,)."""
        if not self.member_bits:
            return self.labels[file] == self.names.index(name)
        return np.unpackbits(self.member_bits[file][name], count=self.sizes[file]).view(bool)

    def table(self) -> dict[str, list[Any]]:
        """Columns with a row for each population in each file, as `pandas.DataFrame` takes them."""
        counts = list(itertools.chain(*self.counts))
        columns: dict[str, list[Any]] = {
            "file": [count.file for count in counts],
            "population": [count.population for count in counts],
            "parent": [count.parent for count in counts],
            "count": [count.events for count in counts],
            "share": [count.share for count in counts],
        }
        if self.by_marker:
            columns["percent_of_parent"] = [100 * count.share for count in counts]
        columns["at_limit"] = [count.at_limit for count in counts]
        for channel in dict.fromkeys(name for count in counts for name in count.medians):
            columns[f"median {channel}"] = [count.medians.get(channel, np.nan) for count in counts]
        return columns
