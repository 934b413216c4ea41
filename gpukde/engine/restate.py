"""Cheaper statements of a local sum, for the targets that lie far from a dense body of rows.

No lattice can serve such targets, and thousands of rows matter to each. Two things help: in
its own axes a thin streak has thin boxes, which prune well; and rows that are very close
together, as a kernel sees them, can give way to the nodes of a fine lattice.
"""

import math
from dataclasses import replace

import numpy as np

from gpukde.backends.base import Array, Lattice, coordinates
from gpukde.data.sources import Sources
from gpukde.engine.question import Question
from gpukde.engine.rounding import whitening_error
from gpukde.engine.survey import Survey

#: Fewer pairs than this do not repay a copy of the rows.
LEAST_PAIRS = 1 << 28


def restated(question: Question, survey: Survey) -> tuple[Question, Sources, Array] | None:
    """A question, sources and targets with the same answers, or None if none would be faster."""
    sources, backend, d = survey.sources, survey.sources.backend, question.d
    if (
        question.order
        or not question.local
        or d > 3
        or sources.n * len(survey.targets) < LEAST_PAIRS
    ):
        return None
    rows, targets = survey.source_extent, survey.target_extent
    farthest = 3 + math.hypot(*np.maximum(targets[1] - rows[0], rows[1] - targets[0]))
    rounding = 4 * whitening_error(survey.frame.matrix)
    if not rounding * farthest * np.abs([rows, targets]).max() < 0.02 * question.tolerance:
        return None  # Whitening all rows about one centre would lose too many digits.

    def moved(array: Array) -> Array:
        return backend.xp.ascontiguousarray(coordinates(backend.xp, array, survey.frame).T)

    # A cubic spline keeps a row's first three moments and adds the variance spacing^2 / 3, which
    # comes off the kernel's. The fourth moment leaves a relative error of (spacing r)^4 / 370.
    spacing = min(0.5, (200 * question.tolerance) ** 0.25) / farthest
    shape = (rows[1] - rows[0]) / spacing + 5
    if shape.prod() < sources.n:
        offset = 0.5 - rows[0] / spacing
        lattice = Lattice(survey.frame.origin, survey.frame.matrix / spacing, offset)
        values = backend.xp.zeros(tuple(shape.astype(int).tolist()))
        backend.spread(sources.rows, sources.weights, lattice, 4, values)
        where = backend.xp.nonzero(values > 0)
        nodes = (backend.xp.stack(where, axis=1) - backend.to_device(offset + 1)) * spacing
        narrower = math.sqrt(1 - spacing**2 / 3)
        question = replace(
            question,
            whiten=np.eye(d) / narrower,
            log_scale=question.log_scale - d * math.log(narrower),
            tolerance=0.4 * question.tolerance,
        )
        return question, Sources(backend, nodes, values[where]), moved(survey.targets)
    if not survey.is_turned:
        return None
    question = replace(question, whiten=np.eye(d), tolerance=0.98 * question.tolerance)
    return question, Sources(backend, moved(sources.rows), sources.weights), moved(survey.targets)
