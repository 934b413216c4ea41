"""Pictures of populations."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from gpukde import cytometry, plot
from tests.fcs_files import fcs_bytes, tube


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


def test_each_gate_is_drawn_and_named():
    tube("a.fcs", 1000, 0)
    result = cytometry.gate_populations("a.fcs", ["FSC-A", "SSC-A"])
    (ax,) = cytometry.plot_gating(result, ax=Figure().add_subplot())
    drawn = [each for each in ax.collections if isinstance(each, LineCollection)]
    for name, share, outline, text in zip(
        result.names, result.shares, drawn, ax.texts, strict=True
    ):
        ends = np.unique(np.concatenate(outline.get_segments()), axis=0)
        np.testing.assert_array_equal(ends, np.unique(result.gates[name].polygon, axis=0))
        assert text.get_text() == f"{name}  {share:.1%}"


def test_a_comparison_draws_the_first_files_density_against_the_seconds(monkeypatch):
    drawn = []
    monkeypatch.setattr(plot, "difference", lambda local, ax: drawn.append(local))
    events = np.random.default_rng(0).normal(1000, 100, (300, 1))
    Path("a.fcs").write_bytes(fcs_bytes(events, {"$P1N": "FSC"}))
    Path("b.fcs").write_bytes(fcs_bytes(events + 300, {"$P1N": "FSC"}))
    cytometry.plot_comparison(cytometry.compare_files("a.fcs", "b.fcs"), ax=Figure().add_subplot())
    (local,) = drawn
    assert np.interp(1000, local.axes[0], local.difference) > 0
    assert np.interp(1300, local.axes[0], local.difference) < 0
