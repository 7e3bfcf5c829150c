"""What both estimators share: reading the data, setting attributes, and predicting."""

from __future__ import annotations

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin

from .._api.fit import default_tolerance
from .._api.options import Dialect, Options, require_count
from .._api.problem import Problem, read_problem
from .._data.inputs import empty_message, pair_rows
from .._data.messages import require_choice, warn
from .._data.schema import ColumnCountError, Schema
from .._data.targets import Counts
from .._data.values import is_sparse
from .._kernels.predict import Output, predict_few
from .._objective.batch import Batch
from .._results.model import Model
from .._results.prediction import UNSEEN, apply_coefficients
from ..exceptions import ConvergenceWarning

SOLVERS = ("auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")


class EstimatorConvergenceWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """Filters for either library's warning catch it."""


def require_number(name: str, value: Any, low: float, high: float, positive: bool = False) -> None:
    is_number = type(value) is float or isinstance(value, Real)
    if not (is_number and low <= value <= high and (value > 0 or not positive)):
        opening = "(" if positive else "["
        raise ValueError(f"{name} must be a number in {opening}{low}, {high}], not {value!r}.")


class LinearClassifier(ClassifierMixin, BaseEstimator):
    coef_: Any
    intercept_: Any
    classes_: np.ndarray
    model_: Model

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Problem, Options]:
        """The data, and the options without a penalty."""
        require_choice("solver", self.solver, SOLVERS)
        require_choice("fit_intercept", self.fit_intercept, (True, False))
        require_choice("unseen", self.unseen, UNSEEN)
        require_count("max_iter", self.max_iter, least=0)
        if self.tol is not None:
            require_number("tol", self.tol, 0, np.inf)
        if not isinstance(self.n_jobs, int | np.integer | None):
            raise ValueError(f"n_jobs must be a whole number or None, not {self.n_jobs!r}.")
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        if len(getattr(y, "shape", ())) == 2 and y.shape[1] == 1:
            warn(
                "A column-vector y was passed when a 1d array was expected.",
                exceptions.DataConversionWarning,
            )
        options = Options(
            intercept=self.fit_intercept,
            threads=int(self.n_jobs) if self.n_jobs and self.n_jobs > 0 else None,
            progress=bool(self.verbose),
            covariance=self.covariance,
            class_weight=self.class_weight,
        )
        advice = "Add a penalty (C=1" + ', penalty="l2"' * (self.penalty is None) + ")"
        advice = advice if hasattr(self, "C") else "Leave infinity out of Cs"
        options.max_iter = self.max_iter
        options.dialect = Dialect(advice, False, EstimatorConvergenceWarning, is_lenient=True)
        problem = read_problem(X, y, sample_weight, None, options)
        if not problem.schema.n_columns:
            raise ValueError(empty_message(problem.data.shape.rows, 0))
        if isinstance(y, Counts) or _batch(problem).labels is None:
            raise ValueError(
                "Unknown label type: continuous. The estimator takes class labels; "
                "fastlogit.fit also takes proportions and counts."
            )
        if self.tol is not None and self.tol < default_tolerance(problem):
            options.tol = self.tol
        return problem, options

    @staticmethod
    def _symmetric(model: Model) -> tuple[np.ndarray, np.ndarray]:
        """(coef, intercept) in softmax form. Without a penalty the last class is a reference."""
        coef, intercept = model.coef, model.intercept
        if len(coef) > 1 and model._inference.method == "likelihood":
            return coef - coef.mean(axis=0), intercept - intercept.mean()
        return coef.copy(), intercept.copy()

    def _adopt(self, model: Model) -> Self:
        self.model_, self.classes_ = model, model.classes
        self.coef_, self.intercept_ = self._symmetric(model)
        self.n_features_in_ = model._schema.n_columns
        if model._schema.names is not None:
            self.feature_names_in_ = np.array(model._schema.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def _apply(self, X: Any, output: Output) -> np.ndarray:
        if not hasattr(self, "coef_"):
            raise exceptions.NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        coef = np.atleast_2d(self.coef_.toarray() if is_sparse(self.coef_) else self.coef_)
        model = getattr(self, "model_", None)
        fits = model is not None and model.coef.shape[1] == coef.shape[1]
        schema = model._schema if model is not None and fits else Schema(coef.shape[1])
        if not schema.levels and (few := predict_few(X, coef, self.intercept_, output)) is not None:
            return few
        try:
            return apply_coefficients(
                schema,
                coef,
                self.intercept_,
                X,
                output,
                None,
                self.unseen,
                model and model._threads,
                None,
                True,
            )
        except ColumnCountError as error:
            raise ValueError(
                f"X has {error.count} features, but {type(self).__name__} is expecting "
                f"{schema.n_columns} features as input."
            ) from None

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores: (n,) log-odds of the second class, or (n, K)."""
        scores = self._apply(X, Output.SCORES)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        indices = self._apply(X, Output.CLASSES)
        return np.asarray(self.classes_).take(indices)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n, K) probabilities, in the order of `classes_`."""
        return self._apply(X, Output.PROBABILITIES)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The (n, K) log-probabilities, which stay finite where probabilities underflow."""
        return self._apply(X, Output.LOG_PROBABILITIES)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose label is predicted."""
        per_row, _ = pair_rows(X, {"y": y, "sample_weight": sample_weight}, lenient=True)
        return super().score(X, **per_row)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        from scipy.sparse import csr_matrix
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(self)
        self.coef_ = csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array."""
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(self)
        self.coef_ = self.coef_.toarray() if is_sparse(self.coef_) else self.coef_
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _batch(problem: Problem) -> Batch:
    assert isinstance(problem.data, Batch)
    return problem.data
