"""OLD NAMES. Use `preparing.prepare` and `Sample.in_memory`."""

from gpukde.data.preparing import prepare as prepare
from gpukde.data.sample import Sample


class _Elsewhere(type):
    def __instancecheck__(cls, sample: object) -> bool:
        return isinstance(sample, Sample) and not sample.in_memory


class Remote(Sample, metaclass=_Elsewhere):
    pass
