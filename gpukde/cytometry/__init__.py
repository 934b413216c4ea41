"""Flow and mass cytometry: FCS files, their scales, populations, and gates.

`read_fcs` gives a `Sample`, whose values pass from raw through scaled and compensated to a
display scale. `gate_populations` pools the events of several files, finds their populations and
outlines each as a `Gate`. `Gates` holds a hierarchy of those, which `apply_gates` counts.
"""

from gpukde.cytometry.comparison import FileComparison, compare_files
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gates import Boolean, Ellipsoid, Gate
from gpukde.cytometry.gating import Count, Gating, apply_gates, gate_populations
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.pictures import plot_comparison, plot_gating
from gpukde.cytometry.sample import Dimension, Ratio, Sample
from gpukde.cytometry.scales import Arcsinh, Hyperlog, Linear, Log, Logicle
from gpukde.cytometry.spillover import Spillover
from gpukde.cytometry.tree import tree_gates

__all__ = [
    "Arcsinh",
    "Boolean",
    "Count",
    "Dimension",
    "Ellipsoid",
    "FileComparison",
    "Gate",
    "Gates",
    "Gating",
    "Hyperlog",
    "Linear",
    "Log",
    "Logicle",
    "Ratio",
    "Sample",
    "Spillover",
    "apply_gates",
    "compare_files",
    "gate_populations",
    "plot_comparison",
    "plot_gating",
    "read_fcs",
    "tree_gates",
]
