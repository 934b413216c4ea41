"""The kernels, and their constants and coefficients. Nothing here touches a sample."""

from gpukde.kernels.catalogue import Kernel, equivalent_bandwidth, get, names

__all__ = ["Kernel", "equivalent_bandwidth", "get", "names"]
