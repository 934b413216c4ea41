"""How well `LocalDensity` does, beside the default `KDE`, R's locfit and fastkde.

    python -m benchmarks.study_local [mixtures] [families] [dimensions] [columns] [speed]

Every estimator runs with its defaults. A cell is a geometric mean over densities, with the worst
in brackets. The constants were tuned on other seeds. locfit needs Rscript on the PATH.
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import fastkde
import numpy as np
from scipy import stats
from scipy.interpolate import RegularGridInterpolator

from benchmarks.densities import random_mixture
from gpukde import KDE, LocalDensity, theory

SEED = 2027
#: How many samples of each size are drawn from each density. The peers get only the first few,
#: at one size.
SAMPLES = {1000: 24, 10_000: 8, 100_000: 4}
PEER_SAMPLES = 2
PEER_SIZE = 10_000
SMOOTH = [
    stats.t(5),
    stats.logistic(),
    stats.gamma(3),
    stats.beta(2, 5),
    stats.laplace(),
    stats.gumbel_r(),
]
EDGED = [stats.expon(), stats.uniform(), stats.lognorm(1)]
#: A squared error is integrated on so many nodes of a line, or averaged over so many draws.
NODES = 1 << 13
DRAWS = 20_000
#: A column is untied if this share of its values differ. Longer ones are cut to so many rows.
UNTIED = 0.95
MOST_ROWS = 20_000

LOCFIT = """
suppressMessages(library(locfit))
for (job in commandArgs(TRUE)[-1]) {
  read <- function(end) {
    path <- paste0(job, end)
    matrix(readBin(path, "double", file.size(path) / 8), ncol = as.integer(commandArgs(TRUE)[1]))
  }
  x <- read(".rows"); points <- read(".points")
  start <- Sys.time()
  f <- suppressWarnings(predict(locfit.raw(x, maxk = 10000), points))
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(c(seconds, f), paste0(job, ".out"))
}
"""


def by_locfit(samples, points):
    """For each sample, the seconds that R took and the densities at the points."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = [f"{folder}/{k}" for k in range(len(samples))]
        for job, X in zip(jobs, samples, strict=True):
            X.T.tofile(job + ".rows")
            points.T.tofile(job + ".points")
        script = Path(folder, "fit.R")
        script.write_text(LOCFIT)
        subprocess.run(["Rscript", script, str(points.shape[1]), *jobs], check=True)
        results = [np.fromfile(job + ".out") for job in jobs]
    # It extrapolates wildly beyond the rows, so there it is given 0.
    return [
        (result[0], np.where(((points >= X.min(0)) & (points <= X.max(0))).all(1), result[1:], 0))
        for X, result in zip(samples, results, strict=True)
    ]


def by_fastkde(X, points):
    values, axes = fastkde.pdf(*X.T, use_xarray=False)
    axes = [axes] if X.shape[1] == 1 else axes
    return RegularGridInterpolator(axes, values.T, bounds_error=False, fill_value=0)(points)


def drawn(truth, n, seed):
    random = np.random.default_rng([SEED, n, *seed])
    if isinstance(truth, theory.NormalMixture):
        return truth.sample(n, random)
    return truth.rvs((n, 1), random_state=random)


def quadrature(truth):
    """Points, the density at each, and the volume that each stands for."""
    if not isinstance(truth, theory.NormalMixture):
        low, high = truth.ppf([1e-4, 1 - 1e-4])
        nodes = np.linspace(low - (high - low) / 8, high + (high - low) / 8, 2 * NODES)
    elif truth.d == 1:
        reach = 5 * np.sqrt(truth.covariances[:, 0])
        nodes = np.linspace((truth.means - reach).min(), (truth.means + reach).max(), NODES)
    else:
        wider = theory.NormalMixture(truth.weights, truth.means, 2 * truth.covariances)
        points = wider.sample(DRAWS, SEED)
        return points, truth.pdf(points), 1 / (DRAWS * wider.pdf(points))
    return nodes[:, None], truth.pdf(nodes), nodes[1] - nodes[0]


