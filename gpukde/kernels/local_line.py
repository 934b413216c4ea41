"""The local linear fit at a point, from the kernel-weighted moments of the rows around it.

With m for the rows' mean less the point, C for their covariance and b for their covariance with y,
the least-squares line gives mean(y) - m' C^-1 b at the point. Where rows are sparse, that follows
the slope of a few of them far beyond where they lie. The leverage m' C^-1 m measures how far.
At a row it is less than the kernel's count of rows, so wherever it exceeds that count, the
slope's term is scaled down by their ratio.
"""

import numpy as np


class LocalLine:
    """Lines at n points. Lengths are in bandwidths.

    Parameters
    ----------
    offset, covariance, with_y : ndarray of shapes (n, d), (n, d, d) and (n, d)
        m, C and b.
    count : ndarray of shape (n,)
        The sum of the kernel over the rows, in which a row at the point itself counts 1.
    noise : float
        The relative error of the moments about the point. C is widened by it, to have an inverse.
    """

    def __init__(
        self,
        offset: np.ndarray,
        covariance: np.ndarray,
        with_y: np.ndarray,
        count: np.ndarray,
        noise: float,
    ) -> None:
        ridge = noise * (1 + dots(offset, offset) + np.abs(np.einsum("nkk->n", covariance)))
        covariance = covariance + ridge[:, None, None] * np.eye(offset.shape[1])
        self._lever, self._slope = _solved(covariance, offset, with_y)
        self._count = count
        self._leverage = np.abs(dots(offset, self._lever))
        allowed = np.maximum(count, 1)
        self._damping = allowed / np.maximum(self._leverage, allowed)
        #: What the line adds to the local mean of y, (n,).
        self.correction = -self._damping * dots(offset, self._slope)

    def derivatives(self, factor: np.ndarray) -> tuple[np.ndarray, ...]:
        """Those of `factor` times `correction`, by m, C, b and the log of the count."""
        is_damped = self._damping < 1
        by_log_damping = factor * self.correction * is_damped
        by_leverage = (-by_log_damping / np.maximum(self._leverage, 1))[:, None]
        by_term = (-factor * self._damping)[:, None]
        mixed = by_term * self._slope + by_leverage * self._lever
        return (
            mixed + by_leverage * self._lever,
            -self._lever[:, :, None] * mixed[:, None, :],
            by_term * self._lever,
            by_log_damping * (self._count > 1),
        )


def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product of each row of one array with that of another, (n,)."""
    return np.einsum("nk,nk->n", a, b)


def _solved(matrices: np.ndarray, *sides: np.ndarray) -> list[np.ndarray]:
    """For each right-hand side, (n, d), the solutions with these matrices, (n, d, d)."""
    if matrices.shape[1] == 1:  # LAPACK's overhead for each matrix would be most of a search.
        return [side / matrices[:, 0] for side in sides]
    return list(np.linalg.solve(matrices, np.stack(sides, axis=2)).transpose(2, 0, 1))
