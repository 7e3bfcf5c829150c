"""Keeps the solver's preconditioner good enough where a block is eliminated from the Hessian.

Such a preconditioner costs a few passes. L-BFGS keeps one while the objective barely moves, and
Newton's method takes over where that is slow.
"""

from __future__ import annotations

import math

from .._core import tuning
from .._core.directions import Direction, Newton
from .._core.lbfgs import LBFGS
from .._core.orthant import Orthant
from .._core.solver import Solver
from .._objective.block import Elimination
from .._objective.objective import Objective
from .planner import LAST_RESORT, use_newton
from .plans import WHOLE, Prices, is_small

PAIRS = 12  # Of L-BFGS. A run that outlasts them is slow.
LEAST_AGE = 3  # The iterations that a preconditioner serves, so that the pairs are of some use.


def suits_elimination(objective: Objective) -> bool:
    if objective.block is None or is_small(objective.shape):
        return False
    if not objective.penalty.is_coordinatewise:  # Its direction needs the Hessian's own entries.
        return False
    if objective.penalty.is_smooth:
        return True
    # Proximal steps with the whole Hessian are the surer way past corners.
    prices = Prices(objective)
    return WHOLE not in prices or objective.shape.newton_time() > _newton_budget(prices)


def _newton_budget(prices: Prices) -> float:
    return tuning.FIRST_BUDGET * tuning.NEWTON_COST * prices.iteration


class EliminationPlanner:
    def __init__(self, objective: Objective, solver: Solver) -> None:
        self.objective, self.solver = objective, solver
        self.is_slow = False
        self.built_at, self.value_at_build, self.passes_at_step = 0, math.inf, objective.n_passes
        solver.wants_preconditioner, solver.review_at, solver.looseness = True, 0, 1

    def build(self) -> None:
        solver = self.solver
        self.preconditioner = self.objective.eliminated(solver.theta)
        solver.use(self.preconditioner, self._direction(self.preconditioner))
        self.built_at, self.value_at_build = solver.n_iter, solver.value
        self.passes_at_step = self.objective.n_passes

    def _direction(self, preconditioner: Elimination) -> Direction:
        penalty, last = self.objective.penalty, self.solver.direction
        if not penalty.is_smooth:
            return last or Orthant(penalty)
        # L-BFGS cannot follow the changing curvature of many small levels that a preconditioner
        # leaves out.
        if not preconditioner.is_hessian:
            return last or Newton(penalty)
        if isinstance(last, LBFGS):
            last.scale = 1
            return last
        return LBFGS(penalty, PAIRS)  # Its first step under each preconditioner is Newton's.

    def review(self) -> None:
        """Before each step, for the point that it will reach."""
        objective, solver = self.objective, self.solver
        if objective.n_passes - self.passes_at_step > tuning.WEAK_AFTER:
            self.preconditioner.strengthen()
        self.passes_at_step = objective.n_passes
        if solver.is_stuck and solver.stalls > 1 and self._can_afford_the_whole():
            use_newton(objective, solver)
            return
        is_unproved = solver.estimate <= solver.tol * solver.value and not solver.polishes
        self.is_slow |= solver.n_iter >= PAIRS or is_unproved or solver.is_stuck
        has_moved = self.value_at_build > (1 + tuning.ELIMINATION_FALL) * solver.value
        is_old = solver.n_iter - self.built_at >= LEAST_AGE
        if objective.penalty.is_smooth and (self.is_slow or not self.preconditioner.is_hessian):
            solver.wants_preconditioner = True
        else:
            solver.wants_preconditioner = is_old and (has_moved or self.is_slow)

    def _can_afford_the_whole(self) -> bool:
        shape = self.objective.shape
        return WHOLE in Prices(self.objective) and shape.newton_time() < LAST_RESORT / PAIRS
