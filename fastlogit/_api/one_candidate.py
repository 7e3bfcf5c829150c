"""One model of a scan through `fit`'s pipeline, for a candidate that the accelerators decline."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._data.design import Design
from .._firth.solving import FirthProfile
from .._inference.information import Information, submatrix
from .._objective.batch import Batch
from .._objective.candidates import CandidateStatus, Test
from .._objective.evaluation import EXACT_HESSIAN
from .._solvers.control import Control
from .covariates import Response, standardise, weights_in_the_limit
from .fitting import Fitted, fit_quietly
from .options import MAX_ITER, Options
from .problem import Problem

TIGHT = 1e-12  # A statistic is the difference of two objectives, so it needs their last digits.
SETTLED = ("converged", "separated")


class Finding(NamedTuple):
    """A row of `FIGURES`."""

    status: CandidateStatus
    coef: float = math.nan
    std_error: float = math.nan
    statistic: float = math.nan
    gap: float = math.nan
    n: int = 0
    has_firth: bool = False


def _from_median(values: np.ndarray) -> np.ndarray:
    """Aliasing is judged beside a column's size, which must not depend on the allele counted."""
    finite = values[np.isfinite(values)]
    return values - np.quantile(finite, 0.5, method="lower") if len(finite) else values


class OneCandidate:
    """`covariates` is (p, n) as it was given, and `values` has NaN where it is missing."""

    def __init__(self, covariates: np.ndarray, response: Response, values: np.ndarray) -> None:
        rows = np.flatnonzero(~np.isnan(values) & (response.weights > 0))
        self.response = response.take(rows)
        self.X = np.vstack([covariates[:, rows], _from_median(values[rows])]).T

    def fit(self, test: Test, has_firth: bool) -> tuple[Finding, bool]:
        """Also returns whether the model is separated, by its candidate or by the covariates."""
        values = self.X[:, -1]
        is_separated = False
        if not self.response.class_weights().all():
            found = Finding(CandidateStatus.ONE_CLASS)
        elif not np.isfinite(values).all():
            found = Finding(CandidateStatus.INVALID)
        elif values.min() == values.max():
            found = Finding(CandidateStatus.CONSTANT)
        else:
            problem, fitted = self._fit(self.X, has_firth)
            found = self._describe(problem, fitted, test, has_firth)
            is_separated = fitted.model.status == "separated"
        return found._replace(n=len(values)), is_separated

    def _fit(self, X: np.ndarray, has_firth: bool = False) -> tuple[Problem, Fitted]:
        options = Options(covariance="classical", firth=has_firth, tol=TIGHT, threads=1)
        problem = self.response.pose(X, options)
        return problem, fit_quietly(problem, options)

    def _describe(self, problem: Problem, fitted: Fitted, test: Test, has_firth: bool) -> Finding:
        model, candidate = fitted.model, self.X.shape[1]
        if candidate in fitted.solution.aliased:
            return Finding(CandidateStatus.ALIASED)
        if model.status not in SETTLED:
            return Finding(CandidateStatus.UNCONVERGED, has_firth=has_firth)
        summary = model.summary()
        coef, std_error = summary.coef[0, -1], summary.std_error[0, -1]
        if test == Test.WALD:
            statistic = (coef / std_error) ** 2
        elif test == Test.SCORE:
            statistic = self._score_statistic()
        elif has_firth:
            statistic = self._penalised_ratio(problem, fitted)
        else:
            statistic = self._likelihood_ratio(model.objective)
        return Finding(
            status=CandidateStatus.FITTED if math.isfinite(coef) else CandidateStatus.SEPARATED,
            coef=coef,
            std_error=std_error,
            statistic=statistic,
            gap=model.gap,
            has_firth=has_firth,
        )

    def _likelihood_ratio(self, larger: float) -> float:
        smaller = self._fit(self.X[:, :-1])[1].model
        return max(2 * (smaller.objective - larger), 0) if smaller.status in SETTLED else math.nan

    def _penalised_ratio(self, problem: Problem, fitted: Fitted) -> float:
        theta = fitted.solution.theta
        is_free = np.ones(len(theta), bool)
        is_free[list(fitted.solution.aliased)] = False
        profile = FirthProfile(problem.data, is_free, feature=len(theta) - 1)
        smaller = profile.minimise(0.0, theta, Control(TIGHT, MAX_ITER))
        if smaller.status != "converged":
            return math.nan
        return max(2 * (smaller.value - profile.value(theta)), 0)

    def _score_statistic(self) -> float:
        """gᵀ H⁻¹ g at the smaller model, in the rows that it does not predict perfectly."""
        problem, (model, solution) = self._fit(self.X[:, :-1])
        weights = weights_in_the_limit(problem, solution)
        if model.status not in SETTLED or not weights.any():
            return math.nan
        columns, aliased = standardise(self.X.T, weights > 0, threads=1)
        if self.X.shape[1] - 1 in aliased:
            return math.nan
        smaller = problem.data
        assert isinstance(smaller, Batch)
        theta = solution.theta if solution.separation is None else solution.separation.optimum
        if theta is None:
            return math.nan
        scores = smaller.design.apply(theta, offset=smaller.offset, threads=1)[0]
        design = Design(len(weights), (columns.T,))
        larger = smaller.changed(design=design, weights=weights, offset=scores)
        sums = larger.evaluate(np.zeros((1 + len(columns), 1)), None, EXACT_HESSIAN, False)
        information = Information(submatrix(sums.hessian, np.ones(sums.gradient.T.shape, bool)))
        return float((information.solve(sums.gradient.T) * sums.gradient.T).sum())
