"""The mathematical problem behind a fit, evaluated in extended precision."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

LONG = np.longdouble


@dataclass(frozen=True)
class Problem:
    """Coefficients `theta` are (1 + features, classes), with the intercepts in the first row.

    With two classes the first is the reference. Rows of no weight are left out.
    """

    A: object  # [1, X], as an array or CSR.
    counts: np.ndarray  # (rows, classes): the weight of each class in each row.
    offset: np.ndarray  # (rows, classes). Minus infinity rules a class out.
    l1: np.ndarray  # (1 + features, 1)
    l2: np.ndarray
    lower: np.ndarray  # Shaped as theta. Both bounds are zero where there is no coefficient.
    upper: np.ndarray
    reference: int | None
    names: tuple[str, ...]  # Of the features.
    tol: float  # The default accuracy promise.

    @cached_property
    def long_A(self):
        return self.A.astype(LONG)

    @cached_property
    def weights(self):
        return self.counts.astype(LONG).sum(axis=1, keepdims=True)

    @property
    def has_intercept(self):
        return bool(self.upper[0].any())

    @property
    def unpenalised(self):
        return (self.l1 + self.l2)[:, 0] == 0

    @property
    def unrestricted(self):
        """The rows of theta that only the data determines."""
        return self.unpenalised & (np.isinf(self.lower) & np.isinf(self.upper)).any(axis=1)


def pose(
    X, counts, *, l1=0, l2=0, bounds=None, intercept=True, reference=None, offset=None, names=None
):
    """The problem that the manual describes for these options. X holds the features."""
    (n, p), n_classes = X.shape, counts.shape[1]
    if sparse.issparse(X):
        A = sparse.hstack([sparse.csr_array(np.ones((n, 1))), X], "csr", float)
    else:
        A = np.c_[np.ones(n), X]

    def column(first, values):
        return np.r_[first, np.broadcast_to(values, p)].astype(float)[:, None]

    lower, upper = (
        np.tile(column(end if intercept else 0, end if side is None else side), n_classes)
        for side, end in zip(bounds or (None, None), (-np.inf, np.inf), strict=True)
    )
    reference = 0 if n_classes == 2 else reference
    if reference is not None:
        lower[:, reference] = upper[:, reference] = 0
    shifts = np.zeros((n, n_classes))
    if offset is not None:
        shifts[:, int(n_classes == 2) :] = offset.reshape(n, -1)
    kept = np.flatnonzero(counts.any(axis=1))
    return Problem(
        A[kept], counts[kept].astype(float), shifts[kept], column(0, l1), column(0, l2), lower,
        upper, reference, tuple(names or (f"x{j}" for j in range(p))),
        max(min(1e-6, 0.01 / max(n, counts.sum())), 1e-13),
    )  # fmt: skip


def as_theta(coef, intercept):
    theta = np.c_[intercept, coef].T.astype(LONG)
    return np.c_[np.zeros(len(theta)), theta] if len(coef) == 1 else theta


class Point:
    """The objective at `theta`, and what else follows from its scores."""

    def __init__(self, problem, theta):
        self.problem, self.theta = problem, theta
        scores = problem.long_A @ theta + problem.offset
        top = np.arange(len(scores)), scores.argmax(axis=1)
        scores -= scores[top][:, None]
        odds = np.exp(scores)
        odds[top] = 0
        others = odds.sum(axis=1, keepdims=True)
        odds[top] = 1
        loss = (problem.counts * (np.log1p(others) - np.where(problem.counts, scores, 0))).sum()
        self.value = loss + (problem.l1 * abs(theta) + problem.l2 * theta**2 / 2).sum()
        self.probabilities = odds / (1 + others)
        self.residuals = problem.weights * self.probabilities - problem.counts
        self.residuals[top] = 0  # The likeliest class would cancel, so it takes the others' sum.
        self.residuals[top] = -self.residuals.sum(axis=1)

    @cached_property
    def gradient(self):
        """Without the L1 term."""
        return self.problem.long_A.T @ self.residuals + self.problem.l2 * self.theta

    @cached_property
    def sensitivity(self):
        """The change in the objective per relative error in the terms of the scores."""
        offset = np.nan_to_num(self.problem.offset, neginf=0)
        sizes = abs(self.problem.A) @ abs(self.theta).astype(float) + abs(offset)
        return float((abs(self.residuals) * sizes).sum())

    @property
    def ceiling(self):
        """The objective plus its own rounding error, so that noise is never a witness."""
        return self.value + 4 * np.finfo(LONG).eps * (self.value + self.sensitivity)
