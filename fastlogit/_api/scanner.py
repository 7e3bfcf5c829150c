"""A scan's covariates and outcomes, which fit any block of candidates."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.penalty import Penalty
from .._core.solver import accuracy_promise
from .._data.candidates import Block
from .._data.design import Design
from .._diagnosis.aliasing import aliased_features
from .._diagnosis.pairs import without_separated
from .._kernels.machine import default_threads
from .._kernels.pool import map_reduce
from .._objective.batch import Batch
from .._objective.candidates import FIGURES, CandidateFits, Firth, Test, Verdict
from .._objective.objective import Objective
from .._objective.ranges import RangeFits
from .._solvers.control import Control
from .._solvers.driver import make_solver
from .._solvers.planner import use_newton
from .._solvers.strategy import solve
from .fitting import SMALL_ENTRIES, fit_quietly
from .options import MAX_ITER, Options
from .problem import read_problem

MISSING = -1  # In `Scanner.labels`.
ROUGH = 1e-3  # The tolerance of a null model that is only a start.
# See `CandidateFits`. As in `fit`, small models get more digits.
SMALL_ERROR, LARGE_ERROR = 1e-7, 2e-4
RUN_ITEMS = 1 << 21  # The cells of the candidates in one task,
LEAST_RUN, LONGEST_RUN = 64, 4096  # but enough columns to be worth the null model's pass.
VERDICT, COEF, STD_ERROR, STATISTIC, GAP, N, HAS_FIRTH = range(len(FIGURES))


@dataclass(frozen=True)
class Null:
    """One outcome's model without a candidate."""

    theta: np.ndarray | None  # Of the intercept and `columns`. None if there is only one class.
    firth: Firth
    columns: np.ndarray | None = None  # The covariates that its rows determine, if not all.
    is_left: np.ndarray | None = None  # The rows that those do not predict perfectly, if not all.
    is_separated: bool = False


