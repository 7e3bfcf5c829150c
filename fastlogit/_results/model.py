"""A fitted model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.schema import UNSAVED, Schema
from .._data.values import is_lazy
from .._kernels.predict import Output, predict_few
from .._solvers.control import Iteration
from .estimates import require_logit
from .prediction import (
    CLASSES,
    LOG_PROBABILITIES,
    NEEDS_OFFSET,
    PROBABILITIES,
    SCORES,
    UNSEEN,
    Unseen,
    apply_coefficients,
    design_matrix,
    link_of_family,
    present,
    working_terms,
    working_thresholds,
)
from .record import Inference, Unidentified

if TYPE_CHECKING:
    from .after.diagnostics import Diagnostics
    from .after.effects import MarginalEffects
    from .after.intervals import Interval
    from .after.profile import Profile
    from .archive import File
    from .export.scoring import Scoring
    from .hypotheses import Test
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
    n_dropped : the rows that `missing="drop"` left out, and those that absorbed levels predict
    thresholds : those between ordered levels. It is empty for other models.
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
    _threads: int | None = field(default=None, metadata=UNSAVED)
    _inference: Inference = field(default_factory=Inference)
    n_dropped: int = 0
    _unidentified: Unidentified | None = None
    thresholds: np.ndarray = field(default_factory=lambda: np.zeros(0))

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

    @property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """Those of each categorical column, with its baseline. None is that of missing values."""
        schema = self._schema
        if schema.formula is not None:
            return {name: own for name, own in schema.formula.variables.items() if own is not None}
        return {schema.name(column): own for column, own in schema.levels.items()}

    @cached_property
    def effects(self) -> dict[str, dict[Any, float]]:
        """For each absorbed column, what each level adds to the log-odds.

        It is ±inf where the level's outcome never varies, and NaN where no row was left to it.
        """
        schema, limits = self._schema, self._inference.effect_limits
        if schema.effects is None or limits is None:
            return {}
        values = np.choose(limits + 1, [-np.inf, schema.effects, np.inf, np.nan])
        found = iter(values.tolist())
        return {
            schema.name(j): dict(zip(schema.levels[j], found, strict=False))
            for j in schema.absorbed
        }

    def design_matrix(self, X: Any, *, unseen: Unseen = "error", sparse: bool = False) -> Any:
        """(n, features), with columns as in `feature_names`. With `sparse`, it is a CSR matrix."""
        return design_matrix(self._schema, X, unseen, sparse)

    def test(self, terms: Any, value: Any = 0.0) -> Test:
        """The joint Wald test that some terms equal `value`, in every class.

        `terms` is one or more names of columns, features or a formula's terms. Or it is a matrix
        of contrasts, with the columns of `covariance`, where the intercepts' may be left out.
        """
        from .hypotheses import wald_test

        return wald_test(self, terms, value)

    def marginal_effects(
        self, X: Any, *, weights: Any = None, offset: Any = None, level: float = 0.95
    ) -> MarginalEffects:
        """Each column's effect on the probabilities, averaged over the rows of X."""
        from .after.effects import MarginalEffects

        require_logit(self, "marginal_effects")
        return MarginalEffects(self, X, weights, offset, level)

    def predict_interval(
        self, X: Any, level: float = 0.95, *, offset: Any = None, unseen: Unseen = "error"
    ) -> Interval:
        """(lower, upper), each shaped like `predict_proba`: confidence intervals for that."""
        from .after.intervals import predict_interval

        require_logit(self, "predict_interval")
        return predict_interval(self, X, offset, unseen, level)

    def diagnostics(
        self, X: Any, y: Any = None, *, weights: Any = None, offset: Any = None
    ) -> Diagnostics:
        """The residuals and the influence of the rows that were fitted. A formula needs no y."""
        from .after.diagnostics import OwnRows, diagnostics

        require_logit(self, "diagnostics")
        return diagnostics(OwnRows(self, X, y, weights, offset))

    def profile(
        self,
        X: Any,
        y: Any = None,
        terms: Any = None,
        level: float = 0.95,
        *,
        weights: Any = None,
        offset: Any = None,
    ) -> Profile:
        """Profile-likelihood intervals and tests, from the rows that were fitted.

        `terms` are names, as in `test`, and by default all. Each takes about a dozen fits.
        """
        from .after.profile import OwnRows, Profile

        require_logit(self, "profile")
        return Profile(OwnRows(self, X, y, weights, offset), terms, level)

    def save(self, path: File) -> None:
        """Write to a path or a binary file, for `fastlogit.load`.

        A failure leaves any earlier file at the path as it was.
        """
        from .archive import describe, write_archive

        content = describe(self) | {"history": [list(iteration) for iteration in self.history]}
        family = self._inference.family
        write_archive(path, "model" if family == "logit" else family, content)

    def to_onnx(self, *, unseen: Unseen = "zero") -> Any:
        """An `onnx.ModelProto`, whose output "probabilities" is that of `predict_proba`.

        Its input is "X", or one of shape (n, 1) for each column of a table. A model that had an
        offset also has the input "offset". With `unseen="error"`, an unseen level gives NaN.
        """
        from .export.onnx import to_onnx

        return to_onnx(self._scoring(unseen))

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "duckdb",
        *,
        keep: Sequence[str] = (),
        offset: Any = None,
        unseen: Unseen = "zero",
    ) -> str:
        """A SELECT of one probability for each class, in order.

        Parameters
        ----------
        table : its name, or the parts of a qualified one, such as ("sales", "orders")
        dialect : one of sqlglot's, such as "duckdb", "sqlite" or "postgres"
        keep : columns to put before the probabilities, such as a key
        offset : the name of its column, or one for each class of several, or 0
        unseen : "zero", or "error" for NULL in a row that has an unseen level
        """
        from .export.sql import to_sql

        return to_sql(self._scoring(unseen), table, dialect, keep, offset)

    def _scoring(self, unseen: Unseen) -> Scoring:
        from .export.scoring import Scoring

        require_logit(self, "An export")
        is_absent = self._unidentified and self._unidentified.is_absent
        theta = self._schema.to_theta(*self._working_terms())
        return Scoring(
            self._schema, theta, self.classes, self._inference.has_offset, unseen, is_absent
        )

    def __repr__(self) -> str:
        return (
            f"<fastlogit.{type(self).__name__}: {len(self.classes)} classes, "
            f"{self.coef.shape[1]} features, {self.status}, objective {self.objective:.8g}>"
        )

    def decision_function(
        self, X: Any, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """The scores: (n,) log-odds of the second class, or (n, K).

        Every prediction also takes a dict or a list of dicts. For a Dask data frame or a Polars
        LazyFrame it returns another, and computes nothing yet.

        A model that was fitted with an offset needs one, and `offset=0` says that there is none.
        A level that the fit did not see is an error. `unseen="zero"` scores it as zero, and so
        does `unseen="warn"`, with a warning.
        """
        return self._apply(X, offset, unseen, SCORES)

    def predict(self, X: Any, offset: Any = None, *, unseen: Unseen = "error") -> np.ndarray:
        """The most probable label of each row."""
        return self._apply(X, offset, unseen, CLASSES)

    def predict_proba(self, X: Any, offset: Any = None, *, unseen: Unseen = "error") -> np.ndarray:
        """The (n, K) probabilities."""
        return self._apply(X, offset, unseen, PROBABILITIES)

    def predict_log_proba(
        self, X: Any, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """The (n, K) log-probabilities, which stay finite where probabilities underflow."""
        return self._apply(X, offset, unseen, LOG_PROBABILITIES)

    def _apply(self, X: Any, offset: Any, unseen: Unseen, output: Output) -> np.ndarray:
        if offset is None and self._inference.has_offset:
            raise ValueError(NEEDS_OFFSET)
        schema, family = self._schema, self._inference.family
        if family != "logit" and output is not SCORES and not is_lazy(X):
            scores = self._apply(X, offset, unseen, SCORES)
            thresholds = working_thresholds(self.thresholds, self._unidentified)
            linked = link_of_family(family, scores, thresholds, len(self.classes), output)
            return present(linked, output, self.classes)
        is_simple = offset is None and unseen in UNSEEN and not (schema.levels or schema.formula)
        if is_simple and (result := predict_few(X, self.coef, self.intercept, output)) is not None:
            return result if output is PROBABILITIES else present(result, output, self.classes)
        if is_lazy(X):
            from .lazy import predict_lazily

            predict = partial(self._apply, offset=offset, unseen=unseen, output=output)
            return predict_lazily(
                predict,
                X,
                schema,
                self.classes,
                output,
                [offset],
                is_ordered=self.thresholds.size > 0,
            )
        result = apply_coefficients(
            schema,
            *self._working_terms(),
            X,
            output,
            offset=offset,
            unseen=unseen,
            threads=self._threads,
            is_absent=self._unidentified and self._unidentified.is_absent,
        )
        return present(result, output, self.classes)

    def _working_terms(self) -> tuple[np.ndarray, np.ndarray]:
        return working_terms(self.coef, self.intercept, self._unidentified)
