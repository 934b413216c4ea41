"""What is timed: our call, and the peers' calls that do the same job."""

import io
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.stats
import seaborn
from matplotlib import pyplot

import gpukde
from benchmarks.everything import others
from benchmarks.everything.cases import Case
from gpukde import KDE, plot

ALL, GRIDS = (1, 2, 3, 8), (1, 2, 3)


class Job(NamedTuple):
    name: str
    dimensions: tuple[int, ...]
    ours: Callable
    #: By name: (dimensions, a function of the case or a call in R), the likely fastest first.
    #: In R, {H} gives the bandwidth as `ks` wants it, and {f} is its selectors' first letter.
    peers: Mapping[str, tuple] = {}
    error: Callable | None = None


def fitted(c, **options):
    return KDE(c.h, rtol=c.rtol, **options).fit(c.X)


def bounded(c, boundary):
    bounds = [(c.X[:, 0].min(), None)] + [None] * (c.d - 1)
    return fitted(c, bounds=bounds, boundary=boundary).grid()


def in_r(call, dimensions=ALL):
    return {"feature" if call.startswith(("feature", "SiZer")) else "ks": (dimensions, call)}


def densities():
    peers = {
        "KDEpy": (GRIDS, others.kdepy_pdf),
        "NumPy": (ALL, lambda c: np.exp(others.numpy_logpdf(c))),
        "KeOps": (ALL, others.keops_pdf),
        "SciPy": (ALL, lambda c: others.scipy_kde(c)(c.P.T)),
        **in_r("kde(x, {H}, eval.points=p)$estimate"),
        "scikit-learn": (ALL, others.sklearn_pdf),
        "statsmodels": (ALL, lambda c: others.statsmodels_kde(c).pdf(c.P)),
    }
    yield Job("pdf", ALL, lambda c: fitted(c).pdf(c.P), peers, Case.pdf_error)
    logs = {
        "NumPy": (ALL, others.numpy_logpdf),
        "SciPy": (ALL, lambda c: others.scipy_kde(c).logpdf(c.P.T)),
        "scikit-learn": (ALL, lambda c: np.log(others.sklearn_pdf(c))),
    }
    yield Job("logpdf", ALL, lambda c: fitted(c).logpdf(c.P), logs, Case.logpdf_error)
    left_out = {"NumPy": (ALL, lambda c: others.numpy_logpdf(c, leave_out=True))}
    yield Job("leave_one_out", ALL, lambda c: fitted(c).leave_one_out(), left_out)
    grids = {"KDEpy": (GRIDS, others.kdepy_grid), "statsmodels": ((1,), others.statsmodels_grid)}
    grids |= in_r("kde(x, {H}, gridsize=size)")
    yield Job("grid", GRIDS, lambda c: fitted(c).grid(), grids, Case.grid_error)
    yield Job("grid, log", GRIDS, lambda c: fitted(c).grid(log=True))
    kdde = "t(kdde(x, {H}, deriv.order=%d, eval.points=p)$estimate)"
    first, second = (partial(Case.derivative_error, order=order) for order in (1, 2))
    yield Job("gradient", ALL, lambda c: fitted(c).gradient(c.P), in_r(kdde % 1), first)
    yield Job("hessian", ALL, lambda c: fitted(c).hessian(c.P), in_r(kdde % 2), second)
    yield Job("derivative", ALL, lambda c: fitted(c).derivative(c.P, [2] + [0] * (c.d - 1)))

    compact = {
        "KDEpy": (GRIDS, lambda c: others.kdepy_pdf(c, "epa")),
        "scikit-learn": (ALL, lambda c: others.sklearn_pdf(c, "epanechnikov", (c.d + 4) ** 0.5)),
    }
    yield Job(
        "pdf, Epanechnikov",
        ALL,
        lambda c: fitted(c, kernel="epanechnikov").pdf(c.P),
        compact,
        Case.epanechnikov_error,
    )
    for ours, theirs in ("epanechnikov", "epa"), ("triangle", "tri"):
        peer = {"KDEpy": (GRIDS, lambda c, k=theirs: others.kdepy_grid(c, k))}
        error = partial(Case.grid_error, kernel=ours)
        yield Job(f"grid, {ours}", GRIDS, lambda c, k=ours: fitted(c, kernel=k).grid(), peer, error)
    yield Job("pdf, gaussian4", GRIDS, lambda c: fitted(c, kernel="gaussian4").pdf(c.P))
    reflected = {"KDEpy": ((1,), others.kdepy_reflected)}
    yield Job("grid, reflected", GRIDS, lambda c: bounded(c, "reflect"), reflected)
    linear = in_r("kde.boundary(x, {H}, gridsize=size, boundary.kernel='linear')", (2,))
    yield Job("grid, linear boundary", (1, 2), lambda c: bounded(c, "linear"), linear)


