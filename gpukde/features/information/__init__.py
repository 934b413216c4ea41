"""Entropy, mutual information and divergence, as means of leave-one-out log densities.

`measures` has the public calls, and `observations` deals with ties. `log_density` picks coordinates
in which a density is smooth, `balls` estimates it there, and `guide` fits the mixture that corrects
the bias.
"""

from gpukde.features.information.measures import (
    Information,
    divergence,
    entropy,
    mutual_information,
)

__all__ = ["Information", "divergence", "entropy", "mutual_information"]
