"""Draws from an estimate, and integrals by quasi-random draws where nothing more exact serves."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from gpukde import kernels
from gpukde.data import bounds
from gpukde.data.picking import drawn_rows, gathered
from gpukde.data.sample import FAINT, Sample
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators.sections import Section
from gpukde.estimators.smoother import Smoother
from gpukde.kernels.forms import Spherical
from gpukde.runtime.progress import Progress

#: Draws made at once.
_BATCH = 1 << 16
#: With this many even draws, a mass is within 1e-3 even if they are no better than random ones.
_MOST_DRAWS = 1 << 22
#: Rejection looks at this many draws at least, to find how far the estimate exceeds its cover.
_LEAST_TRIES = 1 << 15
#: A cloud's error is taken as this many standard errors of its batches' mean.
_STANDARD_ERRORS = 2
#: Fewer batches than this say too little about their spread.
_LEAST_BATCHES = 6
#: The batches are compared in the boxes below this many rows.
_PROBES = 8
#: Rows are drawn less often by this power of the density at them. At 1, draws would be even.
_TILT = 0.75
#: That density is needed only roughly.
_TILT_ACCURACY = Accuracy(rtol=0.1)
#: Above this many dimensions, rows are too sparse for that to help.
_MOST_TILTED = 3
#: Rejection asks for this many times the draws that it expects to need, to finish in one round.
_SPARE = 1.1
#: Rows are put in order by blocks that are this many bandwidths wide.
_BLOCK = 4
#: Or by strips across so many columns. Each is so many bandwidths wide, which no unit of rounding
#: is likely to divide, and their number must fit in an integer.
_MOST_STRIPED = 2
_STRIP = math.pi / 2
_MOST_STRIPS = 2.0**62
#: Half the spacing of Sobol's numbers, which keeps them off 0.
_HALF_STEP = 2.0**-31
#: Each draw takes the row this far into its share of the weight. Even weights never tie with it.
_PHASE = 0.618
#: No cloud is better than the share of one draw.
LEAST_ERROR = 1 / _MOST_DRAWS

#: Points, (m, d), and the mass that each stands for, (m,).
Weighted = tuple[np.ndarray, np.ndarray]


def from_kernels(smoother: Smoother, n: int, random: np.random.Generator) -> np.ndarray:
    """From an estimate that is never negative: a row, plus a draw from its kernel."""
    sample = smoother.sample
    rows = drawn_rows(sample, n, random)
    if smoother.is_gaussian:
        noise = random.standard_normal((n, sample.d))
    else:
        noise = smoother.form.draw(random.random((n, smoother.form.uniforms)))
    return _placed(smoother, rows, noise)


def by_rejection(section: Section, n: int, random: np.random.Generator) -> np.ndarray:
    """From the positive part of any estimate.

    Each draw from a wider estimate is kept with a chance in proportion to the ratio of the two
    densities. The highest ratio among all the draws stands for the chance 1. What lies above that
    is too rare for so many draws to show.
    """
    cover = _cover(section, section.rows)
    points = np.zeros((0, len(cover.H)))
    scores = np.zeros(0)  # A draw is kept while its score is above the highest ratio.
    highest = 0.0
    tried = 0
    more = max(_LEAST_TRIES, min(2 * n, _MOST_DRAWS))
    while len(points) < n:
        tries = from_kernels(cover, more, random)
        ratios = _ratios(section, cover, tries)
        highest = max(highest, ratios.max())
        points = np.concatenate([points, tries])
        scores = np.concatenate([scores, ratios / (1 - random.random(more))])
        is_kept = scores > highest
        points = points[is_kept]
        scores = scores[is_kept]
        tried += more
        needed = _SPARE * (n - len(points)) * tried / max(len(points), 1)
        more = int(np.clip(needed, _LEAST_TRIES, _MOST_DRAWS))
    return points[:n]


def shares_in_boxes(smoother: Smoother, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """With no boundary kernels, the masses of boxes, each (m, d), as their shares of the draws."""
    first, last = bounds.limits(smoother.box)
    if (low == first).all() and (high == last).all():
        return np.full(len(low), smoother.mass)

    def batches() -> Iterator[Weighted]:
        """They are too many to keep. Where the kernel is negative, a draw counts against a box."""
        for points, uniform in even_draws(smoother):
            if isinstance(smoother.form, Spherical) and not smoother.is_positive:
                yield points, smoother.form.signs(uniform)
            else:
                yield points, np.ones(len(points))

    found = _in_boxes(batches(), np.vstack([low, first]), np.vstack([high, last]))
    return smoother.mass * found[:-1] / found[-1]


class Cloud:
    """Masses of an estimate or, with `negative`, of max(-estimate, 0), by importance sampling."""

    def __init__(self, section: Section, tolerance: float, negative: bool) -> None:
        rows = gathered(section.rows)
        if negative and rows.d <= _MOST_TILTED:
            # Where rows are dense, their kernels' negative parts are seldom left over.
            crowding = KernelSums(rows, section.H, _TILT_ACCURACY).at_rows(log=True)
            tilted = rows.shares * np.exp(_TILT * (crowding.min() - crowding))
            rows = rows.with_weights(np.maximum(tilted / tilted.max(), FAINT))
        cover = _cover(section, rows)
        self.batches: list[Weighted] = []
        # How the batches differ below a few rows, and over everything, shows the error.
        high = np.vstack([section.rows.thinned(_PROBES).rows, np.full(rows.d, np.inf)])
        low = np.full(high.shape, -np.inf)
        found = []
        #: The estimated error of any box's mass.
        self.error = math.inf
        for points, _ in even_draws(cover):
            ratios = _ratios(section, cover, points)
            ratios = np.maximum(-ratios, 0) if negative else ratios
            self.batches.append((points[ratios != 0], ratios[ratios != 0] / len(points)))
            found.append(_in_boxes(self.batches[-1:], low, high))
            if len(found) >= _LEAST_BATCHES:
                spread = np.std(found, axis=0, ddof=1).max()
                self.error = _STANDARD_ERRORS * spread / math.sqrt(len(found))
            if self.error < tolerance:
                break

    def masses(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """For boxes, from their corners, each (m, d)."""
        return _in_boxes(self.batches, low, high) / len(self.batches)


def _cover(section: Section, rows: Sample) -> Smoother:
    """An estimate from these rows that is never negative, and that reaches wherever this does."""
    # A wider kernel covers the tails better, but in many dimensions it misses the middle.
    H = section.H * (1 + 3 / (rows.d + 1))
    low, high = bounds.limits(section.box)
    narrowing = np.minimum(1, (high - low) / np.sqrt(H.diagonal()))
    H = H * narrowing * narrowing[:, None]
    box = bounds.as_mirrors(section.box)
    kernel = kernels.get("double-exponential" if section.smoother.kernel.base.decay else "gaussian")
    return Smoother(rows, H, kernel, section.smoother.is_product, box)


def _ratios(section: Section, cover: Smoother, points: np.ndarray) -> np.ndarray:
    values = section.density(points, log=False)
    covering = cover.density(points, log=False)
    return np.divide(values, covering, out=np.zeros(len(points)), where=covering > 0)


def even_draws(smoother: Smoother) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of draws that are the same every time, and the uniform numbers of their noise."""
    from scipy.special import ndtri
    from scipy.stats.qmc import Sobol

    sample = gathered(smoother.sample)
    form = smoother.form
    # In this order, rows that are near each other take neighbouring shares of the sequence.
    blocks = (sample.rows - sample.centre) // (_BLOCK * np.sqrt(smoother.H.diagonal()))
    order = np.lexsort(blocks.T)
    shares = np.cumsum(sample.shares[order])
    sequence = Sobol(1 + form.uniforms, seed=0)
    with Progress("draws", _MOST_DRAWS) as progress:
        for _ in range(_MOST_DRAWS // _BATCH):
            uniform = sequence.random(_BATCH) + _HALF_STEP
            chosen = order[np.searchsorted(shares, uniform[:, 0] * shares[-1])]
            noise = ndtri(uniform[:, 1:]) if smoother.is_gaussian else form.draw(uniform[:, 1:])
            yield _placed(smoother, sample.rows.take(chosen, axis=0), noise), uniform[:, 1:]
            progress.advance(_BATCH)


def even_rows(sample: Sample, H: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows taken evenly by weight, and even uniform numbers for their noise: each (count, d)."""
    # Steps by the inverse powers of the root of x^(d + 1) = 1 + x fill the unit cube evenly.
    root = 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (sample.d + 1))
    steps = root ** -np.arange(1.0, sample.d + 1)
    uniform = (0.5 + steps[:, None] * np.arange(1.0, count + 1)).T
    uniform -= np.floor(uniform)
    # Sorted along one direction, the rows give the same draws however they were ordered.
    direction = steps[None] / np.sqrt(H.diagonal())
    lowest = sample.limits[0]
    along = sample.local.moved(lambda rows: np.einsum("nk,jk->nj", rows - lowest, direction))
    order = np.argsort(along.rows[:, 0])
    # Taken strip by strip, they are even in other directions too.
    for k in range(min(sample.d - 1, _MOST_STRIPED)):
        widths = (sample.rows[:, k] - lowest[k]) / (_STRIP * math.sqrt(H[k, k]))
        # Sixteen bits sort fastest, and it does little harm if far strips share a number.
        strips = np.minimum(widths, _MOST_STRIPS).astype(np.int64).astype(np.uint16)
        order = order[np.argsort(strips[order], kind="stable")]
    shares = (np.arange(count) + _PHASE) / count
    if sample.weights is None:
        places = (shares * sample.n).astype(np.intp)
    else:
        mass = np.cumsum(sample.weights[order])
        places = np.searchsorted(mass, shares * mass[-1])
    return sample.rows.take(order[places], axis=0), uniform


def _placed(smoother: Smoother, rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The rows plus noise in the standard form, folded into the bounds."""
    points = noise @ np.linalg.inv(smoother.whiten).T
    points += rows
    for axis, x in zip(smoother.box, points.T, strict=True):
        if axis.is_bounded:
            x[:] = axis.folded(x)
    return points


def _in_boxes(batches: Iterable[Weighted], low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The total mass of the points in each box."""
    result = np.zeros(len(low))
    for points, masses in batches:
        columns = np.ascontiguousarray(points.T)
        for i in range(len(low)):
            inside = np.ones(len(points), bool)
            for x, first, last in zip(columns, low[i], high[i], strict=True):
                if first > -np.inf:
                    inside &= x >= first
                if last < np.inf:
                    inside &= x <= last
            result[i] += masses @ inside
    return result