def distributions():
    cdfs = in_r("kcde(x, {H}, eval.points=p)$estimate", GRIDS)
    cdfs["statsmodels"] = ALL, lambda c: others.statsmodels_kde(c).cdf(c.P)
    yield Job("cdf", ALL, lambda c: fitted(c).cdf(c.P), cdfs, Case.cdf_error)
    qkde = in_r("qkde(1:9 / 10, kde(x, {H}))")
    yield Job("quantile", (1,), lambda c: fitted(c).quantile(np.arange(1, 10) / 10), qkde)
    box = {"SciPy": (ALL, lambda c: others.scipy_kde(c).integrate_box(-5 * c.h, 5 * c.h))}
    box["SciPy, 1-D"] = (1,), lambda c: others.scipy_kde(c).integrate_box_1d(-5 * c.h, 5 * c.h)
    yield Job("probability", ALL, lambda c: fitted(c).probability(-5 * c.h, 5 * c.h), box)
    draws = {
        "SciPy": (ALL, lambda c: others.scipy_kde(c).resample(c.n)),
        "scikit-learn": (ALL, lambda c: others.sklearn_kde(c).sample(c.n)),
    }
    yield Job("sample", ALL, lambda c: fitted(c).sample(c.n), draws)
    marginal = {"SciPy": (ALL, lambda c: others.scipy_kde(c).marginal(0))}
    yield Job("marginal", ALL[1:], lambda c: fitted(c).marginal(0), marginal)
    yield Job("conditional", (2, 3), lambda c: fitted(c).conditional({0: c.X[0, 0]}).grid())


def estimators():
    theirs = {"abramson": "kde.sp", "balloon": "kde.balloon"}
    for kind in "abramson", "clustered", "balloon", "knn", "zero-bias":
        peer = in_r(f"{theirs[kind]}(x, {{H}}, gridsize=size)", (2,)) if kind in theirs else {}
        yield Job(
            f"AdaptiveKDE, {kind}",
            (1,) if kind == "zero-bias" else (1, 2),
            lambda c, kind=kind: gpukde.AdaptiveKDE(c.h, kind=kind).fit(c.X).grid(),
            peer,
        )
    yield Job("AdaptiveKDE.pdf", ALL, lambda c: gpukde.AdaptiveKDE(c.h).fit(c.X).pdf(c.P))
    yield Job("LocalDensity", GRIDS, lambda c: gpukde.LocalDensity().fit(c.X).pdf(c.P))
    yield Job("ASH", GRIDS, lambda c: gpukde.ASH().fit(c.X).grid())
    yield Job("ASH.pdf", GRIDS, lambda c: gpukde.ASH().fit(c.X).pdf(c.P))
    for kind in "kronmal-tarter", "wahba":
        yield Job(kind, (1,), lambda c, kind=kind: gpukde.SeriesDensity(kind).fit(c.X).pdf(c.P))


def bandwidths():
    def rule(statsmodels, kdepy):
        return {
            "statsmodels": ((1,), others.statsmodels_rule(statsmodels)),
            "KDEpy": ((1,), others.kdepy_rule(kdepy)),
        }

    def searched(name):
        return {"statsmodels": (ALL, lambda c: others.statsmodels_kde(c, name))}

    methods = {
        "auto": {},
        "normal": in_r("{f}ns(x)") | {"SciPy": (ALL, lambda c: scipy.stats.gaussian_kde(c.X.T))},
        "scott": {"SciPy": (ALL, lambda c: scipy.stats.gaussian_kde(c.X.T))},
        "silverman": rule("silverman", "silvermans_rule"),
        "oversmoothed": {},
        "ucv": in_r("{f}lscv(x)") | searched("cv_ls"),
        "bcv": in_r("Hbcv(x)", (2,)),
        "bcv2": in_r("Hbcv(x, whichbcv=2)", (2,)),
        "bootstrap": {},
        "scv": in_r("{f}scv(x)"),
        "likelihood": searched("cv_ml"),
        "plugin": in_r("{f}pi(x)"),
        "sj": {},
        "hsjm": {},
        "isj": {"KDEpy": ((1,), others.kdepy_rule("improved_sheather_jones"))},
    }
    for method, peers in methods.items():
        yield Job(
            f"select_bandwidth, {method}",
            (1,) if "sj" in method else ALL,
            lambda c, method=method: gpukde.select_bandwidth(c.X, method),
            peers,
        )
    yield Job("select_bandwidth, serial", ALL, lambda c: gpukde.select_bandwidth(c.X, serial=True))
    yield Job("criterion", ALL, lambda c: gpukde.criterion(c.X, "ucv", [c.H / 2, c.H, c.H * 2]))


