"""The cytometry commands, each in a new process, once the kernels are compiled."""

import csv
import os
import shutil
import subprocess
import sys

import pytest

from tests.fcs_files import STEPS, tube


def command(folder, text):
    """Run it, and return its peak memory as a remark."""
    arguments = [sys.executable, "-m", "gpukde", *text.split()]
    process = subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"peak {usage.ru_maxrss / 1e6:.2f} GB"


def test_a_real_file(timed, tmp_path, pytestconfig):
    shutil.copy(pytestconfig.getoption("fcs") or pytest.skip("needs --fcs"), tmp_path / "a.fcs")
    text = "populations a.fcs -c CD20 -c CD10 --plot p.png"
    timed(
        "populations with a plot",
        "a real file",
        lambda: command(tmp_path, text),
        error=str,
        target="<= 3 s",
    )


def test_ten_million_events(timed, tmp_path):
    # In a process of its own, as a child's peak memory starts from its parent's.
    script = (
        f"from tests.fcs_files import tube; tube({str(tmp_path / 'a.fcs')!r}, 10**7, 0, extra=7)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    text = "populations a.fcs -c CD4 -c CD8 --plot p.png --table t.csv"
    name = "1e7 events, 12 channels"
    timed(
        "populations with a plot",
        name,
        lambda: command(tmp_path, text),
        error=str,
        target="<= 15 s",
        rounds=2,
    )


def test_a_plate(timed, tmp_path):
    truths = {f"{k}.fcs": tube(tmp_path / f"{k}.fcs", 10**5, seed=k) for k in range(96)}

    def gate_in_steps():
        (tmp_path / "gates.xml").unlink(missing_ok=True)
        for step in STEPS:
            command(tmp_path, f"populations {' '.join(truths)} {step} --gates gates.xml")
        command(tmp_path, f"gate {' '.join(truths)} --gates gates.xml --table t.csv")

    def worst(_):
        table = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
        shares = {(row["file"], row["population"]): float(row["share"]) for row in table}
        errors = [
            abs(shares[file, k] - v) for file, truth in truths.items() for k, v in truth.items()
        ]
        return f"worst {100 * max(errors):.3f} points"

    timed(
        "96 files of 1e5 events",
        "three steps, then gate",
        gate_in_steps,
        error=worst,
        target="<= 60 s",
        rounds=2,
    )
