"""Entropy, mutual information and divergence, as means of leave-one-out log densities.

`measures` has the public calls. `log_density` picks coordinates in which a density is smooth,
`ladder` estimates it there, and `guide` supplies the mixture that corrects the kernel's bias.
"""

from gpukde.features.information.measures import (
    Information,
    divergence,
    entropy,
    mutual_information,
)

__all__ = ["Information", "divergence", "entropy", "mutual_information"]
