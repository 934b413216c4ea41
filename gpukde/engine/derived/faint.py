"""Rows too light for float64 weights still decide the log of a sum far from all other rows."""

import math
from collections.abc import Callable

from gpukde.backends.base import Array
from gpukde.data import foreign
from gpukde.data.sample import Sample


def with_faint_rows(sample: Sample, logs_of: Callable[[Sample], Array], are_means: bool) -> Array:
    """Log sums over the whole sample, from a function that leaves out a sample's `faint` rows.

    The sums `are_means` if they are divided by their sample's total weight.
    """
    logs = logs_of(sample)
    if faint := sample.faint_part():
        part, log_unit = faint
        if are_means:
            log_unit += math.log(part.total / sample.total)
        faint_logs = with_faint_rows(part, logs_of, are_means) + log_unit
        logs = foreign.namespace(logs).logaddexp(logs, faint_logs)
    return logs
