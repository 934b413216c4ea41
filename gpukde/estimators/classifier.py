"""Classification by a kernel density estimate for each class."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde.bandwidth.prediction import for_classes
from gpukde.bandwidth.result import Bandwidth
from gpukde.bandwidth.select import settle_bandwidth
from gpukde.data import foreign, inputs
from gpukde.data.paired import rows_with_last
from gpukde.data.sample import Sample
from gpukde.engine import Accuracy, KernelSums
from gpukde.estimators.class_labels import as_codes, by_class, classes_in
from gpukde.estimators.estimate import from_plain, to_plain
from gpukde.estimators.kde import KDE
from gpukde.estimators.supervised import Predictor, Supervised, check_given, on_host
from gpukde.kernels import gaussian
from gpukde.runtime.settings import DEFAULT_RTOL

#: At first, densities are followed only down to this share of a typical row's own peak.
_FIRST_FLOOR = 0.1


@dataclass(eq=False)
class ClassDensities(Predictor):
    """The sample's last column holds `codes`, (k,), which stand for `classes`."""

    codes: np.ndarray
    classes: np.ndarray
    priors: np.ndarray
    bandwidths: list[Bandwidth]

    @cached_property
    def parts(self) -> list[Sample]:
        return [rows_with_last(self.sample, float(code)) for code in self.codes]

    def saved(self) -> dict[str, Any]:
        arrays = {"codes": self.codes, "classes": self.classes, "priors": self.priors}
        return arrays | {"bandwidths": list(map(to_plain, self.bandwidths))}

    @classmethod
    def restored(cls, sample: Sample, saved: dict[str, Any]) -> Self:
        bandwidths = list(map(from_plain, saved["bandwidths"]))
        return cls(sample, saved["codes"], saved["classes"], saved["priors"], bandwidths)

    def probabilities(self, points: np.ndarray) -> np.ndarray:
        """Each class's share of the sum of prior times density, (m, k)."""
        points = self.pulled_in(points, np.max([each.h for each in self.bandwidths], axis=0))
        # A class's far tails are costly, and matter only where every other class is far too.
        log_floor = self._log_peaks.min() + np.log(_FIRST_FLOOR / self.sample.n)
        rtol = self.rtol_at(points, 1 / 2)  # A ratio has the errors of two sums.
        logs = self._logs(points, log_floor if rtol else -np.inf, rtol)
        largest = logs.max(axis=0, initial=-np.inf)
        far = np.flatnonzero(largest < log_floor + np.log(len(logs)))
        if len(far) and rtol:
            logs[:, far] = self._logs(points[far], -np.inf, rtol)
            largest[far] = logs[:, far].max(axis=0)
        shares = np.exp(logs - largest)
        return (shares / shares.sum(axis=0)).T

    def _logs(self, points: np.ndarray, log_floor: float, rtol: float) -> np.ndarray:
        """Of prior times density, (k, m), with errors relative to that or to the floor."""
        logs = np.full((len(self.parts), len(points)), -np.inf)
        for k in np.flatnonzero(self.priors).tolist():
            log_prior = np.log(self.priors[k])
            least = float(np.exp(min(log_floor - log_prior - self._log_peaks[k], 0)))
            sums = KernelSums(self.parts[k], self.bandwidths[k].H, Accuracy(rtol=rtol, least=least))
            near = self._within_reach(k, points, rtol * least)
            logs[k, near] = log_prior + sums.at(points[near], log=True)
        return logs

    def _within_reach(self, k: int, points: np.ndarray, share: float) -> np.ndarray | slice:
        """Which points class k may reach with more than this share of its kernel's peak."""
        if not share:
            return slice(None)
        reach = gaussian.reach(share, 0) * self.bandwidths[k].h
        is_near = np.ones(len(points), bool)
        for column, (low, high), margin in zip(
            points.T, self.parts[k].limits.T, reach, strict=True
        ):
            is_near &= (low - margin <= column) & (column <= high + margin)
        return slice(None) if is_near.all() else np.flatnonzero(is_near)

    @cached_property
    def _log_peaks(self) -> np.ndarray:
        return np.array([gaussian.log_peak(gaussian.whitener(each.H)) for each in self.bandwidths])


