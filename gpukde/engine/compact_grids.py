"""Kernels of compact support on a regular grid, exactly, without putting the rows in order."""

import math
from collections.abc import Sequence

import numpy as np

from gpukde.data.sample import Sample
from gpukde.engine import gridded
from gpukde.kernels.factors import Argument, Factor, squared_reach
from gpukde.kernels.profile import Profile
from gpukde.runtime.report import Step, record

#: The most nodes that a kernel may span.
_MOST_NODES = 2048


def sums(
    sample: Sample, whiten: np.ndarray, factors: Sequence[Factor], axes: Sequence[np.ndarray]
) -> np.ndarray | None:
    """What `FactorSums.at` gives at the nodes, or None if that is the better way."""
    (factor, *others), route, d = factors, sample.settings.route, len(axes)
    if others or factor.profile.decays or d > 3 or min(map(len, axes)) < 2:
        return None
    cut = squared_reach(factors, 0)
    across = 2 * math.sqrt(cut) / (whiten.diagonal() * gridded.node_steps(axes, whiten))
    # Nodes are placed by their index, so they must not have been moved by rounding.
    largest = (np.abs(whiten) @ [np.abs(axis).max() for axis in axes]).max()
    if 1e-14 * largest >= sample.settings.rtol or across.prod() > _MOST_NODES:
        return None
    if not (route == "scatter" or (route == "auto" and len(sample.rows) > 4096)):
        return None
    unit = sample.heaviest
    if factor.argument == Argument.COORDINATE:
        # Powers across a cell would cancel if the kernel were much narrower than one.
        return (
            unit * _by_moments(sample, whiten[0, 0], factor.profile, axes[0])
            if across[0] > 4
            else None
        )
    sources = sample.sources(sample.settings.backend_for(len(sample.rows) * (8 + across.prod())))
    fixed, per_node = sources.backend.costs.scatter
    cost, nodes = fixed + 2 * per_node * across.prod(), math.prod(map(len, axes))
    record(
        Step("scatter", sources.backend.name, "float64", sources.n, nodes, {}, "a compact kernel")
    )
    values = gridded.scattered(sources, axes, whiten, cut, cost, np.float64, factor)
    return unit * sources.backend.to_host(values)


def _by_moments(sample: Sample, scale: float, profile: Profile, axis: np.ndarray) -> np.ndarray:
    """In one dimension, from the moments of the rows in each cell.

    The ends of the kernel's pieces fall at the same few places in every cell. Between those
    places the kernel at any node is one polynomial, so the rows' powers there are enough.
    """
    sources = sample.sources(sample.settings.backend_for(len(sample.rows) * len(axis) / 64))
    backend, spacing = sources.backend, (axis[-1] - axis[0]) / (len(axis) - 1)
    step = scale * spacing
    # Node j sees the rows from j + breaks[-1] to j + breaks[0], in cells. Cells start a little
    # off the nodes, so that no piece ends on the edge of one.
    breaks = -np.array(profile.breaks) / step
    offset = next(
        o for o in np.arange(0.5, 1, 0.07) if (np.abs((breaks + o) % 1 - 0.5) < 0.49).all()
    )
    breaks += offset
    first, last = math.floor(breaks[-1]), math.floor(breaks[0])
    splits, terms = np.unique(breaks % 1), profile.terms
    found = backend.xp.zeros((len(axis) + last - first, len(splits) + 1, terms))
    origin = float(axis[0] + (first - offset) * spacing)
    backend.moments(sources.rows, sources.weights, origin, float(1 / spacing), splits, found)
    record(Step("scatter", backend.name, "float64", sources.n, len(axis), {}, "moments of cells"))

    found, result = backend.to_host(found), np.zeros(len(axis))
    at_start = (offset - np.arange(first, last + 1)) * step
    middles = at_start - (np.append(0, splits) + np.append(splits, 1))[:, None] / 2 * step
    taps = np.zeros((len(middles), terms, len(at_start)))
    for low, high, centre, coefficients in profile.pieces:
        own, powers = (low <= middles) & (middles < high), np.arange(len(coefficients))
        # The piece's Taylor coefficients about the start of each cell.
        binomials = np.array([[math.comb(k, j) for k in powers] for j in powers]) * coefficients
        lowered = (at_start - centre) ** np.maximum(powers - powers[:, None], 0)[..., None]
        taylor = np.einsum("jk,jkc->jc", binomials, lowered) * (-step) ** powers[:, None]
        taps[:, powers] += own[:, None] * taylor
    for part, power in np.ndindex(taps.shape[:2]):
        result += np.correlate(found[:, part, power], taps[part, power])
    return result
