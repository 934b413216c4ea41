"""OLD NAMES. Use `points` and `Sample.per_row`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukde.data.points import DaskPoints
from gpukde.data.sample import Sample

Rows = DaskPoints


def labels(sample: Sample, label: Callable[[np.ndarray], np.ndarray]) -> Any:
    return sample.per_row(label, -1)
