"""Pictures of populations."""

import numpy as np
import pytest
from matplotlib import pyplot

from gpukde import cytometry
from tests.fcs_files import tube


def test_ticks_are_in_the_original_units():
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
