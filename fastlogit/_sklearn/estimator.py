"""`LogisticRegression`."""

from __future__ import annotations

import math
import sys
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import exceptions, get_config
from sklearn.linear_model import _logistic

from .._api.fitting import CERTAIN, default_tolerance, fit_quietly
from .._api.many import fit_stack
from .._api.options import Options
from .._api.posing import pose
from .._api.problem import Problem
from .._api.reporting import report
from .._data.inputs import Inputs, empty_message, read_inputs
from .._data.messages import require_choice, warn
from .._data.stacks import one_against_rest
from .._data.targets import read_weights
from .._data.values import is_series, is_sparse
from .._objective.batch import Batch
from .._results.loading import load
from .._results.model import Model
from .._results.models import Models
from .._results.prediction import working_terms
from .callbacks import Tasks, reporting_tasks
from .parameters import constructor_like, is_set, read_options, require_number
from .predictions import Predictions
from .skl2onnx import register_when_imported


class Training(NamedTuple):
    inputs: Inputs
    problem: Problem
    options: Options
    rows: Batch
    classes: np.ndarray  # In y's own dtype.


class LogisticRegression(Predictions, _logistic.LogisticRegression):
    """scikit-learn's estimator, which here always reaches the optimum, or warns.

    It has the parameters and attributes of the installed version, and those marked as added.

    Parameters
    ----------
    C, alpha : the penalty's strength is 1 / C, or from scikit-learn 1.10 also alpha
    l1_ratio : the share of the penalty that is L1
    penalty : "l1", "l2", "elasticnet" or None. If given, it overrides `l1_ratio`.
    tol : the objective's relative distance from the optimum. It can only tighten the default.
    fit_intercept : whether to fit an intercept, which is never penalised
    class_weight : {label: weight}, "balanced" or None
    solver : any of scikit-learn's names. All mean "auto".
    max_iter : the most iterations
    verbose : whether to show a progress bar
    warm_start : whether to start from `coef_`. It changes only the time taken.
    n_jobs : the number of threads. None and -1 mean all.
    dual, intercept_scaling, random_state : accepted, and without effect on the optimum
    unseen : added. "warn", "zero" or "error", for a level that the fit did not see
        The first two score it as zero.
    covariance : added. "classical" or "robust", for the errors in `model_.summary()`.
    multi_class : added. "ovr" fits each of three or more classes against the rest.

    Attributes
    ----------
    model_ : the `fastlogit.Model`, or the `fastlogit.Models` of "ovr"
    coef_names_ : the name of each column of `coef_`. A level is `column[level]`.
    column_importances_ : for each column of X, the sum of its coefficients' sizes
    """

    __module__ = "fastlogit"  # Saved files name the class, so they get its public home.
    __init__ = constructor_like(_logistic.LogisticRegression)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit to an array, a sparse matrix or a table, and labels of any type.

        `params` go to the callbacks, if metadata routing is enabled.
        """
        strength, ratio = self._penalty()
        self._require_routing(params)
        training = self._read(X, y, sample_weight)
        options = training.options
        options.l1, options.l2 = strength * ratio, strength * (1 - ratio)
        if not getattr(self, "_skl_callbacks", None):
            return self._fit(training)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        with reporting_tasks(self, X, y, weights, params) as tasks:
            return self._fit(training, tasks)

    def set_callbacks(self, *callbacks: Any) -> Self:
        """As in scikit-learn 1.9 and later, but whatever the solver's name."""
        return super(_logistic.LogisticRegression, self).set_callbacks(*callbacks)

    def _fit(self, training: Training, tasks: Tasks | None = None) -> Self:
        _, problem, options, _, classes = training
        if self._is_ovr(training):
            self._adopt(self._fit_ovr(training, options), classes)
            self.n_iter_ = self.model_.n_iter.astype(np.int32)
            return self

        def describe(coef: np.ndarray, intercept: np.ndarray) -> dict[str, Any]:
            model = Model(
                coef=coef,
                intercept=intercept,
                classes=classes,
                status="stopped",
                objective=math.nan,
                gap=math.nan,
                n_passes=0,
                history=(),
                aliased=(),
                separating=(),
                _schema=problem.schema,
            )
            return {"model_": model, "classes_": classes, "coef_": coef, "intercept_": intercept}

        options.start = self._start(problem) if self.warm_start else None
        observer = None if tasks is None else tasks.observer(describe)
        model, solution = fit_quietly(problem, options, observer=observer)
        has_stopped = tasks is not None and tasks.has_stopped
        if not has_stopped:
            report(model, solution, options)
        self.n_iter_ = np.array(
            [tasks.n_ended if tasks and has_stopped else model.n_iter], np.int32
        )
        return self._adopt(model, classes)

    def _is_ovr(self, training: Training) -> bool:
        return self.multi_class == "ovr" and len(training.classes) > 2

    def _ovr_weights(self, training: Training) -> tuple[np.ndarray | None, str | None]:
        """(weights, class_weight) of each binary model. "balanced" weighs its own two classes."""
        if isinstance(self.class_weight, str):
            given = training.inputs.per_row["weights"]
            return read_weights(given, training.rows.shape.rows), self.class_weight
        return training.rows.weights, None

    def _fit_ovr(self, training: Training, options: Options) -> Models:
        (weights, class_weight), problem = self._ovr_weights(training), training.problem
        weighting = problem.weighting if self.class_weight in (None, "balanced") else "fractions"
        stack = one_against_rest(
            design=training.inputs.design,
            schema=problem.schema,
            labels=training.rows.labels,
            n_classes=len(problem.classes),
            weights=weights,
            weighting=weighting,
        )
        models = fit_stack(stack, options.but(class_weight=class_weight))
        if (models.status == "invalid").any():
            training.rows.refuse(problem.schema)
        return models

    def _require_routing(self, params: dict[str, Any]) -> None:
        if params and not get_config()["enable_metadata_routing"]:
            raise ValueError(
                "Passing extra keyword arguments to fit is only supported if "
                f"enable_metadata_routing=True. These were given: {sorted(params)}."
            )

    def _read(self, X: Any, y: Any, sample_weight: Any) -> Training:
        """The options have no penalty yet."""
        options = read_options(self)
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        if len(getattr(y, "shape", ())) == 2 and y.shape[1] == 1:
            warn(
                "A column-vector y was passed when a 1d array was expected.",
                exceptions.DataConversionWarning,
            )
        per_row = {"y": y, "weights": sample_weight, "offset": None, "clusters": None}
        inputs = read_inputs(X, per_row, lenient=True)
        problem = pose(inputs, options)
        rows, schema = problem.data, problem.schema
        assert isinstance(rows, Batch)
        if not schema.n_columns:
            raise ValueError(empty_message(rows.shape.rows, 0))
        if rows.labels is None:
            raise ValueError(
                "Unknown label type: continuous. The estimator takes class labels; "
                "fastlogit.fit also takes proportions and counts."
            )
        if schema.levels:
            _refuse_selection_by_coef()
        if self.tol is not None and self.tol < default_tolerance(problem):
            options.tol = self.tol
        return Training(
            inputs,
            problem,
            options,
            rows=rows,
            classes=_in_dtype(problem.classes, inputs.per_row["y"]),
        )

    def _penalty(self) -> tuple[float, float]:
        """(strength, l1_ratio)"""
        strength, C = getattr(self, "alpha", 1.0), getattr(self, "C", "deprecated")
        require_number("alpha", strength, 0, sys.float_info.max)
        if is_set(C) or not hasattr(self, "alpha"):
            require_number("C", C, 0, math.inf, positive=True)
            if strength != 1:
                raise ValueError("You must set either 'alpha' or the deprecated 'C', but not both.")
            strength = 1 / float(C)
        require_choice("penalty", self.penalty, ("deprecated", "l1", "l2", "elasticnet", None))
        if self.l1_ratio is not None:
            require_number("l1_ratio", self.l1_ratio, 0, 1)
        elif self.penalty == "elasticnet":
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        given = float(self.l1_ratio or 0)
        if self.penalty is None:
            if strength not in (0, 1):
                warn("Setting penalty=None will ignore the C and l1_ratio parameters.")
            return 0.0, 0.0
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty, given)
        if given not in (0, ratio):
            warn(f"penalty={self.penalty!r} overrides l1_ratio={given}.")
        return float(strength), ratio

    def _penalty_advice(self) -> str:
        strength = "C=1" if is_set(getattr(self, "C", "deprecated")) else "alpha=1"
        return f"Add a penalty ({strength}" + ', penalty="l2"' * (self.penalty is None) + ")"

    def _start(self, problem: Problem) -> Any:
        """The last fit, if it has this one's shape."""
        if not hasattr(self, "coef_") or problem.schema.levels:
            return None
        coef = self.coef_.toarray() if is_sparse(self.coef_) else self.coef_
        shape = problem.data.shape
        fits = np.shape(coef) == (shape.n_scores, shape.columns)
        return (coef, self.intercept_) if fits else None

    def _adopt(self, model: Model | Models, classes: np.ndarray) -> Self:
        self.model_, self.classes_, schema = model, classes, model._schema
        self.coef_, self.intercept_ = sklearn_form(model)
        self.n_features_in_ = schema.n_columns
        if schema.names is not None:
            self.feature_names_in_ = np.array(schema.names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        if hasattr(self, "alpha") or hasattr(self, "alphas"):
            self.solver_ = self.solver
        return self

    def _adopt_terms(self, terms: np.ndarray, like: Model, training: Training) -> Self:
        """Rows of `coef_` that no one fit gave, each with its intercept last."""
        coef, intercept = terms[:, :-1].copy(), terms[:, -1].copy()
        model: Any = replace(like, coef=coef, intercept=intercept, objective=math.nan, gap=math.nan)
        if self._is_ovr(training):
            model = Models.blank(
                len(terms),
                schema=like._schema,
                classes=like.classes,
                method=like._inference,
                groups=None,
            )
            model.coef[:, 0], model.intercept[:, 0], model.status[:] = coef, intercept, like.status
        return self._adopt(model, training.classes)

    @property
    def coef_names_(self) -> np.ndarray:
        return np.array(self._coefficients()[1].feature_names(), object)

    @property
    def column_importances_(self) -> np.ndarray:
        coef, schema = self._coefficients()
        owners = schema.sources[schema.features]
        return np.bincount(owners, abs(coef).sum(axis=0), schema.n_columns)

    def __getstate__(self) -> dict[str, Any]:
        """`model_` goes as its saved file, so that skops need trust only this class."""
        state = dict(super().__getstate__())
        if "model_" in state:
            with suppress(TypeError):  # The file cannot hold every type of label.
                self.model_.save(file := BytesIO())
                state["model_"] = file.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(state.get("model_"), bytes):
            state = state | {"model_": load(BytesIO(state["model_"]))}
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        """Theirs depend on the solver's name."""
        tags = super(_logistic.LogisticRegression, self).__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def sklearn_form(model: Model | Models) -> tuple[np.ndarray, np.ndarray]:
    """(coef, intercept). Softmax has no reference class there."""
    coef, intercept = working_terms(model.coef, model.intercept, model._unidentified)
    if isinstance(model, Models):
        limit = np.where(model.status == "one_class", CERTAIN, np.inf)
        return coef[:, 0].copy(), intercept[:, 0].clip(-limit, limit)
    if len(coef) > 1 and model._inference.method == "likelihood":
        return coef - coef.mean(axis=0), intercept - intercept.mean()
    return coef.copy(), intercept.copy()


def _in_dtype(classes: np.ndarray, y: Any) -> np.ndarray:
    """Strings and numbers that were read from objects or categories, in y's own dtype."""
    if not (isinstance(y, np.ndarray) or is_series(y) or hasattr(y, "iloc")):
        return classes
    dtype = np.asarray(getattr(y, "iloc", y)[:1]).dtype
    return classes.astype(dtype, copy=False) if dtype.kind in "Obiuf" else classes


def _refuse_selection_by_coef() -> None:
    """SelectFromModel would take each level's coefficient for that of a column."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("fastlogit."):
        frame = frame.f_back
    caller = frame and frame.f_locals.get("self")
    if getattr(caller, "importance_getter", None) in ("auto", "coef_"):
        raise ValueError(
            f"{type(caller).__name__} needs one number for each column, and `coef_` has one for "
            'each level of a categorical column. Give it importance_getter="column_importances_".'
        )


register_when_imported(LogisticRegression)
