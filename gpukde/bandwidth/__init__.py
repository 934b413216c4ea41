"""Choosing a bandwidth.

`select` and `curves` are the public calls, and `selector` runs a method within bounds and for any
kernel. It first takes the `recording`: an account of the sample's `ties` (each `column`'s `heaps`)
and near `repeats`, read from a `subsample` if it is large.

The methods are `auto` (with `combs`), `rules`, `plugin` (with `amise` and `pilots`),
`cross_validation` (with `criteria` and `likelihood`) and `one_dimension`. They `search` along
`charts` of matrices, in `working` coordinates that follow the sample's `spread`.

`bounded` hides a sample's edges from them, and `kernels` converts their answer for other kernels.
`clustered` and `shifts` choose for the clustered estimate and the averaged shifted histogram.
"""
