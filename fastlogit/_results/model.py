"""A fitted model."""

from __future__ import annotations

from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.schema import Schema
from .._kernels.predict import Output
from .._solvers.control import Iteration
from .prediction import Unseen, apply_coefficients
from .record import Inference

if TYPE_CHECKING:
    from .summary import Summary


@dataclass(eq=False, repr=False)
class Model:
    """A logistic regression, as `fit` returns it. It holds no training data.

    Attributes
    ----------
    coef : (1, p) for two classes, where it gives the log-odds of the second, and (K, p) for more
    intercept : (1,) or (K,)
    classes : the labels, in the order of `predict_proba`'s columns
    status : "converged", or why not: "separated", "max_iter", "stalled" or "stopped"
    objective : the negative log-likelihood plus the penalty
    gap : a proven upper bound on `objective` minus the optimum
        It is NaN after Firth's method, and in a model saved before there was one.
    n_passes : how many times X was read
    history : the objective, its estimated gap and the passes so far, at each iteration
    aliased : the features that were dropped as combinations of earlier ones
    separating : the features that have no finite estimate, in the order of `feature_names`
    """

    coef: np.ndarray
    intercept: np.ndarray
    classes: np.ndarray
    status: str
    objective: float
    gap: float
    n_passes: int
    history: tuple[Iteration, ...]
    aliased: tuple[str, ...]
    separating: tuple[str, ...]
    _schema: Schema
    _threads: int | None = field(default=None)
    _inference: Inference = field(default_factory=Inference)

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def n_iter(self) -> int:
        return len(self.history)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of `coef`'s columns. A level of a categorical column is `column[level]`."""
        return self._schema.feature_names()

    @property
    def covariance(self) -> np.ndarray | None:
        """Of the estimates, class by class, each with its intercept first.

        Terms that were not estimated are NaN. It is None where `summary` has no errors.
        """
        return self._inference.covariance

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their errors, tests and intervals of this confidence `level`."""
        from .summary import Summary

        return Summary(self, level)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file for `fastlogit.load`. A failure leaves any earlier file as it was."""
        from .archive import describe, write_archive

        content = describe(self) | {"history": [list(iteration) for iteration in self.history]}
        del content["threads"]
        write_archive(path, "model", content)

    def __repr__(self) -> str:
        return (
            f"<fastlogit.Model: {len(self.classes)} classes, {self.coef.shape[1]} features, "
            f"{self.status}, objective {self.objective:.8g}>"
        )

    def decision_function(
        self, X: Any, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """The scores: (n,) log-odds of the second class, or (n, K).

        A level that the fit did not see is an error, unless `unseen="zero"` scores it as zero.
        """
        scores = self._apply(X, offset, unseen, Output.SCORES)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any, offset: Any = None, *, unseen: Unseen = "error") -> np.ndarray:
        """The most probable label of each row."""
        return self.classes.take(self._apply(X, offset, unseen, Output.CLASSES))

    def predict_proba(self, X: Any, offset: Any = None, *, unseen: Unseen = "error") -> np.ndarray:
        """The (n, K) probabilities."""
        return self._apply(X, offset, unseen, Output.PROBABILITIES)

    def predict_log_proba(
        self, X: Any, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """The (n, K) log-probabilities, which stay finite where probabilities underflow."""
        return self._apply(X, offset, unseen, Output.LOG_PROBABILITIES)

    def _apply(self, X: Any, offset: Any, unseen: Unseen, output: Output) -> np.ndarray:
        return apply_coefficients(
            self._schema, self.coef, self.intercept, X, output, offset, unseen, self._threads
        )
