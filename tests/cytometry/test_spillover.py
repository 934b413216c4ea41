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
