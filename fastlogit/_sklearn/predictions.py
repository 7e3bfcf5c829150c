"""An estimator's predictions. They come from `coef_` and `intercept_`, which clients may assign."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from sklearn import exceptions

from .._data.inputs import pair_rows
from .._data.schema import ColumnCountError, Schema
from .._data.values import is_lazy, is_sparse
from .._kernels import special
from .._kernels.predict import Output, predict_few
from .._results.model import Model
from .._results.prediction import (
    CLASSES,
    LOG_PROBABILITIES,
    PROBABILITIES,
    SCORES,
    apply_coefficients,
    link,
    present,
)
from .parameters import threads_of


class Predictions:
    coef_: Any
    intercept_: Any
    classes_: np.ndarray
    model_: Any
    multi_class: str
    n_jobs: Any
    unseen: Any

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores: (n,) log-odds of the second class, or (n, K)."""
        return self._apply(X, SCORES)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        return self._apply(X, CLASSES)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The (n, K) probabilities, in the order of `classes_`."""
        return self._apply(X, PROBABILITIES)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The (n, K) log-probabilities, which stay finite where probabilities underflow."""
        return self._apply(X, LOG_PROBABILITIES)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The accuracy, or for `LogisticRegressionCV` the score by `scoring`."""
        per_row, _ = pair_rows(X, {"y": y, "sample_weight": sample_weight}, lenient=True)
        return super().score(X, **per_row, **params)  # type: ignore[misc]

    def to_onnx(self, **options: Any) -> Any:
        """As `fastlogit.Model.to_onnx`."""
        return self._exportable().to_onnx(**self._export_options() | options)

    def to_sql(self, *args: Any, **options: Any) -> str:
        """As `fastlogit.Model.to_sql`."""
        return self._exportable().to_sql(*args, **self._export_options() | options)

    def _export_options(self) -> dict[str, Any]:
        return {"unseen": "error" if self.unseen == "error" else "zero"}

    def _exportable(self) -> Model:
        self._coefficients()
        if not isinstance(self.model_, Model):
            raise ValueError(
                'With multi_class="ovr" there is a model for each class. Export each of `model_`, '
                "or for ONNX use skl2onnx."
            )
        return self.model_

    def _coefficients(self) -> tuple[np.ndarray, Schema]:
        if (coef := getattr(self, "coef_", None)) is None:
            raise exceptions.NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        if type(coef) is not np.ndarray or coef.ndim != 2:
            coef = np.atleast_2d(coef.toarray() if is_sparse(coef) else coef)
        model = getattr(self, "model_", None)
        fits = model is not None and model.coef.shape[-1] == coef.shape[1]
        return coef, model._schema if model is not None and fits else Schema(coef.shape[1])

    def _apply(self, X: Any, output: Output) -> np.ndarray:
        coef, schema = self._coefficients()
        is_ovr = self.multi_class == "ovr" and len(coef) > 1 and output not in (SCORES, CLASSES)
        own = SCORES if is_ovr else output
        result = None if schema.levels else predict_few(X, coef, self.intercept_, own)
        if result is None and is_lazy(X):
            from .._results.lazy import predict_lazily

            predict = partial(self._apply, output=output)
            return predict_lazily(predict, X, schema, self.classes_, output)
        if result is None:
            threads = threads_of(self.n_jobs)
            try:
                result = apply_coefficients(
                    schema,
                    coef=coef,
                    intercept=self.intercept_,
                    X=X,
                    output=own,
                    offset=None,
                    unseen=self.unseen,
                    threads=threads,
                    lenient=True,
                )
            except ColumnCountError as error:
                raise ValueError(
                    f"X has {error.count} features, but {type(self).__name__} is expecting "
                    f"{schema.n_columns} features as input."
                ) from None
        if is_ovr:  # Each class's own probability, over their sum.
            return link(special.log_sigmoid(result), output)
        return present(result, output, self.classes_)
