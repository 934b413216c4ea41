"""Time `kdeplot` beside seaborn's, from the data frame to the artists on a new axes.

Usage: python -m benchmarks.bench_plots COLUMNS [ROWS]

In 2-D, seaborn's time is in proportion to its nodes, so it is measured on a sixteenth of them.
"""

import sys
from functools import partial
from time import perf_counter

import numpy as np
import pandas as pd
import seaborn
from matplotlib.figure import Figure

from benchmarks.everything.cases import skewed
from gpukde.plot import kdeplot

ROWS = {1: 10**6, 2: 10**5}
FEWER_NODES = 16


def seconds(draw, rounds):
    times = []
    for _ in range(rounds):
        ax = Figure().add_subplot()
        began = perf_counter()
        draw(ax=ax)
        times.append(perf_counter() - began)
    return min(times)


def main(d, n=None):
    n = n or ROWS[d]
    random = np.random.default_rng(5)
    names = dict(zip("xy", "ab"[:d], strict=False))
    normal = random.normal(size=(n, d))
    groups = random.choice(np.array(["first", "second", "third"], object), n)
    samples = {
        "normal": (normal, {}),
        "skewed": (skewed(n, d), {}),
        "lognormal": (np.exp(normal), {}),
        "skewed, in 3 groups": (skewed(n, d), {"hue": "group"}),
    }
    print(f'| n = {n:,}, d = {d} | default | `"scott"` | seaborn | ratios |\n' + "|---" * 5 + "|")
    for name, (rows, more) in samples.items():
        table = pd.DataFrame(rows, columns=list(names.values())).assign(group=groups)
        arguments = {"data": table, **names, **more}
        ours = [seconds(partial(kdeplot, **arguments, bw_method=m), 3) for m in ("auto", "scott")]
        fewer = {} if d == 1 else {"gridsize": 200 // int(FEWER_NODES**0.5), "levels": [0.05]}
        theirs = seconds(partial(seaborn.kdeplot, **arguments, **fewer), 1 if n > 10**4 else 3)
        theirs *= FEWER_NODES if fewer else 1
        times = " | ".join(f"{each:.3g} s" for each in [*ours, theirs])
        print(f"| {name} | {times} | {theirs / ours[0]:.3g}, {theirs / ours[1]:.3g} |", flush=True)


if __name__ == "__main__":
    main(*(int(float(each)) for each in sys.argv[1:]))
