"""The gating tree, on simulated panels and on events that experts have gated."""

import pickle
import runpy
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from gpukde import find_populations
from gpukde.cytometry import Gates, read_fcs, tree_gates
from gpukde.data.foreign import is_on_gpu, to_host, unwrapped
from gpukde.features.tree import gating_tree
from gpukde.plot.tree import beyond_parent, percent, tree
from tests.cytometry.peers import flowkit_members

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data sets are absent")


def panel(n=6000):
    rng = np.random.default_rng(0)
    centres = np.array([[3, 3, 0, 0], [3, 0, 3, 0], [0, 0, 0, 3], [0, 0, 0, 0]])
    truth = rng.choice(4, n, p=[0.45, 0.3, 0.2, 0.05])
    rows = centres[truth] + rng.normal(0, 0.35, (n, 4))
    return pd.DataFrame(rows, columns=["CD3", "CD4", "CD8", "CD19"]), truth


def stripes(d):
    """Two slanted clouds, which no one channel parts."""
    rng = np.random.default_rng(1)
    truth = rng.integers(0, 2, 8000)
    rows = rng.normal(size=(8000, d))
    rows[:, -1] = rows[:, -2] + truth + rng.normal(0, 0.15, 8000)
    return rows, truth


def test_populations_are_found_and_named_by_phenotype():
    frame, truth = panel()
    found = gating_tree(frame)
    assert np.mean(found.labels == truth) > 0.999
    np.testing.assert_allclose(found.shares, np.bincount(found.labels) / len(truth))
    for name, means in zip(
        found.names, frame.groupby(truth).mean().to_dict("records"), strict=True
    ):
        assert set(name.split()) <= {key + "-+"[mean > 1] for key, mean in means.items()}
    assert found.names[0].split().count("CD3+") == found.names[0].split().count("CD4+") == 1
    np.testing.assert_allclose(found.medians, frame.groupby(found.labels).median(), atol=0.01)
    restored = pickle.loads(pickle.dumps(found))
    np.testing.assert_array_equal(restored.predict(frame[frame.columns[::-1]]), found.labels)
    assert len(gating_tree(frame, max_populations=3).names) == 3
    assert len(gating_tree(frame, min_share=0.1).names) == 3


@pytest.mark.parametrize("d", [2, 30])
def test_a_slanted_valley_gets_a_polygon(d):
    rows, truth = stripes(d)
    found = gating_tree(rows)
    assert [split.columns for split in found.splits] == [(d - 2, d - 1)]
    assert abs(np.corrcoef(found.labels, truth)[0, 1]) > 0.98
    np.testing.assert_array_equal(found.predict(rows), found.labels)


CLOUDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "skewed and correlated": lambda rng, shape: np.exp(
        rng.normal(size=shape) + rng.normal(size=(shape[0], 1))
    ),
    "uniform": lambda rng, shape: rng.random(shape),
    "rounded": lambda rng, shape: rng.normal(0, 2, shape).round(),
    "piled at a floor": lambda rng, shape: rng.normal(1, 1, shape).clip(0),
    "both": lambda rng, shape: rng.normal(8, 8, shape).round().clip(0),
}


@pytest.mark.parametrize("cloud", CLOUDS)
def test_one_cloud_stays_whole(cloud):
    rng = np.random.default_rng(2)
    trees = [gating_tree(CLOUDS[cloud](rng, (4000, d))) for d in [2, 4, 8, 30] * 5]
    assert sum(len(found.names) > 1 for found in trees) <= 1


def test_other_channels_bear_out_a_weak_valley():
    rng = np.random.default_rng(0)
    is_rare = np.arange(200) < 50
    alone = 0
    supported = 0
    for _ in range(10):
        rows = rng.normal(size=(200, 6))
        rows[is_rare, 0] += 4
        alone += bool(gating_tree(rows).splits)
        rows[is_rare, 1:] += 2
        supported += np.mean(gating_tree(rows).labels == is_rare) > 0.93
    assert alone <= 2 and supported >= 8


