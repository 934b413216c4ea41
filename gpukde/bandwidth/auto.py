"""The default selector.

A plug-in is steady, but its normal reference hides fine structure. Cross-validation sees
such structure, but is noisy. So the reference moves from the sample's spread towards what
cross-validation found, by as much as the evidence exceeds that noise. Above three
dimensions a plug-in is too costly, and the normal reference moves in the same way.
"""

from dataclasses import replace

import numpy as np

from gpukde.bandwidth import plugin, rules
from gpukde.bandwidth.combs import without_needle
from gpukde.bandwidth.cross_validation import MAX_COLUMNS, Uncapped
from gpukde.bandwidth.spread import at_least, in_form, rows_with_spread, stretched
from gpukde.bandwidth.working import Working
from gpukde.data.sample import Sample

#: Cross-validation's gain counts once it exceeds this, or d, for each free entry of H.
_NOISE = {1: 2.0, 2: 1.5, 3: 2.0}
#: With more columns, the normal reference takes the plug-in's place.
_MOST_FOR_PLUGIN = 3
#: The pilots' tolerance, of which h takes at most a fifth.
_PILOTS = 1e-3
#: With several columns and so many rows, the pilots for derivatives are the slowest step. They
#: then have this tolerance, of which h takes at most a ninth.
_MANY_ROWS = 10_000
_ROUGH_PILOTS = 1e-2


def auto(sample: Sample, form: str, r: int, floor: np.ndarray | None) -> np.ndarray:
    """H for independent rows with no ties. Structure finer than `floor` is not looked for."""
    d = sample.d
    spread = _robust_spread(sample, form)
    if d > MAX_COLUMNS:
        return _plug_in(Working(sample, form, spread), r)
    if d > 10 and form != "scalar":  # Too few rows are neighbours to tell more than H's size.
        working = Working(sample, form, spread)
        return working.back(auto(working.sample, "scalar", r, None))
    search = Uncapped(sample, form, "ucv", spread=spread, floor=floor)
    # The search goes first, as its lattice is the finest and often serves the pilots too.
    sharp = search.minimum()
    first = Working(sample, form, spread, _PILOTS, host=search.working)
    start = _plug_in(first, 0)
    gain = 0.0 if sharp is None else search.gain(sharp, start)
    del search  # What the pilots can use of its sums is with their host.
    trust = trust_in(gain, form, d)
    if sharp is None or not trust:
        return _plug_in(first, r) if r else start
    widest = 1 if d <= _MOST_FOR_PLUGIN else 2
    implied = sharp / rules.normal_factor(sample, 0)
    reference = stretched(spread, implied, lambda ratio: np.minimum(ratio, widest) ** trust)
    second = replace(first, reference=reference)
    thicker = in_form(without_needle(sample, _plug_in(second, 0), start), form)
    # Derivatives need a wider kernel in every direction than the density does.
    return at_least(_plug_in(second, r), thicker) if r else thicker


def trust_in(gain: float, form: str, d: int) -> float:
    """The share of cross-validation's gain that is more than noise."""
    # Fitting noise alone gains about as much whatever n and the density are.
    entries = {"scalar": 1, "diagonal": d, "full": d * (d + 1) // 2}[form]
    noise = entries * _NOISE.get(d, d)
    return 1 - noise / gain if gain > noise else 0.0


def steady(sample: Sample, form: str, r: int) -> np.ndarray:
    """H as `auto` chooses it when cross-validation finds nothing."""
    return _plug_in(Working(sample, form, _robust_spread(sample, form), _PILOTS), r)


def _robust_spread(sample: Sample, form: str) -> np.ndarray:
    bulk = rows_with_spread(sample, form) or sample
    return in_form(plugin.plugin_working(bulk, form).reference, form)


def _plug_in(working: Working, r: int) -> np.ndarray:
    sample = working.given
    if sample.d > _MOST_FOR_PLUGIN:
        return rules.normal_factor(sample, r) * working.reference
    if r and sample.d > 1 and sample.n >= _MANY_ROWS:
        working = replace(working, pilot_tolerance=_ROUGH_PILOTS)
    return plugin.plugin(working, r)[0]
