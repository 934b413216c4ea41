"""Kernel density estimation and bandwidth selection on a GPU or a CPU, with a stated error."""

from gpukde import compat, cytometry, kernels, plot, theory
from gpukde.bandwidth.curves import criterion
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import select_bandwidth
from gpukde.estimators.adaptive import AdaptiveKDE
from gpukde.estimators.ash import ASH
from gpukde.estimators.classifier import KernelClassifier
from gpukde.estimators.geo import GeoKDE
from gpukde.estimators.grid import Grid
from gpukde.estimators.kde import KDE
from gpukde.estimators.local.estimator import LocalDensity
from gpukde.estimators.regression import KernelRegression
from gpukde.estimators.series import SeriesDensity
from gpukde.features.bands import Band, confidence_band
from gpukde.features.compare import Comparison, compare
from gpukde.features.compare_local import LocalComparison, compare_local
from gpukde.features.critical import CriticalPoints, critical_points
from gpukde.features.information import Information, divergence, entropy, mutual_information
from gpukde.features.levels import contour_levels
from gpukde.features.modes import Modes, find_modes
from gpukde.features.populations import Populations, find_populations
from gpukde.features.regions import Region, density_regions
from gpukde.features.ridges import Ridges, find_ridges
from gpukde.features.significance import Significance, Sizer, significance, sizer
from gpukde.features.tree import GatingTree, Split, gating_tree
from gpukde.runtime.report import Step, explain

__version__ = "0.1.0"
__all__ = [
    "ASH",
    "KDE",
    "AdaptiveKDE",
    "Band",
    "Bandwidth",
    "Comparison",
    "CriticalPoints",
    "GatingTree",
    "GeoKDE",
    "Grid",
    "Information",
    "KernelClassifier",
    "KernelRegression",
    "LocalComparison",
    "LocalDensity",
    "Modes",
    "Populations",
    "Region",
    "Ridges",
    "SeriesDensity",
    "Significance",
    "Sizer",
    "Split",
    "Step",
    "compare",
    "compare_local",
    "compat",
    "confidence_band",
    "contour_levels",
    "criterion",
    "critical_points",
    "cytometry",
    "density_regions",
    "divergence",
    "entropy",
    "explain",
    "find_modes",
    "find_populations",
    "find_ridges",
    "gating_tree",
    "kernels",
    "mutual_information",
    "plot",
    "select_bandwidth",
    "significance",
    "sizer",
    "theory",
]
