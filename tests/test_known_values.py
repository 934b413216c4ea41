"""Answers from R's ks and stats, and from the literature."""

import numpy as np
import pytest

import gpukde
from gpukde.data.preparing import prepare
from gpukde.engine import PairSums
from gpukde.kernels.tensors import entries
from gpukde.runtime.settings import Settings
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


@pytest.mark.parametrize(
    ("method", "options", "h"),
    [
        ("sj", {}, 0.43387),
        ("sj", {"direct": True}, 0.49025),
        ("plugin", {}, 0.491052),
        ("plugin", {"derivative_order": 1}, 0.582588),
        ("plugin", {"derivative_order": 2}, 0.671393),
        ("hsjm", {}, 0.777591),
        ("isj", {}, 0.505923),
        ("scv", {}, 0.48958),
        ("likelihood", {}, 0.495870),
    ],
)
def test_pilot_and_likelihood_selectors_on_one_column(backend, method, options, h):
    chosen = gpukde.select_bandwidth(lehmer_sample()[:, 0], method, backend=backend, **options)
    assert (chosen.h[0], chosen.notes) == (pytest.approx(h, rel=1e-3), ())


@pytest.mark.parametrize(
    ("method", "form", "pilot", "entries"),
    [
        ("plugin", "full", "amse", (0.2259, 0.0544, 0.1145)),
        ("plugin", "diagonal", "amse", (0.1932, 0, 0.0996)),
        ("plugin", "full", "samse", (0.2822, 0.0958, 0.1138)),
        ("plugin", "diagonal", "samse", (0.2185, 0, 0.0880)),
        ("plugin", "full", "scalar", (0.2812, 0.0953, 0.1133)),
        ("plugin", "full", "unconstrained", (0.2875, 0.1287, 0.1437)),
        ("scv", "full", "samse", (0.4126, 0.1598, 0.1790)),
        ("scv", "full", "unconstrained", (0.3086, 0.1441, 0.1590)),
        ("plugin", "full", "unconstrained", (0.3759, 0.1547, -0.0074, 0.1732, -0.0084, 0.2255)),
        ("plugin", "full", "scalar", (0.4026, 0.1226, 0.0218, 0.1503, -0.0095, 0.1875)),
    ],
)
def test_pilots_on_two_and_three_columns(backend, method, form, pilot, entries):
    d = {3: 2, 6: 3}[len(entries)]
    H = gpukde.select_bandwidth(
        lehmer_sample()[:, :d], method, form=form, pilot=pilot, backend=backend
    ).H
    np.testing.assert_allclose(H[np.triu_indices(d)], entries, rtol=1e-3, atol=5e-5)


@pytest.mark.parametrize("method", ["bcv", "bootstrap"])
def test_no_minimum_gives_the_oversmoothed_bound_and_says_so(backend, method):
    chosen = gpukde.select_bandwidth(lehmer_sample()[:, 0], method, backend=backend)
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
    ("method", "value"),
    [
        ("ucv", -0.0603503539),
        ("bcv", 0.0040065886),
        ("bcv2", 0.0072707284),
        ("bootstrap", 0.0030453145),
    ],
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


R_METHODS = {
    "bw.nrd0": "silverman",
    "hns": "normal",
    "hlscv": "ucv",
    "bw.bcv": "bcv",
    "bw.SJ": "sj",
    "dpik": "plugin",
    "hpi": "plugin",
    "hscv": "scv",
}


@pytest.mark.parametrize("case", cases("bandwidth_1d", *R_METHODS))
def test_r_selectors_in_one_dimension(backend, case):
    args, expected = case["args"], case["expected"]
    minima = [minimum["h"] for minimum in expected.get("local_minima", [])]
    h = expected.get("h") or max(minima, default=args["upper"])
    chosen = gpukde.select_bandwidth(
        data(case),
        R_METHODS[case["id"].split("/")[1].split("-")[0]],
        backend=backend,
        derivative_order=args.get("deriv_order", 0),
        stages=args.get("level", 2),
        direct=args.get("method") == "dpi",
    )
    assert chosen.h[0] == pytest.approx(h, rel=1e-3)


@pytest.mark.parametrize("case", cases("bandwidth_nd", "Hns", "Hlscv", "Hpi", "Hscv"))
def test_ks_matrices(backend, case):
    args = case["args"]
    method = {"Hns": "normal", "Hlscv": "ucv", "Hpi": "plugin", "Hscv": "scv"}[
        args["selector"].split(".")[0]
    ]
    pilot = {"unconstr": "unconstrained"}.get(args.get("pilot"), args.get("pilot"))
    chosen = gpukde.select_bandwidth(
        data(case),
        method,
        form="diagonal" if args.get("diagonal") else "full",
        pilot=pilot,
        derivative_order=args["deriv_order"],
        backend=backend,
    )
    assert_matrix_close(chosen.H, case["expected"]["H"], 3e-3 if pilot == "unconstrained" else 2e-3)


@pytest.mark.parametrize("case", cases("density", "kfe"))
def test_ks_density_functionals(backend, case):
    args, expected, X = case["args"], case["expected"], data(case)
    wanted = [tuple(np.repeat(range(X.shape[1]), counts)) for counts in expected["multi_index"]]
    for route in ["direct", "pruned", "grid"][: 3 if X.shape[1] <= 3 else 2]:
        sums = PairSums(prepare(X, None, None, Settings(backend, algorithm=route)), 1e-6, False)
        (tensor,) = sums.tensors(
            np.array(args["G"]), [args["deriv_order"]], args["include_diagonal"]
        )
        psi = dict(zip(entries(tensor.d, tensor.order), tensor.values, strict=True))
        # Without the pairs i = j, ks divides by n (n - 1).
        actual = np.array([psi[axes] for axes in wanted]) / (
            1 - (not args["include_diagonal"]) / len(X)
        )
        np.testing.assert_allclose(
            actual, expected["psi"], rtol=0, atol=1e-5 * np.abs(expected["psi"]).max()
        )


@pytest.mark.parametrize("case", cases("mise", "mise", "optimum"))
def test_ks_exact_errors(case):
    args, expected = case["args"], case["expected"]
    mixture = gpukde.theory.NormalMixture(args["props"], args["means"], args["covs"])
    order = {"derivative_order": args["deriv_order"]}
    if "mise" in expected:
        assert mixture.mise(args["H"], args["n"], **order) == pytest.approx(
            expected["mise"], rel=1e-8
        )
    else:
        assert_matrix_close(mixture.optimal_bandwidth(args["n"], **order).H, expected["H"], 2e-3)


@pytest.mark.parametrize("case", cases("bandwidth_nd", "Hbcv"))
def test_ks_bcv_criterion(backend, case):
    probes = case["expected"]["probes"]
    actual = gpukde.criterion(data(case), "bcv2", [p["H"] for p in probes], backend=backend, rtol=0)
    np.testing.assert_allclose(actual, [p["criterion"] for p in probes], rtol=1e-9)
