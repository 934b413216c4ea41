"""The lowest and highest value in each column of some rows."""

from collections.abc import Sequence

import numpy as np

from gpukde import backends
from gpukde.backends.base import Array, Frame
from gpukde.data.foreign import namespace

#: NumPy reduces a few long rows far faster than many short ones, so this many are joined in one.
_ROWS_JOINED = 512
#: `bounds` of runs of this many rows are enough to fill a GPU, and few to join.
EXTENT_RUN = 1 << 13


def extremes(rows: Array) -> np.ndarray:
    """Each column's lowest and highest value, (2, d), on the host. No rows give inf and -inf."""
    n, d = rows.shape
    if not n:
        return np.full((2, d), [[np.inf], [-np.inf]])
    if namespace(rows) is not np:
        # CuPy would reduce each column on one block of threads.
        backend = backends.choose("cuda", 0, 1)
        as_they_are = Frame(np.zeros(d), np.eye(d))
        rows = backend.xp.ascontiguousarray(rows)
        return joined_extremes(backend.to_host(backend.bounds(rows, as_they_are, EXTENT_RUN)))
    if n >= 4 * _ROWS_JOINED:
        whole = n - n % _ROWS_JOINED
        wide = rows[:whole].reshape(-1, _ROWS_JOINED * d)
        rows = np.concatenate([wide.min(axis=0), wide.max(axis=0), rows[whole:].ravel()])
    columns = rows.reshape(-1, d).T.copy()
    return np.array([columns.min(axis=1), columns.max(axis=1)])


def joined_extremes(parts: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """The extremes, (2, d), of several blocks of rows, from each block's own."""
    if len(parts) == 1:
        return parts[0]
    ends = np.asarray(parts)
    return np.array([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])
