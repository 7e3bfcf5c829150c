"""The negative log-likelihood and its derivatives, for callers with solvers of their own."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.matrices import as_numbers, read_design
from .._data.targets import read_indices, read_offset, read_weights
from .._kernels.linalg import all_finite, unfold_pairs
from .._objective.batch import Batch
from .._objective.costs import hessian_bytes, require_memory
from .._objective.evaluation import Evaluation, Request, Sketch, Structure
from .._objective.objective import PLAIN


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
    return _evaluate(X, y, coef, intercept, weights, offset, Request(gradient=False)).loss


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
    request = Request(sketch=Sketch(Structure.WHOLE))
    sums = _evaluate(X, y, coef, intercept, weights, offset, request)
    return unfold_pairs(sums.hessian, sums.gradient.shape[1])


def _evaluate(
    X: Any, y: Any, coef: Any, intercept: Any, weights: Any, offset: Any, request: Request
) -> Evaluation:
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

    centre, _, is_moderate = design.find_frame(True) if design.is_single else (None, None, False)
    for single in (True, False) if is_moderate and centre is None else (False,):
        if request.sketch:
            request = request._replace(sketch=request.sketch._replace(single=single))
        with np.errstate(all="ignore"):
            sums = batch.evaluate(theta, None, request, single)
        if math.isfinite(sums.loss) and all_finite(sums.gradient):
            return sums
    for name, values in (("coef", coef), ("intercept", intercept)):
        if not np.isfinite(values).all():
            raise ValueError(f"{name} must be finite.")
    batch.refuse(schema)
