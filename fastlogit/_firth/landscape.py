"""Where Firth's objective may have other minima.

Only a loose row, whose score has a variance above 2, can make it concave. It is either near the
boundary between the classes, where it adds much to the determinant, or left far out where the
other rows put it. Minima differ in which loose rows are held near the boundary. So the starts
around a minimum pull one in, or let one go. Where only that row held some direction, as under
separation, they let it go until another comes to the boundary in its place.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from .._inference.information import Information, submatrix
from .._objective.batch import Batch, weighted_gram
from .._objective.evaluation import EXACT_HESSIAN, Evaluation
from .._solvers.control import Control
from .._solvers.optima import descend
from .leverage import PROVING_BEND
from .objective import GREATEST_CURVATURE, FirthObjective, score_variances

MOST_MOVES = 16  # Of each kind, around one minimum.
FOLLOWING = 0.5  # Rows whose scores follow a loose row's by this share are let go with it.
ALIKE = 0.7  # Two rows that follow each other by this share give the same start.
# One row against a quadratic loss of the others has a second minimum only if they leave its score
# a variance above 8. Half of that allows for their not being quadratic.
PULLING_VARIANCE = 4.0
LEAST_LEVERAGE = 1e-3  # A row with less has been let go already.
LEAST_MOVE = 0.5  # Of a row's score. A start that is nearer would only come back.
FREE_SHARE = 0.01  # A direction is free if the other rows have less of its information than this.
TRACE = 1e-6  # The share of a row's information that is kept, so that a free direction has some.
LEAST_APPROACH = 1e-3  # Beside that row's move. A smaller one may come from the trace alone.
TEMPERINGS = 4.0, 20.0, 400.0  # With weights so many times larger, the penalty holds fewer rows.
TEMPERED_TOL, TEMPERED_ITERATIONS = 1e-6, 100  # That fit is only a start.
# The descents of one search take about this many multiplications for each of their iterations,
SEARCH_WORK = 2e8
FEWEST_DESCENTS, MOST_DESCENTS = 6, 200  # within these limits.


class RankedRows(NamedTuple):
    """Some loose rows, the most promising first."""

    ranks: np.ndarray
    scores: np.ndarray
    features: np.ndarray  # (rows, features)


class LooseRows(NamedTuple):
    to_let_go: RankedRows
    to_pull_in: RankedRows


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
        has_few_rows = self.max_descents > FEWEST_DESCENTS  # Then minima can differ in all of them.
        if has_few_rows or self.objective.data.has_offset:
            yield self._nearest_to_boundary()
        if has_few_rows:
            for factor in TEMPERINGS:
                yield from self._tempered(factor)

    def _nearest_to_boundary(self) -> np.ndarray:
        """Where the information is greatest: the scores cancel the offset, by least squares."""
        objective = self.objective
        if not (objective.data.has_offset or objective.fixed.any()):
            return np.zeros(objective.penalty.shape)
        objective.n_passes += 1
        sums = objective.data.reduce(_read_squared_scores, objective.fixed)
        return -self._solve(sums, sums.gradient.T).T

    def _tempered(self, factor: float) -> Iterator[np.ndarray]:
        """A start near the plain likelihood's optimum, which exists even where that does not."""
        basis = self.objective.basis
        heavier = basis._replace(
            data=basis.data.map(_tempered_rows, factor),
            log_determinant=basis.log_determinant + len(basis.features) * math.log(factor),
        )
        objective = FirthObjective(heavier, self.objective.held)
        solution = descend(objective, None, Control(TEMPERED_TOL, TEMPERED_ITERATIONS))
        self.objective.n_passes += objective.n_passes
        if solution is not None:
            yield solution.theta

    def is_at_global_minimum(self) -> bool:
        return self.objective.largest_bend <= PROVING_BEND

    def starts_around(self, theta: np.ndarray) -> Iterator[np.ndarray]:
        objective = self.objective
        point = theta + objective.fixed
        sums = objective.evaluate(point, EXACT_HESSIAN)
        if objective.firth.value(sums.hessian) == math.inf:
            return
        objective.n_passes += 1
        root = objective.firth.inverse_root()
        loose = objective.data.reduce(_find_loose_rows, point, root, combine=_loosest)
        releases = self._releases(theta, loose.to_let_go, sums)
        pulls = (
            theta - score * direction
            for score, _, direction in self._distinct(loose.to_pull_in, sums)
        )
        for pair in zip_longest(releases, pulls):
            yield from (start for start in pair if start is not None)

    def _distinct(
        self, rows: RankedRows, sums: Evaluation
    ) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
        """Scores and features, with the direction that adds 1 to the score at the least cost."""
        directions = self._solve(sums, rows.features)
        covariances = np.einsum("ij,kj->ik", directions, rows.features)
        variances = covariances.diagonal()
        is_covered = ~(variances > 0)
        for i in range(len(variances)):
            if not is_covered[i]:
                is_covered |= abs(covariances[i]) > ALIKE * np.maximum(variances, variances[i])
                yield rows.scores[i], rows.features[i], directions[i, :, None] / variances[i]

    def _releases(
        self, theta: np.ndarray, rows: RankedRows, sums: Evaluation
    ) -> Iterator[np.ndarray]:
        """For each row, the starts without it and those that follow it."""
        objective = self.objective
        for score, features, direction in self._distinct(rows, sums):
            objective.n_passes += 1
            rest = objective.data.reduce(_read_unmoved, theta + objective.fixed, direction)
            step = self._solve(rest, rest.gradient.T)  # Newton's, for the loss of the rest.
            if abs((step * features).sum()) > LEAST_MOVE:
                yield theta - step.T
            traced = replace(rest, hessian=rest.hessian + TRACE * sums.hessian)
            easiest = self._solve(traced, features[None]).T  # It costs the rest least.
            if _curvature(rest, easiest) < FREE_SHARE * _curvature(sums, easiest):
                move = (features * easiest[:, 0]).sum()
                yield from self._exchange(theta, easiest * math.copysign(1, score) / move)

    def _exchange(self, theta: np.ndarray, outwards: np.ndarray) -> Iterator[np.ndarray]:
        """Moves a row along a free direction, until another takes its place, if any does."""
        objective = self.objective
        objective.n_passes += 1
        point = theta + objective.fixed
        length = objective.data.reduce(_first_arrival, point, outwards, combine=min)
        if LEAST_MOVE < length < math.inf:
            yield theta + length * outwards

    def _solve(self, sums: Evaluation, vectors: np.ndarray) -> np.ndarray:
        """Each row times the inverse information of the free coefficients."""
        is_free = self.objective.penalty.is_movable()[:, 0]
        information = Information(submatrix(sums.hessian, is_free[None]))
        solved = np.zeros(vectors.shape)
        solved[:, is_free] = information.solve(vectors[:, is_free])
        return solved


