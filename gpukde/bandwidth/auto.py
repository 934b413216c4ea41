"""The default selector.

A plug-in is steady, but its normal reference hides fine structure. Cross-validation sees
such structure, but is noisy. So the reference moves from the sample's spread towards what
cross-validation found, by as much as the evidence exceeds that noise. Above three
dimensions a plug-in is too costly, and the normal reference moves in the same way.
"""

from collections.abc import Callable
from typing import TypeGuard

import numpy as np

from gpukde.bandwidth import plugin, rules
from gpukde.bandwidth.cross_validation import MAX_COLUMNS, Uncapped
from gpukde.bandwidth.result import Choice
from gpukde.bandwidth.spread import check_spread, has_spread, in_form
from gpukde.bandwidth.ties import REPEATS_NOTE, Recording
from gpukde.bandwidth.working import Working
from gpukde.engine.sample import Sample
from gpukde.engine.stores import OnCluster
from gpukde.kernels.gaussian import ratios, whitener

#: The most rows that the choice looks at, by dimension. More would barely change it.
_MOST_ROWS = {1: 1 << 22, 2: 1 << 20, 3: 1 << 17}
#: Cross-validation's gain counts once it exceeds this, or d, for each free entry of H.
_NOISE = {1: 2.0, 2: 1.5, 3: 2.0}


def auto(sample: Sample, form: str, r: int) -> Choice:
    if _spread(sample, form) is None:
        check_spread(sample, form)
    recording, notes, d = Recording(sample), [], sample.d
    floor = recording.least_bandwidth(form)

    def usable(other: Sample | None) -> TypeGuard[Sample]:
        return other is not None and _spread(other, form) is not None

    if usable(rest := recording.without_piles()):
        notes.append(recording.piles_note(rest))
        sample = rest
    if recording.repeats and usable(rest := Recording(sample).without_repeats()):
        notes.append(REPEATS_NOTE)
        sample = rest
    size, most = sample.size, _MOST_ROWS.get(d, 12_000 if d <= 12 else 4000)
    if sample.n > most and usable(few := sample.thinned(most)):
        notes.append(
            f"The choice was made on {most:,} evenly spaced rows, and scaled to all of them."
        )
        sample = few
    elif sample.n <= most and isinstance(sample.rows, OnCluster):
        sample = sample.thinned(most)  # They are no more than a larger sample would send.

    H = _choose(recording if sample is recording.sample else Recording(sample), form, r)
    H = H * (sample.size / size) ** (2 / (d + 2 * r + 4))
    if ratios(floor, H)[-1] > 1:
        H = _stretched(H, floor, lambda ratio: np.maximum(ratio, 1))
        notes += recording.rounding_notes(H, form)
    return H, tuple(notes)


def _choose(recording: Recording, form: str, r: int) -> np.ndarray:
    sample, d = recording.sample, recording.sample.d
    spread = in_form(plugin.plugin_working(_spread(sample, form) or sample, form).reference, form)

    def estimate(reference: np.ndarray, r: int) -> np.ndarray:
        if d > 3:
            return rules.normal_factor(sample, r) * reference
        return plugin.plugin(Working(sample, form, reference), r)[0]

    if d > MAX_COLUMNS:
        return estimate(spread, r)
    if d > 10 and form != "scalar":  # Too few rows are neighbours to tell more than H's size.
        working = Working(sample, form, spread)
        return working.back(_choose(Recording(working.sample), "scalar", r))
    steady = estimate(spread, 0)
    search = Uncapped(sample, form, "ucv", spread=spread)
    sharp = search.choose(recording)[0]
    # Fitting noise alone gains about as much whatever n and the density are.
    gain = search.gain(sharp, steady, recording)
    entries = {"scalar": 1, "diagonal": d, "full": d * (d + 1) // 2}[form]
    noise = entries * _NOISE.get(d, d)
    if gain <= noise:
        return estimate(spread, r) if r else steady
    trust, widest = 1 - noise / gain, 1 if d <= 3 else 2
    implied = sharp / rules.normal_factor(sample, 0)
    return estimate(
        _stretched(spread, implied, lambda ratio: np.minimum(ratio, widest) ** trust), r
    )


def _stretched(
    A: np.ndarray, B: np.ndarray, function: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """A, stretched in each principal direction of B over A by a function of that ratio."""
    whiten = whitener(A)
    values, vectors = np.linalg.eigh(whiten @ B @ whiten.T)
    back = np.linalg.solve(whiten, vectors)
    return back * function(values) @ back.T


def _spread(sample: Sample, form: str) -> Sample | None:
    """The rows that show the sample's spread: all but far outliers, or else all, or None."""
    return next((rows for rows in (sample.bulk, sample) if has_spread(rows, form)), None)
