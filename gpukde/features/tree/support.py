"""Support for a weak valley, from the channels that it does not lie in.

A few dozen events cannot make a significant valley among hundreds of views. But a real population
also differs in other markers, and the events behind a chance dip do not.
"""

import numpy as np


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Each row's ranks as normal quantiles. Skewed channels then depend on each other linearly."""
    from scipy.special import ndtri

    scores = np.empty(values.shape)
    for row, ordered, result in zip(values, np.sort(values), scores, strict=True):
        # Tied values share the middle of their ranks. Importing scipy.stats for this is slow.
        below = ordered.searchsorted(row, "left")
        result[:] = ndtri((below + ordered.searchsorted(row, "right")) / (2 * len(row)))
    return scores


def largest_step(viewed: np.ndarray, others: np.ndarray, is_inside: np.ndarray) -> float:
    """The most standard errors by which any other channel steps up or down across a border.

    The border lies in the `viewed` channels, and the trend along them is allowed for. Both they
    and the `others` have a row of scores for each channel.
    """
    trend, _ = np.linalg.qr(np.column_stack([np.ones(len(is_inside)), *viewed]))
    others = others - others @ trend @ trend.T
    side = is_inside - is_inside @ trend @ trend.T
    # The larger of the usual variance and White's, as either side may be the more spread.
    variances = np.maximum(others**2 @ side**2, others.var(axis=1) * (side @ side))
    return float(
        np.max(np.abs(others @ side) / np.sqrt(np.where(variances > 0, variances, np.inf)))
    )
