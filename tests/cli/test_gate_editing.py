"""autogate, and the commands that an analyst uses beside it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpukde.cli import main
from gpukde.cytometry import Gates, read_fcs
from tests.cytometry.peers import flowkit_members
from tests.fcs_files import OTHERS_GATES, needs_gates, tube, well


def counts(summary):
    return {each["name"]: each["count"] for each in summary["populations"]}


@pytest.fixture
def gated(run):
    well("a.fcs", 3000, 0, activated=0.5)
    well("fmo.fcs", 3000, 1)
    return counts(run("autogate a.fcs -c CD3 --names others,T --gates g.xml --table t.csv"))


def test_autogate_writes_everything_and_gate_repeats_it(run, gated, capsys):
    for _ in range(2):  # Each output replaces its own earlier file.
        run("autogate a.fcs -c CD3 --names others,T --gates g.xml --report r.html --out e.csv")
        run("gate a.fcs --gates g.xml --table t2.csv --out m.csv --plot p.png")
    tables = [
        pd.read_csv(name).sort_values("count", ignore_index=True) for name in ("t.csv", "t2.csv")
    ]
    pd.testing.assert_frame_equal(*tables)
    assert {"percent_of_parent", "median CD69"} <= set(tables[0])
    members = pd.read_csv("m.csv")
    assert {name: members[f"in {name}"].sum() for name in gated} == gated
    assert ((pd.read_csv("e.csv")["population"] == "T") == members["in T"]).all()
    assert "is not something that --report writes" in run("autogate a.fcs --report t.csv", 2)
    assert main(["gate", "a.fcs", "--gates", "g.xml"]) == 0
    assert "\n        T  " in capsys.readouterr().out


def test_gates_are_chosen_and_turned_off(run, gated):
    assert counts(run("gate a.fcs --gates g.xml --only T")) == {"T": gated["T"]}
    skipped = counts(run("gate a.fcs --gates g.xml --skip cells singlets"))
    assert skipped["T"] + skipped["others"] == 3000
    off = "--no-time-gate --no-debris-gate --no-doublet-gate"
    assert set(counts(run(f"autogate a.fcs -c CD3 {off}"))) == {"CD3-", "CD3+"}


def test_a_threshold_from_a_control(run, gated):
    step = "define a.fcs --threshold CD69=fmo.fcs --gates g.xml --parent g.xml:"
    run(step + "T --percentile 90")
    found = counts(run(step + "T --percentile 99"))  # This moves the gates.
    gates = Gates.read("g.xml")
    control, stained = (
        sample.values("CD69", "compensated")[gates.events(sample, "T")]
        for sample in map(read_fcs, ["fmo.fcs", "a.fcs"])
    )
    assert len(gates.events(read_fcs("fmo.fcs"), "CD69+")) == len(control) // 100
    assert found["CD69+"] == pytest.approx((stained > np.percentile(control, 99)).sum(), abs=5)
    assert list(counts(run(step + "others"))) == ["others/CD69-", "others/CD69+"]
    assert "needs 100000" in run(step + "T --percentile 99.999", 2)
    assert "is the input file" in run(step + "T --table fmo.fcs --force", 2)


def test_typed_quadrants_and_ranges(run):
    tube("a.fcs", 1000, 0)
    cd4, cd8 = read_fcs("a.fcs").values(["CD4", "CD8"], "compensated").T
    found = counts(run("define a.fcs --quadrants cd4=1000 cd8=-20 --gates g.xml"))
    assert found["CD4+CD8-"] == np.sum((cd4 >= 1000) & (cd8 < -20)) > 0
    assert sum(found.values()) == 1000
    found = run("define a.fcs --range CD4=-50:200 CD8=500: --name box --gates g.xml --medians CD3")
    inside = (cd4 >= -50) & (cd4 < 200) & (cd8 >= 500)
    assert (counts(found), found["columns"]) == ({"box": inside.sum()}, ["CD3"])
    np.testing.assert_array_equal(flowkit_members("a.fcs", "g.xml")["box"], inside)
    for wrong, error in [
        ("--range CD4=5:1 --name x", "lower end first"),
        ("--range CD4=5 --name x", "not a range"),
        ("--range CD4=1:5", "need --name"),
        ("--threshold CD4", "should give"),
        ("--threshold CD4=nan", "not a number"),
        ("--threshold CD4=absent.fcs", "absent.fcs"),
        ("--contour 90 -c CD4 --name x", "between 0 and 1"),
    ]:
        assert error in run(f"define a.fcs {wrong}", 2)


@pytest.mark.parametrize("channels", ["FSC-A", "FSC-A SSC-A"])
def test_tight_gates_hold_their_share(run, channels):
    tube("a.fcs", 2000, 0)
    whole = counts(run(f"populations a.fcs -c {channels}"))
    tight = counts(run(f"populations a.fcs -c {channels} --tight 0.8 --gates g.xml"))
    assert tight == pytest.approx({name: 0.8 * n for name, n in whole.items()}, rel=0.02)
    assert counts(run("gate a.fcs --gates g.xml")) == tight
    core = counts(run(f"define a.fcs -c {channels} --parent g.xml:P1 --contour 0.5 --name core"))
    assert core["core"] == pytest.approx(tight["P1"] / 2, rel=0.02)


def test_renaming_merging_and_removing(run, gated):
    run("edit g.xml --rename T CD3+ --rename singlets single --merge both CD3+ others")
    found = counts(run("gate a.fcs --gates g.xml"))
    assert (found["CD3+"], found["both"]) == (gated["T"], gated["singlets"])
    assert Gates.read("g.xml")["both"].parent == "single"
    assert flowkit_members("a.fcs", "g.xml")["CD3pos"].sum() == gated["T"]
    before = Path("g.xml").read_bytes()
    assert "is defined by" in run("edit g.xml --remove others", 2)
    assert "already a gate" in run("edit g.xml --rename others both", 2)
    assert "--to" in run("edit g.xml --for a.fcs", 2)
    listed = run("edit g.xml --for a.fcs --remove cells --to own.xml")["gates"]
    assert listed[1] == {"name": "single", "parent": "steady"}
    assert "add --force" in run("edit g.xml --to own.xml", 2)
    assert Path("g.xml").read_bytes() == before


@needs_gates
def test_another_programs_gates_are_drawn_and_edited(run):
    import flowkit

    data = OTHERS_GATES / "compliance" / "data1.fcs"
    source = OTHERS_GATES / "compliance" / "gml" / "gml_all_gates.xml"
    run(f"edit {source} --rename FL2P-FL4P both --rename Range1 R --remove FL2N-FL4P --to g.xml")
    before = counts(run(f"gate {data} --gates {source} --report r.html"))
    after = counts(run(f"gate {data} --gates g.xml"))
    assert set(before) - set(after) == {"FL2P-FL4P", "Range1", "FL2N-FL4P"}
    assert (after["both"], after["And2"]) == (before["FL2P-FL4P"], before["And2"])
    theirs = flowkit.parse_gating_xml("g.xml").gate_sample(flowkit.Sample(str(data)))
    assert theirs.get_gate_count("both") == after["both"]
