"""Pictures. Each function takes `ax=None` and returns the axes."""

from gpukde.plot.density import contour, curve, image, scatter, wireframe
from gpukde.plot.features import difference, modal_regions, modes, populations, ridges, sizer
from gpukde.plot.kernels import kernel
from gpukde.plot.panels import pairs, slices
from gpukde.plot.selectors import criteria
from gpukde.plot.tree import tree

__all__ = [
    "contour",
    "criteria",
    "curve",
    "difference",
    "image",
    "kernel",
    "modal_regions",
    "modes",
    "pairs",
    "populations",
    "ridges",
    "scatter",
    "sizer",
    "slices",
    "tree",
    "wireframe",
]
