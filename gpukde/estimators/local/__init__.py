"""`LocalDensity`: a local log-quadratic fit, whose smoothing is cross-validated place by place.

`estimator` is the public class. `fitting` sets piles and far rows aside. `smoothing` takes these
steps with the other `rows`, in the `coordinates` of the default bandwidth:

1. `edges` finds where the rows stop abruptly.
2. `mesh` lays nodes over the rows, finely where they are dense and coarsely in the tails.
3. `quadratic` fits the density at each node for one bandwidth, and `ladder` blends those fits.
   The most isolated rows add `tails`.
4. `mixture` puts a small Gaussian on each node, weighted so that their sum takes those values.

So the `estimate` is a few weighted kernel estimates. Its densities, masses and draws are theirs.
"""
