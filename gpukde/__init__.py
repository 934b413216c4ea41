"""Kernel density estimation and bandwidth selection on a GPU or a CPU, with a stated error."""

from gpukde import plot, theory
from gpukde.bandwidth.curves import criterion
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import select_bandwidth
from gpukde.engine.report import Step, explain
from gpukde.estimators.grid import Grid
from gpukde.estimators.kde import KDE
from gpukde.features.levels import contour_levels

__version__ = "0.1.0"
__all__ = [
    "KDE",
    "Bandwidth",
    "Grid",
    "Step",
    "contour_levels",
    "criterion",
    "explain",
    "plot",
    "select_bandwidth",
    "theory",
]
