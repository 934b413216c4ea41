"""Gating-ML documents."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gpukde.cytometry import (
    Boolean,
    Dimension,
    Ellipsoid,
    Gate,
    Gates,
    Hyperlog,
    Linear,
    Log,
    Logicle,
    Ratio,
    Spillover,
    apply_gates,
    read_fcs,
)
from tests.cytometry.peers import flowkit_members
from tests.fcs_files import OTHERS_GATES, SPILL, fcs_bytes, needs_gates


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


def test_two_gates_with_one_id_are_refused():
    with pytest.raises(ValueError, match="the id 'A' twice"):
        as_another_program_writes(rectangle('g:id="A"') + rectangle('g:id="A"', "FL2"))


def test_the_work_on_a_chain_of_gates_grows_with_its_length(read):
    sample = read(fcs_bytes(np.ones((5, 1))))

    def calls(length):
        made = []
        links = [rectangle(f'g:id="G{k + 1}" g:parent_id="G{k}"') for k in range(length - 1)]
        sys.setprofile(lambda *_: made.append(None))
        try:
            gates = as_another_program_writes("".join([*links, rectangle('g:id="G0"')]))
            assert apply_gates(sample, gates).counts[0][-1].events == 5
            assert len(Gates.of(gates.lineage(f"G{length - 1}")).names) == length
        finally:
            sys.setprofile(None)
        return len(made)

    calls(2)  # The first run also imports modules.
    assert calls(200) < 4.2 * calls(50)


@needs_gates
def test_the_compliance_set_event_for_event_as_read_and_as_written_again():
    folder = OTHERS_GATES / "compliance"
    sample = read_fcs(folder / "data1.fcs")
    truths = {
        path.stem.removeprefix("Results_"): np.flatnonzero(np.array(path.read_text().split(), int))
        for path in folder.glob("truth/*.txt")
    }
    truths["ParRectangle1"] = truths.pop("ParQuadRect")
    matched = set()
    for path in [*folder.glob("gml/*_gate.xml"), folder / "gml" / "gml_all_gates.xml"]:
        gates = Gates.read(path)
        Gates.of(gates.in_order(gates.names)).write("again.xml")
        again = Gates.read("again.xml")
        counts = {count.population: count.events for count in apply_gates(sample, gates).counts[0]}
        for name in truths.keys() & gates.names:
            np.testing.assert_array_equal(gates.events(sample, name), truths[name], name)
            np.testing.assert_array_equal(again.events(sample, name), truths[name], name)
            assert counts[name] == len(truths[name])
            matched.add(name)
    assert len(matched) == 51


def test_flowkit_selects_the_same_events_in_every_kind_of_gate_that_is_written():
    r = np.random.default_rng(0)
    events = np.c_[r.lognormal(7, 1, (2000, 5)), np.arange(2000)].round()
    events[:3, 4] = 0
    keywords = {"$P4N": "FSC-A", "$P5N": "FSC-H", "$P6N": "Time", "$TIMESTEP": 0.25}
    Path("a.fcs").write_bytes(fcs_bytes(events, keywords))
    matrix = Spillover.of(["FL1", "FL2", "FL3"], SPILL, "")
    stains = (Dimension("FL1", matrix, Logicle()), Dimension("FL2", matrix, Hyperlog()))
    area_by_height = Dimension("FSC-A", ratio=Ratio("FSC-H", A=2, B=10, C=-1))
    triangle = np.array([[0, 0], [3000, 0], [3000, 3000.0]])
    ellipse = Ellipsoid(np.array([0.45, 0.45]), np.array([[0.02, 0.01], [0.01, 0.02]]), 1.5)
    written = [
        Gate("steady", None, (Dimension("Time"),), box=np.array([[25, 450]])),
        Gate("singlets", "steady", (area_by_height,), box=np.array([[-np.inf, 9]])),
        Gate(
            "logged",
            None,
            (area_by_height._replace(scale=Log(10, 2)),),
            box=np.array([[0.5, np.inf]]),
        ),
        Gate("tight", "singlets", stains, ellipsoid=ellipse),
        Gate("rest", "steady", (Dimension("FSC-A"), Dimension("FL3")), triangle, outside=True),
        Gate(
            "mixed",
            None,
            (Dimension("FSC-A", matrix), stains[0]),
            box=np.array([[900, 5e3], [0.4, 1]]),
        ),
        *Gate.quadrants("singlets", stains, {"CD4": 0.45, "CD8": 0.4}),
        Gate("either", "steady", boolean=Boolean("or", ("CD4+CD8-", "logged"), ("logged",))),
        Gate("both", None, boolean=Boolean("and", ("either", "tight"))),
        Gate("child", "either", (Dimension("FL3"),), box=np.array([[1000, np.inf]])),
    ]
    Gates.of(written).write("g.xml")
    gates = Gates.read("g.xml")
    sample = read_fcs("a.fcs")
    theirs = flowkit_members("a.fcs", "g.xml")
    assert len(theirs) == len(gates.names) == len(written) + 1
    for gate_id, members in theirs.items():
        assert 0 < members.sum() < 2000
        np.testing.assert_array_equal(gates.events(sample, gate_id), np.flatnonzero(members))
    assert gates.events(sample, "steady").tolist() == list(range(100, 1800))
    for gate in written:
        assert gate.outside or (gates[gate.name].dimensions, gates[gate.name].boolean) == (
            gate.dimensions,
            gate.boolean,
        )


def test_a_ratio_with_no_denominator_still_counts_in_the_parent(read):
    gate = Gate("A", None, (Dimension("FL1", ratio=Ratio("FL2")),), box=np.array([[0, 3]]))
    sample = read(fcs_bytes(np.array([[2, 1], [2, 0], [0, 0], [4, 1]])))
    ((count,),) = apply_gates(sample, Gates.of([gate])).counts
    assert (count.events, count.parent_events, count.medians) == (1, 4, {"FL1/FL2": 2})


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({}, "exactly one of"),
        ({"box": np.zeros((1, 2))}, "limit for each dimension"),
        ({"ellipsoid": Ellipsoid(np.zeros(2), np.ones((2, 2)))}, "covariance with an inverse"),
        ({"boolean": Boolean("not", ("A", "A"))}, "'not' of one gate"),
    ],
)
def test_a_gate_that_makes_no_sense_is_not_added(shape, message):
    gates = one_gate()
    with pytest.raises(ValueError, match=message):
        gates.add(Gate("B", None, (Dimension("FL1"), Dimension("FL2")), **shape))
    assert gates.to_bytes() == one_gate().to_bytes()


def test_flowjos_names_for_compensated_channels(read):
    gates = as_another_program_writes(
        rectangle('g:id="A"', "Comp-B530_30")
        + rectangle('g:id="B" eventsInside="0"', "Comp-B530_30")
    )
    measured = np.array([[1, 4], [3, 4], [3, 2.0]])
    keywords = {"$P1N": "B530/30", "SPILL": "2,B530/30,FL2,1,0,0.5,1"}
    exported = fcs_bytes(measured - [2, 0], keywords | {"$P1N": "Comp-B530/30"})
    for content in fcs_bytes(measured, keywords), exported:
        assert [gates.events(read(content), name).tolist() for name in "AB"] == [[1, 2], [0]]
    ours = Gates.of([replace(gates["A"], dimensions=(Dimension("B530/30", "file"),))])
    assert ours.events(read(exported), "A").tolist() == [1, 2]
    with pytest.raises(ValueError, match="no matrix that gives Comp-B530_30"):
        gates.events(read(fcs_bytes(measured, {"$P1N": "B530/30"})), "A")
