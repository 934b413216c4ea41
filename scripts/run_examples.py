"""Run the gallery, and the Python and gpukde commands that the README and the manual show.

Usage: python scripts/run_examples.py [FOLDER for the gallery's pictures]
"""

import contextlib
import glob
import re
import runpy
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib import pyplot

from gpukde.cli import main

ROOT = Path(__file__).resolve().parents[1]


def write_inputs():
    """The files that the examples name."""
    simulators = runpy.run_path(ROOT / "tests" / "fcs_files.py")
    simulators["assay"]("assay")
    Path("plate").mkdir()
    for k, seed in enumerate([4, 11, 22, 29], 1):  # In these the gated cells are the majority.
        simulators["tube"](f"plate/A{k}.fcs", 20_000, seed=seed)
    rows = np.random.default_rng(0).normal(size=(5000, 2))
    np.savetxt("events.csv", rows, delimiter=",", header="CD4,CD8", comments="")
    depots = np.arange(len(rows)) % 3
    parcels = np.c_[np.exp(rows[:, 0] + depots), depots][:500]
    np.savetxt("parcels.csv", parcels, "%g", ",", header="weight,depot", comments="")
    quakes = [-18, 170] + 2 * rows[:500]
    np.savetxt("quakes.csv", quakes, "%.2f", ",", header="lat,long", comments="")


def run_page(page):
    names = {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(compile(block, page, "exec"), names)
            pyplot.close("all")
            continue
        for line in re.findall(r"^gpukde (.*)", block, re.MULTILINE):
            words = [
                each for word in shlex.split(line) for each in sorted(glob.glob(word)) or [word]
            ]
            if main(words):
                sys.exit(f"{page}: gpukde {line} failed")


def run_all(pictures):
    pyplot.switch_backend("Agg")
    pyplot.show = lambda: None
    write_inputs()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        print(page.name, file=sys.stderr)
        run_page(page)
    for script in sorted(ROOT.glob("docs/examples/*.py")):
        print(script.name, file=sys.stderr)
        with pyplot.rc_context():
            runpy.run_path(script)
        pyplot.savefig(pictures / f"{script.stem}.png", dpi=80, bbox_inches="tight")
        pyplot.close("all")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        pictures = Path(sys.argv[1] if len(sys.argv) > 1 else folder).resolve()
        with contextlib.chdir(folder):
            run_all(pictures)
