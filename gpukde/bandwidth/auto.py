"""The default selector.

A plug-in is steady, but its normal reference hides fine structure. Cross-validation sees
such structure, but is noisy. So the reference moves from the sample's spread towards what
cross-validation found, by as much as the evidence exceeds that noise. Above three
dimensions a plug-in is too costly, and the normal reference moves in the same way.
"""

from functools import partial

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
#: With three columns and so many rows, the pilots for derivatives are the slowest step. They
#: then have this tolerance, of which h takes at most a ninth.
_MANY_ROWS = 10_000
_ROUGH_PILOTS = 1e-2


def auto(sample: Sample, form: str, r: int, floor: np.ndarray | None) -> np.ndarray:
    """H for independent rows with no ties. Structure finer than `floor` is not looked for."""
    d = sample.d
    spread = _robust_spread(sample, form)
    if d > MAX_COLUMNS:
        return _plug_in(sample, form, r, spread)
    if d > 10 and form != "scalar":  # Too few rows are neighbours to tell more than H's size.
        working = Working(sample, form, spread)
        return working.back(auto(working.sample, "scalar", r, None))
    search = Uncapped(sample, form, "ucv", spread=spread, floor=floor)
    # The search goes first, as its lattice is the finest and often serves the pilots too.
    sharp = search.minimum()
    plug_in = partial(_plug_in, sample, form, host=search.working)
    start = plug_in(0, spread)
    gain = 0.0 if sharp is None else search.gain(sharp, start)
    trust = trust_in(gain, form, d)
    if sharp is None or not trust:
        return plug_in(r, spread) if r else start
    widest = 1 if d <= _MOST_FOR_PLUGIN else 2
    implied = sharp / rules.normal_factor(sample, 0)
    reference = stretched(spread, implied, lambda ratio: np.minimum(ratio, widest) ** trust)
    H = plug_in(0, reference)
    thicker = in_form(without_needle(sample, H, start), form)
    if not r:
        return thicker
    # Derivatives need a wider kernel in every direction than the density does.
    return at_least(plug_in(r, reference), thicker)


def trust_in(gain: float, form: str, d: int) -> float:
    """The share of cross-validation's gain that is more than noise."""
    # Fitting noise alone gains about as much whatever n and the density are.
    entries = {"scalar": 1, "diagonal": d, "full": d * (d + 1) // 2}[form]
    noise = entries * _NOISE.get(d, d)
    return 1 - noise / gain if gain > noise else 0.0


def steady(sample: Sample, form: str, r: int) -> np.ndarray:
    """H as `auto` chooses it when cross-validation finds nothing."""
    return _plug_in(sample, form, r, _robust_spread(sample, form))


def _robust_spread(sample: Sample, form: str) -> np.ndarray:
    bulk = rows_with_spread(sample, form) or sample
    return in_form(plugin.plugin_working(bulk, form).reference, form)


def _plug_in(
    sample: Sample, form: str, r: int, reference: np.ndarray, host: Working | None = None
) -> np.ndarray:
    """The plug-in's H, from a normal reference with this covariance."""
    if sample.d > _MOST_FOR_PLUGIN:
        return rules.normal_factor(sample, r) * reference
    is_costly = r and sample.d == _MOST_FOR_PLUGIN and sample.n >= _MANY_ROWS
    working = Working(sample, form, reference, _ROUGH_PILOTS if is_costly else _PILOTS, host)
    return plugin.plugin(working, r)[0]
