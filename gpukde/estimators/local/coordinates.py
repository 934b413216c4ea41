"""The coordinates in which a local fit works: centred, scaled, and closed at any edge."""

from dataclasses import dataclass

import numpy as np

from gpukde.backends.base import Array
from gpukde.data.foreign import namespace

#: Beyond an edge, the mass that lies further out falls as this power of the distance. That is
#: slow enough for a stray row to keep a fair density, and fast enough for draws to have a variance.
_POWER = 3
#: The share of a strip that float64 can tell from its far side.
_LAST_SHARE = 1e-15
_LARGEST = float(np.finfo(np.float64).max)


@dataclass(frozen=True)
class Coordinates:
    """u = (x - origin) / scales, except that all beyond an edge is drawn into a thin strip.

    The next row may always lie a little beyond an edge that was found from the rows. An estimate
    that is bounded by the strips gives it a density, which falls away steeply and with no step.
    """

    origin: np.ndarray  # (d,)
    scales: np.ndarray  # (d,)
    edges: np.ndarray  # (2, d): in u, the lowest and the highest row, or infinite for no edge
    strips: np.ndarray  # (2, d): the width in u of the strip outside each edge, or 0

    @classmethod
    def without_edges(cls, origin: np.ndarray, scales: np.ndarray) -> "Coordinates":
        edges = np.outer([-1, 1], np.full(len(origin), np.inf))
        return cls(origin, scales, edges, np.zeros_like(edges))

    @classmethod
    def unchanged(cls, d: int) -> "Coordinates":
        return cls.without_edges(np.zeros(d), np.ones(d))

    @property
    def ends(self) -> np.ndarray:
        """The box, (2, d), that u stays in."""
        return self.edges + np.array([[-1], [1]]) * self.strips

    def inward(self, points: Array) -> Array:
        """u at these points, (m, d)."""
        return self.with_log_slopes(points)[0]

    def with_log_slopes(self, points: Array) -> tuple[Array, Array]:
        """u, (m, d), and the log of what turns a density in u into one in x, (m,)."""
        xp = namespace(points)
        u = xp.empty(points.shape)
        with np.errstate(over="ignore"):
            for k, (origin, scale) in enumerate(zip(self.origin, self.scales, strict=True)):
                u[:, k] = xp.clip(
                    (points[:, k] - float(origin)) / float(scale), -_LARGEST, _LARGEST
                )
        log_slopes = xp.full(len(points), -float(np.log(self.scales).sum()))
        for k, edge, strip in self._strips():
            beyond = xp.flatnonzero(u[:, k] > edge if strip > 0 else u[:, k] < edge)
            # This is log(1 + distance / length), in a form that cannot overflow.
            length = _POWER * abs(strip)
            logs = xp.log(xp.abs(u[:, k][beyond] - edge) + length) - float(np.log(length))
            u[:, k][beyond] = edge + strip * xp.clip(1 - xp.exp(-_POWER * logs), 0, 1)
            log_slopes[beyond] -= (_POWER + 1) * logs
        return u, log_slopes

    def outward(self, u: np.ndarray) -> np.ndarray:
        """The points, (m, d), that have these coordinates."""
        u = u.copy()
        for k, edge, strip in self._strips():
            depths = (u[:, k] - edge) / strip
            left = np.maximum(1 - depths[depths > 0], _LAST_SHARE)
            u[depths > 0, k] = edge + _POWER * strip * (left ** (-1 / _POWER) - 1)
        return self.origin + self.scales * u

    def _strips(self) -> list[tuple[int, float, float]]:
        """Each one's axis, its edge, and its width, which is negative at a low edge."""
        return [
            (k, float(self.edges[side, k]), (2 * side - 1) * float(self.strips[side, k]))
            for side, k in np.argwhere(self.strips).tolist()
        ]