def test_rows_on_a_gpu_or_in_dask_get_the_hosts_labels(gpu, monkeypatch):
    monkeypatch.setattr("gpukde.bandwidth.subsample._NUMBERS_FETCHED", 16_000)
    rows, truth = stripes(4)
    rows[:500, 0] += 10
    rows[0] = np.nan
    for make, back in (
        (gpu[0], lambda labels: to_host(unwrapped(labels))),
        (lambda X: da.from_array(X, (3000, 4)), np.asarray),
    ):
        for find in gating_tree, find_populations:
            found = find(make(rows), nan_policy="omit")
            assert is_on_gpu(found.labels) or isinstance(found.labels, da.Array)
            labels = back(found.labels)
            np.testing.assert_array_equal(labels, found.predict(rows))
            np.testing.assert_array_equal(labels, back(found.predict(make(rows))))
            np.testing.assert_allclose(found.shares, np.bincount(labels[1:]) / 7999)
            assert labels[0] == -1 and abs(np.corrcoef(labels[500:], truth[500:])[0, 1]) > 0.95


def test_many_columns_populations_are_the_leaves():
    frame, truth = panel()
    found = find_populations(frame)
    np.testing.assert_array_equal(found.labels, gating_tree(frame).labels)
    np.testing.assert_allclose(found.centers, frame.groupby(truth).mean(), atol=0.1)
    restored = pickle.loads(pickle.dumps(found))
    np.testing.assert_array_equal(restored.predict(frame[frame.columns[::-1]]), found.labels)
    assert found.kde.pdf(found.centers).argmax() == 0


def test_groups_apart_along_a_diagonal_are_populations():
    rng = np.random.default_rng(0)
    truth = rng.random(5000) < 0.4
    rows = rng.normal(size=(5000, 16)) + 1.5 * truth[:, None]
    assert gating_tree(rows).names == ["all"]
    assert np.mean(find_populations(rows).labels == truth) > 0.99


def test_the_components_of_a_skewed_cloud_make_no_populations():
    clouds = np.random.default_rng(5).lognormal(size=(40, 1000, 4))
    assert sum(len(find_populations(rows).shares) > 1 for rows in clouds) <= 2


def test_a_population_that_is_all_off_scale_is_found():
    values = np.random.default_rng(3).normal(0, 1, 5000)
    values[:500] = 9
    np.testing.assert_array_equal(gating_tree(values).labels, values == 9)


def test_a_narrow_linear_part_does_not_split_the_negatives():
    rng = np.random.default_rng(6)
    is_positive = rng.random(10_000) < 0.3
    values = np.arcsinh(rng.normal(0, 10, 10_000) + 1000 * is_positive)
    assert len(gating_tree(values).names) == 3
    np.testing.assert_array_equal(gating_tree(values, zeros=[0]).labels, is_positive)


def test_a_tail_that_spills_over_a_gate_is_no_population():
    rng = np.random.default_rng(0)
    phenotypes = rng.choice(2**8, 12, replace=False)[:, None] >> np.arange(8) & 1
    shares = 0.7 ** np.arange(12)
    truth = rng.choice(12, 100_000, p=shares / shares.sum())
    rows = 2.0 * phenotypes[truth] + rng.normal(0, 0.3, (100_000, 8))
    assert len(gating_tree(rows).names) == 12


def test_one_event_in_a_thousand_is_found():
    rows = np.random.default_rng(4).normal(size=(1_000_000, 3))
    rows[:1000, 1] += 10
    found = gating_tree(rows)
    assert len(found.names) == 2
    assert np.count_nonzero(found.labels != (np.arange(len(rows)) < 1000)) < 10


def test_counts_are_repeats_and_weights_add_no_evidence():
    rng = np.random.default_rng(5)
    values = (rng.normal(size=20_000) + 4 * (rng.random(20_000) < 0.3)).round(1)
    distinct, counts = np.unique(values, return_counts=True)
    grid = np.linspace(-3, 7, 400)
    heights = 0.7 * np.exp(-(grid**2) / 2) + 0.3 * np.exp(-((grid - 4) ** 2) / 2)
    for found in gating_tree(distinct, counts=counts), gating_tree(grid, sample_weight=heights):
        np.testing.assert_allclose(found.shares, [0.7, 0.3], atol=0.02)
    distinct, counts = np.unique(rng.normal(0, 2, (50_000, 2)).round(), axis=0, return_counts=True)
    assert gating_tree(distinct, counts=counts).names == ["all"]
    uneven = 1e6 * rng.lognormal(0, 1.5, 5000)
    assert gating_tree(rng.random((5000, 3)), sample_weight=uneven).names == ["all"]


