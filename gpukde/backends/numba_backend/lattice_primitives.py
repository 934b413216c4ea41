"""The primitives that move rows to a lattice and back: how they call their kernels."""

import math

import numpy as np

from gpukde.backends.base import Backend, Lattice
from gpukde.backends.numba_backend import lattices
from gpukde.backends.numba_backend.arguments import frozen, space_for_positions
from gpukde.backends.numba_backend.sharing import ADDITIONS_PER_NODE, GRAIN, accumulate
from gpukde.backends.numba_backend.simd import fixed
from gpukde.backends.threads import run_all, slices
from gpukde.kernels import splines
from gpukde.kernels.factors import Argument, Factor


class LatticePrimitives(Backend):
    """That part of `NumbaBackend`."""

    n_jobs: int

    def spread(
        self, rows: np.ndarray, weights: np.ndarray, lattice: Lattice, order: int, out: np.ndarray
    ) -> None:
        def add(rows: np.ndarray, weights: np.ndarray, low: int, high: int, to: np.ndarray) -> None:
            lattices.spread(
                rows,
                weights,
                *lattice,
                table=splines.coefficients(order),
                low=low,
                high=high,
                out=to,
                lanes=fixed(order),
                y=space_for_positions(out.ndim),
            )

        if out.ndim == 1:
            self._spread_on_line(rows, weights, lattice, order, out)
        else:
            accumulate(add, rows, weights, lattice, order**out.ndim, out, self.n_jobs)

    def gather(
        self,
        rows: np.ndarray,
        values: np.ndarray,
        guard: np.ndarray,
        lattice: Lattice,
        order: int,
        out: np.ndarray,
    ) -> None:
        def task(part: slice) -> None:
            if values.ndim == 1:
                lattices.gather_on_line(
                    frozen(rows[part]),
                    values,
                    guard,
                    *(each.item() for each in lattice),
                    table=splines.coefficients(order),
                    out=out[part],
                    lanes=fixed(order),
                )
                return
            lattices.gather(
                frozen(rows[part]),
                values,
                guard.ravel(),
                *lattice,
                table=splines.coefficients(order),
                out=out[part],
                lanes=fixed(order),
                y=space_for_positions(values.ndim),
            )

        run_all(task, slices(len(rows), min(4 * self.n_jobs, len(rows) // GRAIN)), self.n_jobs)

    def scatter(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        lattice: Lattice,
        whiten: np.ndarray,
        cut: float,
        dtype: type[np.floating],
        factor: Factor | None,
        out: np.ndarray,
    ) -> None:
        d = out.ndim
        lanes = 16 if factor and dtype == np.float32 else 8
        matrix = np.eye(3)  # The kernel works on three axes, and writes a vector at a time.
        matrix[-d:, -d:] = whiten
        padded = np.zeros((*(1,) * (3 - d), *out.shape[:-1], out.shape[-1] + lanes))

        def add(rows: np.ndarray, weights: np.ndarray, low: int, high: int, to: np.ndarray) -> None:
            lattices.scatter(
                rows,
                weights,
                *lattice,
                whiten=matrix,
                cut=cut,
                ramp=np.arange(lanes, dtype=dtype),
                pieces=tuple(map(tuple, factor.profile.table.astype(dtype))) if factor else None,
                rooted=True if factor and factor.argument == Argument.LENGTH else None,
                sloped=True if factor and factor.profile.is_slope else None,
                low=low,
                high=high,
                out=to,
                axes=fixed(d),
                lanes=fixed(lanes),
                y=space_for_positions(d),
                across=np.zeros(padded.shape[1] + 8, dtype),
            )

        across = np.minimum(2 * math.sqrt(cut) / whiten.diagonal(), out.shape)
        stencil = max(int(across.prod()), 8**d)
        accumulate(add, rows, weights, lattice if d == 3 else None, stencil, padded, self.n_jobs)
        out += padded[..., :-lanes].reshape(out.shape)

    def moments(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        origin: float,
        scale: float,
        splits: np.ndarray,
        out: np.ndarray,
    ) -> None:
        powers = out.shape[2]
        places = (powers - 1).bit_length()
        bits = (np.arange(powers) >> np.arange(places)[:, None] & 1).astype(np.float64)
        sizes = fixed(powers), fixed(places)

        def add(rows: np.ndarray, weights: np.ndarray, low: int, high: int, to: np.ndarray) -> None:
            lattices.moments(rows, weights, origin, scale, tuple(splits), bits, to, *sizes)

        accumulate(add, rows, weights, None, out.shape[2], out, self.n_jobs)

    def _spread_on_line(
        self, rows: np.ndarray, weights: np.ndarray, lattice: Lattice, order: int, out: np.ndarray
    ) -> None:
        # Adding to a stencil that partly overlaps a recent one stalls the processor. So where
        # rows are crowded, each cell has a stencil of its own, and those are added up afterwards.
        cells = len(out) - order + 1
        is_crowded = len(rows) > ADDITIONS_PER_NODE * order * cells
        stencils = np.zeros((cells, order)) if is_crowded else out

        def add(rows: np.ndarray, weights: np.ndarray, low: int, high: int, to: np.ndarray) -> None:
            lattices.spread_on_line(
                rows,
                weights,
                *(each.item() for each in lattice),
                table=splines.coefficients(order),
                cells=float(cells),
                stride=order if is_crowded else 1,
                out=to,
                lanes=fixed(order),
            )

        accumulate(add, rows, weights, None, order, stencils, self.n_jobs)
        if is_crowded:
            for j in range(order):
                out[j : j + cells] += stencils[:, j]
