"""Run the CUDA tests, compute-sanitizer and the GPU benchmarks, and write one report.

Usage: python scripts/gpu_check.py [REPORT [STAGE ...]]

It installs nothing and needs no network. The stages are tests, large, targets and cpu. The first
three take at most 9 minutes together, and the last 8.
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

#: Each stage is (seconds allowed, its commands). Those of one stage run side by side.
STAGES = [
    (30, {"card": "nvidia-smi", "backends": f"{PYTHON} -m gpukde info"}),
    (
        270,
        {
            "tests": f"{PYTEST} -n auto --maxprocesses 12 --continue-on-collection-errors",
            "memcheck": SANITIZE.format("memcheck"),
            "racecheck": SANITIZE.format("racecheck"),
        },
    ),
    (90, {"large": f"{PYTEST} benchmarks/on_device.py"}),
    (150, {"targets": f"{BENCHMARKS} -k 'not beside'"}),
    (480, {"cpu": f"{BENCHMARKS} -k beside"}),
]


def run_stage(seconds, commands):
    """For each command, its name, its outcome and its output."""
    deadline, running = time.monotonic() + seconds, []
    environment = {**os.environ, "GPUKDE_REQUIRE_GPU": "1", "PYTHONUNBUFFERED": "1"}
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
    report = Path(sys.argv[1] if len(sys.argv) > 1 else "gpu-report.md")
    results = []
    wanted = {"card", *sys.argv[2:]}
    for seconds, commands in STAGES:
        if len(wanted) > 1 and wanted.isdisjoint(commands):
            continue
        results += run_stage(seconds, commands)
        summary = "\n".join(f"- {name}: {outcome}" for name, outcome, _ in results)
        details = "".join(f"\n## {name}\n\n```\n{output}\n```\n" for name, _, output in results)
        report.write_text(f"# GPU check\n\n{summary}\n{details}")
        if results[0][1] != "passed":  # There is no GPU.
            break
    print(f"{summary}\nwrote {report}")
    return any(outcome != "passed" for _, outcome, _ in results)


if __name__ == "__main__":
    sys.exit(main())
