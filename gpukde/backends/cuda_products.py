"""`Backend.product_sums` on a GPU: cuBLAS makes a block's products, and a kernel adds its terms."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpukde.backends.base import Array
from gpukde.backends.product_rows import ProductRows, screen_slack

#: The sources that one thread takes, and the most of them that it redoes by itself.
_PIECE = 256
_MOST_ALONE = 8
#: A user may let cuBLAS use TF32, which cuts each factor by up to this share, and may round its
#: sums toward zero. The screen allows for both, and then lets few more pairs through.
_TF32_CUT = 2.0**-10
_TF32_UNIT = 2.0**-22


class _Side(NamedTuple):
    """A block's targets or its sources."""

    rows: ProductRows
    part: slice
    step: int  # between one row's products and the next's

    @property
    def size(self) -> int:
        return self.part.stop - self.part.start

    @property
    def notes(self) -> tuple[Array, int, int, int]:
        """The notes, the rows that they are about, and the first and the number of these rows."""
        return self.rows.notes, len(self.rows.rows), self.part.start, self.size


@dataclass
class BlockSums:
    xp: ModuleType
    launch: Callable[[str, str, tuple[int, ...], tuple[Any, ...]], None]
    threads: int
    targets: ProductRows
    sources: ProductRows
    cut: float

    def add(self, block: list[int], is_mutual: bool) -> None:
        x = _Side(self.targets, slice(*block[:2]), step=1)
        s = _Side(self.sources, slice(*block[2:]), step=x.size)
        ways = [(x, s), (s, x)] if is_mutual else [(x, s)]
        crowded = self.xp.zeros(1)
        # Kernels take only 64-bit arrays, so this one is passed as its bytes.
        products = (s.rows.rough[s.part] @ x.rows.rough[x.part].T).view(np.float64)
        found = [self._pieces("float", products, *way, crowded) for way in ways]
        if float(crowded[0]):
            products = s.rows.rows[s.part] @ x.rows.rows[x.part].T
            found = [self._pieces("double", products, *way, crowded) for way in ways]
        for (side, _), pieces in zip(ways, found, strict=True):
            grid = (-(-side.size // self.threads),)
            self.launch("products.cu", "add_pieces", grid, (pieces, len(pieces), *side.notes))

    def _pieces(self, kind: str, products: Array, x: _Side, s: _Side, crowded: Array) -> Array:
        """Each piece's top and sum at the rows of x: (pieces, 2, rows)."""
        pieces = self.xp.empty((-(-s.size // _PIECE), 2, x.size))
        slack = screen_slack(x.rows.d, _TF32_UNIT) + 4 * _TF32_CUT
        # The lines of the kernel's parameters.
        layout = products, x.step, s.step
        sides = x.rows.rows, *x.notes, s.rows.rows, *s.notes
        work = x.rows.rows.shape[1], _PIECE, self.cut, slack, _MOST_ALONE
        grid = -(-x.size // self.threads), len(pieces)
        arguments = *layout, *sides, *work, pieces, crowded
        self.launch("products.cu", f"product_terms<{kind}>", grid, arguments)
        return pieces
