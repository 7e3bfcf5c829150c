"""A model's own rows, given again. It keeps none, so its log-likelihood has to vouch for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.penalty import Penalty
from ..._data.arrays import take_rows
from ..._data.design import ColumnTransform
from ..._data.inputs import PerRow, has_rows, pair_rows, rows_missing_from, rows_of
from ..._data.labels import require_rows
from ..._data.matrices import read_design, refuse_values
from ..._data.messages import listed
from ..._data.targets import read_offset, read_target
from ..._data.values import is_records, is_table
from ..._objective.batch import Batch
from ..._objective.evaluation import Request
from ..estimates import Estimates, reference_of
from ..prediction import NEEDS_OFFSET

SAME = 1e-6  # The relative difference of two log-likelihoods of the same rows.


class Refit(NamedTuple):
    """In the solvers' terms."""

    data: Batch
    penalty: Penalty  # It pins what the model does not estimate.
    theta: np.ndarray
    scales: np.ndarray  # A coefficient is its theta times this, except for a centred intercept.
    loss: float


def complete_rows(
    model: Estimates, X: Any, per_row: PerRow, others: Sequence[str] = ()
) -> tuple[Any, PerRow, np.ndarray | None]:
    """If the model dropped rows with missing values, so does this. It also says which are kept."""
    if model.n_dropped == model._inference.n_uninformative or is_records(X):
        return X, per_row, None
    if is_table(X) and (names := model._schema.variables) is not None:
        from ..._data.formula.columns import Columns

        is_kept = ~Columns.of(X, names).lacking([*names, *others])
    else:
        is_kept = ~read_design(X)[0].rows_with([])
    by_row = {name: values for name, values in per_row.items() if has_rows(values)}
    for name, values in by_row.items():
        require_rows(lacking := rows_missing_from(values), name, len(is_kept))
        is_kept &= ~lacking
    kept = np.flatnonzero(is_kept)
    return take_rows(X, kept), per_row | {k: rows_of(v, kept) for k, v in by_row.items()}, is_kept


class OwnRows:
    def __init__(self, model: Estimates, X: Any, y: Any, weights: Any, offset: Any) -> None:
        schema, formula = model._schema, model._schema.formula
        if offset is None and model._inference.has_offset:
            raise ValueError(NEEDS_OFFSET)
        X, y = (y, None) if isinstance(X, str) else (X, y)
        per_row, named = pair_rows(X, {"y": y, "weights": weights, "offset": offset})
        left = formula.responses if y is None and formula is not None else []
        others = [name for part in left for name in part.reads(formula.columns(X).names)]
        X, per_row, is_kept = complete_rows(model, X, per_row, others)
        self.model, self.design = model, read_design(X, schema, "error", named)[0].canonical()
        y, n = formula.response(formula.columns(X)) if left else per_row["y"], self.design.n_rows
        self.is_kept = np.ones(n, bool) if is_kept is None else is_kept
        target = read_target(y, per_row["weights"], n)
        if {*target.classes.tolist()} != {*model.classes.tolist()}:
            raise ValueError(f"y must have the model's classes: {listed(model.classes.tolist())}.")
        self.target = target._replace(order=model.classes.tolist()).arranged(None)
        self.offset = read_offset(per_row["offset"], n, len(model.coef))

    def refit(self, centring: bool = True) -> Refit:
        model, schema, target = self.model, self.model._schema, self.target
        transform, _ = self.design.choose_transform(
            centring and model._inference.has_intercept, target.weights
        )
        design, size = self.design.transformed(transform), self.design.n_columns
        data = Batch(
            design,
            class_weights=target.class_weights,
            labels=target.labels,
            shares=target.shares,
            weights=target.weights,
            offset=self.offset,
            is_moderate=False,
            threads=model._threads,
        )
        centre, scale = transform or ColumnTransform(np.zeros(size), np.ones(size))
        coef, intercept = model._working_terms()
        theta, scales = schema.to_theta(coef, intercept), np.append(1, scale)
        theta[0] += np.einsum("j,jk->k", centre, theta[1:])
        theta /= scales[:, None]
        pinned = np.ones(theta.shape, bool)
        pinned[1 + schema.features[~np.isin(model.feature_names, model.aliased)]] = False
        pinned[0] = not model._inference.has_intercept
        if len(coef) > 1:
            theta, pinned[:, reference_of(model)] = theta - theta[:, [reference_of(model)]], True
        loss = data.evaluate(theta, None, Request(), False).loss
        if not np.isfinite(loss):
            refuse_values(self.design, schema)
        if abs(loss + model._inference.loglik) > SAME * (loss + 1e-3):
            raise ValueError(
                "These are not the rows that the model was fitted to: their log-likelihood is "
                f"{-loss:.8g}, and not {model._inference.loglik:.8g}. Pass the same X, y, weights "
                "and offset, with any class_weight in the weights."
            )
        return Refit(
            data,
            penalty=Penalty(np.zeros(theta.shape), None, pinned),
            theta=theta,
            scales=scales,
            loss=loss,
        )
