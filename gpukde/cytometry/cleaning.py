"""Where to put the gates that drop debris and doublets."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpukde.cytometry.scales import Scale
from gpukde.features.tree import gating_tree

#: Fewer events than this show neither debris nor doublets reliably.
_LEAST_EVENTS = 200
#: Cells of one kind differ in size by less than this interquartile range, over their median.
_WIDEST_CELLS = 0.4
#: Lymphocytes have over a third of the forward scatter of granulocytes. A peak that is smaller
#: still beside the next is debris, and so is one up to the second ratio if it is too wide.
_SMALLEST_CELLS = 0.36
_LARGEST_DEBRIS = 0.65
#: What lies above debris is at least this share of the events. Less may be beads or clumps.
_LEAST_CELLS = 0.05
#: Two cells have at least this many times the DNA signal of one.
_LEAST_DOUBLE = 1.6
#: Singlets' widths are found in up to so many bands of height, of equally many events.
_BANDS = 8
#: In each band they are the tightest group with this share of the events.
_CORE = 1 / 3
#: A normal sample's lower half has its median this many standard deviations under its mean.
_LOWER_QUARTILE = 0.6745
#: A doublet's pulse is wider than a singlet's by so many standard deviations, and by this factor.
_DEVIATIONS = 3.5
_LEAST_WIDER = 1.1
#: Granulocytes give the singlets a tail. It ends at a valley, at this share of their peak's
#: density, or at this factor.
_TAIL_DENSITY = 0.02
_LONGEST_TAIL = 1.5
#: That density is found at steps of this size in the log of the width, and smoothed over two.
_TAIL_STEP = 0.01
#: A measure whose singlets differ by more than this share cannot tell a doublet.
_MOST_SPREAD = 0.2
#: Nor can one with fewer distinct values than this.
_LEAST_LEVELS = 16
#: A polygon's open sides lie so many times as far out as any event.
_FAR = 1000


def debris_threshold(sizes: np.ndarray, scale: Scale) -> float | None:
    """The valley between debris and cells, if there is one. It and the sizes are on the scale."""
    valleys, peaks = _valleys_and_peaks(sizes, scale)
    threshold = None
    for valley, (peak, following) in zip(valleys, pairwise(peaks), strict=True):
        lower, median, upper = np.quantile(peak, [0.25, 0.5, 0.75])
        share_above = np.mean(sizes >= valley)
        if upper - lower > _WIDEST_CELLS * median:
            is_debris = median < _LARGEST_DEBRIS * np.median(following)
        else:  # A tight peak is cells if it has most of the events, however small they are.
            is_debris = median < _SMALLEST_CELLS * np.median(following) and share_above > 1 / 2
        # Bacteria may scatter so little that their sizes are noise about 0.
        are_sizes_real = np.quantile(following, 0.25) > 0
        if not (is_debris and are_sizes_real and share_above >= _LEAST_CELLS):
            break
        threshold = float(valley)
    return threshold


def double_dna_threshold(dna: np.ndarray, scale: Scale) -> float | None:
    """In mass cytometry, the valley between the largest peak and one with twice its DNA."""
    valleys, peaks = _valleys_and_peaks(dna, scale)
    largest = int(np.argmax([len(peak) for peak in peaks]))
    if largest == len(valleys):
        return None
    is_double = np.median(peaks[largest + 1]) > _LEAST_DOUBLE * np.median(peaks[largest]) > 0
    return float(valleys[largest]) if is_double else None


def _valleys_and_peaks(points: np.ndarray, scale: Scale) -> tuple[np.ndarray, list[np.ndarray]]:
    """The valleys on the scale, ascending, and the values between them in the original units."""
    points = np.sort(points)
    splits = gating_tree(points).splits if len(points) >= _LEAST_EVENTS else []
    valleys = np.sort(np.array([split.threshold for split in splits], float))
    return valleys, np.split(scale.inverse(points), np.searchsorted(points, valleys))


class _Widest(NamedTuple):
    """The widest pulse that a singlet has, at each of some heights."""

    heights: np.ndarray
    widths: np.ndarray
    spread: float  # the standard deviation of the log of singlets' widths


def singlet_polygon(areas: np.ndarray, shapes: np.ndarray, ceiling: float) -> np.ndarray | None:
    """The singlets, in the plane of the pulse's area and its height or width; None if unclear.

    Two cells in a row make a pulse about as high as one does, but wider. Some files have the names
    of height and width swapped, so `shapes` is taken as whichever makes the widths more alike.
    A height at the `ceiling` says nothing of the width, so such events are kept.
    """
    is_usable = (areas > 0) & (shapes > 0)
    if is_usable.sum() < max(_LEAST_EVENTS, len(areas) / 2):
        return None
    areas = areas[is_usable]
    shapes = shapes[is_usable]
    if min(len(np.unique(areas)), len(np.unique(shapes))) < _LEAST_LEVELS:
        return None
    if_heights = _widest_singlets(shapes, areas / shapes)
    if_widths = _widest_singlets(areas / shapes, shapes)
    heights, widths, spread = min(if_heights, if_widths, key=lambda widest: widest.spread)
    if spread > _MOST_SPREAD:
        return None
    border = np.maximum.accumulate(heights * widths)
    far = _FAR * max(areas.max(), shapes.max())
    if if_widths.spread < if_heights.spread:
        ends = [(far, widths[-1]), (far, -far), (-far, -far), (-far, widths[0])]
        return np.vstack([np.column_stack([border, widths]), ends])
    top = min(ceiling, _FAR * shapes.max())
    beyond = max(far, 2 * top * widths[-1])
    ends = [(top * widths[-1], top), (beyond, top), (beyond, 2 * far), (-far, 2 * far)]
    return np.vstack([np.column_stack([border, heights]), ends, [(-far, 0), (0, 0)]])


def _widest_singlets(heights: np.ndarray, widths: np.ndarray) -> _Widest:
    bands = np.array_split(np.argsort(heights), min(_BANDS, len(heights) // _LEAST_EVENTS))
    limits, spreads = np.transpose([_limit_of(np.sort(np.log(widths[band]))) for band in bands])
    middles = np.array([heights[band[len(band) // 2]] for band in bands])
    return _Widest(middles, np.exp(limits), float(np.median(spreads)))


def _limit_of(logs: np.ndarray) -> tuple[float, float]:
    """From sorted logs of widths: the largest that a singlet has, and singlets' spread."""
    from scipy.ndimage import gaussian_filter1d

    core = int(_CORE * len(logs))
    middle = np.argmin(logs[core:] - logs[:-core]) + core // 2
    centre = logs[middle]
    # Doublets lie above the centre, so the spread is measured below it.
    spread = (centre - logs[middle // 2]) / _LOWER_QUARTILE
    least = centre + max(_DEVIATIONS * spread, np.log(_LEAST_WIDER))

    edges = centre + np.arange(-1, 1, _TAIL_STEP)
    density = gaussian_filter1d(np.diff(np.searchsorted(logs, edges)).astype(float), 2)
    is_falling = np.diff(density, append=np.inf) < 0
    places = edges[:-1]
    in_tail = is_falling & (density > _TAIL_DENSITY * density.max())
    in_tail &= places < centre + np.log(_LONGEST_TAIL)
    ends = places[(places >= least) & ~in_tail]
    return (ends[0] if len(ends) else least), spread
