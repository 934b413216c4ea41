"""From a sample to a local estimate: which rows are piles, which are far, and which are fitted."""

import numpy as np

from gpukde.backends.base import Array
from gpukde.bandwidth.recording import Recording
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.bandwidth.selector import Selector
from gpukde.bandwidth.spread import has_spread
from gpukde.data import bounds
from gpukde.data.bounds import Box
from gpukde.data.foreign import namespace
from gpukde.data.sample import Sample
from gpukde.data.window import rows_within
from gpukde.estimators.local.estimate import LocalEstimate, Piles
from gpukde.estimators.local.mixture import Mixture
from gpukde.estimators.local.smoothing import FAR, local_mixture, mirrors_at

#: With fewer observations than this for each column, there is too little to validate on.
_LEAST_ROWS = 50

_NO_PILES = Piles(np.zeros(0), np.zeros(0))


def local_estimate(sample: Sample, box: Box) -> LocalEstimate:
    """Piles are set aside, and the other rows are fitted with their ties spread out."""
    if _is_too_small(sample):
        return _with_fixed_bandwidth(sample, box)
    recording = Recording(sample)
    fixed = _selector(box).select_for(recording)
    rest = sample
    piled = None
    if recording.has_ties or recording.near_twins:
        if recording.keeps_piles:
            return _with_fixed_bandwidth(sample, box)
        recording = recording.in_full
        rest = _folded(recording.restored, box)
        piled = recording.piled

    tied_widths = np.sqrt(recording.least_bandwidth("diagonal").diagonal())
    mixtures = _mixtures_of(rest, fixed.H, tied_widths, box, 1 - piled.share if piled else 1.0)
    piles = _NO_PILES
    if piled and sample.d > 1:  # A pile in one column is a line or a plane, which must be shown.
        mixtures.append(Mixture.plain(piled.sample, fixed.H, box, piled.share))
    elif piled:
        values, place = np.unique(piled.sample.rows[:, 0], return_inverse=True)
        piles = Piles(values, piled.share * np.bincount(place, piled.sample.shares))
    return LocalEstimate(sample, fixed, box, mixtures, piles)


def _is_too_small(sample: Sample) -> bool:
    return sample.size < _LEAST_ROWS * sample.d


def _selector(box: Box) -> Selector:
    return Selector("auto", "diagonal" if any(axis.is_bounded for axis in box) else "")


def _with_fixed_bandwidth(sample: Sample, box: Box) -> LocalEstimate:
    """The estimate of a default `KDE`."""
    fixed = settle_bandwidth(sample, "auto", None, box=box)
    return LocalEstimate(sample, fixed, box, [Mixture.plain(sample, fixed.H, box, 1.0)], _NO_PILES)


def _folded(sample: Sample, box: Box) -> Sample:
    """With the tied rows that were spread beyond a bound brought back."""

    def fold(rows: Array) -> Array:
        columns = [axis.folded(x) for axis, x in zip(box, rows.T, strict=True)]
        return namespace(rows).stack(columns, axis=1)

    return sample if bounds.inside(box, sample.limits).all() else sample.moved(fold)


def _mixtures_of(
    sample: Sample, H: np.ndarray, tied_widths: np.ndarray, box: Box, mass: float
) -> list[Mixture]:
    """The local fit to the rows around the median, and then the same for any that are left."""
    median = sample.quantiles([0.5])[0]
    reach = median + np.outer([-FAR, FAR], np.sqrt(H.diagonal()))
    near = rows_within(sample, reach)
    if near is None or _is_too_small(near):
        return [Mixture.plain(sample, H, box, mass)]
    local = local_mixture(near, median, H, tied_widths, box, mass * near.total / sample.total)
    if near is sample:
        return [local]

    near_box = mirrors_at(reach)
    far = sample.where(lambda rows, _: ~bounds.inside(near_box, rows))
    assert far is not None
    mass *= far.total / sample.total
    if _is_too_small(far) or not has_spread(far, "full"):
        return [local, Mixture.plain(far, H, box, mass)]
    own = _selector(box).select_for(Recording(far))
    return [local, *_mixtures_of(far, own.H, tied_widths, box, mass)]
