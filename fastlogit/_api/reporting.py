"""Tells the user what went wrong with a fit, and what to do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from .._data.messages import MissingValueError, listed, warn
from .._results.model import Model
from .._solvers.control import Solution
from ..exceptions import RankWarning, SeparationWarning
from .options import Options

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def advising_on_missing(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For the entry points that take `missing`. Predictions and estimators share their errors."""

    @wraps(function)
    def advising(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return function(*args, **options)
        except ValueError as error:
            if options.get("missing") == "drop" and "row " in str(error):
                error.add_note("Rows are counted without those that were dropped.")
            elif isinstance(error, MissingValueError):
                error.args = (f'{error} With missing="drop", such rows are left out.',)
            raise

    return advising


def report(model: Model, solution: Solution, options: Options) -> None:
    if model.aliased:
        warn(
            "X is rank deficient. These columns are combinations of the intercept and earlier "
            f"columns, so their coefficients are fixed at 0: {listed(model.aliased)}.",
            RankWarning,
        )
    if not solution.is_identified:
        warn(
            "X is rank deficient, with too many unpenalised columns to name those that are "
            "combinations of others. Their coefficients are arbitrary. "
            f"{options.dialect.penalty_advice}.",
            RankWarning,
        )
    if model.status == "separated":
        if model.separating or not options.dialect.is_lenient:  # Bagging leaves classes out.
            warn(_separation(model, options), SeparationWarning)
    elif not model.converged:
        cause = {
            "max_iter": f"it reached max_iter={options.max_iter}. Raise that, or the penalty",
            "stalled": "rounding errors stopped it. Look for extreme values in X or the offset",
            "stopped": "the callback stopped it",
        }[model.status]
        warn(f"The fit did not converge: {cause}.", options.dialect.convergence_warning)


def _separation(model: Model, options: Options) -> str:
    if not model.separating:
        return (
            "A class has no weight, so it is separated from the others and its intercept has no "
            "finite optimum. Remove that class."
        )
    schema, by_column = model._schema, defaultdict(list)
    for feature in schema.features[model._inference.limits[:, 1:].any(axis=0)].tolist():  # type: ignore[index]
        by_column[int(schema.sources[feature])].append(feature)
    names = [
        listed(schema.feature_names(own))
        if len(own) <= 3
        else f"{schema.name(column)} ({len(own):,} levels)"
        for column, own in by_column.items()
    ]
    takes_firth = options.dialect.has_firth and options.solver == "auto"
    takes_firth &= options.covariance != "robust"
    firth = ", use firth=True" * (takes_firth and model._inference.suits_firth(len(model.classes)))
    return (
        f"The classes are separated by {', '.join(names)}: some rows are predicted perfectly, so "
        "these coefficients (`model.separating`) have no finite estimate. "
        f"{options.dialect.penalty_advice}{firth}, or remove these columns or merge their rare "
        "levels."
    )
