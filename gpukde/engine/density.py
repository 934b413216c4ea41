"""The density and its derivatives, at points or on a grid, within the tolerance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gpukde.backends import SMALL
from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.nodes import beside_rows as beside_rows
from gpukde.data.nodes import grid_nodes as grid_nodes
from gpukde.data.sample import Sample
from gpukde.data.scattered import Scattered
from gpukde.data.sources import Sources, box_depths, probe
from gpukde.engine import gridded, tiled
from gpukde.engine.cluster import solved_by_block
from gpukde.engine.planner import plan_points
from gpukde.engine.question import CUT_SHARE, Question
from gpukde.engine.restate import restated
from gpukde.engine.rounding import check_attainable
from gpukde.kernels import gaussian
from gpukde.kernels.gaussian import Monomial
from gpukde.runtime.settings import FINEST

#: After this many patches, whatever is left is summed by tiles.
MAX_PATCHES = 64


def density(sample: Sample, H: np.ndarray, points: np.ndarray, log: bool) -> np.ndarray:
    """The density or its logarithm, (m,), to a relative tolerance at every point."""
    if sample.faint:
        logs = including_faint_rows(sample, lambda part: density(part, H, points, log=True))
        return logs if log else foreign.namespace(logs).exp(logs)
    question, sources = ask(_for(sample, points), H, len(points), ((),), local=True, log=log)
    return solve(question, sources, points, sample.settings.route)[:, 0]


def including_faint_rows(sample: Sample, logs_of: Callable[[Sample], Array]) -> Array:
    """Log densities of the whole sample, from a function that leaves out `faint` rows."""
    logs = logs_of(replace(sample, faint=None))
    if faint := sample.faint_part():
        part, log_unit = faint
        log_share = log_unit + math.log(part.total / sample.total)
        faint_logs = including_faint_rows(part, logs_of) + log_share
        logs = foreign.namespace(logs).logaddexp(logs, faint_logs)
    return logs


def derivatives(
    sample: Sample, H: np.ndarray, points: np.ndarray, orders: Sequence[Monomial]
) -> np.ndarray:
    """Derivatives, (m, len(orders)), each to a tolerance relative to its largest magnitude."""
    question, sources = ask(
        _for(sample, points), H, len(points), tuple(orders), local=False, log=False
    )
    lengths = np.linalg.norm(question.whiten, axis=0)
    units = foreign.beside(points, np.array([lengths[list(order)].prod() for order in orders]))
    return solve_to_own_peaks(question, sources, points, sample.settings.route) * units


def solve_to_own_peaks(
    question: Question, sources: Sources, points: np.ndarray, route: str
) -> np.ndarray:
    """As `solve`, with each answer's tolerance relative to its own largest magnitude."""
    rtol = question.tolerance
    if question.order == 0 or rtol == FINEST:
        return solve(question, sources, points, route)
    if route == "auto" and sources.n * len(points) <= SMALL:
        return solve(replace(question, tolerance=FINEST), sources, points, "direct")

    # Routes bound errors by the density's peak, and a derivative's peak may be far smaller.
    # So probes near the rows come along to measure both, and a poor first guess is redone.
    probes = probe(sources.backend, sources.rows, int(np.clip(len(points) // 16, 8, 256)))
    offsets = np.random.default_rng(0).normal(0, 0.7, probes.shape)
    probes = probes + np.linalg.solve(question.whiten, offsets.T).T
    guess = max(rtol * 0.1**question.order / 2, FINEST)
    question = replace(question, orders=(*question.orders, ()), tolerance=guess)
    xp = foreign.namespace(points)
    points = xp.concatenate([points, xp.asarray(probes)])
    values = solve(question, sources, points, route)
    peaks = foreign.to_host(xp.abs(values).max(axis=0))
    needed = max(rtol * (peaks[:-1].min() / peaks[-1] - guess), FINEST) if peaks[-1] else FINEST
    if needed < guess:
        values = solve(replace(question, tolerance=needed), sources, points, route)
    return values[: -len(probes), :-1]


def on_grid(sample: Sample, H: np.ndarray, axes: Sequence[np.ndarray]) -> np.ndarray:
    """The density at the nodes of a regular grid, to a tolerance relative to its peak."""
    shape, nodes = tuple(map(len, axes)), beside_rows(sample, grid_nodes(axes))
    question, sources = ask(sample, H, len(nodes), ((),), local=False, log=False)
    values = solve(question, sources, nodes, sample.settings.route, axes)
    return foreign.namespace(values).maximum(values, 0, out=values).reshape(shape)


def _for(sample: Sample, points: Array) -> Sample:
    return sample if foreign.namespace(points) is np else sample.with_settings(backend="cuda")


def ask(
    sample: Sample, H: np.ndarray, m: int, orders: tuple[Monomial, ...], local: bool, log: bool
) -> tuple[Question, Sources]:
    """The question for the estimate at m points, and the sample on the backend that suits it."""
    sources = sample.sources(sample.settings.backend_for(sample.n * m))
    whiten = gaussian.whitener(H)
    check_attainable(whiten, sample.settings.rtol)
    log_scale = gaussian.log_peak(whiten) - math.log(sources.total)
    tolerance = sample.settings.tolerance
    return Question(
        whiten, orders, tolerance, local, log, log_scale, sources.total, sources.n
    ), sources


def solve(
    question: Question,
    sources: Sources,
    points: np.ndarray,
    route: str,
    axes: Sequence[np.ndarray] | None = None,
) -> np.ndarray:
    """The answers at the points, (m, len(question.orders)), on the host or the GPU as they are."""
    backend = sources.backend
    if len(points) == 0:
        return foreign.namespace(points).empty((0, len(question.orders)))
    if isinstance(sources, Scattered):
        return solved_by_block(sources, solve, question, points, route, axes)
    is_on_host = foreign.namespace(points) is np
    # Distances may overflow and sums underflow; the routes expect both.
    with np.errstate(all="ignore"):
        targets = backend.to_device(points) if is_on_host else points
        values, unsure = _first_pass(question, sources, targets, route, axes, 1.0, 0)
        # A finer lattice serves most of those that the first one could not.
        for tightening in 1e-4, None:
            if len(unsure):
                rows = targets.take(unsure, axis=0)
                values[unsure], again = _first_pass(
                    question, sources, rows, "auto", None, tightening, 0
                )
                unsure = unsure[again]
        return backend.to_host(values) if is_on_host else values


def _first_pass(
    question: Question,
    sources: Sources,
    targets: Array,
    route: str,
    axes: Sequence[np.ndarray] | None,
    tightening: float | None,
    patches: int,
) -> tuple[Array, Array]:
    """Answers at the targets, and the indices of those that must be redone from the start."""
    backend, xp = sources.backend, sources.backend.xp
    nobody = xp.zeros(0, np.int64)
    if patches == MAX_PATCHES or abs(question.log_scale) > 600:
        tightening = None
    leftovers = patches > 0 or tightening != 1
    plan = plan_points(question, sources, targets, route, axes, tightening, leftovers)
    if plan.route == "scatter" and axes is not None:
        return gridded.sums_by_scatter(question, sources, axes, plan.row_cost, plan.dtype), nobody
    if plan.route != "grid" or plan.patch is None:
        if route == "auto" and plan.survey and (cheaper := restated(question, plan.survey)):
            question, sources, targets = cheaper
            plan = plan_points(question, sources, targets, "pruned", None, None, leftovers)
        # The sources that earlier patches hide have used a cut's share of the tolerance.
        left = question.tolerance * (1 - CUT_SHARE) if patches else question.tolerance
        values = tiled.sums_at(replace(question, tolerance=left), plan, sources, targets)
        if not (patches and question.local) or question.least:
            return values, nobody
        # Sources deep in earlier patches were left out, which only a tiny sum can tell.
        log_floor = math.log(question.floor) + question.log_scale
        floor = log_floor if question.log else math.exp(log_floor)
        return values, xp.flatnonzero(values[:, 0] < floor)

    patch = plan.patch
    surfaces = gridded.surfaces(question, patch, plan.error, sources)
    values = gridded.gathered(question, patch, surfaces, sources, targets)
    rest = xp.flatnonzero(xp.isnan(values[:, 0]))
    if not question.local:
        values[rest] = 0
    if plan.holds_all or plan.territory is None or not len(rest):
        return values, rest if question.local else nobody
    beyond = box_depths(backend, targets.take(rest, axis=0), patch.frame, plan.territory) < 0
    others, unsure = rest[xp.flatnonzero(beyond)], rest[xp.flatnonzero(~beyond)]
    exposed = xp.flatnonzero(
        box_depths(backend, sources.rows, patch.frame, plan.territory) < question.reach
    )
    if not len(exposed) or not len(others):
        return values, rest if question.local else unsure
    values[others], again = _first_pass(
        question,
        sources.take(exposed),
        targets.take(others, axis=0),
        "auto",
        None,
        tightening,
        patches + 1,
    )
    return values, xp.concatenate([unsure, others[again]])
