"""What only a new process shows: start-up, compilation, peak memory and Ctrl-C."""

import compileall
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from benchmarks.everything.cases import skewed
from tests.samples import mixture

ROOT = Path(__file__).parents[1]
START = "import numpy as np, gpukde; r = np.random.default_rng(0);"
PEAK = "print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"

# As pip does when it installs. Otherwise PYTHONDONTWRITEBYTECODE would slow every import.
compileall.compile_dir(ROOT / "gpukde", quiet=1)


def start(code, imports=START, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", imports + code],
        cwd=ROOT,
        text=True,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(code, imports=START, **environment):
    process = start(code, imports, **environment)
    output = process.communicate()[0]
    assert process.returncode == 0
    return output


def own_rows(n):
    return f"X = r.normal(size=({n}, 2)); gpukde.KDE('normal').fit(X).pdf(X);"


def test_small_job(timed):
    timed("a new process", "200 points", lambda: finish(own_rows(200)), target="<= 1 s")


@pytest.mark.parametrize(
    ("name", "code"),
    [
        (
            "float64 pairs",
            "X = r.normal(size=(3000, 2)); gpukde.KDE('normal', rtol=0).fit(X).pdf(X)",
        ),
        ("1e6 points", own_rows(10**6)),
        ("UCV and density", "X = r.normal(size=(10**6, 2)); gpukde.KDE('ucv').fit(X).pdf(X)"),
    ],
)
@pytest.mark.parametrize("cached", [False, True])
def test_compilation(timed, tmp_path, name, code, cached):
    timed(
        "a new process",
        f"{name}, {'cached' if cached else 'first'}",
        lambda: finish(code, NUMBA_CACHE_DIR=str(tmp_path)),
        rounds=1 + cached,
        target=None if cached else "<= 4 s",
    )


@pytest.mark.parametrize(
    ("n", "d", "route"), [(200_000, 2, "direct"), (200_000, 8, "auto"), (5 * 10**7, 2, "auto")]
)
def test_peak_memory(timed, tmp_path, n, d, route):
    np.save(tmp_path / "X.npy", mixture(n, d, seed=12))
    code = (
        f"X = np.load('{tmp_path}/X.npy'); gpukde.KDE('normal', algorithm='{route}').fit(X).pdf(X);"
    )

    def peak(kilobytes):
        return f"{int(kilobytes) / 976.5:.0f} MB, {int(kilobytes) * 128 / n / d:.1f} x input"

    timed(
        "peak memory of the whole process",
        f"n = m = {n:.0e}, d = {d}",
        lambda: finish(code + PEAK),
        error=peak,
        rounds=1,
    )
    (tmp_path / "X.npy").unlink()


IN_3D = {
    "pdf": "kde.pdf(X)",
    "leave_one_out": "kde.leave_one_out()",
    "gradient": "kde.gradient(X)",
    "hessian": "kde.hessian(X)",
    "cdf": "kde.cdf(X)",
    "grid": "kde.grid()[1]",
    "significance": "gpukde.significance(X, bandwidth=kde.bandwidth_).density",
    "contour_levels": "gpukde.contour_levels(kde, [0.5, 0.9])",
}


@pytest.mark.parametrize("name", IN_3D)
def test_peak_memory_of_lattices(timed, tmp_path, name):
    np.save(tmp_path / "X.npy", skewed(10**6, 3))
    code = f"X = np.load('{tmp_path}/X.npy'); kde = gpukde.KDE('normal').fit(X);"
    code += f"print({IN_3D[name]}.nbytes);"

    def peak(printed):
        result, kilobytes = map(int, printed.split())
        return f"{(1024 * kilobytes - result) / 1e6:.0f} MB"

    group = "peak memory of the whole process beyond the result, n = 1e6, d = 3 (at most 420 MB)"
    timed(group, name, lambda: finish(code + PEAK), error=peak, rounds=1)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("density", "gpukde.KDE(0.5, algorithm='direct').fit(X).pdf(X)"),
        ("UCV", "gpukde.select_bandwidth(X, 'ucv')"),
    ],
)
def test_ctrl_c(timed, name, call):
    code = f"X = r.normal(size=(2000, 8)); {call};"
    code += f"X = r.normal(size=(10**6, 8)); print(flush=True); {call}"
    with start(code) as process:
        process.stdout.readline()
        time.sleep(5)
        timed(
            "from Ctrl-C to exit, n = 1e6, d = 8",
            name,
            lambda: (process.send_signal(signal.SIGINT), process.wait()),
            target="<= 1 s",
            rounds=1,
        )
