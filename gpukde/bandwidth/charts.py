"""Coordinates on the bandwidth matrices of one form, in which a descent needs no constraints."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from gpukde.bandwidth.spread import in_form


class Chart(Protocol):
    """A point H, and coordinates around it."""

    @property
    def H(self) -> np.ndarray: ...

    @property
    def speed(self) -> float:
        """About how far log H moves for a step of length 1."""

    def slopes(self, gradient: np.ndarray) -> np.ndarray:
        """From the G with dC = trace(G dH) to derivatives along the coordinates."""

    def moved(self, step: np.ndarray) -> Self: ...


@dataclass(frozen=True)
class Above:
    """H = floor + L exp(X) L', where the symmetric X is 0 at the point itself."""

    L: np.ndarray
    form: str
    floor: np.ndarray | float
    speed = 1.0

    @classmethod
    def at(cls, start: np.ndarray, form: str, floor: np.ndarray | float = 0.0) -> "Above":
        return cls(np.linalg.cholesky(start), form, floor)

    @cached_property
    def H(self) -> np.ndarray:
        return self.floor + self.L @ self.L.T

    def slopes(self, gradient: np.ndarray) -> np.ndarray:
        return _to_vector(self.L.T @ gradient @ self.L, self.form)

    def moved(self, step: np.ndarray) -> Self:
        X = _to_matrix(step, len(self.L), self.form)
        return replace(self, L=self.L @ _apply(np.exp, X / 2))


@dataclass(frozen=True)
class Below:
    """H = C exp(-B^2) C' with B symmetric, so the ceiling C C' is a smooth stationary point."""

    C: np.ndarray
    B: np.ndarray
    form: str

    @classmethod
    def at(cls, start: np.ndarray, form: str, ceiling: np.ndarray) -> "Below":
        C = np.linalg.cholesky(ceiling)
        relative = np.linalg.solve(C, np.linalg.solve(C, start).T)
        return cls(C, _apply(lambda ratio: np.sqrt(-np.log(ratio)), relative), form)

    @cached_property
    def H(self) -> np.ndarray:
        return in_form(self.C @ _apply(lambda b: np.exp(-(b**2)), self.B) @ self.C.T, self.form)

    @property
    def speed(self) -> float:
        return 1 + 2 * float(np.abs(self.B).max())

    def slopes(self, gradient: np.ndarray) -> np.ndarray:
        # The divided differences of exp(-b^2) carry a gradient through the matrix function.
        b, U = np.linalg.eigh(self.B)
        half_gap = np.maximum(np.abs(b**2 - b[:, None] ** 2) / 2, 1e-100)
        middle = np.exp(-(b**2 + b[:, None] ** 2) / 2)
        differences = -(b + b[:, None]) * middle * np.sinh(half_gap) / half_gap
        L = self.C @ U
        return _to_vector(U @ (differences * (L.T @ gradient @ L)) @ U.T, self.form)

    def moved(self, step: np.ndarray) -> Self:
        return replace(self, B=self.B + _to_matrix(step, len(self.B), self.form))


def _to_vector(matrix: np.ndarray, form: str) -> np.ndarray:
    """Coordinates in an orthonormal basis of the form's symmetric matrices."""
    if form == "scalar":
        return np.array([matrix.trace() / math.sqrt(len(matrix))])
    above = matrix[np.triu_indices_from(matrix, 1)] * math.sqrt(2) if form == "full" else []
    return np.concatenate([matrix.diagonal(), above])


def _to_matrix(vector: np.ndarray, d: int, form: str) -> np.ndarray:
    if form == "scalar":
        return np.eye(d) * vector / math.sqrt(d)
    matrix = np.diag(vector[:d])
    if form == "full":
        j, k = np.triu_indices(d, 1)
        matrix[j, k] = matrix[k, j] = vector[d:] / math.sqrt(2)
    return matrix


def _apply(function: Callable[[np.ndarray], np.ndarray], matrix: np.ndarray) -> np.ndarray:
    """A function of a symmetric matrix."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values) @ vectors.T
