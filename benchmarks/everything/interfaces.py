"""The jobs that go through the replacements, FCS files, Dask and the command line."""

import subprocess
import sys

import dask.array
import scipy.stats
import sklearn.neighbors

import gpukde
from benchmarks.everything import others
from benchmarks.everything.cases import Case
from benchmarks.everything.jobs import ALL, GRIDS, Job
from gpukde import KDE, compat, cytometry


def libraries():
    def scipy_like(kind):
        return lambda c: kind(c.X.T)(c.P.T)

    def sklearn_like(kind):
        return lambda c: kind(bandwidth=c.h.mean()).fit(c.X).score_samples(c.P)

    original = {"SciPy": (ALL, scipy_like(scipy.stats.gaussian_kde))}
    yield Job("compat.gaussian_kde", ALL, scipy_like(compat.gaussian_kde), original)
    original = {"scikit-learn": (ALL, sklearn_like(sklearn.neighbors.KernelDensity))}
    yield Job("compat.KernelDensity", ALL, sklearn_like(compat.KernelDensity), original)
    yield Job(
        "read_fcs",
        (8,),
        lambda c: cytometry.read_fcs(c.file(".fcs")).values(stage="scaled"),
        {"FlowIO": (ALL, others.flowio_read)},
    )

    def blocks(rows):
        return dask.array.from_array(rows, (-(-len(rows) // 4), -1), name=False)

    on_dask = {
        "pdf": (ALL, lambda c: KDE(c.h).fit(blocks(c.X)).pdf(blocks(c.P)).compute()),
        "grid": (GRIDS, lambda c: KDE(c.h).fit(blocks(c.X)).grid()),
        "select_bandwidth": (ALL, lambda c: gpukde.select_bandwidth(blocks(c.X))),
        "significance": ((1, 2), lambda c: gpukde.significance(blocks(c.X), bandwidth=c.h)),
        "find_populations": (
            (1, 2),
            lambda c: gpukde.find_populations(blocks(c.X)).labels.compute(),
        ),
    }
    for name, (dimensions, call) in on_dask.items():
        yield Job(f"Dask {name}", dimensions, call, error=Case.pdf_error if name == "pdf" else None)


def commands():
    """Each in a new process. `gate` reads the gates that `populations` wrote."""

    def command(text, suffix):
        def call(c):
            files = [c.file(suffix)] if suffix else []
            if text.startswith("compare"):
                files = [c.file(suffix, slice(k, None, 2)) for k in (2, 1)]
            if text.startswith("populations"):
                (c.folder / "gates.xml").unlink(missing_ok=True)
            name, *options = text.split()
            arguments = [sys.executable, "-m", "gpukde", name, *files, *options]
            subprocess.run(arguments, cwd=c.folder, check=True, stdout=subprocess.DEVNULL)

        return call

    for text, suffix, dimensions in [
        ("demo", "", (2,)),
        ("info", ".csv", (2,)),
        ("bandwidth", ".csv", (1, 8)),
        ("density --out out.csv --plot out.png", ".csv", (2,)),
        ("density --grid out.npz", ".npy", (3,)),
        ("populations -c FL1 FL2 --gates gates.xml --plot out.png", ".fcs", (2,)),
        ("gate --gates gates.xml", ".fcs", (2,)),
        ("compare", ".fcs", (2,)),
    ]:
        yield Job(f"gpukde {text.split()[0]} {suffix}", dimensions, command(text, suffix))


JOBS = [*libraries(), *commands()]
