"""How accurately the replacements sum."""

from gpukde.runtime.settings import DEFAULT_RTOL

#: Up to this many pairs, every one is summed in float64, so that tests keep their tolerances.
EXACT_PAIRS = 1 << 25


def rtol_for(n: int, m: int) -> float:
    """The tolerance for n rows at m points."""
    return 0.0 if n * m <= EXACT_PAIRS else DEFAULT_RTOL
