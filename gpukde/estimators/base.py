"""What every estimator does alike: parameters, fitting, checking points, grids and pickling."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde.data import foreign
from gpukde.data.nodes import grid_nodes
from gpukde.data.points import DaskPoints, Evaluate, evaluated
from gpukde.data.preparing import prepare
from gpukde.data.sample import Sample
from gpukde.data.stores import put_back
from gpukde.engine import KernelSums
from gpukde.estimators.estimate import Estimate, Fitted, from_plain, to_plain
from gpukde.estimators.grid import Grid
from gpukde.runtime.settings import Settings

#: The layout of a pickled estimator. Every later release must read each earlier one.
FORMAT = 1


class NotFittedError(ValueError, AttributeError):
    """As an AttributeError, it makes `hasattr` false for what `fit` sets."""


class Model:
    """A subclass stores its keywords under their own names, and its `fit` sets `estimate_`."""

    _estimate_type: type[Fitted]

    def __init__(
        self, backend: str, rtol: float, algorithm: str, n_jobs: int | None, nan_policy: str
    ) -> None:
        self.backend = backend
        self.rtol = rtol
        self.algorithm = algorithm
        self.n_jobs = n_jobs
        self.nan_policy = nan_policy

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("gpukde.estimators"):
            cls.__module__ = "gpukde"  # Pickles then name no inner module, which might move.

    @cached_property
    def estimate_(self) -> Fitted:
        # `fit` sets the attribute, so this runs only before a fit.
        raise NotFittedError(f"this {type(self).__name__} has no sample yet; call fit(X) first")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's keywords."""
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return {name: getattr(self, name) for name in names}

    def set_params(self, **parameters: Any) -> Self:
        """Change the constructor's keywords. They take effect at the next `fit`."""
        known = list(self.get_params())
        for name in parameters:
            if name not in known:
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}; it has {known}")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self).__init__).parameters
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = [f"{k}={text}" for k, text in shown.items() if text != repr(defaults[k].default)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimate_")

    def __getstate__(self) -> dict[str, Any]:
        parameters = {name: to_plain(value) for name, value in self.get_params().items()}
        fitted = self.estimate_.to_state() if hasattr(self, "estimate_") else {}
        return {"format": FORMAT, "parameters": parameters, **fitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(
                f"this estimator was saved in format {state['format']} by a later gpukde, and "
                f"this one reads up to {FORMAT}; upgrade gpukde"
            )
        parameters = {name: from_plain(value) for name, value in state["parameters"].items()}
        type(self).__init__(self, **parameters)
        if "sample" in state:
            self.estimate_ = self._estimate_type.from_state(state)
            if self.estimate_.sample.settings.backend != state["settings"]["backend"]:
                self.backend = "auto"

    @property
    def _settings(self) -> Settings:
        return Settings(self.backend, self.rtol, self.algorithm, self.n_jobs, self.nan_policy)


class Estimator(Model):
    """A model of a density. A subclass defines `_estimate_of`."""

    estimate_: Estimate

    def fit(
        self,
        X: ArrayLike | Sample,
        y: Any = None,
        *,
        sample_weight: ArrayLike | None = None,
        counts: ArrayLike | None = None,
    ) -> Self:
        """Copy the sample and settle the amount of smoothing.

        Parameters
        ----------
        X : array_like of shape (n, d) or (n,)
        y : ignored
        sample_weight, counts : array_like of shape (n,), optional
            Sampling weights, or how often each row occurred. They give the same density
            for one bandwidth, but different bandwidths.
        """
        self.estimate_ = self._estimate_of(self._prepared(X, sample_weight, counts))
        return self

    def pdf(self, P: ArrayLike) -> np.ndarray:
        """The density, shape (m,), at points P of shape (m, d), (d,) or, if d = 1, (m,)."""
        return self._pdf(P, log=False)

    def logpdf(self, P: ArrayLike) -> np.ndarray:
        """The log density, shape (m,). It stays accurate where `pdf` underflows.

        It is -inf where the estimate is 0, and NaN where it is negative.
        """
        return self._pdf(P, log=True)

    def grid(
        self,
        size: int | Sequence[int] | None = None,
        window: ArrayLike | None = None,
        *,
        log: bool = False,
    ) -> Grid:
        """The density, or its log, at the nodes of a regular grid, as for `KDE.grid`."""
        return self._at_nodes(size, window, partial(self.estimate_.density, log=log))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """`logpdf`, under scikit-learn's name."""
        return self.logpdf(X)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """The log likelihood of the rows of X."""
        return float(self.logpdf(X).sum())

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags("density_estimator", TargetTags(required=False))

    def _estimate_of(self, sample: Sample) -> Estimate:
        """Check the parameters against the sample, and make the choices that they leave open."""
        raise NotImplementedError

    def _prepared(self, X: Any, sample_weight: Any, counts: Any) -> Sample:
        """gpukde's own code may pass a prepared sample, which keeps its own settings."""
        if isinstance(X, Sample):
            return X
        return prepare(X, sample_weight, counts, self._settings)

    def _pdf(self, P: ArrayLike, log: bool) -> np.ndarray:
        estimate = self.estimate_
        if estimate.is_one_sum and estimate.sample.on_cluster and foreign.is_dask(P):
            return KernelSums(estimate.sample, estimate.H).at(P, log=log)
        return self._at(P, partial(estimate.density, log=log))

    def _at(self, P: Any, evaluate: Evaluate, is_cdf: bool = False) -> np.ndarray:
        """The values at a user's points, as the same kind of array, in the same place.

        A cdf is evaluated on the host, and takes infinite points too.
        """
        centres = self.estimate_.centres
        takes_gpu = self.estimate_.takes_gpu_points and not is_cdf
        return at_points(evaluate, P, centres, takes_gpu=takes_gpu, takes_infinite=is_cdf)

    def _at_nodes(self, size: Any, window: Any, evaluate: Evaluate) -> Grid:
        axes = self.estimate_.grid_axes(size, window)
        nodes = grid_nodes(axes)
        if self.estimate_.takes_gpu_points:
            nodes = self.estimate_.sample.beside(nodes)
        return self._grid_of(axes, evaluate(nodes))

    def _grid_of(self, axes: tuple[np.ndarray, ...], values: Any) -> Grid:
        return Grid(axes, self.estimate_.like_sample(values.reshape(tuple(map(len, axes)))))


def at_points(
    evaluate: Evaluate,
    P: Any,
    sample: Sample,
    *,
    takes_gpu: bool = False,
    takes_infinite: bool = False,
    missing: Any = np.nan,
) -> Any:
    """As `points.evaluated`, for a function that makes passes over the sample."""
    if not (sample.on_cluster and foreign.is_dask(P)):
        return evaluated(
            evaluate, P, sample, missing=missing, takes_gpu=takes_gpu, takes_infinite=takes_infinite
        )
    import dask.array

    # Only the client can start a pass, so it takes the points one block at a time.
    found = []
    for block in DaskPoints(P, sample, takes_infinite).delayed(lambda points, kept: (points, kept)):
        points, kept = block.compute()
        found.append(dask.array.from_array(put_back(evaluate(points), kept, missing), -1))
    return dask.array.concatenate(found)
