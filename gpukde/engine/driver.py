"""The one driver of tiles: it makes them, and hands them to a backend in batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpukde.backends import Backend
from gpukde.backends.base import Array, Summand, TileJob, Tiles, Tree
from gpukde.data import foreign
from gpukde.engine.rounding import Rounding
from gpukde.engine.tiles import make_tiles
from gpukde.runtime.progress import BATCH, Progress, paced

#: One tile against one piece of the sources takes about this many operations at most. That is
#: some tens of milliseconds on a core, so Ctrl-C and the progress bar stay responsive.
MOST_OPERATIONS = 1 << 27
#: Results for up to this many numbers, 32 MB, are held at once. They have several copies, so they
#: also keep to this share of the backend's workspace.
_MOST_RESULTS = 1 << 22
_WORKSPACE_SHARE = 1 / 8
#: Sources are cut into pieces to keep a device busy, but no smaller than repays a launch.
_LEAST_PIECE = 1 << 12
#: The first batch of tiles is sized as if they took this many times as long as predicted.
_CAUTION = 4
#: Multiples of this, modulo 1, spread evenly however many are taken.
_GOLDEN = 0.6180339887
#: Among many times the tiles that keep a device busy, so many such groups go ahead of the rest.
_PACERS = 4
_MANY = 16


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
        numbers = min(_MOST_RESULTS, int(_WORKSPACE_SHARE * self.backend.workspace))
        step = max(1, numbers // self.summand.columns // tile) * tile
        return (slice(start, min(start + step, m)) for start in range(0, m, step))

    def tiled(
        self, targets: Array, size: int, cuts: Array, ends: np.ndarray | None = None
    ) -> TileJob:
        """A job for tiles of `size` targets, as `make_tiles` makes them."""
        return self.job(make_tiles(self.backend, targets, size, self.tree.frame, cuts, ends))

    def job(self, tiles: Tiles) -> TileJob:
        """A job for these tiles, with sums of zero."""
        xp = self.backend.xp
        m = len(tiles.rows)
        count = len(tiles.cuts)
        is_read = tiles.size > 1 or self.summand.radial is None  # Lone pair sums need no bound.
        pieces = 1 if self.backend.adds_atomically else self._pieces(count)
        return TileJob(
            self.tree,
            tiles,
            self.summand,
            dtype=np.float64,
            shifts=np.zeros(count),
            positions=None,
            skips=np.full(count, -1, np.int64),
            sums=xp.zeros((pieces, m, self.summand.columns)),
            squared_radii=xp.full(m, np.inf) if is_read else xp.empty(m),
            square_sums=(xp.zeros if is_read else xp.empty)((pieces, m)),
        )

    def one_by_one(self, targets: Array, cuts: Array, **for_each: Array) -> Array:
        """Sums, (m, columns), in float64 and a tile for each target, so centring costs no digits.

        `for_each` gives the targets' `shifts`, `skips` or `positions`, as in `TileJob`.
        """
        on_host: dict[str, Array] = {
            name: foreign.to_host(each) for name, each in for_each.items() if each is not None
        }
        job = self.tiled(targets, 1, cuts)._replace(**on_host)
        self.run(job, np.ones(len(targets), bool), np.float64)
        return job.sums.sum(axis=0)

    def at_origin(self, cut: float) -> np.ndarray:
        """The sums, (columns,), for one target at 0, which must be the origin of the tree."""
        d = self.tree.rows.shape[1]
        origin = np.zeros((1, d))
        job = self.job(Tiles(origin, 1, origin, np.zeros((1, 2, d)), np.array([cut])))
        self.run(job, np.ones(1, bool), np.float64)
        return self.backend.to_host(job.sums).sum(axis=0)[0]

    def run(self, job: TileJob, chosen: np.ndarray, dtype: type[np.floating]) -> None:
        """Add to `job.sums` the sums of the tiles where `chosen` is true."""
        index = np.flatnonzero(chosen)
        if not len(index):
            return
        n, d = self.tree.rows.shape
        backend = self.backend
        pieces = self._pieces(len(index)) if backend.adds_atomically else len(job.sums)
        cuts = Rounding(dtype, self.tree.frame.matrix).safe_cuts(job.tiles.cuts, job.tiles.radii)
        job = job._replace(dtype=dtype, tiles=job.tiles._replace(cuts=cuts))
        # Scrambled, so that one batch takes as long as another.
        index = index[np.argsort(index * _GOLDEN % 1)]
        # A rough count of one source's operations: to meet a tile's targets, and to be whitened.
        operations = (job.tiles.size + 8) * (6 + d + 2 * self.summand.columns)
        operations += 4 * int(np.count_nonzero(self.tree.frame.matrix))
        span = min(n, pieces * int(1 + MOST_OPERATIONS / (operations * self.visited_share)))
        first_batch = int(1e9 * BATCH / self._tile_time(job, min(span, n * self.visited_share)))

        def steps(tiles: np.ndarray) -> Iterator[float]:
            """Run these tiles against one span after another. Yields each step's work."""
            for low in range(0, n, span):
                high = min(low + span, n)
                edges = low + np.arange(pieces + 1) * (high - low) // pieces
                for batch in paced(len(tiles), first_batch, backend.wait):
                    backend.tile_sums(job, np.sort(tiles[batch]), edges)
                    met = len(tiles[batch]) * (high - low)
                    if job.positions is not None:  # A tile meets the sources after it: about half.
                        met = 2 * np.clip(high - job.positions[tiles[batch]], 0, high - low).sum()
                    yield met * job.tiles.size / n
                if span < n:
                    backend.wait()

        # A span is one region of space, and so no guide to the time that the others will take.
        # A few tiles go through them all first, which sets the pace for a forecast.
        ahead = _PACERS * backend.width if span < n and len(index) > _MANY * backend.width else 0
        for start in range(0, ahead, backend.width):
            self.progress.advance(sum(steps(index[start : start + backend.width])))
        for work in steps(index[ahead:]):
            self.progress.advance(work)

    def _pieces(self, tiles: int) -> int:
        """How many pieces of the sources keep the device busy with so many tiles."""
        return max(1, min(self.backend.width // tiles, len(self.tree.rows) // _LEAST_PIECE))

    def _tile_time(self, job: TileJob, visited: float) -> float:
        """Nanoseconds for one tile to visit so many sources, cautiously."""
        costs = self.backend.costs
        d = self.tree.rows.shape[1]
        fixed, per_axis = costs.pair32 if job.dtype == np.float32 else costs.pair64
        terms = self.summand.columns + len(self.summand.factors)
        return _CAUTION * visited * (job.tiles.size + 8) * (fixed + per_axis * d) * terms