def features():
    levels = in_r("contourLevels(kde(x, {H}), cont=c(50, 95))", GRIDS)
    yield Job(
        "contour_levels", ALL, lambda c: gpukde.contour_levels(fitted(c), [0.5, 0.95]), levels
    )
    sizes = in_r("contourSizes(kde(x, {H}), cont=c(50, 95))")
    yield Job(
        "density_regions", (1, 2), lambda c: gpukde.density_regions(fitted(c), [0.5, 0.95]), sizes
    )
    yield Job(
        "find_modes", ALL, lambda c: gpukde.find_modes(fitted(c)), in_r("kms(x, H=H)", ALL[1:])
    )
    yield Job("critical_points", (1, 2), lambda c: gpukde.critical_points(fitted(c)))
    yield Job("find_ridges", (2, 3), lambda c: gpukde.find_ridges(fitted(c)), in_r("kdr(x, H=H)"))
    signif = in_r("featureSignif(x, bw=h, gridsize=size)") | in_r("kfs(x, {H}, gridsize=size)")
    yield Job("significance", GRIDS, lambda c: gpukde.significance(c.X, bandwidth=c.h), signif)
    yield Job(
        "significance, at points",
        (8,),
        lambda c: gpukde.significance(c.X, bandwidth=c.h, points=c.X[:200]),
    )
    yield Job("sizer", (1,), lambda c: gpukde.sizer(c.X), in_r("SiZer(x, plotSiZer=FALSE)"))
    yield Job("confidence_band", (1, 2), lambda c: gpukde.confidence_band(fitted(c)))
    yield Job("find_populations", ALL, lambda c: gpukde.find_populations(c.X))
    yield Job("compare", ALL, lambda c: gpukde.compare(*c.halves))
    yield Job(
        "compare, asymptotic",
        ALL,
        lambda c: gpukde.compare(*c.halves, method="asymptotic"),
        in_r("kde.test(a, b)"),
    )
    local = in_r("kde.local.test(a, b, gridsize=size)")
    yield Job("compare_local", GRIDS, lambda c: gpukde.compare_local(*c.halves), local)

    def errors(c):
        truth = gpukde.theory.NormalMixture([1], [c.X.mean(0)], [np.atleast_2d(np.cov(c.X.T))])
        return truth.ise(fitted(c)), truth.mise(c.H, c.n), truth.optimal_bandwidth(c.n)

    yield Job("theory", ALL, errors)


def plots():
    def saved(draw):
        def call(c):
            draw(c)
            pyplot.savefig(io.BytesIO())
            pyplot.close()

        return call

    pyplot.switch_backend("Agg")
    of_estimates = {"curve": (1,), "slices": (3,), "pairs": (3, 8)}
    of_estimates |= dict.fromkeys(["contour", "image", "scatter", "wireframe", "ridges"], (2,))
    for name, dimensions in of_estimates.items():
        yield Job(f"plot.{name}", dimensions, saved(lambda c, f=name: getattr(plot, f)(fitted(c))))

    def kdeplot(draw, c, **options):
        return draw(**dict(zip("xy", c.X.T, strict=False)), **options)

    peers = {"seaborn": ((1, 2), saved(partial(kdeplot, seaborn.kdeplot)))}
    for method in "auto", "scott":
        ours = saved(partial(kdeplot, plot.kdeplot, bw_method=method))
        yield Job(f"plot.kdeplot, {method}", (1, 2), ours, peers)
    peers = {"seaborn": ((3,), saved(lambda c: seaborn.violinplot(c.X)))}
    yield Job("plot.violin", (3,), saved(lambda c: plot.violin(c.X)), peers)
    yield Job("plot.ridgeline", (3,), saved(lambda c: plot.ridgeline(c.X)))
    of_results = {
        "modes": (2, lambda c: plot.modes(kde := fitted(c), gpukde.find_modes(kde))),
        "modal_regions": (2, lambda c: plot.modal_regions(gpukde.significance(c.X))),
        "populations": (2, lambda c: plot.populations(gpukde.find_populations(c.X))),
        "difference": (2, lambda c: plot.difference(gpukde.compare_local(*c.halves))),
        "sizer": (1, lambda c: plot.sizer(gpukde.sizer(c.X))),
        "criteria": (1, lambda c: plot.criteria(c.X)),
        "kernel": (1, lambda c: plot.kernel()),
    }
    for name, (d, draw) in of_results.items():
        yield Job(f"plot.{name}", (d,), saved(draw))


GROUPS = densities, distributions, estimators, bandwidths, features, plots
JOBS = [job for group in GROUPS for job in group()]
