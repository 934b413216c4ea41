"""Flow and mass cytometry: FCS files, their scales, populations, and gates.

`read_fcs` gives a `Sample`, whose values pass from raw through scaled and compensated to a
display scale. `gate_populations` pools the events of several files, finds their populations and
outlines each as a `Gate`. `Gates` holds a hierarchy of those, which `apply_gates` counts.
`autogate` goes from raw files to all of a panel's populations, and `html_report` shows them.
"""

from gpukde.cytometry.automatic import autogate
from gpukde.cytometry.comparison import FileComparison, compare_files
from gpukde.cytometry.counting import apply_gates
from gpukde.cytometry.defining import gate_contour, gate_range, gate_thresholds
from gpukde.cytometry.dimensions import Dimension, Ratio
from gpukde.cytometry.fcs import read_fcs
from gpukde.cytometry.gates import Boolean, Ellipsoid, Gate
from gpukde.cytometry.gating import gate_populations
from gpukde.cytometry.gatingml import Gates
from gpukde.cytometry.outliers import outlying_files
from gpukde.cytometry.pictures import plot_comparison, plot_gating
from gpukde.cytometry.report import html_report
from gpukde.cytometry.results import Count, Gating
from gpukde.cytometry.sample import Sample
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
    "autogate",
    "compare_files",
    "gate_contour",
    "gate_populations",
    "gate_range",
    "gate_thresholds",
    "html_report",
    "outlying_files",
    "plot_comparison",
    "plot_gating",
    "read_fcs",
    "tree_gates",
]
