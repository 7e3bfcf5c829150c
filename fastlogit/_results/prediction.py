"""From coefficients and new rows to scores, probabilities and classes."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from .._data.design import Design
from .._data.matrices import read_design, refuse_values
from .._data.messages import require_choice
from .._data.schema import Schema
from .._data.targets import read_offset
from .._kernels.predict import Output, predict_few
from .._objective.memory import require_memory

Unseen = Literal["error", "zero"]


def read_rows(
    schema: Schema, coef: np.ndarray, intercept: np.ndarray, X: Any, unseen: Unseen
) -> tuple[Design, np.ndarray]:
    """X matched to the schema, and the coefficients laid out for it."""
    require_choice("unseen", unseen, ("error", "zero"))
    design, _ = read_design(X, schema, unseen)
    return design, schema.to_theta(coef, intercept, design.n_columns)


def apply_coefficients(
    schema: Schema,
    coef: np.ndarray,
    intercept: np.ndarray,
    X: Any,
    output: Output,
    offset: Any = None,
    unseen: Unseen = "error",
    threads: int | None = None,
) -> np.ndarray:
    is_simple = offset is None and unseen == "error" and not schema.levels
    if is_simple and (result := predict_few(X, coef, intercept, output)) is not None:
        return result
    design, theta = read_rows(schema, coef, intercept, X, unseen)
    if output != Output.CLASSES:
        require_memory(8 * design.n_rows * len(coef), "The result", "Predict in batches.")
    offset = read_offset(offset, design.n_rows, len(coef))
    result, is_finite = design.apply(theta, output, offset, threads)
    if not is_finite:
        if not np.isfinite(theta).all():
            raise ValueError("The model's coefficients are not finite.")
        refuse_values(design, schema)
    return result


def link(scores: np.ndarray, output: Output) -> np.ndarray:
    """The same kernel for scores of any leading shape, as the offset of a design of no columns."""
    *leading, n_scores = scores.shape
    flat = np.ascontiguousarray(scores).reshape(-1, n_scores)
    result, _ = Design(len(flat), ()).apply(np.zeros((1, n_scores)), output, flat)
    return result.reshape(*leading, *result.shape[1:])