class KernelClassifier(Supervised):
    """Gives a point to the class with the highest prior times density.

    Parameters
    ----------
    bandwidth : str, one bandwidth as for `KDE`, or one for each class
        "auto" gives all classes the matrix whose leave-one-out probabilities have the least
        squared error. Any other method of `select_bandwidth` chooses for each class alone. One for
        each class is a mapping by label, or a sequence in the order of `classes_`.
    priors : mapping or array_like of shape (k,), optional
        By label, or in the order of `classes_`. By default, the classes' shares of the weight.
    backend, rtol, algorithm, n_jobs, nan_policy
        As for `KDE`. Each probability is within `rtol`.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
        The labels of the rows that have weight, sorted.
    priors_ : ndarray of shape (k,)
    bandwidths_ : list of k Bandwidth
    densities_ : list of k KDE
        Each class's fitted estimate.
    """

    estimate_: ClassDensities
    _estimate_type = ClassDensities

    def __init__(
        self,
        bandwidth: Any = "auto",
        *,
        priors: Mapping[Any, float] | ArrayLike | None = None,
        backend: str = "auto",
        rtol: float = DEFAULT_RTOL,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        nan_policy: str = "raise",
    ) -> None:
        self.bandwidth = bandwidth
        self.priors = priors
        super().__init__(backend, rtol, algorithm, n_jobs, nan_policy)

    @property
    def classes_(self) -> np.ndarray:
        return self.estimate_.classes

    @property
    def priors_(self) -> np.ndarray:
        return self.estimate_.priors

    @property
    def bandwidths_(self) -> list[Bandwidth]:
        return self.estimate_.bandwidths

    @property
    def densities_(self) -> list[KDE]:
        return [
            KDE(chosen).fit(part)
            for chosen, part in zip(self.bandwidths_, self.estimate_.parts, strict=True)
        ]

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        counts: ArrayLike | None = None,
    ) -> Self:
        """Copy X, shape (n, d), and labels y, shape (n,). Weights are as for `KDE.fit`."""
        check_given(y)
        numbers, labels_of = as_codes(y)
        joint = self._joint(X, numbers, sample_weight, counts)
        codes = classes_in(joint)
        fitted = ClassDensities(joint, codes, labels_of(codes), np.zeros(0), [])
        fitted.priors = self._priors_for(fitted)
        fitted.bandwidths = self._bandwidths_for(fitted)
        self.estimate_ = fitted
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Each class's probability, shape (m, k), at points of shape (m, d)."""
        return self._at(self.estimate_.probabilities, X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class, shape (m,). A point that is omitted gets NaN."""
        fitted = self.estimate_
        labels = fitted.classes
        are_numbers = labels.dtype.kind in "biuf"
        missing = labels[0]
        if fitted.sample.settings.nan_policy == "omit":
            labels = labels.astype(float if are_numbers else object)
            missing = np.nan
        if foreign.is_foreign(X) and not are_numbers:
            X = on_host(X)  # Such arrays cannot hold text.

        def most_probable(points: np.ndarray) -> np.ndarray:
            return labels[fitted.probabilities(points).argmax(axis=1)]

        return self._at(most_probable, X, missing)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the rows that `predict` gets right."""
        predicted, labels, weights = self._scored(self.predict(X), y, sample_weight)
        return float(np.average(predicted == labels, weights=weights))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        return self._tags("classifier", classifier_tags=ClassifierTags())

    def _priors_for(self, fitted: ClassDensities) -> np.ndarray:
        given: Any = self.priors
        if given is None:
            given = [part.total for part in fitted.parts]
        priors = inputs.as_numbers(by_class(given, fitted.classes, "priors"), "priors")
        if priors.ndim != 1 or not ((priors >= 0).all() and 0 < priors.sum() < np.inf):
            raise ValueError(f"priors is {given!r}; give each class a finite share of 0 or more")
        return priors / priors.sum()

    def _bandwidths_for(self, fitted: ClassDensities) -> list[Bandwidth]:
        given = self.bandwidth
        parts = fitted.parts
        if isinstance(given, str) and given == "auto":
            possible = np.flatnonzero(fitted.priors)
            return [for_classes([parts[k] for k in possible], fitted.priors[possible])] * len(parts)
        if not _is_by_class(given, fitted):
            given = [given] * len(parts)
        chosen = []
        each = by_class(given, fitted.classes, "bandwidth")
        for label, part, own in zip(fitted.classes.tolist(), parts, each, strict=True):
            try:
                chosen.append(settle_bandwidth(part, own, None))
            except ValueError as error:
                raise ValueError(f"for the class {label!r}, {error}") from None
        return chosen


def _is_by_class(bandwidth: Any, fitted: ClassDensities) -> bool:
    """Whether it is one for each class. What has the shape of one bandwidth is one for all."""
    if isinstance(bandwidth, Mapping):
        return not set(fitted.classes.tolist()).isdisjoint(bandwidth)
    if not isinstance(bandwidth, list | tuple | np.ndarray) or getattr(bandwidth, "ndim", 1) == 0:
        return False
    d = fitted.sample.d - 1
    has_one_shape = len(bandwidth) == d and all(np.shape(each) in [(), (d,)] for each in bandwidth)
    return not has_one_shape or any(isinstance(each, Bandwidth | str) for each in bandwidth)
