"""The library's mathematics in plain NumPy: the tests' oracle and the benchmarks' baseline.

Nothing here checks its input. ``y`` holds class indices, and ``coef`` is (p,) or (1, p) for two
classes and (K, p) for more.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def sigmoid(z: ArrayLike) -> Any:
    """1 / (1 + exp(-z)), without overflow."""
    z = np.asarray(z)
    return np.exp(np.minimum(z, 0)) / (1 + np.exp(-np.abs(z)))


def softplus(z: ArrayLike) -> Any:
    """log(1 + exp(z)), without overflow."""
    z = np.asarray(z)
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def log_sigmoid(z: ArrayLike) -> Any:
    """log(sigmoid(z)), without underflow."""
    return -softplus(np.negative(z))


def odds(p: ArrayLike) -> Any:
    """p / (1 - p)."""
    p = np.asarray(p)
    with np.errstate(divide="ignore"):
        return p / (1 - p)


def logit(p: ArrayLike) -> Any:
    """log(odds(p)), the inverse of the sigmoid."""
    p = np.asarray(p)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Near 1/2 the odds round to 1, and their log would lose every digit.
        return np.where(p < 0.25, np.log(odds(p)), 2 * np.arctanh(2 * p - 1))[()]


def logistic_cdf(x: ArrayLike, loc: ArrayLike = 0, scale: Any = 1) -> Any:
    """The distribution function of the logistic distribution."""
    return sigmoid(np.subtract(x, loc) / scale)


def logistic_pdf(x: ArrayLike, loc: ArrayLike = 0, scale: Any = 1) -> Any:
    """The density of the logistic distribution."""
    tail = np.exp(-np.abs(np.subtract(x, loc) / scale))
    return tail / (1 + tail) ** 2 / scale


def logsumexp(z: ArrayLike, axis: int = -1) -> Any:
    """log(sum(exp(z))) along an axis, without overflow."""
    shift = _finite_max(z, axis)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(z - shift).sum(axis=axis)) + shift.squeeze(axis)


def softmax(z: ArrayLike, axis: int = -1) -> Any:
    """exp(z) / sum(exp(z)) along an axis, without overflow."""
    terms = np.exp(z - np.max(z, axis=axis, keepdims=True))
    return terms / terms.sum(axis=axis, keepdims=True)


def log_softmax(z: ArrayLike, axis: int = -1) -> Any:
    """log(softmax(z)) along an axis, without underflow."""
    shifted = z - _finite_max(z, axis)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


def nll(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> float:
    """The negative log-likelihood, summed over the rows."""
    z, y = _scores(_as_floats(X), coef, intercept, offset), np.asarray(y)
    if z.shape[1] == 1:
        return _total(softplus(_signs(y, z) * z[:, 0]), weights)
    return _total(-log_softmax(z)[np.arange(len(y)), y], weights)


def nll_and_gradient(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> tuple[float, Array, Any]:
    """The negative log-likelihood and its gradients, shaped as `coef` and `intercept`."""
    X, y = _as_floats(X), np.asarray(y)
    z = _scores(X, coef, intercept, offset)
    if z.shape[1] == 1:
        signs = _signs(y, z)
        against = signs * z[:, 0]
        losses, residuals = softplus(against), (signs * sigmoid(against))[:, None]
    else:
        observed = np.arange(len(y)), y
        log_proba = log_softmax(z)
        losses, residuals = -log_proba[observed], np.exp(log_proba)
        residuals[observed] -= 1
    if weights is not None:
        residuals *= np.asarray(weights)[:, None]
    coef_gradient = (residuals.T @ X).astype(np.float64).reshape(np.shape(coef))
    per_class = residuals.sum(axis=0, dtype=np.float64)
    intercept_gradient = per_class if np.ndim(intercept) else per_class.sum()
    return _total(losses, weights), coef_gradient, intercept_gradient


def hessian(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike = 0.0,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The Hessian of `nll`, class by class, each with its intercept first. `y` drops out."""
    X = _as_floats(X)
    z = _scores(X, coef, intercept, offset)
    n_scores, width = z.shape[1], 1 + X.shape[1]
    proba = sigmoid(z) if n_scores == 1 else softmax(z)
    weighted = proba if weights is None else proba * np.asarray(weights, X.dtype)[:, None]
    design = np.column_stack([np.ones(len(X), X.dtype), X])
    blocks = np.empty((n_scores, width, n_scores, width))
    for j in range(n_scores):
        for k in range(j + 1):
            curvature = weighted[:, j] * ((j == k) - proba[:, k])
            blocks[j, :, k] = blocks[k, :, j] = (design.T * curvature) @ design
    return blocks.reshape(n_scores * width, n_scores * width)


