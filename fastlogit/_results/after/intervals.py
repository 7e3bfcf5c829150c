"""The uncertainty of each row's scores, and intervals for its probabilities."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from ..._data.design import Design
from ..._data.matrices import refuse_values
from ..._data.memory import require_memory
from ..._data.targets import read_offset
from ..._kernels.predict import Output
from ..estimates import Estimates, normal_quantile, require_covariance, require_no_effects
from ..prediction import NEEDS_OFFSET, Unseen, read_rows
from ..tables import Page, Report, first_rows


class _Ends(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray


class Interval(Report, _Ends):
    """The pair (lower, upper), each shaped like `predict_proba`."""

    classes: np.ndarray

    def _columns(self) -> dict[str, np.ndarray]:
        return {
            f"{end}[{label}]": values[:, k]
            for k, label in enumerate(self.classes)
            for end, values in zip(self._fields, self, strict=True)
        }

    def _page(self) -> Page:
        return first_rows(self._columns())


def score_covariances(
    design: Design, covariance: np.ndarray, places: np.ndarray, threads: int | None
) -> Iterator[tuple[slice, np.ndarray]]:
    """(rows, scores, scores) for each chunk. `places` is (scores, features): where `covariance`
    has each coefficient, or -1.
    """
    errors = np.sqrt(abs(covariance.diagonal()))
    errors[errors == 0] = 1
    values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    root = np.pad(errors[:, None] * vectors * np.sqrt(values.clip(0)), ((0, 1), (0, 1)))
    lines = np.ascontiguousarray(root[places.T].reshape(places.shape[1], -1))
    for rows in design.chunks(lines.shape[1]):
        part = (
            design.take(rows)
            .apply(lines, threads=threads)[0]
            .reshape(-1, len(places), root.shape[1])
        )
        yield rows, np.einsum("ikr,ilr->ikl", part, part)


def predict_interval(
    model: Estimates, X: Any, offset: Any, unseen: Unseen, level: float
) -> Interval:
    """Wald's interval for each class's log-odds against all the others."""
    require_no_effects(model, "predict_interval")
    quantile, covariance = normal_quantile(level), require_covariance(model, "predict_interval")
    if offset is None and model._inference.has_offset:
        raise ValueError(NEEDS_OFFSET)
    design, per_row = read_rows(model._schema, X, {"offset": offset}, unseen)
    n, n_scores = design.n_rows, len(model.coef)
    require_memory(40.0 * n * n_scores, "The result", "Predict in batches.")
    theta = model._schema.to_theta(*model._working_terms(), design.n_columns)
    scores, is_finite = design.apply(theta, offset=read_offset(per_row["offset"], n, n_scores))
    if not is_finite:
        refuse_values(design, model._schema)
    terms, places = (
        np.append(0, 1 + model._schema.features),
        np.full((n_scores, 1 + design.n_columns), -1),
    )
    places[:, terms] = np.arange(len(covariance)).reshape(n_scores, -1)
    odds, errors = scores.copy(), np.empty(scores.shape)
    for rows, spread in score_covariances(
        design, np.nan_to_num(covariance), places, model._threads
    ):
        for k in range(n_scores):
            slopes = np.ones((len(spread), 1))
            if n_scores > 1:
                others = np.where(np.arange(n_scores) == k, -np.inf, scores[rows])
                total = logsumexp(others, axis=1, keepdims=True)
                odds[rows, k] -= total[:, 0]
                slopes = np.eye(n_scores)[k] - np.exp(others - total)
            errors[rows, k] = np.sqrt(abs(np.einsum("ik,ikl,il->i", slopes, spread, slopes)))
    is_lost = np.isnan(np.column_stack([model.intercept, model.coef]))
    if (limits := model._inference.limits) is not None or is_lost.any():
        marks = np.zeros((places.shape[1], 1))
        marks[terms, 0] = (is_lost | (limits is not None and limits != 0)).any(axis=0)
        errors[design.apply(marks, Output.SQUARED_SCORES)[0][:, 0] > 0] = np.nan
    if n_scores == 1:
        odds = np.hstack([-odds, odds])
    interval = Interval(expit(odds - quantile * errors), expit(odds + quantile * errors))
    interval.classes = model.classes
    return interval
