"""The time gate, which drops the stretches of a run in which the flow was unsteady.

The run is cut into stretches of equally many events. One is unsteady if its events rank too high
or too low in any channel, as in a clog or a bubble, or if they come far too fast or too slowly.
Each is judged against the run's typical stretch, so a slow drift is kept.
"""

from dataclasses import replace

import numpy as np

from gpukde.cytometry.dimensions import Dimension
from gpukde.cytometry.gates import Gate
from gpukde.cytometry.roles import Roles
from gpukde.cytometry.sample import Sample
from gpukde.data.thinning import spread_indices

#: The step of a time gate that is placed anew in each file, and of one that has been placed.
STEP = "steady time"
PLACED_STEP = "steady time of one file"

_MOST_EVENTS = 1 << 17
_EVENTS_FOR_QUANTILES = 1 << 12
_MOST_STRETCHES = 200
_LEAST_EVENTS_IN_STRETCH = 100
#: With fewer stretches, none is known to be typical.
_LEAST_STRETCHES = 8
#: An event's rank is the share of these quantiles that it exceeds.
_RANK_QUANTILES = (0.125, 0.375, 0.625, 0.875)
#: A stretch's mean rank is off by so many standard errors in under one steady run in 100,
#: even in 50 channels. It must also be off by a shift of about 0.3 standard deviations.
_STANDARD_ERRORS = 5
_LEAST_SHIFT = 0.08
#: Rates within this factor of the typical one occur in good runs, as when cells settle.
_RATE_FACTOR = 2.5
#: Stretches beside an unsteady one go with it, as long as they are off by this share as much.
_NEIGHBOURS_SHARE = 0.5
#: A normal sample's standard deviation over its median absolute deviation.
MAD_TO_DEVIATION = 1.4826
#: A polygon's open sides lie so many times as far out as any event.
_FAR = 1000


def time_gate(name: str, parent: str | None, time: str) -> Gate:
    """A gate that holds all of the time, until it is `placed_in` a file."""
    return Gate(name, parent, (Dimension(time),), box=np.array([[-np.inf, np.inf]]), step=STEP)


def placed_in(sample: Sample, gate: Gate) -> Gate:
    """The time gate for this file. Its second dimension is the least steady channel."""
    roles = Roles.of(sample)
    channels = roles.reported or sample.detectors(None)
    events = spread_indices(sample.n, _MOST_EVENTS)
    columns = {name: sample.raw(name, events) for name in channels}
    columns = {name: raw for name, raw in columns.items() if np.isfinite(raw).all()}
    gaps = np.empty((0, 2))
    shown = next(iter(columns), channels[0])
    axes = []
    if roles.time:
        axes = [Dimension(roles.time)]
        times = sample.displayed(axes)[:, 0]
        gaps, worst = _unsteady(times[events], list(columns.values()))
        shown = shown if worst is None else list(columns)[worst]
    dimensions = (*axes, *sample.dimensions([shown]))
    gate = replace(gate, dimensions=dimensions, step=PLACED_STEP)
    if not len(gaps):
        return replace(gate, polygon=None, box=np.tile([-np.inf, np.inf], (len(dimensions), 1)))
    far = _FAR * np.nanmax(np.abs(sample.displayed(dimensions)), axis=0, initial=1)
    return replace(gate, box=None, polygon=_comb(gaps, far))


def _unsteady(times: np.ndarray, columns: list[np.ndarray]) -> tuple[np.ndarray, int | None]:
    """When each unsteady period starts and ends, (k, 2), and which column is furthest off."""
    from scipy.ndimage import binary_propagation

    order = np.argsort(times, kind="stable")[: np.count_nonzero(np.isfinite(times))]
    times = times[order]
    wanted = min(len(times) // _LEAST_EVENTS_IN_STRETCH, _MOST_STRETCHES)
    # Events with the same time stay together.
    starts = np.unique(np.searchsorted(times, times[np.arange(wanted) * len(times) // wanted]))
    if len(starts) < _LEAST_STRETCHES:
        return np.empty((0, 2)), None
    offs = np.array(
        [_rank_offs(raw[order], starts) for raw in columns] + [_rate_offs(times, starts)]
    )
    furthest = offs.max(axis=0)
    is_unsteady = binary_propagation(furthest > 1, mask=furthest > _NEIGHBOURS_SHARE)
    edges = np.r_[-np.inf, (times[starts[1:] - 1] + times[starts[1:]]) / 2, np.inf]
    changes = np.flatnonzero(np.diff(is_unsteady, prepend=False, append=False))
    by_column = offs[:-1].max(axis=1, initial=0)
    worst = int(by_column.argmax()) if (by_column > 1).any() else None
    return edges[changes].reshape(-1, 2), worst


def _rank_offs(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """How far off each stretch's mean rank is, as a multiple of the most that is allowed."""
    some = values[spread_indices(len(values), _EVENTS_FOR_QUANTILES)]
    exceeded = np.zeros(len(values), np.int8)
    for quantile in np.quantile(some, _RANK_QUANTILES):
        exceeded += values > quantile
    ranks = exceeded / len(_RANK_QUANTILES)
    sizes = np.diff(starts, append=len(values))
    means = np.add.reduceat(ranks, starts) / sizes
    shifts = np.abs(means - np.median(means))
    errors = np.maximum(ranks.std() / np.sqrt(sizes), MAD_TO_DEVIATION * np.median(shifts))
    return shifts / np.maximum(_STANDARD_ERRORS * errors, _LEAST_SHIFT)


def _rate_offs(times: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The same for the log of each stretch's rate."""
    waits = np.diff(times, append=times[-1])
    tick = np.median(waits[waits > 0])
    # One long wait is a pause, after which the events are as good as before.
    durations = np.add.reduceat(waits, starts) - np.maximum.reduceat(waits, starts) + tick
    log_rates = np.log(np.diff(starts, append=len(times)) / durations)
    return np.abs(log_rates - np.median(log_rates)) / np.log(_RATE_FACTOR)


def _comb(gaps: np.ndarray, far: np.ndarray) -> np.ndarray:
    """A polygon with a tooth for each period between the gaps. Its back lies below every event."""
    far_time, far_value = far
    ends = np.clip([-np.inf, *gaps.ravel(), np.inf], -far_time, far_time)
    heights = np.resize([-far_value, far_value, far_value, -far_value], 2 * len(ends))
    return np.column_stack([np.repeat(ends, 2), heights])
