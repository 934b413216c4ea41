"""CuPy and the sizes for the GPU's benchmarks. A rehearsal runs them, tiny, on the host harness."""

import os
import sys
from importlib import import_module

import pytest

from gpukde import backends
from gpukde.backends import cards, cuda_backend, rates
from gpukde.data import foreign

IS_REHEARSAL = bool(os.environ.get("GPUKDE_REHEARSAL"))
_REHEARSED_ROWS = 600

if IS_REHEARSAL:
    from dask.array.core import concatenate_lookup

    from tests.conftest import STAND_IN
    from tests.cuda_host.arrays import DeviceArray

    concatenate_lookup.register(DeviceArray, STAND_IN.concatenate)
    sys.modules["stand_in"] = STAND_IN
    cuda_backend.load_cupy = lambda: STAND_IN
    foreign._library = lambda values: "stand_in" if isinstance(values, DeviceArray) else None
    cards.started[0] = cards.Card("Host harness", [], rates.ESTIMATED)


def cupy_or_skip():
    if cause := backends.why_unavailable("cuda"):
        if os.environ.get("GPUKDE_REQUIRE_GPU"):
            pytest.fail(cause)
        pytest.skip(cause, allow_module_level=True)
    return cuda_backend.load_cupy()


def peer_or_skip(module):
    """If it is missing, conftest.py turns the error into a skip."""
    if IS_REHEARSAL:
        pytest.skip("other libraries cannot use the harness")
    return import_module(module)


def sized(n):
    return min(n, _REHEARSED_ROWS) if IS_REHEARSAL else n
