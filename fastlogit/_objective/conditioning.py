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


def plain_basis(data: Data, features: np.ndarray) -> tuple[Basis, np.ndarray]:
    """These features as they are, and their Gram matrix's upper triangle."""
    gram = data.reduce(_gram)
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
    factor = gram.copy()
    cholesky(factor)
    reciprocals = factor.diagonal()
    weak = np.flatnonzero(WEAK * gram.diagonal() * reciprocals**2 > 1)
    mixing = np.eye(len(gram))
    unit_factor = mixing + np.triu(factor, 1) * reciprocals[:, None]
    mixing[:, weak] = _back_substitute(unit_factor, mixing[:, weak])
    recipes = np.zeros((basis.n_features, len(weak)))
    recipes[basis.features] = mixing[:, weak]

    first = basis.n_features - n_sparse  # The residuals follow the dense columns.
    features = np.where(basis.features < first, basis.features, basis.features + len(weak))
    features[weak] = first + np.arange(len(weak))
    better, gram = plain_basis(basis.data.map(_with_residuals, recipes), features)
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
    residuals = old.apply(recipes, threads=batch.threads)[0]
    design = Design(old.n_rows, (*old.panels, residuals), old.sparse)
    if old.centre is not None:
        design.set_transform(
            np.append(old.centre, np.zeros(count)), np.append(old.scale, np.ones(count))
        )
    return batch.changed(design=design)