def ratios(truth, n, count, seed, optimal, peers):
    """Each estimator's ISE over that of the MISE-`optimal` bandwidth, or else of the default."""
    samples = [drawn(truth, n, [seed, k]) for k in range(count)]
    points, density, volumes = quadrature(truth)
    reference = KDE(truth.optimal_bandwidth(n) if optimal else "auto")
    estimates = {"LocalDensity": [LocalDensity().fit(X).pdf(points) for X in samples]}
    if peers:
        few = samples[:PEER_SAMPLES]
        estimates["locfit"] = [values for _, values in by_locfit(few, points)]
        estimates["fastkde"] = [by_fastkde(X, points) for X in few]

    def errors(found):
        return ((np.array(found) - density) ** 2 * volumes).sum(axis=1)

    references = errors([reference.fit(X).pdf(points) for X in samples])
    return {k: errors(f).sum() / references[: len(f)].sum() for k, f in estimates.items()}


def row(title, truths, n, count, optimal=False, peers=True):
    peers = peers and n == PEER_SIZE
    found = [ratios(truth, n, count, k, optimal, peers) for k, truth in enumerate(truths)]
    scores = {name: [each[name] for each in found] for name in found[0]}
    cells = [f"{name} {stats.gmean(s):.2f} ({max(s):.2f})" for name, s in scores.items()]
    print(f"| {title} | {n:,} |", " | ".join(cells), "|")
    print("   ", *(f"{score:.2f}" for score in scores["LocalDensity"]), flush=True)


def mixtures():
    marron_wand = [theory.marron_wand(k) for k in range(1, 16)]
    unseen = [random_mixture(1, seed) for seed in range(10)]
    for n, count in SAMPLES.items():
        row("Marron-Wand", marron_wand, n, count, optimal=True)
    for n, count in SAMPLES.items():
        row("random mixtures", unseen, n, min(count // 2, 6), optimal=True)


def families():
    for n in (10_000, 100_000):
        row("smooth", SMOOTH, n, 3 * SAMPLES[n])
    row("edged", EDGED, 10_000, SAMPLES[10_000])


def dimensions():
    for n in (10_000, 100_000):
        row("2-D mixtures", [random_mixture(2, seed) for seed in range(10)], n, 1)
    row("3-D mixtures", [random_mixture(3, seed) for seed in range(10)], 10_000, 1, peers=False)


def columns():
    """The mean log density of a held-out quarter of each untied real column, less the KDE's."""
    from benchmarks.study_real_data import real_tables

    random = np.random.default_rng(SEED)
    gains = []
    for _, table in real_tables(500):
        values = (table[name].dropna().to_numpy() for name in table)
        untied = [x for x in values if len(x) >= 500 and len(np.unique(x)) > UNTIED * len(x)]
        for x in untied[:2]:
            x = random.permutation(x)[:MOST_ROWS]
            held, rest = np.split(x, [len(x) // 4])
            local, fixed = (each.fit(rest).logpdf(held) for each in (LocalDensity(), KDE()))
            gains.append(np.mean(local - fixed))
    share = np.mean(np.array(gains) > 0)
    print(f"{len(gains)} untied columns: better on {share:.0%}, median gain {np.median(gains):.3f}")
    print("least gains:", np.sort(gains)[:5].round(3))


def speed():
    """Seconds to fit a million rows and evaluate at each of them: the better of two runs."""

    def seconds(work, X):
        work(X[:30_000])
        return min(timeit.repeat(lambda: work(X), number=1, repeat=2))

    random = np.random.default_rng(SEED)
    for d in (1, 2):
        cases = {
            "mixture": random_mixture(d, 3).sample(10**6, random),
            "log-normal": random.lognormal(size=(10**6, d)),
        }
        for name, X in cases.items():
            times = {
                "LocalDensity": seconds(lambda X: LocalDensity().fit(X).pdf(X), X),
                "KDE": seconds(lambda X: KDE().fit(X).pdf(X), X),
            }
            if name == "mixture":
                times["locfit"] = by_locfit([X], X)[0][0]
                times["fastkde"] = seconds(lambda X: by_fastkde(X, X), X)
            cells = [f"{key} {value:.2f} s" for key, value in times.items()]
            print(f"| {d}-D {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    studies = [mixtures, families, dimensions, columns, speed]
    for study in studies:
        if study.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            study()
