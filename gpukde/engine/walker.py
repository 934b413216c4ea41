"""Hands tiles to a backend in batches that keep Ctrl-C and the progress bar responsive."""

from dataclasses import dataclass

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Summand, TileJob, Tiles, Tree
from gpukde.engine.rounding import Rounding
from gpukde.runtime.progress import Progress, paced

#: Results for this many numbers are held at once.
WORKSPACE = 1 << 22
#: One tile against one piece of the sources takes about this many operations at most.
ITEM = 1 << 27


@dataclass
class Walker:
    """Runs tiles against one tree."""

    backend: Backend
    tree: Tree
    summand: Summand
    share: float  # the largest share of the sources that a tile is expected to visit
    progress: Progress

    def job(self, tiles: Tiles, positions: Array = None) -> TileJob:
        xp, m = self.backend.xp, len(tiles.rows)
        pieces = max(1, min(self.backend.width // len(tiles.cuts), len(self.tree.rows) >> 12))
        shifts, skips = xp.zeros(len(tiles.cuts)), xp.full(len(tiles.cuts), -1, np.int64)
        sums, radii = xp.zeros((pieces, m, self.summand.columns)), xp.full(m, np.inf)
        return TileJob(
            self.tree,
            tiles,
            self.summand,
            dtype=np.float64,
            shifts=shifts,
            positions=positions,
            skips=skips,
            sums=sums,
            radii=radii,
            square_sums=xp.zeros((pieces, m)),
        )

    def run(self, job: TileJob, chosen: np.ndarray, dtype: type[np.floating]) -> None:
        """Add the sums of the tiles where `chosen` is true."""
        (n, d), pieces = self.tree.rows.shape, len(job.sums)
        index = np.flatnonzero(chosen)
        if not len(index):
            return
        cuts = Rounding(dtype, self.tree.frame.matrix).safe_cuts(job.tiles.cuts, job.tiles.radii)
        job = job._replace(dtype=dtype, tiles=job.tiles._replace(cuts=cuts))
        # Scrambled, so that one batch takes as long as another.
        index = index[np.argsort(index * 0.6180339887 % 1)]
        # The operations for one source: to meet a tile's targets, and to be whitened for it.
        each = (job.tiles.size + 8) * (6 + d + 2 * self.summand.columns)
        each += 4 * int(np.count_nonzero(self.tree.frame.matrix))
        span = min(n, pieces * int(1 + ITEM / (each * self.share)))
        for low in range(0, n, span):
            high = min(low + span, n)
            edges = low + np.arange(pieces + 1) * (high - low) // pieces
            for batch in paced(len(index), int(self.backend.width * ITEM / (each * span))):
                self.backend.tile_sums(job, np.sort(index[batch]), edges)
                self.progress.advance(len(index[batch]) * job.tiles.size * (high - low) / n)
