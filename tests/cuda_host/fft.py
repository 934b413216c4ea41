"""Real FFTs as CuPy has them: each keeps a plan, and the inverse needs a Hermitian spectrum."""

import numpy as np


class PlanCache:
    """The 16 plans that were last used. Each holds a work area as large as its array."""

    def __init__(self):
        self.sizes = {}  # in bytes, from the oldest to the newest
        self.memsize = -1
        self.misses = 0

    def use(self, kind, values):
        key = kind, values.shape
        self.misses += self.sizes.pop(key, None) is None
        if values.nbytes > self.memsize > 0:
            raise RuntimeError("the plan memsize is too large")
        self.sizes[key] = values.nbytes
        self.set_memsize(self.memsize)

    def get_curr_memsize(self):
        return sum(self.sizes.values())

    def get_memsize(self):
        return self.memsize

    def set_memsize(self, memsize):
        self.memsize = memsize
        while len(self.sizes) > 16 or self.get_curr_memsize() > memsize >= 0:
            del self.sizes[next(iter(self.sizes))]


plans = PlanCache()


def rfftn(values, axes=None):
    plans.use("forward", values)
    return np.fft.rfftn(values, axes=axes)


def irfftn(spectrum, shape, axes):
    for place in [0] if shape[-1] % 2 else [0, -1]:
        plane = spectrum[..., place]
        mirrored = [np.arange(size) * (-1) ** (k in axes) for k, size in enumerate(plane.shape)]
        image = plane[np.ix_(*mirrored)].conj()
        is_far = np.abs(plane - image) > 1e-13 * np.abs(spectrum).max()
        assert not is_far.any(), "cuFFT's result is undefined for a spectrum that is not Hermitian"
    values = np.fft.irfftn(spectrum, shape, axes=axes)
    plans.use("inverse", values)
    return values
