"""Lets plots and features that take a fitted estimator take a sample instead."""

from typing import Any, TypeVar

from numpy.typing import ArrayLike

from gpukde.estimators.base import Estimator
from gpukde.estimators.kde import KDE

Fitted = TypeVar("Fitted", bound=Estimator)


def fitted(given: Fitted | ArrayLike) -> Fitted | KDE:
    """An estimator as it is, or the default `KDE` of a sample."""
    either: Any = given
    return either if isinstance(given, Estimator) else KDE().fit(either)
