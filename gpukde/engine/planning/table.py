"""The table of routes, and the one place that chooses among them."""

import math
from typing import Any

from gpukde.engine.pricing.jobs import (
    BandJob,
    CdfJob,
    FactorJob,
    GaussianJob,
    Job,
    OthersJob,
    PairJob,
)
from gpukde.engine.routes.bands import BandLattice, BandTiles
from gpukde.engine.routes.base import Route
from gpukde.engine.routes.cdf import CdfByPairs, CdfLattice
from gpukde.engine.routes.cell_means import CellMeans
from gpukde.engine.routes.cell_moments import CellMoments
from gpukde.engine.routes.factor_tiles import FactorTiles
from gpukde.engine.routes.lattice import PointLattice
from gpukde.engine.routes.line_lattice import LineLattice
from gpukde.engine.routes.matmul import Matmul
from gpukde.engine.routes.node_moments import NodeMoments
from gpukde.engine.routes.others import OneByOne
from gpukde.engine.routes.pair_lattice import PairLattice, ShortLine
from gpukde.engine.routes.pair_tiles import DirectPairs, PrunedPairs
from gpukde.engine.routes.running_totals import RunningTotals
from gpukde.engine.routes.scatter import CompactScatter, Scatter
from gpukde.engine.routes.tiles import Direct, Pruned

#: Each route, with the kind of job that it does. Routes that are quick to price come first, as
#: one may end the search. Of two with the same price, the earlier is taken.
ROUTES: list[tuple[type[Job], type[Route[Any]]]] = [
    (GaussianJob, Direct),
    (GaussianJob, Scatter),
    (GaussianJob, PointLattice),
    (GaussianJob, Matmul),
    (GaussianJob, Pruned),
    (OthersJob, Matmul),
    (OthersJob, OneByOne),
    (FactorJob, CellMoments),
    (FactorJob, CompactScatter),
    (FactorJob, FactorTiles),
    (FactorJob, NodeMoments),
    (FactorJob, CellMeans),
    (FactorJob, RunningTotals),
    (FactorJob, LineLattice),
    (BandJob, BandLattice),
    (BandJob, BandTiles),
    (CdfJob, CdfByPairs),
    (CdfJob, CdfLattice),
    (PairJob, ShortLine),
    (PairJob, DirectPairs),
    (PairJob, PrunedPairs),
    (PairJob, PairLattice),
]


def priced(job: Job) -> dict[Route[Any], float]:
    """The routes that can do the job and that its `algorithm` allows, with their nanoseconds."""
    prices: dict[Route[Any], float] = {}
    cause = "does not serve this kind of sum"
    for route in (kind(job) for serves, kind in ROUTES if type(job) is serves):
        if not route.is_asked_for():
            continue
        if refusal := route.why_not():
            cause = refusal
        elif (price := route.price()) < math.inf:
            prices[route] = price
            if route.ends_search:
                break
        else:
            cause = "would need too much memory or precision here"
    if not prices:
        raise ValueError(f"algorithm={job.algorithm!r} {cause}; use algorithm='auto'")
    return prices


def cheapest(prices: dict[Route[Any], float]) -> Route[Any]:
    """The route with the least price, which `explain` is told of."""
    route = min(prices, key=prices.__getitem__)
    route.report(prices)
    return route


def choose(job: Job) -> Route[Any]:
    return cheapest(priced(job))
