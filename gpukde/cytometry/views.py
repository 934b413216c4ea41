"""What a picture of some sibling gates shows, whether Matplotlib or the report draws it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np

from gpukde.cytometry.dimensions import Dimension
from gpukde.cytometry.gates import Gate

#: A frame shows the events in each gate, and all the events, between these quantiles.
_SHOWN = (0.001, 0.999)
#: The blank space at each side, as a share of the rest.
_MARGIN = 0.08
#: The kernel's width, as a share of the frame's, for so many events. It narrows as n^(-1/6).
_SMOOTHING = 0.02
_EVENTS_AT_THAT_SMOOTHING = 3000
#: Colours and curves follow the root of the density, so that rare populations show.
HEIGHT_LABEL = "square root of density"
_ELLIPSE_VERTICES = 64


@dataclass(frozen=True, eq=False)
class View:
    """Gates with one parent and the same dimensions, and some of that parent's events."""

    gates: list[Gate]
    dimensions: tuple[Dimension, ...]
    labels: tuple[str, ...]  # each dimension's name for people
    points: np.ndarray  # (m, d), on the scales
    inside: dict[str, np.ndarray]  # by the name of each gate that is shown: (m,) of bool

    @property
    def parent(self) -> str | None:
        return self.gates[0].parent

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for two files' views if they have the same gates."""
        shapes = [
            np.asarray(part).tobytes()
            for gate in self.gates
            for part in (gate.ellipsoid or [gate.box if gate.polygon is None else gate.polygon])
            if part is not None
        ]
        return (self.parent, self.dimensions, *self.inside, *shapes)


def by_gates(views_of_files: Iterable[list[View]]) -> list[dict[int, View]]:
    """Groups of views that have the same gates, each by its file's place."""
    groups: dict[object, dict[int, View]] = {}
    for file, views in enumerate(views_of_files):
        for view in views:
            groups.setdefault(view.key, {})[file] = view
    return list(groups.values())


def pooled(views: Iterable[View]) -> View:
    """The events of views that have the same key."""
    views = list(views)
    inside = {name: np.concatenate([v.inside[name] for v in views]) for name in views[0].inside}
    return replace(views[0], points=np.concatenate([view.points for view in views]), inside=inside)


class Frame:
    """The axes of one picture of a view: one or two of its dimensions, and the range of each."""

    def __init__(self, view: View, columns: Sequence[int]) -> None:
        self.columns = list(columns)
        self.labels = [view.labels[k] for k in columns]
        self.scales = [view.dimensions[k].scale for k in columns]
        self.gates = [gate for gate in view.gates if gate.dimensions]
        points = view.points[:, self.columns]
        groups = [points, *(points[inside] for inside in view.inside.values())]
        ends = [np.quantile(group, _SHOWN, axis=0) for group in groups if len(group)]
        ends = ends or [np.outer([0, 1], np.ones(len(columns)))]
        low = np.min(ends, axis=(0, 1)).astype(float)
        high = np.max(ends, axis=(0, 1)).astype(float)
        margin = _MARGIN * np.where(high > low, high - low, np.maximum(abs(low), 1))
        self.window = np.column_stack([low - margin, high + margin])  # (1 or 2, 2)

    @classmethod
    def all_of(cls, view: View) -> list["Frame"]:
        """One frame, or for a gate in more than two dimensions, one for each pair."""
        d = len(view.dimensions)
        return [cls(view, columns) for columns in combinations(range(d), min(d, 2))]

    def places(self, points: np.ndarray) -> np.ndarray:
        """Points in the frame's columns, as shares of the way across it."""
        return (points - self.window[:, 0]) / np.ptp(self.window, axis=1)

    def heights(self, view: View, side: int) -> np.ndarray:
        """The root of the density, up to 1, in so many cells along each axis.

        On two axes, a cell with no event is NaN.
        """
        from scipy.ndimage import gaussian_filter

        places = self.places(view.points[:, self.columns])
        places = places[((places >= 0) & (places < 1)).all(axis=1)]
        shape = (side,) * len(self.columns)
        cells = np.ravel_multi_index(tuple((places * side).astype(int).T), shape, mode="clip")
        counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape).astype(float)
        width = _SMOOTHING * side * (_EVENTS_AT_THAT_SMOOTHING / max(len(places), 1)) ** (1 / 6)
        if len(self.columns) == 1:
            width /= 2
        density = gaussian_filter(counts, width, mode="constant")
        density /= density.max() or 1
        roots = np.sqrt(density)
        return roots if len(self.columns) == 1 else np.where(counts > 0, roots, np.nan)

    def edges(self) -> np.ndarray:
        """The gates' edges within the frame, (k, 2 ends, 2), as shares of the way across it."""
        segments = np.reshape(
            [each for gate in self.gates for each in self._edges(gate)], (-1, 2, 2)
        )
        # Cut each at the frame's sides, as the far ends of some would defeat a renderer.
        start = segments[:, 0]
        step = segments[:, 1] - start
        with np.errstate(divide="ignore", invalid="ignore"):
            crossings = np.array([-start / step, (1 - start) / step])
        enters = np.fmin(*crossings).max(axis=1, initial=0)
        leaves = np.fmax(*crossings).min(axis=1, initial=1)
        is_seen = enters < leaves
        along = np.column_stack([enters, leaves])[is_seen, :, None]
        return start[is_seen, None] + along * step[is_seen, None]

    def centres(self, view: View) -> Iterator[tuple[str, np.ndarray]]:
        """Each gate that holds any events, and the place of one in their midst."""
        places = self.places(view.points[:, self.columns])
        for name, inside in view.inside.items():
            if len(members := places[inside]):
                distances = np.abs(members - np.median(members, axis=0)).sum(axis=1)
                yield name, members[distances.argmin()].clip(0, 1)

    def _edges(self, gate: Gate) -> list[np.ndarray]:
        if gate.box is not None:
            limits = self.places(gate.box[self.columns].T.clip(-1e300, 1e300)).clip(-1, 2)
            if len(self.columns) == 1:
                return [np.array([[x, 0], [x, 1]]) for x in limits[:, 0]]
            (left, bottom), (right, top) = limits
            ring = np.array([[left, bottom], [right, bottom], [right, top], [left, top]])
        elif gate.ellipsoid:
            mean, covariance, distance_square = gate.ellipsoid
            shadow = distance_square * np.asarray(covariance)[np.ix_(self.columns, self.columns)]
            variances, directions = np.linalg.eigh(shadow)
            angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTICES, endpoint=False)
            circle = np.column_stack([np.cos(angles), np.sin(angles)])
            radii = np.sqrt(np.abs(variances))
            ring = self.places(np.asarray(mean)[self.columns] + circle * radii @ directions.T)
        else:
            ring = self.places(np.asarray(gate.polygon))
        return one_way_edges(ring)


def one_way_edges(polygon: np.ndarray) -> list[np.ndarray]:
    """A polygon's edges, without the bridges to its holes, which run both ways."""
    edges = dict.fromkeys(pairwise(map(tuple, np.concatenate([polygon, polygon[:1]]))))
    return [np.array(edge) for edge in edges if edge[::-1] not in edges]
