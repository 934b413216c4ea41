"""A GPU is tried before it is trusted: its primitives are checked, and its rates measured.

The outcome is kept on disk beside CuPy's compiled kernels, for each card, driver and version.
"""

import hashlib
import json
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpukde.backends import checks, cuda_backend, rates
from gpukde.backends.cuda_backend import CudaBackend
from gpukde.backends.rates import Rates

#: Estimated seconds to load CuPy and start CUDA, and the same if every kernel must be compiled.
START = 2.0
FIRST_START = 30.0


class Card(NamedTuple):
    description: str  # the card, its driver and CuPy
    failures: list[str]  # empty if it can be trusted
    rates: Rates

    @property
    def fault(self) -> str | None:
        if not self.failures:
            return None
        return (
            f"{self.description} failed gpukde's check: {'; '.join(self.failures)}. "
            "Run `gpukde info --check` to try it again, and report what that prints"
        )


#: The cards that this process has started, by their numbers.
started: dict[int, Card] = {}
_one_at_a_time = threading.Lock()


def current(again: bool = False) -> Card:
    """The current GPU, which is tried if it has not been, or if it is to be tried `again`."""
    device = cuda_backend.load_cupy().cuda.runtime.getDevice()
    with _one_at_a_time:
        if again or device not in started:
            description, path = _identified(device)
            kept = None if again else _read(path)
            started[device] = kept or _tried(description, path)
        return started[device]


def seconds_to_start() -> float:
    """About how long the first job on a GPU must wait. Finding out does not load CuPy."""
    if started:
        return 0.0
    with suppress(OSError):
        if any(_folder().glob(f"{_version()}-*.json")):
            return START
    return FIRST_START


def _tried(description: str, path: Path) -> Card:
    backend = CudaBackend()
    try:
        failures = checks.failures(backend)
        card = Card(description, failures, rates.ESTIMATED if failures else rates.measured(backend))
    except Exception as error:  # CuPy's errors have no common class.
        if cuda_backend.is_out_of_memory(error):
            raise
        # The cause may be gone next time, as when a missing library is installed.
        detail = " ".join(f"{type(error).__name__}: {error}".split())
        return Card(description, [detail], rates.ESTIMATED)
    with suppress(OSError):  # With nowhere to write, each process tries the card for itself.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({**card._asdict(), "rates": card.rates._asdict()}, indent=1))
    return card


def _read(path: Path) -> Card | None:
    """None if the file is missing, damaged or still being written."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        kept = json.loads(path.read_text())
        card = Card(kept["description"], list(kept["failures"]), Rates(**kept["rates"]))
        if all(0 < rate < float("inf") for rate in card.rates):
            return card
    return None


def _identified(device: int) -> tuple[str, Path]:
    """The card's description, and the file for its outcome."""
    cupy = cuda_backend.load_cupy()
    runtime = cupy.cuda.runtime
    properties = runtime.getDeviceProperties(device)
    description = (
        f"{properties['name'].decode()} (sm_{properties['major']}{properties['minor']}, driver for "
        f"CUDA {runtime.driverGetVersion()}, CuPy {cupy.__version__})"
    )
    identity = description, properties.get("uuid"), cupy.cuda.nvrtc.getVersion()
    return description, _folder() / f"{_version()}-{_digest(repr(identity).encode())}.json"


def _folder() -> Path:
    kernels = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
    return Path(kernels) / "gpukde"


@cache
def _version() -> str:
    """It changes with any of the code that runs or tries a GPU."""
    files = [*cuda_backend.source_folder().glob("*.cu*"), *Path(__file__).parent.glob("*.py")]
    return _digest(b"".join(file.read_bytes() for file in sorted(files)))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
