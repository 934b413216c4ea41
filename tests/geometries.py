"""Whole geometries drawn from a seed, and the contract checked on them against `precise`.

`test_geometries.py` checks a few seeds. To try others for 20 minutes, and then one again:

    python -m tests.geometries --first 1000 --minutes 20
    python -m tests.geometries --first 1234 --count 1
"""

import argparse
import itertools
import time
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy.special import ndtr

import gpukde
from gpukde.backends import cuda_backend
from gpukde.engine import KernelSums
from gpukde.engine.derived import hermite
from gpukde.engine.routes import bands, cell_means, far_targets, line_lattice, running_totals, tiles
from tests import oracle, precise

BACKENDS = ("numba", "cuda", "numpy")
RTOLS = (1e-2, 1e-3, 1e-5, 1e-5, 1e-5, 1e-7, 1e-10)
#: The oracle is slow, so it checks this many targets: half at random, and half the most suspect.
CHECKED = 60
#: Those with no jump, at which rounding would decide whether a row counts.
COMPACT_KERNELS = (*["epanechnikov"] * 3, "biweight", "triweight", "polynomial4", "triangle")


@dataclass
class Geometry:
    X: np.ndarray
    H: np.ndarray
    weights: np.ndarray | None
    traits: list[str]
    settings: dict = field(default_factory=dict)

    def __str__(self):
        return f"{self.X.shape}, {', '.join(self.traits)}, {self.settings}"

    @property
    def rtol(self):
        return self.settings["rtol"]

    def fit(self, estimator=gpukde.KDE, **changes):
        return estimator(self.H, **self.settings | changes).fit(self.X, sample_weight=self.weights)

    def rounding(self, logs):
        """What float64 may add to the error of these logarithms, by docs/accuracy.md."""
        return 1e-14 * np.abs(logs) * precise.thinness(self.H)


def draw_layout(r, n, d, traits):
    """Rows, in bandwidths."""
    body = r.choice(["normal", "normal", "cauchy", "lognormal", "uniform", "streak", "rounded"])
    traits.append(str(body))
    Y = r.uniform(-2, 2, (n, d)) if body == "uniform" else r.normal(size=(n, d))
    if body == "cauchy":
        Y /= np.abs(r.normal(size=(n, 1))) ** r.choice([1, 2])
    elif body == "lognormal":
        Y = np.exp(Y * r.uniform(1, 4))
    elif body == "streak":
        Y = Y[:, :1] * r.normal(size=d) + Y * 10 ** r.uniform(-4, -1)
    elif body == "rounded":
        Y = np.round(Y * r.choice([1, 3]))
    Y *= 10 ** r.uniform(-1, 1.5)
    for _ in range(r.choice([0, 1, 1, 2, 5])):
        distance = 10 ** r.uniform(0, 12)
        moved = r.random(n) < r.choice([2 / n, 0.03, 0.1, 0.4])
        if r.random() < 0.4:
            Y[moved, r.integers(d)] = distance
            traits.append(f"sentinel at {distance:.0e}")
        else:
            Y[moved] += distance * r.normal(size=d)
            traits.append(f"cluster at {distance:.0e}")
    return Y


def draw_root(r, d, traits):
    """A lower-triangular root of a bandwidth matrix."""
    form = r.choice(["diagonal", "diagonal", "full", "thin"]) if d > 1 else "diagonal"
    root = np.eye(d)
    if form != "diagonal":
        root += np.tril(r.normal(0, 0.6, (d, d)), -1)
    if form == "thin":
        k = r.integers(1, d)
        root[k, :k] /= np.linalg.norm(root[k, :k])
        root[k, k] = 10 ** r.uniform(-6, -2)
        root[k + 1 :, k] = 0
        form = f"thin by {root[k, k]:.0e}"
    traits.append(str(form))
    return root * 10 ** r.uniform(-6, 6, (d, 1))


