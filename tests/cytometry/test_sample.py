"""A sample's channels and their scales."""

import numpy as np
import pytest

from gpukde.cytometry import (
    Arcsinh,
    Linear,
    Log,
    Logicle,
)
from tests.fcs_files import fcs_bytes

EVENTS = np.arange(12.0).reshape(4, 3)


def test_names_that_are_unknown_or_ambiguous_list_the_candidates(read):
    sample = read(fcs_bytes(EVENTS, {"$P1S": "CD14", "$P2S": "CD14", "$P3S": "FL1"}))
    assert sample.index("fl1") == 0
    with pytest.raises(
        ValueError, match=r"more than one column named 'cd14': CD14 \(FL1\), CD14 \(FL2\)"
    ):
        sample.values("cd14")
    with pytest.raises(ValueError, match=r"no column named 'CD4'; it has CD14 \(FL1\), "):
        sample.values("CD4")


def test_scales_follow_the_negatives_and_can_be_changed(read):
    events = np.column_stack([np.linspace(-1000, 0, 1001)] * 3)
    sample = read(fcs_bytes(events, {"$P2N": "SSC-A", "$P3N": "Nd146Di"}))
    W = round((4.5 - np.log10(2**18 / 950)) / 2, 2)
    assert [each.scale for each in sample.dimensions(sample.channels)] == [
        Logicle(W=W),
        Linear(),
        Arcsinh.of(5),
    ]
    sample.transforms = {"fl1": "arcsinh:150"}
    np.testing.assert_allclose(sample.values("FL1")[:, 0], np.arcsinh(events[:, 0] / 150))
    for scale in Logicle(W=W), Arcsinh(1e4, 4, 1), Log(), Linear(5, 1):
        np.testing.assert_allclose(scale.inverse(scale(np.array([0.3, 7e3]))), [0.3, 7e3])
    with pytest.raises(ValueError, match="not a scale"):
        read(fcs_bytes(events), transforms="biex").values()


def test_a_log_channel_is_logicle_once_compensated_and_W_has_a_floor(read):
    keywords = {"$P1E": "4,0", "$P2E": "4,0", "$P3E": "4,0", "SPILL": "2,FL1,FL2,1,.1,.1,1"}
    sample = read(fcs_bytes(EVENTS, keywords, bits=[8] * 3))
    assert [type(each.scale) for each in sample.dimensions(["FL1", "FL3"])] == [Logicle, Log]
    barely_negative = read(fcs_bytes(np.linspace(-1, 0, 50)[:, None]))
    assert barely_negative.dimensions(["FL1"])[0].scale.W == 0.5


def test_ties_are_spread_only_on_an_even_lattice(read):
    r = np.random.default_rng(0)
    counts = 1.13 * np.r_[r.poisson(1.5, 7000), r.poisson(r.lognormal(5.3, 0.4, 3000))]
    sample = read(fcs_bytes(np.c_[counts, np.arcsinh(counts / 5)]))
    spread = sample.compensated(sample.channels, [None, None], dequantise=True)
    moves = np.abs(spread - sample.values(stage="raw")).max(axis=0)
    assert moves == pytest.approx([1.13 / 2, 0], abs=1e-3)
