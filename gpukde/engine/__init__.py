"""Kernel sums to a tolerance. Higher packages use only the names in `__all__`.

A caller says what it wants: a sample, a kernel and a kind of accuracy. The engine picks the
route and the backend, and finds the rows on the host, on a GPU or in Dask blocks.

    KernelSums(sample, H).at(points, log=True)          the log density
    KernelSums(sample, H, OF_PEAK).on_grid(axes)        the density on a grid
    PairSums(sample, 1e-7, searching=False).total(H)    a sum over all pairs of rows

docs/architecture.md maps the inside.
"""

from gpukde.engine.derived.expansion import Expansion
from gpukde.engine.derived.row_terms import RowTerms
from gpukde.engine.derived.sphere_means import sphere_means
from gpukde.engine.fourier import Fourier
from gpukde.engine.many_widths import scale_space
from gpukde.engine.neighbours import Neighbours
from gpukde.engine.pair_sums import PairSums
from gpukde.engine.point_sums import KernelSums
from gpukde.engine.request import OF_PEAK, RELATIVE, Accuracy, FactorKernel

__all__ = [
    "OF_PEAK",
    "RELATIVE",
    "Accuracy",
    "Expansion",
    "FactorKernel",
    "Fourier",
    "KernelSums",
    "Neighbours",
    "PairSums",
    "RowTerms",
    "scale_space",
    "sphere_means",
]
