"""The one driver of tiles: it makes them, and hands them to a backend in batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Summand, TileJob, Tiles, Tree
from gpukde.data import foreign
from gpukde.engine.rounding import Rounding
from gpukde.engine.tiles import make_tiles
from gpukde.runtime.progress import Progress, paced

#: One tile against one piece of the sources takes about this many operations at most. That is
#: some tens of milliseconds on a core, so Ctrl-C and the progress bar stay responsive.
MOST_OPERATIONS = 1 << 27
#: Results for this many numbers, 32 MB, are held at once.
_WORKSPACE = 1 << 22
#: Sources are cut into pieces to keep a device busy, but no smaller than repays a launch.
_LEAST_PIECE = 1 << 12
#: Multiples of this, modulo 1, spread evenly however many are taken.
_GOLDEN = 0.6180339887


@dataclass
class TileDriver:
    """Sums one summand over one tree of sources, for tile after tile of targets."""

    backend: Backend
    tree: Tree
    summand: Summand
    progress: Progress  # counts targets
    visited_share: float = 1.0  # the most of the sources that a tile is expected to visit

    def batches(self, m: int) -> Iterator[slice]:
        """Slices of m targets, in whole tiles, whose results fit the workspace."""
        tile = self.backend.tile
        step = max(1, _WORKSPACE // self.summand.columns // tile) * tile
        return (slice(start, min(start + step, m)) for start in range(0, m, step))

    def tiled(self, targets: Array, size: int, cuts: Array) -> TileJob:
        """A job for tiles of `size` targets. `cuts` are squared distances, for each or for all."""
        return self.job(make_tiles(self.backend, targets, size, self.tree.frame, cuts))

    def job(self, tiles: Tiles) -> TileJob:
        """A job for these tiles, with sums of zero."""
        xp = self.backend.xp
        m = len(tiles.rows)
        count = len(tiles.cuts)
        pieces = max(1, min(self.backend.width // count, len(self.tree.rows) // _LEAST_PIECE))
        return TileJob(
            self.tree,
            tiles,
            self.summand,
            dtype=np.float64,
            shifts=xp.zeros(count),
            positions=None,
            skips=xp.full(count, -1, np.int64),
            sums=xp.zeros((pieces, m, self.summand.columns)),
            squared_radii=xp.full(m, np.inf),
            square_sums=xp.zeros((pieces, m)),
        )

    def one_by_one(self, targets: Array, cuts: Array, **for_each: Array) -> Array:
        """Sums, (m, columns), in float64 and a tile for each target, so centring costs no digits.

        `for_each` gives the targets' `shifts`, `skips` or `positions`, as in `TileJob`.
        """
        job = self.tiled(targets, 1, cuts)._replace(**for_each)
        self.run(job, np.ones(len(targets), bool), np.float64)
        return job.sums.sum(axis=0)

    def run(self, job: TileJob, chosen: np.ndarray, dtype: type[np.floating]) -> None:
        """Add to `job.sums` the sums of the tiles where `chosen` is true."""
        index = np.flatnonzero(chosen)
        if not len(index):
            return
        n, d = self.tree.rows.shape
        pieces = len(job.sums)
        cuts = Rounding(dtype, self.tree.frame.matrix).safe_cuts(job.tiles.cuts, job.tiles.radii)
        job = job._replace(dtype=dtype, tiles=job.tiles._replace(cuts=cuts))
        # Scrambled, so that one batch takes as long as another.
        index = index[np.argsort(index * _GOLDEN % 1)]
        # A rough count of one source's operations: to meet a tile's targets, and to be whitened.
        operations = (job.tiles.size + 8) * (6 + d + 2 * self.summand.columns)
        operations += 4 * int(np.count_nonzero(self.tree.frame.matrix))
        span = min(n, pieces * int(1 + MOST_OPERATIONS / (operations * self.visited_share)))
        first_batch = int(self.backend.width * MOST_OPERATIONS / (operations * span))
        positions = None if job.positions is None else foreign.to_host(job.positions)
        # Every tile of a sum over pairs meets the last sources, so they show how long it will take.
        for low in reversed(range(0, n, span)):
            high = min(low + span, n)
            edges = low + np.arange(pieces + 1) * (high - low) // pieces
            for batch in paced(len(index), first_batch):
                self.backend.tile_sums(job, np.sort(index[batch]), edges)
                met = len(index[batch]) * (high - low)
                if positions is not None:  # A tile meets the sources after it: half, on average.
                    met = 2 * np.clip(high - positions[index[batch]], 0, high - low).sum()
                self.progress.advance(met * job.tiles.size / n)
