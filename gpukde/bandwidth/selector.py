"""A method of choosing a bandwidth, and the steps around it that all methods share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpukde.bandwidth import bounded, criteria, one_dimension, plugin, rules
from gpukde.bandwidth.auto import auto, steady
from gpukde.bandwidth.cross_validation import Uncapped, capped
from gpukde.bandwidth.kernels import converted, cross_validated
from gpukde.bandwidth.recording import Recording, most_rows
from gpukde.bandwidth.result import Bandwidth, Choice
from gpukde.bandwidth.serial import Series
from gpukde.bandwidth.spread import (
    FORMS,
    check_size,
    check_spread,
    default_form,
    in_form,
    rows_with_spread,
)
from gpukde.bandwidth.subsample import fetched, representative
from gpukde.bandwidth.working import Working
from gpukde.data.bounds import Box
from gpukde.data.sample import Sample
from gpukde.kernels import Kernel
from gpukde.kernels.forms import Form, form_of, needs_diagonal
from gpukde.runtime.progress import expecting
from gpukde.runtime.settings import check_choice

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
#: Where no lattice serves it, a method takes about so many times as long as its first sum.
_PASSES = {
    "ucv": 15,
    "bcv": 10,
    "bcv2": 10,
    "bootstrap": 20,
    "likelihood": 13,
    "scv": 5,
    "plugin": 1.5,
}


@dataclass(frozen=True)
class Selector:
    """A method and its options. Empty strings stand for defaults until `checked` fills them."""

    method: str
    form: str
    r: int = 0  # the order of the derivatives that the bandwidth is for
    stages: int = 2
    pilot: str = ""
    direct: bool = False
    serial: bool = False  # whether the rows are in time order

    def checked(self, d: int) -> "Selector":
        """With its defaults for d columns filled in. Raises if the options do not fit."""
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
        is_diagonal = is_bounded or (kernel is not None and needs_diagonal(kernel, product))
        checked = replace(self, form=self.form or ("diagonal" if is_diagonal else ""))
        checked = checked.checked(sample.d)
        recording = Recording(bounded.turned(sample, box))
        H, notes = _allowing_for_order(checked, recording, box)
        if is_bounded and checked.form == "full":
            H = bounded.uncorrelated(H, box)
        if kernel is not None and kernel.name != "gaussian":
            H, more = _for_kernel(checked, recording, box, H, form_of(kernel, sample.d, product))
            notes += more
        return _as_bandwidth(checked, H, notes)

    def select_for(self, recording: Recording) -> Bandwidth:
        """For the Gaussian kernel with no bounds, from an account that the caller needs too."""
        check_size(recording.sample)
        checked = self.checked(recording.sample.d)
        return _as_bandwidth(checked, *_allowing_for_order(checked, recording, ()))

    def answer(self, sample: Sample, floor: np.ndarray | None = None) -> Choice | None:
        """A named method itself, on rows taken at face value.

        Cross-validation does not look below `floor`, and gives None if it has no minimum.
        """
        passes = _PASSES.get(self.method, 1)
        of = "kernel sums" if self.method == "likelihood" else "pair sums"
        with expecting(f"the {self.method!r} bandwidth ('auto' takes seconds)", passes, of):
            return self._answer(sample, floor)

    def _answer(self, sample: Sample, floor: np.ndarray | None) -> Choice | None:
        if self.method in ("ucv", "likelihood"):
            return Uncapped(sample, self.form, self.method, self.r, floor=floor).choose()
        if self.method in criteria.CAPPED:
            return capped(sample, self.form, self.method)
        if self.method == "scv":
            return plugin.smoothed(Working.of(sample, self.form), self.r, self.pilot)
        if self.method == "isj":
            return one_dimension.improved_sheather_jones(sample)
        working = plugin.plugin_working(sample, self.form)
        if self.method == "plugin":
            return plugin.plugin(working, self.r, self.stages, self.pilot)
        if self.method == "sj":
            return one_dimension.sheather_jones(working, self.direct)
        return one_dimension.hall_sheather_jones_marron(working)


def _as_bandwidth(selector: Selector, H: np.ndarray, notes: tuple[str, ...]) -> Bandwidth:
    return Bandwidth(in_form((H + H.T) / 2, selector.form), selector.method, notes)


def _allowing_for_order(selector: Selector, recording: Recording, box: Box) -> Choice:
    sample = recording.sample
    # "auto" can do without far outliers, beside which the other rows may seem to have no spread.
    if selector.method != "auto" or rows_with_spread(sample, selector.form) is None:
        check_spread(sample, selector.form)
    if not selector.serial:
        return _for_gaussian(selector, recording, box)

    def choose(size: float) -> Choice:
        return _for_gaussian(selector, recording.worth(size), box)

    return Series(sample).settled(choose, selector.r)


def _for_gaussian(selector: Selector, recording: Recording, box: Box) -> Choice:
    """A named method gives its published answer, unless the sample's ties would show in it."""
    sample = recording.sample
    if selector.method == "auto":
        H, notes = _on_restored(selector, recording, box)
        return recording.without_combs(H, selector.form), notes
    if selector.method == "normal" or selector.method in rules.RULES:
        rule = rules.RULES.get(selector.method, partial(rules.normal, r=selector.r))
        size = min(recording.most_size, sample.size)
        return rules.rescaled(rule(sample, selector.form), sample.size, size, selector.r), ()
    if recording.is_serial:
        return _on_restored(selector, recording, box)
    published = _within_bounds(selector.answer, sample, box, sample.size, selector.r)
    if published is not None and not recording.shows_at(published[0]):
        H, notes = published
        return H, notes + recording.note_if_under_unit(H)
    if recording.has_ties:
        return _on_restored(selector, recording, box)
    return _without_minimum(selector, sample)


