"""Living in a real program: start-up, threads, forks, Ctrl-C, terminals and read-only installs."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gpukde
from gpukde.backends import cuda_backend
from tests.samples import mixture

ROOT = Path(__file__).parents[2]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals, forks and terminals")

#: Days of work, which announces when it is about to start.
ENDLESS = """
import numpy as np, gpukde
X = np.random.default_rng(0).normal(size=(1_000_000, 8))
kde = gpukde.KDE(0.5, backend="numba", algorithm="direct")
kde.fit(X[:2000]).pdf(X[:2000])
print("ready", flush=True)
kde.fit(X).pdf(X)
"""


def python(code, **options):
    return subprocess.Popen(
        [sys.executable, "-c", code], text=True, stdout=subprocess.PIPE, **{"cwd": ROOT, **options}
    )


def test_small_jobs_import_nothing_heavy():
    code = (
        "import sys, numpy as np, gpukde; X = np.random.rand(200, 2); gpukde.KDE().fit(X).pdf(X);"
        "print([*{'numba', 'scipy', 'cupy', 'matplotlib', 'pyarrow'} & {*sys.modules}])"
    )
    assert python(code).communicate()[0] == "[]\n"


def test_concurrent_calls_on_one_estimator(backend):
    X = mixture(3000, 2)
    kde = gpukde.KDE(backend=backend, algorithm="pruned").fit(X)
    queries = [X[k::8] for k in range(8)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(kde.pdf, queries))
    np.testing.assert_allclose(together, [kde.pdf(P) for P in queries], rtol=1e-12)


def main_job(_=None):
    X = mixture(100_000, 2)
    return gpukde.KDE("ucv", backend="numba").fit(X).pdf(X)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_of_a_process_that_has_worked():
    expected = main_job()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(main_job).get(timeout=200), expected)


def test_a_forked_child_leaves_the_gpu_alone(harness, monkeypatch):
    assert cuda_backend.why_unavailable() is None
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert "fork" in cuda_backend.why_unavailable()


@posix_only
def test_ctrl_c_stops_a_long_sum():
    def interruptible():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with python(ENDLESS, stderr=subprocess.PIPE, preexec_fn=interruptible) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            time.sleep(3)
            child.send_signal(signal.SIGINT)
            errors = child.communicate(timeout=30)[1]
        finally:
            child.kill()
    assert "KeyboardInterrupt" in errors and "%" not in errors.split("Traceback")[0]


@posix_only
def test_a_terminal_gets_a_bar_with_the_time_left():
    import pty
    import select
    import termios

    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    shown = b""
    with python(ENDLESS, stderr=terminal) as child:
        while b"left" not in shown and select.select([reader], [], [], 120)[0]:
            shown += os.read(reader, 1000)
        child.kill()
    assert b"kernel sums" in shown and b"%" in shown


#: Compiles one small kernel, and prints its result and how often the cache supplied it.
ONE_KERNEL = """
import numpy as np
from gpukde.backends.numba_backend import NumbaBackend, lattices
sums = np.zeros((1, 2, 1))
NumbaBackend(1).moments(np.full((3, 1), 0.25), np.ones(1), 0.0, 1.0, np.array([0.5]), sums)
print(sums.sum(), sum(lattices.moments.stats.cache_hits.values()))
"""


def with_cache_in(folder, code=ONE_KERNEL):
    return python(code, env={**os.environ, "NUMBA_CACHE_DIR": str(folder)}).communicate()[0]


def test_a_damaged_cache_is_rebuilt(tmp_path):
    assert with_cache_in(tmp_path) == "3.0 0\n"
    for pattern in "*.nbi", "*.nbc":  # The index, and then the compiled code.
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(b"")
        assert with_cache_in(tmp_path) == "3.0 0\n"
    assert with_cache_in(tmp_path) == "3.0 1\n"


@posix_only
def test_no_room_for_a_cache(tmp_path):
    # A limit on the size of files makes writes fail as a full disk does.
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    assert with_cache_in(tmp_path, no_room + ONE_KERNEL) == "3.0 0\n"


@posix_only
def test_nowhere_to_write_a_cache(tmp_path):
    # Files in the place of folders stop even the superuser from writing there.
    shutil.copytree(
        ROOT / "gpukde", tmp_path / "gpukde", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in tmp_path.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    blocked = str(tmp_path / "gpukde" / "__init__.py")
    environment = {**os.environ, "HOME": blocked, "XDG_CACHE_HOME": blocked, "NUMBA_CACHE_DIR": ""}
    code = (
        "import gpukde; print(gpukde.__file__, gpukde.KDE(1, backend='numba').fit([0]).pdf(0)[0])"
    )
    file, density = python(code, cwd=tmp_path, env=environment).communicate()[0].split()
    assert file == blocked and float(density) == pytest.approx((2 * np.pi) ** -0.5, rel=1e-5)
