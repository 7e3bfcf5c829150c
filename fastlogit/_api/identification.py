"""A coefficient means the same in each of many models, or it is NaN.

Where a model's rows lack the baseline level, its fit takes another, and every level's coefficient
and the intercept then mean something else. The same goes for any column that is aliased there.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._core.penalty import Penalty
from .._data.design import Sparse
from .._data.stacks import ROWS, WEIGHT_ROW, X_ROW, Stack
from .._diagnosis.aliasing import aliased_features, level_direction
from .._objective.batch import Batch
from .._results.models import Models
from .._solvers.control import Separation
from .problem import Problem


def hide_unidentified(
    models: Models, stack: Stack, penalty: Penalty, problem_of: Callable[[int], Problem | None]
) -> None:
    schema, is_fitted = models._schema, np.isfinite(models.intercept).all(axis=1)
    if not (schema.levels or models.aliased):
        return
    has_constant = models._method.has_intercept or models.thresholds.size > 0
    is_absent = _absent_levels(stack) & is_fitted[:, None]
    is_unknown = np.pad(is_absent, ((0, 0), (1 + schema.n_numeric, 0)))  # As the design is.
    for column, level in schema.baselines.items():
        first = 1 + schema.first_level[column]
        lack_it = is_unknown[:, first + level].copy()
        is_unknown[lack_it, first : first + len(schema.levels[column])] = True
        is_unknown[lack_it, 0] |= has_constant
    is_unknown = np.column_stack([is_unknown[:, 0], schema.to_features(is_unknown[:, 1:])])

    if models.aliased:
        is_free = (penalty.is_unpenalised() & penalty.is_unbounded()).any(axis=1)
        if len(models.aliased) == is_fitted.sum():  # What all the rows alias, every model drops.
            pooled = _pooled(stack, is_fitted, has_constant)
            is_free[aliased_features(pooled, penalty)[0]] = False
        for index in models.aliased:
            problem = problem_of(index)
            assert problem is not None
            problem.schema, direction = schema, level_direction(problem.data, is_free)
            flat = Separation(direction=direction, undetermined=direction)
            is_unknown[index] |= problem.signs(flat, reference=None)[0] != 0
    if is_unknown.any():
        models.hide(is_unknown, is_absent)


def _absent_levels(stack: Stack) -> np.ndarray:
    """(models, levels): whether none of a model's rows that have weight has the level."""
    schema, design, count = stack.schema, stack.design, len(stack.places)
    if not schema.levels:
        return np.zeros((count, 0), bool)
    from scipy.sparse import csr_array

    n = design.n_rows
    has_weight = np.ones(n, bool) if stack.weights is None else stack.weights > 0
    if stack.groups is None:
        members = csr_array(has_weight.reshape(-1, n))
    else:
        members = csr_array((has_weight, np.arange(n), np.append(stack.places[:, X_ROW], n)))
    seen = (members @ Sparse(*design.sparse).to_csr()).toarray()[:, -schema.n_levels :]
    return np.broadcast_to(seen == 0, (count, schema.n_levels))


def _pooled(stack: Stack, is_fitted: np.ndarray, has_intercept: bool) -> Batch:
    """The rows of X that have weight in any of these models."""
    is_used = np.zeros(stack.design.n_rows, bool)
    for x_row, n, first in stack.places[is_fitted][:, [X_ROW, ROWS, WEIGHT_ROW]].tolist():
        is_used[x_row : x_row + n] |= stack.weights is None or stack.weights[first : first + n] > 0
    design = stack.design if is_used.all() else stack.design.take(np.flatnonzero(is_used))
    design = design.transformed(design.choose_transform(has_intercept, None)[0])
    return Batch(design, np.ones(2), np.zeros(design.n_rows, np.int32))
