"""Runs the core once, and answers what it asks for."""

from __future__ import annotations

import math

import numpy as np

from .._core.solver import Event, Solver, Status
from .._diagnosis.pairs import without_saturated
from .._diagnosis.program import UndecidedError
from .._diagnosis.separation import find_separation
from .._objective.block import Block
from .._objective.objective import NonFiniteError, Objective
from .control import Control, Iteration, Separation, Solution
from .elimination import EliminationPlanner
from .planner import Ladder, Planner, use_newton
from .proofs import Proofs

STATUSES = {Status.CONVERGED: "converged", Status.MAX_ITER: "max_iter", Status.STALLED: "stalled"}
# A pair may be separated if its weight · probability is under the gap. Before a proof, so many
# times the solver's estimate stands in for that.
SUSPECT_PAIRS = 100
# A proof that left every q inside the simplex has v·d = 0 along a separating direction d only if
# the pairs that gain are lost in the rounding of v. They then have under this share of the loss.
FAINT = 1e-9
LEAST_LEVEL = 1e-12  # Of the loss.
WORK_AT_A_GLANCE = 1e8  # Of a linear program while the fit goes on, for each earlier suspicion.
RELAXED_ITERATIONS = 20
RELAXED_SHARE = 0.25  # Of the goal, for the pairs that are ruled out and for the rest's own gap.
LEAST_SUMMED = 1e-250  # The loss's sums may leave out a smaller probability.


def make_solver(objective: Objective, control: Control) -> Solver:
    left = control.max_iter - len(control.history)
    solver = Solver(objective.loss, objective.penalty, objective, control.tol, left)
    solver.polishes, solver.is_watched = control.polish, control.callback is not None
    if control.rough:
        solver.proves = solver.may_separate = False
    elif objective.shape.thresholds and _bounds_every_column(objective):
        solver.may_separate = False  # Thresholds diverge only with some column.
    return solver


def _bounds_every_column(objective: Objective) -> bool:
    """A pin does not count, since it may stand for a direction that has already diverged."""
    penalty, columns = objective.penalty, slice(1, 1 + objective.shape.columns)
    return not penalty.like(penalty.l2, penalty.limits, None).may_diverge()[columns].any()


def solve_plainly(
    objective: Objective, start: np.ndarray | None, control: Control
) -> Solution | None:
    """Newton's method with no Python in the loop. None if the problem needs a diagnosis."""
    solver = make_solver(objective, control)
    use_newton(objective, solver)
    objective.use_float32 = control.rough and objective.data.is_moderate
    solver.start(start)
    is_done = solver.run() == Event.DONE and solver.status == Status.CONVERGED
    if not (is_done and (solver.excludes_separation or not solver.may_separate)):
        return None
    return _conclude(solver, control, "converged")


def _conclude(solver: Solver, control: Control, status: str) -> Solution:
    control.history += map(Iteration._make, solver.history())
    return Solution(
        solver.theta, solver.value, status, solver.gap, solver.divergence, proof=solver.proof
    )


