"""Pictures. Each function takes `ax=None` and returns the axes."""

from gpukde.plot.density import contour, curve
from gpukde.plot.selectors import criteria

__all__ = ["contour", "criteria", "curve"]
