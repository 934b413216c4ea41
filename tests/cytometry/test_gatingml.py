"""Gating-ML documents."""

from pathlib import Path

import numpy as np
import pytest

from gpukde.cytometry import (
    Dimension,
    Gate,
    Gates,
    Linear,
)


def one_gate():
    gates = Gates()
    gates.add(Gate("A", None, (Dimension("FL1", None, Linear()),), box=np.array([[0, np.inf]])))
    return gates


def test_write_replaces_only_gating_ml_unless_forced():
    Path("data.csv").write_text("a,b\n1,2\n")
    with pytest.raises(FileExistsError, match="force=True"):
        one_gate().write("data.csv")
    assert Path("data.csv").read_text() == "a,b\n1,2\n"
    Gates().write("data.csv", force=True)
    one_gate().write("data.csv")
    assert Gates.read("data.csv").names == ["A"]


def test_comments_and_instructions_are_kept_wherever_they_are():
    declaration, body = one_gate().to_bytes().decode().split("\n", 1)
    body = body.replace("</gating:Gating-ML>", "<?inside x?></gating:Gating-ML>")
    Path("g.xml").write_text(f"{declaration}<!--first--><?style a?>{body}<!--last-->")
    Gates.read("g.xml").without_step(None, ["FL2"]).write("g.xml")
    text = Path("g.xml").read_text()
    parts = [
        "<!--first-->",
        "<?style a?>",
        "<gating:G",
        "<?inside x?>",
        "</gating:G",
        "<!--last-->",
    ]
    assert [text.count(part) for part in parts] == [1] * 6
    assert sorted(parts, key=text.index) == parts
