"""Answers from R's ks and stats, and from the literature."""

import numpy as np
import pytest

import gpukde
from tests.known import assert_matrix_close, cases, columns, data, lehmer_sample, needs_reference


def test_the_generated_sample_is_the_intended_one():
    np.testing.assert_allclose(
        lehmer_sample().sum(0), [304.369187, -9.337475, 89.989714], atol=1e-6
    )


@pytest.mark.parametrize(
    ("method", "h"),
    [
        ("normal", 0.674954),
        ("silverman", 0.573494),
        ("oversmoothed", 0.728908),
        ("ucv", 0.424152),
        ("bcv2", 0.385261),
    ],
)
def test_one_column(backend, method, h):
    chosen = gpukde.select_bandwidth(lehmer_sample()[:, 0], method, backend=backend)
    assert (chosen.h[0], chosen.method, chosen.notes) == (pytest.approx(h, rel=2e-5), method, ())


def test_bcv_without_a_minimum_gives_the_oversmoothed_bound_and_says_so(backend):
    chosen = gpukde.select_bandwidth(lehmer_sample()[:, 0], "bcv", backend=backend)
    assert chosen.h[0] == pytest.approx(0.728908, rel=1e-6)
    assert "no minimum" in chosen.notes[0]


def test_rounded_column(backend):
    chosen = gpukde.select_bandwidth(
        np.round(lehmer_sample()[:, 0] * 2) / 2, "ucv", backend=backend
    )
    assert chosen.h[0] == pytest.approx(0.41, abs=0.01)
    assert "rounded to 0.5" in chosen.notes[0]


@pytest.mark.parametrize(
    ("method", "form", "entries"),
    [
        ("ucv", "full", (0.1610, 0.1324, 0.1843)),
        ("ucv", "diagonal", (0.1975, 0, 0.0110)),
        ("bcv2", "diagonal", (0.1390, 0, 0.1431)),
        ("oversmoothed", "full", (0.6800, 0.1265, 0.1865)),
    ],
)
def test_two_columns(backend, method, form, entries):
    H = gpukde.select_bandwidth(lehmer_sample()[:, :2], method, form=form, backend=backend).H
    np.testing.assert_allclose(H[np.triu_indices(2)], entries, rtol=1e-3, atol=5e-5)


@pytest.mark.parametrize(
    ("method", "value"), [("ucv", -0.0603503539), ("bcv", 0.0040065886), ("bcv2", 0.0072707284)]
)
def test_criteria(backend, method, value):
    H = [[0.3, 0.1], [0.1, 0.2]]
    actual = gpukde.criterion(lehmer_sample()[:, :2], method, [H], backend=backend, rtol=0)
    assert actual == pytest.approx([value], abs=6e-11)


def test_density_and_levels(backend):
    kde = gpukde.KDE([[0.6, 0.15], [0.15, 0.35]], backend=backend).fit(lehmer_sample()[:, :2])
    assert kde.pdf([3, 0]) == pytest.approx([0.07682568], rel=1e-5)
    levels = gpukde.contour_levels(kde, [0.5, 0.9], of="sample")
    assert levels == pytest.approx([0.052718, 0.021301], abs=1e-6)


@pytest.mark.parametrize(
    ("d", "normal", "oversmoothed"),
    [(1, 1.0592, 1.1439), (2, 1, 1.0846), (3, 0.9686, 1.0545), (5, 0.9397, 1.0294)],
)
def test_constants_of_the_rules(d, normal, oversmoothed):
    X = np.random.default_rng(0).normal(size=(50, d))
    scott = X.std(axis=0, ddof=1) * 50 ** (-1 / (d + 4))
    for method, constant in ("scott", 1), ("normal", normal), ("oversmoothed", oversmoothed):
        np.testing.assert_allclose(
            gpukde.select_bandwidth(X, method).h / scott, constant, atol=6e-5
        )


@needs_reference
def test_scotts_blood_fat_bandwidth(backend):
    X = np.log(columns("bloodfat.csv", ["cholesterol", "triglycerides"]))
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    h = gpukde.select_bandwidth(X, "ucv", form="scalar", backend=backend).h
    assert h == pytest.approx([0.276, 0.276], abs=5e-4)


@pytest.mark.parametrize("case", cases("density", "kde", "kdde"))
def test_ks_densities_and_derivatives(backend, case):
    args, ((name, expected),) = case["args"], case["expected"].items()
    weights = columns(case["data"], [args["weights"]])[:, 0] if args["weights"] else None
    for rtol, allowed in (1e-5, 1e-5), (0, 1e-11):
        kde = gpukde.KDE(args["H"], backend=backend, rtol=rtol).fit(
            data(case), sample_weight=weights
        )
        if name == "density":
            np.testing.assert_allclose(kde.pdf(args["points"]), expected, rtol=allowed, atol=1e-300)
        else:
            error = np.abs(getattr(kde, name)(args["points"]) - expected)
            assert (error <= allowed * np.abs(expected).max(axis=0)).all()


@pytest.mark.parametrize("case", cases("density", "contour-levels"))
def test_ks_contour_levels(case):
    kde = gpukde.KDE(case["args"]["H"]).fit(data(case))
    levels = gpukde.contour_levels(kde, np.array(case["args"]["cont"]) / 100, of="sample")
    np.testing.assert_allclose(levels, case["expected"]["levels"], rtol=1e-5)


@pytest.mark.parametrize("case", cases("bandwidth_1d", "bw.nrd0", "hns-r0", "hlscv", "bw.bcv"))
def test_r_selectors_in_one_dimension(case):
    label, expected = case["id"].split("/")[1], case["expected"]
    method = {"bw.nrd0": "silverman", "hns-r0": "normal", "hlscv": "ucv", "bw.bcv": "bcv"}[label]
    minima = [minimum["h"] for minimum in expected.get("local_minima", [])]
    h = expected.get("h") or max(minima, default=case["args"]["upper"])
    assert gpukde.select_bandwidth(data(case), method).h[0] == pytest.approx(h, rel=1e-3)


@pytest.mark.parametrize("case", cases("bandwidth_nd", "Hns-r0", "Hlscv"))
def test_ks_matrices(backend, case):
    method = "normal" if case["args"]["selector"] == "Hns" else "ucv"
    form = "diagonal" if case["args"].get("diagonal") else "full"
    chosen = gpukde.select_bandwidth(data(case), method, form=form, backend=backend)
    assert_matrix_close(chosen.H, case["expected"]["H"], 2e-3)


@pytest.mark.parametrize("case", cases("bandwidth_nd", "Hbcv"))
def test_ks_bcv_criterion(backend, case):
    probes = case["expected"]["probes"]
    actual = gpukde.criterion(data(case), "bcv2", [p["H"] for p in probes], backend=backend, rtol=0)
    np.testing.assert_allclose(actual, [p["criterion"] for p in probes], rtol=1e-9)
