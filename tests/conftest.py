import os
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from gpukde.backends import automatic, cards, cuda_backend, rates
from gpukde.data import foreign
from tests.cuda_host import arrays, kernels

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=12,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.pop("GPUKDE_BACKEND", None)
os.environ["MPLBACKEND"] = "Agg"

HAS_GPU = bool(os.environ.get("GPUKDE_REQUIRE_GPU")) or Path("/dev/nvidiactl").exists()
STAND_IN = arrays.make_module(kernels.RawModule)


def pytest_report_header():
    return f"CUDA backend: {'on the GPU' if HAS_GPU else 'on the host harness'}"


@pytest.fixture
def harness(monkeypatch):
    """Runs the CUDA backend on the host, then checks the test's calls against the real CuPy."""
    if not shutil.which("g++"):
        pytest.fail("running the CUDA source without a GPU needs g++")
    monkeypatch.setattr(cuda_backend, "load_cupy", lambda: STAND_IN)
    # The harness is as a card that has been tried, and is as fast as the planner's estimates.
    monkeypatch.setattr(cards, "started", {0: cards.Card("Host harness", [], rates.ESTIMATED)})
    monkeypatch.setattr(automatic, "history", type(automatic.history)())
    yield
    arrays.check_calls()


@pytest.fixture
def untried_card(harness, monkeypatch, tmp_path):
    """The harness as a new card, in a new process. It gives the folder for the card's record."""
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setattr(cards, "started", {})
    monkeypatch.setattr(rates, "LONG_ENOUGH", 0.0)
    return tmp_path / "kernels" / "gpukde"


@pytest.fixture(params=["numpy", "numba", "cuda"])
def backend(request):
    """Each backend's name. CUDA is never skipped: it runs on the GPU, or else on the harness."""
    if request.param == "cuda":
        if not HAS_GPU:
            request.getfixturevalue("harness")
        elif cause := cuda_backend.why_unavailable():
            pytest.fail(f"this machine has a GPU, but {cause}")
    return request.param


@pytest.fixture
def gpu(request, monkeypatch):
    """Functions to the GPU and back. Without one, a library's array is a bare DLPack capsule."""
    if HAS_GPU:
        import cupy

        return cupy.asarray, cupy.asnumpy
    request.getfixturevalue("harness")

    class Tensor:
        def __init__(self, data):
            self.data = np.array(data)

        def __dlpack__(self):
            return self.data

        def __dlpack_device__(self):
            return 2, 0

    library = types.SimpleNamespace(from_dlpack=lambda array: Tensor(array.__dlpack__()))
    monkeypatch.setitem(sys.modules, "gpu_library", library)
    on_gpu = Tensor | arrays.DeviceArray  # CuPy's own arrays are a library's too.
    monkeypatch.setattr(
        foreign, "_library", lambda values: "gpu_library" if isinstance(values, on_gpu) else None
    )
    return Tensor, lambda tensor: tensor.__dlpack_device__() and tensor.data


@pytest.fixture
def in_gpu_blocks(gpu):
    """Makes a Dask array whose two chunks are CuPy's, or the stand-in's."""
    import dask.array as da

    cupy = cuda_backend.load_cupy()
    da.core.concatenate_lookup.register(arrays.DeviceArray, STAND_IN.concatenate)  # as for CuPy

    def make(array):
        blocks = da.from_array(array, (-(-len(array) // 2), *array.shape[1:]))
        # Dask can do little with the stand-in's arrays, so it is told that they are NumPy's.
        kind = cupy.asarray(array[:0]) if HAS_GPU else array[:0]
        return blocks.map_blocks(cupy.asarray, meta=kind)

    return make


@pytest.fixture
def downloads(monkeypatch):
    """The size of each array that is copied from the GPU, real or not, from here on."""
    if not HAS_GPU:
        arrays.downloads.clear()
        return arrays.downloads
    import cupy

    sizes, asnumpy = [], cupy.asnumpy

    def recorded(array, *args, **keywords):
        sizes.append(array.size)
        return asnumpy(array, *args, **keywords)

    monkeypatch.setattr(cupy, "asnumpy", recorded)
    return sizes
