"""Bring some of a sample's rows to the host: all of them if they are few, or draws by weight."""

import numpy as np

from gpukde.backends.base import Array
from gpukde.data import foreign, graphs, scattered, stores
from gpukde.data.cluster import OnCluster
from gpukde.data.sample import Sample


def gathered(sample: Sample) -> Sample:
    """The sample in memory. Unlike `Sample.local`, it takes a small one from Dask too."""
    return sample.thinned(sample.n) if sample.n <= scattered.MOST_GATHERED else sample.local


def drawn_rows(sample: Sample, count: int, random: np.random.Generator) -> np.ndarray:
    """Independent draws of the rows by their weights, (count, d), the same for any store."""
    store = sample.store
    if not sample.is_weighted:
        index = random.integers(sample.n, size=count)
    elif isinstance(store, stores.InOnePlace):
        index = _at_shares(store.weights, random.random(count))
    else:
        assert isinstance(store, OnCluster)
        index = _at_shares_in_blocks(store, random.random(count))
    return store.fetch(index)[0]


def _at_shares(weights: Array, shares: np.ndarray) -> np.ndarray:
    """The indices at which the running total of the weights passes these shares of the whole."""
    xp = foreign.namespace(weights)
    totals = xp.cumsum(weights)
    index = xp.searchsorted(totals, xp.asarray(shares) * totals[-1], "right")
    return np.minimum(foreign.to_host(index), len(weights) - 1)


def _at_shares_in_blocks(store: OnCluster, shares: np.ndarray) -> np.ndarray:
    """First the block that each share falls in, and then its row there."""
    lengths, totals = np.array(store.each(lambda _, w: (len(w), float(w.sum())))).T
    block_of = _at_shares(totals, shares)
    within = (shares * totals.sum() - (totals.cumsum() - totals)[block_of]) / totals[block_of]
    search = graphs.shared(_at_shares)
    blocks = store.delayed(lambda _, weights: weights)
    found = graphs.compute([search(w, within[block_of == b]) for b, w in enumerate(blocks)])
    index = (lengths.cumsum() - lengths).astype(int)[block_of]
    index[np.argsort(block_of, kind="stable")] += np.concatenate(found)
    return index
