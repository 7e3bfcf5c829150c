"""Each loss, as a function of its scores. The rest of the oracle knows a model only by these.

Scores are (rows, columns). A matrix that acts on them is a list: a CSR block for each column.

    evaluate(scores)      the loss, and its slope in each score, in extended precision
    root(scores)          R, such that RᵀR is the loss's Hessian in the scores
    observations(scores)  the slopes of each observed outcome, for a sandwich
    margins()             M, such that the loss never rises along d if and only if M d >= 0
    at_limit(offset, m)   the offset after the margins that m marks have gone to infinity
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

LONG = np.longdouble


class Observations(NamedTuple):
    slopes: list[sparse.csr_array]  # A line for each observation, at a weight of one.
    weights: np.ndarray
    rows: np.ndarray  # The row of the data that each belongs to.


def _one_to_a_line(values, columns, n_columns):
    starts = np.arange(len(values) + 1)
    return sparse.csr_array((values, columns, starts), shape=(len(values), n_columns))


def _diagonal(values):
    return _one_to_a_line(values, np.arange(len(values)), len(values))


def _less_indicators(p, classes):
    """Without cancellation: 1 - p is the sum of the other probabilities."""
    values, own = p.copy(), (np.arange(len(p)), classes)
    values[own] = 0
    values[own] = -values.sum(axis=1)
    return values


@dataclass(frozen=True)
class Softmax:
    """A score for each class. An offset of minus infinity rules a class out of a row."""

    counts: np.ndarray  # (rows, classes): the weight of each class in each row.

    @cached_property
    def weights(self):
        return self.counts.astype(LONG).sum(axis=1, keepdims=True)

    def log_probabilities(self, scores):
        top = np.arange(len(scores)), scores.argmax(axis=1)
        scores = scores - scores[top][:, None]
        odds = np.exp(scores)
        odds[top] = 0
        return scores - np.log1p(odds.sum(axis=1, keepdims=True))

    def evaluate(self, scores):
        logs = self.log_probabilities(scores)
        slopes = self.weights * np.exp(logs) - self.counts
        top = np.arange(len(scores)), scores.argmax(axis=1)
        slopes[top] = 0  # The likeliest class would cancel, so it takes the others' sum.
        slopes[top] = -slopes.sum(axis=1)
        return -(self.counts * np.where(self.counts, logs, 0)).sum(), slopes

    def _of_rows(self, values, rows):
        """The matrix whose line i has `values[i]` at the scores of the row `rows[i]`."""
        return [_one_to_a_line(own, rows, len(self.counts)) for own in values.T]

    def root(self, scores):
        p, weights = np.exp(self.log_probabilities(scores).astype(float)), self.counts.sum(axis=1)
        if p.shape[1] == 2:
            sizes = np.sqrt(weights * p.prod(axis=1))
            return self._of_rows(np.outer(sizes, [-1, 1]), np.arange(len(p)))
        rows, classes = np.nonzero(p)
        sizes = np.sqrt(weights[rows] * p[rows, classes])
        return self._of_rows(sizes[:, None] * _less_indicators(p[rows], classes), rows)

    def observations(self, scores):
        p = np.exp(self.log_probabilities(scores).astype(float))
        rows, classes = np.nonzero(self.counts)
        slopes = self._of_rows(_less_indicators(p[rows], classes), rows)
        return Observations(slopes, self.counts[rows, classes], rows)

    def _pairs(self):
        """(row, a class that it has, another class)"""
        is_other = ~np.eye(self.counts.shape[1], dtype=bool)
        return np.nonzero((self.counts > 0)[:, :, None] & is_other)

    def margins(self):
        rows, own, other = self._pairs()
        indicators = np.eye(self.counts.shape[1])
        return self._of_rows(indicators[own] - indicators[other], rows)

    def at_limit(self, offset, is_infinite):
        rows, _, other = self._pairs()
        offset = offset.copy()
        offset[rows[is_infinite], other[is_infinite]] = -np.inf
        return offset


class _ScoresAreMargins:
    """For losses with one column of scores, each of which lowers the loss as it grows."""

    def margins(self):
        return [_diagonal(np.ones(len(self.weights)))]

    def at_limit(self, offset, is_infinite):
        return np.where(is_infinite[:, None], np.inf, offset)


@dataclass(frozen=True)
class Ordinal(_ScoresAreMargins):
    """A row between two thresholds has the probability σ(a) σ(b) (1 - exp(-a - b)).

    Here a and b are its distances from them. Each distance is a score, and so is each width a + b,
    which all the rows of a level share.
    """

    weights: np.ndarray  # Of each score.
    is_width: np.ndarray
    parts: sparse.csr_array  # (rows, scores): ones at the scores that make up a row's probability.
    row_weights: np.ndarray

    def _slopes(self, margins):
        return -1 / np.where(self.is_width, np.expm1(margins), 1 + np.exp(margins))

    def evaluate(self, scores):
        margins = scores[:, 0]
        losses, widths = np.logaddexp(0, -margins), margins[self.is_width]
        losses[self.is_width] = np.log1p(1 / np.expm1(widths.clip(min=0)))
        return self.weights @ losses, (self.weights * self._slopes(margins))[:, None]

    def root(self, scores):
        halves = scores[:, 0].astype(float) / 2
        sizes = 0.5 / np.where(self.is_width, np.sinh(halves), np.cosh(halves))
        return [_diagonal(np.sqrt(self.weights) * sizes)]

    def observations(self, scores):
        slopes = self.parts @ _diagonal(self._slopes(scores[:, 0]).astype(float))
        return Observations([slopes], self.row_weights, np.arange(len(self.row_weights)))


@dataclass(frozen=True)
class Conditional(_ScoresAreMargins):
    """A score for each rival: another choice of as many successes from the rows of a group.

    It is the lead of the observed choice. A group's loss is log(1 + Σ exp(-lead)).
    """

    groups: np.ndarray  # Of each rival, in order.
    group_weights: np.ndarray
    first_rows: np.ndarray  # Of each group.
    swaps: sparse.csr_array  # (rivals, rows): the observed outcomes less the rival's.

    @cached_property
    def weights(self):
        return self.group_weights[self.groups]

    def chances(self, scores):
        """(each group's loss, each rival's probability)"""
        starts = np.searchsorted(self.groups, np.arange(len(self.group_weights)))
        tops = np.maximum.reduceat(-scores[:, 0], starts).clip(min=0)
        odds = np.exp(-scores[:, 0] - tops[self.groups])
        losses = tops + np.log1p(np.add.reduceat(odds, starts) + np.expm1(-tops))
        return losses, np.exp(-scores[:, 0] - losses[self.groups])

    def evaluate(self, scores):
        losses, p = self.chances(scores)
        return self.group_weights @ losses, -(self.weights * p)[:, None]

    def _by_group(self, values):
        return _one_to_a_line(values, self.groups, len(self.group_weights))

    def root(self, scores):
        """diag(p) - ppᵀ has the root diag(√p) (I - c 1pᵀ), with 1 / c = 1 + √(1 - Σp)."""
        losses, p = (each.astype(float) for each in self.chances(scores))
        sizes = np.sqrt(self.weights * p)
        shares = sizes / (1 + np.exp(-losses / 2))[self.groups]
        return [_diagonal(sizes) - self._by_group(shares) @ self._by_group(p).T]

    def observations(self, scores):
        p = self.chances(scores)[1].astype(float)
        return Observations([self._by_group(-p).T], self.group_weights, self.first_rows)
