"""A scan's covariates, and each outcome's model of them alone."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._core.penalty import Penalty
from .._data.design import Design
from .._diagnosis.aliasing import aliased_features
from .._diagnosis.pairs import without_separated
from .._objective.batch import Batch
from .._objective.conditioning import WEAK, plain_basis, sound_basis
from .._objective.objective import Objective
from .._objective.ranges import RangeFits
from .._solvers.control import Control, Solution
from .._solvers.driver import make_solver
from .._solvers.planner import use_newton
from .fitting import fit_quietly
from .options import Options
from .posing import read_problem
from .problem import Problem

ROUGH = 1e-3  # The tolerance of a null model that is only a start.
QUICK_ITERATIONS = 30  # A null model that needs more of Newton's gets a diagnosis.


class Response(NamedTuple):
    """One outcome, in all the rows. Those that lack it have no weight."""

    labels: np.ndarray  # int32
    weights: np.ndarray
    offset: np.ndarray | None

    def take(self, rows: np.ndarray) -> Response:
        offset = None if self.offset is None else self.offset[rows]
        return Response(self.labels[rows], self.weights[rows], offset)

    def class_weights(self) -> np.ndarray:
        cases = self.weights * self.labels
        return np.array([(self.weights - cases).sum(), cases.sum()])

    def pose(self, X: np.ndarray, options: Options) -> Problem:
        return read_problem(X, self.labels, self.weights, self.offset, options)


class Standardised(NamedTuple):
    """Columns that span the covariates on some rows, with all their digits and within [-1, 1]."""

    columns: np.ndarray  # (columns, rows)
    aliased: tuple[int, ...]  # The covariates that `fit` would leave out on those rows.


@dataclass(frozen=True)
class NullModel:
    """What the accelerator needs to add candidates to one outcome's model."""

    covariates: Standardised
    theta: np.ndarray | None  # With the intercept first. None if the accelerator cannot serve.
    is_left: np.ndarray | None = None  # Under separation, the rows not predicted perfectly.


def standardise(covariates: np.ndarray, is_used: np.ndarray, threads: int | None) -> Standardised:
    """From (p, n) covariates as they were given."""
    columns = _within_one(covariates, is_used)
    if _are_sound(columns, is_used, threads):
        return Standardised(columns, ())

    everything = np.arange(1 + len(columns))
    given = _flat(covariates, is_used, threads)
    transform, _ = given.design.choose_transform(True, given.weights)
    given = given.changed(design=given.design.transformed(transform))
    aliased, _ = aliased_features(given, Penalty(np.zeros((len(everything), 1))))
    basis = sound_basis(given, np.setdiff1d(everything, aliased))
    assert isinstance(basis.data, Batch)
    columns = basis.data.design.dense_columns().T[basis.features[1:]]
    return Standardised(_within_one(columns, is_used), tuple((aliased - 1).tolist()))


def narrow(
    covariates: np.ndarray, shared: Standardised, is_used: np.ndarray, threads: int | None
) -> Standardised:
    """For fewer rows. Most outcomes can go on sharing one copy."""
    if _are_sound(shared.columns, is_used, threads):
        return shared
    return standardise(covariates, is_used, threads)


def _are_sound(columns: np.ndarray, is_used: np.ndarray, threads: int | None) -> bool:
    basis, _ = plain_basis(_flat(columns, is_used, threads), np.arange(1 + len(columns)))
    return basis.least_pivot >= WEAK


def _within_one(columns: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Centred and scaled on the rows that are used, and zero in the others."""
    columns = np.subtract(columns, columns[:, [is_used.argmax()]], order="C")  # A constant is 0.
    columns *= is_used
    columns -= columns.sum(axis=1, keepdims=True) / is_used.sum()
    columns *= is_used
    columns /= np.maximum(abs(columns).max(axis=1, keepdims=True), sys.float_info.min)
    return columns


def _flat(columns: np.ndarray, is_used: np.ndarray, threads: int | None) -> Batch:
    n = len(is_used)
    return Batch(
        design=Design(n, (columns.T,)),
        class_weights=np.ones(2),
        labels=np.zeros(n, np.int32),
        weights=is_used.astype(float),
        threads=threads,
    )


def fit_quickly(covariates: Standardised, response: Response, is_rough: bool) -> np.ndarray | None:
    """The null model in compiled code, or None if it needs a diagnosis. A rough one is a start."""
    n, size = len(response.labels), 1 + len(covariates.columns)
    design = Design(n, (covariates.columns.T,))
    offset = None if response.offset is None else response.offset[:, None]
    batch = Batch(
        design=design,
        class_weights=response.class_weights(),
        labels=response.labels,
        weights=response.weights,
        offset=offset,
        is_moderate=True,
        threads=1,
    )
    objective = Objective(batch, Penalty(np.zeros((size, 1))))
    solver = make_solver(objective, Control(0, QUICK_ITERATIONS, rough=is_rough))
    use_newton(objective, solver)
    objective.use_float32 = is_rough
    fits = RangeFits(solver, tol=ROUGH) if is_rough else RangeFits(solver, polish_rows=n)
    all_rows = np.array([[0, n, 0, 0, 0]])
    thetas, figures, _ = fits.fit(design, response.labels, None, response.weights, offset, all_rows)
    return thetas[0, :, 0] if np.isfinite(figures[0, 0]) else None


def fit_null(
    given: np.ndarray, covariates: Standardised, response: Response, threads: int | None
) -> NullModel:
    """By the likelihood. Under separation it is the model of the rows that are left."""
    null = NullModel(covariates, fit_quickly(covariates, response, is_rough=False))
    if null.theta is not None:
        return null
    options = Options(threads=threads)
    problem = response.pose(given.T, options)
    solution = fit_quietly(problem, options).solution
    if solution.separation is None:
        return null
    weights = weights_in_the_limit(problem, solution)
    response = response._replace(weights=weights)
    null = replace(null, is_left=weights > 0)
    if not response.class_weights().all():
        return null
    # In the rows that are left, the separating covariates are aliased.
    rest = standardise(given, weights > 0, threads)._replace(aliased=covariates.aliased)
    return replace(null, covariates=rest, theta=fit_quickly(rest, response, is_rough=False))


def weights_in_the_limit(problem: Problem, solution: Solution) -> np.ndarray:
    """Zero for the rows that the solution predicts perfectly."""
    batch = problem.data
    assert isinstance(batch, Batch)
    if solution.separation is not None:
        for direction in solution.separation.stages or [solution.separation.direction]:
            batch = without_separated(batch, direction)
    return np.ones(batch.shape.rows) if batch.weights is None else batch.weights
