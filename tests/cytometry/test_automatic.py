"""From raw wells to populations, a table and a report."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from gpukde import cytometry
from gpukde.cytometry import Gates, autogate, read_fcs
from tests.cytometry.peers import flowkit_members
from tests.fcs_files import KINDS, PANEL, REAL, needs_real, well

CELLS = [kind for kind in KINDS if kind != "debris"]
CLOGGED = 2
HOSTILE = "<script>alert(1)</script> & $x$"


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    """Six wells, each event's kind, and the result. The last well is nearly empty."""
    paths = [tmp_path_factory.mktemp("plate") / f"A{k}.fcs" for k in range(6)]
    kinds = [
        well(path, 300 if k == 5 else 5000, k, clog=(20, 26) if k == CLOGGED else None)
        for k, path in enumerate(paths)
    ]
    return paths, kinds, autogate(paths, names=[HOSTILE])


def test_each_kind_of_cell_is_one_population(plate):
    _, kinds, result = plate
    table = pd.crosstab(np.concatenate(kinds), np.concatenate(result.labels), normalize="index")
    assert (table.loc[["debris", "doublet", "clog"], -1] > 0.95).all()
    assert (table.loc[CELLS].max(axis=1) > 0.97).all()
    labels = table.loc[CELLS].idxmax(axis=1)
    assert len(set(labels)) == len(CELLS)
    assert np.isin(np.concatenate(result.labels), [-1, *labels]).mean() > 0.999
    assert result.names[:3] == ["steady", "cells", "singlets"]
    assert result.names[labels["helper"]] == HOSTILE
    assert "CD19+" in result.names[labels["B"]].split()


def test_the_table_has_every_markers_median_and_flags_saturation(plate):
    paths, _, result = plate
    tube = read_fcs(paths[0])
    values = tube.values(["FSC-A", "SSC-A", *PANEL], "compensated")
    table = pd.DataFrame(result.table()).query("file == @tube.name").set_index("population")
    for name, row in table.iterrows():
        members = result.members(0, name)
        assert row["count"] == members.sum()
        parent = tube.n if name == "steady" else table["count"][row["parent"]]
        assert row["percent_of_parent"] == pytest.approx(100 * members.sum() / parent)
        medians = row[[f"median {each}" for each in ["FSC-A", "SSC-A", *PANEL]]]
        np.testing.assert_allclose(medians.astype(float), np.median(values[members], axis=0))
    is_saturated = result.members(0, "singlets") & (values[:, 1] == 2**18 - 1)
    assert table["at_limit"]["singlets"] == is_saturated.sum() > 0.15 * tube.n


def test_saved_gates_select_the_same_events_here_and_in_flowkit(plate):
    paths, _, result = plate
    result.gates.write("all.xml")
    saved = Gates.read("all.xml")
    again = cytometry.apply_gates(paths, saved, only=result.names, medians="all")
    pd.testing.assert_frame_equal(pd.DataFrame(again.table()), pd.DataFrame(result.table()))
    saved.for_sample(read_fcs(paths[CLOGGED])).write("own.xml")
    for file, gates in (0, "all.xml"), (CLOGGED, "own.xml"):
        theirs = sorted(each.tobytes() for each in flowkit_members(paths[file], gates).values())
        assert theirs == sorted(result.members(file, name).tobytes() for name in result.names)


def test_one_files_time_gate_is_saved_but_cuts_no_other_file(plate):
    paths, kinds, _ = plate
    result = autogate(paths[CLOGGED], ["CD3"], debris_gate=False, doublet_gate=False)
    assert result.names == ["steady", "CD3-", "CD3+"]
    result.gates.write("one.xml")
    steady = flowkit_members(paths[CLOGGED], "one.xml")["steady"]
    np.testing.assert_array_equal(steady, result.members(0, "steady"))
    assert not steady[kinds[CLOGGED] == "clog"].mean() > 0.05
    assert cytometry.apply_gates(paths[0], result.gates).counts[0][0].share == 1


def test_a_run_within_a_parent_and_a_repeated_run(plate):
    paths, _, result = plate
    inner = autogate(paths[0], ["CD3"], gates=result.gates, parent="singlets")
    assert inner.gates.names == ["steady", "cells", "singlets", "CD3-", "CD3+"]
    deeper = autogate(paths[0], ["CD4"], gates=inner.gates, parent="CD3+")
    deeper = autogate(paths[0], ["CD4"], gates=deeper.gates, parent="CD3-")
    assert deeper.gates.names[5:] == ["CD4-", "CD4+", "all"]
    again = autogate(paths[0], ["CD8"], gates=deeper.gates, parent="CD3+")
    assert again.gates.names[5:] == ["all", "CD8-", "CD8+"]
    with pytest.raises(ValueError, match="others depend on 'CD3"):
        autogate(paths[0], ["CD3"], gates=again.gates)


def test_copies_of_a_file_add_no_evidence(plate):
    paths, _, _ = plate
    assert autogate([paths[5]] * 20).names == autogate(paths[5]).names


def test_wells_that_stand_out(plate):
    paths, _, result = plate
    reasons = cytometry.outlying_files(result)
    assert list(reasons) == [str(paths[CLOGGED]), str(paths[5])]
    assert "the time gate drops 1" in reasons[str(paths[CLOGGED])][0]
    assert reasons[str(paths[5])] == ["300 events, against typically 5,000"]


def test_the_report_is_self_contained_and_names_stay_text(plate):
    paths, _, result = plate
    tags = []
    texts = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page := cytometry.html_report(result))
    names = [tag for tag, _ in tags]
    assert HOSTILE in texts and "script" not in names
    ids = {f"#{attributes['id']}" for _, attributes in tags if "id" in attributes}
    links = [each[key] for _, each in tags for key in ("href", "src") if key in each]
    assert all(link in ids or link.startswith("data:image/png") for link in links)
    gated = len({result.gates[name].parent for name in result.names})
    # The time gate differs by file, so the overview lacks it.
    assert names.count("figure") == len(paths) * gated + gated - 1
    assert not re.search(r"\b(nan|inf)\b", re.sub('base64,[^"]*', "", page))


@needs_real
def test_real_files():
    diva = autogate(REAL / "diva_8colour.fcs", max_populations=2)
    steady, singlets, *_ = diva.counts[0]
    assert steady.share > 0.99
    assert 0.95 < singlets.share < 0.99
    assert singlets.at_limit > 0.9 * steady.at_limit  # The granulocytes are wider, and are kept.
    facscan = autogate(REAL / "facscan_log.fcs", max_populations=2)
    assert len(facscan.names) == 2  # It has no time or height, and its smallest peak is cells.
    mass = autogate(REAL / "cytof_53ch.fcs", max_populations=1)
    assert mass.counts[0][-1].events > 0.99 * mass.sizes[0]
    assert "BC103" not in mass.notes[-1] and "CD14 ((Cd112)Di)" in mass.counts[0][0].medians
