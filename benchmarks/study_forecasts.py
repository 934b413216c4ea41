"""Whether each job on 1e6 rows of 8 columns finishes soon, or else says how long it will take.

Usage: python -m benchmarks.study_forecasts [PATTERN] [SECONDS]

A job is stopped once it has said so, or after SECONDS, by default 60.
"""

import logging
import re
import signal
import sys
import warnings
from time import perf_counter

from benchmarks.everything import jobs, learning
from benchmarks.everything.cases import Case, skewed


class Stop(BaseException):
    pass


class StopAtForecast(logging.Handler):
    def emit(self, record):
        raise Stop(record.getMessage())


def stop(*_):
    raise Stop("still silent")


def outcome(job, case, limit):
    signal.signal(signal.SIGALRM, stop)
    signal.alarm(limit)
    try:
        job.ours(case)
    except (Stop, ValueError) as reason:
        return str(reason)
    finally:
        signal.alarm(0)
    return "finished"


def main(pattern="", limit="60"):
    warnings.simplefilter("ignore")
    logging.getLogger("gpukde").addHandler(StopAtForecast())
    case = Case("skewed", skewed(10**6, 8))
    for job in jobs.JOBS + learning.JOBS:
        if case.d in job.dimensions and re.search(pattern, job.name):
            began = perf_counter()
            said = outcome(job, case, int(limit))
            print(f"| {job.name} | {perf_counter() - began:.1f} s | {said} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
