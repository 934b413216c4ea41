"""Points are checked, evaluated and answered where they are."""

import numpy as np
import pytest

from gpukde.data.points import evaluated
from gpukde.data.preparing import prepare
from gpukde.runtime.settings import Settings
from tests.samples import mixture

P = mixture(1200, 2).astype("f4")
P[:500, 0] = np.inf
P[700, 1] = np.nan


def sample_with(nan_policy):
    return prepare(mixture(9, 2), None, None, Settings(nan_policy=nan_policy))


def test_omitted_points_keep_their_places(place, downloads):
    up, down = place
    found = evaluated(lambda points: points * 0.1, up(P), sample_with("omit"), missing=-1)
    assert not downloads
    expected = np.where(np.isfinite(P).all(axis=1)[:, None], P.astype(float) * 0.1, -1)
    np.testing.assert_array_equal(down(found), expected)


def test_infinite_points_can_be_allowed_but_missing_ones_are_named(place):
    up, down = place
    first = evaluated(lambda x: x[:, 0], up(P[:600]), sample_with("raise"), takes_infinite=True)
    assert down(first)[0] == np.finfo(float).max
    with pytest.raises(ValueError, match="P has the value nan in row 700, column 1"):
        down(evaluated(lambda x: x[:, 0], up(P), sample_with("raise"), takes_infinite=True))


def test_a_function_for_the_host_gets_points_there(gpu):
    up, down = gpu
    found = evaluated(np.sin, up(P[800:]), sample_with("raise"), takes_gpu=False)
    np.testing.assert_array_equal(down(found), np.sin(P[800:].astype(float)))
