"""Time every public function and command beside its fastest peer, worst ratio first.

Usage: python -m benchmarks.everything [--fcs FILE] [-k PATTERN] [-n ROWS ...] [-d COLUMNS ...]

A peer is stopped once it has clearly lost, so its time may be a lower bound, marked ">".
Beside a peer that bins the data with an error over 1e-4, we are timed again with a tenth of that
error as `rtol`, up to 1e-2. Both times are shown, and the ratio is to the shorter.
"""

import argparse
import copy
import math
import re
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.everything import clocks, interfaces, jobs, learning, maps, others
from benchmarks.everything.cases import Case, channels, skewed
from benchmarks.everything.clocks import Timing
from benchmarks.everything.jobs import ALL

#: Rows in which the peer takes less than this many seconds have no target.
NOTICEABLE = 0.01
#: The peers whose errors come from binning the data.
BINNING = ("KDEpy", "statsmodels", "ks", "feature")
#: Beside a larger error of theirs, `rtol` may be a tenth of it, up to the loosest.
CLOSE_ENOUGH = 1e-4
LOOSEST = 1e-2


class Row(NamedTuple):
    job: str
    sample: str
    n: int
    d: int
    ours: Timing
    peer: str = ""
    theirs: Timing | None = None
    rtol: float = math.nan  # the looser one that the peer's error allows
    looser: Timing | None = None

    @property
    def ratio(self):
        both_stopped = self.theirs and self.theirs.stopped and self.ours.stopped
        seconds = min(timing.seconds for timing in (self.ours, self.looser) if timing)
        return self.theirs.seconds / seconds if self.theirs and not both_stopped else math.inf

    @property
    def has_target(self):
        return self.ratio < math.inf and self.theirs.seconds > NOTICEABLE

    def __str__(self):
        def cells(timing):
            error = "" if math.isnan(timing.error) else f"{timing.error:.0e}"
            return [f"{'>' * timing.stopped}{timing.seconds:.3g}", error]

        peer = [self.peer, *cells(self.theirs)] if self.theirs else [""] * 3
        ratio = f"{'>' * self.theirs.stopped}{self.ratio:.3g}" if self.ratio < math.inf else ""
        looser = [f"{self.rtol:.0e}", *cells(self.looser)] if self.looser else [""] * 3
        every = [*self[:4], *cells(self.ours), *peer, *looser, ratio]
        return f"| {' | '.join(map(str, every))} |"


def measure(job, case, r, limit):
    error = job.error and partial(job.error, case)
    ours = clocks.here(partial(job.ours, case), error, limit)
    row, patience = Row(job.name, case.name, case.n, case.d, ours), max(0.5, 2.2 * ours.seconds)
    small = Case(case.name, case.X[:60])
    for name, (dimensions, call) in job.peers.items():
        if case.d not in dimensions or ours.stopped:
            continue
        if isinstance(call, str):
            text = call.format(H="h=h" if case.d == 1 else "H=H", f="h" if case.d == 1 else "H")
            theirs = r.time(text, case, error if "$" in call else None, patience)
        else:
            warm_up = partial(call, small) if name in ("KeOps", "KDEpy") else lambda: None
            theirs = clocks.forked(partial(call, case), warm_up, error, patience)
        if theirs and (not row.theirs or theirs.seconds < row.theirs.seconds):
            row, patience = (
                row._replace(peer=name, theirs=theirs),
                min(patience, theirs.seconds + 0.1),
            )
    if row.peer in BINNING and row.theirs.error > CLOSE_ENOUGH:
        looser = copy.copy(case)
        looser.rtol = min(row.theirs.error / 10, LOOSEST)
        timing = clocks.here(partial(job.ours, looser), error, limit)
        row = row._replace(rtol=looser.rtol, looser=timing)
    return row


def report(rows):
    head = (
        "| job | sample | n | d | seconds | error | peer | seconds | error "
        "| looser rtol | seconds | error | ratio |\n" + "|---" * 13 + "|"
    )
    aimed = sorted((row for row in rows if row.has_target), key=lambda row: row.ratio)
    rest = sorted((row for row in rows if not row.has_target), key=lambda row: -row.ours.seconds)
    met = sum(row.ratio >= 2 for row in aimed)
    print(f"\n## Twice as fast in {met} of the {len(aimed)} rows that take a peer over 10 ms\n")
    print(head, *aimed, "\n## The other rows, slowest first\n", head, *rest, sep="\n")
    print("\n## Time that grows over 200 times from 1e4 rows to 1e6\n")
    small = {(row.job, row.d): row.ours.seconds for row in rows if row.n == 10**4}
    for row in rows:
        growth = row.ours.seconds / small.get((row.job, row.d), math.inf)
        if row.n == 10**6 and (growth > 200 or row.ours.stopped):
            print(f"- {row.job}, d = {row.d}: {'>' * row.ours.stopped}{growth:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--fcs", type=Path, help="also time channels of this file; it needs 9")
    parser.add_argument("-k", default="", metavar="PATTERN", help="only jobs whose names match")
    parser.add_argument("-n", type=float, nargs="*", default=[1e2, 1e4, 1e6])
    parser.add_argument("-d", type=int, nargs="+", default=ALL)
    parser.add_argument("--limit", type=int, default=10, help="seconds allowed for a call of ours")
    arguments, rows = parser.parse_args(), []
    warnings.simplefilter("ignore")
    others.load()
    makers = [("skewed", partial(skewed, int(n))) for n in arguments.n]
    makers += [("FCS", partial(channels, arguments.fcs))] if arguments.fcs else []
    with tempfile.TemporaryDirectory() as folder:
        r = clocks.R(Path(folder))
        for case in (Case(name, make(d)) for name, make in makers for d in arguments.d):
            for job in jobs.JOBS + learning.JOBS + maps.JOBS + interfaces.JOBS:
                if case.d in job.dimensions and re.search(arguments.k, job.name):
                    try:
                        rows.append(measure(job, case, r, arguments.limit))
                    except ValueError as refusal:
                        print(f"{job.name}, n = {case.n}, d = {case.d}: {refusal}")
                        continue
                    print(rows[-1], file=sys.stderr)
    report(rows)


main()
