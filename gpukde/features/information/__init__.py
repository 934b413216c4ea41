"""Entropy, mutual information and divergence, as means of leave-one-out log densities.

`measures` has the public calls, `observations` deals with ties, and `twins` with rows that two
samples share. `log_density` picks coordinates in which a density is smooth, `balls` estimates it
there, and `guide` fits the mixture that corrects the bias.
"""

from gpukde.features.information.measures import (
    Information,
    divergence,
    entropy,
    mutual_information,
)

__all__ = ["Information", "divergence", "entropy", "mutual_information"]
