"""Chooses a penalty's strength by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import take_rows
from .._data.inputs import Inputs
from .._data.labels import encode_groups
from .._data.messages import listed, warn
from .._data.targets import Counts, given_weights, read_weights
from .._objective.batch import Batch
from .._objective.objective import WarmStart
from .._results.model import Model
from .fitting import Fitted
from .folds import Fold, check_folds, in_units, stratified, whole_units
from .options import Options, PerColumn
from .path import PATH_DIALECT, PenaltyPath, report_each
from .posing import Absorb, is_in_batches, pose, read_data
from .problem import Problem
from .progress import progress_bar
from .refusals import require_groups
from .reporting import advising_on_missing
from .scoring import Scorer, accepted, make_scorer, take_arguments

DEFAULT_STRENGTHS = 25
EXTENSION = 6  # The strengths that the default grid grows by, at one time.
MOST_EXTENSIONS = 30
NEGLIGIBLE_GAIN = 1e-4  # Of the scores' range. The grid stops once its best score gains no more.


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The result of `fit_cv`."""

    model: Model  # Fitted to all the rows, at `strength`.
    strength: float  # The one with the best mean score.
    strengths: np.ndarray
    scores: np.ndarray  # (folds, strengths). Higher is better.
    scoring: str
    model_1se: Model
    strength_1se: float  # The largest whose mean score is within a standard error of the best.


@advising_on_missing
def fit_cv(
    X: Any,
    y: Any,
    l1_ratio: float = 0.0,
    folds: Any = 5,
    *,
    strengths: int | ArrayLike | None = None,
    scoring: Any = "neg_log_loss",
    groups: ArrayLike | None = None,
    standardize: bool = True,
    penalty_factors: PerColumn = 1.0,
    weights: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    absorb: Absorb = None,
    **options: Any,
) -> CrossValidation:
    """Fit a path on each fold, and then all the rows at the strength that predicts best.

    A fold's strengths are scaled by its share of the weight, which keeps the penalty per row.

    Parameters
    ----------
    folds : a number of shuffled, stratified folds, a scikit-learn splitter, or (train, test) pairs
    strengths : as in `fit_path`. By default 25, and more while the best is at an end of them.
    scoring : a name or scorer of scikit-learn's, or a function of (model, X, y); higher is better
        A function also gets the keywords `offset` and `sample_weight`, where the fit has them,
        and `groups` for a conditional model.
    groups : passed to a splitter. They are also a conditional model's, and stay whole in its folds.
    standardize, penalty_factors : as in `fit_path`
    weights, sampling_weights, offset, clusters, absorb : as in `fit`
    **options : those of `fit`, such as `family`, except for `l1` and `l2`
    """
    settings = Options.of(options | {"standardize": standardize}, "fit_cv")
    settings.dialect = PATH_DIALECT
    per_row = {
        "y": y,
        "weights": weights,
        "sampling_weights": sampling_weights,
        "offset": offset,
        "clusters": clusters,
        "groups": groups,
    }
    if is_in_batches(X, y):
        raise TypeError("fit_cv needs its rows in memory. For batches, fit_path gives the models.")
    if settings.family_type.has_groups:
        require_groups(settings, groups is not None)
    inputs = read_data(X, per_row, settings, absorb)
    X = y if isinstance(X, str) else X
    problem = pose(inputs, settings)
    path = PenaltyPath(problem, settings, l1_ratio, penalty_factors)
    pairs, scoring = _read_folds(folds, X, inputs, problem), scoring or "neg_log_loss"
    if callable(scoring) and not hasattr(scoring, "_score_func"):
        scorer = _calling(scoring, X, inputs, problem)
    else:
        scorer = make_scorer(scoring, problem.classes)

    search = _Search(path, pairs, scorer)
    search.add(path.strengths(DEFAULT_STRENGTHS if strengths is None else strengths))
    if strengths is None:
        search.extend()
    best, simplest = search.best(), search.within_one_error()
    finals = {index: search.refit(index) for index in {best, simplest}}
    report_each(list(finals.values()), settings)
    return CrossValidation(
        model=finals[best].model,
        strength=float(search.strengths[best]),
        strengths=search.strengths,
        scores=search.scores,
        scoring=scoring if isinstance(scoring, str) else getattr(scoring, "__name__", "score"),
        model_1se=finals[simplest].model,
        strength_1se=float(search.strengths[simplest]),
    )


