"""Kernel sums to a tolerance.

The data
    `sample` holds the checked rows (`inputs`, `foreign`, `labels`, `units`) and their summaries.
    `sources` are rows on a backend. `remote`, `stores`, `cluster` and `per_row` do the same for
    rows that stay on a GPU or in a Dask array. `window` finds the rows that a default window shows.

Gaussian sums
    `density` gives them at points or on a grid, and `pairs` over all pairs of rows. Both ask
    `planner`, which looks at a `survey`, for a route. "direct" and "pruned" (`tiled`, `tiles`,
    `walker`, `rounding`) add up kernels one by one. "grid" (`patch`, `gridded`, `pair_parts`)
    serves one box with FFTs, and the rest of the problem is planned again. "scatter" adds each
    kernel to the nodes of a grid.

Built on those
    `field` (errors relative to the local density), `scaled` (adaptive bandwidths), `hermite`
    (higher orders), `columns` (resampling), `cumulative` (the cdf), `leave_out` and
    `bounds` (images of rows).

Other kernels
    `shaped` sums any of them by tiles. `compact_grids`, `running`, `fourier` and
    `neighbours` are quicker ways for particular ones.
"""
