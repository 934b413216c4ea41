"""The time, debris and doublet gates, and the channels that they are on."""

import numpy as np
import pytest

from gpukde.cytometry import Linear, autogate, steady_time
from gpukde.cytometry.cleaning import debris_threshold, singlet_polygon
from gpukde.cytometry.roles import Roles
from gpukde.features.tree.polygons import in_polygon
from tests.fcs_files import fcs_bytes


def kept_by_time(read, times, values):
    tube = read(fcs_bytes(np.column_stack([times, values]), {"$P1N": "Time"}))
    gate = steady_time.placed_in(tube, steady_time.time_gate("steady", None, "Time"))
    return gate.contains(tube.displayed(gate.dimensions))


@pytest.mark.parametrize("n", [50, 2000, 30_000])
@pytest.mark.parametrize("run", ["even", "coarse", "paused", "slowing", "shuffled", "stopped"])
def test_a_steady_run_is_kept(read, n, run):
    rng = np.random.default_rng(n)
    even = np.sort(rng.uniform(0, 60, n))
    times = {
        "even": even,
        "coarse": even.round(),
        "paused": even + 5 * (even // 6),
        "slowing": even + even**2 / 120,
        "shuffled": rng.permutation(even),
        "stopped": 0 * even,
    }[run]
    values = rng.lognormal(size=(n, 12))
    values[:, 0] += even / 60  # a drift
    assert kept_by_time(read, times, values).mean() > 0.99


@pytest.mark.parametrize("fault", ["shift", "burst"])
def test_unsteady_stretches_are_dropped(read, fault):
    rng = np.random.default_rng(0)
    bursts = rng.uniform(30, 31, 2000 * (fault == "burst"))
    times = np.sort(np.r_[rng.uniform(0, 60, 20_000), bursts])
    values = rng.normal(size=(len(times), 4))
    is_bad = (times > 30) & (times < 31)
    if fault == "shift":
        is_bad |= (times < 4) | (times > 57)
        values[is_bad, 2] += 1
    kept = kept_by_time(read, times, values)
    assert kept[is_bad].mean() < 0.05 and kept[~is_bad].mean() > 0.98


@pytest.mark.parametrize(
    ("peaks", "dropped"),
    [
        ([(0.2, 15, 6), (0.8, 70, 8)], 0.2),
        ([(0.7, 15, 6), (0.3, 70, 8)], 0.7),
        ([(0.2, 15, 2), (0.5, 70, 8), (0.3, 140, 15)], 0.2),
        ([(0.3, 60, 7), (0.7, 140, 15)], None),  # lymphocytes and granulocytes
        ([(0.9, 60, 7), (0.1, 200, 4)], None),  # cells and counting beads
    ],
)
def test_debris_is_told_from_small_cells(peaks, dropped):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([rng.normal(mean, sd, int(5000 * share)) for share, mean, sd in peaks])
    threshold = debris_threshold(sizes, Linear())
    assert (threshold and np.mean(sizes < threshold)) == pytest.approx(dropped, abs=0.005)


@pytest.mark.parametrize("measure", ["height", "width"])
def test_doublets_are_dropped_whichever_measure_tells_them(measure):
    rng = np.random.default_rng(0)
    heights = rng.lognormal(11, 0.3, 10_000)
    is_doublet = rng.random(10_000) < 0.15
    widths = rng.normal(1.2, 0.04, 10_000) * np.where(is_doublet, rng.uniform(1.4, 2, 10_000), 1)
    points = np.column_stack([heights * widths, heights if measure == "height" else widths])
    polygon = singlet_polygon(*points.T, ceiling=2e5)
    is_judged = points[:, 1] < 2e5
    assert np.mean(in_polygon(polygon, points)[is_judged] != is_doublet[is_judged]) > 0.995
    assert in_polygon(polygon, np.array([[1e6, 2e5]])) == (measure == "height")
    assert singlet_polygon(heights, rng.lognormal(size=10_000), np.inf) is None


def test_mass_cytometry_is_cleaned_by_dna(read):
    rng = np.random.default_rng(0)
    nuclei = rng.choice([0.01, 1, 2], 4000, p=[0.1, 0.8, 0.1])
    events = np.column_stack([nuclei * rng.lognormal(6, 0.12, 4000), rng.lognormal(3, 1, 4000)])
    result = autogate(read(fcs_bytes(events, {"$P1N": "Ir191Di", "$P2N": "Nd142Di"})))
    assert np.mean(result.members(0, "singlets") == (nuclei == 1)) > 0.99


@pytest.mark.parametrize(
    ("channels", "size", "shapes", "markers"),
    [
        ("FSC-H|FSC-A|SSC-A|FL1-H|FL1-A|FL1-W", "FSC-A", ["FSC-H"], ["FL1-A"]),
        ("FS PEAK|FS INT|FS TOF|FL1 INT", "FS INT", ["FS PEAK", "FS TOF"], ["FL1 INT"]),
        ("FSC-H|FL2-H=CD8|FL2-A|HDR-V", "FSC-H", [], ["FL2-H"]),
        (
            "Event_length|Pr141Di=CD141|Ir191Di=DNA1|Pd104Di=104Pd|Ce140Di=140Ce_Beads|Xe131Di",
            "Ir191Di",
            ["Event_length"],
            ["Pr141Di"],
        ),
    ],
)
def test_channels_get_their_roles(read, channels, size, shapes, markers):
    keywords = {}
    for k, channel in enumerate(channels.split("|"), 1):
        name, _, marker = channel.partition("=")
        keywords |= {f"$P{k}N": name, f"$P{k}S": marker or None}
    roles = Roles.of(read(fcs_bytes(np.ones((2, k)), keywords)))
    assert (roles.size, roles.pulse_shapes, roles.markers) == (size, shapes, markers)
