"""Run the CUDA tests, compute-sanitizer and the GPU benchmarks, and write one report.

Usage: python scripts/gpu_check.py [--rehearse] [REPORT [STAGE ...]]

It installs nothing and needs no network. The stages are tests, large, targets and cpu. Each takes
under 10 minutes, with the check of the card that comes first. With --rehearse it needs no GPU: the
last three stages run at tiny sizes on the host harness, and their times mean nothing.
"""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = shlex.quote(sys.executable)
PYTEST = f"{PYTHON} -m pytest -q --tb=short -p no:cacheprovider"
BENCHMARKS = f"{PYTEST} benchmarks/bench_gpu.py"
SANITIZE = f"compute-sanitizer --error-exitcode 1 --tool {{}} {PYTHON} -m tests.cuda_workout"
NEEDS_CUDA = 'import gpukde; gpukde.KDE(1, backend="cuda").fit([0])'

#: Each stage is (seconds allowed, its commands). Those of one stage run side by side.
STAGES = [
    # It runs alone, as the rates that it measures are kept for the planner.
    (90, {"card": f"nvidia-smi && {PYTHON} -m gpukde info --check && {PYTHON} -c '{NEEDS_CUDA}'"}),
    (
        480,
        {
            "tests": f"{PYTEST} -rs -n auto --maxprocesses 12 --continue-on-collection-errors",
            "memcheck": SANITIZE.format("memcheck"),
            "racecheck": SANITIZE.format("racecheck"),
        },
    ),
    (180, {"large": f"{PYTEST} benchmarks/on_device.py"}),
    (300, {"targets": f"{BENCHMARKS} -k 'not beside'"}),
    (480, {"cpu": f"{BENCHMARKS} -k beside"}),
]


def run_stage(seconds, commands, variable):
    """For each command, its name, its outcome and its output."""
    deadline, running = time.monotonic() + seconds, []
    environment = {**os.environ, variable: "1", "PYTHONUNBUFFERED": "1"}
    for name, command in commands.items():
        log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=ROOT,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        running.append((name, process, log))
    for name, process, log in running:
        try:
            status = process.wait(max(deadline - time.monotonic(), 0))
            outcome = f"FAILED with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            outcome = f"FAILED: stopped after {seconds} s"
        with log:
            log.seek(0)
            yield name, outcome, log.read()[-20_000:]


def main():
    arguments = [each for each in sys.argv[1:] if each != "--rehearse"]
    is_rehearsal = "--rehearse" in sys.argv
    report = Path(arguments[0] if arguments else "gpu-report.md")
    names = [next(iter(commands)) for _, commands in STAGES]
    if unknown := set(arguments[1:]) - set(names):
        sys.exit(f"there is no stage {unknown.pop()!r}; use {', '.join(names)}")
    wanted = {"card", *(arguments[1:] or names)} - ({"card", "tests"} if is_rehearsal else set())
    variable = "GPUKDE_REHEARSAL" if is_rehearsal else "GPUKDE_REQUIRE_GPU"
    results = []
    summary = ""
    for name, (seconds, commands) in zip(names, STAGES, strict=True):
        if name not in wanted:
            continue
        results += run_stage(seconds, commands, variable)
        summary = "\n".join(f"- {name}: {outcome}" for name, outcome, _ in results)
        details = "".join(f"\n## {name}\n\n```\n{output}\n```\n" for name, _, output in results)
        report.write_text(
            f"# GPU check{', rehearsed with no GPU' * is_rehearsal}\n\n{summary}\n{details}"
        )
        if name == "card" and results[0][1] != "passed":  # There is no GPU that can be used.
            break
    print(f"{summary}\nwrote {report}")
    return any(outcome != "passed" for _, outcome, _ in results)


if __name__ == "__main__":
    sys.exit(main())
