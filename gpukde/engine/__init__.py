"""Kernel sums to a tolerance.

Everything above this package reaches the data through three things:

- `Sample`: the checked rows, their weights, moments and quantiles;
- `density`: sums at given points or on a grid;
- `PairSums`: sums over all pairs of rows.

Both kinds of sum ask `planner` for a route. "direct" and "pruned" (`tiled`) add up kernels
one by one. "grid" (`gridded`, and `spectrum` for pairs) serves one box with FFTs, and the
rest of the problem is planned again. "scatter" adds each kernel to the nodes of a grid.
"""
