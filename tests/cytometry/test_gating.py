"""Finding and counting populations."""

import pytest

from gpukde import cytometry
from tests.cytometry.peers import flowkit_members
from tests.fcs_files import REAL, needs_real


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