def ordinal_nll(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    thresholds: ArrayLike,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> float:
    """Of proportional odds, where P(y ≤ k) = sigmoid(thresholds[k] - x·coef - offset)."""
    z, y = _scores(_as_floats(X), coef, 0.0, offset).ravel(), np.asarray(y)
    cuts = np.concatenate([[-np.inf], np.asarray(thresholds), [np.inf]])
    # σ(u) - σ(l) = σ(u) σ(-l) (1 - exp(l - u))
    losses = (
        softplus(z - cuts[y + 1]) + softplus(cuts[y] - z) - np.log(-np.expm1(-np.diff(cuts)))[y]
    )
    return _total(losses, weights)


def conditional_nll(
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike,
    coef: ArrayLike,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> float:
    """Of conditional logit, given each group's number of successes. Its rows share a weight."""
    z, y = _scores(_as_floats(X), coef, 0.0, offset).ravel(), np.asarray(y)
    losses = np.zeros(len(z))
    for group in np.unique(groups):
        rows = np.flatnonzero(np.asarray(groups) == group)
        logs = np.append(0, np.full(y[rows].sum(), -np.inf))  # Of the sums over sets of each size.
        for score in z[rows]:
            logs[1:] = np.logaddexp(logs[1:], logs[:-1] + score)
        losses[rows[0]] = logs[-1] - z[rows] @ y[rows]
    return _total(losses, weights)


def gradient_descent(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    tol: float = 1e-6,
    max_iter: int = 10_000,
) -> tuple[Array, Array]:
    """Fit by steepest descent on standardised columns, and return (coef, intercept).

    It stops when no entry of the gradient exceeds `tol` times the objective.
    """
    problem = _Problem(X, y, l2=l2, weights=weights, offset=offset, intercept=intercept)
    theta, rate = np.zeros(problem.free.shape), 1.0 / len(problem.y)
    for _ in range(max_iter):
        value, gradient = problem.value_and_gradient(theta)
        if np.abs(gradient).max() <= tol * value:
            break
        rate = problem.backtrack(theta, value, gradient, step=gradient, rate=1.5 * rate)
        theta -= rate * gradient
    return problem.in_original_units(theta)


def newton(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    tol: float = 1e-14,
    max_iter: int = 200,
) -> tuple[Array, Array]:
    """Fit by Newton's method on standardised columns, and return (coef, intercept).

    It stops after a step whose decrement is at most `tol` times the objective.
    """
    problem = _Problem(X, y, l2=l2, weights=weights, offset=offset, intercept=intercept)
    theta, free = np.zeros(problem.free.shape), problem.free
    for _ in range(max_iter):
        value, gradient = problem.value_and_gradient(theta)
        step = np.zeros_like(theta)
        step[free] = np.linalg.solve(problem.free_hessian(theta), gradient[free])
        theta -= problem.backtrack(theta, value, gradient, step=step, rate=1.0) * step
        if np.vdot(gradient, step) <= tol * value:
            break
    return problem.in_original_units(theta)


class _Problem:
    """The penalised objective on standardised columns; a row of `theta` is (intercept, *coef)."""

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        l2: ArrayLike,
        weights: ArrayLike | None,
        offset: ArrayLike | None,
        intercept: bool,
    ) -> None:
        X = np.asarray(X, dtype=np.float64)
        self.centre = X.mean(axis=0) if intercept else np.zeros(X.shape[1])
        self.X, self.y = X - self.centre, np.asarray(y)
        # Counting the penalty keeps a tiny column from getting a huge curvature.
        spread = np.sqrt(((self.X**2).sum(axis=0) + l2) / len(X))
        self.scale = np.where(spread > 0, spread, 1.0)
        self.X /= self.scale
        self.l2 = np.append(0.0, l2 / self.scale**2)
        self.per_row: dict[str, Any] = {"weights": weights, "offset": offset}

        n_classes = int(self.y.max()) + 1
        self.is_softmax = n_classes > 2 and bool(self.l2.any())
        self.free = np.ones((n_classes if n_classes > 2 else 1, len(self.l2)), dtype=bool)
        self.free[:, 0] = intercept
        if n_classes > 2:  # Only a penalty pins down what all classes have in common.
            self.free[-1] &= self.l2 > 0

    def value(self, theta: Array) -> float:
        return nll(*self._arguments(theta), **self.per_row) + self._penalty(theta)

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        loss, by_coef, by_intercept = nll_and_gradient(*self._arguments(theta), **self.per_row)
        gradient = np.column_stack([by_intercept, by_coef]) + self.l2 * theta
        return loss + self._penalty(theta), gradient * self.free

    def free_hessian(self, theta: Array) -> Array:
        whole = hessian(*self._arguments(theta), **self.per_row)
        whole += np.diag(np.tile(self.l2, len(theta)))
        return whole[np.ix_(self.free.ravel(), self.free.ravel())]

    def backtrack(
        self, theta: Array, value: float, gradient: Array, step: Array, rate: float
    ) -> float:
        """Halve `rate` until the step gains a fair share of what the slope promises."""
        promised, rounding = np.vdot(gradient, step), 1e-14 * value
        while self.value(theta - rate * step) > value - 0.25 * rate * promised + rounding:
            rate /= 2
        return rate

    def in_original_units(self, theta: Array) -> tuple[Array, Array]:
        coef = theta[:, 1:] / self.scale
        intercept = theta[:, 0] - coef @ self.centre
        return coef, intercept - intercept.mean() if self.is_softmax else intercept

    def _arguments(self, theta: Array) -> tuple[Array, Array, Array, Array]:
        return self.X, self.y, theta[:, 1:], theta[:, 0]

    def _penalty(self, theta: Array) -> float:
        return float((self.l2 * theta**2).sum() / 2)


def _finite_max(z: ArrayLike, axis: int) -> Array:
    """The shift that keeps exp from overflowing. An infinite one would turn z into NaN."""
    largest = np.max(z, axis=axis, keepdims=True)
    return np.where(np.isfinite(largest), largest, 0)


def _as_floats(X: ArrayLike) -> Array:
    X = np.asarray(X)
    return X if X.dtype == np.float32 else X.astype(np.float64, copy=False)


def _scores(X: Array, coef: ArrayLike, intercept: ArrayLike, offset: ArrayLike | None) -> Array:
    """One column of scores per row of `coef`, in the dtype of X."""
    z: Array = X @ np.atleast_2d(np.asarray(coef, X.dtype)).T
    z += np.asarray(intercept, X.dtype)
    if offset is not None:
        z += np.reshape(offset, z.shape)
    return z


def _signs(y: Array, z: Array) -> Array:
    """+1 for class 0 and -1 for class 1: times z, the log-odds against the observed class."""
    return 1 - 2 * y.astype(z.dtype)


def _total(losses: Array, weights: ArrayLike | None) -> float:
    return float(np.sum(losses if weights is None else losses * weights, dtype=np.float64))
