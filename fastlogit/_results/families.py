"""Ordinal and conditional models."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._data.design import CHUNK_ITEMS, Design
from .._data.labels import encode_groups, encode_runs
from .._data.matrices import refuse_values
from .._data.memory import require_memory
from .._data.targets import read_offset, read_weights
from .._data.values import is_lazy
from .._kernels import special
from .._kernels.predict import Output
from .._objective.batch import Batch
from .model import Model
from .prediction import NEEDS_OFFSET, Unseen, read_rows


@dataclass(eq=False, repr=False)
class _OtherModel(Model):
    """It has one score for each row, and no intercept."""

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise NotImplementedError(
            "Marginal effects, intervals, diagnostics, profiles and exports are for models from "
            f"fastlogit.fit, and this one is {self._inference.family}."
        )

    marginal_effects = predict_interval = diagnostics = profile = _scoring = _refuse

    def __repr__(self) -> str:
        return super().__repr__().replace("Model", type(self).__name__, 1)


@dataclass(eq=False, repr=False)
class OrdinalModel(_OtherModel):
    """Proportional odds: P(y ≤ classes[k]) = sigmoid(thresholds[k] - x·coef - offset).

    Attributes
    ----------
    thresholds : (K - 1,), rising. The summary has them first, with their errors.
    covariance : of the features, after a row and a column of NaN for the intercept

    The others are those of `Model`. `coef` is (1, p), and `intercept` is zero.
    """

    thresholds: np.ndarray = field(default_factory=lambda: np.zeros(0))
    _threshold_errors: np.ndarray | None = None

    def _apply(self, X: Any, offset: Any, unseen: Unseen, output: Output) -> np.ndarray:
        if is_lazy(X):
            from .lazy import predict_lazily

            predict = partial(self._apply, offset=offset, unseen=unseen, output=output)
            names = self.classes[:2] if output == Output.SCORES else self.classes
            return predict_lazily(predict, X, self._schema, names, output, [offset])
        scores = super()._apply(X, offset, unseen, Output.SCORES)
        if output == Output.SCORES:
            return scores
        count = len(self.classes)
        if output == Output.CLASSES:
            parts = np.array_split(scores, 1 + len(scores) * count // CHUNK_ITEMS)
            return self.classes.take(
                np.concatenate([self._logs(own).argmax(axis=1) for own in parts])
            )
        require_memory(32.0 * len(scores) * count, "The result", "Predict in batches.")
        return np.exp(self._logs(scores)) if output == Output.PROBABILITIES else self._logs(scores)

    def _logs(self, scores: np.ndarray) -> np.ndarray:
        """σ(u) - σ(l) = σ(u) σ(-l) (1 - exp(l - u)), which subtracts no probabilities."""
        logs, distances = (
            np.zeros((len(scores), len(self.classes))),
            self.thresholds - scores[:, None],
        )
        logs[:, :-1] = special.log_sigmoid(distances)
        logs[:, 1:] += special.log_sigmoid(-distances)
        with np.errstate(divide="ignore"):
            logs[:, 1:-1] += np.log(-np.expm1(-np.diff(self.thresholds)))
        return logs


@dataclass(eq=False, repr=False)
class ConditionalModel(_OtherModel):
    """Conditional logit. Its attributes are those of `Model`, with `coef` (1, p) and no intercept.

    `n_dropped` also counts the rows of the groups whose outcome never varies.
    """

    def predict_proba(  # type: ignore[override]
        self,
        X: Any,
        groups: Any,
        offset: Any = None,
        *,
        successes: Any = 1,
        unseen: Unseen = "error",
    ) -> np.ndarray:
        """(n,): each row's chance of success, given its group's number of `successes`.

        That is one number, or one for each row. It and `groups` may name columns of X.
        """
        from .._objective.conditional import Conditional

        scores, per_row = self._scores(
            X, {"groups": groups, "offset": offset, "successes": successes}, unseen
        )
        if not len(scores):
            return scores
        moved, starts = encode_runs(per_row["groups"], len(scores))
        order, sizes = np.s_[:] if moved is None else moved, np.diff(starts)
        counts = read_weights(per_row["successes"], len(scores), "successes")[order]  # type: ignore[index]
        if not (counts == np.minimum(counts[starts[:-1]].round(), sizes).repeat(sizes)).all():
            raise ValueError("successes must be one whole number for each group, at most its size.")
        # Any outcome with so many will do. The likeliest leaves small chances their digits.
        ranks = np.lexsort((-scores[order], np.arange(len(sizes)).repeat(sizes))).argsort()
        labels = (ranks - starts[:-1].repeat(sizes) < counts).astype(np.int32)
        rows = Batch(Design(len(scores), ()), np.ones(2), labels, offset=scores[order, None].copy())
        found = np.empty(len(scores))
        found[order] = labels + Conditional(rows, starts).residuals(np.zeros((1, 1)))
        return found

    def predict_log_proba(  # type: ignore[override]
        self, X: Any, groups: Any, offset: Any = None, **options: Any
    ) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, groups, offset, **options))

    def predict(  # type: ignore[override]
        self, X: Any, groups: Any, offset: Any = None, *, unseen: Unseen = "error"
    ) -> np.ndarray:
        """The second class for the likeliest row of each group, and the first for the others."""
        scores, per_row = self._scores(X, {"groups": groups, "offset": offset}, unseen)
        codes = encode_groups(per_row["groups"], "groups", len(scores)).codes
        order, is_chosen = np.lexsort((-scores, codes)), np.zeros(len(scores), int)
        is_chosen[order[np.diff(codes[order], prepend=-1) > 0]] = 1
        return self.classes.take(is_chosen)

    def _scores(self, X: Any, per_row: dict[str, Any], unseen: Unseen) -> tuple[np.ndarray, Any]:
        if per_row["offset"] is None and self._inference.has_offset:
            raise ValueError(NEEDS_OFFSET)
        design, per_row = read_rows(self._schema, X, per_row, unseen)
        theta = self._schema.to_theta(self.coef, self.intercept, design.n_columns)
        scores, is_finite = design.apply(
            theta, offset=read_offset(per_row["offset"], design.n_rows, 1)
        )
        if not is_finite:
            refuse_values(design, self._schema)
        return scores[:, 0], per_row
