"""A tree of gates, each on one or two channels, that finds the populations of a whole panel.

| Module | Job |
|---|---|
| `growth` | `gating_tree`, which splits nodes until none has a significant valley |
| `result` | `GatingTree` and `Split` |
| `screen`, `basins` | finding a node's significant valleys, on coarse histograms |
| `support` | whether other channels bear out a weak valley |
| `borders`, `polygons` | the chosen valley as a threshold or a polygon, and what lies inside |
| `phenotypes` | the nodes' names |
| `leaves` | the leaves as `find_populations` gives them |
"""

from gpukde.features.tree.growth import gating_tree
from gpukde.features.tree.result import GatingTree, Split

__all__ = ["GatingTree", "Split", "gating_tree"]
