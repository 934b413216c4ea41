"""Compensation."""

import numpy as np
import pytest

from gpukde.cytometry import (
    Spillover,
    read_fcs,
)
from tests.fcs_files import SPILL, fcs_bytes, tube


@pytest.mark.parametrize(
    "text",
    [
        "{h}\n1,.2,.03\n.05,1,.15\n0,.04,1",
        "\ufeff,{h}\r\nPE-A,5,100,15\r\nFITC-A,100,20,3\r\n\r\nAPC-A,0,4,100\r\n",
    ],
)
def test_compensation_from_the_file_or_a_table(tmp_path, text):
    tube(tmp_path / "a.fcs", 50, 0)
    (tmp_path / "m.csv").write_text(text.format(h="FITC-A,PE-A,APC-A"), encoding="utf-8")
    own, given, none = (
        read_fcs(tmp_path / "a.fcs", compensation=c) for c in ("file", tmp_path / "m.csv", None)
    )
    expected = none.values(stage="compensated")
    expected[:, 2:] = expected[:, 2:] @ np.linalg.inv(SPILL)
    for sample in own, given:
        np.testing.assert_allclose(sample.values(stage="compensated"), expected)


def test_a_table_that_is_not_a_spillover_matrix(tmp_path):
    for text, message in ("a,b,c,d\n1,0,0,0\n0,1,0,0", "not square"), ("a,b\n2,0\n0,1", "diagonal"):
        (tmp_path / "m.csv").write_text(text)
        with pytest.raises(ValueError, match=message):
            Spillover.read(tmp_path / "m.csv")


def test_a_matrix_may_number_its_channels(read):
    sample = read(fcs_bytes(np.ones((2, 3)), {"SPILL": "2,3,1,1,0.5,0,1"}))
    assert sample.spillover == Spillover(("FL3", "FL1"), ((1, 0.5), (0, 1)))


TRUE = np.arange(1.0, 13).reshape(4, 3)


def listed(*parts):
    return ",".join(str(each) for part in parts for each in np.ravel(part))


@pytest.mark.parametrize(
    "keywords",
    [
        {"$SPILLOVER": listed(3, ["FL1", "FL2", "FL3"], 100 * SPILL)},
        {"$COMP": listed(3, ["FL1", "FL2", "FL3"], SPILL)},
        {"$COMP": listed(3, SPILL)},
        {"$COMP": listed(3, 100 * SPILL)},
        {"$COMP": listed(4, np.block([[SPILL, np.zeros((3, 1))], [0, 0, 0, 1]]))},
        # The export dropped FL9, whose dye is not in the tube.
        {"SPILL": listed(4, ["FL9", "FL1", "FL2", "FL3"], [1, 0.3, 0, 0], np.c_[[0.1] * 3, SPILL])},
    ],
)
def test_every_way_to_state_the_matrix(read, keywords):
    sample = read(fcs_bytes(np.c_[TRUE @ SPILL, TRUE[:, 0]], {"$P4N": "FSC-A", **keywords}))
    np.testing.assert_allclose(sample.values(stage="compensated")[:, :3], TRUE, 1e-6)
    assert ("FL9" in sample.describe(*sample.dimensions(["FL2"]))) == ("SPILL" in keywords)


def test_a_comp_that_the_electronics_applied_is_not_applied_again(read):
    sample = read(fcs_bytes(TRUE, {"$COMP": "3,0.0,-0.1,0,-40,0.0,-0.6,0,-36,0.0"}))
    assert (sample.values(stage="compensated") == TRUE).all()


@pytest.mark.parametrize("spelling", ["Comp-{}", "FJComp-{}", "<{}>"])
@pytest.mark.parametrize("matrix_is_renamed", [False, True])
def test_compensated_channels_are_not_compensated_again(read, spelling, matrix_is_renamed):
    detectors = ["FL1", "FL2", "FL3"]
    names = list(map(spelling.format, detectors))
    keywords = {f"$P{k}N": name for k, name in enumerate(names, 1)}
    keywords["SPILL"] = listed(3, names if matrix_is_renamed else detectors, SPILL)
    content = fcs_bytes(TRUE, keywords)
    for compensation in "file", Spillover.of(names, SPILL, ""):
        assert (read(content, compensation=compensation).values(stage="compensated") == TRUE).all()
