"""Time one call in R, which needs Rscript on the PATH, without its start-up."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def r_call(folder, package, X, call):
    """A function that makes the call on the matrix x, and waits for it."""
    if not shutil.which("Rscript"):
        pytest.skip(f"needs R with the package {package}")
    X.T.tofile(folder / "x")
    script = (
        f"suppressWarnings(library({package}));"
        f"x <- matrix(readBin('{folder}/x', 'double', {X.size}), {len(X)}); cat('\\n');"
        f"flush(stdout()); go <- readLines('stdin', 1); y <- {call};"
        "cat('done\\n'); flush(stdout())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["Rscript", "-e", script], **pipes) as r:
        r.stdout.readline()

        def run():
            print(file=r.stdin, flush=True)
            assert r.stdout.readline() == "done\n"

        yield run
