"""Columns that are nearly combinations of earlier ones, replaced by what is left of them.

A Gram matrix squares the columns' condition: that of a year's first three powers has six digits
left. Their residuals, computed from the rows, span the same models and keep nearly all.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._data.design import Design
from .._kernels.linalg import cholesky
from .batch import Batch
from .evaluation import Data
from .objective import NonFiniteError
from .sketches import weighted_gram

WEAK = 1e-4  # A column of which earlier ones leave a smaller share costs too many digits.
MAX_ROUNDS = 4  # Each gains about eight digits, so a column that needs more is aliased.


class Basis(NamedTuple):
    """The same rows, in which `features` stand in for those that were asked for."""

    data: Data
    n_features: int  # Of `data`, which keeps the replaced columns too.
    features: np.ndarray
    mixing: np.ndarray | None  # Unit upper triangular: its columns give the new from the old.
    least_pivot: float  # Of their Gram matrix. Zero if that is singular.
    log_determinant: float
    n_passes: int

    def to_old(self, theta: np.ndarray) -> np.ndarray:
        """The coefficients of the features that were asked for, from all those of `data`."""
        own = theta[self.features, 0]
        return own if self.mixing is None else np.einsum("ij,j->i", self.mixing, own)

    def to_new(self, coefficients: np.ndarray) -> np.ndarray:
        if self.mixing is not None:
            coefficients = _back_substitute(self.mixing, coefficients)
        theta = np.zeros((self.n_features, 1))
        theta[self.features, 0] = coefficients
        return theta


class Residuals(NamedTuple):
    """What earlier features leave of the weak ones. They are new columns, after the dense ones."""

    weak: np.ndarray  # Features.
    recipes: np.ndarray  # (features, weak): each residual as a combination of the old features.
    first: int  # The feature of the first residual.

    @property
    def places(self) -> np.ndarray:
        return self.first + np.arange(len(self.weak))

    def added_to(self, data: Data) -> Data:
        return data.map(_with_residuals, self.recipes)

    def widen(self, values: np.ndarray) -> np.ndarray:
        """From a row for each old feature, with zeros for the residuals."""
        return np.insert(values, np.full(len(self.weak), self.first), 0, axis=0)

    def stand_ins(self) -> np.ndarray:
        """For each old feature, the new one: its residual if it is weak, and else itself."""
        features = np.arange(len(self.recipes))
        features[self.first :] += len(self.weak)
        features[self.weak] = self.places
        return features

    def to_old(self, coefficients: np.ndarray) -> np.ndarray:
        """Along the first axis, from those of all the new features. Weak ones must have none."""
        old = np.delete(coefficients, self.places, axis=0)
        return old + np.einsum("ij,j...->i...", self.recipes, coefficients[self.places])


def find_residuals(
    gram: np.ndarray, features: np.ndarray, n_features: int, n_trailing: int
) -> Residuals:
    """From some features' Gram matrix. The last `n_trailing` of all follow the dense columns."""
    factor = gram.copy()
    cholesky(factor)
    reciprocals = factor.diagonal()
    weak = np.flatnonzero(WEAK * gram.diagonal() * reciprocals**2 > 1)
    identity = np.eye(len(gram))
    unit_factor = identity + np.triu(factor, 1) * reciprocals[:, None]
    recipes = np.zeros((n_features, len(weak)))
    recipes[features] = _back_substitute(unit_factor, identity[:, weak])
    return Residuals(features[weak], recipes, first=n_features - n_trailing)


def plain_basis(data: Data, features: np.ndarray) -> tuple[Basis, np.ndarray]:
    """These features as they are, and their Gram matrix."""
    gram = np.triu(data.reduce(_gram))  # The kernel leaves parts of its tiles below the diagonal.
    if not np.isfinite(gram).all():
        raise NonFiniteError
    size = len(gram)
    gram = (gram + np.triu(gram, 1).T)[np.ix_(features, features)]
    factor = gram.copy()
    least_pivot = cholesky(factor, dropping=True)
    log_determinant = -np.inf
    if least_pivot > 0:
        log_determinant = -2 * float(np.log(factor.diagonal()).sum())  # It holds reciprocals.
    return Basis(data, size, features, None, least_pivot, log_determinant, n_passes=1), gram


def sound_basis(data: Data, features: np.ndarray) -> Basis:
    """For features that are not aliased. The last one's coefficient keeps its meaning."""
    basis, gram = plain_basis(data, features)
    for _ in range(MAX_ROUNDS):
        if basis.least_pivot >= WEAK:
            break
        basis, gram = _replace_weak(basis, gram, data.shape.columns - data.shape.dense)
    return basis


def _replace_weak(basis: Basis, gram: np.ndarray, n_sparse: int) -> tuple[Basis, np.ndarray]:
    residuals = find_residuals(gram, basis.features, basis.n_features, n_sparse)
    features = residuals.stand_ins()[basis.features]
    better, gram = plain_basis(residuals.added_to(basis.data), features)
    mixing = np.eye(len(gram))
    mixing[:, np.isin(basis.features, residuals.weak)] = residuals.recipes[basis.features]
    if basis.mixing is not None:
        mixing = np.einsum("ij,jk->ik", basis.mixing, mixing)
    return better._replace(mixing=mixing, n_passes=basis.n_passes + 2), gram


def _back_substitute(unit_triangle: np.ndarray, right: np.ndarray) -> np.ndarray:
    solved = np.array(right, np.float64)
    for i in reversed(range(len(solved))):
        solved[i] -= np.einsum("j,j...->...", unit_triangle[i, i + 1 :], solved[i + 1 :])
    return solved


def _gram(batch: Batch) -> np.ndarray:
    return weighted_gram(batch.design, batch.weights, False, batch.threads)


def _with_residuals(batch: Batch, recipes: np.ndarray) -> Batch:
    old, count = batch.design, recipes.shape[1]
    residuals = old.apply(recipes[: 1 + old.n_columns], threads=batch.threads)[0]
    design = Design(old.n_rows, (*old.panels, residuals), old.sparse)
    if old.centre is not None:
        design.set_transform(
            np.append(old.centre, np.zeros(count)), np.append(old.scale, np.ones(count))
        )
    return batch.changed(design=design)
