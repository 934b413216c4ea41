"""Ticks in the original units."""

import numpy as np
from matplotlib.figure import Figure

from gpukde.cytometry import Log, Logicle
from gpukde.cytometry.ticks import set_ticks


def test_labels_keep_apart_on_a_narrow_panel():
    ax = Figure().add_subplot(xlim=(0, 1))
    set_ticks(ax.xaxis, Logicle(), room=6)
    gaps = np.diff(np.sort(ax.get_xticks()))
    assert len(gaps) >= 3 and gaps.min() > 1 / 6


def test_a_log_axis_has_no_ticks_for_negative_values():
    ax = Figure().add_subplot(xlim=(-0.3, 1))
    set_ticks(ax.xaxis, Log())
    minor = ax.xaxis.get_minor_locator()()
    assert len(minor) == len(set(minor)) > 30
