"""What the solver needs of a loss whose rows are not plain logits.

Coefficients are one column: the design's features, and then any of the loss's own.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.evaluator import Evaluator
from .._core.loss import KnownNull
from .._core.metric import Dense, Metric
from .._core.penalty import Penalty
from .._kernels.linalg import cholesky, cholesky_solve, explain, multiply
from .batch import Batch
from .evaluation import Data, Evaluation

CANCELLED = 1e-13  # The share of a column's curvature that rounding may leave of nothing.


@dataclass
class Hessian:
    """[[gram, borderᵀ], [border, T]], where T is tridiagonal and is eliminated in linear time.

    T is `own` on its diagonal, plus a chain's Laplacian. The first link ties the chain down.
    """

    gram: np.ndarray  # Its upper triangle.
    border: np.ndarray
    own: np.ndarray
    links: np.ndarray

    def __post_init__(self) -> None:
        self.following = np.append(self.links[1:], 0)[: len(self.links)]
        self.pivots = _pivots(self.own, self.links) + self.following

    def whole(self) -> np.ndarray:
        if not len(self.own):
            return self.gram
        chain = np.diag(self.own + self.links + self.following) - np.diag(self.links[1:], 1)
        return np.block([[self.gram, self.border.T], [np.zeros(self.border.shape), chain]])

    def solve_chain(self, columns: np.ndarray) -> np.ndarray:
        pivots = np.where(self.pivots > 1e-290, self.pivots, np.inf)
        if len(pivots) < 2:
            return columns / pivots[:, None]
        from scipy.linalg.lapack import dpttrs

        return dpttrs(pivots, -self.links[1:] / pivots[:-1], columns)[0]

    def chain_variances(self) -> np.ndarray:
        """The diagonal of T's inverse, from the eliminations that start at its two ends."""
        backwards = _pivots(self.own[::-1], self.following[::-1])[::-1]
        with np.errstate(divide="ignore"):
            return 1 / (self.pivots - self.following + backwards - self.own)


def _pivots(own: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Each one's tie to the ground through those before it. No digits cancel, however stiff."""
    found, last = [], math.inf
    for curvature, link in zip(own.tolist(), links.tolist(), strict=True):
        found.append(last := curvature + (1 / (1 / link + 1 / last) if link and last else 0))
    return np.array(found)


class Bordered(Metric):
    """Solves with a `Hessian`. Features whose pivots are under their `floors` are dependent."""

    def __init__(self, penalty: Penalty, hessian: Hessian, floors: Any = 0.0) -> None:
        super().__init__(penalty)
        self.hessian, size = hessian, len(hessian.gram)
        self.responses = np.ascontiguousarray(hessian.solve_chain(hessian.border))
        self.factor = np.triu(hessian.gram)
        if len(hessian.own):
            self.factor -= np.triu(multiply(np.ascontiguousarray(hessian.border.T), self.responses))
        self.curvatures = self.factor.diagonal().copy()
        self.is_held = ~penalty.is_movable()[:size, 0]
        self.factor.flat[:: size + 1] += penalty.l2[:size, 0]
        self.factor[self.is_held] = self.factor[:, self.is_held] = 0
        least = CANCELLED * hessian.gram.diagonal() * bool(len(hessian.own))
        cholesky(self.factor, True, np.maximum(least, floors))

    @property
    def dependent(self) -> np.ndarray:
        return np.flatnonzero((self.factor.diagonal() == 0) & ~self.is_held)

    def level_direction(self, amounts: np.ndarray) -> np.ndarray:
        """That has no curvature, and moves each dependent feature by its amount."""
        features = -np.einsum("a,aj->j", amounts, explain(self.factor, self.dependent))
        features[self.dependent] = amounts
        return np.append(features, -np.einsum("kj,j->k", self.responses, features))[:, None]

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """To any number of columns."""
        head, tail = np.split(vectors, [len(self.factor)])
        lines = np.ascontiguousarray(head.T - np.einsum("kj,kc->cj", self.responses, tail))
        cholesky_solve(self.factor, lines)
        rest = self.hessian.solve_chain(tail) - np.einsum("kj,cj->kc", self.responses, lines)
        return np.vstack([lines.T, rest])


class Family(Evaluator):
    """The solver's theta is measured from `origin`, so that pins can hold it anywhere."""

    has_intercept: bool
    wants: str | None = None  # "hessian" or "diagonal", of the next evaluation,
    last: tuple[np.ndarray, Evaluation] | None = None  # which is then kept with its theta.

    def __init__(self, data: Data, n_own: int, null_loss: float) -> None:
        super().__init__(data.shape.n_features + n_own, 1)
        self.data, self.loss = data, KnownNull(null_loss)
        self.origin = np.zeros((self.n_features, 1))

    def sums(
        self, theta: np.ndarray, step: np.ndarray | None, limit: float, wants: str | None
    ) -> Evaluation:
        """Its `hessian` is a `Hessian`. Beside a diagonal, its only feature is the intercept."""
        raise NotImplementedError

    def null(self) -> np.ndarray:
        return np.zeros((self.n_features, 1))

    def sample(self, rows: int) -> Family | None:
        """About so many rows, weighted to stand for all. None where that would lack something."""
        raise NotImplementedError

    def margins(self, theta: np.ndarray, has_offset: bool) -> tuple[Any, ...]:
        """(function, arguments), which give for a batch how far outcomes lead their rivals."""
        raise NotImplementedError

    def scores(self, theta: np.ndarray) -> tuple[Any, ...]:
        """The same for a batch of independent units, whose design holds their gradients."""
        raise NotImplementedError

    def answer(
        self, theta: np.ndarray, step: Any, limit: float, wants_diagonal: bool, _: bool
    ) -> Evaluation:
        wants = "diagonal" if wants_diagonal else self.wants if step is None else None
        with np.errstate(all="ignore"):
            found = self.sums(self.origin + theta, step, limit, wants)
        if step is None and wants:
            self.last, self.wants = (theta, found), None
        return found

    def at(self, theta: np.ndarray, wants: str) -> Any:
        if (
            self.last is None
            or not np.array_equal(self.last[0], theta)
            or (self.last[1].diagonal is None) != (wants == "hessian")
        ):
            self.wants, self.n_passes = wants, self.n_passes + 1
            return self.answer(theta, None, math.inf, False, False)
        return self.last[1]


def dense_metric(
    penalty: Penalty, hessian: Hessian, gradient: Any = None, value: float = 0
) -> Dense:
    return Dense(penalty).load(np.ascontiguousarray(hessian.whole()), gradient, value)


def as_units(like: Batch, design: Any, rows: Any = slice(None)) -> Batch:
    """Binary rows whose gradient at zero is half their x. Otherwise they are `rows` of `like`."""
    weights = None if like.weights is None else np.ascontiguousarray(like.weights[rows])
    units = Batch(
        design, np.ones(2), np.zeros(design.n_rows, np.int32), None, weights, threads=like.threads
    )
    units.clusters = like.clusters and (like.clusters[0], like.clusters[1][rows])
    return units
