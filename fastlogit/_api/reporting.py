"""Tells the user what went wrong with a fit, and what to do."""

from __future__ import annotations

import sys
import warnings
from collections import defaultdict
from pathlib import Path

from .._data.messages import listed
from .._results.model import Model
from .._solvers.control import Solution
from ..exceptions import RankWarning, SeparationWarning
from .options import Options

PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]


def warn(message: str, category: type[Warning]) -> None:
    """Points at the first line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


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
            "combinations of others. Their coefficients are arbitrary. Add a penalty (l2=1).",
            RankWarning,
        )
    if model.status == "separated":
        warn(_separation(model), SeparationWarning)
    elif not model.converged:
        cause = {
            "max_iter": f"it reached max_iter={options.max_iter}. Raise that, or the penalty",
            "stalled": "rounding errors stopped it. Look for extreme values in X or the offset",
            "stopped": "the callback stopped it",
        }[model.status]
        warn(f"The fit did not converge: {cause}.", options.convergence_warning)


def _separation(model: Model) -> str:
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
    firth = ", use firth=True" if len(model.classes) == 2 else ""
    return (
        f"The classes are separated by {', '.join(names)}: some rows are predicted perfectly, so "
        "these coefficients (`model.separating`) have no finite estimate. "
        f"Add a penalty (l2=1){firth}, or remove these columns or merge their rare levels."
    )
