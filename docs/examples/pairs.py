"""Every two columns of a table, by group. One column holds dates, and one is on a log axis."""

import numpy as np
from matplotlib import pyplot as plt

import gpukde

r = np.random.default_rng(0)
is_late = r.random(4000) < 0.4
days = r.normal(120 + 90 * is_late, 30)
harvest = {
    "picked": np.datetime64("2025-01-01") + days.astype("timedelta64[D]"),
    "sugar": r.normal(6 + days / 30 - 3 * is_late, 0.8),
    "weight": np.exp(r.normal(4 + is_late, 0.5)),
    "variety": np.where(is_late, "late", "early"),
}
gpukde.plot.pairs(harvest, hue="variety", log_scale=["weight"])
plt.show()
