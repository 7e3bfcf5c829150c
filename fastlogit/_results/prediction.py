"""From coefficients and new rows to scores, probabilities and classes."""

from __future__ import annotations

from typing import Any, Literal, get_args

import numpy as np

from .._data.design import CHUNK_ITEMS, Design
from .._data.inputs import PerRow, pair_rows
from .._data.matrices import read_design, refuse_values
from .._data.memory import require_memory
from .._data.messages import require_choice
from .._data.schema import Schema
from .._data.targets import read_offset
from .._data.values import is_records
from .._kernels.predict import Output
from .._objective.registry import find_family
from .record import Unidentified

Unseen = Literal["error", "warn", "zero"]
UNSEEN = get_args(Unseen)
# An enum's attributes are slow beside the prediction of one row.
SCORES, CLASSES = Output.SCORES, Output.CLASSES
PROBABILITIES, LOG_PROBABILITIES = Output.PROBABILITIES, Output.LOG_PROBABILITIES
NEEDS_OFFSET = (
    "The model was fitted with an offset, so it needs one to predict. "
    "Pass these rows' offset, or offset=0 if they have none."
)


def read_rows(
    schema: Schema, X: Any, per_row: PerRow, unseen: Unseen, lenient: bool = False
) -> tuple[Design, PerRow]:
    """X matched to the schema, and the per-row arguments with columns in place of their names."""
    require_choice("unseen", unseen, UNSEEN)
    if type(X) is not np.ndarray and is_records(X):
        from .._data.records import Records, read_records

        records = Records(X)
        per_row = {name: records.argument(values) for name, values in per_row.items()}
        if schema.formula is not None:
            return schema.formula.read(X, unseen), per_row
        return read_records(records, schema, unseen, lenient), per_row
    per_row, named = pair_rows(X, per_row) if per_row else (per_row, ())
    return read_design(X, schema, unseen, named, lenient)[0], per_row


def working_thresholds(thresholds: np.ndarray, unidentified: Unidentified | None) -> np.ndarray:
    if unidentified is None:
        return thresholds
    return np.where(np.isnan(thresholds), unidentified.thresholds, thresholds)


def working_terms(
    coef: np.ndarray, intercept: np.ndarray, unidentified: Unidentified | None
) -> tuple[np.ndarray, np.ndarray]:
    """(coef, intercept), with stand-ins for those that are NaN."""
    if unidentified is None:
        return coef, intercept
    stand_ins = unidentified.stand_ins
    return (
        np.where(np.isnan(coef), stand_ins[..., 1:], coef),
        np.where(np.isnan(intercept), stand_ins[..., 0], intercept),
    )


def report_absent(
    design: Design, schema: Schema, is_absent: np.ndarray, unseen: Unseen, owners: Any = None
) -> None:
    """A level that a model's own rows lacked is unseen for it. `is_absent` is (models, levels).

    Each row is scored by the model that `owners` gives it, or else by all of them.
    """
    if unseen == "zero" or not is_absent.any():
        return
    from .._data.tables import report_unseen

    cells = design.sparse.to_csr().tocoo()
    levels = cells.col + design.n_dense - schema.n_numeric
    is_level = (levels >= 0) & (levels < schema.n_levels)
    rows, levels = cells.row[is_level], levels[is_level]
    lost = is_absent.max(axis=0)[levels] if owners is None else is_absent[owners[rows], levels]
    for entry in np.flatnonzero(lost)[:1]:
        row, place = rows[entry], schema.n_numeric + levels[entry]
        index = is_absent[:, levels[entry]].argmax() if owners is None else owners[row]
        model = f"model {index}" if len(is_absent) > 1 else "the model"
        report_unseen(schema.level(place), row, schema.sources[place], schema, unseen, model)


def apply_coefficients(
    schema: Schema,
    coef: np.ndarray,
    intercept: np.ndarray,
    X: Any,
    output: Output,
    offset: Any = None,
    unseen: Unseen = "error",
    threads: int | None = None,
    is_absent: np.ndarray | None = None,
    lenient: bool = False,
) -> np.ndarray:
    design, per_row = read_rows(
        schema, X, {} if offset is None else {"offset": offset}, unseen, lenient
    )
    if is_absent is not None:
        report_absent(design, schema, is_absent[None], unseen)
    theta = schema.to_theta(coef, intercept, design.n_columns)
    if output != Output.CLASSES:
        require_memory(8 * design.n_rows * len(coef), "The result", "Predict in batches.")
    offset = read_offset(per_row.get("offset"), design.n_rows, len(coef))
    result, is_finite = design.apply(theta, output, offset, threads)
    if not is_finite:
        if not np.isfinite(theta).all():
            raise ValueError("The model's coefficients are not finite.")
        refuse_values(design, schema)
    return result


def design_matrix(schema: Schema, X: Any, unseen: Unseen, as_sparse: bool) -> Any:
    design = read_rows(schema, X, {}, unseen)[0]
    if as_sparse:
        return design.to_csr()[:, 1 + schema.features]
    require_memory(24.0 * design.n_rows * schema.n_features, "The matrix", "Pass sparse=True.")
    if design.sparse is None:
        return design.dense_columns()[:, 1:]
    return design.to_csr()[:, 1 + schema.features].toarray()


def present(result: np.ndarray, output: Output, classes: Any) -> np.ndarray:
    """Labels for their indices, and no axis for a single score."""
    if output is CLASSES:
        return np.asarray(classes).take(result)
    return result[:, 0] if result.shape[1] == 1 else result


def link_of_family(
    family: str, scores: np.ndarray, thresholds: np.ndarray, n_classes: int, output: Output
) -> np.ndarray:
    """For another family than the logit. `thresholds` are the same for all rows, or each one's."""
    log_probabilities = find_family(family).log_probabilities
    if output is not CLASSES:
        require_memory(32.0 * scores.size * n_classes, "The result", "Predict in batches.")
        logs = log_probabilities(scores, thresholds)
        return np.exp(logs) if output is PROBABILITIES else logs
    found, size = np.empty(len(scores), np.intp), max(CHUNK_ITEMS // n_classes, 1)
    for first in range(0, len(scores), size):
        rows = slice(first, first + size)
        own = thresholds if thresholds.ndim == 1 else thresholds[rows]
        found[rows] = log_probabilities(scores[rows], own).argmax(axis=1)
    return found


def link(scores: np.ndarray, output: Output) -> np.ndarray:
    """The same kernel for scores of any leading shape, as the offset of a design of no columns."""
    *leading, n_scores = scores.shape
    flat = np.ascontiguousarray(scores).reshape(-1, n_scores)
    result, _ = Design(len(flat), ()).apply(np.zeros((1, n_scores)), output, flat)
    return result.reshape(*leading, *result.shape[1:])
