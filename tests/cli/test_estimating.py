"""`gpukde bandwidth`, `density` and `demo`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import gpukde
from gpukde.bandwidth.selector import METHODS
from gpukde.cli import main
from tests import oracle
from tests.cli.inputs import X
from tests.fcs_files import fcs_bytes
from tests.known import REFERENCE, needs_reference

WEIGHTS = np.arange(120) % 3 + 1


def test_bandwidth(run):
    summary = run("bandwidth in.csv -c b -c a --method ucv --form diagonal --backend numba")
    assert (summary["n"], summary["columns"], summary["backend"]) == (120, ["b", "a"], "numba")
    expected = gpukde.select_bandwidth(X[:, ::-1], "ucv", form="diagonal").H
    np.testing.assert_allclose(summary["H"], expected, rtol=2e-3)


@pytest.mark.parametrize(("flag", "keyword"), [("weights", "sample_weight"), ("counts", "counts")])
def test_a_column_of_weights(run, flag, keyword):
    np.savetxt("w.csv", np.c_[X, WEIGHTS], delimiter=",", header="a,b,w", comments="")
    expected = gpukde.select_bandwidth(X, **{keyword: WEIGHTS}).H
    np.testing.assert_allclose(run(f"bandwidth w.csv --{flag} w")["H"], expected)


def test_every_selector_in_one_table(run, capsys):
    table = run("bandwidth in.csv --method all")["selectors"]
    assert list(table) == list(METHODS) and "one column" in table["sj"]["error"]
    np.testing.assert_allclose(table["scv"]["H"], gpukde.select_bandwidth(X, "scv").H)
    main(["bandwidth", "in.csv", "-c", "a", "--method", "all"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0] for row in rows] == list(METHODS) and all(float(row[1]) > 0 for row in rows)


def test_density_writes_rows_grid_and_picture(run, folder):
    run("density in.csv --bandwidth 0.5,2 --out rows.csv --grid g.npz --size 9 --plot p.png")
    H, rows = (
        np.diag([0.25, 4]),
        np.loadtxt("rows.csv", delimiter=",", skiprows=1, usecols=[0, 1, 2]),
    )
    assert (rows[:, :2] == X).all()
    np.testing.assert_allclose(rows[:, 2], np.exp(oracle.logpdf(X, H, X)), rtol=1e-5)
    grid = np.load("g.npz")
    exact = np.exp(oracle.logpdf(X, H, oracle.nodes([grid["axis0"], grid["axis1"]])))
    np.testing.assert_allclose(grid["values"].ravel(), exact, atol=1e-5 * exact.max())
    assert (folder / "p.png").read_bytes().startswith(b"\x89PNG")
    assert sorted(path.name for path in folder.iterdir()) == [
        "g.npz",
        "in.csv",
        "p.png",
        "rows.csv",
    ]


def test_dropped_rows_keep_their_place_in_the_output(run, folder):
    (folder / "gap.csv").write_text("x,y\n1,2\n,3\n2,5\n")
    assert run("density gap.csv --bandwidth 1 --drop-missing --out o.csv")["n"] == 2
    assert (folder / "o.csv").read_text().splitlines()[2] == ",3,"


def test_names_stay_text(run, folder):
    np.savetxt("odd.csv", X, delimiter=",", header=r"=1+1,$\nosuch$", comments="")
    run("density odd.csv --out o.csv --plot p.svg")
    assert (folder / "o.csv").read_text().startswith('"\'=1+1"')
    assert r"$\nosuch$" in (folder / "p.svg").read_text()


def test_demo(run, folder):
    summary = run("demo")
    assert (summary["n"], summary["method"], summary["notes"]) == (1_000_000, "ucv", [])
    assert (folder / "gpukde-demo.png").stat().st_size > 20_000


@needs_reference
def test_cytometry_events_from_file_to_picture(run, folder):
    file = REFERENCE / "data" / "hsct12.csv"
    summary = run(f"density {file} -c cd45_1 -c cd45_2 --bandwidth ucv --plot out.png")
    assert all(8 < h < 20 for h in summary["h"]) and (folder / "out.png").exists()


def test_missing_values_are_counted_whether_or_not_they_are_dropped(run, capsys):
    Path("gaps.csv").write_text("x,y,w\n1,2,1\n,3,1\n,,1\n2,5,1\n4,4,\n")
    extent = "3 of 5 rows have a missing value (x 2, y 1, w 1)"
    command = "density gaps.csv --weights w --bandwidth 1"
    assert extent in run(command, 2)
    assert main([*command.split(), "--drop-missing"]) == 0
    assert f"{extent}, and are skipped\n2 rows" in capsys.readouterr().out


def test_plot_needs_no_name_and_draws_each_pair_of_many_columns(run, monkeypatch):
    drawn = []
    monkeypatch.setattr(gpukde.plot, "pairs", lambda kde, ax: drawn.append(kde.bandwidth_.h))
    np.save("wide.npy", np.random.default_rng(0).normal(size=(30, 9)))
    run("density wide.npy -c 1 2 3 --bandwidth 1,2,3 --plot")
    run("density wide.npy --bandwidth 1,2,3,4,5,6,7,8,9 --plot")
    assert [h.tolist() for h in drawn] == [[1, 2, 3], [1, 2, 3, 4, 5, 6, 7, 8]]
    assert Path("gpukde-density.png").exists()


def test_events_at_a_limit_do_not_set_the_bandwidth(run):
    events = (1000 * X[:, :1]).astype("f4")
    Path("a.fcs").write_bytes(fcs_bytes(np.r_[events, np.full((5, 1), 2**18)], {"$P1N": "FSC"}))
    expected = gpukde.select_bandwidth(events, "normal").h
    np.testing.assert_allclose(run("bandwidth a.fcs --method normal")["h"], expected, rtol=1e-6)


def test_log_bounds_kernel_and_adjust_reach_the_estimate(run):
    frame = pd.DataFrame({"price": 10 ** np.abs(X[:, 0]), "b": X[:, 1]})
    frame.to_csv("u.csv", index=False)
    options = "--log price --bounds price=1: --kernel epanechnikov"
    summary = run(f"density u.csv {options} --adjust 2 --out o.csv")
    logs = np.c_[np.abs(X[:, 0]), X[:, 1]]
    kde = gpukde.KDE(kernel="epanechnikov", bounds=[(0, None), None], adjust=2).fit(logs)
    np.testing.assert_allclose(summary["H"], kde.bandwidth_.H, rtol=1e-4)
    np.testing.assert_allclose(run(f"bandwidth u.csv {options}")["h"], kde.bandwidth_.h / 2, 1e-4)
    written = pd.read_csv("o.csv")
    assert list(written) == ["log10(price)", "b", "density", "price"]
    np.testing.assert_allclose(written, np.c_[logs, kde.pdf(logs), frame.price], rtol=1e-3)


def test_the_local_estimator_reports_its_piles(run):
    x = np.maximum(X[:, 0] - np.median(X[:, 0]), 0)
    pd.DataFrame({"rain": x}).to_csv("u.csv", index=False)
    summary = run("density u.csv --estimator local --bounds 0: --out o.csv --plot p.png")
    assert summary["piles"] == [{"value": 0, "share": pytest.approx((x == 0).mean())}]
    expected = gpukde.LocalDensity(bounds=(0, None)).fit(x).pdf(x)
    np.testing.assert_allclose(pd.read_csv("o.csv").density, expected, rtol=1e-3)
    assert "takes no --adjust" in run("density u.csv --estimator local --adjust 2", 2)


def test_values_with_no_logarithm_may_be_dropped(run):
    assert run("density in.csv --log a --drop-missing")["n"] == (X[:, 0] > 0).sum()


def test_a_periodic_column_beside_an_open_one(run):
    run("density in.csv --bounds a=-9:20 --boundary periodic --bandwidth 9,1 --grid g.npz --size 9")
    values = np.load("g.npz")["values"]
    np.testing.assert_allclose(values[0], values[-1], rtol=1e-3, atol=1e-5 * values.max())


def test_each_group_has_its_own_estimate(run):
    groups = np.array(["", "5", *["10", "9"] * 59])
    pd.DataFrame({"g": groups, "a": X[:, 0], "w": WEIGHTS}).to_csv("u.csv", index=False)
    assert "column 'g': the value is missing" in run("density u.csv --by g", 2)
    options = "u.csv --by g --weights w --drop-missing"
    summary = run(f"density {options} --out o.csv --grid g.npz --size 9", 1)
    assert [each["group"] for each in summary["errors"]] == ["5"]
    assert summary["groups"] == run(f"bandwidth {options}", 1)["groups"]
    densities = pd.read_csv("o.csv").density
    grid = np.load("g.npz")
    assert densities[:2].isna().all() and grid["groups"].tolist() == ["9", "10"]
    for k, group in enumerate(grid["groups"]):
        rows = X[groups == group, 0]
        kde = gpukde.KDE().fit(rows, sample_weight=WEIGHTS[groups == group])
        assert summary["groups"][k]["n"] == 59
        np.testing.assert_allclose(densities[groups == group], kde.pdf(rows), rtol=1e-4)
        np.testing.assert_allclose(grid["values"][k], kde.pdf(grid["axis0"]), atol=1e-5)


def test_a_column_of_too_many_groups_is_refused(run):
    np.save("u.npy", np.random.default_rng(0).normal(size=(1001, 2)))
    assert "over 1,000 values" in run("density u.npy --by 2", 2)


@pytest.fixture
def figures_drawn(monkeypatch):
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    return drawn


@pytest.mark.parametrize(("columns", "n_groups"), [("a", 3), ("a b", 3), ("a b c", 2), ("a", 12)])
def test_a_plot_names_each_group_and_is_not_dwarfed_by_a_stray(
    run, figures_drawn, columns, n_groups
):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=list("abc"))
    frame.loc[0, "a"] = 1e4
    groups = [f"${k}" for k in np.arange(600) % n_groups]
    frame.assign(site=groups).to_csv("u.csv", index=False)
    run(f"density u.csv -c {columns} --by site --bandwidth 0.5 --plot")
    (figure,) = figures_drawn
    texts = {text.get_text().partition("\n")[0] for text in figure.findobj(Text)}
    assert {"site", *groups} <= texts
    assert 2 < figure.axes[0].get_xlim()[1] < 10


@pytest.mark.parametrize(("exponent", "label"), [(13, "$10^{13}$"), (-20, "$10^{-20}$")])
def test_a_log_axis_is_marked_in_the_files_units(run, figures_drawn, exponent, label):
    np.save("u.npy", 10 ** (exponent + X[:, 0]))
    run("density u.npy --log 1 --bandwidth 1 --plot")
    ticks = figures_drawn[0].axes[0].get_xticklabels()
    places = {tick.get_text(): tick.get_position()[0] for tick in ticks}
    assert places[label] == pytest.approx(exponent)


def test_a_periodic_column_takes_values_beyond_its_period(run):
    Path("u.csv").write_text("angle\n-10\n350\n710\n20\n")
    run("density u.csv --bounds 0:360 --boundary periodic --bandwidth 9 --out o.csv --plot")
    kde = gpukde.KDE(9, bounds=(0, 360), boundary="periodic").fit([350, 350, 350, 20])
    rows = pd.read_csv("o.csv")
    assert rows.angle.tolist() == [-10, 350, 710, 20]
    assert np.allclose(rows.density, kde.pdf([350, 350, 350, 20]))
    assert "outside the bounds" in run("density u.csv --bounds 0:360", 2)


def test_a_narrow_group_does_not_flatten_the_other_ridges(run, figures_drawn):
    groups = np.arange(len(X)) % 12
    pd.DataFrame({"a": X[:, 0] * (1 + groups**2), "g": groups}).to_csv("u.csv", index=False)
    run("density u.csv --by g --bandwidth normal --plot")
    ridges = figures_drawn[0].axes[0].collections
    assert np.allclose([np.ptp(each.get_paths()[0].vertices[:, 1]) for each in ridges], [1.8] * 12)


def test_the_scale_that_is_named_is_the_one_that_is_used(capsys):
    command = "density in.csv --transform arcsinh:5 --log a --drop-missing --bandwidth 1"
    main(command.split())
    printed = capsys.readouterr().out
    assert "a: log" in printed and "b: arcsinh" in printed
