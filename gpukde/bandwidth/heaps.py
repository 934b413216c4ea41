"""What each tied value of a column stands for.

People round to a unit, heap on round numbers and pile on limits, often all in one column. So
each tied value gets its own account: its rows stand for true values anywhere in a stretch as wide
as the distance to its peers, the nearest values that are about as common. A value can have several
such portions. Among ages, some rows at 40 stand for 39.5 to 40.5, and the rest for 37.5 to 42.5.
A common value with no peer is a pile, which stands for nothing but itself.
"""

from typing import NamedTuple

import numpy as np

#: A count is above another if it is this many times as large, plus so many standard errors.
_ABOVE = 1.15
_STANDARD_ERRORS = 2.5
#: A pile has this many times the rows that its neighbours explain. A sharp peak has fewer.
_PILE_RATIO = 3.0
_LEAST_PILE = 10
#: With fewer distinct values, as in a score from 1 to 5, any of them may well be the commonest.
_LEAST_VALUES_FOR_PILES = 8
#: Heaps come in rows of like widths. One that is this many times wider than its peer is none.
_WIDER_THAN_PEER = 2.5
#: A value with no peer is still a heap, if so many heaps have at least half as many rows.
_LIKE_HEAPS = 4


class Portions(NamedTuple):
    """Groups of tied rows, in the order of their values, and narrowest first within a value."""

    value: np.ndarray  # (p,) index of the distinct value
    rows: np.ndarray  # (p,) how many
    width: np.ndarray  # (p,) of the stretch around the value; infinite for a pile
    offset: np.ndarray  # (p,) how far off centre the stretch may be, if its peers are uneven


class _Peers(NamedTuple):
    """For some of the values, the nearest on each side that is common enough."""

    own: np.ndarray  # (k,) indices of the values
    nearest: np.ndarray  # (k,) index of the nearer peer
    sides: np.ndarray  # (2, k) indices of the peer below and the one beyond; out of range for none
    distances: np.ndarray  # (2, k) to those; infinite for none