class Run:
    """The `plan` is where to start among the preconditioners, or a block to eliminate.

    Without one, it is Newton's method.
    """

    def __init__(
        self,
        objective: Objective,
        start: np.ndarray | None,
        control: Control,
        plan: Ladder | Block | None,
    ) -> None:
        self.objective, self.control, self.suspicions = objective, control, 0
        self.is_undecided = False  # Whether the last search for a separation proved nothing.
        self.solver = solver = make_solver(objective, control)
        self.planner: Planner | EliminationPlanner | None = None
        if plan is None:
            use_newton(objective, solver)
        elif isinstance(plan, Block):
            self.planner = EliminationPlanner(objective, solver)
        else:
            self.planner = Planner(objective, solver, control.method, plan, start)
        climber = self.planner if isinstance(self.planner, Planner) else None
        self.proofs = Proofs(objective, solver, climber)
        solver.start(start)

    @property
    def needs_own_read(self) -> bool:
        """Whether the next evaluation must give more than the loss and the gradient."""
        preconditioner = self.solver.preconditioner
        return self.objective.planned is not None or (
            preconditioner is not None and preconditioner.is_exact
        )

    def finish(self, evaluates: bool = True) -> Solution | None:
        """Without `evaluates`, it returns None whenever the solver needs a plain evaluation."""
        solver, control = self.solver, self.control
        while (event := solver.run(evaluates)) != Event.DONE:
            if event == Event.EVALUATE:
                return None
            if event == Event.ITERATED:
                iteration = Iteration(*solver.history(solver.n_iter - 1)[0])
                if control.callback and control.callback(iteration, solver.theta):
                    return self._solution("stopped")
            elif event == Event.SUSPECT:
                # Going on narrows the suspects, for less than a large linear program would cost.
                most_work = WORK_AT_A_GLANCE * self.suspicions
                self.suspicions += 1
                if found := self._separation(SUSPECT_PAIRS * solver.estimate, most_work):
                    return found
            elif event == Event.PROOF:
                self.proofs.prove()
            elif self.planner is not None:
                if event == Event.PRECONDITIONER:
                    self.planner.build()
                else:
                    self.planner.review()
                if solver.proves and not solver.preconditioner.is_exact:
                    self.proofs.refresh()
        if solver.status == Status.NOT_FINITE:
            raise NonFiniteError
        return self._verdict()

    def _verdict(self) -> Solution:
        """Once the solver has ended."""
        solver = self.solver
        status = STATUSES[solver.status]
        if status == "stalled" and solver.proves and self._prove_without_saturated():
            status = "converged"
        is_excluded = solver.excludes_separation or self.proofs.excludes_separation
        if not solver.may_separate or is_excluded or status == "max_iter":
            return self._solution(status)
        if status != "converged":
            level = SUSPECT_PAIRS * solver.estimate
        elif solver.proof_is_interior:
            level = min(2 * solver.gap, FAINT * solver.value)
        else:
            level = 2 * solver.gap
        if found := self._separation(level, math.inf):
            return found
        return self._solution("stalled" if self.is_undecided else status)

    def _prove_without_saturated(self) -> bool:
        """Where a coefficient has only saturated pairs, the dual point needs q = 0 for those.

        Ruling them out lowers the objective everywhere, so a bound on what is left is one here too.
        """
        solver, shape, theta = self.solver, self.objective.shape, self.solver.theta
        goal = solver.tol * solver.value
        if not (solver.preconditioner.is_exact and solver.estimate <= goal):
            return False
        level = RELAXED_SHARE * goal / shape.rows / (1 + shape.n_scores)
        data = self.objective.data.map(without_saturated, theta, level)
        rest = Objective(data, self.objective.penalty)
        relaxed = make_solver(rest, Control(RELAXED_SHARE * solver.tol, RELAXED_ITERATIONS))
        use_newton(rest, relaxed)
        relaxed.may_separate, relaxed.proves_itself = False, True
        relaxed.start(theta)
        relaxed.run()
        self.objective.n_passes += rest.n_passes
        return solver.prove_by_relaxed(relaxed.proof)

    def _separation(self, level: float, most_work: float) -> Solution | None:
        objective, solver = self.objective, self.solver
        self.is_undecided = False
        rounding = LEAST_LEVEL * solver.value + LEAST_SUMMED * objective.data.class_weights.sum()
        level = max(level if level < math.inf else 0.0, rounding)
        try:
            found = find_separation(
                objective.data, objective.penalty, solver.theta, level, most_work
            )
        except UndecidedError:
            found, self.is_undecided = None, True
        if found is None:
            return None
        separation = Separation(direction=found, undetermined=found)
        return self._solution("separated")._replace(separation=separation)

    def _solution(self, status: str) -> Solution:
        objective, solution = self.objective, _conclude(self.solver, self.control, status)
        is_cut_short = status in ("max_iter", "stopped") and not self.control.rough
        if not (is_cut_short and objective.data.is_float32):
            return solution
        objective.use_float32 = False  # Its last value may have only float32's digits.
        value = objective.evaluate(solution.theta).loss + objective.penalty.value(solution.theta)
        return solution._replace(value=value, gap=solution.gap + value - solution.value)
