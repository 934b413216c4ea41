"""The gating tree's accuracy and speed, beside FlowSOM's.

    python -m benchmarks.study_gating_tree nulls
    python -m benchmarks.study_gating_tree speed [--flowsom PYTHON] [--shape N D]
    python -m benchmarks.study_gating_tree scores FOLDER

PYTHON is an interpreter that has the `flowsom` package. FOLDER has .npz files of `X` and `labels`,
and a score.py whose `score(labels, found)` gives weighted F, mean F1 and adjusted Rand.
"""

import argparse
import runpy
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from gpukde.features.tree import gating_tree

POPULATIONS = 12
SHAPES = [[100_000, 8], [1_000_000, 30]]
#: Prints FlowSOM's seconds on the clock and of CPU, after a small fit has compiled its code.
FLOWSOM = f"""
import sys, time, numpy, flowsom
X = numpy.load(sys.argv[1])
for rows in X[:2000], X:
    start = numpy.array([time.perf_counter(), time.process_time()])
    flowsom.models.FlowSOMEstimator(n_clusters={POPULATIONS}, seed=0).fit_predict(rows)
print(*[time.perf_counter(), time.process_time()] - start)
"""


def simulated_panel(n: int, d: int) -> np.ndarray:
    """Populations of unequal sizes, each positive for a different set of markers."""
    rng = np.random.default_rng(0)
    phenotypes = rng.choice(2**d, POPULATIONS, replace=False)[:, None] >> np.arange(d) & 1
    shares = 0.7 ** np.arange(POPULATIONS)
    truth = rng.choice(POPULATIONS, n, p=shares / shares.sum())
    return 2.0 * phenotypes[truth] + rng.normal(0, 0.3, (n, d))


def speed(flowsom: str | None, shapes: list[list[int]]) -> None:
    gating_tree(simulated_panel(50_000, 8))  # This compiles the engine's code.
    for n, d in shapes:
        X = simulated_panel(n, d)
        start = np.array([time.perf_counter(), time.process_time()])
        found = len(gating_tree(X).names)
        clock, cpu = [time.perf_counter(), time.process_time()] - start
        print(f"{n:,} x {d}: {clock:.2f} s ({cpu:.2f} of CPU), {found} of {POPULATIONS} found")
        if flowsom:
            with tempfile.TemporaryDirectory() as folder:
                np.save(path := Path(folder, "X.npy"), X)
                output = subprocess.check_output([flowsom, "-c", FLOWSOM, path], text=True)
            clock, cpu = map(float, output.split()[-2:])
            print(f"  FlowSOM: {clock:.2f} s ({cpu:.2f} of CPU)")


def nulls(samples: int = 40) -> None:
    rng = np.random.default_rng(0)

    def correlated_lognormal(size: tuple[int, int]) -> np.ndarray:
        return np.exp(rng.normal(size=size) + rng.normal(size=(size[0], 1)))

    for cloud in rng.normal, rng.lognormal, rng.uniform, correlated_lognormal:
        for shape in (500, 2), (5000, 2), (2000, 8), (20_000, 8), (300, 30), (4000, 30):
            whole = sum(not gating_tree(cloud(size=shape)).splits for _ in range(samples))
            print(f"{cloud.__name__} {shape}: {whole} of {samples} stay whole")


def scores(folder: Path) -> None:
    score = runpy.run_path(str(folder / "score.py"))["score"]
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as events:
            print(path.stem, np.round(score(events["labels"], gating_tree(events["X"]).labels), 3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["nulls", "speed", "scores"])
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--flowsom", metavar="PYTHON")
    parser.add_argument("--shape", type=int, nargs=2, metavar=("N", "D"))
    arguments = parser.parse_args()
    if arguments.study == "nulls":
        nulls()
    elif arguments.study == "speed":
        speed(arguments.flowsom, [arguments.shape] if arguments.shape else SHAPES)
    else:
        scores(arguments.folder)