def portions_of(values: np.ndarray, counts: np.ndarray) -> Portions:
    """The portions of a column with these ascending values, and so many rows on each.

    Each peer in turn explains a value's rows up to its own count. If age 44 has 100 rows, 45 has
    400 and 40 has 1,300, then 45 has 100 rows of width 1 and 300 of width 5.
    """
    tied = np.flatnonzero(counts > 1)
    if not len(tied) or len(values) < 2:
        return Portions(np.zeros(0, int), *np.zeros((3, 0)))
    steps = _ever_commoner_peers(values, counts, tied)
    # A lattice of heaps has several of them within the column's range.
    longest = float(values[-1 - len(values) // 10] - values[len(values) // 10]) / 2
    widest = _widest_spacings(values, steps, longest)
    may_pile = len(values) >= _LEAST_VALUES_FOR_PILES

    explained = np.zeros(len(values))
    last_width = np.zeros(len(values))
    found: list[Portions] = []
    for step, (own, peer, sides, distances) in enumerate(steps):
        spacing = distances.min(axis=0)
        most = _WIDER_THAN_PEER * widest[peer]
        if step == 0:  # The next value is a peer, unless this one lies far from all the rest.
            is_heap = (spacing <= np.maximum(most, longest)) | (not may_pile)
            spacing = np.minimum(spacing, most)
            last_width[own] = spacing
            reach = np.where(distances <= _WIDER_THAN_PEER * spacing, distances, spacing) / 2
        else:
            is_heap = spacing <= np.minimum(most, longest)
            farthest = _WIDER_THAN_PEER * np.minimum(spacing, widest.take(sides, mode="clip"))
            # Where heaps stop, as the unit changes, the last one's rows may come from one side.
            lone = np.where(_has_heaps_beside(values, widest, own, spacing), spacing / 2, 0)
            reach = np.where(distances <= farthest, distances / 2, lone)
        own = own[is_heap]
        down, up = reach[:, is_heap]
        level = np.minimum(counts[peer[is_heap]], counts[own])
        last_width[own] = np.maximum(spacing[is_heap], down + up)
        found.append(Portions(own, level - explained[own], last_width[own], np.abs(up - down) / 2))
        explained[own] = level

    own = tied[counts[tied] > explained[tied]]
    width = last_width[own]
    if may_pile:
        width = _widths_without_peers(counts[own], explained[own], width, found[1:])
    # Among untied values, none of a pile's rows is there by chance.
    found[0].width[np.isin(found[0].value, own[np.isinf(width) & (explained[own] <= 1)])] = np.inf
    return _joined([*found, Portions(own, counts[own] - explained[own], width, np.zeros(len(own)))])


def _above(count: np.ndarray) -> np.ndarray:
    """The least count that is above this one by more than slope and chance explain."""
    return _ABOVE * count + _STANDARD_ERRORS * np.sqrt(count) + 1


def _widest_spacings(values: np.ndarray, steps: list[_Peers], longest: float) -> np.ndarray:
    """Each value's distance from its last peer within `longest`, or from the next value."""
    gaps = np.diff(values)
    widest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    for step in steps:
        spacing = step.distances.min(axis=0)
        widest[step.own] = np.where(spacing <= longest, spacing, widest[step.own])
    return widest


def _has_heaps_beside(
    values: np.ndarray, widest: np.ndarray, own: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """Whether any heap lies one spacing below each of these values, and beyond it: (2, k)."""
    places = values[own] + np.array([[-1], [1]]) * spacing
    nearest = np.round(np.interp(places, values, np.arange(len(values)))).astype(int)
    return _WIDER_THAN_PEER * widest[nearest] >= spacing


def _widths_without_peers(
    counts: np.ndarray, explained: np.ndarray, last_width: np.ndarray, heaps: list[Portions]
) -> np.ndarray:
    """For the rows that no peer explains: a pile's width, a heap's, or their value's last."""
    is_pile = counts > np.maximum(_above(_PILE_RATIO * explained), _LEAST_PILE)
    width = np.where(is_pile, np.inf, last_width)
    if sum(len(each.rows) for each in heaps) < _LIKE_HEAPS:
        return width
    _, rows, widths, _ = map(np.concatenate, zip(*heaps, strict=True))
    largest_heap = 2 * np.sort(rows)[-_LIKE_HEAPS]
    is_heap = (counts >= _above(explained)) & (counts - explained <= largest_heap)
    typical = np.quantile(widths, 0.5, weights=rows**2, method="inverted_cdf")
    return np.where(is_heap, np.maximum(last_width, typical), width)


def _joined(parts: list[Portions]) -> Portions:
    """In order, with each value's portions of one width made into one."""
    value, rows, width, offset = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(value, kind="stable")
    value = value[order]
    width = width[order]
    is_new = (value[1:] != value[:-1]) | ~np.isclose(width[1:], width[:-1], rtol=1e-3, atol=0)
    starts = np.flatnonzero(np.append(True, is_new))
    rows = np.add.reduceat(rows[order], starts)
    return Portions(value[starts], rows, width[starts], offset[order[starts]])


def _ever_commoner_peers(values: np.ndarray, counts: np.ndarray, tied: np.ndarray) -> list[_Peers]:
    """The first peers are the next values. One that is above its peer seeks others that are too."""
    common = np.flatnonzero(counts >= _above(np.ones(1)))
    steps = [_peers(values, tied, tied - 1, tied + 1)]
    while True:
        least = _above(np.maximum(counts[steps[-1].nearest], 1))  # Bins' counts need not be whole.
        stands_out = counts[steps[-1].own] >= least
        own = steps[-1].own[stands_out]
        if not len(own):
            return steps
        places = _next_at_least(counts[common], np.searchsorted(common, own), least[stands_out])
        below, beyond = np.concatenate([[-1], common, [len(values)]])[np.add(places, 1)]
        has_peer = (below >= 0) | (beyond < len(values))
        steps.append(_peers(values, own[has_peer], below[has_peer], beyond[has_peer]))


def _peers(values: np.ndarray, own: np.ndarray, below: np.ndarray, beyond: np.ndarray) -> _Peers:
    """From the indices of the peers, of which one may be out of range."""
    padded = np.concatenate([[-np.inf], values, [np.inf]])
    down = values[own] - padded[below + 1]
    up = padded[beyond + 1] - values[own]
    # On a lattice the two are equal but for rounding, which must not decide.
    nearest = np.where(down <= up * 1.001, below, beyond)
    return _Peers(own, nearest, np.array([below, beyond]), np.array([down, up]))


def _next_at_least(
    counts: np.ndarray, own: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest indices below and beyond each of `own` whose counts reach `least`.

    Where there is none, they are -1 and len(counts).
    """
    # maxima[k][i] is the largest of 2^k counts from i on, so a search can skip that many.
    maxima = [counts]
    while 2 ** len(maxima) <= len(counts):
        half = 2 ** (len(maxima) - 1)
        maxima.append(np.maximum(maxima[-1][:-half], maxima[-1][half:]))
    below = own - 1
    beyond = own + 1
    for k in reversed(range(len(maxima))):
        run = 2**k
        too_few = maxima[k].take(below - run + 1, mode="clip") < least
        below -= run * (too_few & (below - run + 1 >= 0))
        too_few = maxima[k].take(beyond, mode="clip") < least
        beyond += run * (too_few & (beyond + run <= len(counts)))
    return below, beyond
