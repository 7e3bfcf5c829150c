"""Keeps the solver's preconditioner good enough.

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

# Budgets, in nominal nanoseconds. "Digits" are natural ones: d of them shrink the gap by exp(d).
SINCE_BUILD_FACTOR = 2  # A rebuild may cost so many times the passes since the last one,
WHOLE_FIT_SHARE = 0.8  # or this share of the whole fit so far.
STUCK_FACTOR = 4  # A fit that is stuck may spend so many times as much,
LAST_RESORT = 3e9  # and this in any case, once it has stalled twice.
MOST_AFTER_COLUMNS = LAST_RESORT / 4  # For a Hessian that replaces a copy by columns.
BORDER_ITERATIONS = 3  # A diagonal's exact block may always cost so many iterations,
BORDER_CALLS = 10  # or so many calls from Python.
FIRST_REVIEW_RATIO = 1.5  # A preconditioner's price over this is the wait for its first review.
PROXIMAL_NEWTON_RATIO = 3  # Under so many times its fixed price, the rows add little to a Hessian.

# The pairs of L-BFGS.
MOST_PAIRS = 24  # However cheap they are.
BUNDLE_SPEEDUP = 5  # A model's share of a bundled pass is so many times cheaper than its own pass.

# The forecast of the passes that remain.
LEAST_WINDOW = 5  # The rate is measured over so many iterations,
SMOOTH_WINDOW_DIVISOR = 8  # and all of them so far over this,
PROXIMAL_WINDOW_DIVISOR = 2  # or over this under L1 or bounds.
LEAST_SHORTFALL = 3  # The gap is taken to need dividing by at least this,
MOST_SHORTFALL = 1e18  # and by at most this, which is past float64's digits.
ASSUMED_DIGITS = 16  # Where a stall or a short step leaves no rate to go by.
UNAVOIDABLE_PASSES = 1.5  # Those that remain even with a perfect preconditioner.
EXPECTED_SAVING = (
    0.5  # The share of the remaining passes that a better preconditioner is counted on for.
)

# When a diagonal or a shared block is out of date.
STALE_AGE = 1.7  # The fit has taken so many times the passes that it had at the build,
STALE_FALL = 1.05  # and the objective has been divided by this.
YOUNG_WIDE_FALL = 1.7  # Wide data's diagonal is levelled, and needs this fall
YOUNG_WIDE_PASSES = 12  # during its first so many passes.


class Forecast(NamedTuple):
    """What is left of a fit, at its present rate."""

    value: float  # The objective now.
    digits: float
    passes: float  # Infinite where there is no progress to go by.
    passes_so_far: float


class Ladder(NamedTuple):
    """The preconditioners that a fit may climb through, and where it starts."""

    prices: Prices
    first: PreconditionerPlan
    sample: Batch | None = None  # Gives the first preconditioner, if it resembles the data.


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
        self.objective = objective
        self.solver = solver
        self.method = method
        self.prices = prices
        self.sketcher = Sketcher(objective, sample)
        self.time_before = 0.0  # Up to the end of the last build.
        self.iteration = prices.iteration  # The time of one, with the present preconditioner.
        self.started_at = objective.n_passes
        self.built_at = objective.n_passes
        if start is not None:
            self.sketcher.doubt_sample(start)
        self._order(plan)

    @property
    def time_spent(self) -> float:
        return self.time_before + self._time_since_build()

    def _time_since_build(self) -> float:
        return (self.objective.n_passes - self.built_at) * self.iteration

    def _order(self, plan: PreconditionerPlan) -> None:
        """The next evaluation also reads what the plan needs, and the solver then asks for it."""
        self.plan = plan
        self.solver.wants_preconditioner = True
        self.objective.plan(self.sketcher.request(plan))

    def build(self) -> None:
        """Gives the solver the preconditioner that was ordered."""
        solver, plan, prices = self.solver, self.plan, self.prices
        border_budget = max(
            BORDER_ITERATIONS * prices.iteration,
            BORDER_CALLS * CALL,
            tuning.REBUILD_BUDGET * self.time_spent,
        )
        solver.use(self.sketcher.build(plan, solver, border_budget), self._direction())
        self.time_before = self.time_spent + plan.time
        self.value_at_build = solver.value
        self.built_at = self.objective.n_passes
        self.first_iteration = solver.n_iter
        self.iteration = prices.iteration + prices.upkeep(plan.structure)
        solver.review_at = self.built_at + self._passes_in(plan.time / FIRST_REVIEW_RATIO)

    def _passes_in(self, wait: float) -> float:
        return max(wait, tuning.REVIEW_CALLS * CALL) / self.iteration

    def _direction(self) -> Direction:
        penalty, last = self.objective.penalty, self.solver.direction
        if not penalty.is_smooth:
            return direction_for(penalty, has_only_diagonal=self.plan.structure == DIAGONAL)
        if isinstance(last, LBFGS) and self.plan.structure >= ROW_SPACE:
            last.scale = 1
        if last is not None:
            return last
        if self.method == "gd":
            return Nesterov(penalty)
        if self.method == "newton-cg":
            return Newton(penalty)
        return LBFGS(penalty, self._affordable_pairs())

    def _affordable_pairs(self) -> int:
        """Each pair costs two sweeps over two vectors; together they may cost half a pass."""
        objective, shape = self.objective, self.objective.shape
        pairs = shape.pass_time(objective.use_float32) / (tuning.PAIR_COST * shape.n_params)
        if objective.is_bundled:
            pairs /= BUNDLE_SPEEDUP
        return int(min(max(pairs, tuning.FEWEST_PAIRS), MOST_PAIRS))

    def review(self) -> None:
        """Orders a better preconditioner, turns to Newton's method, or does neither."""
        solver, passes = self.solver, self.objective.n_passes
        spent = self._time_since_build()
        earned = max(SINCE_BUILD_FACTOR * spent, WHOLE_FIT_SHARE * self.time_spent)
        budget = tuning.REBUILD_BUDGET * earned
        plan: PreconditionerPlan | None
        if solver.is_stuck:
            plan = self._after_stall(budget)
        elif passes < solver.review_at:
            plan = self._after_short_step()
        else:
            plan = self._upgrade(budget)
            solver.review_at = passes + self._passes_in(tuning.REVIEW_SHARE * spent)
        if plan is None or self._adds_nothing(plan):
            return
        if self._calls_for_newton(plan):
            use_newton(self.objective, solver)
        else:
            self._order(plan)

    def _after_stall(self, budget: float) -> PreconditionerPlan:
        budget = STUCK_FACTOR * budget
        if self.solver.stalls > 1:
            budget = max(budget, LAST_RESORT)
        plan = self.prices.next(self.plan, budget, ASSUMED_DIGITS, is_stuck=True)
        is_better = plan.structure != self.plan.structure or plan.rows != self.plan.rows
        if is_better:  # That is a fresh start.
            self.solver.stalls = 0
        return plan

    def _after_short_step(self) -> PreconditionerPlan | None:
        """Some row's loss has turned steep, which a new Hessian would show."""
        if self.plan.structure == WHOLE and self._suits_every_step(self.plan.time):
            return self.prices.next(self.plan, budget=0, digits=ASSUMED_DIGITS)
        return None

    def _suits_every_step(self, time: float) -> bool:
        return time < tuning.NEWTON_COST * self.prices.iteration_with_calls

    def _adds_nothing(self, plan: PreconditionerPlan) -> bool:
        """A copy by columns is exact already, so neither another nor a dear Hessian would help."""
        if self.plan.structure != COLUMNS:
            return False
        return plan.structure == COLUMNS or plan.time > MOST_AFTER_COLUMNS

    def _calls_for_newton(self, plan: PreconditionerPlan) -> bool:
        """Whether the plan's Hessian is exact, and is better formed at every step than once."""
        prices = self.prices
        is_exact = plan.structure == WHOLE and plan.rows == prices.shape.rows
        if not is_exact or self.method not in ("auto", "lbfgs"):
            return False
        if self.solver.is_stuck or self._suits_every_step(prices.shape.newton_time()):
            return True
        # A proximal step with the whole Hessian costs more than forming it does.
        is_mostly_fixed = plan.time < PROXIMAL_NEWTON_RATIO * prices.prices[WHOLE].fixed
        return is_mostly_fixed and not prices.is_smooth

    def _upgrade(self, budget: float) -> PreconditionerPlan | None:
        """A better preconditioner, if at the present rate it would save more than it costs."""
        current, left = self.plan, self._forecast()
        if left is None or (left.passes - UNAVOIDABLE_PASSES) * self.iteration < current.time:
            return None
        saving = left.passes * self.iteration * EXPECTED_SAVING
        plan = self.prices.next(current, min(budget, saving), left.digits)
        if plan.structure == current.structure and plan.structure in (DIAGONAL, SHARED):
            # Neither improves with size, and a change costs L-BFGS its pairs.
            was_renewed = plan.structure == SHARED and self.sketcher.builds > 1
            if was_renewed or not self._is_stale(left):
                return None
        saved_passes = left.passes - self._passes_with(plan, left)
        is_worthwhile = left.passes == math.inf or plan.time < saved_passes * self.iteration
        return plan if is_worthwhile and plan.time <= budget else None

    def _forecast(self) -> Forecast | None:
        """From the last iterations with this preconditioner. None if they are too few."""
        solver = self.solver
        divisor = SMOOTH_WINDOW_DIVISOR if self.prices.is_smooth else PROXIMAL_WINDOW_DIVISOR
        window = LEAST_WINDOW + solver.n_iter // divisor
        trail = solver.history(max(self.first_iteration, solver.n_iter - window))
        if len(trail) < 2:
            return None
        _, earlier_estimate, earlier_passes = trail[0]
        value, estimate, passes = trail[-1]
        digits = self._digits_to_go(value, estimate)
        remaining = math.inf
        # Estimates that only swing look like progress in every other window.
        if 0 < estimate < earlier_estimate and solver.n_iter < tuning.LONG_RUN:
            remaining = digits * (passes - earlier_passes) / math.log(earlier_estimate / estimate)
        return Forecast(value, digits, passes=remaining, passes_so_far=passes)

    def _digits_to_go(self, value: float, estimate: float) -> float:
        """The logarithm of the gap over its goal, which is `tol` times the value."""
        solver = self.solver
        if not value > 0:
            return 1.0
        if not solver.tol:
            return math.log(MOST_SHORTFALL)
        gap = solver.forecast if solver.forecast < math.inf else estimate
        scaled_gap = gap / solver.tol
        if solver.polishes:  # It goes on until rounding stops it.
            scaled_gap = max(scaled_gap, estimate * MOST_SHORTFALL)
        return math.log(min(max(scaled_gap / value, LEAST_SHORTFALL), MOST_SHORTFALL))

    def _is_stale(self, left: Forecast) -> bool:
        """Whether the fit has moved far from where its preconditioner was built."""
        shape = self.objective.shape
        age = (left.passes_so_far - self.started_at) / max(self.built_at - self.started_at, 1)
        is_wide = shape.rows <= shape.columns
        is_young = left.passes_so_far - self.built_at <= YOUNG_WIDE_PASSES
        fall = YOUNG_WIDE_FALL if is_wide and is_young else STALE_FALL
        return self.value_at_build > fall * left.value and age >= STALE_AGE

    def _passes_with(self, plan: PreconditionerPlan, left: Forecast) -> float:
        """Those that would remain with the plan's preconditioner."""
        if plan.structure == COLUMNS:  # Its inner iterations are about as many as ours would be.
            return tuning.CRAWL
        if plan.structure >= ROW_SPACE:
            return 1 + self.prices.iterations(plan, left.digits)
        return left.passes * (1 - EXPECTED_SAVING)


def use_newton(objective: Objective, solver: Solver) -> None:
    """The exact Hessian at every step, which needs no further plan."""
    objective.plan(None)
    solver.use_newton()
    solver.proves_itself = objective.is_in_memory
    solver.wants_preconditioner = False
