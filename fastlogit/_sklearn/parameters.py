"""The estimators' parameters, which are those of the installed scikit-learn and a few more."""

from __future__ import annotations

import math
from collections.abc import Callable
from inspect import Parameter, signature
from numbers import Real
from typing import Any

import numpy as np
from sklearn import exceptions

from .._api.options import MAX_ITER, Dialect, Options, require_count
from .._data.messages import require_choice
from .._results.prediction import UNSEEN
from ..exceptions import ConvergenceWarning

# scikit-learn 1.10 has dropped the first two, which still mean something here.
ADDED = {
    "penalty": "deprecated",
    "n_jobs": None,
    "unseen": "warn",
    "covariance": None,
    "multi_class": "auto",
}
MULTI_CLASS = ("auto", "multinomial", "ovr", "deprecated")


class EstimatorConvergenceWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """Filters for either library's warning catch it."""


def constructor_like(theirs: Any) -> Callable[..., None]:
    """An `__init__` that has their parameters and ours."""
    parameters = dict(signature(theirs.__init__).parameters)
    parameters["max_iter"] = parameters["max_iter"].replace(default=MAX_ITER)
    for name, default in ADDED.items():
        parameters.setdefault(name, Parameter(name, Parameter.KEYWORD_ONLY, default=default))
    whole = signature(theirs.__init__).replace(parameters=list(parameters.values()))
    defaults = {name: each.default for name, each in list(parameters.items())[1:]}

    def __init__(self: Any, *args: Any, **given: Any) -> None:
        if args or not given.keys() <= defaults.keys():
            given = dict(list(whole.bind(self, *args, **given).arguments.items())[1:])
        vars(self).update(defaults, **given)

    __init__.__signature__ = whole  # type: ignore[attr-defined]
    return __init__


def is_set(value: Any) -> bool:
    """scikit-learn marks a default that it is about to change with one of these words."""
    return not (isinstance(value, str) and value in ("deprecated", "warn"))


def require_number(name: str, value: Any, low: float, high: float, positive: bool = False) -> None:
    is_number = type(value) is float or isinstance(value, Real)
    if not (is_number and low <= value <= high and (value > 0 or not positive)):
        opening = "(" if positive else "["
        raise ValueError(f"{name} must be a number in {opening}{low}, {high}], not {value!r}.")


def threads_of(n_jobs: Any) -> int | None:
    if not isinstance(n_jobs, int | np.integer | None):
        raise ValueError(f"n_jobs must be a whole number or None, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs and n_jobs > 0 else None


def read_options(estimator: Any) -> Options:
    """Without a penalty."""
    solvers = estimator._parameter_constraints["solver"][0].options
    require_choice("solver", estimator.solver, ("auto", *sorted(solvers - {"auto"})))
    require_choice("fit_intercept", estimator.fit_intercept, (True, False))
    require_choice("unseen", estimator.unseen, UNSEEN)
    require_choice("multi_class", estimator.multi_class, MULTI_CLASS)
    require_count("max_iter", estimator.max_iter, least=0)
    if estimator.tol is not None:
        require_number("tol", estimator.tol, 0, math.inf)
    options = Options(
        intercept=estimator.fit_intercept,
        threads=threads_of(estimator.n_jobs),
        progress=bool(estimator.verbose),
        covariance=estimator.covariance,
        class_weight=estimator.class_weight,
    )
    options.max_iter = estimator.max_iter  # It may be zero.
    options.dialect = Dialect(estimator._penalty_advice(), False, EstimatorConvergenceWarning, True)
    return options
