"""Keeps the solver's metric good enough.

It is rebuilt, each time from more rows or with more structure, once the passes since the last
build have cost about as much as a new one. That bounds the waste on either side, and ends at the
exact Hessian where nothing less works.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._core import tuning
from .._core.directions import Direction, Nesterov, Newton
from .._core.lbfgs import LBFGS
from .._core.solver import Solver, direction_for
from .._objective.batch import Batch
from .._objective.costs import CALL
from .._objective.objective import Objective
from .plans import COLUMNS, DIAGONAL, ROW_SPACE, SHARED, WHOLE, PreconditionerPlan, Prices
from .sketcher import Sketcher

LAST_RESORT = 3e9  # Nominal nanoseconds that are always worth spending on a fit that is stuck.


class Ladder(NamedTuple):
    """The metrics that a fit may climb through, and where it starts."""

    prices: Prices
    first: PreconditionerPlan
    sample: Batch | None = None  # Gives the first metric, if it resembles the data.


class Planner:
    def __init__(
        self,
        objective: Objective,
        solver: Solver,
        method: str,
        ladder: Ladder,
        start: np.ndarray | None,
    ) -> None:
        prices, plan, sample = ladder
        self.objective, self.solver, self.method, self.prices = objective, solver, method, prices
        self.sketcher = Sketcher(objective, sample)
        self.time_before, self.iteration = 0.0, prices.iteration
        self.started_at = self.built_at = objective.n_passes
        if start is not None:
            self.sketcher.doubt_sample(start)
        self._order(plan)

    @property
    def time_spent(self) -> float:
        return self.time_before + (self.objective.n_passes - self.built_at) * self.iteration

    def _order(self, plan: PreconditionerPlan) -> None:
        self.plan, self.solver.wants_metric = plan, True
        self.objective.plan(self.sketcher.request(plan))

    def build(self) -> None:
        solver, plan, prices = self.solver, self.plan, self.prices
        budget = max(3 * prices.iteration, 10 * CALL, tuning.REBUILD_BUDGET * self.time_spent)
        solver.use(self.sketcher.build(plan, solver, budget), self._direction())
        self.time_before, self.value_at_build = self.time_spent + plan.time, solver.value
        self.built_at, self.first_iteration = self.objective.n_passes, solver.n_iter
        self.iteration = prices.iteration + prices.upkeep(plan.structure)
        solver.review_at = self.built_at + self._passes_in(plan.time / 1.5)

    def _passes_in(self, wait: float) -> float:
        return max(wait, tuning.REVIEW_CALLS * CALL) / self.iteration

    def _direction(self) -> Direction:
        objective, last = self.objective, self.solver.direction
        penalty, shape = objective.penalty, objective.shape
        if not penalty.is_smooth:
            return direction_for(penalty, has_only_diagonal=self.plan.structure == DIAGONAL)
        if isinstance(last, LBFGS) and self.plan.structure >= ROW_SPACE:
            last.scale = 1
        if last is not None or self.method in ("gd", "newton-cg"):
            return last or (Nesterov if self.method == "gd" else Newton)(penalty)
        # Each pair costs two sweeps over two vectors; together they may cost half a pass.
        pairs = shape.pass_time(objective.use_float32) / (tuning.PAIR_COST * shape.n_params)
        pairs /= 5 if objective.is_bundled else 1
        return LBFGS(penalty, int(min(max(pairs, tuning.FEWEST_PAIRS), 24)))

    def review(self) -> None:
        solver, prices, passes = self.solver, self.prices, self.objective.n_passes
        spent = (passes - self.built_at) * self.iteration
        budget = tuning.REBUILD_BUDGET * max(2 * spent, 0.8 * self.time_spent)
        plan: PreconditionerPlan | None
        if solver.is_stuck:
            plan = prices.next(
                self.plan, max(4 * budget, LAST_RESORT * (solver.stalls > 1)), 16, True
            )
            solver.stalls *= plan[:2] == self.plan[:2]  # A better metric is a fresh start.
        elif passes < solver.review_at:  # A step was cut short, where some row's loss turns steep.
            is_cheap = self.plan.time < tuning.NEWTON_COST * (prices.iteration + 2 * CALL)
            plan = (
                prices.next(self.plan, 0, 16) if is_cheap and self.plan.structure == WHOLE else None
            )
        else:
            plan = self._upgrade(budget)
            solver.review_at = passes + self._passes_in(tuning.REVIEW_SHARE * spent)
        # A copy by columns is exact already, so a dear Hessian would add nothing to it.
        if plan is None or (
            self.plan.structure == COLUMNS
            and (plan.structure == COLUMNS or plan.time > LAST_RESORT / 4)
        ):
            return
        is_exact = plan.structure == WHOLE and plan.rows == prices.shape.rows
        is_cheap = prices.shape.newton_time() < tuning.NEWTON_COST * (prices.iteration + 2 * CALL)
        # A proximal step with the whole Hessian costs more than forming it does.
        is_cheap |= is_exact and not prices.is_smooth and plan.time < 3 * prices.prices[WHOLE][0]
        if is_exact and self.method in ("auto", "lbfgs") and (is_cheap or solver.is_stuck):
            use_newton(self.objective, solver)
        else:
            self._order(plan)

    def _upgrade(self, budget: float) -> PreconditionerPlan | None:
        """A better metric, if at the present rate it would save more than it costs."""
        solver, prices, current = self.solver, self.prices, self.plan
        window = 5 + solver.n_iter // (8 if prices.is_smooth else 2)
        trail = solver.history(max(self.first_iteration, solver.n_iter - window))
        if len(trail) < 2:
            return None
        (_, earlier, before), (value, estimate, passes) = trail[0], trail[-1]
        lacking = solver.forecast if solver.forecast < math.inf else estimate
        lacking = (
            max(lacking / solver.tol, estimate * 1e18 * solver.polishes) if solver.tol else math.inf
        )
        digits = math.log(min(max(lacking / value, 3), 1e18)) if value > 0 else 1.0
        remaining = math.inf
        # Estimates that only swing look like progress in every other window.
        if 0 < estimate < earlier and solver.n_iter < tuning.LONG_RUN:
            remaining = digits * (passes - before) / math.log(earlier / estimate)
        if (remaining - 1.5) * self.iteration < current.time:
            return None
        plan = prices.next(current, min(budget, remaining * self.iteration / 2), digits)
        if plan.structure == current.structure <= SHARED:
            # Neither improves with size, and a change costs L-BFGS its pairs.
            age = (passes - self.started_at) / max(self.built_at - self.started_at, 1)
            is_level = self.objective.shape.rows <= self.objective.shape.columns
            fall = 1.7 if is_level and passes - self.built_at <= 12 else 1.05
            has_moved = self.value_at_build > fall * value and age >= 1.7
            if not has_moved or (plan.structure != DIAGONAL and self.sketcher.builds > 1):
                return None
        after = (
            1 + prices.iterations(plan, digits) if plan.structure >= ROW_SPACE else remaining / 2
        )
        if plan.structure == COLUMNS:  # Its inner iterations are about as many as ours would be.
            after = tuning.CRAWL
        is_worthwhile = remaining == math.inf or plan.time < (remaining - after) * self.iteration
        return plan if is_worthwhile and plan.time <= budget else None


def use_newton(objective: Objective, solver: Solver) -> None:
    """The exact Hessian at every step, which needs no further plan."""
    objective.plan(None)
    solver.use_newton()
    solver.proves_itself, solver.wants_metric = objective.is_in_memory, False
