"""Features, tests and plots, at a million rows and beside R."""

import io

import pytest
from matplotlib import pyplot

import gpukde
from benchmarks.r import r_call
from gpukde import plot
from tests.samples import mixture

JOBS = {
    "significance": (gpukde.significance, 2),
    "find_modes": (lambda X: gpukde.find_modes(gpukde.KDE().fit(X)), 3),
    "find_populations": (gpukde.find_populations, 3),
    "compare, 1e5 each": (lambda X: gpukde.compare(X[:100_000], X[-100_000:]), 5),
    "compare_local": (lambda X: gpukde.compare_local(X[::2], X[1::2]), None),
    "sizer, one column": (lambda X: gpukde.sizer(X[:, 0]), None),
    "density_regions": (lambda X: gpukde.density_regions(gpukde.KDE().fit(X), [0.5, 0.95]), None),
    "critical_points": (lambda X: gpukde.critical_points(gpukde.KDE().fit(X)), None),
    "find_ridges": (lambda X: gpukde.find_ridges(gpukde.KDE().fit(X)), None),
    "confidence_band": (lambda X: gpukde.confidence_band(gpukde.KDE().fit(X)), None),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_million_rows(timed, job):
    X, (call, limit) = mixture(10**6, 2, seed=21), JOBS[job]
    group = "n = 1e6, d = 2, bandwidth selection included"
    timed(group, job, lambda: call(X), target=limit and f"<= {limit} s", rounds=2)


def test_modes_in_five_dimensions(timed):
    X = mixture(10**5, 5, seed=21)
    gpukde.find_modes(gpukde.KDE().fit(X[:5000]))  # Compiles the kernels.
    call, _ = JOBS["find_modes"]
    timed("n = 1e5, d = 5", "find_modes", lambda: call(X), target="<= 30 s", rounds=1)


BESIDE_R = {
    "significance, n = 1e5, 151² nodes": (
        10**5,
        lambda X: gpukde.significance(X, 151, bandwidth=0.25),
        {
            "featureSignif": ("feature", "featureSignif(x, bw=c(.25, .25))", 5),
            "kfs": ("ks", "kfs(x, H=diag(2) / 16)", 50),
        },
    ),
    "modes, n = 3,000": (
        3000,
        lambda X: gpukde.find_modes(gpukde.KDE(0.4).fit(X)),
        {"kms": ("ks", "kms(x, H=diag(2) * .16)", 100)},
    ),
}


@pytest.mark.parametrize(
    ("job", "who"), [(job, who) for job, each in BESIDE_R.items() for who in ["gpukde", *each[2]]]
)
def test_beside_r(timed, tmp_path, job, who):
    n, ours, theirs = BESIDE_R[job]
    X = mixture(n, 2, seed=21)
    if who == "gpukde":
        timed(job, who, lambda: ours(X))
        return
    package, call, times = theirs[who]
    with r_call(tmp_path, package, X, call) as run:
        timed(job, who, run, target=f">= {times}", rounds=1)


PLOTS = {
    "curve": 1,
    "contour": 2,
    "image": 2,
    "scatter": 2,
    "wireframe": 2,
    "slices": 3,
    "pairs": 4,
}


@pytest.mark.parametrize("name", PLOTS)
def test_plots(timed, name):
    pyplot.switch_backend("Agg")
    kde = gpukde.KDE().fit(mixture(10**6, PLOTS[name], seed=21))

    def draw():
        getattr(plot, name)(kde)
        pyplot.savefig(io.BytesIO())
        pyplot.close()

    timed("drawn and saved, n = 1e6", name, draw, rounds=2)