def test_odd_samples():
    frame, _ = panel(2000)
    frame.iloc[0, 0] = np.nan
    found = gating_tree(frame.assign(constant=1.0), nan_policy="omit")
    assert (found.labels[0], len(found.names)) == (-1, 4)
    assert gating_tree([[1.0, 2.0]]).names == ["all"]
    with pytest.raises(ValueError, match="max_populations"):
        gating_tree(frame, max_populations=0)


@pytest.mark.parametrize("rows", [stripes(2)[0], panel()[0]], ids=["polygon", "thresholds"])
def test_each_split_is_drawn_with_its_shares(rows):
    found = gating_tree(rows)
    panels = tree(found, ax=Figure().subplots(len(found.splits)))
    for ax, split in zip(panels, found.splits, strict=True):
        assert ax.get_xlabel() == found.columns[split.columns[0]]
        for text, share in zip(ax.texts[:2], split.shares, strict=True):
            assert text.get_text().endswith(percent(share))
        places = np.array([text.xy[: len(split.columns)] for text in ax.texts[:2]])
        assert split.contains(places).tolist() == [False, True]
    notes = [text.get_text() for ax in panels for text in ax.texts[2:]]
    assert notes == [f"no split is on: {name}" for name in found.unused_columns]


def test_a_caption_has_the_start_of_what_is_new():
    assert beyond_parent("CD3+ HLA-DR+ CD4- CD45RA+", "CD3+") == "HLA-DR+ CD4- …"
    assert beyond_parent("CD3+ #2", "CD3+") == "the rest"


def test_a_small_share_keeps_its_digits():
    assert [*map(percent, [0, 0.000123, 0.4567])] == ["0.0%", "0.012%", "45.7%"]


@needs_shared
def test_scores_against_experts():
    score = runpy.run_path(str(SHARED / "labelled" / "score.py"))["score"]
    scores = []
    for path in sorted((SHARED / "labelled").glob("*.npz")):
        with np.load(path) as events:
            if path.stem != "samusik_01":
                scores.append(score(events["labels"], gating_tree(events["X"]).labels))
            else:
                found = gating_tree(events["X"]).labels
                assert (np.array(score(events["labels"], found)) >= [0.88, 0.6, 0.88]).all()
    assert len(scores) == 7
    assert (np.mean(scores, axis=0) >= [0.91, 0.78, 0.85]).all()


@needs_shared
def test_find_populations_keeps_a_lineage_beside_a_pile():
    with np.load(SHARED / "labelled" / "hsct_5.npz") as events:
        table = pd.crosstab(events["labels"], find_populations(events["X"]).labels)
    lineage = table.sum(axis=1).eq(533).idxmax()
    label = table.loc[lineage].idxmax()
    assert table.loc[lineage, label] > 0.9 * max(533, table[label].sum())


@needs_shared
def test_flowkit_selects_the_same_events(tmp_path):
    path = SHARED / "fcs" / "diva_8colour.fcs"
    tube = read_fcs(path)
    dimensions = tube.dimensions(tube.detectors(["CD20", "CD10", "CD45", "CD19"]))
    found = gating_tree(tube.displayed(dimensions))
    assert {len(split.columns) for split in found.splits} == {1, 2}
    Gates.of(tree_gates(found, dimensions)).write(tmp_path / "tree.xml")
    gates = Gates.read(tmp_path / "tree.xml")
    theirs = flowkit_members(path, str(tmp_path / "tree.xml")).values()
    for label, name in enumerate(found.names):
        members = found.labels == label
        np.testing.assert_array_equal(gates.events(tube, name), np.flatnonzero(members))
        assert any(np.array_equal(members, each) for each in theirs)
