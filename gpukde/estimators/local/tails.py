"""The density that the most isolated rows imply.

Among a heavy tail's last few rows no local fit can be validated, and each gap would be a dip. So
those rows also get kernels of their own, several times as wide as the gaps around them.
"""

from gpukde.estimators.local.mesh import Lattice
from gpukde.estimators.local.mixture import Layer
from gpukde.estimators.local.rows import Rows

#: So many observations count as isolated, but no more than this share of them.
_ISOLATED_ROWS = 20
_ISOLATED_SHARE = 0.02
#: Their kernels are this many cells wide, which reaches from a tail's last row to the one before.
#: In more dimensions, so wide a kernel would put most of its mass where there are no rows.
_WIDTHS = {1: 3.5, 2: 2.0, 3: 1.5}


def isolated_layers(rows: Rows, mesh: list[Lattice]) -> list[Layer]:
    """Wide kernels for the rows on the coarsest lattices, as those are the most isolated."""
    left = min(_ISOLATED_ROWS / rows.sample.size, _ISOLATED_SHARE)
    layers = []
    for lattice in mesh[:-1]:
        H = rows.kernel(_WIDTHS[rows.sample.d] * lattice.spacing)
        layer = Layer.of(rows, lattice.nodes, lattice.volumes * lattice.row_density, H)
        layer.mass = min(layer.mass, left)
        layers.append(layer)
        left -= layer.mass
        if left <= 0:
            break
    return layers
