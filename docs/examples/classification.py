"""Give each point to the class with the highest prior times density."""

import numpy as np
from matplotlib import pyplot as plt

import gpukde

r = np.random.default_rng(0)
classes = []
for arm, n in enumerate([3000, 2000, 1000]):
    radius = r.uniform(0.3, 3, n)
    spiral = radius * np.exp(1j * (1.5 * radius + 2 * np.pi * arm / 3))
    classes.append(np.column_stack([spiral.real, spiral.imag]) + r.normal(0, 0.18, (n, 2)))

# Logarithms stay accurate far from the rows, where the densities themselves underflow.
grids = [gpukde.KDE().fit(X).grid(200, [(-4, 4), (-4, 4)], log=True) for X in classes]
scores = [grid.values + np.log(len(X)) for grid, X in zip(grids, classes, strict=True)]
colours = ["#0072B2", "#E69F00", "#009E73"]
winner = np.argmax(scores, axis=0)
plt.contourf(*grids[0].axes, winner.T, [-0.5, 0.5, 1.5, 2.5], colors=colours, alpha=0.25)
for X, colour in zip(classes, colours, strict=True):
    plt.plot(*X[:400].T, ".", color=colour, markersize=3)
plt.gca().set(xlabel="x", ylabel="y", aspect="equal")
plt.show()
