"""`LogisticRegressionCV`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.linear_model import _logistic
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from .._api.cv import cross_validate, mean_scores
from .._api.fitting import Fitted
from .._api.folds import Fold, check_folds
from .._api.options import require_count
from .._api.path import PenaltyPath, report_each
from .._api.progress import progress_bar
from .._api.scoring import accepted, make_scorer, take_arguments
from .._data.arrays import as_numbers, take_rows
from .._data.inputs import pair_rows
from .._data.messages import require_choice
from .._data.targets import class_totals
from .._objective.logit import BINARY
from .estimator import LogisticRegression, Training, sklearn_form
from .parameters import constructor_like, is_set, require_number
from .skl2onnx import register_when_imported

FOLDS = 5
# For a fold: its fits at each strength, with a list for each class under "ovr", and their scores.
Run = Iterator[tuple[list[list[Fitted]], np.ndarray]]


class LogisticRegressionCV(LogisticRegression, _logistic.LogisticRegressionCV):
    """scikit-learn's estimator, which chooses the penalty's strength by cross-validation.

    It also has the parameters and attributes of `LogisticRegression`. Under "ovr" all the classes
    share one strength.

    Parameters
    ----------
    Cs, alphas : their values, or how many to space evenly on a log scale from 1e-4 to 1e4
    l1_ratios : the values of `l1_ratio` to try. By default only 0.
    cv : a number of stratified folds (5 by default), a splitter, or (train, test) pairs
    scoring : a name, or a function of (estimator, X, y). The default is scikit-learn's.
    refit : whether to fit all the rows at the best strength, and not average the folds' best fits
    use_legacy_attributes : whether the attributes have the shapes of scikit-learn 1.9 and earlier
    """

    __module__ = "fastlogit"  # Saved files name the class, so they get its public home.
    __init__ = constructor_like(_logistic.LogisticRegressionCV)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` go to the splitter and the scorer, if metadata routing is enabled."""
        require_choice("refit", self.refit, (True, False))
        self._require_routing(params)
        Cs, strengths = self._grid()
        ratios, is_legacy = self._ratios(), self._is_legacy()
        training = self._read(X, y, sample_weight)
        options, rows = training.options, training.rows
        weights = training.inputs.per_row["weights"]
        if (
            hasattr(self, "alphas") and self.class_weight is not None
        ):  # As scikit-learn 1.10 scores.
            weights = rows.weights
        for_split, for_score = self._route(X, weights, params)
        count = min(FOLDS, max(2, int(np.bincount(rows.labels).max())))
        splitter = check_cv(count if self.cv is None else self.cv, rows.labels, classifier=True)
        splits = splitter.split(X, training.problem.classes[rows.labels], **for_split)
        folds = check_folds(splits, rows.shape.rows)

        shape = len(folds), len(ratios), len(Cs)
        scores, n_iter = np.empty(shape), np.zeros(shape, np.int32)
        paths, guides = None, {}
        with progress_bar(options.progress, "fit", scores.size) as advance:
            for r, ratio in enumerate(ratios):
                run = self._run(
                    X,
                    training,
                    folds=folds,
                    Cs=Cs,
                    strengths=strengths,
                    ratio=ratio,
                    extras=for_score,
                    advance=advance,
                )
                for fold, (fits, scores[fold, r]) in enumerate(run):
                    for c, own in enumerate(fits):
                        terms = _terms(own)
                        paths = np.full((*shape, *terms.shape), np.nan) if paths is None else paths
                        paths[fold, r, c] = terms
                        n_iter[fold, r, c] = max(fit.model.n_iter for fit in own)
                        guides[r, c] = own

        # Ties go to the first strength, and then to the first ratio.
        c, r = divmod(int(mean_scores(scores).T.argmax()), len(ratios))
        assert paths is not None
        if not self.refit:  # The mean of each fold's best fit.
            scored = np.flatnonzero(~np.isnan(scores).any(axis=(1, 2)))
            best_c, best_r = np.divmod(
                scores[scored].mT.reshape(len(scored), -1).argmax(axis=1), len(ratios)
            )
            self._adopt_terms(
                paths[scored, best_r, best_c].mean(axis=0), guides[r, c][0].model, training
            )
        elif self._is_ovr(training):
            l1, l2 = strengths[c] * ratios[r], strengths[c] * (1 - ratios[r])
            self._adopt(self._fit_ovr(training, options.but(l1=l1, l2=l2)), training.classes)
        else:
            path = PenaltyPath(training.problem, options, ratios[r])
            (final,) = path.fit(strengths[[c]], guides[r, c])
            report_each([final], options)
            self._adopt(final.model, training.classes)
        chosen: tuple[Any, Any] = (c, r) if self.refit else (best_c, best_r)
        self._record_choice(Cs, strengths, ratios, *chosen, is_legacy)
        self._record_grids(
            scores, paths if self.fit_intercept else paths[..., :-1], n_iter, is_legacy
        )
        return self

    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        """(Cs, strengths)"""
        name = "Cs" if self._uses_Cs else "alphas"
        given = getattr(self, name)
        if self._uses_Cs and not np.array_equal(getattr(self, "alphas", 10), 10):
            raise ValueError("You must set either 'alphas' or the deprecated 'Cs', but not both.")
        if isinstance(given, Integral):
            require_count(name, given)
            values = (
                np.logspace(-4, 4, int(given)) if self._uses_Cs else np.logspace(4, -4, int(given))
            )
        else:
            values = as_numbers(given, name).astype(float)
        with np.errstate(divide="ignore"):
            Cs, strengths = (values, 1 / values) if self._uses_Cs else (1 / values, values)
        if Cs.ndim != 1 or not len(Cs) or not (Cs > 0).all():
            raise ValueError(
                f"{name} must be a count, or a list of positive numbers, not {given!r}."
            )
        return Cs, strengths

    @property
    def _uses_Cs(self) -> bool:
        return is_set(getattr(self, "Cs", "deprecated")) or not hasattr(self, "alphas")

    @property
    def _has_ratios(self) -> bool:
        return not isinstance(self.l1_ratios, str | None)

    def _ratios(self) -> list[float]:
        require_choice("penalty", self.penalty, ("deprecated", "l1", "l2", "elasticnet"))
        if self.penalty in ("l1", "l2") or (self.penalty == "deprecated" and not self._has_ratios):
            return [float(self.penalty == "l1")]
        if not self._has_ratios or np.ndim(self.l1_ratios) != 1 or not len(self.l1_ratios):
            raise ValueError(f"l1_ratios must be a list of numbers, not {self.l1_ratios!r}.")
        for ratio in self.l1_ratios:
            require_number("l1_ratios", ratio, 0, 1)
        return list(self.l1_ratios)

    def _is_legacy(self) -> bool:
        given = getattr(self, "use_legacy_attributes", False)
        require_choice("use_legacy_attributes", given, (True, False, "warn", "deprecated"))
        return bool(given) and given != "deprecated"

    def _penalty_advice(self) -> str:
        return "Leave infinity out of Cs" if self._uses_Cs else "Leave zero out of alphas"

    def _route(self, X: Any, weights: Any, params: dict[str, Any]) -> tuple[Any, Any]:
        """The arguments of the splitter, and those of the scorer."""
        pair_rows(X, {name: own for name, own in params.items() if hasattr(own, "iloc")}, True)
        given = {} if weights is None else {"sample_weight": weights}
        if not get_config()["enable_metadata_routing"]:
            return {}, given
        routed = process_routing(self, "fit", **given, **params)
        return routed.splitter.split, routed.scorer.score

    def _run(
        self,
        X: Any,
        training: Training,
        folds: list[Fold],
        Cs: np.ndarray,
        strengths: np.ndarray,
        ratio: float,
        extras: dict[str, Any],
        advance: Callable[[int], object],
    ) -> Run:
        """At one ratio. Named metrics score a plain model's folds without a copy of X."""
        scoring: Any = (
            self.scoring if is_set(self.scoring) and self.scoring is not None else "accuracy"
        )
        is_metric = isinstance(scoring, str) or hasattr(scoring, "_score_func")
        if is_metric and not self._is_ovr(training):
            path = PenaltyPath(training.problem, training.options, ratio)
            scorer = make_scorer(scoring, training.problem.classes, extras)
            for line, scores in cross_validate(
                path, strengths, folds, scorer=scorer, advance=advance
            ):
                yield [[fit] for fit in line], scores
            return

        scoring, labels = get_scorer(scoring), training.classes[training.rows.labels]
        extras = accepted(getattr(scoring, "_score_func", scoring), extras)
        runs = [
            cross_validate(
                path, strengths, folds, scorer=lambda *_: np.empty(0), advance=lambda _: None
            )
            for path in self._paths(training, ratio)
        ]
        for (_, test), *parts in zip(folds, *runs, strict=True):
            fits = [list(own) for own in zip(*(own for own, _ in parts), strict=False)]
            held_out, arguments = take_rows(X, test), take_arguments(extras, test, len(labels))
            scores = np.full(len(Cs), np.nan)
            for c, own in enumerate(fits):
                estimator = self._single(Cs[c], strengths[c], ratio)
                if len(own) == 1:
                    estimator._adopt(own[0].model, training.classes)
                else:
                    estimator._adopt_terms(_terms(own), own[0].model, training)
                scores[c] = scoring(estimator, held_out, labels[test], **arguments)
            advance(len(Cs))
            yield fits, scores

    def _paths(self, training: Training, ratio: float) -> Iterator[PenaltyPath]:
        if not self._is_ovr(training):
            yield PenaltyPath(training.problem, training.options, ratio)
            return
        weights, class_weight = self._ovr_weights(training)
        for k in range(len(training.classes)):
            labels = (training.rows.labels == k).astype(np.int32)
            totals = class_totals(labels, None, weights, 2)
            rows = training.rows.changed(
                labels=labels, weights=weights, class_weights=totals, family=BINARY
            )
            problem = replace(
                training.problem, data=rows, classes=np.array(["rest", training.classes[k]], object)
            )
            yield PenaltyPath(problem.weigh_classes(class_weight), training.options, ratio)

    def _single(self, C: float, strength: float, ratio: float) -> LogisticRegression:
        """The estimator of one point of the grid, as a scoring function expects it."""
        estimator = LogisticRegression(l1_ratio=ratio)
        own = {"C": float(C)} if self._uses_Cs else {"alpha": float(strength)}
        shared = vars(estimator).keys() & self._get_param_names()
        return estimator.set_params(**own, **{name: getattr(self, name) for name in shared})

    def _record_choice(
        self,
        Cs: np.ndarray,
        strengths: np.ndarray,
        ratios: list[float],
        c: Any,
        r: Any,
        is_legacy: bool,
    ) -> None:
        """`c` and `r` index the best strength and ratio, or those of each fold."""
        with np.errstate(divide="ignore"):
            C = np.mean(Cs[c]) if self._uses_Cs else 1 / np.mean(strengths[c])
            alpha = 1 / C if self._uses_Cs else np.mean(strengths[c])
        C, alpha, self.l1_ratio_ = (
            np.full(len(self.coef_), value, float) if is_legacy else float(value)
            for value in (C, alpha, np.mean(np.take(ratios, r)))
        )
        self.l1_ratios_ = np.array(ratios, float) if self._has_ratios else np.array([None])
        if hasattr(self, "alphas"):  # C_ and Cs_ are then properties that read these.
            self.alpha_, self.alphas_, self._C_, self._Cs_ = alpha, strengths, C, Cs
        else:
            self.C_, self.Cs_ = C, Cs

    def _record_grids(self, scores: Any, paths: Any, n_iter: Any, is_legacy: bool) -> None:
        """Each is (folds, ratios, strengths, ...)."""
        if is_legacy:
            grids = scores, paths, n_iter
            scores, paths, n_iter = (
                g.swapaxes(1, 2) if self._has_ratios else g[:, 0] for g in grids
            )
            classes = self.classes_[-len(self.coef_) :]
            scores = {label: scores.copy() for label in classes}
            paths, n_iter = dict(zip(classes, np.moveaxis(paths, -2, 0), strict=True)), n_iter[None]
        self.scores_, self.coefs_paths_, self.n_iter_ = scores, paths, n_iter


def _terms(fits: Sequence[Fitted]) -> np.ndarray:
    """Their rows of `coef_`, each with its intercept last."""
    return np.vstack([np.column_stack(sklearn_form(fit.model)) for fit in fits])


register_when_imported(LogisticRegressionCV)
