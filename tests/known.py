"""Samples with known answers: one made here, and R's, which lie beside the checkout."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.special import ndtri

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason="R's answers are not here")


@cache
def lehmer_sample():
    """200 rows in 3-D from the minimal standard generator, which any language can repeat."""
    z, uniform = 1, []
    for _ in range(610):
        z = 16807 * z % (2**31 - 1)
        uniform.append(z / (2**31 - 1))
    Z, b = ndtri(uniform[10:]).reshape(200, 3), np.arange(200) % 2
    return np.c_[Z[:, 0] + 3 * b, Z[:, 0] / 2 + (1 - b / 2) * Z[:, 1], Z[:, 2] + b]


def cases(file, *labels):
    """R's cases whose label starts with one of `labels`, as test parameters."""
    if not REFERENCE.is_dir():
        return [pytest.param(None, marks=needs_reference)]
    every = json.loads((REFERENCE / f"{file}.json").read_text())
    chosen = [case for case in every if case["id"].split("/")[1].startswith(labels)]
    assert chosen
    return [pytest.param(case, id=case["id"]) for case in chosen]


def columns(file, names):
    table = np.genfromtxt(REFERENCE / "data" / file, delimiter=",", names=True)
    return np.column_stack([table[name] for name in names])


def data(case):
    return columns(case["data"], case["columns"])


def assert_matrix_close(H, expected, rtol):
    """Within rtol in every direction."""
    ratios = np.linalg.eigvals(np.linalg.solve(np.atleast_2d(expected), H)).real
    np.testing.assert_allclose(ratios, 1, rtol=rtol)
