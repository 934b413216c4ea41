"""The public way to choose a bandwidth."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from gpukde import kernels
from gpukde.bandwidth.result import Bandwidth, as_matrix
from gpukde.bandwidth.selector import Selector
from gpukde.data.bounds import Box, within_box
from gpukde.data.inputs import per_column
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.kernels import Kernel
from gpukde.runtime.settings import DEFAULT_RTOL, Settings


def settle_bandwidth(
    sample: Sample,
    given: Any,
    form: str | None,
    derivative_order: int = 0,
    kernel: Kernel | None = None,
    product: bool = False,
    box: Box = (),
    serial: bool = False,
) -> Bandwidth:
    """The bandwidth that an argument spells out, or that the selector it names chooses."""
    if isinstance(given, str):
        selector = Selector(given, form or "", derivative_order, serial=serial)
        return selector.select(sample, kernel, product, box)
    H = as_matrix(per_column(given, sample, "bandwidth"), sample.d)
    return given if isinstance(given, Bandwidth) else Bandwidth(H)


def select_bandwidth(
    X: ArrayLike,
    method: str = "auto",
    *,
    form: str | None = None,
    derivative_order: int = 0,
    stages: int = 2,
    pilot: str | None = None,
    direct: bool = False,
    serial: bool = False,
    kernel: str = "gaussian",
    product: bool = False,
    bounds: Any = None,
    boundary: Any = None,
    sample_weight: ArrayLike | None = None,
    counts: ArrayLike | None = None,
    backend: str = "auto",
    rtol: float = DEFAULT_RTOL,
    algorithm: str = "auto",
    n_jobs: int | None = None,
    nan_policy: str = "raise",
) -> Bandwidth:
    """Choose a bandwidth from the data.

    Parameters
    ----------
    X : array_like of shape (n, d) or (n,)
    method : str
        "auto"; a rule: "normal", "scott", "silverman" or "oversmoothed"; cross-validation:
        "ucv", "bcv", "bcv2", "bootstrap", "scv" or "likelihood"; "plugin"; or for one
        column "sj", "hsjm" or "isj".
    form : {"scalar", "diagonal", "full"}, optional
        The kind of matrix. The default is full up to d = 5, and diagonal above or with bounds.
    derivative_order : {0, 1, 2}
        Choose for the density, its gradient or its Hessian. For "auto", "normal", "plugin",
        "ucv" and "scv".
    stages : {1, 2}
        How many functionals "plugin" estimates before it assumes a normal density.
    pilot : str, optional
        When d > 1: for "plugin", "scalar" (the default), "amse", "samse" or "unconstrained";
        for "scv", "unconstrained" (the default) or "samse".
    direct : bool
        For "sj": use the direct plug-in instead of solving the equation.
    serial : bool
        The rows are in time order, as in a chain or a track, so allow for their correlation.
    kernel, product, bounds, boundary
        Those of the `KDE` that the bandwidth is for.
    sample_weight, counts : array_like of shape (n,), optional
        Sampling weights, or how often each row occurred.
    backend, rtol, algorithm, n_jobs, nan_policy
        As for `KDE`. A minimiser is found to 0.1% whatever `rtol` is.

    Returns
    -------
    Bandwidth
    """
    settings = Settings(backend, rtol, algorithm, n_jobs, nan_policy)
    selector = Selector(method, form or "", derivative_order, stages, pilot or "", direct, serial)
    sample = prepare(X, sample_weight, counts, settings)
    sample, box = within_box(bounds, boundary, sample)
    return selector.select(sample, kernels.get(kernel), product, box)
