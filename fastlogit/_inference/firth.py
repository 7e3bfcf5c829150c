"""Firth's bias reduction: the binary NLL minus half the log-determinant of the information."""

from __future__ import annotations

import math

import numpy as np

from .._kernels.history import History
from .._kernels.predict import Output
from .._objective.batch import Batch, weighted_gram
from .._objective.evaluation import Evaluation, Request
from .._objective.objective import PLAIN, NonFiniteError, Objective, Point
from .._solvers.aliasing import aliased_features
from .._solvers.control import Control, Finish, Iteration, Solution
from .._solvers.driver import search_line
from .information import EXACT_HESSIAN, Information, submatrix
from .scores import weights_of

MOVEMENT = Request(movement=True)
DOUBT = 10  # The steps' curvature is approximate, so their gaps are too.


class FirthObjective(Objective):
    """The penalty is measured from its least possible value, where every probability is ½.

    That keeps values positive and free of X's units, as relative tolerances need.
    """

    def __init__(self, plain: Objective) -> None:
        super().__init__(plain.data, plain.penalty)
        self.free = plain.penalty.movable()
        self.n_passes = plain.n_passes + 1
        gram = self.data.reduce(_gram)
        if not np.isfinite(gram).all():
            raise NonFiniteError
        greatest = self.information(gram / 4)
        if greatest.is_singular:
            raise ValueError(
                "firth=True needs columns that are not nearly combinations of each other. "
                "Remove the redundant ones, and look for extreme values in X."
            )
        self.ceiling = greatest.log_determinant

    def information(self, triangle: np.ndarray | None) -> Information:
        return Information(submatrix(triangle, self.free[None]))

    def evaluate(
        self, theta: np.ndarray, request: Request = PLAIN, step: np.ndarray | None = None
    ) -> Point:
        """Its Hessian leaves out how the leverages change, which keeps it positive definite."""
        point = super().evaluate(theta, EXACT_HESSIAN._replace(movement=True), step)
        assert point.sums.hessian is not None
        information = self.information(point.sums.hessian)
        if information.is_singular:
            point.value = math.inf
            return point
        root = np.zeros((len(theta), len(information.factor)))
        root[self.free] = information.inverse_root()
        self.n_passes += 1
        extra = self.data.reduce(_pseudo_observations, theta, root)
        point.value += (self.ceiling - information.log_determinant) / 2
        point.gradient[self.free] += extra.gradient[self.free]
        point.sums.hessian += extra.hessian
        return point

    def null_value(self) -> float:
        return self.evaluate(self.null_model()).value


def solve_firth(
    plain: Objective, start: np.ndarray | None, control: Control, scales: np.ndarray
) -> Solution:
    """Aliased features are pinned in `plain.penalty`. Values are for X without its `scales`."""
    aliased = aliased_features(plain)
    if len(aliased):
        plain.penalty = plain.penalty.pin(aliased)
    objective = FirthObjective(plain)
    shift = float(np.log(scales[objective.free]).sum()) - objective.ceiling / 2
    start = None if start is None else plain.penalty.project(start)
    try:
        point = objective.evaluate_start(start, lambda theta: MOVEMENT)
    except NonFiniteError:  # X is finite, or the objective could not have been made.
        raise ValueError("firth=True cannot start: the offset leaves no information.") from None
    theta, value, status = _minimise(objective, point, control, shift)
    plain.n_passes = objective.n_passes
    return Solution(theta, value + shift, status, aliased=tuple(aliased.tolist()))


def _minimise(
    objective: FirthObjective, point: Point, control: Control, shift: float
) -> tuple[np.ndarray, float, str]:
    """Scoring steps, which L-BFGS corrects once the scores have settled.

    The driver's own loop would end at a proof of separation, which is no obstacle here.
    """
    history, free = History(len(point.theta), 24), objective.free
    finish = Finish(control, is_exact=False)
    while control.iterations_left:
        if not point.movement < 0.1:
            curvature = objective.information(point.sums.hessian)
            history.clear()
            history.scale = 1
        solved = np.zeros_like(point.theta)
        solved[free, 0] = curvature.solve(point.gradient[free, 0])
        step, decrease, plain = history.direction(point.step, point.gradient, solved)
        gap = max(plain, decrease) / 2
        if control.record(Iteration(point.value + shift, gap, objective.n_passes)):
            return point.theta, point.value, "stopped"

        if finish.is_reached(point.value, gap, DOUBT * gap, point.movement if gap else 0):
            return point.theta + step, point.value - gap, "converged"
        if (reached := search_line(objective, point, step, MOVEMENT)) is None:
            is_near = finish.is_reached(point.value, gap, DOUBT * gap, 0, has_failed=True)
            return point.theta, point.value, "converged" if is_near else "stalled"
        point = reached
    return point.theta, point.value, "max_iter"


def _gram(batch: Batch) -> np.ndarray:
    return weighted_gram(batch.design, batch.weights, False, batch.threads)


def _pseudo_observations(batch: Batch, theta: np.ndarray, root: np.ndarray) -> Evaluation:
    """The penalty's gradient is that of one more case for each unit of leverage, half a success."""
    leverages = np.array(weights_of(batch))
    for rows in batch.design.chunks(root.shape[1]):
        part = batch.take(rows)
        whitened, _ = part.design.apply(root, threads=batch.threads)
        fitted, _ = part.design.apply(theta, Output.PROBABILITIES, part.offset, batch.threads)
        leverages[rows] *= fitted[:, 0] * fitted[:, 1] * np.einsum("ij,ij->i", whitened, whitened)
    halves = np.full((len(leverages), 1), 0.5)
    pseudo = batch.changed(labels=None, shares=halves, weights=leverages)
    return pseudo.evaluate(theta, None, EXACT_HESSIAN, False)
