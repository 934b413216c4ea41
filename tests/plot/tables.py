"""A table with the kinds of column that people plot."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure


def axes():
    return Figure().add_subplot()


def legend_of(ax):
    legend = ax.get_legend()
    return legend and (legend.get_title().get_text(), [text.get_text() for text in legend.texts])


def _table(n=240):
    random = np.random.default_rng(0)
    group = random.choice(3, n, p=[0.2, 0.3, 0.5])
    a = random.normal(2 * group, 1 + group / 2)
    names = np.array(["south", "east", "north"], object)[group]
    table = pd.DataFrame({"a": a, "b": a / 2 + random.normal(size=n), "g": names})
    table["positive"] = np.exp(a / 3)
    table["w"] = random.uniform(0.2, 3, n)
    table["holes"] = table.a.mask(table.index % 7 == 0).mask(table.index == 3, np.inf)
    table["some_names"] = table.g.mask(table.index % 9 == 0)
    table["declared"] = pd.Categorical(names, ["north", "unused", "south", "east"])
    table["dose"] = np.array([10, 1, 4])[group]
    table["flag"] = group == 1
    table["many"] = [f"k{k % 12}" for k in range(n)]
    table["day"] = pd.Timestamp("2020-06-01") + pd.to_timedelta(
        30 * a + random.normal(0, 30, n), "D"
    )
    return table


TABLE = _table()
