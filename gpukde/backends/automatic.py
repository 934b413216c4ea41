"""Whether backend="auto" takes the GPU: only if it is sound, has room and repays its start."""

import warnings
from dataclasses import dataclass

from gpukde.backends import cards, cuda_backend
from gpukde.backends.rates import costs_of

#: About how many nanoseconds one CPU core takes for a pair, and for a row on a lattice.
_PAIR = 0.4
_LATTICE_ROW = 50.0
#: The same for a lattice's FFTs. Memory keeps more threads than these from helping a lattice.
_LATTICE = 2e6
_MOST_LATTICE_THREADS = 8
#: A job on a lattice moves about so many bytes a row to a GPU or back, and starts so many steps.
_ROW_BYTES = 8
_STEPS = 4
#: A job waits for a GPU to start only if it would take this share of that time on the CPU.
_LEAST_SHARE_OF_START = 0.25
#: With fewer free bytes, another program has the card, and most jobs would run out of memory.
LEAST_FREE_BYTES = 1 << 29


@dataclass
class _History:
    seconds_on_cpu: float = 0.0  # predicted, of the long jobs since the GPU was last considered
    has_warned: bool = False


history = _History()


def takes_gpu(pairs: float, lattice_rows: int | None, threads: int) -> bool:
    """For a sum over so many pairs, which a lattice can do if `lattice_rows` is given."""
    on_cpu = pairs * _PAIR / threads
    if lattice_rows:
        on_lattice = _LATTICE + lattice_rows * _LATTICE_ROW / min(threads, _MOST_LATTICE_THREADS)
        on_cpu = min(on_cpu, on_lattice)
    if not (cards.started or _repays_start(on_cpu / 1e9)):
        return False
    if cuda_backend.why_unavailable() or not is_sound():
        return False
    rates = cards.current().rates
    overhead = _STEPS * costs_of(rates).call + (lattice_rows or 0) * _ROW_BYTES * rates.byte
    return on_cpu > overhead and cuda_backend.CudaBackend().free_bytes() >= LEAST_FREE_BYTES


def is_sound() -> bool:
    """Whether the current GPU passes its check. The first failure gives a warning."""
    try:
        fault = cards.current().fault
    except Exception as error:
        if cuda_backend.is_out_of_memory(error):  # There may be room to try it later.
            return False
        raise
    if fault and not history.has_warned:
        history.has_warned = True
        warnings.warn(f"{fault}. The CPU is used instead.", stacklevel=2)
    return not fault


def _repays_start(seconds: float) -> bool:
    """Whether this job is long, and with the long ones before it takes as long as a start."""
    if seconds < _LEAST_SHARE_OF_START * cards.START:
        return False
    history.seconds_on_cpu += seconds
    start = cards.seconds_to_start()
    if seconds < _LEAST_SHARE_OF_START * start or history.seconds_on_cpu < start:
        return False
    history.seconds_on_cpu = 0.0  # If the GPU cannot be reached, it is tried again in time.
    return True
