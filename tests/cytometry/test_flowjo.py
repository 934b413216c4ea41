"""FlowJo's workspaces, and its Gating-ML."""

import sys
from copy import deepcopy
from pathlib import Path
from xml.etree import ElementTree as ET

import numpy as np
import pytest

from gpukde.cli import main
from gpukde.cytometry import Gates, apply_gates, gate_populations, read_fcs
from gpukde.cytometry.gatingml_elements import DATA, GATING, Document
from tests.fcs_files import OTHERS_GATES, needs_gates, tube

pytestmark = needs_gates
TUBE = OTHERS_GATES / "flowjo" / "68983.fcs"
WORKSPACE = TUBE.with_name("gating.wsp")
EXPORT = TUBE.with_name("manualGating.xml")


def counted(file, gates):
    return {count.population: count.events for count in apply_gates(file, gates).counts[0]}


def population(node, name):
    return node.find(f".//Population[@name='{name}']")


def save(root):
    Path("w.wsp").write_bytes(Document(root).to_bytes())
    return Gates.read("w.wsp")


def test_a_workspace_gives_flowjos_counts_and_so_does_its_gating_ml():
    Path("renamed.fcs").write_bytes(TUBE.read_bytes())
    gates = Gates.read(WORKSPACE)
    gates.write("g.xml")
    stated = {
        each.get("name"): int(each.get("count")) for each in ET.parse(WORKSPACE).iter("Population")
    }
    assert counted("renamed.fcs", gates) == pytest.approx(stated, rel=0.005, abs=3)
    assert counted(TUBE, Gates.read("g.xml")) == counted(TUBE, gates)


def test_the_export_is_applied_to_compensated_channels():
    gates = Gates.read(EXPORT)
    counts = counted(TUBE, gates)
    assert len(counts) == 15
    # The workspace has this gate too, as NK1_1-, on Comp-PE-A.
    assert counts["ID2056235295"] == pytest.approx(17458, rel=0.005)


@pytest.mark.parametrize(
    ("gates", "row"), [(WORKSPACE, "NK cells,NK1_1+,312,"), (EXPORT, ",17470,")]
)
def test_the_command_reads_both(gates, row):
    assert main(["gate", str(TUBE), "--gates", str(gates), "--table", "t.csv"]) == 0
    assert row in Path("t.csv").read_text()


def test_each_file_gets_its_own_gates_and_a_stranger_gets_none(capsys):
    root = ET.parse(WORKSPACE).getroot()
    second = deepcopy(root.find("SampleList/Sample"))
    second.find("SampleNode").attrib.update(name="b.fcs", sampleID="2")
    population(second, "DP T cells").set("name", "B cells")
    population(second, "NK cells").find("Gate/*").set("eventsInside", "0")
    either = ET.SubElement(
        second.find("SampleNode/Subpopulations"), "OrNode", name="NK1.1", owningGroup=""
    )
    dependents = ET.SubElement(either, "Dependents")
    for name in "NK1_1+", "NK1_1-":
        ET.SubElement(dependents, "Dependent", name=f"Lymphocytes/Singlets/Singlets2/{name}")
    root.find("SampleList").append(second)
    gates = save(root)
    Path("b.fcs").write_bytes(TUBE.read_bytes())
    tube("stranger.fcs", 10, 0)
    Path("68983.fcs").write_bytes(TUBE.read_bytes().replace(b"02-JUL", b"03-JUL"))

    result = apply_gates([TUBE, "b.fcs", "stranger.fcs", "68983.fcs"], gates)
    events = {
        name: [each.events for each in counts]
        for name, counts in result.counts_by_population.items()
    }
    assert events["NK cells"] == [312, 923 - 312] and events["DP T cells"] == [6]
    assert events["NK1.1"] == [events["NK1_1+"][1] + events["NK1_1-"][1]]
    assert len(events["Lymphocytes/Singlets/Singlets2/NK1_1-/B cells"]) == 2
    assert [file for file, _ in result.errors] == ["stranger.fcs", "68983.fcs"]
    assert counted("68983.fcs", Gates.read("w.wsp", sample="b.fcs"))["NK cells"] == 923 - 312
    with pytest.raises(ValueError, match="have different gates"):
        gates.write("g.xml")
    assert main(["gate", str(TUBE), "b.fcs", "--gates", "w.wsp"]) == 0
    assert "NK1.1" in capsys.readouterr().out


def test_a_gate_on_an_uncompensated_channel_that_reaches_the_end_of_its_axis():
    root = ET.parse(WORKSPACE).getroot()
    first, second = population(root, "NK1_1-").findall(f"Gate/*/{GATING}dimension")
    first[0].set(f"{DATA}name", "PE-A")
    first.attrib = {f"{GATING}min": "1000", f"{GATING}max": "300000"}
    second.attrib = {f"{GATING}min": "0"}
    gates = save(root)
    sample = read_fcs(TUBE)
    parent = gates.events(sample, "Singlets2")
    expected = parent[sample.values("PE-A", "scaled")[parent, 0] >= 1000]
    np.testing.assert_array_equal(gates.events(sample, "NK1_1-"), expected)
    assert gates["NK1_1-"].box[0, 1] > 1e9


def test_a_step_within_a_workspaces_gate_keeps_flowjos_gates():
    gates = Gates.read(WORKSPACE)
    result = gate_populations(TUBE, ["CD4", "CD8"], gates=gates, parent="ab T cells")
    counts = counted(TUBE, result.gates)
    assert counts.keys() == {*gates.names, *result.names}
    assert counts[result.names[0]] == pytest.approx(7480, rel=0.03)


def test_without_flowkit_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "flowkit", None)
    with pytest.raises(ValueError, match=r"gpukde\[flowjo\]"):
        Gates.read(WORKSPACE)


def test_a_workspace_is_never_written_over():
    Path("w.wsp").write_bytes(WORKSPACE.read_bytes())
    step = ["populations", str(TUBE), "-c", "CD4", "--parent", "w.wsp:T cells", "--gates"]
    assert main([*step, "w.wsp"]) == 2
    assert main([*step, "w.wsp", "--force"]) == 2
    assert Path("w.wsp").read_bytes() == WORKSPACE.read_bytes()
    assert main([*step, "g.xml"]) == 0
    assert {"NK cells", "T cells.1"} < set(Gates.read("g.xml").names)
