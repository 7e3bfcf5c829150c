"""Firth's objective, and the least of the optima that Newton's method finds from several starts."""

from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.special import expit

from .diagnosis import centred
from .losses import LONG
from .optimum import ridge_path

# Fits under these penalties, on columns of a usual size, are starts.
RIDGES = (10, 0.1, 1e-3, 1e-5)
MOST_STEPS = 60
LEAST_CURVATURE = 1e-3  # Beside the information's.
SETTLED = 1e-18  # A step that promises less is the last.


class Firth:
    """The loss less half the log-determinant of the information, over the identified columns.

    Its coefficients are a vector, for columns that are centred.
    """

    def __init__(self, problem):
        is_free = problem.unrestricted
        is_free[list(problem.held)] = False
        self.problem, self.rows = problem, np.flatnonzero(is_free)
        self.columns, self.centres = centred(problem, self.rows)
        self.long_columns = self.columns.astype(LONG)

    def at(self, theta):
        vector = theta[self.rows, 1]
        vector[:1] += self.centres @ vector
        return FirthPoint(self, vector)

    @cached_property
    def starts(self):
        """Where the information is greatest, and then ever nearer to the likelihood's optimum."""
        zero = np.zeros(self.problem.lower.shape, LONG)
        return [self.at(theta) for theta in (zero, *ridge_path(self.problem, RIDGES, steps=4))]

    def optima(self, *others, last=None):
        """From the lowest. `last` holds the last coefficient at that value, as a test does."""
        starts, size = [*others, *self.starts], len(self.rows)
        if last is not None:
            starts = [FirthPoint(self, np.append(each.vector[:-1], last)) for each in starts]
            size -= 1
        return sorted((descend(each, size) for each in starts), key=lambda each: each.value)


class FirthPoint:
    def __init__(self, firth, vector):
        self.firth, self.vector = firth, vector
        self.counts = firth.problem.loss.counts
        scores = firth.long_columns @ vector + firth.problem.offset[:, 1]
        self.scores = scores.astype(float)
        self.weights = self.counts.sum(axis=1) * expit(self.scores) * expit(-self.scores)
        self.factor = np.linalg.qr(np.sqrt(self.weights)[:, None] * firth.columns, "r")
        failures, successes = self.counts.T
        loss = failures @ np.logaddexp(0, scores) + successes @ np.logaddexp(0, -scores)
        with np.errstate(divide="ignore"):
            self.value = loss - np.log(abs(self.factor.diagonal())).sum()

    @cached_property
    def inverse_root(self):
        return linalg.solve_triangular(self.factor, np.eye(len(self.factor)), check_finite=False)

    def derivatives(self):
        """(gradient, Hessian), in the coordinates where the information is the identity."""
        B = self.firth.columns @ self.inverse_root
        p, q = expit(self.scores), expit(-self.scores)
        first, second = self.weights * (q - p), self.weights * (1 - 6 * p * q)
        lengths = (B**2).sum(axis=1)
        gradient = B.T @ (self.counts[:, 0] * p - self.counts[:, 1] * q - first * lengths / 2)
        third = (B.T * first) @ (B[:, :, None] * B[:, None, :]).reshape(len(B), -1)
        hessian = np.eye(len(gradient)) + (third @ third.T - (B.T * second * lengths) @ B) / 2
        return gradient, hessian


def descend(point, size):
    """In the first `size` coefficients. The inverse root is triangular, so the others stay."""
    for _ in range(MOST_STEPS if size and np.isfinite(point.value) else 0):
        gradient, hessian = point.derivatives()
        if not np.isfinite(hessian).all():
            break
        values, vectors = np.linalg.eigh(hessian[:size, :size])
        step = -vectors @ (gradient[:size] @ vectors / abs(values).clip(min=LEAST_CURVATURE))
        if -gradient[:size] @ step < SETTLED:
            break
        better = _search(point, point.inverse_root[:, :size] @ step)
        if better is None:
            break
        point = better
    return point


def _search(point, direction):
    for length in 0.25 ** np.arange(8):
        trial = FirthPoint(point.firth, point.vector + length * direction)
        if trial.value < point.value:
            return trial
    return None
