"""The public way to choose a bandwidth, and the table of what each method accepts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpukde import kernels
from gpukde.bandwidth import bounded, criteria, one_dimension, plugin, rules
from gpukde.bandwidth.auto import auto, steady
from gpukde.bandwidth.cross_validation import Uncapped, capped
from gpukde.bandwidth.kernels import converted, cross_validated
from gpukde.bandwidth.recording import Recording, most_rows
from gpukde.bandwidth.result import Bandwidth, Choice, as_matrix
from gpukde.bandwidth.spread import (
    FORMS,
    check_size,
    check_spread,
    default_form,
    in_form,
    rows_with_spread,
)
from gpukde.bandwidth.subsample import representative
from gpukde.bandwidth.working import Working
from gpukde.data import remote
from gpukde.data.bounds import Box, within_box
from gpukde.data.inputs import per_column
from gpukde.data.sample import Sample
from gpukde.kernels import Kernel
from gpukde.kernels.forms import form_of, needs_diagonal
from gpukde.runtime.settings import DEFAULT_RTOL, Settings, check_choice

ONE_COLUMN = ("sj", "hsjm", "isj")
METHODS = (
    "auto",
    "normal",
    *rules.RULES,
    "ucv",
    *criteria.CAPPED,
    "scv",
    "likelihood",
    "plugin",
    *ONE_COLUMN,
)
_FOR_DERIVATIVES = ("auto", "normal", "plugin", "ucv", "scv")
_PILOTS = {"plugin": plugin.PLUGIN_PILOTS, "scv": plugin.SCV_PILOTS}
#: Chooses for a sample with no bounds, or gives None if its criterion has no minimum.
_Method = Callable[[Sample], Choice | None]


@dataclass(frozen=True)
class Selector:
    """A method and its options. Empty strings stand for defaults until `checked` fills them."""

    method: str
    form: str
    r: int = 0
    stages: int = 2
    pilot: str = ""
    direct: bool = False

    def checked(self, d: int) -> "Selector":
        method = self.method
        check_choice("the bandwidth method", method, METHODS)
        form = self.form or default_form(d)
        check_choice("form", form, FORMS)
        check_choice("derivative_order", self.r, (0, 1, 2))
        check_choice("stages", self.stages, (1, 2))
        for given, option, methods in [
            (self.r, "derivative_order", _FOR_DERIVATIVES),
            (self.stages != 2, "stages", ["plugin"]),
            (self.pilot, "pilot", list(_PILOTS)),
            (self.direct, "direct", ["sj"]),
        ]:
            if given and method not in methods:
                raise ValueError(
                    f"{method!r} does not take {option}; it is for {', '.join(map(repr, methods))}"
                )
        pilots = _PILOTS.get(method, ("",))
        check_choice("pilot", self.pilot or pilots[0], pilots)
        if method == "scv" and self.pilot == "samse" and self.r:
            raise ValueError(
                "scv's samse pilot is for the density alone; use pilot='unconstrained'"
            )
        if method in ONE_COLUMN and d > 1:
            raise ValueError(
                f"{method!r} is defined for one column, and X has {d}; use 'plugin' or 'auto'"
            )
        return replace(self, form="scalar" if d == 1 else form, pilot=self.pilot or pilots[0])

    def select(
        self, sample: Sample, kernel: Kernel | None = None, product: bool = False, box: Box = ()
    ) -> Bandwidth:
        """For this kernel, by default the Gaussian, within these bounds."""
        check_size(sample)
        is_bounded = any(axis.is_bounded for axis in box)
        diagonal = is_bounded or (kernel is not None and needs_diagonal(kernel, product))
        if is_bounded or (kernel is not None and kernel.order != 2):
            sample = bounded.turned(sample.local, box)
        checked = replace(self, form=self.form or "diagonal" * diagonal).checked(sample.d)
        recording = Recording(sample)
        H, notes = checked._for_gaussian(recording, box)
        if is_bounded and checked.form == "full":
            H = bounded.uncorrelated(H, box)
        if kernel is not None and kernel.name != "gaussian":
            form = form_of(kernel, sample.d, product)
            validates = kernel.order != 2 and self.method in ("auto", "ucv") and not self.r
            validates = validates and not (recording.shows_at(H) or recording.near_twins)
            H = converted(H, form, sample, self.r)
            if validates:
                H, more = cross_validated(H, form, bounded.tapered(sample, box))
                notes += more
        return checked._as_bandwidth(H, notes)

    def select_for(self, recording: Recording) -> Bandwidth:
        """For the Gaussian kernel with no bounds, from an account that the caller needs too."""
        check_size(recording.sample)
        checked = self.checked(recording.sample.d)
        return checked._as_bandwidth(*checked._for_gaussian(recording, ()))

    def _as_bandwidth(self, H: np.ndarray, notes: tuple[str, ...]) -> Bandwidth:
        return Bandwidth(in_form((H + H.T) / 2, self.form), self.method, notes)

    def _for_gaussian(self, recording: Recording, box: Box) -> Choice:
        """The choice of a checked selector.

        A named method gives its published answer, unless the sample's ties would show in it.
        """
        sample = recording.sample
        if self.method != "auto" or rows_with_spread(sample, self.form) is None:
            check_spread(sample, self.form)
        if self.method == "normal":
            return rules.normal(sample, self.form, self.r), ()
        if self.method in rules.RULES:
            return rules.RULES[self.method](sample, self.form), ()
        if self.method != "auto":
            published = self._within(box, sample, sample.size, partial(self._choose, floor=None))
            if published is not None and not recording.shows_at(published[0]):
                H, notes = published
                return H, notes + recording.rounding_note(H)
            if not recording.has_ties:
                return self._without_minimum(sample)

        restored = recording.restored
        choose: _Method = partial(self._choose, floor=recording.least_bandwidth(self.form))
        if self.method == "auto" and recording.near_twins and sample.d > 2:
            # Here cross-validation would find the clumps if their size were a little misjudged.
            choose = self._steady
        chosen = self._within(box, restored, recording.size, choose)
        H, notes = chosen or self._without_minimum(restored)
        H = recording.widened(H, self.form, self.r)
        if self.method == "auto":
            H = recording.without_combs(H, self.form)
        return H, recording.notes + notes

    def _without_minimum(self, sample: Sample) -> Choice:
        note = f"{self.method} has no minimum, so the normal reference is used."
        return rules.normal(sample, self.form, self.r), (note,)

    def _within(self, box: Box, sample: Sample, size: float, choose: _Method) -> Choice | None:
        """The method's answer within the bounds, for `size` observations like these."""
        seen = bounded.tapered(sample, box)
        size *= seen.size / sample.size  # Images add rows, but no observations.
        if self.method == "auto":
            seen = representative(seen, max(most_rows(seen.d), sample.n))
        chosen = choose(seen)
        if chosen is None:
            return None
        H, notes = chosen
        return H * (seen.size / size) ** (2 / (seen.d + 2 * self.r + 4)), notes

    def _steady(self, sample: Sample) -> Choice:
        return steady(sample, self.form, self.r), ()

    def _choose(self, sample: Sample, floor: np.ndarray | None) -> Choice | None:
        """None if cross-validation has no minimum. It does not look below `floor`."""
        method, form, r = self.method, self.form, self.r
        if method == "auto":
            return auto(sample, form, r, floor), ()
        if method in ("ucv", "likelihood"):
            return Uncapped(sample, form, method, r, floor=floor).choose()
        if method in criteria.CAPPED:
            return capped(sample, form, method)
        if method == "scv":
            return plugin.smoothed(Working.of(sample, form), r, self.pilot)
        working = plugin.plugin_working(sample, form)
        if method == "plugin":
            return plugin.plugin(working, r, self.stages, self.pilot)
        if method == "sj":
            return one_dimension.sheather_jones(working, self.direct)
        if method == "isj":
            return one_dimension.improved_sheather_jones(working)
        return one_dimension.hall_sheather_jones_marron(working)


def settle_bandwidth(
    sample: Sample,
    given: Any,
    form: str | None,
    derivative_order: int = 0,
    kernel: Kernel | None = None,
    product: bool = False,
    box: Box = (),
) -> Bandwidth:
    """The bandwidth that an argument spells out, or that the selector it names chooses."""
    if isinstance(given, str):
        return Selector(given, form or "", derivative_order).select(sample, kernel, product, box)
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
        The kind of matrix. The default is full up to d = 5 and diagonal above.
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
    selector = Selector(method, form or "", derivative_order, stages, pilot or "", direct)
    sample = remote.prepare(X, sample_weight, counts, settings)
    sample, box = within_box(bounds, boundary, sample)
    return selector.select(sample, kernels.get(kernel), product, box)
