"""Two samples side by side: checked together, pooled, and given their bandwidths."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.data import inputs
from gpukde.data.sample import Sample
from gpukde.runtime.settings import Settings


class TwoSamples:
    def __init__(
        self, X1: Any, X2: Any, sample_weight: Any, counts: Any, settings: dict[str, Any]
    ) -> None:
        weights, counts = _pair(sample_weight, "sample_weight"), _pair(counts, "counts")
        checked = Settings(**settings)
        first = _prepared("X1", X1, weights[0], counts[0], checked)
        second = _prepared("X2", inputs.matched(X2, first, "X2"), weights[1], counts[1], checked)
        given = len(inputs.column_names(X2) or ()) or second.d
        if first.d != given:
            raise ValueError(f"X1 has {first.d} column(s) and X2 has {given}; they must match")
        self.each = [first, replace(second, names=first.names or second.names, units=first.units)]
        self.sizes = np.array([sample.size for sample in self.each])
        self.are_weighted = any(s.weights is not None and not s.are_counts for s in self.each)

    @cached_property
    def pooled(self) -> Sample:
        """All the rows, with each sample weighted by its size."""
        first, second = self.each
        weights = None
        if first.weights is not None or second.weights is not None:
            weights = np.concatenate([sample.shares * sample.size for sample in self.each])
            weights = weights / weights.max() if self.are_weighted else np.round(weights)
        limits = np.concatenate([first.limits, second.limits])
        return replace(
            first,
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
            if not (isinstance(common, str) and common == "auto"):
                raise ValueError("both bandwidth and bandwidths were given; pass only one of them")
            pairs = zip(self.each, _pair(each, "bandwidths"), strict=True)
            return tuple(settle_bandwidth(sample, given, form) for sample, given in pairs)
        # A test gains power from more smoothing than suits the density itself.
        r = 2 if isinstance(common, str) and common == "auto" else 0
        chosen = settle_bandwidth(self.pooled, common, form, r)
        if isinstance(common, str):
            # A difference is as noisy as the smaller sample, however large the other is.
            fewer = 4 * self.sizes.prod() / self.sizes.sum() ** 2
            chosen = replace(chosen, H=chosen.H * fewer ** (-2 / (len(chosen.H) + 2 * r + 4)))
        return chosen, chosen


def _prepared(name: str, X: Any, sample_weight: Any, counts: Any, settings: Settings) -> Sample:
    try:
        return Sample.prepare(X, sample_weight, counts, settings)
    except (ValueError, TypeError) as error:
        raise type(error)(f"in the sample {name}: {error}") from None


def _pair(values: Any, argument: str) -> Sequence[Any]:
    if values is None:
        return None, None
    if not isinstance(values, tuple | list) or len(values) != 2:
        raise ValueError(f"{argument} must be a pair, with one entry for each sample")
    return values
