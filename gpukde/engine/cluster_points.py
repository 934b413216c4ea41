"""Densities at points that are on the cluster too."""

from typing import Any

import numpy as np

from gpukde.data import stores
from gpukde.data.per_row import Rows
from gpukde.data.sample import Sample
from gpukde.data.scattered import MOST_GATHERED, Scattered
from gpukde.engine import density
from gpukde.engine.cluster import solved_by_block
from gpukde.engine.field import Field


def densities(sample: Sample, H: np.ndarray, P: Any, log: bool) -> Any:
    """The density, or its log, of a sample on a cluster at points that are on it too.

    One lattice serves nearly all the points. A first pass finds the others, which every block
    of the sample must see.
    """
    rows, field = Rows(P, sample), Field(sample, H, 0, sample.settings.rtol, 0.0, repeated=True)
    (question, sources), rough = (
        density.ask(sample, H, sample.n, ((),), True, True),
        field.portable(),
    )
    assert isinstance(sources, Scattered)
    most = MOST_GATHERED // len(rows.blocks) + 1024

    def missed(points: np.ndarray, keep: Any) -> np.ndarray:
        return points[np.isnan(rough(points))]

    def few_missed(points: np.ndarray, keep: Any) -> np.ndarray | None:
        return found if len(found := missed(points, keep)) <= most else None

    firsts, route = stores.compute(rows.delayed(few_missed)), "auto"
    few = [np.zeros((0, sample.d)) if each is None else each for each in firsts]
    answers = density.solve(question, sources, np.concatenate(few), route)
    others = [
        solved_by_block(sources, density.solve, question, later, route) if first is None else answer
        for first, later, answer in zip(
            firsts,
            rows.delayed(missed),
            np.split(answers, np.cumsum([len(each) for each in few])[:-1]),
            strict=True,
        )
    ]

    def evaluate(points: np.ndarray, others: np.ndarray) -> np.ndarray:
        logs = rough(points)
        logs[np.isnan(logs)] = others[:, 0]
        return logs if log else np.exp(logs)

    return rows.lazily(evaluate, np.full(1, np.nan), others)