class _Search:
    """The strengths that have been tried, with their scores and one fold's fits."""

    def __init__(self, path: PenaltyPath, folds: list[Fold], scorer: Scorer) -> None:
        self.path, self.folds, self.scorer = path, folds, scorer
        self.strengths, self.scores = np.empty(0), np.empty((len(folds), 0))
        self.fits: list[Fitted] = []

    def add(self, strengths: np.ndarray, place: int = 0) -> None:
        """Before the strength at `place`."""
        path, scores = self.path, []
        fits = self.fits[max(place - 1, 0) :][:1] * len(strengths)  # The nearest, as a start.
        with progress_bar(path.shows_progress, "fit", len(strengths) * len(self.folds)) as advance:
            for own, line in cross_validate(
                path, strengths, self.folds, self.scorer, advance, fits
            ):
                scores.append(line)
                fits = own or fits
        self.strengths = np.insert(self.strengths, place, strengths)
        self.scores = np.hstack([self.scores[:, :place], scores, self.scores[:, place:]])
        self.fits[place:place] = fits

    def best(self) -> int:
        return int(mean_scores(self.scores).argmax())

    def _near_best(self) -> np.ndarray:
        """Which mean scores are within the best one's standard error of it."""
        means = mean_scores(self.scores)
        at_best = self.scores[_are_scored(self.scores), self.best()]
        with np.errstate(invalid="ignore"):
            error = at_best.std(ddof=1) / np.sqrt(len(at_best)) if len(at_best) > 1 else 0
        return means >= means.max() - np.nan_to_num(error)

    def within_one_error(self) -> int:
        return int(np.where(self._near_best(), self.strengths, -1).argmax())

    def extend(self) -> None:
        """Goes on from whichever end of a falling grid has the best score."""
        steps = (self.strengths[1] / self.strengths[0]) ** np.arange(1, 1 + EXTENSION)
        floor, gain = self.strengths[-1] * self.path.smallest_scale(), np.inf
        for _ in range(MOST_EXTENSIONS):
            means, best, count = mean_scores(self.scores), self.best(), len(self.strengths)
            is_gaining = gain > NEGLIGIBLE_GAIN * np.ptp(means[np.isfinite(means)])
            # The scores stay level between columns in large units and those in small ones.
            is_level = self.strengths[-1] > floor and self._near_best()[-1]
            if is_level or (is_gaining and best == count - 1):
                self.add(self.strengths[-1] * steps, count)
            elif is_gaining and best == 0 and not self.path.starts_at_zero:
                self.add(self.strengths[0] / steps[::-1])
            else:
                return
            gain = mean_scores(self.scores).max() - means.max()

    def refit(self, index: int) -> Fitted:
        return self.path.fit(self.strengths[[index]], self.fits[index : index + 1])[0]


def _read_folds(folds: Any, X: Any, inputs: Inputs, problem: Problem) -> list[Fold]:
    """In the order of the problem's rows."""
    data: Any = problem.data
    if (units := data.family.unit_of_rows()) is None:
        return _folds_of_rows(folds, X, inputs, data.labels, inputs.per_row["groups"])
    if isinstance(folds, Integral | float | str | None):
        return whole_units(units, folds)
    places = np.arange(len(units)) if problem.order is None else problem.order.argsort()
    groups = inputs.per_row["groups"] if hasattr(folds, "split") else None
    given = _folds_of_rows(folds, X, inputs, data.labels[places], groups)
    return [
        (in_units(places[train], units), in_units(places[test], units)) for train, test in given
    ]


def _folds_of_rows(folds: Any, X: Any, inputs: Inputs, labels: Any, groups: Any) -> list[Fold]:
    n = inputs.design.n_rows
    if hasattr(folds, "split") and not isinstance(folds, str):
        given = {} if groups is None else {"groups": encode_groups(groups, "groups", n, True).codes}
        if hasattr(folds, "test_fold") and inputs.is_kept is not None:  # It knows rows by position.
            return check_folds(folds.split(), n, inputs.is_kept)
        return check_folds(folds.split(_features(X, inputs), labels, **given), n)
    if groups is not None:
        raise ValueError("groups need a splitter that uses them, such as folds=GroupKFold(5).")
    if isinstance(folds, Integral | float | str | None):
        return list(stratified(labels, n, folds))
    return check_folds(folds, n, inputs.is_kept)


