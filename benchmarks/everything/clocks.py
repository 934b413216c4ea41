"""Time a call in this process, in a fork of it, or in R, and stop it when it has taken too long."""

import math
import multiprocessing
import shutil
import signal
import subprocess
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numba.core import event


class Timing(NamedTuple):
    seconds: float
    error: float = math.nan
    stopped: bool = False  # Then `seconds` is a lower bound.


def best_of(call, finished=lambda seconds: None):
    """The least time, and a result. Only a call that takes seconds, compiling aside, runs once."""
    times = []
    while len(times) < 7 and sum(times) < (0.3 if len(times) > 1 else 4):
        began = perf_counter()
        with event.install_recorder("numba:compile") as compiled:
            result = call()
        seconds = perf_counter() - began
        finished(seconds)
        if not compiled.buffer:
            times.append(seconds)
    return min(times), result


def here(call, error, limit):
    def stop(*_):
        raise KeyboardInterrupt(limit)

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(limit)
    try:
        seconds, result = best_of(call, lambda _: signal.alarm(limit))
    except KeyboardInterrupt as interrupt:
        if not interrupt.args:
            raise
        return Timing(limit, stopped=True)
    finally:
        signal.alarm(0)
    return Timing(seconds, error(result) if error else math.nan)


def forked(call, warm_up, error, limit):
    """Compiled loops cannot be interrupted, so a peer runs in a process that can be ended."""
    ours, theirs = multiprocessing.Pipe()

    def work():
        warm_up()
        theirs.send(None)
        seconds, result = best_of(call, theirs.send)
        theirs.send(Timing(seconds, error(result) if error else math.nan))

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    theirs.close()
    try:
        ours.recv()
        if not ours.poll(limit):
            return Timing(limit, stopped=True)
        while not isinstance(message := ours.recv(), Timing):
            pass
        return message
    except EOFError:  # It failed, and has printed why.
        return None
    finally:
        process.kill()
        process.join()


_SERVER = """
suppressMessages(suppressWarnings({library(ks); library(feature)})); pdf(NULL)
for (name in c('ks', 'feature')) invisible(eapply(asNamespace(name), force))
numbers <- function(file) readBin(file, 'double', file.size(file) / 8)
timed <- function(call) {
  began <- Sys.time(); y <- suppressWarnings(eval(call, globalenv()))
  list(as.double(Sys.time() - began, units = 'secs'), if (is.numeric(y)) as.double(y) else 0)
}
within <- function(call, limit) {
  job <- parallel::mcparallel(timed(call), silent = TRUE)
  found <- parallel::mccollect(job, wait = FALSE, timeout = limit)
  if (is.null(found)) { tools::pskill(job$pid, 9L); suppressWarnings(parallel::mccollect(job)) }
  found[[1]]
}
serve <- function(call, limit, file) {
  found <- within(substitute(call), limit)
  if (is.null(found)) return(Inf)
  if (!is.list(found)) return(NaN)
  writeBin(found[[2]], file)
  if (found[[1]] > 0.3) return(found[[1]])
  again <- within(substitute(min(replicate(3, timed(quote(call))[[1]]))), 9)
  min(found[[1]], again[[2]])
}
input <- file('stdin'); open(input)
while (length(line <- readLines(input, 1))) { cat(eval(str2lang(line)), '\\n'); flush(stdout()) }
"""


class R:
    """One R process. Calls see the sample x, its halves a and b, the points p, h, H and size."""

    def __init__(self, folder):
        self.case = self.process = None
        if shutil.which("Rscript"):
            (folder / "server.R").write_text(_SERVER)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.process = subprocess.Popen(["Rscript", folder / "server.R"], **pipes)

    def time(self, call, case, error, limit):
        if not self.process:
            return None
        if case is not self.case:
            self._load(case)
        seconds = self._ask(f"serve({call}, {limit}, '{case.folder}/y')")
        if not math.isfinite(seconds):
            return Timing(limit, stopped=True) if seconds > 0 else None
        return Timing(seconds, error(np.fromfile(case.folder / "y")) if error else math.nan)

    def _load(self, case):
        self.case = case
        arrays = dict(zip("xpabH", [case.X, case.P, *case.halves, case.H], strict=True))
        for name, array in arrays.items():
            array.T.tofile(case.folder / name)
            self._ask(
                f"{{{name} <- drop(matrix(numbers('{case.folder}/{name}'), {len(array)})); 0}}"
            )
        self._ask(f"{{h <- sqrt(diag(as.matrix(H))); size <- rep({case.size or 0}, {case.d}); 0}}")

    def _ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())
