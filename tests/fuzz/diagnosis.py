"""Decides aliasing by Gram-Schmidt, and separation by linear programming."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linprog

from .problem import Problem

LONGEST_ROW = 1000  # In usual rows. The manual says that longer ones are shortened for the rank.
NEARLY_ALIASED = "a column is nearly aliased"
MAGNIFIED = 1e3  # HiGHS drops entries under 1e-9, which a row with an extreme value has.


class Undecided(Exception):
    """The answer is too close to call in floating point."""


class Freedom(NamedTuple):
    """The directions that the limit problem leaves undetermined."""

    features: np.ndarray  # The rows of theta that they may move,
    classes: np.ndarray  # and its columns.
    to_features: np.ndarray  # From whitened coefficients to those of the `centred` columns.
    span: np.ndarray  # (classes, features, directions): an orthonormal basis, in whitened ones.

    def shares(self, terms):
        """How far each of the (terms, classes, features) reaches into the span, from 0 to 1."""
        whitened = _unit_rows((terms @ self.to_features).reshape(len(terms), -1))
        return linalg.norm(whitened @ self.span.reshape(whitened.shape[1], -1), axis=1)


class Diagnosis(NamedTuple):
    aliased: set[str]
    is_separated: bool
    separating: set[str] | None  # None where that cannot be told.
    limit: Problem  # With the aliased features held, and the separated margins at infinity.
    freedom: Freedom | None  # Where it is separated, and `separating` is known.


def diagnose(problem):
    problem = replace(problem, held=aliased_rows(problem))
    aliased = problem.named(problem.held)
    is_infinite, freedom = _separation(problem)
    if not is_infinite.any():
        return Diagnosis(aliased, False, set(), problem, None)
    limit = replace(problem, offset=problem.loss.at_limit(problem.offset, is_infinite))
    try:
        separating = None if freedom is None else problem.named(_moved(freedom))
    except Undecided:
        separating, freedom = None, None
    return Diagnosis(aliased, True, separating, limit, freedom)


def _moved(freedom):
    moves = _unit_rows(freedom.to_features) @ freedom.span
    is_still = _is_zero(np.sqrt((moves**2).sum(axis=(0, 2))), 1e-10, 1e-6, "a move is tiny")
    return freedom.features[~is_still]


def _is_zero(values, zero, nonzero, what):
    if np.any((values > zero) & (values < nonzero)):
        raise Undecided(what)
    return values <= zero


def centred(problem, features):
    """(columns, centres): dense, and less their medians if there is an intercept, which is first.

    The intercept's column holds the sign that each row of the data has in the scores.
    """
    columns = problem.A[:, features]
    columns = columns.toarray() if sparse.issparse(columns) else columns
    centres = np.zeros(len(features))
    if problem.has_intercept:
        signs, is_feature = columns[:, [0]], features >= problem.n_leading
        values = (signs * columns[:, is_feature])[signs[:, 0] != 0]
        centres[is_feature] = np.quantile(values, 0.5, axis=0, method="lower")
        columns -= signs * centres
    return columns, centres


def usual_sizes(columns):
    return np.array([np.median(abs(own[own != 0])) if own.any() else 1 for own in columns.T])


def aliased_rows(problem):
    """The rows of theta whose columns are combinations of earlier ones."""
    features = np.flatnonzero(problem.unrestricted)
    columns = centred(problem, features)[0]
    lengths = abs(columns / usual_sizes(columns)).max(axis=1, initial=0)
    columns = columns.T / np.maximum(lengths / LONGEST_ROW, 1)
    basis, rank, aliased = np.empty(columns.shape), 0, []
    for feature, column in zip(features, columns, strict=True):
        residual = column / (linalg.norm(column) or 1)
        for _ in range(2):
            residual = residual - (basis[:rank] @ residual) @ basis[:rank]
        size = linalg.norm(residual)
        if _is_zero(size, 1e-11, 2e-6, NEARLY_ALIASED):
            aliased.append(int(feature))
        else:
            basis[rank], rank = residual / size, rank + 1
    return tuple(aliased)


def free_classes(problem):
    """The columns of theta, but for the reference, or else for the last of a softmax."""
    n_scores = problem.lower.shape[1]
    if n_scores == 1:
        return np.arange(1)
    return np.delete(np.arange(n_scores), -1 if problem.reference is None else problem.reference)


def _separation(problem):
    """Which of the loss's margins can go to infinity, and the `Freedom` that then is left.

    The directions along which the objective never rises form a cone {d: Md >= 0}. The rows of M
    that are zero throughout the cone define its span.
    """
    can_rise, can_fall = (np.isinf(side).any(axis=1) for side in (problem.upper, problem.lower))
    can_diverge = problem.unpenalised & (can_rise | can_fall)
    can_diverge[list(problem.held)] = False
    features, classes = np.flatnonzero(can_diverge), free_classes(problem)
    if not len(features):
        return np.zeros(0, bool), None
    Z, to_features = _whiten(centred(problem, features)[0])
    blocks, Z = problem.loss.margins(), sparse.csr_array(Z)
    margins = sparse.hstack([blocks[k] @ Z for k in classes], "csr")
    # Without a reference, a shift of all the classes meets any bound on one side.
    signs = (1.0 * can_rise - can_fall)[features] * (problem.reference is not None)
    walls = sparse.csr_array((signs[:, None] * _unit_rows(to_features))[signs != 0])
    cone = sparse.vstack([margins, sparse.kron(sparse.eye_array(len(classes)), walls)], "csr")

    is_strict = _strict_rows(cone)
    is_infinite = is_strict[: margins.shape[0]]
    if not is_infinite.any():
        return is_infinite, None
    try:
        if _null_space(margins).size:  # Bounded columns are aliased, so may move to no effect.
            return is_infinite, None
        span = _null_space(cone[np.flatnonzero(~is_strict)])
    except Undecided:
        return is_infinite, None
    span = span.reshape(len(classes), len(features), -1)
    return is_infinite, Freedom(features, classes, to_features, span)


def _unit_rows(matrix):
    sizes = linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(sizes > 0, sizes, 1)


def _whiten(columns):
    """(Z, T), where Z is `columns @ T` up to a positive factor in each row.

    Only the dense columns are mixed, so that levels stay sparse.
    """
    sizes = usual_sizes(columns)
    Z, transform = _unit_rows(columns / sizes), np.eye(len(sizes))
    dense = np.flatnonzero((Z != 0).mean(axis=0) > 0.4)
    if len(dense):
        factor = np.linalg.qr(np.r_[Z[:, dense] / len(Z) ** 0.5, 1e-5 * np.eye(len(dense))], "r")
        transform[np.ix_(dense, dense)] = linalg.inv(factor)
        Z[:, dense] = Z[:, dense] @ transform[np.ix_(dense, dense)]
    return _unit_rows(Z), transform / sizes[:, None]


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
    cone = MAGNIFIED * cone
    n, size = cone.shape
    identity = sparse.eye_array(size)
    result = linprog(
        np.r_[np.zeros(n), np.ones(2 * size)],
        A_eq=sparse.hstack([-cone.T, identity, -identity]),
        b_eq=cone.sum(axis=0),
        options={"presolve": False, "time_limit": 20, "dual_feasibility_tolerance": 1e-7},
    )
    if result.status:
        raise Undecided(result.message)
    return result.eqlin.marginals


def _null_space(matrix):
    size = matrix.shape[1]
    factor = np.linalg.qr(np.r_[matrix.toarray(), np.zeros((size, size))], "r")
    _, values, vectors = linalg.svd(factor)
    return vectors[_is_zero(values, 1e-11, 1e-6, "the rank is unclear")].T
