"""`LogisticRegressionCV`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils import metadata_routing as routing

from .._api.cv import cross_validate, mean_scores
from .._api.fit import Fitted
from .._api.folds import check_folds
from .._api.options import MAX_ITER, require_count
from .._api.path import PenaltyPath, report_each
from .._api.progress import progress_bar
from .._api.scoring import Scorer, accepted, make_scorer, take_arguments
from .._data.arrays import as_numbers, take_rows
from .._data.inputs import pair_rows
from .._data.messages import require_choice
from .._objective.batch import Batch
from .._results.model import Model
from .base import LinearClassifier, require_number
from .estimator import LogisticRegression


class LogisticRegressionCV(LinearClassifier):
    """A drop-in for scikit-learn's estimator, which chooses C by cross-validation.

    It also has the parameters and attributes of `LogisticRegression`.

    Parameters
    ----------
    Cs : the values of C, or how many to space evenly on a log scale from 1e-4 to 1e4
    l1_ratios : the values of `l1_ratio` to try. By default only 0.
    cv : a number of stratified folds (5 by default), a splitter, or (train, test) pairs
    scoring : a name, or a function of (estimator, X, y). By default accuracy.
    refit : whether to fit all the rows at the best C, and not average the folds' best fits
    use_legacy_attributes : False for the simpler shapes of scikit-learn 1.10

    Attributes
    ----------
    C_, Cs_, l1_ratio_, l1_ratios_, scores_, coefs_paths_, n_iter_ : as in scikit-learn
    """

    C_: Any
    l1_ratio_: Any
    scores_: Any
    coefs_paths_: Any

    __metadata_request__score: ClassVar = {"sample_weight": routing.UNUSED}

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = "warn",
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = "warn",
        solver: str = "lbfgs",
        tol: float | None = 1e-4,
        max_iter: int = MAX_ITER,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool | str = "warn",
        unseen: str = "warn",
        covariance: str | None = None,
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.solver = solver
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.unseen = unseen
        self.covariance = covariance

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` go to the splitter and the scorer, if metadata routing is enabled."""
        require_choice("refit", self.refit, (True, False))
        require_choice("use_legacy_attributes", self.use_legacy_attributes, (True, False, "warn"))
        Cs, ratios = self._grid()
        problem, options = self._read(X, y, sample_weight)
        strengths = 1 / Cs
        assert isinstance(problem.data, Batch)
        labels = problem.classes[problem.data.labels]
        if isinstance(sample_weight, str):
            sample_weight = pair_rows(X, {"sample_weight": sample_weight})[0]["sample_weight"]
        for_split, for_score = self._route("fit", sample_weight, pair_rows(X, params, True)[0])
        count = min(5, max(2, int(np.bincount(problem.data.labels).max())))
        splitter = check_cv(
            count if self.cv is None else self.cv, problem.data.labels, classifier=True
        )
        folds = check_folds(splitter.split(X, labels, **for_split), len(labels))
        scorers = [self._fold_scorer(X, labels, problem.classes, for_score, Cs, r) for r in ratios]

        penalty_paths = [PenaltyPath(problem, options, ratio) for ratio in ratios]
        with progress_bar(options.progress, "fit", len(folds) * len(ratios) * len(Cs)) as advance:
            runs = [
                list(cross_validate(path, strengths, folds, scorer, advance))
                for path, scorer in zip(penalty_paths, scorers, strict=True)
            ]
        scores = np.array([[fold_scores for _, fold_scores in run] for run in runs]).swapaxes(0, 1)
        shape = problem.data.shape
        paths = np.full((*scores.shape, shape.n_scores, shape.n_features), np.nan)
        n_iter = np.zeros(scores.shape, np.int32)
        for ratio, fold in np.ndindex(len(ratios), len(folds)):
            for c, (model, _) in enumerate(runs[ratio][fold][0]):
                paths[fold, ratio, c] = np.column_stack(self._symmetric(model))
                n_iter[fold, ratio, c] = model.n_iter

        # Ties go to the first C, and then to the first ratio.
        c, ratio = divmod(int(mean_scores(scores).T.argmax()), len(ratios))
        guide = next(fits for fits, _ in runs[ratio] if fits)[c : c + 1]
        if self.refit:
            best, fits = (Cs[c], ratios[ratio]), penalty_paths[ratio].fit(strengths[[c]], guide)
            report_each(fits, options)
            self._adopt(fits[0].model)
        else:
            best = self._adopt_average(guide[0].model, scores, paths, Cs, ratios)
        self.Cs_ = Cs
        self._record(
            *best, ratios, scores, paths if self.fit_intercept else paths[..., :-1], n_iter
        )
        return self

    def _grid(self) -> tuple[np.ndarray, list[float]]:
        if isinstance(self.Cs, Integral):
            require_count("Cs", self.Cs)
        Cs = np.logspace(-4, 4, int(self.Cs)) if isinstance(self.Cs, Integral) else self.Cs
        Cs = as_numbers(Cs, "Cs").astype(float)
        if Cs.ndim != 1 or not len(Cs) or not (Cs > 0).all():
            raise ValueError(f"Cs must be a count, or a list of positive numbers, not {self.Cs!r}.")
        require_choice("penalty", self.penalty, ("deprecated", "l1", "l2", "elasticnet"))
        if self.penalty in ("l1", "l2") or (self.penalty == "deprecated" and not self._has_ratios):
            return Cs, [float(self.penalty == "l1")]
        if not self._has_ratios or np.ndim(self.l1_ratios) != 1 or not len(self.l1_ratios):
            raise ValueError(f"l1_ratios must be a list of numbers, not {self.l1_ratios!r}.")
        for ratio in self.l1_ratios:
            require_number("l1_ratios", ratio, 0, 1)
        return Cs, list(self.l1_ratios)

    @property
    def _has_ratios(self) -> bool:
        return not isinstance(self.l1_ratios, str | None)

    @property
    def _scoring(self) -> Any:
        return "accuracy" if self.scoring in ("warn", None) else self.scoring

    def _fold_scorer(
        self,
        X: Any,
        labels: np.ndarray,
        classes: np.ndarray,
        extras: Any,
        Cs: np.ndarray,
        ratio: float,
    ) -> Scorer:
        if isinstance(self._scoring, str) or hasattr(self._scoring, "_score_func"):
            return make_scorer(self._scoring, classes, extras)
        extras = accepted(self._scoring, extras)
        shared = LogisticRegression._get_param_names() & self.get_params(deep=False).keys()
        settings: Any = {name: getattr(self, name) for name in shared} | {"l1_ratio": ratio}

        def score(data: Batch, test: np.ndarray, fits: Sequence[Fitted]) -> np.ndarray:
            held_out, arguments = take_rows(X, test), take_arguments(extras, test, len(labels))
            estimators = (
                LogisticRegression(C=C, **settings)._adopt(fit.model)
                for C, fit in zip(Cs.tolist(), fits, strict=True)
            )
            return np.array(
                [self._scoring(e, held_out, labels[test], **arguments) for e in estimators]
            )

        return score

    def _adopt_average(
        self,
        like: Model,
        scores: np.ndarray,
        paths: np.ndarray,
        Cs: np.ndarray,
        ratios: list[float],
    ) -> tuple[float, float]:
        """The mean of each fold's best fit. Returns the means of their C and ratio."""
        folds = np.flatnonzero(~np.isnan(scores).any(axis=(1, 2)))
        c, ratio = np.divmod(scores[folds].mT.reshape(len(folds), -1).argmax(axis=1), len(ratios))
        mean = paths[folds, ratio, c].mean(axis=0)
        self._adopt(replace(like, coef=mean[:, :-1], intercept=mean[:, -1], objective=np.nan))
        return Cs[c].mean(), np.take(ratios, ratio).mean()

    def _record(self, C: float, ratio: float, ratios: list[float], *grids: np.ndarray) -> None:
        """`grids` are the scores, paths and iterations, each (folds, ratios, Cs, ...)."""
        self.l1_ratios_ = np.array(ratios if self._has_ratios else [None])
        if not self.use_legacy_attributes:
            self.C_, self.l1_ratio_ = float(C), float(ratio)
            self.scores_, self.coefs_paths_, self.n_iter_ = grids
            return
        scores, paths, n_iter = (g.swapaxes(1, 2) if self._has_ratios else g[:, 0] for g in grids)
        classes = self.classes_[-len(self.coef_) :]
        self.C_ = np.full(len(classes), C)
        self.l1_ratio_ = np.full(len(classes), float(ratio))
        self.scores_ = {label: scores.copy() for label in classes}
        self.coefs_paths_ = dict(zip(classes, np.moveaxis(paths, -2, 0), strict=True))
        self.n_iter_ = n_iter[None]

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The score by `scoring`."""
        y, sample_weight = pair_rows(X, {"y": y, "sample_weight": sample_weight}, True)[0].values()
        _, arguments = self._route("score", sample_weight, params)
        return get_scorer(self._scoring)(self, X, y, **arguments)

    def _route(self, method: str, sample_weight: Any, params: dict[str, Any]) -> tuple[Any, Any]:
        """The arguments of the splitter, and those of the scorer."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = routing.process_routing(self, method, **weights, **params)
            return routed.splitter.split if method == "fit" else {}, routed.scorer.score
        if params:
            raise ValueError(
                f"Passing extra keyword arguments to {method} is only supported if "
                f"enable_metadata_routing=True. These were given: {sorted(params)}."
            )
        return {}, weights

    def get_metadata_routing(self) -> Any:
        """How `fit` and `score` pass metadata on to the splitter and the scorer."""
        splitting = routing.MethodMapping().add(caller="fit", callee="split")
        scoring = routing.MethodMapping().add(caller="fit", callee="score")
        scoring.add(caller="score", callee="score")
        router = routing.MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=splitting)
        return router.add(scorer=get_scorer(self._scoring), method_mapping=scoring)
