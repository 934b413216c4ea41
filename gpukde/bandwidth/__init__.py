"""Choosing a bandwidth.

`select` and `curves` hold the public calls, and `selector` runs a method within bounds and for any
kernel. It first takes the `recording`: an account of the sample's `ties` (each `column`'s `heaps`)
and near `repeats`, read from a `subsample` if it is large.

The methods are `auto` (with `combs`), `rules`, `plugin` (with `amise` and `pilots`),
`cross_validation` (with `criteria` and `likelihood`) and `one_dimension`. They `search` along
`charts` of matrices, in `working` coordinates that follow the sample's `spread`.

`bounded` hides a sample's edges from them, and `kernels` converts their answer for other kernels.
`clustered` and `shifts` choose for the clustered estimate and the averaged shifted histogram.

A row's *twins* are the other rows that share its value. A *heap* is a round number that draws more
than its share of rows, and a *pile* is a lone value, such as 0, that does. A *portion* is those of
a value's rows that were rounded alike. A *site* is one observation that many rows repeat.
"""