def _read_squared_scores(batch: Batch, theta: np.ndarray) -> Evaluation:
    """The gradient and the Hessian of half their weighted sum."""
    scores = batch.design.apply(theta, offset=batch.offset, threads=batch.threads)[0]
    if batch.weights is not None:
        scores *= batch.weights[:, None]
    return Evaluation(
        loss=0,
        divergence=0,
        movement=0,
        gradient=batch.design.apply_transposed(scores, batch.threads),
        hessian=weighted_gram(batch.design, batch.weights, False, batch.threads)[None],
    )


def _tempered_rows(batch: Batch, factor: float) -> Batch:
    return batch.reweighted(np.full(batch.shape.rows, factor))


def _find_loose_rows(batch: Batch, theta: np.ndarray, root: np.ndarray) -> LooseRows:
    variances = score_variances(batch, theta, root)
    scores = batch.design.apply(theta, offset=batch.offset, threads=batch.threads)[0][:, 0]
    loose = np.flatnonzero(variances > PROVING_BEND)
    variances, scores = variances[loose], scores[loose]
    odds = np.exp(-abs(scores))
    leverages = variances * odds / (1 + odds) ** 2  # Of one case, as in a copy of the row.
    # What the other rows lose if this one comes to the boundary, less what the determinant gains.
    costs = (scores**2 / variances - np.log1p(GREATEST_CURVATURE * variances)) / 2

    def ranked(ranks: np.ndarray, is_eligible: np.ndarray) -> RankedRows:
        chosen = np.flatnonzero(is_eligible)
        chosen = chosen[_first(ranks[chosen], scores[chosen])]
        features = batch.design.take(loose[chosen]).apply(np.eye(len(theta)))[0]
        return RankedRows(ranks[chosen], scores[chosen], features)

    return LooseRows(
        to_let_go=ranked(-leverages, leverages > LEAST_LEVERAGE),
        to_pull_in=ranked(costs, (variances > PULLING_VARIANCE) & (abs(scores) > LEAST_MOVE)),
    )


def _loosest(first: LooseRows, second: LooseRows) -> LooseRows:
    return LooseRows(*map(_merge, first, second))


def _merge(first: RankedRows, second: RankedRows) -> RankedRows:
    both = RankedRows(*map(np.concatenate, zip(first, second, strict=True)))
    kept = _first(both.ranks, both.scores)
    return RankedRows(*(values[kept] for values in both))


def _first(ranks: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The rows of the lowest ranks, without their copies."""
    return np.unique(ranks + 1j * scores, return_index=True)[1][:MOST_MOVES]


def _curvature(sums: Evaluation, direction: np.ndarray) -> float:
    upper = np.triu(sums.hessian[0])
    return float(np.einsum("ik,ij,jk->", direction, upper + np.triu(upper, 1).T, direction))


def _first_arrival(batch: Batch, theta: np.ndarray, direction: np.ndarray) -> float:
    """How far along the direction some row that is not yet near the boundary comes to it."""
    scores = batch.scores(theta)[:, 0]
    moves = batch.design.apply(direction, threads=batch.threads)[0][:, 0]
    is_far = batch.has_weight() & (abs(scores) > LEAST_MOVE)
    approaches = is_far & (np.sign(scores) * moves < -LEAST_APPROACH)
    return float((-scores[approaches] / moves[approaches]).min(initial=math.inf))


def _read_unmoved(batch: Batch, theta: np.ndarray, direction: np.ndarray) -> Evaluation:
    moves = batch.design.apply(direction, threads=batch.threads)[0][:, 0]
    rest = batch.reweighted((abs(moves) < FOLLOWING).astype(float))
    return rest.evaluate(theta, None, EXACT_HESSIAN, False)
