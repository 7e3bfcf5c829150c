"""The optimum of a problem, found slowly and in float64, by code that fastlogit does not share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, softmax

from benchmarks.peers.entrants import ENTRANTS, rivals
from benchmarks.peers.workloads import Problem


def optimum(problem: Problem) -> float:
    problem = replace(problem, X=problem.X.astype(np.float64))
    if problem.l1_ratio:  # Not smooth, so the likeliest peer finds it, at a tight tolerance.
        return problem.objective(*ENTRANTS[rivals(problem)[0]](problem, 1e-10))
    if not sp.issparse(problem.X):  # Centring moves only the intercept.
        problem = replace(problem, X=problem.X - problem.X.mean(0))
    return _newton(problem)


def _preconditioner(A: Any, curvature: Any, ridge: Any) -> Callable[[Any], Any]:
    """Per class: the Hessian's diagonal block for dense data, its diagonal for sparse data."""
    if sp.issparse(A):
        diagonal = A.multiply(A).T @ curvature + ridge
        return lambda G: G / diagonal
    blocks = [cho_factor((A.T * d) @ A + np.diag(ridge[:, 0])) for d in curvature.T]
    return lambda G: np.column_stack([cho_solve(b, g) for b, g in zip(blocks, G.T, strict=True)])


def _newton(problem: Problem) -> float:
    X, binary = problem.X, problem.n_classes == 2
    ones = np.ones((X.shape[0], 1))
    A = sp.hstack([X, ones], format="csr") if sp.issparse(X) else np.hstack([X, ones])
    Y = problem.y[:, None] if binary else np.eye(problem.n_classes)[problem.y]
    ridge = np.append(np.full(X.shape[1], 1 / problem.C), 0.0)[:, None]

    def value(W: Any) -> float:
        return problem.objective(W[:-1].T, W[-1])

    def newton_step(W: Any) -> tuple[Any, float]:
        P = expit(A @ W) if binary else softmax(A @ W, axis=1)
        gradient = A.T @ (P - Y) + ridge * W

        def hessian(V: Any) -> Any:
            R = P * (A @ V)
            return A.T @ (R - P * R.sum(1, keepdims=True)) + ridge * V

        def flat(apply: Callable[[Any], Any]) -> LinearOperator:
            return LinearOperator((W.size,) * 2, lambda v: apply(v.reshape(W.shape)).ravel())

        M = flat(_preconditioner(A, P * (1 - P), ridge))
        step = cg(flat(hessian), gradient.ravel(), rtol=1e-3, maxiter=200, M=M)[0]
        return step.reshape(W.shape), problem.C * float(step @ gradient.ravel())

    W = np.zeros((A.shape[1], Y.shape[1]))
    best = value(W)
    for _ in range(300):
        step, decrement = newton_step(W)
        if decrement < 1e-12 * best:
            return best
        while (trial := value(W - step)) > best:
            step /= 2
        W, best = W - step, trial
    raise RuntimeError("the reference solver did not converge")
