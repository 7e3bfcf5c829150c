"""Chooses a penalty's strength by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.matrices import take_rows
from .._data.messages import listed
from .._objective.batch import Batch
from .._objective.objective import WarmStart
from .._results.model import Model
from .fit import Fitted
from .options import Options, require_count
from .path import PenaltyPath, report_each
from .problem import read_problem
from .progress import progress_bar
from .reporting import warn
from .scoring import Scorer, make_scorer

Fold = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The result of `fit_cv`."""

    model: Model  # Fitted to all the rows, at `strength`.
    strength: float  # The one with the best mean score.
    strengths: np.ndarray
    scores: np.ndarray  # (folds, strengths). Higher is better.
    scoring: str


def fit_cv(
    X: Any,
    y: Any,
    l1_ratio: float = 0.0,
    folds: Any = 5,
    *,
    strengths: int | ArrayLike = 25,
    scoring: Any = "neg_log_loss",
    groups: ArrayLike | None = None,
    standardize: bool = True,
    penalty_factors: ArrayLike = 1.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    **options: Any,
) -> CrossValidation:
    """Fit a path on each fold, and then all the rows at the strength that predicts best.

    Parameters
    ----------
    folds : a number of stratified folds, a splitter of scikit-learn's, or (train, test) pairs
    scoring : a name or scorer of scikit-learn's, or a function of (model, X, y); higher is better
    groups : passed to a splitter
    strengths, standardize, penalty_factors : as in `fit_path`
    weights, offset, clusters, **options : as in `fit`, except for `l1` and `l2`
    """
    settings = Options.of(options, "fit_cv")
    problem = read_problem(X, y, weights, offset, settings, clusters)
    path = PenaltyPath(problem, settings, l1_ratio, penalty_factors, standardize)
    assert isinstance(problem.data, Batch)
    if hasattr(folds, "split") and not isinstance(folds, str):
        labels = problem.data.labels
        folds = folds.split(X, labels, **({} if groups is None else {"groups": groups}))
    elif groups is not None:
        raise ValueError("groups need a splitter that uses them, such as folds=GroupKFold(5).")
    elif isinstance(folds, Integral | float | str | None):
        folds = _stratified(problem.data, folds)
    pairs = check_folds(folds, problem.data.shape.rows)

    scoring = scoring or "neg_log_loss"
    is_function = callable(scoring) and not hasattr(scoring, "_score_func")
    scorer = _calling(scoring, X, y) if is_function else make_scorer(scoring, problem.classes)
    values = path.strengths(strengths)
    with progress_bar(settings.progress, "fit", len(values) * len(pairs)) as advance:
        scores, starts = [], None
        for fits, fold_scores in cross_validate(path, values, pairs, scorer, advance):
            scores.append(fold_scores)
            starts = fits or starts
    best = int(mean_scores(np.array(scores)).argmax())
    (final,) = path.fit(values[[best]], starts and starts[best : best + 1])
    report_each([final], settings)
    name = scoring if isinstance(scoring, str) else getattr(scoring, "__name__", "score")
    return CrossValidation(final.model, float(values[best]), values, np.array(scores), name)


def mean_scores(scores: np.ndarray) -> np.ndarray:
    """Over the first axis, without the folds that could not be scored."""
    usable = ~np.isnan(scores.reshape(len(scores), -1)).any(axis=1)
    if not usable.any():
        raise ValueError("No fold could be scored. Each needs two classes, and rows held out.")
    return scores[usable].mean(axis=0)


def cross_validate(
    path: PenaltyPath,
    strengths: np.ndarray,
    folds: Sequence[Fold],
    scorer: Scorer,
    advance: Callable[[int], object],
) -> Iterator[tuple[list[Fitted], np.ndarray]]:
    """Each fold's fits and scores. A fold is X with other weights, so nothing is copied."""
    problem, warm, guide, troubled = path.problem, WarmStart(), None, []
    data, classes = problem.data, problem.classes
    assert isinstance(data, Batch)
    fold_options = path.options.but(covariance=None)
    for number, (train, test) in enumerate(folds):
        copies = np.bincount(train, minlength=data.shape.rows).astype(float)
        fold = data.reweighted(copies)
        lacking = (fold.class_weights == 0) & (data.class_weights > 0)
        if lacking.any():
            warn(
                f"The training rows of fold {number} lack the class {listed(classes[lacking])}. "
                "Its held-out rows of that class are not scored. Use stratified or fewer folds.",
                UserWarning,
            )
            test = test if data.labels is None else test[~lacking[data.labels[test]]]
        if np.count_nonzero(fold.class_weights) < 2 or not len(test):
            yield [], np.full(len(strengths), np.nan)
            continue
        fits = path.on(replace(problem, data=fold), fold_options).fit(
            strengths, guide, warm, advance
        )
        if not lacking.any():
            guide = fits
            troubled += [fit for fit in fits if not fit.model.converged]
        yield fits, scorer(data, test, fits)
    report_each(troubled, path.options)


def check_folds(folds: Any, n_rows: int) -> list[Fold]:
    def indices(rows: Any) -> np.ndarray:
        try:
            return np.arange(n_rows)[np.asarray(rows) if len(rows) else []].ravel()
        except IndexError as error:
            raise ValueError(f"folds must hold indices of X's rows: {error}") from None

    pairs = [(indices(train), indices(test)) for train, test in folds]
    if not pairs:
        raise ValueError("folds is empty.")
    return pairs


def _stratified(data: Batch, count: Any) -> Iterator[Fold]:
    """Deals each class's rows out in turn, which also suits rows that are sorted."""
    require_count("folds", count, least=2)
    n = data.shape.rows
    if count > n:
        raise ValueError(f"folds is {count}, but X has only {n} rows.")
    fold = np.empty(n, np.intp)
    fold[np.arange(n) if data.labels is None else data.labels.argsort(kind="stable")] = (
        np.arange(n) % count
    )
    return ((np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count))


def _calling(function: Callable[..., float], X: Any, y: Any) -> Scorer:
    def score(data: Batch, test: np.ndarray, fits: Sequence[Fitted]) -> np.ndarray:
        held_out = take_rows(X, test), take_rows(getattr(y, "table", y), test)
        return np.array([function(fit.model, *held_out) for fit in fits], float)

    return score
