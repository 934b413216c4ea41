"""Each row's log density under the estimate from the other rows."""

from dataclasses import replace

import numpy as np

from gpukde.data.left_out import DENSITY_SHARE, LeftOut
from gpukde.engine import FactorKernel, KernelSums
from gpukde.estimators.estimate import logarithm
from gpukde.estimators.sections import Section
from gpukde.estimators.smoother import Smoother


def leave_one_out(section: Section) -> np.ndarray:
    """A log density for each row of the section's sample, (n,)."""
    smoother = section.smoother
    if section.fixed:
        raise ValueError(
            "a conditional has no rows of its own; call leave_one_out on the whole fit"
        )
    if not smoother.is_positive or smoother.mass != 1:
        raise ValueError(
            "leave_one_out needs an estimate that cannot be negative, which higher-order and "
            "boundary kernels can; use a kernel such as 'gaussian', with boundary='reflect'"
        )
    sample = smoother.sample.local
    if smoother.is_gaussian and not smoother.is_bounded:
        return KernelSums(sample, smoother.H).at_rows(leave_out=True, log=True)

    def other_rows(index: np.ndarray) -> np.ndarray:
        logs = _other_rows(smoother, index, every_image=False)
        far = np.flatnonzero(logs < smoother.log_floor)
        if len(far) and smoother.is_bounded and smoother.kernel.base.decays:
            logs[far] = _other_rows(smoother, index[far], every_image=True)
        return logs

    left_out = LeftOut(sample)
    finer = sample.with_settings(rtol=DENSITY_SHARE * sample.settings.rtol)
    logs = replace(smoother, sample=finer).density(sample.rows, log=True)
    own_kernels = _log_own_kernels(smoother, sample.rows)
    part = left_out.by_subtracting(np.ones(sample.n), logs, own_kernels, other_rows)
    return part - left_out.log_rest


def _log_own_kernels(smoother: Smoother, rows: np.ndarray) -> np.ndarray:
    """Each row's kernel at that row, with those of its images: (n,)."""
    n, d = rows.shape
    images, origins = smoother.images_of(rows, every=False)
    # The first column stands for every row, and the rest for the images.
    differences = np.c_[np.zeros(d), (rows[origins[n:]] - images[n:]).T]
    y = np.einsum("kj,jn->kn", smoother.whiten, differences)
    heights = np.prod([each.profile(each.argument_of(y)) for each in smoother.factors], axis=0)
    totals = heights[0] + np.bincount(origins[n:], heights[1:], n)
    return logarithm(totals) + np.log(smoother.whiten.diagonal()).sum()


def _other_rows(smoother: Smoother, index: np.ndarray, every_image: bool) -> np.ndarray:
    """The log of what all the other rows add to the density at the rows with these indices."""
    sample = smoother.sample.local
    # A kernel at a mirror is symmetric, so a row's own images can stand for those of the others.
    images, origins = smoother.images_of(sample.rows[index], every_image)
    if smoother.is_gaussian:
        logs = KernelSums(sample, smoother.H).logs_without(images, index[origins])
    else:
        sums = KernelSums(sample, FactorKernel(smoother.whiten, smoother.factors))
        logs = sums.logs_without(images, index[origins]) + smoother.log_unit
    totals = np.full(len(index), -np.inf)
    np.logaddexp.at(totals, origins, logs)
    return totals
