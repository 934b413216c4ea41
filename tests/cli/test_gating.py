"""`gpukde populations`, `gate` and `compare`."""

import csv
from pathlib import Path

import numpy as np
import pytest

from gpukde import cytometry
from gpukde.cli import main
from gpukde.cytometry import (
    Gates,
)
from tests.cli.inputs import contents
from tests.cytometry.peers import flowkit_members
from tests.fcs_files import STEPS, fcs_bytes, tube


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_plate_in_three_steps(run):
    truths = {f"{k}.fcs": tube(f"{k}.fcs", 4000, seed=k) for k in range(12)}
    Path("bad.fcs").write_bytes(Path("0.fcs").read_bytes()[:9000])
    for step in STEPS:
        summary = run(
            f"populations bad.fcs {' '.join(truths)} {step} --gates gates.xml --table t.csv", 1
        )
        assert len(summary["populations"]) == 2 and "truncated" in summary["errors"][0]["error"]
    last = rows("t.csv")
    run(f"gate {' '.join(truths)} --gates gates.xml --table t.csv")
    table = {(row["file"], row["population"]): row for row in rows("t.csv")}
    assert len({truth["CD4+"] > 0.5 for truth in truths.values()}) == 2
    for file, truth in truths.items():
        for name, share in truth.items():
            assert float(table[file, name]["share"]) == pytest.approx(share, abs=0.01)
    assert all(row.items() <= table[row["file"], row["population"]].items() for row in last)
    assert float(table["0.fcs", "CD4+"]["median PE-A"]) == pytest.approx(np.exp(9) + 60, 0.05)
    ours, theirs = Gates.read("gates.xml"), flowkit_members("3.fcs", "gates.xml")
    events = ours.events(cytometry.read_fcs("3.fcs"), "CD8+")
    assert events.tolist() == np.flatnonzero(theirs["CD8pos"]).tolist()


@pytest.mark.parametrize(
    "options", ["--compensation m.csv", "--compensation none --transform arcsinh:150"]
)
def test_flowkit_reads_other_matrices_and_scales(run, options):
    tube("a.fcs", 3000, 0)
    Path("m.csv").write_text("CD3,CD4,CD8\n1,.19,.03\n.05,1,.15\n0,.04,1")
    run(f"populations a.fcs -c CD4 CD8 --gates g.xml --out labels.csv {options}")
    labels = np.array([row["population"] for row in rows("labels.csv")])
    members = flowkit_members("a.fcs", "g.xml")
    assert len(members) >= 3 and all(
        ((labels == name) == inside).all() for name, inside in members.items()
    )
    again = run("gate a.fcs --gates g.xml")["populations"]
    assert [each["count"] for each in again] == [inside.sum() for inside in members.values()]


def test_a_pile_at_the_limit_is_counted_but_is_no_population(run):
    r = np.random.default_rng(0)
    events = np.clip(np.round(r.normal([150, 500], [120, 60], (8000, 2))), 0, 1023)
    events[:900, 1] = 1023
    keywords = {"$P1R": 1024, "$P2R": 1024, "$P1E": "4,0", "$P2E": "4,0"}
    Path("a.fcs").write_bytes(fcs_bytes(events, keywords, bits=[16, 16]))
    summary = run("populations a.fcs")
    (only,) = summary["populations"]
    assert (only["count"], only["at_limit"]) == (
        8000,
        ((events == 0) | (events == 1023)).any(axis=1).sum(),
    )
    assert (
        min(summary["h"]) > 10 / 1024 and min(run("bandwidth a.fcs --method ucv")["h"]) > 3 / 1024
    )


@pytest.mark.parametrize("channels", ["CD3", "CD3 CD4 CD8", "CD3 CD4 CD8 SSC-A"])
def test_one_to_four_channels_with_a_picture(run, channels):
    truth = tube("a.fcs", 2500, 1)
    summary = run(f"populations a.fcs -c {channels} --plot p.png --out l.csv")
    assert len(summary["populations"]) == {1: 2, 3: 3, 4: 4}[len(channels.split())]
    positive = sum(each["share"] for each in summary["populations"] if each["center"][0] > 2000)
    assert positive == pytest.approx(truth["lymphocytes"] * truth["CD3+"], abs=0.005)
    assert len(rows("l.csv")) == 2500 and Path("p.png").stat().st_size > 10_000


def test_a_step_can_be_redone_but_nothing_is_lost(run):
    tube("a.fcs", 2000, 1)
    first = "populations a.fcs -c FSC-A SSC-A --gates g.xml"
    run(first)
    Path("g.xml").write_text(
        Path("g.xml").read_text().replace("</gating:Gating-ML>", "<!-- mine --></gating:Gating-ML>")
    )
    run(f"{first} --names =cmd,<b>& --table t.csv --out l.csv --plot p.svg")
    assert (
        Gates.read("g.xml").names == ["=cmd", "<b>&"]
        and "<!-- mine -->" in Path("g.xml").read_text()
    )
    assert {row["population"] for row in rows("t.csv") + rows("l.csv")} == {"'=cmd", "<b>&"}
    run("populations a.fcs -c CD3 --parent g.xml:=cmd --gates g.xml")
    assert len(flowkit_members("a.fcs", "g.xml")) == 3
    before = contents()
    for command, message in [
        (first, "others depend on '=cmd'"),
        ("populations a.fcs -c CD4 --gates g.xml --names =cmd", "already a gate named"),
        ("populations a.fcs -c CD4 --names a,b,c,d --table t.csv", "2 population(s) were found"),
        ("populations a.fcs -c CD4 --parent g.xml:T", "no gate named 'T'; it has ['=cmd'"),
        ("populations a.fcs -c CD4 --parent g.xml", "as in gates.xml:P1"),
        ("populations a.fcs -c CD4 --parent g.xml:=cmd --table g.xml", "is the input file"),
        ("populations a.fcs -c CD4 --gates t.csv", "is not XML"),
        ("populations a.fcs --gates h.xml", "one or two channels"),
        ("populations a.fcs --table b.fcs", "not FCS"),
        ("gate none.fcs --gates g.xml", "no file none.fcs"),
    ]:
        assert message in run(command, 2)
    assert contents() == before


def test_compare_finds_a_tail_of_responders(run, capsys):
    r = np.random.default_rng(0)
    events = r.normal(100, 80, (3, 4000, 2))
    events[2, :200, 1] += r.lognormal(8, 0.7, 200)
    for name, each in zip("abc", events, strict=True):
        Path(f"{name}.fcs").write_bytes(fcs_bytes(each))
    assert run("compare a.fcs b.fcs")["p_value"] > 0.05
    summary = run("compare a.fcs c.fcs --plot p.png")
    assert summary["p_value"] < 0.05 and summary["effects"][0]["above"][1] < 0.004
    assert summary["effects"][1]["above"] == pytest.approx([0.001, 0.05], abs=0.003)
    main(["compare", "a.fcs", "c.fcs", "-c", "FL2"])
    assert "two tubes, not two conditions" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["a.B08", "a.LMD", "a", "a.csv"])
def test_an_fcs_file_has_any_name_and_its_data_sets_can_be_chosen(run, capsys, name):
    Path(name).write_bytes(fcs_bytes(np.ones((4, 2))) + fcs_bytes(np.ones((7, 2))))
    assert [run(f"info {name} --dataset {k}")["n"] for k in (1, 2)] == [4, 7]
    main(["info", name])
    assert "holds 2 data sets" in capsys.readouterr().out
