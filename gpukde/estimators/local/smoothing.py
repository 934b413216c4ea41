"""The local fit itself, from independent rows to a mixture of Gaussians."""

import math
from dataclasses import replace

import numpy as np

from gpukde.bandwidth import bounded, combs
from gpukde.data import bounds
from gpukde.data.bounds import Axis, Box
from gpukde.data.sample import Sample
from gpukde.estimators.local.coordinates import Coordinates
from gpukde.estimators.local.edges import strips_at_edges
from gpukde.estimators.local.ladder import Blend, Ladder
from gpukde.estimators.local.mesh import Lattice, mesh_over
from gpukde.estimators.local.mixture import Layer, Mixture, log_density_of, low_density_of
from gpukde.estimators.local.rows import Rows
from gpukde.estimators.local.tails import isolated_layers

#: A fit takes rows within so many fixed bandwidths of their median. Each doubling of the distance
#: takes another lattice.
FAR = 2.0**20
#: A bound that is this many times further still is beyond the reach of every node.
_BEYOND_NODES = 64
#: The narrowest fit, in fixed bandwidths, by dimension. Only on a line are fine nodes cheap.
_NARROWEST = {1: 2**-1.5, 2: 2**0.5, 3: 2**0.5}
#: A quadratic shows as much of the ties as a plain kernel that is this many times narrower.
_SHARPER = 1.4
#: The finest spacing of nodes, as a share of the narrowest fit's bandwidth, by dimension.
_FINEST = {1: 0.6, 2: 0.85, 3: 1.0}
#: Against a comb, the ladder's penalty is multiplied by these in turn.
_STRICTER = (2, 4, 8, 16, 32)
#: The nodes' weights are corrected so many times for the blur of their own Gaussians.
_CORRECTIONS = {1: 1, 2: 2, 3: 3}
#: Beside a steep slope, one correction is held within this factor.
_MOST_CORRECTION = 2.0


def local_mixture(
    sample: Sample,
    median: np.ndarray,
    H: np.ndarray,
    tied_widths: np.ndarray,
    box: Box,
    mass: float,
) -> Mixture:
    """H is the fixed bandwidth. Under `tied_widths`, (d,), a kernel would show the ties."""
    h = np.sqrt(H.diagonal())
    rows, coordinates = _placed(sample, H, box, Coordinates.without_edges(median, h))
    narrowest = max(_NARROWEST[sample.d], _SHARPER * min((tied_widths / h).max(), 1))
    mesh = mesh_over(rows, _FINEST[sample.d] * narrowest)
    ladder = Ladder(rows, mesh, narrowest)
    density, widths = _without_comb(ladder) if sample.d == 1 else ladder.blend(ladder.rungs())

    low_density = low_density_of(rows.sample, rows.H)

    def at_nodes(layers: list[Layer]) -> np.ndarray:
        rough = [
            replace(layer, points=layer.points.with_settings(rtol=rows.tolerance))
            for layer in layers
        ]
        mixture = Mixture(rough, Coordinates.unchanged(sample.d), low_density)
        return np.exp(log_density_of([mixture], ladder.nodes))

    if isolated := isolated_layers(rows, mesh):
        density = np.hypot(density, at_nodes(isolated))  # A maximum, but with no corner.
    widths *= np.exp(np.log(h).mean())
    masses = density * ladder.volumes
    for _ in range(_CORRECTIONS[sample.d]):
        ratios = density / at_nodes(_layers(rows, mesh, masses, widths))
        masses *= np.clip(ratios, 1 / _MOST_CORRECTION, _MOST_CORRECTION)
    layers = _layers(rows, mesh, masses * mass / masses.sum(), widths)
    return Mixture(layers, coordinates, mass * low_density)


def mirrors_at(ends: np.ndarray) -> Box:
    """Reflecting bounds at those of the ends, (2, d), that are finite."""
    return tuple(
        Axis(low, high, ("reflect" * math.isfinite(low), "reflect" * math.isfinite(high)))
        for low, high in ends.T.tolist()
    )


def _placed(
    sample: Sample, H: np.ndarray, box: Box, scaled: Coordinates
) -> tuple[Rows, Coordinates]:
    """The rows in these coordinates, once each open end with a hard edge has been closed."""
    sample = sample.moved(scaled.inward, scaled.inward(sample.limits))
    H = H / scaled.scales / scaled.scales[:, None]
    given = scaled.inward(bounds.limits(box))
    is_given = np.abs(given) < _BEYOND_NODES * FAR
    strips = np.where(is_given, 0, strips_at_edges(sample, H))
    edges = np.where(strips > 0, sample.limits, scaled.edges)
    coordinates = replace(scaled, edges=edges, strips=strips)
    mirrors = mirrors_at(np.where(is_given, given, coordinates.ends))
    return Rows(sample, bounded.uncorrelated(H, mirrors), mirrors), coordinates


def _without_comb(ladder: Ladder) -> Blend:
    """On a line, the blend; or, if it draws a comb, one that asks for more evidence.

    Rows that depend on each other bunch at every scale, and are worth fewer than they seem.
    Their teeth go as the penalty grows, whereas real peaks stay.
    """
    order = np.argsort(ladder.nodes[:, 0])

    def peaks(blend: Blend) -> int:
        masses = blend.density * ladder.volumes
        typical = np.quantile(blend.density, 0.5, weights=masses, method="inverted_cdf")
        return combs.prominent_peaks(blend.density[order], typical)

    rungs = list(ladder.rungs())
    first = ladder.blend(rungs)
    if (count := peaks(first)) <= combs.MOST_PEAKS:
        return first
    if peaks(ladder.blend(rungs, _STRICTER[1])) >= combs.LASTING * count:
        return first
    stricter = (ladder.blend(rungs, factor) for factor in _STRICTER)
    return next((blend for blend in stricter if peaks(blend) <= combs.MOST_PEAKS), first)


def _layers(rows: Rows, mesh: list[Lattice], masses: np.ndarray, widths: np.ndarray) -> list[Layer]:
    """A layer for each lattice, whose nodes have these masses and bandwidths."""
    splits = np.cumsum([len(lattice.nodes) for lattice in mesh[:-1]], dtype=int)
    parts = zip(mesh, np.split(masses, splits), np.split(widths, splits), strict=True)
    return [
        replace(Layer.of(rows, lattice.nodes, own_masses, lattice.H), widths=own_widths)
        for lattice, own_masses, own_widths in parts
    ]