def draw_weights(r, n, traits):
    decades = r.choice([0, 0, 0, 1, 12, 250, 600])
    if not decades:
        return None
    traits.append(f"weights over {decades} decades")
    spread = r.choice([0, 1], n) if r.random() < 0.3 else r.random(n)
    return 10 ** (decades * (spread - 0.5))


def draw(r, n, d):
    traits = []
    Y = draw_layout(r, n, d, traits)
    root = draw_root(r, d, traits)
    X = Y @ root.T
    if r.random() < 0.3:
        offset = 10 ** r.uniform(3, 15)
        X += offset * root.diagonal()
        traits.append(f"offset by {offset:.0e}")
    if r.random() < 0.3:
        X = X[np.argsort(X[:, 0])]
    H = root @ root.T
    return Geometry(X, (H + H.T) / 2, draw_weights(r, n, traits), traits)


def draw_points(r, geometry, farthest=1e3):
    """Points from a tenth of a bandwidth to `farthest` away from rows."""
    X, m = geometry.X, r.choice([3, 100, 600])
    steps = r.normal(size=(m, X.shape[1])) @ np.linalg.cholesky(geometry.H).T
    most = r.choice([1, 10, farthest])
    return X[r.integers(len(X), size=m)] + steps * most ** r.uniform(-1, 1, (m, 1))


def draw_few_targets(r, geometry):
    """Rows or other points, for kernels whose far tails take dozens of passes to find."""
    P = geometry.X if r.random() < 0.5 else draw_points(r, geometry)
    return P[: 20 if geometry.settings["backend"] == "cuda" else 700]  # The harness is slow.


def draw_window(r, geometry):
    """The whole sample's range, or some bandwidths about one row."""
    X, h = geometry.X, np.sqrt(geometry.H.diagonal())
    if r.random() < 0.3:
        return np.c_[X.min(axis=0) - h, X.max(axis=0) + h]
    row = X[r.integers(len(X))]
    half = h * 10 ** r.uniform(0, 1.5) + 100 * np.spacing(np.abs(row))
    return np.c_[row - half, row + half]


