"""Comparing two tubes."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ks_2samp

from gpukde.cytometry import compare_files
from tests.fcs_files import fcs_bytes


def test_counts_and_effects_are_those_of_the_files():
    random = np.random.default_rng(0)
    first = random.lognormal(6, 1, 300).astype("f4")
    second = random.lognormal(7, 1, 200).astype("f4")
    second[:7] = 2**18
    Path("a.fcs").write_bytes(fcs_bytes(first[:, None]))
    Path("b.fcs").write_bytes(fcs_bytes(second[:, None]))
    result = compare_files("a.fcs", "b.fcs")
    assert (result.events, result.tested, result.at_limit) == ([300, 200], [300, 200], [0, 7])
    (effect,) = result.effects
    assert effect.medians == pytest.approx([np.median(first), np.median(second)])
    assert effect.distance == pytest.approx(ks_2samp(first, second).statistic)
    assert effect.above == (1 / 300, (second > np.quantile(first, 0.999)).mean())
    with pytest.raises(ValueError, match="missing"):
        compare_files("a.fcs", "missing.fcs")
