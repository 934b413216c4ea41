"""The nodes that follow the rows."""

import numpy as np
import pytest

from gpukde.data.bounds import Axis
from gpukde.data.preparing import prepare
from gpukde.estimators.local.mesh import mesh_over
from gpukde.estimators.local.rows import Rows
from gpukde.runtime.settings import Settings


@pytest.mark.parametrize(("d", "copies"), [(2, 400), (3, 20)])
def test_the_nodes_do_not_multiply_as_a_large_sample_grows(d, copies):
    X = np.random.default_rng(0).standard_t(4, (500, d))

    def nodes(copies):
        sample = prepare(X, None, np.full(len(X), copies), Settings())
        mesh = mesh_over(Rows(sample, np.eye(d), (Axis(),) * d), 0.5)
        assert sum(each.volumes @ each.row_density for each in mesh) == pytest.approx(1, abs=0.02)
        return sum(len(each.nodes) for each in mesh)

    assert nodes(100 * copies) == pytest.approx(nodes(copies), rel=0.01)
