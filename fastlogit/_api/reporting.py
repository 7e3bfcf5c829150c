"""Tells the user what went wrong with a fit, and what to do."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from .._data.messages import listed
from .._data.schema import Schema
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
    if model.status == "separated":
        warn(_separation(solution.separating, model._schema, len(model.classes)), SeparationWarning)
    elif not model.converged:
        cause = {
            "max_iter": f"it reached max_iter={options.max_iter}. Raise that, or the penalty",
            "stalled": "rounding errors stopped it. Look for extreme values in X or the offset",
            "stopped": "the callback stopped it",
        }[model.status]
        warn(f"The fit did not converge: {cause}.", options.convergence_warning)


def _separation(features: Sequence[int], schema: Schema, n_classes: int) -> str:
    if features == (0,):
        return (
            "A class has no weight, so it is separated from the others and its intercept has no "
            "finite optimum. Remove that class."
        )
    by_column: dict[int, list[int]] = {}
    for feature in features:
        by_column.setdefault(int(schema.sources[feature - 1]), []).append(feature - 1)
    names = [
        listed(schema.feature_names(own))
        if len(own) <= 3
        else f"{schema.name(column)} ({len(own):,} levels)"
        for column, own in by_column.items()
    ]
    firth = ", use firth=True" if n_classes == 2 else ""
    return (
        f"The classes are separated by {listed(names)}: some rows are predicted perfectly, so no "
        "finite optimum exists and the size of these coefficients means nothing. "
        f"Add a penalty (l2=1){firth}, or remove these columns or merge their rare levels."
    )
