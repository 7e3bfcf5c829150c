"""How well a fold's models predict its held-out rows. Higher is better."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from inspect import signature
from typing import Any

import numpy as np

from .._data.messages import warn
from .._data.optional import require
from .._data.targets import all_shares
from .._kernels import special
from .._objective.batch import Batch
from .._objective.family import LEAST_LOG_PROBABILITY
from .fitting import Fitted

# From the data, the held-out rows and the fits, to one score for each fit.
Scorer = Callable[[Batch, np.ndarray, Sequence[Fitted]], np.ndarray]
CHUNK_SCORES = 1 << 19  # That are held at once.


def make_scorer(
    scoring: Any, classes: np.ndarray, extras: Mapping[str, Any] | None = None
) -> Scorer:
    """From a name of scikit-learn's, or a result of its `make_scorer`.

    `extras` are the metric's arguments. Without them it gets the fit's weights.
    """
    if scoring in ("neg_log_loss", "accuracy") and set(extras or ()) <= {"sample_weight"}:
        return _mean_of(scoring == "neg_log_loss", extras)
    metrics = require("sklearn.metrics", "sklearn")
    if isinstance(scoring, str) and scoring not in metrics.get_scorer_names():
        raise ValueError(f"scoring is {scoring!r}, which is not one of scikit-learn's names.")
    scorer = copy(metrics.get_scorer(scoring))
    # A fold may lack a class, so a metric that can be told the classes is told them.
    parameters, order = signature(scorer._score_func).parameters, classes.argsort()
    if "labels" in parameters:
        scorer._kwargs = {"labels": classes[order]} | scorer._kwargs
    if "pos_label" in parameters and len(classes) == 2:
        scorer._kwargs = {"pos_label": classes[1]} | scorer._kwargs
    # The scores stand in for X, under an estimator that only puts them in its sorted order.
    identity = require("sklearn.linear_model", "sklearn").LogisticRegression()
    identity.intercept_, identity.classes_ = 0.0, classes[order]
    identity.coef_ = np.eye(len(order))[order] if len(order) > 2 else np.diff([order]).astype(float)

    def score(data: Batch, test: np.ndarray, fits: Sequence[Fitted]) -> np.ndarray:
        if data.labels is None:
            raise ValueError(f"scoring={scoring!r} needs labels, and not proportions or counts.")
        given = accepted(scorer._score_func, _given(data, extras))
        held_out, arguments = data.take(test), take_arguments(given, test, data.shape.rows)
        labels = classes[held_out.labels]
        return np.array(
            [scorer(identity, _as_logits(held_out, fit), labels, **arguments) for fit in fits]
        )

    return score


def accepted(function: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not None. Scores without weights are rough, but without an offset wrong."""
    given = {name: value for name, value in keywords.items() if value is not None}
    parameters = signature(function).parameters if given else {}
    if any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        return given
    if "offset" in given and "offset" not in parameters:
        raise TypeError(
            "The fit has an offset, so the scoring function needs the keyword `offset`, to pass "
            "on to the model's predictions."
        )
    if "groups" in given and "groups" not in parameters:
        raise TypeError(
            "The model is conditional, so the scoring function needs the keyword `groups`, to pass "
            "on to the model's predictions."
        )
    if "sample_weight" in given and "sample_weight" not in parameters:
        warn("The scoring function has no keyword `sample_weight`, so its scores are unweighted.")
        del given["sample_weight"]
    return given


def take_arguments(arguments: Mapping[str, Any], rows: np.ndarray, n_rows: int) -> dict[str, Any]:
    return {
        name: np.asarray(value)[rows] if np.shape(value)[:1] == (n_rows,) else value
        for name, value in arguments.items()
    }


def _given(data: Batch, extras: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if extras is not None:
        return extras
    return {} if data.weights is None else {"sample_weight": data.weights}


def _mean_of(is_loglik: bool, extras: Mapping[str, Any] | None) -> Scorer:
    """The log-likelihood, or else the accuracy."""

    def score(data: Batch, test: np.ndarray, fits: Sequence[Fitted]) -> np.ndarray:
        if not data.family.is_logit:
            held_out = data.take(test)
            family = held_out.family
            mean = family.held_out_loglik if is_loglik else family.held_out_accuracy
            return np.array([mean(held_out, fit.solution.theta) for fit in fits])
        # Logit fits all share one read.
        row_score = _log_probability if is_loglik else _is_right
        given = _given(data, extras).get("sample_weight")
        weights = np.ones(len(test)) if given is None else np.asarray(given, float)[test]
        total = np.zeros(len(fits))
        size = 1 + CHUNK_SCORES // (len(fits) * data.n_scores + data.shape.dense)
        for first in range(0, len(test), size):
            part = data.take(test[first : first + size])
            by_row = row_score(_scores(part, fits), part)
            total += np.einsum("i,ij->j", weights[first : first + size], by_row)
        return total / (weights.sum() or np.nan)

    return score


def _as_logits(rows: Batch, fit: Fitted) -> np.ndarray:
    """Scores that give the fit's probabilities under the logit's link."""
    if rows.family.is_logit:
        return _scores(rows, [fit])[:, 0]
    logs = np.maximum(rows.family.fitted_logs(rows, fit.solution.theta), LEAST_LOG_PROBABILITY)
    return np.diff(logs) if logs.shape[1] == 2 else logs


def _scores(rows: Batch, fits: Sequence[Fitted]) -> np.ndarray:
    """(rows, fits, scores), from one read."""
    thetas = np.hstack([fit.solution.theta for fit in fits])
    scores = rows.design.apply(thetas, threads=rows.threads)[0].reshape(
        -1, len(fits), rows.n_scores
    )
    return scores if rows.offset is None else scores + rows.offset[:, None]


def _log_probability(scores: np.ndarray, rows: Batch) -> np.ndarray:
    if rows.n_scores == 1 and rows.labels is not None:
        logs = special.log_sigmoid(scores[..., 0] * (2.0 * rows.labels[:, None] - 1))
        return np.maximum(logs, LEAST_LOG_PROBABILITY)
    if rows.n_scores == 1:
        scores = np.concatenate([np.zeros_like(scores), scores], axis=2)
    logs = np.maximum(special.log_softmax(scores), LEAST_LOG_PROBABILITY)
    if rows.labels is None:
        return np.einsum("ijk,ik->ij", logs, all_shares(rows.shares))
    return logs[np.arange(len(logs)), :, rows.labels]


def _is_right(scores: np.ndarray, rows: Batch) -> np.ndarray:
    predicted = (scores[..., 0] > 0).view(np.int8) if rows.n_scores == 1 else scores.argmax(axis=2)
    if rows.labels is None:
        return np.take_along_axis(all_shares(rows.shares), predicted.astype(np.intp), axis=1)
    return (predicted == rows.labels[:, None]).astype(float)
