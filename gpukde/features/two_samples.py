"""Two samples side by side: checked together, pooled, and given their bandwidths."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpukde.bandwidth import rules
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.bandwidth.subsample import fetched
from gpukde.data import inputs
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.runtime.settings import Settings


class TwoSamples:
    """`each` sample, with the second's columns matched to the first's, and their `sizes`."""

    def __init__(
        self, X1: Any, X2: Any, sample_weight: Any, counts: Any, settings: dict[str, Any]
    ) -> None:
        weights = _pair(sample_weight, "sample_weight")
        counts = _pair(counts, "counts")
        checked = Settings(**settings)
        first = _prepared("X1", X1, weights[0], counts[0], checked)
        second = _prepared("X2", inputs.matched(X2, first, "X2"), weights[1], counts[1], checked)
        given = len(inputs.column_names(X2) or ()) or second.d
        if first.d != given:
            raise ValueError(f"X1 has {first.d} column(s) and X2 has {given}; they must match")
        self.each = [first, replace(second, names=first.names or second.names, units=first.units)]
        self.sizes = np.array([sample.size for sample in self.each])
        self.are_weighted = any(s.is_weighted and not s.are_counts for s in self.each)

    @cached_property
    def _parts(self) -> list[Sample]:
        return [fetched(sample) for sample in self.each]

    @cached_property
    def pooled(self) -> Sample:
        """Both samples' rows in memory, each weighted by its size; of rows elsewhere, a part."""
        first, second = self._parts
        weights = None
        if first.is_weighted or second.is_weighted:
            weights = np.concatenate([part.shares * part.size for part in self._parts])
            weights = weights / weights.max() if self.are_weighted else np.round(weights)
        limits = np.concatenate([sample.limits for sample in self.each])
        return first.with_rows(
            rows=np.concatenate([first.rows, second.rows]),
            limits=np.array([limits.min(axis=0), limits.max(axis=0)]),
            weights=weights,
            are_counts=weights is not None and not self.are_weighted,
            names=first.names or second.names,
            precision=max(first.precision, second.precision),
            kept=None,
        )

    def bandwidths(self, common: Any, each: Any, form: str | None) -> tuple[Bandwidth, ...]:
        """One for each sample: its own if given, or else one from the pooled rows."""
        if each is not None:
            if not is_auto(common):
                raise ValueError("both bandwidth and bandwidths were given; pass only one of them")
            pairs = zip(self.each, _pair(each, "bandwidths"), strict=True)
            return tuple(settle_bandwidth(sample, given, form) for sample, given in pairs)
        # A test gains power from more smoothing than suits the density itself.
        r = 2 if is_auto(common) else 0
        chosen = settle_bandwidth(self.pooled, common, form, r)
        if isinstance(common, str):
            # A difference is as noisy as the smaller sample, however large the other is.
            worth = 4 * self.sizes.prod() / self.sizes.sum()
            chosen_from = sum(part.size for part in self._parts)
            chosen = replace(chosen, H=rules.rescaled(chosen.H, chosen_from, worth, r))
        return chosen, chosen


def is_auto(bandwidth: Any) -> bool:
    return isinstance(bandwidth, str) and bandwidth == "auto"


def _prepared(name: str, X: Any, sample_weight: Any, counts: Any, settings: Settings) -> Sample:
    try:
        return prepare(X, sample_weight, counts, settings)
    except (ValueError, TypeError) as error:
        raise type(error)(f"in the sample {name}: {error}") from None


def _pair(values: Any, argument: str) -> Sequence[Any]:
    if values is None:
        return None, None
    if not isinstance(values, tuple | list) or len(values) != 2:
        raise ValueError(f"{argument} must be a pair, with one entry for each sample")
    return values
