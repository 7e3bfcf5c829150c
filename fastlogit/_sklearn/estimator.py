"""`LogisticRegression`."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from .._api.fit import fit_problem
from .._api.options import MAX_ITER
from .._api.problem import Problem
from .._data.messages import require_choice, warn
from .._data.values import is_sparse
from .base import LinearClassifier, require_number


class LogisticRegression(LinearClassifier):
    """A drop-in for scikit-learn's estimator that always reaches the optimum, or warns.

    Parameters
    ----------
    penalty : "l1", "l2", "elasticnet" or None. If given, it overrides `l1_ratio`.
    C : the inverse of the penalty's strength; infinity for none
    l1_ratio : the share of the penalty that is L1
    tol : the objective's relative distance from the optimum. It can only tighten the default.
    fit_intercept : whether to fit an intercept, which is never penalised
    class_weight : {label: weight}, "balanced" or None
    solver : any of scikit-learn's names. All mean "auto".
    max_iter : the most iterations
    verbose : whether to show a progress bar
    warm_start : whether to start from `coef_`. It changes only the time taken.
    n_jobs : the number of threads. None and -1 mean all.
    unseen : "warn", "zero" or "error", for a level that the fit did not see
        The first two score it as zero.
    covariance : "classical" or "robust", for the errors in `model_.summary()`
    dual, intercept_scaling, random_state : accepted, and without effect on the optimum

    Attributes
    ----------
    coef_, intercept_, classes_, n_features_in_, feature_names_in_, n_iter_ : as in scikit-learn
    model_ : the `fastlogit.Model`
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float | None = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = MAX_ITER,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        unseen: str = "warn",
        covariance: str | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.unseen = unseen
        self.covariance = covariance

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, a sparse matrix or a table, and labels of any type."""
        strength, ratio = self._penalty()
        problem, options = self._read(X, y, sample_weight)
        options.l1, options.l2 = strength * ratio, strength * (1 - ratio)
        options.start = self._start(problem) if self.warm_start else None
        self._adopt(fit_problem(problem, options))
        self.n_iter_ = np.array([self.model_.n_iter], np.int32)
        return self

    def _penalty(self) -> tuple[float, float]:
        """(1 / C, l1_ratio)"""
        require_number("C", self.C, 0, math.inf, positive=True)
        require_choice("penalty", self.penalty, ("deprecated", "l1", "l2", "elasticnet", None))
        if self.l1_ratio is not None:
            require_number("l1_ratio", self.l1_ratio, 0, 1)
        elif self.penalty == "elasticnet":
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        given = float(self.l1_ratio or 0)
        if self.penalty is None:
            if self.C not in (1, math.inf):
                warn("Setting penalty=None will ignore the C and l1_ratio parameters.", UserWarning)
            return 0.0, 0.0
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, given)
        if given not in (0, ratio):
            warn(f"penalty={self.penalty!r} overrides l1_ratio={given}.", UserWarning)
        return 1 / float(self.C), ratio

    def _start(self, problem: Problem) -> tuple[Any, Any] | None:
        """The last fit, if it has this one's shape."""
        if not hasattr(self, "coef_") or problem.schema.levels:
            return None
        coef = self.coef_.toarray() if is_sparse(self.coef_) else self.coef_
        shape = problem.data.shape
        return (
            (coef, self.intercept_) if np.shape(coef) == (shape.n_scores, shape.columns) else None
        )
