"""Gating-ML documents."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gpukde.cytometry import Dimension, Gate, Gates, Linear, Spillover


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


def as_another_program_writes(body):
    """Gates from elements with the prefixes g, t and d."""
    uri = "http://www.isac-net.org/std/Gating-ML/v2.0"
    Path("g.xml").write_text(
        f'<g:Gating-ML xmlns:g="{uri}/gating" xmlns:t="{uri}/transformations" '
        f'xmlns:d="{uri}/datatypes">{body}</g:Gating-ML>'
    )
    return Gates.read("g.xml")


def rectangle(attributes, channel="FL1", compensation="uncompensated"):
    return (
        f'<g:RectangleGate {attributes}><g:dimension g:min="0" g:compensation-ref="{compensation}">'
        f'<d:fcs-dimension d:name="{channel}"/></g:dimension></g:RectangleGate>'
    )


def test_a_matrix_that_is_inverted_already():
    def channels(*names):
        return "".join(f'<d:fcs-dimension d:name="{name}"/>' for name in names)

    spectra = "".join(
        f'<t:spectrum><t:coefficient t:value="{a}"/><t:coefficient t:value="{b}"/></t:spectrum>'
        for a, b in [(1, -0.25), (0, 1)]
    )
    gates = as_another_program_writes(
        '<t:spectrumMatrix t:id="m" t:matrix-inverted-already="true">'
        f"<t:fluorochromes>{channels('FITC', 'PE')}</t:fluorochromes>"
        f"<t:detectors>{channels('FL1', 'FL2')}</t:detectors>{spectra}</t:spectrumMatrix>"
        + rectangle('g:id="A"', "PE", "m")
    )
    matrix = Spillover(("FL1", "FL2"), ((1, 0.25), (0, 1)))
    assert gates["A"].dimensions == (Dimension("FL2", matrix, Linear()),)


def test_a_gate_that_is_its_own_ancestor():
    loop = rectangle('g:id="A" g:parent_id="B"') + rectangle('g:id="B" g:parent_id="A"')
    with pytest.raises(ValueError, match="its own ancestor"):
        as_another_program_writes(loop).lineage("A")


def test_redoing_a_step_removes_only_our_gates_of_that_step():
    gates = as_another_program_writes(rectangle('g:id="theirs"'))
    gates.add(one_gate()["A"])
    gates.add(replace(one_gate()["A"], name="child", parent="theirs"))
    assert gates.without_step(None, ["FL1"]).names == ["theirs", "child"]
    assert gates.names == ["theirs", "A", "child"]


def test_a_gate_that_a_boolean_gate_needs_is_not_removed():
    gates = as_another_program_writes(
        '<g:BooleanGate g:id="notA"><g:not><g:gateReference g:ref="A"/></g:not></g:BooleanGate>'
    )
    gates.add(one_gate()["A"])
    with pytest.raises(ValueError, match="others depend on 'A'"):
        gates.without_step(None, ["FL1"])
