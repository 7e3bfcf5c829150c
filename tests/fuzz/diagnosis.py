"""Decides aliasing by Gram-Schmidt, and separation by linear programming."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linprog

from .problem import Problem


class Undecided(Exception):
    """The answer is too close to call in floating point."""


class Diagnosis(NamedTuple):
    aliased: set[str]
    is_separated: bool
    separating: set[str] | None  # None where that cannot be told.
    limit: Problem  # Without the aliased features, and with the separated classes ruled out.


def diagnose(problem):
    aliased = _aliased(problem)
    lower, upper, offset = problem.lower.copy(), problem.upper.copy(), problem.offset.copy()
    lower[aliased] = upper[aliased] = 0
    problem = replace(problem, lower=lower, upper=upper)
    ruled_out, moved = _separation(problem)
    offset[ruled_out] = -np.inf

    def named(rows):
        return {problem.names[j - 1] for j in rows if j}

    separating = None if moved is None else named(moved)
    return Diagnosis(named(aliased), ruled_out.any(), separating, replace(problem, offset=offset))


def _is_zero(values, zero, nonzero, what):
    if np.any((values > zero) & (values < nonzero)):
        raise Undecided(what)
    return values <= zero


def _columns(problem, features):
    """Dense, and centred on their medians if there is an intercept, which comes first."""
    columns = problem.A[:, features]
    columns = columns.toarray() if sparse.issparse(columns) else columns
    if problem.has_intercept:
        columns[:, 1:] -= np.quantile(columns[:, 1:], 0.5, axis=0, method="lower")
    return columns


def _aliased(problem):
    features = np.flatnonzero(problem.unrestricted)
    columns = _columns(problem, features).T
    basis, rank, aliased = np.empty(columns.shape), 0, []
    for feature, column in zip(features, columns, strict=True):
        residual = column / (linalg.norm(column) or 1)
        for _ in range(2):
            residual = residual - (basis[:rank] @ residual) @ basis[:rank]
        size = linalg.norm(residual)
        if _is_zero(size, 1e-11, 2e-6, "a column is nearly aliased"):
            aliased.append(feature)
        else:
            basis[rank], rank = residual / size, rank + 1
    return aliased


def _separation(problem):
    """The (row, class) pairs whose probability can go to zero, and the features that then move.

    The directions along which the objective never rises form a cone {d: Md >= 0}. The rows of M
    that are zero throughout the cone define its span.
    """
    ruled_out = np.zeros(problem.counts.shape, bool)
    n_classes = ruled_out.shape[1]
    can_rise, can_fall = (np.isinf(side).any(axis=1) for side in (problem.upper, problem.lower))
    features = np.flatnonzero(problem.unpenalised & (can_rise | can_fall))
    if not len(features):
        return ruled_out, []
    Z, to_features = _whiten(_columns(problem, features))
    reference = n_classes - 1 if problem.reference is None else problem.reference
    classes = np.delete(np.eye(n_classes), reference, axis=1)

    # The score of a class that a row has must not fall behind that of any other.
    rows, own, other = np.nonzero((problem.counts > 0)[:, :, None] & ~np.eye(n_classes, dtype=bool))
    contrasts, Z = classes[own] - classes[other], sparse.csr_array(Z)[rows]
    margins = sparse.hstack([sparse.diags_array(signs) @ Z for signs in contrasts.T])
    # Without a reference, a shift of all the classes meets any bound on one side.
    signs = (1.0 * can_rise - can_fall)[features] * (problem.reference is not None)
    walls = sparse.csr_array((signs[:, None] * to_features)[signs != 0])
    cone = sparse.vstack([margins, sparse.kron(sparse.eye_array(n_classes - 1), walls)], "csr")

    is_strict = _strict_rows(cone)
    separated = is_strict[: len(rows)]
    ruled_out[rows[separated], other[separated]] = True
    if not separated.any():
        return ruled_out, []
    try:
        if _null_space(margins).size:  # Bounded columns are aliased, so may move to no effect.
            return ruled_out, None
        span = _null_space(cone[np.flatnonzero(~is_strict)])
        moves = to_features @ span.reshape(n_classes - 1, len(features), -1)
        is_still = _is_zero(np.sqrt((moves**2).sum(axis=(0, 2))), 1e-10, 1e-6, "a move is tiny")
    except Undecided:
        return ruled_out, None
    return ruled_out, features[~is_still]


def _unit_rows(matrix):
    sizes = linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(sizes > 0, sizes, 1)


def _whiten(columns):
    """(Z, T), where Z is `columns @ T` up to a positive factor in each row of either.

    Only the dense columns are mixed, so that levels stay sparse.
    """
    sizes = [np.median(abs(column[column != 0])) if column.any() else 1 for column in columns.T]
    Z, transform = _unit_rows(columns / sizes), np.eye(len(sizes))
    dense = np.flatnonzero((Z != 0).mean(axis=0) > 0.4)
    if len(dense):
        factor = np.linalg.qr(np.r_[Z[:, dense] / len(Z) ** 0.5, 1e-5 * np.eye(len(dense))], "r")
        transform[np.ix_(dense, dense)] = linalg.inv(factor)
        Z[:, dense] = Z[:, dense] @ transform[np.ix_(dense, dense)]
    return _unit_rows(Z), _unit_rows(transform)


def _strict_rows(cone):
    """The rows that some d with `cone @ d >= 0` makes positive."""
    is_strict = np.zeros(cone.shape[0], bool)
    while not is_strict.all():
        # Rows already found can be left out: enough of the earlier direction keeps them positive.
        rows = np.flatnonzero(~is_strict)
        values = cone[rows] @ _widest_direction(cone[rows])
        if values.min() < -1e-9:
            raise Undecided("the classes barely overlap")
        if _is_zero(values.max(), 1e-9, 1e-5, "the classes are barely separated"):
            break
        is_strict[rows[values >= 1e-5]] = True
    return is_strict


def _widest_direction(cone):
    """Maximises the sum of `cone @ d >= 0` over |d| <= 1, by way of the smaller dual problem."""
    n, size = cone.shape
    identity = sparse.eye_array(size)
    result = linprog(
        np.r_[np.zeros(n), np.ones(2 * size)],
        A_eq=sparse.hstack([-cone.T, identity, -identity]),
        b_eq=cone.sum(axis=0),
        options={"presolve": False, "time_limit": 20, "dual_feasibility_tolerance": 1e-10},
    )
    if result.status:
        raise Undecided(result.message)
    return result.eqlin.marginals


def _null_space(matrix):
    size = matrix.shape[1]
    factor = np.linalg.qr(np.r_[matrix.toarray(), np.zeros((size, size))], "r")
    _, values, vectors = linalg.svd(factor)
    return vectors[_is_zero(values, 1e-11, 1e-6, "the rank is unclear")].T
