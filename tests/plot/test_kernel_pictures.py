"""Pictures of kernels."""

import numpy as np
import pytest

import gpukde


def test_kernel_pictures():
    from matplotlib import pyplot

    for names, options in (
        (["skewed", "wahba", "kronmal-tarter", "floating"], {}),
        ("gaussian", {"boundary": "linear"}),
    ):
        for line in gpukde.plot.kernel(names, **options).lines[1:]:
            assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(1, abs=5e-3)
    pyplot.close("all")
