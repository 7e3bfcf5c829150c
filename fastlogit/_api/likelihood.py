"""The negative log-likelihood and its derivatives, for callers with solvers of their own."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.matrices import as_numbers, read_design
from .._data.targets import read_indices, read_offset, read_weights
from .._inference.information import EXACT_HESSIAN
from .._kernels.linalg import all_finite, unfold_pairs
from .._kernels.plain import read_plain
from .._kernels.threads import BRIEF, brief_shards
from .._objective.batch import Batch
from .._objective.costs import Shape, hessian_bytes, require_memory
from .._objective.evaluation import Evaluation, Request
from .._objective.objective import PLAIN

FEW = 4_000_000  # Entries of X.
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
    sums = _evaluate(X, y, coef, intercept, weights, offset, PLAIN)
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
    is_bare = weights is None and offset is None and type(X) is np.ndarray and X.size < FEW
    if is_bare and (sums := _evaluate_few(X, y, coef, intercept, request)):
        return sums
    design, schema = read_design(X)
    if schema.levels:
        raise TypeError("X has categorical columns. Only fits and models take those.")
    coef, intercept = as_numbers(coef, "coef"), as_numbers(intercept, "intercept")
    n, p, width = design.n_rows, design.n_columns, len(coef) if coef.ndim == 2 else 1
    if coef.shape not in ((p,), (width, p)) or width == 0:
        raise ValueError(f"coef must have shape ({p},) or (K, {p}) to fit X, not {coef.shape}.")
    if intercept.shape not in ((), (1,), (width,)):
        raise ValueError(
            f"intercept must be a number or have shape ({width},), not {intercept.shape}."
        )
    theta = schema.to_theta(coef.reshape(width, p), intercept)
    labels = read_indices(y, n, max(width, 2))
    weights, offset = read_weights(weights, n), read_offset(offset, n, width)
    batch = Batch(design, theta[0], labels, None, weights, offset, width=width)
    if request.sketch:
        require_memory(hessian_bytes(batch.shape), "The Hessian", "Use fewer columns or classes.")

    for single in (True, False) if design.is_single and design.suits_float32() else (False,):
        if request.sketch:
            request = request._replace(sketch=request.sketch._replace(single=single))
        with np.errstate(all="ignore"):
            sums = batch.evaluate(theta, None, request, single)
        if _is_finite(sums):
            return sums
    for name, values in (("coef", coef), ("intercept", intercept)):
        if not np.isfinite(values).all():
            raise ValueError(f"{name} must be finite.")
    batch.refuse(schema)


def _evaluate_few(X: Any, y: Any, coef: Any, intercept: Any, request: Request) -> Evaluation | None:
    """A brief pass with no setup. None for anything else, or anything wrong."""
    if (plain := read_plain(X, y, coef, intercept)) is None:
        return None
    rows, theta = plain
    (n, p), width = X.shape, theta.shape[1]
    single, team = X.itemsize == 4 and rows.design.suits_float32(), (1, 1)
    if (n * theta.size + theta.size**2) * (theta.size if request.sketch else 1) > 20_000:
        time = Shape(n, p, p, p * X.itemsize, 0, width).pass_time(single)
        if request.sketch or time + theta.size > BRIEF:
            return None
        team = brief_shards(time, 3 * theta.size, None)
    gradient = np.zeros(theta.shape)
    pairs = np.zeros((width * (width + 1) // 2, 1 + p, 1 + p)) if request.sketch else None
    wanted = gradient if request.gradient else None
    loss, _ = rows.accumulate(
        0, n, single, theta, None, wanted, None, None, None, pairs, None, *team
    )
    sums = Evaluation(loss, 0, gradient, None, None, pairs)
    return sums if _is_finite(sums) else None


def _is_finite(sums: Evaluation) -> bool:
    return math.isfinite(sums.loss) and all_finite(sums.gradient)
