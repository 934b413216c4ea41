"""Finding and counting populations."""

from pathlib import Path

import numpy as np
import pytest

from gpukde import cytometry
from gpukde.cytometry import gating
from tests.cytometry.peers import flowkit_members
from tests.fcs_files import REAL, SPILL, fcs_bytes, needs_real, tube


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


def test_a_child_labels_every_event_in_its_parent_on_the_whole_files_scale(monkeypatch):
    monkeypatch.setattr(gating, "_MOST_EVENTS", (1000,))
    tube("a.fcs", 3000, 4)
    sample = cytometry.read_fcs("a.fcs")
    first = cytometry.gate_populations("a.fcs", ["CD3"])
    positive = first.names[first.centers[:, 0].argmax()]
    child = cytometry.gate_populations("a.fcs", ["CD3"], gates=first.gates, parent=positive)
    assert len(child.pool.points) <= 1001 < child.counts[0][0].parent_events
    assert (
        np.flatnonzero(child.labels[0] >= 0).tolist()
        == first.gates.events(sample, positive).tolist()
    )
    assert child.pool.dimensions == first.pool.dimensions
    assert child.pool.dimensions[0].scale.W > 0.5  # The parent alone has no negative values.


def test_an_event_with_a_missing_value_has_no_population():
    events = np.random.default_rng(0).normal(1000, 100, (100, 3))
    events[5, 1] = np.nan
    Path("a.fcs").write_bytes(fcs_bytes(events))
    result = cytometry.gate_populations(cytometry.read_fcs("a.fcs", allow_missing=True))
    assert np.flatnonzero(result.labels[0] < 0).tolist() == [5]
    assert result.shares.sum() == pytest.approx(1)


def test_a_file_with_the_marker_on_another_detector_is_left_out():
    events = np.random.default_rng(0).normal(1000, 100, (100, 2))
    Path("a.fcs").write_bytes(fcs_bytes(events, {"$P1S": "CD4"}))
    Path("b.fcs").write_bytes(fcs_bytes(events, {"$P2S": "CD4"}))
    ((file, message),) = cytometry.gate_populations(["a.fcs", "b.fcs"], ["CD4"]).errors
    assert file == "b.fcs" and "on ['FL2'], and the first file on ['FL1']" in message


def test_channels_are_matched_by_name_in_a_generator_of_files():
    events = np.random.default_rng(0).normal([1000, 5000], 100, (200, 2))
    Path("a.fcs").write_bytes(fcs_bytes(events))
    Path("b.fcs").write_bytes(fcs_bytes(events[:, ::-1], {"$P1N": "FL2", "$P2N": "FL1"}))
    result = cytometry.gate_populations(Path().glob("*.fcs"))
    (first,), (second,) = result.counts
    assert first.medians == second.medians
    assert len(cytometry.apply_gates(Path().glob("*.fcs"), result.gates).counts) == 2


@pytest.mark.parametrize(
    "matrix", [None, cytometry.Spillover.of(["CD3", "CD4", "CD8"], SPILL.T, "")]
)
def test_a_child_inherits_its_parents_compensation_or_is_refused(matrix):
    tube("a.fcs", 1000, 0)
    first = cytometry.gate_populations(cytometry.read_fcs("a.fcs", compensation=matrix), ["CD3"])
    within = {"gates": first.gates, "parent": "P1"}
    child = cytometry.gate_populations("a.fcs", ["CD4"], **within)
    assert child.pool.dimensions[0].compensation == first.pool.dimensions[0].compensation
    other = cytometry.Spillover.of(["CD3", "CD4"], [1, 0.5, 0.1, 1], "")
    with pytest.raises(ValueError, match="another compensation of FITC-A"):
        cytometry.gate_populations(
            cytometry.read_fcs("a.fcs", compensation=other), ["CD4"], **within
        )


def test_a_scatter_gate_does_not_turn_compensation_off():
    tube("a.fcs", 1000, 0)
    first = cytometry.gate_populations("a.fcs", ["FSC-A"])
    child = cytometry.gate_populations("a.fcs", ["CD4"], gates=first.gates, parent="P1")
    assert child.pool.dimensions[0].compensation == "file"


def test_scaled_counts_are_two_populations(read):
    r = np.random.default_rng(0)
    counts = np.r_[r.poisson(1.5, 14000), r.poisson(200 * np.exp(0.4 * r.normal(size=6000)))]
    sample = read(fcs_bytes(1.13 * counts[:, None], {"$P1N": "Nd146Di"}))
    assert cytometry.gate_populations(sample).shares == pytest.approx([0.7, 0.3], abs=0.001)