@dataclass
class Scanner:
    covariates: np.ndarray  # (p, n), centred and within [-1, 1].
    labels: np.ndarray  # (outcomes, n) int8
    weights: np.ndarray  # (n,)
    offset: np.ndarray | None  # (outcomes, n)
    test: Test
    firth: Firth
    missing_value: float | None
    threads: int | None

    def __post_init__(self) -> None:
        outcomes = range(len(self.labels))
        self.nulls: list[Null] = map_reduce(lambda i: [self._fit_null(i)], outcomes, self.threads)

    def _rows(self, outcome: int) -> tuple[np.ndarray, np.ndarray, Any]:
        """(labels, weights, offset)"""
        labels = self.labels[outcome]
        offset = None if self.offset is None else np.ascontiguousarray(self.offset[outcome])
        return (labels > 0).astype(np.int32), self.weights * (labels != MISSING), offset

    def _fit_null(self, outcome: int) -> Null:
        labels, weights, offset = self._rows(outcome)
        totals, n = np.bincount(labels, weights, 2), len(labels)
        if not totals.all():
            return Null(None, self.firth)
        design, offset = (
            Design(n, (self.covariates.T,)),
            None if offset is None else offset[:, None],
        )
        batch = Batch(design, totals, labels, None, weights, offset, True, self.threads)
        penalty, is_rough = (
            Penalty(np.zeros((1 + len(self.covariates), 1))),
            self.firth == Firth.ALWAYS,
        )
        objective = Objective(batch, penalty)
        use_newton(objective, solver := make_solver(objective, Control(0, 30, rough=is_rough)))
        objective.use_float32 = is_rough
        fits = RangeFits(solver, ROUGH if is_rough else -1, 0 if is_rough else n)
        thetas, figures, _ = fits.fit(
            design, labels, None, weights, offset, np.array([[0, n, 0, 0, 0]])
        )
        if np.isfinite(figures[0, 0]) and not (is_rough and self._is_far_out(design, thetas[0])):
            return Null(thetas[0, :, 0], self.firth)
        return self._diagnose_null(batch, penalty)

    def _is_far_out(self, design: Design, theta: np.ndarray) -> bool:
        """A rough fit has no diagnosis, and follows a separation."""
        return bool(abs(theta[1:]).max(initial=0) > 10)

    def _diagnose_null(self, batch: Batch, penalty: Penalty) -> Null:
        solution = solve(Objective(batch, penalty), None, Control(1e-13, MAX_ITER, polish=True))
        is_free, theta, separation = (
            np.ones(len(solution.theta), bool),
            solution.theta,
            solution.separation,
        )
        is_free[list(solution.aliased)] = False
        if self.firth == Firth.ALWAYS or (self.firth == Firth.FALLBACK and separation):
            theta = np.zeros_like(theta) if separation else theta
            return Null(
                theta[is_free, 0], Firth.ALWAYS, np.flatnonzero(is_free[1:]), None, bool(separation)
            )
        if separation is None:
            return Null(theta[is_free, 0], self.firth, np.flatnonzero(is_free[1:]))
        for direction in separation.stages or [separation.direction]:
            batch = without_separated(batch, direction)
        assert batch.weights is not None
        # What is left is an ordinary problem, in which the separating covariates are aliased.
        totals = np.bincount(batch.labels, batch.weights, 2)
        if not totals.all():
            return Null(None, self.firth, is_separated=True)
        rest = self._diagnose_null(batch.changed(class_weights=totals), penalty)
        return replace(rest, is_left=batch.weights > 0, is_separated=True)

    def fit(
        self, block: Block, advance: Callable[[int], object] = lambda count: None
    ) -> np.ndarray:
        """(outcomes, candidates, `FIGURES`)"""
        outcomes, n = self.labels.shape
        findings = np.empty((outcomes, block.size, len(FIGURES)))
        threads = self.threads or default_threads()
        count = -(-block.size // min(max(RUN_ITEMS // n, LEAST_RUN), LONGEST_RUN))
        count = min(count + -count % -(-threads // outcomes), block.size)  # Evenly shared.
        runs = [slice(block.size * i // count, block.size * (i + 1) // count) for i in range(count)]

        def fit_run(index: int) -> int:
            outcome, run = index % outcomes, runs[index // outcomes]
            columns, missing = block.take(run, self.missing_value)
            found = findings[outcome, run] = self._fit_compiled(outcome, columns, missing)
            for j in np.flatnonzero(found[:, VERDICT] == Verdict.UNSETTLED).tolist():
                values = np.where(columns[:, j] == missing, np.nan, columns[:, j].astype(float))
                findings[outcome, run][j] = self._fit_alone(outcome, values)
            advance(len(found))
            return 0

        if runs:
            map_reduce(fit_run, range(outcomes * len(runs)), self.threads)
        return findings

    def _fit_compiled(self, outcome: int, columns: np.ndarray, missing: float) -> np.ndarray:
        (labels, weights, offset), null = self._rows(outcome), self.nulls[outcome]
        present = weights > 0
        if null.theta is None:
            found = np.full((columns.shape[1], len(FIGURES)), np.nan)
            found[:, VERDICT] = Verdict.SEPARATED if null.is_separated else Verdict.ONE_CLASS
            found[:, N], found[:, HAS_FIRTH] = _count(columns, present, missing), False
            return found
        covariates = self.covariates if null.columns is None else self.covariates[null.columns]
        weights = weights if null.is_left is None else weights * null.is_left
        tol = accuracy_promise(max(len(weights), weights.sum()))
        fits = CandidateFits(
            covariates, labels, weights, offset, null.theta, self.test, null.firth, tol,
            SMALL_ERROR if covariates.size <= SMALL_ENTRIES else LARGE_ERROR,
            self.threads or 0,
        )  # fmt: skip
        found = fits.fit(columns, missing)
        if null.is_left is not None:
            found[:, N] = _count(columns, present, missing)
        return found

    def _fit_alone(self, outcome: int, values: np.ndarray) -> np.ndarray:
        """A model that needs a diagnosis: of the covariates on its own rows, and then of itself."""
        rows = np.flatnonzero(~np.isnan(values) & (self._rows(outcome)[1] > 0))
        values, offset = values[rows], self.offset
        own = Scanner(
            np.ascontiguousarray(self.covariates[:, rows]), self.labels[outcome, rows][None],
            self.weights[rows], None if offset is None else offset[outcome, rows][None], self.test,
            self.firth, None, 1,
        )  # fmt: skip
        (found,) = own._fit_compiled(0, values[:, None], math.nan)
        return found if found[VERDICT] != Verdict.UNSETTLED else own._diagnose(values, found)

    def _diagnose(self, values: np.ndarray, found: np.ndarray) -> np.ndarray:
        (labels, weights, offset), (null,) = self._rows(0), self.nulls
        assert null.theta is not None
        weights = weights if null.is_left is None else weights * null.is_left
        X = (self.covariates if null.columns is None else self.covariates[null.columns]).T
        options = Options(covariance="classical", threads=1)
        problem = read_problem(np.column_stack([X, values]), labels, weights, offset, options)
        found[[COEF, STD_ERROR, GAP]] = np.nan
        if len(aliased_features(problem.data, problem.penalty(options))[0]):
            found[[VERDICT, STATISTIC]] = Verdict.ALIASED, np.nan
            return found
        found[VERDICT] = Verdict.UNCONVERGED
        if null.firth == Firth.ALWAYS or found[HAS_FIRTH]:
            return self._from_zero(values, found)
        model = fit_quietly(problem, options).model
        if model.status == "separated" and self.firth == Firth.FALLBACK:
            return self._from_zero(values, found)
        if model.status not in ("converged", "separated"):
            return found
        summary = model.summary()
        coef, error = summary.coef[0, -1], summary.std_error[0, -1]
        found[[COEF, STD_ERROR, GAP]] = coef, error, model.gap
        found[VERDICT] = Verdict.FITTED if math.isfinite(coef) else Verdict.SEPARATED
        if self.test == Test.WALD:
            found[STATISTIC] = (coef / error) ** 2
        elif self.test == Test.LIKELIHOOD_RATIO:
            smaller = fit_quietly(read_problem(X, labels, weights, offset, options), options).model
            found[STATISTIC] = max(2 * (smaller.objective - model.objective), 0)
        return found

    def _from_zero(self, values: np.ndarray, found: np.ndarray) -> np.ndarray:
        """By Firth's method, from where every probability is ½ and the information is greatest."""
        (null,), score = self.nulls, found[STATISTIC]
        assert null.theta is not None
        self.nulls = [replace(null, theta=np.zeros_like(null.theta), firth=Firth.ALWAYS)]
        (found,) = self._fit_compiled(0, values[:, None], math.nan)
        if found[VERDICT] == Verdict.UNSETTLED:
            found[[VERDICT, COEF, STD_ERROR, STATISTIC]] = Verdict.UNCONVERGED, *[np.nan] * 3
        found[STATISTIC] = score if self.test == Test.SCORE else found[STATISTIC]
        return found


def _count(columns: np.ndarray, present: np.ndarray, missing: float) -> np.ndarray:
    return ((columns == columns) & (columns != missing) & present[:, None]).sum(axis=0)
