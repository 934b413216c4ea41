"""The files of a batch that stand out from the others, and why."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gpukde.cytometry import steady_time
from gpukde.cytometry.results import Count, Gating
from gpukde.plot.tree import percent

#: With fewer files, none is known to be typical.
_LEAST_FILES = 5
#: A file stands out if it is so many robust standard deviations from the typical one, and also
#: differs by this factor: in its events, the odds of a share, or a marker's brightness.
_DEVIATIONS = 4.5
_EVENTS_FACTOR = 3
_ODDS_FACTOR = 2
_BRIGHTNESS_FACTOR = 1.5
#: A time gate that keeps less than this share is always worth a look.
_LEAST_STEADY = 0.97
#: A median of fewer events than this is too noisy to compare.
_LEAST_FOR_MEDIAN = 100
#: Any more reasons are mostly consequences of the first.
_MOST_REASONS = 4

#: A file's place in the batch, and why it stands out.
_Reasons = Iterator[tuple[int, str]]


def outlying_files(result: Gating) -> dict[str, list[str]]:
    """The files that deserve a look, each with up to four reasons in words.

    A file stands out if its flow was unsteady or its markers are not the others'. Among five or
    more, it also does if its number of events, its events at a limit, a population's share or a
    marker's brightness is far from the typical file's.
    """
    found = [*_unsteady(result), *_other_markers(result)]
    if len(result.counts) >= _LEAST_FILES:
        # A workspace's files may have different populations.
        tracks = [
            each for each in result.counts_by_population.values() if len(each) == len(result.counts)
        ]
        found += [*_sizes(result), *_limits(result), *_brightness(tracks)]
        found += _shares([each for each in tracks if not _is_time_gate(result, each[0])])
    files = result.files
    reasons: dict[str, list[str]] = {}
    for position, reason in sorted(found, key=lambda each: each[0]):
        reasons.setdefault(files[position], []).append(reason)
    return {file: given[:_MOST_REASONS] for file, given in reasons.items()}


def _is_time_gate(result: Gating, count: Count) -> bool:
    name = count.population
    return name in result.gates.names and result.gates[name].step == steady_time.STEP


def _unsteady(result: Gating) -> _Reasons:
    for counts in result.counts_by_population.values():
        if _is_time_gate(result, counts[0]):
            for position, count in enumerate(counts):
                if count.share < _LEAST_STEADY:
                    yield position, f"unsteady flow: the time gate drops {percent(1 - count.share)}"


def _other_markers(result: Gating) -> _Reasons:
    if not result.by_marker:
        return
    panels = [frozenset(counts[0].medians) for counts in result.counts]
    ((usual, _),) = Counter(panels).most_common(1)
    for position, panel in enumerate(panels):
        if panel != usual:
            own, theirs = (", ".join(sorted(each)) for each in (panel - usual, usual - panel))
            yield position, f"has the markers [{own}] where the others have [{theirs}]"


def _sizes(result: Gating) -> _Reasons:
    sizes = np.array([counts[0].parent_events for counts in result.counts])
    for position in _far_out(np.log(sizes + 1), 0, _EVENTS_FACTOR):
        yield position, f"{sizes[position]:,} events, against typically {np.median(sizes):,.0f}"


def _limits(result: Gating) -> _Reasons:
    tops = [counts[0] for counts in result.counts]
    for position, words in _far_shares(
        [top.at_limit for top in tops], [top.events for top in tops]
    ):
        yield position, f"the events at a channel's limit are {words}"


def _shares(tracks: list[list[Count]]) -> _Reasons:
    """A parent that is parted in two is mentioned once, by the smaller part."""
    siblings = Counter(counts[0].parent for counts in tracks)
    mentioned = set()
    for counts in sorted(tracks, key=lambda counts: sum(count.events for count in counts)):
        name = counts[0].population
        parent = counts[0].parent
        events = [count.events for count in counts]
        for position, words in _far_shares(events, [count.parent_events for count in counts]):
            if (position, parent) not in mentioned or siblings[parent] != 2:
                mentioned.add((position, parent))
                yield position, f"{name}, within {parent or 'all events'}, is {words}"


def _far_shares(parts: list[int], wholes: list[int]) -> _Reasons:
    inside = np.array(parts) + 0.5
    outside = np.array(wholes) + 1 - inside
    typical = np.median(inside / (inside + outside))
    # The error that the log of the odds would have, if the file had the typical share.
    errors = 1 / np.sqrt((inside + outside) * typical * (1 - typical))
    for position in _far_out(np.log(inside / outside), errors, _ODDS_FACTOR):
        share = parts[position] / max(wholes[position], 1)
        yield position, f"{percent(share)}, against typically {percent(float(typical))}"


def _brightness(tracks: list[list[Count]]) -> _Reasons:
    """Each marker is judged in the population that is typically the brightest in it."""
    brightest: dict[str, tuple[float, list[Count]]] = {}
    for counts in tracks:
        if np.median([count.events for count in counts]) >= _LEAST_FOR_MEDIAN:
            for marker in counts[0].medians:
                medians = [count.medians.get(marker, np.nan) for count in counts]
                typical = float(np.nanmedian([*medians, 0]))
                if typical > brightest.get(marker, (0, []))[0]:
                    brightest[marker] = (typical, counts)
    for marker, (_, counts) in brightest.items():
        medians = [count.medians.get(marker, np.nan) for count in counts]
        judged = [k for k, count in enumerate(counts) if count.events >= _LEAST_FOR_MEDIAN]
        judged = [k for k in judged if medians[k] > 0]
        values = np.take(medians, judged)
        if len(judged) >= _LEAST_FILES:
            for k in _far_out(np.log(values), 0, _BRIGHTNESS_FACTOR):
                median = (
                    f"the median of {marker} in {counts[0].population} is {_rounded(values[k])}"
                )
                yield judged[k], f"{median}, against typically {_rounded(np.median(values))}"


def _rounded(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def _far_out(logs: np.ndarray, errors: np.ndarray | float, factor: float) -> list[int]:
    """Which logs are far from their median, beside both their spread and their own errors."""
    distances = np.abs(logs - np.median(logs))
    spread = np.hypot(steady_time.MAD_TO_DEVIATION * np.median(distances), errors)
    return np.flatnonzero(distances > np.maximum(_DEVIATIONS * spread, np.log(factor))).tolist()
