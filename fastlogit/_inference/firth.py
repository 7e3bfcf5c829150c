"""Firth's (1993) bias reduction: the NLL minus half the log-determinant of the information."""

from __future__ import annotations

import math

import numpy as np

from .._core.penalty import Penalty
from .._core.solver import Event, Status
from .._diagnosis.aliasing import aliased_features
from .._kernels.leverage import firth_slopes
from .._kernels.pool import map_reduce, shard_rows
from .._objective.batch import Batch, weighted_gram
from .._objective.evaluation import EXACT_HESSIAN, Data, Evaluation
from .._objective.objective import NonFiniteError, Objective
from .._solvers.control import Control, Iteration, Solution
from .._solvers.driver import STATUSES, make_solver
from .information import Information, submatrix

MARGIN = 10  # With no convexity there is no proof, so it stops on this many times its estimate.


class FirthObjective(Objective):
    """The penalty is measured from its least possible value, where every probability is ½.

    That keeps values positive and free of X's units, as relative tolerances need.
    """

    def __init__(self, plain: Objective) -> None:
        super().__init__(plain.data, plain.penalty)
        self.is_compiled, self.n_passes = False, plain.n_passes + 1
        self.free = plain.penalty.is_movable()[:, 0]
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

    def on(self, data: Data, penalty: Penalty) -> FirthObjective:
        """With another offset and more pins, but the information of the same coefficients."""
        other = FirthObjective.__new__(FirthObjective)
        Objective.__init__(other, data, penalty)
        other.is_compiled, other.free, other.ceiling = False, self.free, self.ceiling
        return other

    def information(self, triangle: np.ndarray | None) -> Information:
        return Information(submatrix(triangle, self.free[None]))

    def answer(self, theta: np.ndarray, *_: object) -> Evaluation:
        """Its Hessian leaves out how the leverages change, which keeps it positive definite."""
        sums = self._read(theta, None, EXACT_HESSIAN)
        information = self.information(sums.hessian)
        if information.is_singular:
            sums.loss = math.inf
            return sums
        root = np.zeros((len(theta), len(information.factor)))
        root[self.free] = information.inverse_root()
        self.n_passes += 1
        sums.gradient += self.data.reduce(_penalty_gradient, theta, root)
        sums.loss += (self.ceiling - information.log_determinant) / 2
        return sums


def solve_firth(
    plain: Objective, start: np.ndarray | None, control: Control, scales: np.ndarray
) -> Solution:
    """Aliased features are pinned in `plain.penalty`. Values are for X without its `scales`."""
    aliased, _ = aliased_features(plain.data, plain.penalty)
    plain.penalty = plain.penalty.pin(aliased)
    objective = FirthObjective(plain)
    shift = float(np.log(scales[objective.free]).sum()) - objective.ceiling / 2
    solution = minimise_firth(objective, start, control, shift)
    plain.n_passes = objective.n_passes
    return solution._replace(aliased=tuple(aliased.tolist()))


def minimise_firth(
    objective: FirthObjective, start: np.ndarray | None, control: Control, shift: float = 0.0
) -> Solution:
    solver, status, penalty = make_solver(objective, control), None, objective.penalty
    solver.use_scoring()
    solver.tol, solver.is_watched, solver.keeps_start = control.tol / MARGIN, True, False
    solver.start(None if start is None else penalty.project(start))
    while status is None and solver.run() != Event.DONE:
        value, estimate, n_passes = solver.history(solver.n_iter - 1)[0]
        control.history.append(Iteration(value + shift, estimate, n_passes))
        if control.callback is not None and control.callback(control.history[-1], solver.theta):
            status = "stopped"
    if solver.status == Status.NOT_FINITE:  # X is finite, or there would be no objective.
        raise ValueError("firth=True cannot start: the offset leaves no information.")
    return Solution(solver.theta, solver.value + shift, status or STATUSES[solver.status], math.nan)


def _gram(batch: Batch) -> np.ndarray:
    return weighted_gram(batch.design, batch.weights, False, batch.threads)


def _penalty_gradient(batch: Batch, theta: np.ndarray, root: np.ndarray) -> np.ndarray:
    def read_shard(rows: tuple[int, int]) -> np.ndarray:
        gradient = np.zeros(theta.shape)
        if root.size:
            firth_slopes(batch, *rows, theta, root, gradient)
        return gradient

    shape = batch.shape
    shards = shard_rows(shape.rows, shape.but(n_scores=len(root)).pass_time(False), len(root))
    return map_reduce(read_shard, shards, batch.threads)
