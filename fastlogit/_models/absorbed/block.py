"""Absorbed factors as a block of a binary model's columns.

Their structure shows most of their rank and separation before any fit, and exactly: a level whose
outcome never varies is separated, and two factors share one dimension in each connected component.
The diagnosis finds whatever is left, as it does for any columns.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._core.penalty import Penalty
from ..._data.messages import MissingValueError
from ..._data.schema import Schema
from ..._diagnosis.pairs import SATURATED
from ..._objective.batch import Batch
from ..._objective.block import Block, Elimination
from ..._objective.costs import Shape
from ..._results.record import UNDETERMINED, mark_rows
from .factors import Factors
from .graphs import Seen, drop_constant_levels, find_components
from .schur_complement import SchurComplement

LARGEST_LOG = 100  # Of a separating direction's entries.


class Peeling(NamedTuple):
    """What is left once the levels whose outcome never varies are dropped, repeatedly."""

    rounds: np.ndarray  # See `drop_constant_levels`.
    outcomes: np.ndarray  # What is `Seen` in each row that is left, and else zero.
    is_used: np.ndarray  # For each sparse column, whether it is a level that those rows have.


class Absorbed(Block):
    has_intercept = False
    why_unpredictable = (
        "No held-out row's absorbed levels have both outcomes among its training rows. Use folds "
        'that split each level\'s rows, or for small levels use family="conditional".'
    )
    peeling: Peeling  # Only the block of an informative batch has one.

    def __init__(self, factors: Factors) -> None:
        self.factors = factors

    @classmethod
    def of(cls, batch: Batch, schema: Schema) -> Absorbed:
        if (n_classes := len(batch.class_weights)) > 2:
            raise ValueError(
                f"absorb is for two classes, and y has {n_classes}. In its place, use "
                "categorical columns with a penalty (l2=1)."
            )
        spans = []
        for column in schema.absorbed:
            first = schema.first_level[column] - batch.design.n_dense
            spans.append(slice(first, first + len(schema.levels[column])))
            if schema.levels[column][-1] is None:
                row = batch.design.rows_with([batch.design.n_dense + spans[-1].stop - 1]).argmax()
                raise MissingValueError(
                    f"The absorbed {schema.describe(column)} has a missing value in row {row}."
                )
        return cls(Factors(batch.design, spans))

    def owns(self, shape: Shape) -> np.ndarray:
        return np.pad(self.factors.is_level, (self.factors.first, 0))

    def informative(self, batch: Batch) -> Batch:
        factors, outcomes = self.factors, _outcomes(batch)
        rounds = drop_constant_levels(factors.codes, outcomes, factors.size)
        rest = batch.reweighted((outcomes > 0).astype(float)) if rounds.any() else batch.changed()
        rest.columns_block = block = Absorbed(factors)
        block.peeling = Peeling(rounds, outcomes, self._levels_of(outcomes))
        return rest

    def _levels_of(self, is_left: np.ndarray) -> np.ndarray:
        is_used, codes = np.zeros(self.factors.size, bool), self.factors.codes
        is_used[codes if is_left.all() else codes.compress(is_left, axis=0)] = True
        return is_used

    def can_predict(self, rows: np.ndarray) -> np.ndarray:
        return self.peeling.is_used[self.factors.codes[rows]].all(axis=1)

    def idle(self, data: Any) -> np.ndarray:
        """The intercept, the levels with no row, and one in each component of two factors.

        For two factors that leaves their rank exactly. More can be redundant in other ways too.
        """
        factors, (_, outcomes, is_used) = self.factors, self.peeling
        idle = [np.flatnonzero(factors.is_level & ~is_used)]
        for index, span in enumerate(factors.spans):
            levels = span.start + np.flatnonzero(is_used[span])
            firsts = levels[:0]
            for earlier in range(index):
                roots = find_components(factors.codes, earlier, index, outcomes, factors.size)
                found = levels[np.unique(roots[levels], return_index=True)[1]]
                firsts = max(firsts, found, key=len)
            idle.append(firsts)
        return np.append(0, factors.first + np.concatenate(idle))

    def start(self, data: Any) -> np.ndarray:
        """Each level of the largest factor at its own log-odds, less its mean offset."""
        factors, weights = self.factors, data.weights
        codes = factors.codes[:, 0].astype(np.intp)

        def totals(values: np.ndarray | None) -> np.ndarray:
            if weights is not None:
                values = weights if values is None else weights * values
            return np.bincount(codes, values, factors.size)[factors.spans[0]]

        trials = totals(None)
        successes = totals(data.labels if data.shares is None else data.shares[:, 0])
        prior = data.class_weights.sum() / len(codes) / 2  # Half a row of each outcome.
        odds = np.log((successes + prior) / (trials - successes + prior))
        if data.offset is not None:
            odds -= totals(data.offset[:, 0]) / np.where(trials > 0, trials, 1)
        theta = np.zeros((data.shape.n_features, 1))
        theta[factors.features(0), 0] = odds
        return theta

    def eliminate(self, objective: Any, penalty: Penalty, theta: np.ndarray) -> Elimination:
        objective.n_passes += 1
        return SchurComplement(penalty, objective.data, self.factors, theta)

    def report(self, model: Any, findings: Any) -> None:
        """Separated levels are routine, so only a separating term makes the fit `separated`."""
        problem, solution, left = findings.problem, findings.solution, findings.rows_left()
        theta = problem.untransform(self._past_constant_levels(problem.data, solution.theta))[:, 0]
        theta[self.factors.features(0)] += theta[0]
        is_level = self.owns(left.shape)
        model._schema = replace(model._schema, effects=theta[is_level])

        if solution.separation is None:
            is_used, estimated = self.peeling.is_used, findings.penalty.is_movable()
        else:
            is_used, estimated = self._levels_of(left.has_weight()), findings.estimated()
        signs = np.sign(self.peeling.rounds)
        limits = np.where(is_used | (signs != 0), signs, UNDETERMINED)[self.factors.is_level]
        totals = left.own_class_weights if solution.separation else left.class_weights
        n_rows = int(np.count_nonzero(left.has_weight()))
        findings.drop_rows(model, problem.count_rows() - n_rows, float(totals.sum()))
        model._inference = model._inference._replace(
            n_absorbed=int(estimated[is_level].sum()),
            effect_limits=limits.astype(np.int8),
            rows_mark=mark_rows(left),
        )
        has_null_model = not math.isnan(model._inference.loglik_null)
        if has_null_model and totals.all():
            null_loglik = float(totals @ np.log(totals / totals.sum()))
            model._inference = model._inference._replace(loglik_null=null_loglik)
        if model.status == "separated" and not model.separating:
            model.status = solution.status_in_the_limit
            model._inference = model._inference._replace(limits=None)

    def _past_constant_levels(self, given: Batch, theta: np.ndarray) -> np.ndarray:
        """So far along their separating direction that the rows they dropped have no loss left."""
        rounds, outcomes, _ = self.peeling
        if not rounds.any():
            return theta
        # Each such level outweighs all the later ones that may share a row with it.
        later = (abs(rounds).max() - abs(rounds)).astype(float)
        growth = np.log(max(len(self.factors.spans) - 1, 1))
        sizes = (1 + later) * np.exp(np.minimum(later * growth, LARGEST_LOG))
        direction = np.pad(np.sign(rounds) * sizes, (self.factors.first, 0))[:, None]

        seen = _outcomes(given)
        rows = np.flatnonzero((seen > 0) & (outcomes == 0))
        dropped, signs = given.take(rows), np.where(seen[rows] == Seen.SUCCESS, 1.0, -1.0)
        lacking = SATURATED - signs * dropped.scores(theta)[:, 0]
        gains = signs * dropped.design.apply(direction, threads=given.threads)[0][:, 0]
        return theta + direction * max((lacking / gains).max(), 0)


def _outcomes(batch: Batch) -> np.ndarray:
    """What is `Seen` in each row."""
    if batch.labels is None:
        shares = batch.shares[:, 0]
        found = Seen.FAILURE * (shares < 1) + Seen.SUCCESS * (shares > 0)
    else:
        found = batch.labels.astype(np.uint8) + np.uint8(Seen.FAILURE)
    return (found if batch.weights is None else found * (batch.weights > 0)).astype(np.uint8)
