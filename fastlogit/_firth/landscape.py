"""Where Firth's objective may have other minima.

Only a row whose score has a variance above 2 can make it concave. Such a row is either near the
boundary between the classes, where it adds much to the determinant, or left far out where the
other rows put it. Minima differ in which of these loose rows are held near the boundary. So the
starts around a minimum pull one in, or let one go.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._inference.information import Information, submatrix
from .._objective.batch import Batch
from .._objective.evaluation import EXACT_HESSIAN, Evaluation
from .leverage import PROVING_VARIANCE
from .objective import FirthObjective, score_variances

MAX_LOOSE_ROWS = 64  # Those of the largest variance.
# Rows whose scores follow a loose row's by this share move with it, as its copies do.
FOLLOWING = 0.5
# The descents of one search take about this many multiplications for each of their iterations,
SEARCH_WORK = 2e8
FEWEST_DESCENTS, MOST_DESCENTS = 6, 200  # within these limits.


class LooseRows(NamedTuple):
    features: np.ndarray  # (rows, features)
    scores: np.ndarray
    variances: np.ndarray


class FirthLandscape:
    """A `Landscape`. `guess` is its first start, which must come from the data alone."""

    def __init__(self, objective: FirthObjective, guess: np.ndarray | None = None) -> None:
        self.objective = objective
        self.guess = guess
        self.shift = -objective.firth.ceiling / 2
        shape = objective.shape
        work = shape.rows * shape.n_features * (1 + shape.dense + shape.entries)
        self.max_descents = int(min(max(SEARCH_WORK / work, FEWEST_DESCENTS), MOST_DESCENTS))

    def first_starts(self) -> Iterator[np.ndarray | None]:
        yield self.guess
        yield np.zeros(self.objective.penalty.shape)  # It has every row on the boundary.

    def is_at_global_minimum(self) -> bool:
        return self.objective.largest_variance <= PROVING_VARIANCE

    def starts_around(self, theta: np.ndarray) -> Iterator[np.ndarray]:
        objective = self.objective
        point = theta + objective.fixed
        sums = objective.evaluate(point, EXACT_HESSIAN)
        if objective.firth.value(sums.hessian) == math.inf:
            return
        objective.n_passes += 1
        root = objective.firth.inverse_root()
        loose = objective.data.reduce(_find_loose_rows, point, root, combine=_loosest)
        # How the free coefficients move each row's score by 1, at the least cost to the others.
        directions = self._solve(sums, loose.features)
        moves = np.einsum("ij,kj->ik", directions, loose.features)
        is_covered = ~(moves.diagonal() > 0)
        for row in range(len(moves)):
            if is_covered[row]:
                continue
            direction = directions[row, :, None] / moves[row, row]
            yield self._without_followers(theta, direction)
            yield theta - loose.scores[row] * direction
            yield theta - 2 * loose.scores[row] * direction

    def _without_followers(self, theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Newton's step for the loss of the rows that the direction leaves behind."""
        objective = self.objective
        objective.n_passes += 2
        sums = objective.data.reduce(_read_unmoved, theta + objective.fixed, direction)
        return theta - self._solve(sums, sums.gradient.T).T

    def _solve(self, sums: Evaluation, vectors: np.ndarray) -> np.ndarray:
        """Each row times the inverse information of the free coefficients."""
        is_free = self.objective.penalty.is_movable()[:, 0]
        information = Information(submatrix(sums.hessian, is_free[None]))
        solved = np.zeros(vectors.shape)
        solved[:, is_free] = information.solve(vectors[:, is_free])
        return solved


def _find_loose_rows(batch: Batch, theta: np.ndarray, root: np.ndarray) -> LooseRows:
    variances = score_variances(batch, theta, root)
    scores = batch.design.apply(theta, offset=batch.offset, threads=batch.threads)[0][:, 0]
    rows = np.flatnonzero(variances > PROVING_VARIANCE)
    rows = rows[_rank(scores[rows], variances[rows])]
    features = batch.design.take(rows).apply(np.eye(len(theta)))[0]
    return LooseRows(features, scores[rows], variances[rows])


def _loosest(first: LooseRows, second: LooseRows) -> LooseRows:
    both = LooseRows(*map(np.concatenate, zip(first, second, strict=True)))
    kept = _rank(both.scores, both.variances)
    return LooseRows(*(values[kept] for values in both))


def _rank(scores: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The loosest rows first, with no copies. Rounding hides the order in which sums were taken."""
    keys = np.column_stack([-np.log(variances), scores]).astype(np.float32)
    return np.unique(keys, axis=0, return_index=True)[1][:MAX_LOOSE_ROWS]


def _read_unmoved(batch: Batch, theta: np.ndarray, direction: np.ndarray) -> Evaluation:
    moves = batch.design.apply(direction, threads=batch.threads)[0][:, 0]
    rest = batch.reweighted((abs(moves) < FOLLOWING).astype(float))
    return rest.evaluate(theta, None, EXACT_HESSIAN, False)