def suspects(r, found, second_opinion):
    """Indices to check: where two results differ most, and others at random."""
    with np.errstate(invalid="ignore"):
        gaps = np.abs(found - second_opinion) / (1e4 + np.abs(second_opinion))
    return np.r_[np.argsort(gaps)[-CHECKED // 2 :], r.integers(len(found), size=CHECKED // 2)]


def peak_of(g):
    """A lower bound on the density's peak."""
    heaviest = np.arange(20) if g.weights is None else np.argsort(g.weights)[-20:]
    rows = np.r_[g.X[heaviest], g.X[:: len(g.X) // 30]]
    return np.exp(precise.logpdf(g.X, g.H, rows, g.weights).max())


def check_logs(r, g, P):
    """Each check returns its largest error, as a share of what the contract allows."""
    found = g.fit().logpdf(P)
    some = suspects(r, found, g.fit(backend="numba", algorithm="direct", rtol=0).logpdf(P))
    exact = precise.logpdf(g.X, g.H, P[some], g.weights)
    return np.abs(found[some] - exact) / (g.rtol + g.rounding(exact))


def own_rows(r, g):
    return check_logs(r, g, g.X)


def other_points(r, g):
    return check_logs(r, g, draw_points(r, g))


def left_out(r, g):
    within_float64(g)
    found = g.fit().leave_one_out()
    some = suspects(r, found, g.fit(backend="numba", algorithm="direct", rtol=0).leave_one_out())
    exact = precise.left_out(g.X, g.H, some, g.weights)
    return np.abs(found[some] - exact) / (g.rtol + g.rounding(exact))


def grid(r, g):
    d = g.X.shape[1]
    size, window = {1: 300, 2: 20, 3: 8}.get(d, 3), draw_window(r, g)
    route = "scatter" if d <= 3 and r.random() < 0.3 else g.settings["algorithm"]
    try:
        found = g.fit(algorithm=route).grid(size, window)
    except ValueError as error:  # It declines nodes that rounding has moved.
        assert route == "scatter" and "serves only" in str(error)
        found = g.fit().grid(size, window)
    nodes, values = oracle.nodes(found.axes), found.values.ravel()
    some = suspects(r, values, g.fit(backend="numba", algorithm="direct", rtol=0).pdf(nodes))
    exact = np.exp(precise.logpdf(g.X, g.H, nodes[some], g.weights))
    return np.abs(values[some] - exact) / (g.rtol * max(peak_of(g), values.max()))


def derivatives(r, g):
    d = g.X.shape[1]
    P = draw_points(r, g, farthest=30)
    if r.random() < 0.5:
        axes = [r.integers(d)]
        found = g.fit().gradient(P)[:, axes[0]]
    else:
        axes = list(r.integers(d, size=2))
        found = g.fit().hessian(P)[:, axes[0], axes[1]]
    some = np.r_[np.abs(found).argmax(), r.integers(len(P), size=CHECKED)]
    # The derivative is largest near the heaviest rows, wherever the points are.
    order = r.permutation(len(g.X)) if g.weights is None else np.argsort(-g.weights)
    steps = r.normal(0, 0.7, (80, d)) @ np.linalg.cholesky(g.H).T
    probes = g.X[np.r_[order[:1].repeat(20), order[:30], r.integers(len(g.X), size=30)]] + steps
    exact = precise.derivative(g.X, g.H, np.r_[P[some], probes], axes, g.weights)
    # Where rounding has left only points on the rows, the peak lies between numbers.
    peak = max(np.abs(exact).max(), 0.1 * precise.lone_derivative(g.X, g.H, axes, g.weights))
    return np.abs(found[some] - exact[: len(some)]) / (g.rtol * peak)


def field_of_derivatives(r, g):
    """What modes and significance use: derivatives within the tolerance of the local density."""
    within_float64(g)
    P = g.X[:700] if r.random() < 0.5 else draw_points(r, g, farthest=10)
    is_repeated = bool(r.random() < 0.5)
    found = KernelSums(g.fit().estimate_.centres, g.H, reused=is_repeated).expansion_at(P, 2)
    some = r.integers(len(P), size=CHECKED)
    logs, slope, bend = precise.shape(g.X, g.H, P[some], g.weights)
    errors = np.c_[found.log[some] - logs, found.slope[some] - slope, found.bend[some, 0] - bend]
    # The error in the density is one in the ratios too.
    size = 1 + np.abs(np.c_[0 * logs, slope, bend])
    return np.abs(errors) / (size * (g.rtol + 10 * g.rounding(logs))[:, None])


def within_float64(g):
    """Only rows within 300 decades of the heaviest have a scale or a part in a feature."""
    if g.weights is not None:
        g.weights = np.maximum(g.weights, 1e-280 * g.weights.max())


def criterion(r, g):
    g.X = g.X[:400]
    g.weights = None if g.weights is None else 10 ** r.uniform(-3, 0, len(g.X))
    method = str(r.choice(["ucv", "bcv", "likelihood"]))
    g.traits.append(method)
    (found,) = gpukde.criterion(g.X, method, [g.H], sample_weight=g.weights, **g.settings)
    if method == "likelihood":
        exact = precise.likelihood(g.X, g.H, g.weights)
        return np.abs(found - exact) / (g.rtol + g.rounding(exact))
    terms = precise.criterion_terms(g.X, method, g.H, g.weights)
    return np.abs(found - terms.sum()) / (g.rtol * np.abs(terms).max())


def other_kernel(r, g):
    name = str(r.choice(["epanechnikov", "triweight", "double-exponential", "gaussian4"]))
    g.traits.append(name)
    P = draw_few_targets(r, g)
    kde = g.fit(kernel=name)
    some = r.integers(len(P), size=CHECKED)
    terms, peaks = precise.kernel_terms(name, g.X, g.H, P[some], g.weights)
    if name == "double-exponential":
        exact = precise.log_double_exponential(g.X, g.H, P[some], g.weights)
        return np.abs(kde.logpdf(P)[some] - exact) / (g.rtol + g.rounding(exact))
    if name == "gaussian4":
        allowed = g.rtol * max(peak_of(g), np.abs(terms).sum(axis=1).max())
    else:
        nearby = peaks.sum(axis=1) * precise.thinness(g.H)
        allowed = g.rtol * terms.sum(axis=1) + 1e-12 * nearby + 1e-300
    return np.abs(kde.pdf(P)[some] - terms.sum(axis=1)) / allowed


def compact_kernel(r, g):
    """At enough targets for moments of nodes and means of cells, and on a line for a lattice."""
    name = str(r.choice(COMPACT_KERNELS))
    is_diagonal = np.count_nonzero(g.H) == len(g.H)
    product = bool(is_diagonal and r.random() < 0.3)
    g.traits.append(f"{name}, product" if product else name)
    g.H = g.H * r.choice([1, 100, 10_000])  # A wide kernel has whole nodes inside, and full cells.
    P = g.X if r.random() < 0.5 else draw_points(r, g, farthest=3)
    route = "grid" if len(g.H) == 1 else "pruned"
    found = g.fit(kernel=name, product=product, algorithm=route).pdf(P)
    direct = g.fit(kernel=name, product=product, backend="numba", algorithm="direct", rtol=0).pdf(P)
    ratios = found / np.where(direct == 0, 1, direct)
    some = np.r_[np.argsort(np.abs(found))[: CHECKED // 2], suspects(r, ratios, direct != 0)]
    terms, peaks = precise.kernel_terms(name, g.X, g.H, P[some], g.weights, product)
    nearby = peaks.sum(axis=1) * precise.thinness(g.H)
    allowed = g.rtol * np.abs(terms).sum(axis=1) + 1e-12 * nearby + 1e-300
    return np.abs(found[some] - terms.sum(axis=1)) / allowed


def compact_grid(r, g):
    """About one row, with enough nodes to a kernel for float32 and for the moments of cells."""
    name = str(r.choice(["epanechnikov", "triangle", "triangle"]))
    g.traits.append(name)
    d = len(g.H)
    row = g.X[r.integers(len(g.X))]
    half = np.sqrt(g.H.diagonal()) * r.uniform(2, 6) + 100 * np.spacing(np.abs(row))
    size = {1: 300, 2: 24, 3: 12}.get(d, 3)
    found = g.fit(kernel=name, algorithm="scatter").grid(size, np.c_[row - half, row + half])
    nodes, values = oracle.nodes(found.axes), found.values.ravel()
    some = np.r_[values.argmax(), r.integers(len(nodes), size=CHECKED)]
    heaviest = g.X[:1] if g.weights is None else g.X[[g.weights.argmax()]]
    terms, peaks = precise.kernel_terms(name, g.X, g.H, np.r_[nodes[some], heaviest], g.weights)
    exact = terms.sum(axis=1)
    allowed = g.rtol * exact.max() + 1e-12 * peaks.sum(axis=1) * precise.thinness(g.H)
    return np.abs(values[some] - exact[:-1]) / allowed[:-1]


def cdf(r, g):
    """With a diagonal H, for which the oracle is a product."""
    g.H = np.diag(g.H.diagonal())
    P = g.X if r.random() < 0.5 else draw_points(r, g, farthest=10)
    found = g.fit(algorithm="grid" if len(g.H) <= 3 else "auto").cdf(P)
    some = np.r_[P.argmin(axis=0), P.argmax(axis=0), r.integers(len(P), size=CHECKED)]
    below = ndtr(precise.differences(g.X, g.H, P[some]).astype(float)).prod(axis=0)
    return np.abs(found[some] - below @ np.exp(precise.log_shares(g.X, g.weights))) / g.rtol


def adaptive(r, g):
    P = draw_few_targets(r, g)
    some = r.integers(len(P), size=CHECKED)
    if r.random() < 0.5:
        within_float64(g)
        kde = g.fit(gpukde.AdaptiveKDE)
        found = kde.logpdf(P)
        exact = precise.logpdf(g.X, g.H, P[some], g.weights, kde.scales_)
    else:
        g.traits.append("a scale for each point")
        scales = 2 ** r.uniform(-2, 1, len(P))
        found = KernelSums(g.fit().estimate_.centres, g.H).logs_with_point_scales(P, scales)
        exact = precise.logpdf(g.X, g.H, P[some], g.weights, scales[some, None])
    return np.abs(found[some] - exact) / (g.rtol + g.rounding(exact))


CHECKS = (
    *[own_rows, other_points] * 2,
    *[left_out, other_points],
    *[grid, derivatives, field_of_derivatives, criterion, other_kernel, adaptive, adaptive],
    *[compact_kernel, compact_kernel, cdf, compact_grid],
)


def take_shortcuts(patch):
    """Make small jobs take the ways that wait for large ones."""
    for module in far_targets, bands, hermite:
        patch.setattr(module, "LEAST_PAIRS", 0)
    patch.setattr(tiles, "SHARED_WORK", 0)
    patch.setattr(running_totals, "PAIRS_EACH", 0)
    patch.setattr(line_lattice, "SORTINGS_LEFT", 400)
    patch.setattr(cell_means, "LEAST_ROWS", 0)
    patch.setattr(cell_means.CellMeans, "_share_of_exact_time", lambda *_: 0.5)


def check(seed, backend, dimensions, route=None, task=None):
    """Draw one case and assert the contract. Returns the check's name and its error's share."""
    r = np.random.default_rng([seed, BACKENDS.index(backend)])
    task = task or CHECKS[seed % len(CHECKS)]
    d = int(r.choice(dimensions))
    sizes = [40, 700, 1500, 6000] if backend == "numba" else [40, 600, 1100]
    g = draw(r, r.choice(sizes), d)
    # A thin matrix cannot meet the finest tolerances, and is refused.
    rtol = float(max(r.choice(RTOLS), 1e-13 * precise.thinness(g.H)))
    routes = ["auto", "direct", "pruned", "pruned"] + ["grid", "grid"] * (d <= 3 and rtol > 1e-9)
    if d > 3 and task in (own_rows, other_points, left_out) and rtol > 1e-10:
        routes = [route] if route else [*routes, "matmul", "matmul"]
    g.settings = {"backend": backend, "algorithm": str(r.choice(routes)), "rtol": rtol}
    with pytest.MonkeyPatch.context() as patch:
        if r.random() < 0.5:
            g.traits.append("shortcuts")
            take_shortcuts(patch)
        try:
            share = float(np.max(task(r, g)))
            assert share <= 1, f"the error is {share:.3g} times what is allowed"
        except Exception as error:
            error.add_note(f"seed {seed}: {task.__name__}, {g}")
            raise
    return task.__name__, share


def main():
    from tests.conftest import HAS_GPU, STAND_IN

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--count", type=int, help="the most seeds to try")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--dimensions", type=int, nargs="+", default=range(1, 7))
    named = {task.__name__: task for task in CHECKS}
    parser.add_argument("--check", choices=named, help="only this kind of check")
    arguments = parser.parse_args()
    if not HAS_GPU:
        cuda_backend.load_cupy = lambda: STAND_IN
    warnings.simplefilter("error", RuntimeWarning)
    deadline = time.monotonic() + 60 * arguments.minutes
    passed, worst, failures = Counter(), Counter(), 0
    for seed in itertools.islice(itertools.count(arguments.first), arguments.count):
        if time.monotonic() > deadline:
            break
        try:
            backend = BACKENDS[seed % len(BACKENDS)]
            task = named.get(arguments.check)
            name, share = check(seed, backend, arguments.dimensions, task=task)
        except Exception as error:
            failures += 1
            print(*traceback.format_exception(error, limit=-1), sep="", flush=True)
        else:
            passed[name] += 1
            worst[name] = max(worst[name], share)
    for name, count in passed.items():
        print(f"{name}: {count} passed, using at most {worst[name]:.2f} of the allowed error")
    print(f"{passed.total() + failures} cases, {failures} failed")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
