import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gpukde.backends import cuda_backend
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


def pytest_collection_modifyitems(items):
    # These check what all the other tests called.
    items.sort(key=lambda item: item.path.name == "test_cuda_source.py")


@pytest.fixture
def harness(monkeypatch):
    if not shutil.which("g++"):
        pytest.fail("running the CUDA source without a GPU needs g++")
    monkeypatch.setattr(cuda_backend, "load_cupy", lambda: STAND_IN)


@pytest.fixture(params=["numpy", "numba", "cuda"])
def backend(request):
    """Each backend's name. CUDA is never skipped: it runs on the GPU, or else on the harness."""
    if request.param == "cuda":
        if not HAS_GPU:
            request.getfixturevalue("harness")
        elif cause := cuda_backend.why_unavailable():
            pytest.fail(f"this machine has a GPU, but {cause}")
    return request.param
