"""One gate: a region of one or more channels, or a combination of other gates."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gpukde.cytometry.dimensions import Dimension
from gpukde.features.tree.polygons import in_polygon


class Ellipsoid(NamedTuple):
    """The points whose squared Mahalanobis distance from the mean is at most `distance_square`.

    Attributes
    ----------
    mean : ndarray of shape (d,)
    covariance : ndarray of shape (d, d)
    distance_square : float
    """

    mean: np.ndarray
    covariance: np.ndarray
    distance_square: float = 1.0


class Boolean(NamedTuple):
    """A combination of gates, each of which is taken with its own ancestors.

    Attributes
    ----------
    operator : {"and", "or", "not"}
    operands : tuple of str
        The gates' names: one for "not", and otherwise two or more.
    complemented : tuple of str
        Those of the operands that stand for the events outside them.
    """

    operator: Literal["and", "or", "not"]
    operands: tuple[str, ...]
    complemented: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Gate:
    """A polygon, box or ellipsoid on its dimensions' scales, or a Boolean gate, within `parent`.

    Attributes
    ----------
    name : str
    parent : str or None
    dimensions : tuple of d Dimension
        A Boolean gate has none.
    polygon : ndarray of shape (vertices, 2), or None
    box : ndarray of shape (d, 2), or None
        low <= x < high on each dimension. An open end is infinite. Ranges and quadrants are boxes.
    ellipsoid : Ellipsoid or None
    boolean : Boolean or None
    outside : bool
        The gate is all that lies outside the shape.
    is_imported : bool
        Another program made it, so repeating a step never replaces it, and if it is a polygon it
        holds its whole edge. Ours hold the left and lower parts, so neighbours share no event.
    step : str
        Which of gpukde's steps made it. Repeating a step replaces only that step's gates.
    """

    name: str
    parent: str | None
    dimensions: tuple[Dimension, ...] = ()
    polygon: np.ndarray | None = None
    box: np.ndarray | None = None
    ellipsoid: Ellipsoid | None = None
    boolean: Boolean | None = None
    outside: bool = False
    is_imported: bool = False
    step: str = ""

    @classmethod
    def quadrants(
        cls, parent: str | None, dimensions: Sequence[Dimension], cuts: Mapping[str, float]
    ) -> list["Gate"]:
        """The 2^d boxes about a cut on each dimension's scale, as in {"CD4": 0.4, "CD8": 0.5}.

        They are named CD4-CD8-, CD4-CD8+, CD4+CD8- and CD4+CD8+.
        """
        sides = [
            [(f"{label}-", (-np.inf, cut)), (f"{label}+", (cut, np.inf))]
            for label, cut in cuts.items()
        ]
        corners = (zip(*corner, strict=True) for corner in itertools.product(*sides))
        return [
            cls("".join(labels), parent, tuple(dimensions), box=np.array(limits, float))
            for labels, limits in corners
        ]

    @property
    def needs(self) -> list[str]:
        """The gates that must be applied before this one."""
        operands = self.boolean.operands if self.boolean else ()
        return [self.parent, *operands] if self.parent else list(operands)

    def check(self) -> None:
        """Raise ValueError unless it has one shape, which suits its dimensions."""
        d = len(self.dimensions)
        shapes = (self.polygon, self.box, self.ellipsoid, self.boolean)
        if sum(shape is not None for shape in shapes) != 1:
            raise ValueError("a gate needs exactly one of polygon, box, ellipsoid and boolean")
        if self.polygon is not None:
            is_flat = d == 2 and self.polygon.shape[1:] == (2,)
            if not (is_flat and len(self.polygon) >= 3 and np.isfinite(self.polygon).all()):
                raise ValueError("a polygon needs two dimensions and three finite vertices")
        if self.box is not None and (not d or self.box.shape != (d, 2) or np.isnan(self.box).any()):
            raise ValueError("a box needs a lower and an upper limit for each dimension")
        if self.ellipsoid:
            mean, covariance, distance_square = self.ellipsoid
            fits = np.shape(mean) == (d,) and np.shape(covariance) == (d, d)
            is_finite = fits and np.isfinite([*mean, *np.ravel(covariance), distance_square]).all()
            if not (is_finite and d > 1 and np.linalg.matrix_rank(covariance) == d):
                raise ValueError(
                    "an ellipsoid needs two or more dimensions, a mean for each, and a "
                    "covariance with an inverse"
                )
        if self.boolean:
            operator, operands, complemented = self.boolean
            counts_fit = {
                "not": len(operands) == 1,
                "and": len(operands) > 1,
                "or": len(operands) > 1,
            }
            if d or not counts_fit.get(operator) or not set(complemented) <= set(operands):
                raise ValueError(
                    "a Boolean gate has no dimensions, and is 'not' of one gate, or 'and' or "
                    "'or' of several"
                )

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which of the points, (m, d) on the gate's scales, lie in it. Its parent is ignored."""
        if self.box is not None:
            low, high = self.box.T
            inside = np.logical_and.reduce((points >= low) & (points < high), axis=1)
        elif self.polygon is not None:
            inside = in_polygon(self.polygon, points, with_edge=self.is_imported)
        elif self.ellipsoid:
            from flowutils.gating import points_in_ellipsoid

            mean, covariance, distance_square = self.ellipsoid
            with np.errstate(invalid="ignore"):  # An infinite ratio is outside.
                inside = points_in_ellipsoid(covariance, mean, distance_square, points)
        else:
            raise ValueError(f"{self.name!r} has no shape of its own; use Gates.events")
        return ~inside & ~np.isnan(points).any(axis=1) if self.outside else inside

    def selects(self, points: np.ndarray, events_in: Mapping[str | None, np.ndarray]) -> np.ndarray:
        """Which of its parent's events, at these points, lie in it.

        `events_in` has the indices of the events in each gate that it needs, and under None, all.
        """
        if not self.boolean:
            return self.contains(points)
        operator, operands, complemented = self.boolean
        members = [
            np.isin(events_in[self.parent], events_in[name], invert=name in complemented)
            for name in operands
        ]
        combined = np.all(members, axis=0) if operator == "and" else np.any(members, axis=0)
        return combined ^ (operator == "not") ^ self.outside
