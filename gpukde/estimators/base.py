"""What every estimator does alike: parameters, checked points, grids and pickling."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpukde import backends
from gpukde.bandwidth.result import Bandwidth
from gpukde.data import foreign, inputs, per_row
from gpukde.data.sample import Sample
from gpukde.engine.density import beside_rows, grid_nodes
from gpukde.estimators.estimate import Estimate
from gpukde.estimators.grid import Grid, around, in_order, make_axes, shown_limits
from gpukde.runtime.settings import Settings

#: The layout of a pickled estimator. Every later release must read each earlier one.
FORMAT = 1
_SAMPLE_FIELDS = (
    "rows",
    "limits",
    "weights",
    "are_counts",
    "names",
    "precision",
    "kept",
    "weight_unit",
    "units",
    "faint",
)


class Estimator:
    """A subclass stores its keywords under their own names, and defines the private methods."""

    backend: str
    rtol: float
    algorithm: str
    n_jobs: int | None
    nan_policy: str
    _prepare: Callable[..., Sample] = Sample.prepare
    #: Turns results into the kind of array that was fitted.
    _like_sample: Callable[[Any], Any] = staticmethod(foreign.converter(None))

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("gpukde.estimators"):
            cls.__module__ = "gpukde"  # Pickles then name no inner module, which might move.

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
        if isinstance(X, Sample):
            return self._fit(X)
        self._fit(self._prepare(X, sample_weight, counts, self._settings()))
        self._like_sample = foreign.converter(X)
        return self

    @property
    def estimate_(self) -> Estimate:
        """The fitted state, for gpukde's own features and plots."""
        assert self._sample  # It raises if there has been no fit.
        return Estimate(lambda name: getattr(self, "_" + name))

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
        axes = self._axes(size, window)
        return self._grid_of(axes, self._density(self._nodes(axes), log))

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """`logpdf`, under scikit-learn's name."""
        return self.logpdf(X)

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """The log likelihood of the rows of X."""
        return float(self.logpdf(X).sum())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's keywords."""
        names = list(inspect.signature(type(self).__init__).parameters)[1:]
        return {name: getattr(self, name) for name in names}

    def set_params(self, **parameters: Any) -> Self:
        """Change the constructor's keywords. They take effect at the next `fit`."""
        for name in parameters.keys() - self.get_params().keys():
            raise ValueError(
                f"{type(self).__name__} has no parameter {name!r}; it has {list(self.get_params())}"
            )
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self).__init__).parameters
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = [f"{k}={text}" for k, text in shown.items() if text != repr(defaults[k].default)]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags("density_estimator", TargetTags(required=False))

    def __getstate__(self) -> dict[str, Any]:
        state = {
            "format": FORMAT,
            "parameters": {k: _to_state(v) for k, v in self.get_params().items()},
        }
        if hasattr(self, "_fitted"):
            sample = {name: getattr(self._fitted.local, name) for name in _SAMPLE_FIELDS}
            fitted = {name: _to_state(value) for name, value in self._saved().items()}
            state |= {"sample": sample, "settings": vars(self._fitted.settings), "fitted": fitted}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(
                f"this estimator was saved in format {state['format']} by a later gpukde, and "
                f"this one reads up to {FORMAT}; upgrade gpukde"
            )
        parameters = {name: _from_state(value) for name, value in state["parameters"].items()}
        type(self).__init__(self, **parameters)
        if "sample" in state:
            backend = state["settings"]["backend"]
            if backend in backends.NAMES and backends.why_unavailable(backend):
                backend = self.backend = "auto"
            settings = Settings(**state["settings"] | {"backend": backend})
            fitted = {name: _from_state(value) for name, value in state["fitted"].items()}
            self._restore(Sample(settings=settings, **state["sample"]), **fitted)

    def _fit(self, sample: Sample) -> Self:
        """Make the choices, and hand them to `_restore`."""
        raise NotImplementedError

    def _saved(self) -> dict[str, Any]:
        """The keywords of `_restore`: plain values and arrays, or a `Bandwidth`."""
        raise NotImplementedError

    #: Takes the sample and the keywords of `_saved`, sets `_fitted`, and returns the estimator.
    _restore: Callable[..., Self]
    _fitted: Sample

    def _density(self, points: np.ndarray, log: bool) -> np.ndarray:
        raise NotImplementedError

    @property
    def _scale(self) -> np.ndarray:
        """The covariance of a Gaussian kernel that smooths about as much, (d, d)."""
        raise NotImplementedError

    @property
    def _support(self) -> np.ndarray:
        """(2, d): a box that holds all but a trace of the estimate."""
        return around(self._sample.limits, np.sqrt(self._scale.diagonal()))

    @property
    def _window(self) -> np.ndarray:
        """(2, d): the default window. It is the support, less any tails that a grid cannot show."""
        h = np.sqrt(self._scale.diagonal())
        shown = shown_limits(self._layout, h)
        trimmed = np.clip(around(shown, h), *self._support)
        return np.where(shown == self._layout.limits, self._support, trimmed)

    @property
    def _sample(self) -> Sample:
        if not hasattr(self, "_fitted"):
            raise ValueError(f"this {type(self).__name__} has no sample yet; call fit(X) first")
        return self._fitted

    @property
    def _layout(self) -> Sample:
        """Weighted points that show where the estimate's mass lies, wherever they are held."""
        return self._sample

    @property
    def _rows(self) -> Sample:
        """The same, in memory."""
        return self._layout.local

    @property
    def _is_plain(self) -> bool:
        """Whether it is the fixed Gaussian estimate with the bandwidth `_scale`."""
        return False

    def _plain(self, purpose: str) -> tuple[Sample, np.ndarray]:
        """The sample and H, for work that holds only for a plain Gaussian estimate."""
        if not self._is_plain:
            raise ValueError(f"{purpose} needs a KDE with the Gaussian kernel and no bounds")
        return self._rows, self._scale

    def _settings(self) -> Settings:
        return Settings(self.backend, self.rtol, self.algorithm, self.n_jobs, self.nan_policy)

    def _axes(self, size: Any, window: Any) -> tuple[np.ndarray, ...]:
        default = self._window if window is None else self._support
        return make_axes(*in_order(size, window, self._layout), default)

    def _nodes(self, axes: Sequence[np.ndarray]) -> Any:
        return beside_rows(self._sample, grid_nodes(axes))

    def _grid_of(self, axes: tuple[np.ndarray, ...], values: Any) -> Grid:
        return Grid(axes, self._like_sample(values.reshape(tuple(map(len, axes)))))

    def _pdf(self, P: ArrayLike, log: bool) -> np.ndarray:
        return self._at(P, partial(self._density, log=log))

    def _at(
        self, P: Any, evaluate: Callable[[np.ndarray], np.ndarray], is_cdf: bool = False
    ) -> np.ndarray:
        """The values at the points, as the same kind of array, in the same place.

        A plain estimate evaluates points that are on a GPU where they are. A cdf is evaluated
        on the host, and takes infinite points too.
        """
        sample = self._layout
        if foreign.is_dask(P):
            like = np.full((1, *evaluate(self._rows.rows[:1]).shape[1:]), np.nan)
            return per_row.Rows(P, sample).lazily(evaluate, like)
        on_gpu = not is_cdf and self._is_plain and sample.settings.backend in ("auto", "cuda")
        if on_gpu and foreign.is_on_gpu(P):
            given = inputs.shaped_as_points(foreign.unwrapped(P), sample.d)
            points = given.astype(np.float64, order="C", copy=False)
            if given.dtype.kind != "c" and bool(foreign.cupy().isfinite(points).all()):
                return foreign.converter(P)(evaluate(points))
        points = inputs.points_for(P, sample)
        if is_cdf:
            points = np.nan_to_num(points, nan=np.nan)
        keep = inputs.finite_rows(points, "P", sample.settings.nan_policy, sample.names)
        return foreign.converter(P)(evaluated_where(evaluate, points, keep, np.nan))


def evaluated_where(
    evaluate: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    keep: np.ndarray | None,
    other: float,
) -> np.ndarray:
    """The values at the points that `keep` marks, or at all for None, and `other` at the rest."""
    if keep is None or keep.all():
        return evaluate(points)
    values = evaluate(points[keep])
    result = np.full((len(points), *values.shape[1:]), other, values.dtype)
    result[keep] = values
    return result


def logarithm(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(values)


def reweighted(sample: Sample, logs: np.ndarray) -> Sample:
    """With each row's weight times exp(log). Rows left with next to none are dropped."""
    logs = logs + np.log(sample.shares)
    weights = np.exp(logs - logs.max())
    return replace(sample, weights=weights, are_counts=False, kept=None).subset(weights > 1e-300)


def _to_state(value: Any) -> Any:
    return {"Bandwidth": vars(value)} if isinstance(value, Bandwidth) else value


def _from_state(value: Any) -> Any:
    return (
        Bandwidth(**value["Bandwidth"])
        if isinstance(value, dict) and "Bandwidth" in value
        else value
    )
