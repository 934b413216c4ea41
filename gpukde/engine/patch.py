"""A box of space with a lattice over it: what all the routes that use FFTs share."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import MOST_LATTICE_AXES, Array, Frame, Lattice
from gpukde.data.sample import Sample
from gpukde.data.sources import Sources, box_depths
from gpukde.kernels import splines
from gpukde.runtime.progress import row_blocks

#: The largest lattice, whatever the size of the sample.
MOST_NODES = 1 << 25
#: Beyond a backend's `workspace`, lattices may hold this many numbers for each of the sample's.
_WORKSPACE_PER_NUMBER = 3
#: The rounding of a forward and an inverse FFT, as a share of the lattice's peak.
FFT_ROUNDING = 4e-15
#: On a device, each number of a lattice needs room for itself, its copies and cuFFT's work area.
_BYTES_PER_NUMBER = 24
#: Up to this many nodes, a GPU takes longer to plan an FFT than to run a somewhat larger one.
_QUICK_NODES = 1 << 22
#: FFTs round too much for tolerances below this.
FINEST_LATTICE = 1e-13
#: Nodes by which the lattice starts before the box, so that rounding puts no row off it.
_SLACK = 0.01


def has_lattices(d: int) -> bool:
    """Whether lattices serve d dimensions."""
    return d <= MOST_LATTICE_AXES


def lattice_rows(sample: Sample, m: int) -> int | None:
    """How many rows and targets a lattice would take for sums at m targets, if one can."""
    return sample.n + m if has_lattices(sample.d) else None


def most_nodes(sources: Sources, lattices_held: float, in_workspace: bool = True) -> int:
    """The most nodes that a lattice may have, if so many are in memory at once."""
    numbers = sources.backend.free_bytes() / _BYTES_PER_NUMBER
    if in_workspace:
        workspace = sources.backend.workspace + _WORKSPACE_PER_NUMBER * sources.n * sources.d
        numbers = min(numbers, workspace)
    return int(min(MOST_NODES, numbers / lattices_held))


@dataclass(frozen=True)
class Patch:
    """A periodic lattice over `box`, with room around it."""

    frame: Frame  # whitens, and may rotate
    box: np.ndarray  # (2, d): the lowest and highest coordinates that are served
    margin: float  # bandwidths of lattice on each side of the box
    order: int  # of the B-spline
    spacing: float  # in bandwidths
    shares_plans: bool = False  # Should similar patches have the same shape?

    @cached_property
    def border(self) -> int:
        """Whole nodes before the box starts."""
        return math.ceil(self.margin / self.spacing)

    @cached_property
    def served(self) -> tuple[int, ...]:
        """How many nodes on each axis the stencils of points in the box touch."""
        widths = (self.box[1] - self.box[0]) / self.spacing
        return tuple(int(width + 2 * _SLACK) + self.order for width in widths)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        sizes = [size + 2 * self.border for size in self.served]
        is_coarse = self.shares_plans and math.prod(sizes) <= _QUICK_NODES
        return tuple(_fast_length(size, is_coarse) for size in sizes)

    @cached_property
    def lattice(self) -> Lattice:
        """Centred on the box, so that no digits are lost however far away that lies."""
        origin, matrix = self.frame
        centre = origin + np.linalg.solve(matrix, self.box.mean(axis=0))
        start = (matrix @ (centre - origin) - self.box[0]) / self.spacing
        return Lattice(centre, matrix / self.spacing, start + self.border + _SLACK)

    @property
    def served_lattice(self) -> Lattice:
        """The same, counted from the first node that is served."""
        return self.lattice._replace(offset=self.lattice.offset - self.border)

    @cached_property
    def frequencies(self) -> list[np.ndarray]:
        """For each axis of the real FFT, its frequencies in radians per bandwidth."""
        cycles = [*map(np.fft.fftfreq, self.shape[:-1]), np.fft.rfftfreq(self.shape[-1])]
        return [2 * math.pi / self.spacing * axis for axis in cycles]

    @cached_property
    def window_power(self) -> list[np.ndarray]:
        """What spreading and gathering together multiply each of `frequencies` by."""
        scale = self.spacing / (2 * math.pi)
        return [splines.transform(2 * self.order, w * scale) for w in self.frequencies]

    @cached_property
    def power_factors(self) -> list[np.ndarray]:
        """For each axis, the weight of each of `frequencies` in Parseval's sum."""
        each = zip(self.window_power, self.shape, strict=True)
        factors = [1 / (power * size * self.spacing) for power, size in each]
        factors[-1][1:-1] *= 2  # The real FFT holds one of each pair of opposite frequencies.
        return factors

    def row_cost(self, sources: Sources) -> float:
        """Nanoseconds to spread or gather one row."""
        fixed, per_node = sources.backend.costs.spline
        return fixed + per_node * self.order**sources.d

    def transform(self, sources: Sources) -> Array:
        """The FFT of the sources that fall on the lattice."""
        if sources.is_in_one_place:
            return sources.backend.rfftn_of(partial(self._add, sources), self.shape)
        return sources.backend.rfftn(sources.added_up(self.spread))

    def spread(self, sources: Sources) -> Array:
        """The weights on the lattice's nodes, for sources that are in one place."""
        values = sources.backend.xp.zeros(self.shape)
        self._add(sources, values)
        return values

    def _add(self, sources: Sources, values: Array) -> None:
        backend = sources.backend
        for part in row_blocks("spreading", sources.n, self.row_cost(sources), backend.wait):
            backend.spread(*sources.part(part), self.lattice, self.order, values)