def _features(X: Any, inputs: Inputs) -> Any:
    """The rows and columns of X that are fitted, in its own form."""
    if inputs.named:
        from .._data.series import as_frame

        X = as_frame(X).drop(*set(inputs.named)).to_native()
    return X if inputs.is_kept is None else take_rows(X, np.flatnonzero(inputs.is_kept))


def _are_scored(scores: np.ndarray) -> np.ndarray:
    return ~np.isnan(scores.reshape(len(scores), -1)).any(axis=1)


def mean_scores(scores: np.ndarray) -> np.ndarray:
    """Over the first axis, without the folds that could not be scored."""
    if not (usable := _are_scored(scores)).any():
        raise ValueError(
            "No fold could be scored. Each needs two classes, and held-out rows whose class, and "
            "any absorbed levels, its training rows determine."
        )
    return scores[usable].mean(axis=0)


def cross_validate(
    path: PenaltyPath,
    strengths: np.ndarray,
    folds: Sequence[Fold],
    scorer: Scorer,
    advance: Callable[[int], object],
    guide: list[Fitted] | None = None,
) -> Iterator[tuple[list[Fitted], np.ndarray]]:
    """Each fold's fits and scores. A fold is X with other weights, so nothing is copied.

    Its strengths shrink with its weight, as in glmnet, except in the estimator.
    """
    problem, warm, troubled = path.problem, WarmStart(), []
    data, classes, as_sklearn = problem.data, problem.classes, path.options.dialect.is_lenient
    assert isinstance(data, Batch)
    fold_options = path.options.but(covariance=None)
    for number, (train, test) in enumerate(folds):
        copies = np.bincount(train, minlength=data.shape.rows).astype(float)
        fold = data.reweighted(copies)
        lacking = (fold.class_weights == 0) & (data.class_weights > 0)
        if lacking.any():
            fate = "count against it" if as_sklearn else "are not scored"
            warn(
                f"The training rows of fold {number} lack the class {listed(classes[lacking])}. "
                f"Its held-out rows of that class {fate}. Use stratified or fewer folds."
            )
            test = test if as_sklearn or data.labels is None else test[~lacking[data.labels[test]]]
        own = replace(problem, data=fold)
        if (block := own.rows.block) is not None and len(test):
            test = test[block.can_predict(test)]
            if not len(test):
                warn(f"Fold {number} is not scored. {block.why_unpredictable}")
        fewest_classes = 1 if as_sklearn else 2
        if np.count_nonzero(own.rows.class_weights) < fewest_classes or not len(test):
            yield [], np.full(len(strengths), np.nan)
            continue
        share = 1.0 if as_sklearn else own.total_weight / problem.total_weight
        fits = path.on(own, fold_options).fit(share * strengths, guide, warm, advance)
        if not lacking.any():
            guide = fits
            troubled += [fit for fit in fits if not fit.model.converged]
        # A family knows the fold's model by the fold's classes.
        yield fits, scorer(data.changed(class_weights=fold.class_weights), test, fits)
    report_each(troubled, path.options)


def _calling(function: Callable[..., float], X: Any, inputs: Inputs, problem: Problem) -> Scorer:
    data: Any = problem.data
    X, y, weights = _features(X, inputs), inputs.per_row["y"], data.weights
    if isinstance(y, Counts):  # The function sees the trials in y itself.
        y, weights = y.table, read_weights(given_weights(inputs.per_row)[1], data.shape.rows)
    offset = data.offset[:, 0] if data.offset is not None and data.n_scores == 1 else data.offset
    groups = data.family.unit_of_rows()
    keywords = accepted(function, {"offset": offset, "sample_weight": weights, "groups": groups})

    def score(data: Batch, test: np.ndarray, fits: Sequence[Fitted]) -> np.ndarray:
        rows = test if problem.order is None else problem.order[test]
        held_out = take_rows(X, rows), take_rows(y, rows)
        own = take_arguments(keywords, test, data.shape.rows)
        return np.array([function(fit.model, *held_out, **own) for fit in fits], float)

    return score
