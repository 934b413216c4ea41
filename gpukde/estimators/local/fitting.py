"""From a sample to a local estimate."""

import math
from dataclasses import replace

import numpy as np

from gpukde.backends.base import Array
from gpukde.bandwidth import bounded
from gpukde.bandwidth.recording import Recording
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.bandwidth.selector import Selector
from gpukde.data import bounds
from gpukde.data.bounds import Axis, Box
from gpukde.data.foreign import namespace
from gpukde.data.sample import Sample
from gpukde.data.window import rows_within
from gpukde.estimators.local.coordinates import Coordinates
from gpukde.estimators.local.edges import strips_at_edges
from gpukde.estimators.local.estimate import LocalEstimate, Piles
from gpukde.estimators.local.ladder import PENALTY, Blend, Ladder
from gpukde.estimators.local.mesh import Lattice, mesh_over
from gpukde.estimators.local.mixture import Layer, Mixture, log_sum
from gpukde.estimators.local.rows import Rows
from gpukde.estimators.local.tails import isolated_layers
from gpukde.kernels.gaussian import log_peak, whitener

#: With fewer observations than this for each column, there is too little to validate on.
LEAST_ROWS = 50
#: By dimension and in fixed bandwidths: the narrowest local fit, and the finest spacing of nodes.
_NARROWEST = {1: 2**-0.5, 2: 2**0.5, 3: 2**0.5}
_FINEST = {1: 0.4, 2: 1.2, 3: 1.3}
#: Rows that are so many bandwidths from the median keep the fixed bandwidth. Each doubling of the
#: distance would take another lattice.
_FAR = 2.0**20
#: A bound that is this many times further still is beyond the reach of every node.
_BEYOND_NODES = 64
#: Few points have a density under this share of one observation's peak at the fixed bandwidth.
_LOW = 1e-3
#: The nodes' weights are corrected so many times for the blur of their own Gaussians.
_CORRECTIONS = {1: 1, 2: 2, 3: 3}
#: Beside a steep slope, one correction is held within this factor.
_MOST_CORRECTION = 2.0

_NO_PILES = Piles(np.zeros(0), np.zeros(0))


def local_estimate(sample: Sample, box: Box) -> LocalEstimate:
    """Piles and far rows are set aside, and the rest are fitted with their ties spread out."""
    recording = Recording(sample)
    if sample.size < LEAST_ROWS * sample.d:
        return _with_fixed_bandwidth(sample, box)
    is_bounded = any(axis.is_bounded for axis in box)
    fixed = Selector("auto", "diagonal" if is_bounded else "").select_for(recording)
    rest = sample
    piled = None
    if recording.has_ties or recording.near_twins:
        recording = replace(recording, reads_all=True)
        if recording.keeps_piles:
            return _with_fixed_bandwidth(sample, box)
        rest = _folded(recording.restored, box)
        piled = recording.piled

    mass = 1 - piled.share if piled else 1.0
    mixtures = _mixtures_of(rest, fixed.H, box, mass)
    piles = _NO_PILES
    if piled and sample.d > 1:
        mixtures.append(_plain(piled.sample, fixed.H, box, piled.share))
    elif piled:
        values, place = np.unique(piled.sample.rows[:, 0], return_inverse=True)
        piles = Piles(values, piled.share * np.bincount(place, piled.sample.shares))
    return LocalEstimate(sample, fixed, box, mixtures, piles)


def _with_fixed_bandwidth(sample: Sample, box: Box) -> LocalEstimate:
    """The estimate of a default `KDE`."""
    fixed = settle_bandwidth(sample, "auto", None, box=box)
    return LocalEstimate(sample, fixed, box, [_plain(sample, fixed.H, box, 1.0)], _NO_PILES)


def _folded(sample: Sample, box: Box) -> Sample:
    """With the tied rows that were spread beyond a bound brought back."""

    def fold(rows: Array) -> Array:
        columns = [axis.folded(x) for axis, x in zip(box, rows.T, strict=True)]
        return namespace(rows).stack(columns, axis=1)

    return sample if bounds.inside(box, sample.limits).all() else sample.moved(fold)


