"""Many groups side by side, as violins and as ridges."""

import calendar

import numpy as np
from matplotlib import pyplot as plt

import gpukde

r = np.random.default_rng(0)
month = np.arange(1, 13).repeat(600)
is_inland = r.random(len(month)) < 0.5
season = -np.cos((month - 1) * np.pi / 6)
weather = {
    "month": np.array(calendar.month_abbr)[month],
    "place": np.where(is_inland, "inland", "coast"),
    "temperature": r.normal(11 + season * np.where(is_inland, 13, 5), 2 + is_inland),
}

_, (left, right) = plt.subplots(1, 2, figsize=(11, 5), layout="constrained")
quarters = ["Jan", "Apr", "Jul", "Oct"]
gpukde.plot.violin(weather, x="month", y="temperature", hue="place", order=quarters, ax=left)
gpukde.plot.ridgeline(weather, x="temperature", y="month", palette="husl", ax=right)
plt.show()
