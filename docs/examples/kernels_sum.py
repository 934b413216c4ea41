"""An estimate is one kernel on each row, added up."""

import numpy as np
from matplotlib import pyplot as plt

import gpukde

x, h = np.array([-2.1, -1.3, -0.4, 1.9, 5.1, 6.2]), 0.9
nodes = np.linspace(-5, 9, 400)
for row in x:
    plt.plot(nodes, gpukde.KDE(h).fit([row]).pdf(nodes) / len(x), "--", color="grey")
gpukde.plot.curve(gpukde.KDE(h).fit(x), rug=True, window=(-5, 9), ax=plt.gca())
plt.show()
