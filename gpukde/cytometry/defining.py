"""Gates that an analyst defines: thresholds from controls, typed-in limits, and contours."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from gpukde.cytometry import outlines
from gpukde.cytometry.batch import Batch, File
from gpukde.cytometry.counting import Medians, count_batch
from gpukde.cytometry.dimensions import Dimension
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gates import Gate
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.pool import pool_events
from gpukde.cytometry.results import Gating
from gpukde.cytometry.roles import marker_names
from gpukde.cytometry.sample import Sample

DEFAULT_PERCENTILE = 99.5
#: The pooled events that scales and contours are fitted to.
_MOST_EVENTS = (1 << 18,)
_STEP = "defined"


def gate_thresholds(
    files: File | Iterable[File],
    thresholds: Mapping[str, float | File],
    *,
    percentile: float = DEFAULT_PERCENTILE,
    gates: Gates | None = None,
    parent: str | None = None,
    medians: Medians = None,
    read: Callable[[Any], Sample] = read_fcs,
) -> Gating:
    """Part the events at a threshold on one channel, or into quadrants on two, and count them.

    The gates have names such as CD69- and CD69+, or CD4+CD8-. One that is taken becomes
    PARENT/CD69+. Defining them again in the same parent moves them, with any gates within them.

    Parameters
    ----------
    files, gates, parent, read
        As for `gate_populations`.
    thresholds : mapping of str to float, path or Sample
        By channel: a compensated value in the original units, or a control such as an FMO.
    percentile : float
        A control's threshold has this percentage of its events in the parent gate below it.
    medians
        As for `apply_gates`.

    Returns
    -------
    Gating
    """
    if not (isinstance(percentile, Real) and 0 < percentile <= 100):
        raise ValueError(f"the percentile is {percentile!r}; give one above 0 and up to 100")
    step = _Step(files, list(thresholds), gates, parent, read)
    markers = step.batch.first(lambda sample: marker_names(sample, step.pool.detectors))
    cuts = {}
    for marker, dimension, given in zip(markers, step.dimensions, thresholds.values(), strict=True):
        if isinstance(given, Real):
            value = float(given)
        else:
            control = Batch(given, read)
            value = control.first(lambda one, d=dimension: step.percentile(one, d, percentile))
            step.notes.append(
                f"{marker}: the threshold {value:.6g} is the percentile {percentile:g} of "
                f"{control.names[0]}"
            )
        cuts[marker] = _on_scale(value, dimension)
    return step.finish(Gate.quadrants(step.parent, step.dimensions, cuts), medians, rename=True)


def gate_range(
    files: File | Iterable[File],
    name: str,
    limits: Mapping[str, tuple[float | None, float | None]],
    *,
    gates: Gates | None = None,
    parent: str | None = None,
    medians: Medians = None,
    read: Callable[[Any], Sample] = read_fcs,
) -> Gating:
    """Make a gate of a range on one channel, or a box on several, and count its events.

    Parameters
    ----------
    files, gates, parent, read
        As for `gate_populations`.
    name : str
        An earlier range or contour with this name and parent is replaced.
    limits : mapping of str to (low, high)
        By channel, compensated and in the original units: low <= x < high. None is an open end.
    medians
        As for `apply_gates`.

    Returns
    -------
    Gating
    """
    step = _Step(files, list(limits), gates, parent, read)
    box = []
    for dimension, (channel, (low, high)) in zip(step.dimensions, limits.items(), strict=True):
        low = -np.inf if low is None else low
        high = np.inf if high is None else high
        if not low < high:
            raise ValueError(f"the range of {channel} is {low} to {high}; give the lower end first")
        box.append([_on_scale(low, dimension), _on_scale(high, dimension)])
    return step.finish([Gate(name, step.parent, step.dimensions, box=np.array(box))], medians)


def gate_contour(
    files: File | Iterable[File],
    name: str,
    channels: Sequence[str],
    share: float,
    *,
    gates: Gates | None = None,
    parent: str | None = None,
    medians: Medians = None,
    read: Callable[[Any], Sample] = read_fcs,
) -> Gating:
    """Make a tight gate, at the contour that holds a share of the parent, and count its events.

    Parameters
    ----------
    files, gates, parent, read
        As for `gate_populations`.
    name : str
        An earlier range or contour with this name and parent is replaced.
    channels : sequence of one or two str
        On one, the gate is the shortest range that holds the share.
    share : float
        Of the pooled events, between 0 and 1.
    medians
        As for `apply_gates`.

    Returns
    -------
    Gating
    """
    step = _Step(files, channels, gates, parent, read, as_recorded=False)
    d = len(step.dimensions)
    outlines.check_contour(share, d)
    whole = Gate(name, step.parent, step.dimensions, box=np.tile([-np.inf, np.inf], (d, 1)))
    return step.finish([outlines.tightened(whole, step.pool.points, share)], medians)


class _Step:
    """A batch with common scales for some channels, ready for gates on them."""

    def __init__(
        self,
        files: File | Iterable[File],
        channels: Sequence[str],
        gates: Gates | None,
        parent: str | None,
        read: Callable[[Any], Sample],
        as_recorded: bool = True,
    ) -> None:
        self.batch = Batch(files, read)
        self.gates = gates or Gates()
        self.parent = self.gates.checked_parent(parent)
        self.pool = pool_events(
            self.batch, channels, self.gates, self.parent, _MOST_EVENTS, as_recorded
        )
        self.dimensions = self.pool.dimensions
        self.notes = list(self.pool.notes)

    def percentile(self, control: Sample, dimension: Dimension, percentile: float) -> float:
        """A value with that percentage of the control's events in the parent below it."""
        events = self.gates.events(control, self.parent) if self.parent else None
        values = control.values_for([dimension], events)[:, 0]
        values = values[np.isfinite(values)]
        needed = 1 if percentile == 100 else round(100 / (100 - percentile))
        if len(values) < needed:
            within = f" within {self.parent!r}" if self.parent else ""
            raise ValueError(
                f"the control {control.name} has {len(values)} events{within}, and the percentile "
                f"{percentile:g} needs {needed}; use a lower one, or a wider parent"
            )
        last_below = float(np.percentile(values, percentile, method="inverted_cdf"))
        # A gate holds its lower limit, so that must be clear of any events tied with this one.
        higher = values[values > last_below]
        following = higher.min() if len(higher) else last_below + max(1e-6 * abs(last_below), 1e-6)
        return float(last_below + following) / 2

    def finish(self, new: list[Gate], medians: Medians, rename: bool = False) -> Gating:
        """Add the gates and count them. With `rename`, one whose name is taken gets another."""
        new = [replace(gate, step=_STEP) for gate in new]
        if rename:
            new = [replace(gate, name=self.gates.free_name(gate)) for gate in new]
        names = [gate.name for gate in new]
        result = count_batch(self.batch, self.gates.updated(new), names, medians)
        result.notes = self.notes
        return result


def _on_scale(value: float, dimension: Dimension) -> float:
    if np.isnan(value):
        raise ValueError(f"a limit of {dimension.name} is not a number")
    return value if np.isinf(value) else float(dimension.scale(np.array([value], float))[0])
