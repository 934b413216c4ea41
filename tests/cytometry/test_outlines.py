"""The shapes of gates."""

from pathlib import Path

import numpy as np

from gpukde import cytometry
from tests.cytometry.peers import flowkit_members
from tests.fcs_files import fcs_bytes


def test_a_population_inside_another_leaves_a_hole():
    r = np.random.default_rng(0)
    angle = r.uniform(0, 2 * np.pi, 4000)
    events = 3e4 * np.c_[np.cos(angle), np.sin(angle)] * (np.arange(4000) >= 1000)[:, None]
    Path("a.fcs").write_bytes(fcs_bytes(events + r.normal(1e5, 3e3, (4000, 2))))
    result = cytometry.gate_populations(cytometry.read_fcs("a.fcs", transforms="linear"))
    assert result.shares.tolist() == [0.75, 0.25]
    result.gates.write("g.xml")
    assert flowkit_members("a.fcs", "g.xml")["P1"].sum() == 3000
