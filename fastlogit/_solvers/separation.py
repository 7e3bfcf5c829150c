"""Proves that no finite optimum exists, by a direction along which no row's loss rises."""

from __future__ import annotations

import numpy as np

from .._data.targets import all_shares
from .._kernels.predict import Output
from .._objective.batch import Batch
from .._objective.objective import Objective, Point
from .control import STALL
from .preconditioners import Preconditioner


class Climb:
    """Scores that keep moving while the gap vanishes: separation, or an outlier being fitted."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.length = objective, 0
        self.mean_weight = float(objective.data.class_weights.sum()) / objective.shape.rows

    def is_suspected(self, point: Point, step: np.ndarray, gap: float) -> bool:
        is_climbing = gap <= STALL * point.value and 0.3 < point.movement < np.inf
        if not (is_climbing or point.value < 1e-3 * self.mean_weight):
            return False
        self.length, self.step, self.objective.single = self.length + is_climbing, step, False
        return True

    def separating(self, theta: np.ndarray) -> tuple[int, ...]:
        """No proof is needed once scores have climbed for longer than any outlier could explain."""
        proof = self.length < 60
        along_step = separating_features(self.objective, self.step, proof)
        return along_step or separating_features(self.objective, theta, proof)

    def separating_unproven(self) -> tuple[int, ...]:
        """For a run that can go no further."""
        return separating_features(self.objective, self.step, False) if self.length > 2 else ()


def separating_features(
    objective: Objective, direction: np.ndarray, proof: bool
) -> tuple[int, ...]:
    """The features that carry `direction`, if it separates the classes; otherwise none."""
    penalty = objective.penalty
    allowed = penalty.unpenalised()[:, None]
    if not allowed[1:].any() and objective.data.class_weights.all():
        return ()
    if not penalty.is_smooth:
        allowed = allowed & np.isinf(
            np.where(direction > 0, penalty.upper[:, None], penalty.lower[:, None])
        )
    direction = np.where(allowed, direction, 0.0)
    # A sample refutes most false alarms without a read of the data.
    sample = objective.data.sample(2000)
    if proof and _count_rows(sample, _trimmed(direction, sample.design.extents())[0])[1] > 200:
        return ()
    direction, effects = _trimmed(direction, objective.extents)
    objective.n_passes += 1
    gaining, losing = objective.data.reduce(_count_rows, direction)
    if (proof and losing) or not gaining:
        return ()
    largest = effects[1:].max(initial=0)
    if largest < 1e-5 * effects[0]:
        return (0,)
    order = np.argsort(-effects, kind="stable")
    return tuple(int(j) for j in order if j and effects[j] >= 0.05 * largest)


def saturated_features(
    objective: Objective, preconditioner: Preconditioner, point: Point, at_first: np.ndarray
) -> tuple[int, ...]:
    """At an apparent optimum: a long step may have left separated rows with next to no curvature.

    `at_first` is the Hessian's diagonal at the start.
    """
    if not objective.penalty.is_smooth:
        return ()
    theta = point.theta
    features: tuple[int, ...] = ()
    now = preconditioner.diagonal if point.sums.diagonal is None else point.sums.diagonal
    if (is_gone := now < 1e-6 * at_first).any():
        others = np.sum(theta, axis=1, keepdims=True, where=~is_gone)
        others /= np.maximum((~is_gone).sum(axis=1, keepdims=True), 1)
        features = separating_features(objective, is_gone * (theta - others), proof=True)
    if not features and (flat := preconditioner.flat_part(theta)) is not None:
        return separating_features(objective, flat, proof=True)
    return features


def _trimmed(direction: np.ndarray, extents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without what is left of the part that converges. Also, each feature's effect on a score."""
    spread = abs(direction[:, 0]) if direction.shape[1] == 1 else np.ptp(direction, axis=1)
    effects = spread * extents
    size = max(effects.max(), 1)
    return np.where(effects[:, None] < 1e-5 * size, 0, direction / size), effects


def _count_rows(batch: Batch, direction: np.ndarray) -> np.ndarray:
    """How many rows gain along the direction, and how many lose by more than rounding."""
    counts, squares = np.zeros(2, int), np.square(abs(direction).max(axis=1, keepdims=True))
    for rows in batch.design.chunks(batch.width + 2):
        part = batch.take(rows)
        changes = part.design.apply(direction, threads=batch.threads)[0]
        terms = part.design.apply(squares, Output.SQUARED_SCORES, threads=batch.threads)[0]
        if batch.width == 1:
            changes = np.hstack([np.zeros_like(changes), changes])
        if part.labels is not None:
            own = changes[np.arange(len(changes)), part.labels]
        else:
            own = np.where(all_shares(part.shares) > 0, changes, np.inf).min(axis=1)
        counted = True if part.weights is None else part.weights > 0
        rounding = 1e-6 * np.minimum(np.sqrt(terms[:, 0]), 1)
        counts[0] += (counted & (own - changes.min(axis=1) > rounding)).sum()
        counts[1] += (counted & (changes.max(axis=1) - own > rounding)).sum()
    return counts
