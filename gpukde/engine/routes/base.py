"""What every route provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from gpukde.engine.patch import Placement
from gpukde.engine.pricing.jobs import Job
from gpukde.runtime.report import Step, record

SomeJob = TypeVar("SomeJob", bound=Job)

#: Probing the rows takes about as long as starting this many steps.
PROBING_CALLS = 5


class Route(ABC, Generic[SomeJob]):
    """One way to do one job. The planner calls `why_not`, then `price`, and perhaps `run`."""

    name: str  # as in `algorithm=` and in `explain`
    dtype: type[np.floating] = np.float64
    #: Whether, once this route is priced, the later ones in the table are not worth pricing.
    ends_search = False
    #: Set by `price` if the route serves only one patch of space. The rest is planned again.
    placement: Placement | None = None
    #: Set by a route whose price only ranks it. `explain` prints this in place of predictions.
    reason = ""

    def __init__(self, job: SomeJob) -> None:
        self.job = job

    def is_asked_for(self) -> bool:
        return self.job.algorithm in ("auto", self.name)

    def why_not(self) -> str | None:
        """None if the route can do the job; otherwise words to follow "algorithm='name'"."""
        return None

    @abstractmethod
    def price(self) -> float:
        """The predicted nanoseconds; infinite if the route turns out not to fit."""

    @abstractmethod
    def run(self) -> Any:
        """The job's result, with NaN for any target that the route could not serve."""

    def report(self, prices: Mapping["Route[Any]", float]) -> None:
        """Tell `explain` that this route was taken, from among those that were priced."""
        job = self.job
        reason = "predicted to be fastest" if job.algorithm == "auto" else "asked for"
        if self.placement:
            patch = self.placement.patch
            nodes = " x ".join(map(str, patch.shape))
            reason += f", with {nodes} nodes and splines of order {patch.order}"
        seconds = {route.name: price / 1e9 for route, price in prices.items()}
        step = Step(
            route=self.name,
            backend=job.sources.backend.name,
            precision=np.dtype(self.dtype).name,
            sources=job.sources.n,
            targets=job.m,
            estimates={} if self.reason else seconds,
            reason=self.reason or reason,
        )
        record(step)
