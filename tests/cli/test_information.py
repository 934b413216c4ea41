"""`gpukde info`."""

from pathlib import Path

import numpy as np

from gpukde.backends.numpy_backend import NumpyBackend
from gpukde.cli import checking, main
from tests.fcs_files import fcs_bytes, tube


def test_info(run, capsys):
    assert run("info")["backends"]["numba"] == {"available": True, "reason": None}
    assert run("info in.csv") == {"n": 120, "columns": ["a", "b", "label"]}
    main(["info"])
    assert "numpy  available" in capsys.readouterr().out


def test_check_tries_every_backend(untried_card, run, monkeypatch):
    monkeypatch.setattr(checking, "ROWS", dict.fromkeys(checking.ROWS, 200))
    summary = run("info --check")
    assert summary["passed"] and not summary["card"]["failures"]
    assert {job["backend"] for job in summary["jobs"]} == {"cuda", "numba", "numpy"}
    assert all(0 < job["error"] <= job["allowed"] for job in summary["jobs"])


def test_check_shows_a_wrong_backend(monkeypatch, capsys):
    monkeypatch.setattr(checking, "ROWS", dict.fromkeys(checking.ROWS, 200))
    spread = NumpyBackend.spread
    monkeypatch.setattr(
        NumpyBackend, "spread", lambda self, rows, w, *rest: spread(self, rows, 1.001 * w, *rest)
    )
    assert main(["info", "--check"]) == 1
    failed = [line for line in capsys.readouterr().out.splitlines() if line.endswith("FAILED")]
    assert len(failed) == 1 and failed[0].startswith("numpy   grid")


def test_info_says_what_is_done_to_each_channel(run, capsys):
    tube("a.fcs", 50, 0)
    assert run("info a.fcs")["markers"] == ["", "", "CD3", "CD4", "CD8"]
    main(["info", "a.fcs", "--transform", "CD4=arcsinh:150"])
    printed = capsys.readouterr().out
    assert "FSC-A: not compensated; linear" in printed
    assert "CD4 (PE-A): compensated by the file's matrix; arcsinh(x / 150)" in printed


def test_raw_leaves_out_the_amplifier(capsys):
    Path("a.fcs").write_bytes(fcs_bytes(np.ones((3, 1)), {"$P1E": "4,0"}, bits=[8]))
    main(["info", "a.fcs"])
    assert "FL1: $PnE 4 decades; not compensated; log" in capsys.readouterr().out
    main(["info", "a.fcs", "--raw"])
    assert "FL1: not compensated; linear" in capsys.readouterr().out
