"""Observations that are in both of two samples, as when one is a part of the other."""

import numpy as np

from gpukde.features.information.observations import count_distinct

#: Samples share observations if their rows match so many times as often as rounding would explain.
_BEYOND_CHANCE = 4
#: By chance, a row misses about as often as it matches a lone row. So many such matches and no miss
#: show that one sample is a part of the other, however coarsely both are rounded.
_LONE_MATCHES = 20


def twins(rows: np.ndarray, n_first: int) -> slice | np.ndarray:
    """For each of the first sample's rows, its place in the second if it is there, else its own.

    `rows` has both samples. Rows that are equal only by the chance of rounding are not twins.
    """
    own = slice(n_first)
    if count_distinct(rows[:, 0]) == len(rows):
        return own
    tied, groups = _tied_rows(rows)
    in_second = tied >= n_first
    copies = np.bincount(groups[in_second], minlength=len(rows))
    is_matched = ~in_second & (copies[groups] > 0)
    matched = tied[is_matched]
    matched_groups = groups[is_matched]

    by_chance = copies[copies > 1].sum() / (len(rows) - n_first)
    lone_matches = np.count_nonzero(copies[np.unique(matched_groups)] == 1)
    is_a_part = len(matched) == n_first and lone_matches >= _LONE_MATCHES
    if not (is_a_part or len(matched) / n_first > _BEYOND_CHANCE * by_chance):
        return own

    second_by_group = tied[in_second][np.argsort(groups[in_second], kind="stable")]
    starts = np.cumsum(copies) - copies
    turns = matched % copies[matched_groups]  # Equal rows take different twins, mostly.
    places = np.arange(n_first)
    places[matched] = second_by_group[starts[matched_groups] + turns]
    return places


def _tied_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each row that equals another, and a number that it shares with its equals."""
    tied = np.arange(len(rows))
    groups = np.zeros(len(rows), int)
    for column in rows.T:
        places = np.unique(column[tied], return_inverse=True)[1]
        keys = groups * len(tied) + places
        _, groups, copies = np.unique(keys, return_inverse=True, return_counts=True)
        is_tied = copies[groups] > 1
        tied = tied[is_tied]
        groups = groups[is_tied]
    return tied, groups
