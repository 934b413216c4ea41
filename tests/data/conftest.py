import dask
import dask.array as da
import numpy as np
import pytest


@pytest.fixture(params=["memory", "gpu", "dask"])
def place(request):
    """Functions that put an array there and bring it back."""
    if request.param == "gpu":
        yield request.getfixturevalue("gpu")
    elif request.param == "dask":
        with dask.config.set(scheduler="synchronous"):
            yield (lambda array: da.from_array(array, chunks=500)), da.Array.compute
    else:
        yield np.array, np.asarray
