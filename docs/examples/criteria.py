"""Three selectors' criteria on Marron and Wand's claw, and the estimates that they choose."""

from matplotlib import pyplot as plt

import gpukde

x = gpukde.theory.marron_wand(10).sample(1000, seed=0)
gpukde.plot.criteria(x, ["ucv", "bcv", "plugin"])
plt.show()
