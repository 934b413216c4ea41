"""Densities of a sample in Dask, at points that are in Dask too."""

from functools import partial
from typing import Any

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign, graphs
from gpukde.data.points import DaskPoints
from gpukde.data.sample import Sample
from gpukde.data.scattered import MOST_GATHERED, DaskSources
from gpukde.engine.derived.expansion import Expander
from gpukde.engine.planning.points import added_logs, block_sums, gaussian_sums
from gpukde.engine.request import RELATIVE

#: However many blocks there are, each may send this many points to the client.
_ALWAYS_GATHERED = 1024


def densities(sample: Sample, H: np.ndarray, P: Any, log: bool) -> Any:
    """The density or its logarithm, as a Dask array. The lattice and one pass over P are made now.

    One lattice serves nearly all the points. A first pass finds those that it misses, which every
    block of the sample must see. A block of points sends its misses to the client if they are few.
    """
    blocks = DaskPoints(P, sample, takes_gpu=True)
    expander = Expander(sample, H, order=0, accuracy=RELATIVE, reused=True)
    request = expander.request
    sources = expander.sources
    assert isinstance(sources, DaskSources)
    on_lattice = expander.for_workers()
    most = MOST_GATHERED // len(blocks.blocks) + _ALWAYS_GATHERED

    def missed(points: Array, _: Any) -> np.ndarray:
        xp = foreign.namespace(points)
        return foreign.to_host(points.take(xp.flatnonzero(xp.isnan(on_lattice(points))), axis=0))

    def missed_if_few(points: Array, keep: Any) -> np.ndarray | None:
        return found if len(found := missed(points, keep)) <= most else None

    sent = graphs.compute(blocks.delayed(missed_if_few))
    few = [np.zeros((0, sample.d)) if each is None else each for each in sent]
    # A lattice that was asked for has had its turn, but every pair must mean every pair.
    route = "direct" if sample.settings.route == "direct" else "auto"
    found = gaussian_sums(request, sources, np.concatenate(few), route)
    missed_logs = np.split(found, np.cumsum([len(each) for each in few])[:-1])
    for k, later in enumerate(blocks.delayed(missed)):
        if sent[k] is None:
            parts = sources.delayed(partial(block_sums, request, route, None), later, m=sample.n)
            missed_logs[k] = graphs.combined(parts, added_logs)

    def evaluate(points: Array, others: np.ndarray) -> Array:
        xp = foreign.namespace(points)
        logs = on_lattice(points)
        logs[xp.flatnonzero(xp.isnan(logs))] = xp.asarray(others[:, 0])
        return logs if log else xp.exp(logs)

    return blocks.lazily(evaluate, np.full(1, np.nan), missed_logs)
