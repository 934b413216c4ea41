"""Trees, tiles and lattices for trying a backend. Unlike the engine's, they use no primitive."""

from collections.abc import Iterator

import numpy as np

from gpukde.backends.base import Backend, Frame, Lattice, Summand, TileJob, Tiles, Tree, coordinates

#: Boxes are this much too wide, so that rounding leaves no row outside.
_SLACK = 1e-3


def frame(d: int) -> Frame:
    return Frame(np.full(d, 0.5), 0.8 * np.eye(d) + 0.1 * np.tri(d))


def lattice(d: int) -> Lattice:
    return Lattice(np.zeros(d), 1.5 * np.eye(d), np.full(d, 4.0))


def nodes(n: int, leaf: int) -> Iterator[tuple[int, slice]]:
    """Each node of a `Tree` over n rows that has any, with its rows."""
    size = leaf * _leaves(n, leaf)
    first = 1
    while size >= leaf:
        for start in range(0, n, size):
            yield first + start // size, slice(start, start + size)
        first *= 2
        size //= 2


def tree_over(backend: Backend, rows: np.ndarray, weights: np.ndarray) -> Tree:
    """A tree over the rows as they lie."""
    n, d = rows.shape
    boxes = np.zeros((2 * _leaves(n, backend.leaf), 2, d))
    for node, own in nodes(n, backend.leaf):
        boxes[node] = _box(rows[own])
    on_device = backend.to_device
    return Tree(on_device(rows), on_device(weights), on_device(boxes), backend.leaf, frame(d))


def tile_job(backend: Backend, tree: Tree, targets: np.ndarray, size: int, cut: float) -> TileJob:
    """A plain point sum in float64, for tiles of `size` targets."""
    xp = backend.xp
    m = len(targets)
    boxes = np.array([_box(targets[start : start + size]) for start in range(0, m, size)])
    centres = np.linalg.solve(tree.frame.matrix, boxes[:, 0].T).T + tree.frame.origin
    cuts = np.full(len(boxes), cut)
    return TileJob(
        tree,
        Tiles(backend.to_device(targets), size, np.ascontiguousarray(centres), boxes, cuts),
        Summand(),
        dtype=np.float64,
        shifts=np.zeros(len(boxes)),
        positions=None,
        skips=np.full(len(boxes), -1, np.int64),
        sums=xp.zeros((1, m, 1)),
        squared_radii=xp.zeros(m),
        square_sums=xp.zeros((1, m)),
    )


def _leaves(n: int, leaf: int) -> int:
    return 1 << ((n - 1) // leaf).bit_length()


def _box(rows: np.ndarray) -> np.ndarray:
    y = coordinates(np, rows, frame(rows.shape[1]))
    low = y.min(axis=1)
    high = y.max(axis=1)
    return np.array([(low + high) / 2, (high - low) / 2 + _SLACK])
