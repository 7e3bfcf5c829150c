"""The negative log-likelihood and its derivatives, for callers with solvers of their own."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import as_numbers
from .._data.inputs import read_inputs, review_columns
from .._data.memory import require_memory
from .._data.targets import read_indices, read_offset, read_weights
from .._kernels.linalg import all_finite, unfold_pairs
from .._kernels.plain import read_plain
from .._objective.batch import Batch
from .._objective.evaluation import EXACT_HESSIAN, GRADIENT, Evaluation, Request
from .._objective.logit import BINARY, Softmax

FEW_PARAMETERS = 1000
LOSS = Request(gradient=False)


def nll(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> float:
    """The negative log-likelihood, summed over the rows.

    Parameters
    ----------
    X : (n, p). float32 is computed in float32 blocks, which are summed in float64.
    y : (n,) class indices
    coef : (p,) or (1, p) for two classes, or (K, p) for softmax
    intercept : a number, or one for each row of `coef`
    weights : (n,)
    offset : (n,) for two classes, or (n, K)
    """
    return _evaluate(X, y, coef, intercept, weights, offset, LOSS).loss


def nll_and_gradient(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> tuple[float, np.ndarray, Any]:
    """`nll`, and its gradients in the shapes of `coef` and `intercept`, from one read of X."""
    sums = _evaluate(X, y, coef, intercept, weights, offset, GRADIENT)
    shape, by_class = np.asarray(intercept).shape, sums.gradient[0]
    for_intercept = by_class if math.prod(shape) == len(by_class) else by_class.sum(keepdims=True)
    for_coef = np.ascontiguousarray(sums.gradient[1:].T).reshape(np.shape(coef))
    return sums.loss, for_coef, for_intercept.reshape(shape)[()]


def hessian(
    X: Any,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> np.ndarray:
    """The Hessian of `nll`, class by class, each with its intercept first."""
    sums = _evaluate(X, y, coef, intercept, weights, offset, EXACT_HESSIAN)
    return unfold_pairs(sums.hessian, sums.gradient.shape[1])


def _evaluate(
    X: Any, y: Any, coef: Any, intercept: Any, weights: Any, offset: Any, request: Request
) -> Evaluation:
    is_bare = weights is None and offset is None and type(X) is np.ndarray
    if is_bare and (sums := _evaluate_few(X, y, coef, intercept, request)):
        return sums
    design, schema, per_row, *_ = read_inputs(X, {"y": y, "weights": weights, "offset": offset})
    y, weights, offset = per_row.values()
    if schema.levels:
        review_columns(schema, design.n_rows)
        raise TypeError("X has categorical columns. Only fits and models take those.")
    coef, intercept = as_numbers(coef, "coef"), as_numbers(intercept, "intercept")
    n, p, n_scores = design.n_rows, design.n_columns, len(coef) if coef.ndim == 2 else 1
    if coef.shape not in ((p,), (n_scores, p)) or n_scores == 0:
        raise ValueError(f"coef must have shape ({p},) or (K, {p}) to fit X, not {coef.shape}.")
    if intercept.shape not in ((), (1,), (n_scores,)):
        raise ValueError(
            f"intercept must be a number or have shape ({n_scores},), not {intercept.shape}."
        )
    theta = schema.to_theta(coef.reshape(n_scores, p), intercept)
    labels = read_indices(y, n, max(n_scores, 2))
    weights, offset = read_weights(weights, n), read_offset(offset, n, n_scores)
    family = BINARY if n_scores == 1 else Softmax(n_scores)
    batch = Batch(design, theta[0], labels, weights=weights, offset=offset, family=family)
    if request.sketch:
        require_memory(batch.shape.hessian_bytes(), "The Hessian", "Use fewer columns or classes.")

    for use_float32 in (True, False) if design.is_float32 and design.suits_float32() else (False,):
        if request.sketch:
            request = request._replace(sketch=request.sketch._replace(use_float32=use_float32))
        with np.errstate(all="ignore"):
            sums = batch.evaluate(theta, None, request, use_float32)
        if _is_finite(sums):
            return sums
    for name, values in (("coef", coef), ("intercept", intercept)):
        if not np.isfinite(values).all():
            raise ValueError(f"{name} must be finite.")
    batch.refuse(schema)


def _evaluate_few(X: Any, y: Any, coef: Any, intercept: Any, request: Request) -> Evaluation | None:
    """A pass with no setup. None for anything else, or anything wrong."""
    if (plain := read_plain(X, y, coef, intercept)) is None:
        return None
    rows, theta = plain
    pairs = None
    if request.sketch:
        if theta.size > FEW_PARAMETERS:  # A larger Hessian must first be checked against memory.
            return None
        size, n_scores = theta.shape
        pairs = np.empty((n_scores * (n_scores + 1) // 2, size, size))
    use_float32, gradient = X.itemsize == 4 and rows.design.suits_float32(), np.zeros(theta.shape)
    wanted = gradient if request.gradient else None
    scalars = rows.read(None, use_float32, theta, None, 0, wanted, None, None, None, pairs)
    sums = Evaluation(*scalars, gradient, None, None, pairs)
    return sums if _is_finite(sums) else None


def _is_finite(sums: Evaluation) -> bool:
    return math.isfinite(sums.loss) and all_finite(sums.gradient)
