"""Which instances of the CUDA templates do a sum over tiles."""

from itertools import product

import numpy as np

from gpukde.backends.base import Summand, TileJob

#: More monomials or rates than these in one launch would not fit in registers. Beyond so many
#: axes, a target's coordinates take most of them.
_MONOMIALS = 24
_RATES = 16
_MANY_AXES = 20
TYPES = {np.float32: "float", np.float64: "double"}


def batches(summand: Summand, d: int) -> list[tuple[int, int, Summand]]:
    """Parts of a summand that each fit one launch, with their first rate and first monomial."""
    monomials, _, rates, _ = summand
    most_monomials = _MONOMIALS if d <= _MANY_AXES else _MONOMIALS // 3
    most_rates = max(1, min(_RATES, most_monomials // (1 + len(monomials))))
    firsts = product(
        range(0, len(rates), most_rates), range(0, len(monomials) or 1, most_monomials)
    )
    return [
        (
            r,
            k,
            summand._replace(
                rates=rates[r:][:most_rates], monomials=monomials[k:][:most_monomials]
            ),
        )
        for r, k in firsts
    ]


def sums_instance(job: TileJob) -> str:
    """The name of the template instance that does a job."""
    monomials, radial, rates, factors = job.summand
    d = job.tree.rows.shape[1]
    if factors:
        totals = f"FactorTotals<{d}>"
    else:
        terms = 0 if radial is None else radial.shape[1]
        batch = [f"Monomial<{listed(*axes)}>" for axes in monomials]
        totals = f"Totals<{listed(TYPES[job.dtype], d, terms, len(rates), *batch)}>"
    if job.tiles.size == 1:
        return f"lone_sums<{totals}>"
    prunes = len(job.tree.boxes) > 2
    is_plain = (
        job.dtype == np.float32 and not monomials and radial is None and job.positions is None
    )
    targets = _targets_each(d, prunes) if is_plain else 1
    return f"tile_sums<{totals}, {targets}, {str(prunes).lower()}>"


def _targets_each(d: int, prunes: bool) -> int:
    """How many targets a thread takes in a plain float32 point sum."""
    if d <= 3:
        return 8
    # With one each, a warp's targets lie close together, and it skips many more leaves.
    return 4 if d <= 16 and not prunes else 1


def listed(*items: object) -> str:
    return ", ".join(map(str, items))
