"""Populations, gates and comparisons of files, mostly through the commands."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.path import Path as Outline

from gpukde import cytometry
from gpukde.cli import main
from gpukde.cytometry import Gate, Gates
from tests.fcs_files import REAL, STEPS, fcs_bytes, needs_real, tube


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        assert main([*command.split(), "--json"]) == status
        out, err = capsys.readouterr()
        return err if status == 2 else json.loads(out)

    return run


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def flowkit_members(file, gates):
    import flowkit

    strategy = flowkit.parse_gating_xml(gates)
    results = strategy.gate_sample(flowkit.Sample(str(file)))
    return {name: results.get_gate_membership(name) for name, _ in strategy.get_gate_ids()}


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


def test_a_population_inside_another_leaves_a_hole():
    r = np.random.default_rng(0)
    angle = r.uniform(0, 2 * np.pi, 4000)
    events = 3e4 * np.c_[np.cos(angle), np.sin(angle)] * (np.arange(4000) >= 1000)[:, None]
    Path("a.fcs").write_bytes(fcs_bytes(events + r.normal(1e5, 3e3, (4000, 2))))
    result = cytometry.gate_populations(cytometry.read_fcs("a.fcs", transforms="linear"))
    assert result.shares.tolist() == [0.75, 0.25]
    result.gates.write("g.xml")
    assert flowkit_members("a.fcs", "g.xml")["P1"].sum() == 3000


@pytest.mark.parametrize("seed", range(6))
def test_polygons_agree_with_matplotlib(seed):
    r = np.random.default_rng(seed)
    polygon = r.normal(size=(12, 2)) * 10 ** r.uniform(-0.5, 1.5, (12, 1))
    polygon[3, 0], polygon[5, 1] = polygon[2, 0], polygon[4, 1]
    points = r.standard_t(3, size=(20_000, 2))
    points[:2] = [[np.nan, 0], [0, np.nan]]
    assert (
        Gate("g", None, (), polygon).contains(points) == Outline(polygon).contains_points(points)
    ).all()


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
    before = {path: path.read_bytes() for path in Path().iterdir()}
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
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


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


def test_ticks_are_in_the_original_units():
    from matplotlib import pyplot

    tube("a.fcs", 2000, 0)
    result = cytometry.gate_populations("a.fcs", ["CD4", "CD8"])
    (ax,) = cytometry.plot_gating(result)
    ticks = dict(
        zip([label.get_text() for label in ax.get_xticklabels()], ax.get_xticks(), strict=True)
    )
    assert ax.get_xlabel() == "CD4 (PE-A)"
    assert result.pool.dimensions[0].scale.inverse(
        np.array([ticks["0"], ticks["$10^{4}$"]])
    ) == pytest.approx([0, 1e4], abs=1e-6)
    pyplot.close("all")


@needs_real
@pytest.mark.parametrize(
    ("file", "channels", "shares"),
    [
        ("diva_8colour", "CD20 CD10", [0.43, 0.27, 0.25, 0.05]),
        ("facscan_log", "FL1-H FL2-H", [None, None, None, None, 0.03]),
        ("cytek_pair_low", "SSC FL1", [1]),
        ("cytek_pair_high", "SSC FL1", [0.95, None]),
        ("cytof_53ch", "CD4 CD8", [None, None]),
    ],
)
def test_real_files(file, channels, shares):
    result = cytometry.gate_populations(REAL / f"{file}.fcs", channels.split())
    assert all(
        given is None or abs(ours - given) < 0.03
        for ours, given in zip(result.shares, shares, strict=True)
    )
    sample, (labels,) = cytometry.read_fcs(REAL / f"{file}.fcs"), result.labels
    climbed = result.found.predict(sample.displayed(result.pool.dimensions)[::10])
    assert (climbed == labels[::10]).mean() > 0.98
    if "cytek" not in file:  # FlowKit cannot read 24 bits.
        result.gates.write("g.xml")
        members = flowkit_members(REAL / f"{file}.fcs", "g.xml")
        for label, name in enumerate(result.names):
            assert (members[name] != (labels == label)).sum() <= 0.001 * members[name].sum()
