"""Checks of the CUDA source and of the host harness that need no GPU."""

import operator
import re
from functools import cache

import numpy as np
import pytest

from gpukde.backends import cuda_backend
from tests.conftest import STAND_IN
from tests.cuda_host import arrays, kernels
from tests.cuda_host.machine_code import compiled, disassembled, uses_local_memory
from tests.cuda_workout import workout

ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)


@pytest.fixture
def launched(harness):
    """The source and arguments of one instance of every kernel template, and its variants."""
    return workout_launches()


@cache
def workout_launches():
    kernels.launches.clear()
    workout()
    return dict(kernels.launches)


def test_the_workout_reaches_every_kernel(launched):
    files = cuda_backend.source_folder().glob("*.cu")
    templates = {name for file in files for name in kernels.names_in(file.read_text())}
    assert {name.split("<")[0] for name in launched} == templates


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nvrtc_compiles_it_and_launches_match_the_ptx(launched, architecture):
    for code in {code for code, _ in launched.values()}:
        names = [name for name in launched if launched[name][0] == code]
        ptx, cubin, mangled = program = compiled(code, names, architecture)
        assert cubin
        if architecture == 90:
            each = zip(names, disassembled(program), strict=True)
            assert not [name for name, own in each if uses_local_memory(own)]
        for name, entry in zip(names, mangled, strict=True):
            parameters = re.findall(rf"\.param \.(\w+) [^\n]*{entry}_param_\d+[,\n]", ptx)
            assert parameters == ["f64" if letter == "d" else "u64" for letter in launched[name][1]]


def test_the_stand_in_offers_only_what_cupy_has():
    import cupy

    for name in arrays.FUNCTIONS + arrays.UFUNCS:
        assert hasattr(cupy, name)
    for name in arrays.ATTRIBUTES + arrays.METHODS:
        assert hasattr(cupy.ndarray, name)
    for path, real in [
        ("cuda.runtime", cupy.cuda.runtime),
        ("cuda.nvrtc", cupy.cuda.nvrtc),
        ("fft.config", cupy.fft.config),
    ]:
        assert all(hasattr(real, name) for name in vars(operator.attrgetter(path)(STAND_IN)))
    assert all(
        hasattr(cupy.cuda.MemoryPool, name) for name in vars(STAND_IN.get_default_memory_pool())
    )
    for name in "get_curr_memsize", "get_memsize", "set_memsize":
        assert hasattr(cupy.fft._cache.PlanCache, name)
    assert callable(cupy.cuda.Stream.synchronize)
    assert cuda_backend.is_out_of_memory(cupy.cuda.memory.OutOfMemoryError(512, 0))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: STAND_IN.exp(x, where=True),
        lambda x: x.max(initial=0),
        lambda x: STAND_IN.zeros(3, like=None),
    ],
)
def test_a_call_that_only_numpy_takes_is_caught(call):
    call(STAND_IN.ones(3))
    with pytest.raises((AssertionError, TypeError)):
        arrays.check_calls()


def test_stand_in_arrays_do_not_mix_with_host_arrays():
    device, host = STAND_IN.zeros(3), np.zeros(3)
    for mixed in (lambda: device + host, lambda: host * device, lambda: np.asarray(device)):
        with pytest.raises(TypeError):
            mixed()


@pytest.mark.parametrize(
    ("body", "arguments", "message"),
    [
        ("out[n + threadIdx.x] = 1;", np.int64(4), "out of bounds"),
        ("if (threadIdx.x) __syncthreads();", np.int64(4), "skipped a barrier"),
        ("", np.float64(4), "wrong arguments"),
    ],
)
def test_the_harness_catches_faults(body, arguments, message):
    code = f"__global__ void faulty(double* out, long long n) {{ {body} }}"
    kernel = kernels.RawModule(code=code, options=(), name_expressions=["faulty"]).get_function(
        "faulty"
    )
    with pytest.raises(AssertionError, match=message):
        kernel((1,), (4,), (STAND_IN.zeros(4), arguments))