def _mixtures_of(sample: Sample, H: np.ndarray, box: Box, mass: float) -> list[Mixture]:
    """The local fit to all but the far rows, and a plain estimate of those."""
    median = sample.quantiles([0.5])[0]
    h = np.sqrt(H.diagonal())
    reach = median + np.outer([-_FAR, _FAR], h)
    near = rows_within(sample, reach)
    if near is None or near.size < LEAST_ROWS * sample.d:
        return [_plain(sample, H, box, mass)]
    near_box = _box_of(reach)
    far = None if near is sample else sample.where(lambda rows, _: ~bounds.inside(near_box, rows))
    local = _local(near, H, box, Coordinates.without_edges(median, h), mass * near.total / sample.total)
    return [local, _plain(far, H, box, mass * far.total / sample.total)] if far else [local]


def _plain(sample: Sample, H: np.ndarray, box: Box, mass: float) -> Mixture:
    """The kernel estimate of these rows."""
    unchanged = Coordinates.without_edges(np.zeros(sample.d), np.ones(sample.d))
    return Mixture([Layer(sample, H, box, mass)], unchanged, mass * _low_density(sample, H))


def _local(sample: Sample, H: np.ndarray, box: Box, scaled: Coordinates, mass: float) -> Mixture:
    sample = sample.moved(scaled.inward, scaled.inward(sample.limits))
    H = H / scaled.scales / scaled.scales[:, None]
    given = scaled.inward(bounds.limits(box))
    is_given = np.abs(given) < _BEYOND_NODES * _FAR
    strips = np.where(is_given, 0, strips_at_edges(sample, H))
    coordinates = replace(
        scaled, edges=np.where(strips > 0, sample.limits, scaled.edges), strips=strips
    )
    box = _box_of(np.where(is_given, given, coordinates.ends))
    rows = Rows(sample, bounded.uncorrelated(H, box), box)
    mesh = mesh_over(rows, _FINEST[sample.d])
    ladder = Ladder(rows, mesh, _NARROWEST[sample.d])
    blend = ladder.blend(PENALTY)

    low_density = _low_density(sample, H)
    if isolated := isolated_layers(rows, mesh):
        floor = np.exp(log_sum(isolated, ladder.nodes, low_density))
        blend = blend._replace(density=np.hypot(blend.density, floor))
    masses = blend.density * ladder.volumes
    for _ in range(_CORRECTIONS[sample.d]):
        logs = log_sum(_layers(rows, mesh, masses, blend), ladder.nodes, low_density)
        masses *= np.clip(blend.density / np.exp(logs), 1 / _MOST_CORRECTION, _MOST_CORRECTION)
    layers = _layers(rows, mesh, masses * mass / masses.sum(), blend)
    return Mixture(layers, coordinates, mass * low_density)


def _layers(rows: Rows, mesh: list[Lattice], masses: np.ndarray, blend: Blend) -> list[Layer]:
    """A layer for each lattice, whose nodes have these masses."""
    splits = np.cumsum([len(lattice.nodes) for lattice in mesh[:-1]], dtype=int)
    layers = []
    for lattice, own, widths in zip(
        mesh, np.split(masses, splits), np.split(blend.widths, splits), strict=True
    ):
        layers.append(replace(Layer.of(rows, lattice.nodes, own, lattice.H), widths=widths))
    return layers


def _low_density(sample: Sample, H: np.ndarray) -> float:
    return _LOW * math.exp(log_peak(whitener(H))) / sample.size


def _box_of(ends: np.ndarray) -> Box:
    """Mirrors at those of the ends, (2, d), that are finite."""
    return tuple(
        Axis(low, high, ("reflect" * math.isfinite(low), "reflect" * math.isfinite(high)))
        for low, high in ends.T.tolist()
    )
