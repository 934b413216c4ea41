"""Time every function on a very skewed sample and on a mild one, and measure its memory.

Usage: python -m benchmarks.study_skewed [PATTERN]
"""

import re
import sys
import tracemalloc
import warnings
from functools import partial

import numpy as np

from benchmarks.everything import clocks, jobs
from benchmarks.everything.cases import Case
from tests.samples import mixture

ROWS = 10**6
SECONDS_ALLOWED = 30


def peak_megabytes(call):
    """Of the arrays that the call makes, its result included."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main(pattern=""):
    warnings.simplefilter("ignore")
    mild = Case("mixture", mixture(ROWS, 2))
    skewed = Case("log-normal", np.random.default_rng(7).lognormal(0, 1.5, (ROWS, 2)))
    print("| job | mixture | log-normal | ratio | MB on the log-normal |")
    for job in jobs.JOBS:
        if 2 in job.dimensions and re.search(pattern, job.name):
            calls = [partial(job.ours, case) for case in (mild, skewed)]
            first, second = (clocks.here(call, None, SECONDS_ALLOWED) for call in calls)
            memory = np.nan if second.stopped else peak_megabytes(calls[1])
            times = f"{first.seconds:.3g} | {'>' * second.stopped}{second.seconds:.3g}"
            ratio = second.seconds / first.seconds
            print(f"| {job.name} | {times} | {ratio:.1f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
