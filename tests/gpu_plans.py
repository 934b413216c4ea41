"""The planner's predictions for a GPU with given rates, from plans that are never run."""

from dataclasses import replace

import numpy as np

from gpukde.backends import NumpyBackend
from gpukde.backends.cuda_backend import CudaBackend
from gpukde.backends.rates import ESTIMATED, costs_of
from gpukde.bandwidth import search
from gpukde.data.preparing import prepare
from gpukde.engine import pair_sums
from gpukde.engine.planning.loops import routes_for
from gpukde.engine.planning.table import priced
from gpukde.engine.pricing.jobs import GaussianJob, PairJob
from gpukde.engine.request import GaussianRequest
from gpukde.kernels.gaussian import whitener
from gpukde.runtime.settings import DEFAULT_RTOL, Settings

#: `ESTIMATED` has half the float32 rate for float64, and this card 1/64. Pairs are all arithmetic.
#: A row's spline has about 140 operations and an FFT's node 50, at 4.6e11 a second.
SLOW_FLOAT64 = ESTIMATED._replace(
    pair64=32 * ESTIMATED.pair64, spline=ESTIMATED.spline + 0.3, node=ESTIMATED.node + 0.11
)


class Imagined(NumpyBackend):
    """Has a GPU's sizes and costs, and so makes its plans."""

    def __init__(self, rates):
        self.costs = costs_of(rates)
        for name in "tile", "direct_tile", "leaf", "width", "workspace", "product_block":
            setattr(self, name, getattr(CudaBackend, name))


def _planned(job):
    """Each step's route and seconds. A lattice's exclude the rest of the job, which follows it."""
    steps = []

    def pick(job):
        prices = priced(job)
        return min(prices, key=prices.get)

    for route in routes_for(job, pick):
        if patch := route.placement and route.placement.patch:
            time = float(route.lattice_time(patch.order, np.prod(patch.shape, keepdims=True))[0])
        elif getattr(route, "between", None):  # A border has about as many pairs as its rim.
            rim = type(route)(replace(route.job, sources=route.between[0]))
            rim.job.dtype = route.dtype
            time = rim.price()
        else:
            time = route.price()
        steps.append((f"{route.name} {np.dtype(route.dtype).name}", time / 1e9))
    return steps


def own_rows(X, H, rates):
    sample = prepare(X, None, None, Settings())
    sources = sample.sources(Imagined(rates))
    request = GaussianRequest.for_density(sample, whitener(H))
    return _planned(
        GaussianJob(request=request, sources=sources, targets=sources.rows, algorithm="auto")
    )


def _pairs(X, rates, sums_of, kernels, columns, uses):
    sample = prepare(X, None, None, Settings())
    sums = sums_of(sample)
    sums.sources = sample.sources(Imagined(rates))
    request = sums._request(pair_sums._Range(*kernels), columns, uses)
    return _planned(PairJob(request=request, sources=sums.sources, algorithm="auto"))


def ucv_search(X, H, rates):
    """The sums of a full-matrix search that ends near H."""
    d = len(H)

    def sums_of(sample):
        return pair_sums.PairSums(sample, search.TOLERANCE, searching=True)

    kernels = H / pair_sums._NARROWER.get(d, 1.5) ** 2, 2 * H * pair_sums._WIDER**2, 2
    return _pairs(X, rates, sums_of, kernels, 1 + d * (d + 1) // 2, pair_sums._SEARCH_USES)


def plugin_pilot(X, H, rates):
    """The fourth derivatives, with a pilot that is 1.5 times as wide as H."""
    columns = len(pair_sums.entries(len(H), 4))

    def sums_of(sample):
        return pair_sums.PairSums(sample, DEFAULT_RTOL, searching=False)

    return _pairs(X, rates, sums_of, (2.25 * H, 2.25 * H, 4), columns, uses=1)
