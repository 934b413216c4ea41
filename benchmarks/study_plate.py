"""`gpukde autogate` on a simulated plate: its time, start-up included.

    python -m benchmarks.study_plate FOLDER [--wells 96] [--events 100000]

The wells are written to FOLDER unless they are there already. Every twelfth has a clog.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from tests.fcs_files import well


def study(folder: Path, wells: int, events: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"well{k:02}-{events}.fcs" for k in range(wells)]
    for k, path in enumerate(paths):
        if not path.exists():
            well(path, events, k, activated=k % 4 / 4, clog=(20, 26) if k % 12 == 11 else None)
    outputs = ["--table", folder / "plate.csv", "--report", folder / "plate.html"]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gpukde", "autogate", *paths, *outputs], check=True)
    print(f"{wells} wells of {events:,} events: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--wells", type=int, default=96)
    parser.add_argument("--events", type=int, default=100_000)
    study(**vars(parser.parse_args()))