def _on_restored(selector: Selector, recording: Recording, box: Box) -> Choice:
    """The answer for the restored sample, widened to hide the ties in the recorded one."""
    restored = recording.restored

    def answer(rows: Sample) -> Choice | None:
        if selector.method != "auto":
            return selector.answer(rows, recording.least_bandwidth(selector.form))
        # Images at the bounds may have brought more rows than the choice needs.
        few = representative(rows, max(most_rows(rows.d), restored.n))
        if recording.twins and rows.d > 2:
            # Here cross-validation would find the clumps if their size were a little misjudged.
            H = steady(few, selector.form, selector.r)
        else:
            H = auto(few, selector.form, selector.r, recording.least_bandwidth(selector.form))
        return rules.rescaled(H, few.size, rows.size, selector.r), ()

    chosen = _within_bounds(answer, restored, box, recording.size, selector.r)
    H, notes = chosen or _without_minimum(selector, restored)
    wider = recording.widened(H, selector.form, selector.r)
    if wider is not H:
        notes += ("The bandwidth was then widened, to hide the ties.",)
    return wider, recording.notes + notes


def _within_bounds(
    answer: Callable[[Sample], Choice | None], sample: Sample, box: Box, size: float, r: int
) -> Choice | None:
    """The answer once the sample's edges are hidden, for `size` observations like its own."""
    if any(axis.is_bounded for axis in box):
        sample = fetched(sample)
    chosen = answer(bounded.tapered(sample, box))
    if chosen is None:
        return None
    H, notes = chosen
    return rules.rescaled(H, sample.size, size, r), notes


def _without_minimum(selector: Selector, sample: Sample) -> Choice:
    note = f"{selector.method} has no minimum, so the normal reference is used."
    return rules.normal(sample, selector.form, selector.r), (note,)


def _for_kernel(
    selector: Selector, recording: Recording, box: Box, gaussian: np.ndarray, kernel_form: Form
) -> Choice:
    """From the Gaussian's bandwidth. A higher-order kernel also gets its own cross-validation."""
    H = converted(gaussian, kernel_form, recording.sample, selector.r)
    if kernel_form.kernel.order == 2 or selector.method not in ("auto", "ucv") or selector.r:
        return H, ()
    if recording.shows_at(gaussian) or recording.near_twins or selector.serial:
        return H, ()
    rows = fetched(recording.sample)
    if rows.n < recording.sample.n:
        return H, ()
    return cross_validated(H, kernel_form, bounded.tapered(rows, box))
