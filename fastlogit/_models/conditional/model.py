"""What a conditional fit returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._data.design import Design
from ..._data.labels import encode_groups, encode_runs
from ..._data.matrices import refuse_values
from ..._data.targets import read_offset, read_weights
from ..._objective.batch import Batch
from ..._results.model import Model
from ..._results.prediction import NEEDS_OFFSET, Unseen, read_rows
from .family import Conditional


class ConditionalModel(Model):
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
        found[order] = labels + Conditional(starts, labels).residuals(rows, np.zeros((1, 1)))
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
