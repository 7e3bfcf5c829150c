"""The loop that every solver runs in: line search, stopping, history and status."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._kernels.linalg import inner
from .._kernels.rules import LineSearch, Verdict, first_stretch, has_converged
from .._objective.evaluation import Request
from .._objective.objective import Objective, Point
from .directions import Solver
from .separation import saturated_features, separating_features

STALL = 1e-7  # A relative gap this small, while scores still move, may mean separation.


class Iteration(NamedTuple):
    """The state of a fit before one of its steps."""

    objective: float
    gap: float  # The estimated distance of the objective from its optimum.
    n_passes: int


@dataclass(slots=True)
class Control:
    """When to stop, and the record of a fit, which may run through several solvers."""

    tol: float
    max_iter: int
    polish: bool = False  # Go on to 8 digits in the coefficients.
    rough: bool = False  # Only a start for another fit: believe every estimate.
    callback: Callable[[Iteration], object] | None = None
    history: list[Iteration] = field(default_factory=list)

    @property
    def iterations_left(self) -> int:
        return self.max_iter - len(self.history)

    def goal(self, is_exact: bool) -> float:
        """Newton's last step squares the error, so it may stop sooner."""
        return min(self.tol, 1e-13 if is_exact else 1e-18) if self.polish else self.tol


class Solution(NamedTuple):
    theta: np.ndarray
    value: float
    status: str  # "converged", "separated", "max_iter", "stalled" or "stopped"
    separating: tuple[int, ...] = ()  # Features, with the intercept as 0.
    aliased: tuple[int, ...] = ()


Solve = Callable[[Objective, np.ndarray | None, Control], Solution]


def minimise(
    objective: Objective,
    solver: Solver,
    start: np.ndarray | None,
    control: Control,
    gives_way: Callable[[Point, float], bool] = lambda point, gap: False,
) -> Solution:
    """`gives_way(point, gap)` may end the run as "stalled", so that another can take over."""
    point = objective.evaluate_start(start, solver.first_request)
    penalty, tol = objective.penalty, control.goal(solver.is_exact)
    mean_weight = float(objective.data.class_weights.sum()) / objective.shape.rows
    previous = least_gap = math.inf
    is_null = start is None and penalty.is_smooth and objective.shape.width == 1
    is_null &= not objective.data.has_offset
    failures = fruitless = stalls = 0

    while control.iterations_left:
        value = point.value
        step, gap, bound, forecast, caution = solver.propose(point, max(tol, control.tol) * value)
        control.history.append(Iteration(value, gap, objective.n_passes))
        if control.callback is not None and control.callback(control.history[-1]):
            return Solution(point.theta, value, "stopped")

        if point.step is None and bound <= tol * value and caution:
            point.movement = objective.movement_bound(point, step)  # A warm start may be enough.
        movement = point.movement * caution if gap and caution else 0
        if control.rough:
            bound, movement = gap, 0
        # Rounding may keep the goal out of reach, but not the promise.
        fruitless, least_gap = (0, gap) if gap < least_gap else (fruitless + 1, least_gap)
        enough = max(control.tol, 1e-13) if fruitless > 5 or failures else tol
        if has_converged(bound, value, movement, enough):
            if not control.rough and (
                features := saturated_features(objective, solver.preconditioner, point.theta)
            ):
                return Solution(point.theta, value, "separated", features)
            theta = penalty.advance(point.theta, step)
            return Solution(theta, value - min(gap, bound), "converged")

        is_stalled = gap <= STALL * value and 0.3 < point.movement < math.inf
        if (is_stalled or value < 1e-3 * mean_weight) and not control.rough:
            stalls, climb, objective.single = stalls + is_stalled, step, False
            for direction in (step, point.theta):
                if features := separating_features(objective, direction, proof=stalls < 60):
                    return Solution(point.theta, value, "separated", features)
            if stalls > 1:  # An outlier's score climbs by 1 a step until its curvature is gone.
                step = step * (min(stalls, 4) if penalty.is_smooth else 1)
                solver.distrust()

        if control.iterations_left and gives_way(point, gap):
            return Solution(point.theta, value, "stalled")
        if is_null:
            step = step * first_stretch(gap, value, mean_weight * objective.shape.rows)
            is_null = False
        shrinking = min(forecast / previous, 1) if 0 < previous < math.inf else 0.01
        is_slow = gap <= STALL * value and len(control.history) % 8 == 0
        near = not control.rough and (
            forecast * shrinking <= 1.5 * tol * value or is_slow or fruitless > 4
        )
        previous = forecast
        request = solver.request(tol * value, near)
        if (reached := search_line(objective, point, step, request)) is not None:
            point, failures = reached, 0
            continue
        if (failures := failures + 1) > 2:
            features = separating_features(objective, climb, proof=False) if stalls > 2 else ()
            return Solution(point.theta, value, "separated" if features else "stalled", features)
        objective.single, moved = False, point.movement
        solver.distrust()
        point = objective.evaluate(point.theta, solver.request(tol * value, True))
        point.movement = moved
    return Solution(point.theta, point.value, "max_iter")


def search_line(
    objective: Objective, point: Point, step: np.ndarray, request: Request
) -> Point | None:
    """The point at the end of `step`, or part of the way there if the whole goes too far.

    L1 is taken as linear along the step, which makes the line smooth and can only overstate it.
    """
    penalty = objective.penalty
    corners = penalty.l1_change(point.theta, step)
    line = LineSearch(point.value, inner(point.gradient, step) + corners, objective.noise)
    with np.errstate(all="ignore"):
        while True:
            length = line.length
            part = step if length == 1 else length * step
            trial = objective.evaluate(penalty.advance(point.theta, part), request, part)
            above = length * corners - penalty.l1_change(point.theta, part)
            verdict = line.judge(trial.value + above, inner(trial.gradient, step) + corners)
            if verdict != Verdict.RETRY:
                trial.movement, trial.length = trial.movement / length, length
                return trial if verdict == Verdict.ACCEPT else None
            request = request._replace(sketch=None, diagonal=request.movement)
