"""Pictures. Each function takes `ax=None` and returns the axes."""

from gpukde.plot.categories import ridgeline, violin
from gpukde.plot.density import contour, curve, image, scatter, wireframe
from gpukde.plot.distributions import kdeplot
from gpukde.plot.features import difference, modal_regions, modes, populations, ridges, sizer
from gpukde.plot.kernels import kernel
from gpukde.plot.pairs import pairs
from gpukde.plot.panels import slices
from gpukde.plot.selectors import criteria
from gpukde.plot.tree import tree

__all__ = [
    "contour",
    "criteria",
    "curve",
    "difference",
    "image",
    "kdeplot",
    "kernel",
    "modal_regions",
    "modes",
    "pairs",
    "populations",
    "ridgeline",
    "ridges",
    "scatter",
    "sizer",
    "slices",
    "tree",
    "violin",
    "wireframe",
]