class Placement(NamedTuple):
    """A patch, and the part of space that it answers for."""

    patch: Patch
    territory: np.ndarray  # the patch's box, open on the sides that have no targets beyond them
    holds_all: bool  # Does it leave nothing that needs a sum?

    @classmethod
    def of(cls, patch: Patch, needed: np.ndarray, targets: np.ndarray) -> "Placement":
        """From the box in which sums are needed, and the box around all the targets."""
        # Coordinates about a far origin may round by many bandwidths, and then the box and the
        # lattice would disagree on which rows they hold. So the frame moves to the box's centre.
        origin, matrix = patch.frame
        centre = patch.lattice.origin
        shift = matrix @ (centre - origin)
        centred = replace(patch, frame=Frame(centre, matrix), box=patch.box - shift)
        return cls(centred, opened(patch.box, targets) - shift, np.array_equal(patch.box, needed))

    def depths(self, backend: Backend, rows: Array) -> Array:
        """How many bandwidths inside the territory each row lies. Outside is negative."""
        return box_depths(backend, rows, self.patch.frame, self.territory)


def grown(boxes: np.ndarray, by: np.ndarray | float) -> np.ndarray:
    """Boxes have the shape (..., 2, d): their lowest and highest coordinates."""
    return np.stack([boxes[..., 0, :] - by, boxes[..., 1, :] + by], axis=-2)


def opened(boxes: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """The boxes, with the faces that have nothing beyond them moved to infinity."""
    outward = np.array([[-1.0], [1.0]])
    return np.where(outward * boxes >= outward * extent, outward * np.inf, boxes)


def along(axis: int, d: int, values: np.ndarray) -> np.ndarray:
    """A vector shaped to broadcast along one of d axes."""
    return values.reshape([-1 if k == axis else 1 for k in range(d)])


def _fast_length(size: int, is_coarse: bool = False) -> int:
    """The least length from `size` up that has only the factors 2, 3 and 5, and is even.

    If it `is_coarse`, there are only three such lengths in each doubling.
    """
    odd = [1, 3, 5] if is_coarse else [3**a * 5**b for a in range(5) for b in range(3)]
    return min(factor << max(1, (-(-size // factor) - 1).bit_length()) for factor in odd)
