"""The loop that every solver runs in."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._kernels.linalg import inner
from .._kernels.rules import LineSearch, Verdict, first_stretch
from .._objective.evaluation import Request
from .._objective.objective import Objective, Point
from .control import Control, Finish, Iteration, Solution
from .directions import Solver
from .separation import Climb, saturated_features


def minimise(
    objective: Objective,
    solver: Solver,
    start: np.ndarray | None,
    control: Control,
    gives_way: Callable[[Point, float], bool] = lambda point, gap: False,
) -> Solution:
    """`gives_way(point, gap)` may end the run as "stalled", so that another can take over."""
    point = objective.evaluate_start(start, solver.first_request)
    penalty, finish, climb = objective.penalty, Finish(control, solver.is_exact), Climb(objective)
    is_null = start is None and penalty.is_smooth and objective.shape.width == 1
    is_null &= not objective.data.has_offset
    at_first, failures = point.sums.diagonal, 0

    def ended(status: str, separating: tuple[int, ...] = ()) -> Solution:
        return Solution(point.theta, point.value, "separated" if separating else status, separating)

    while control.iterations_left:
        value, goal = point.value, finish.goal * point.value
        step, gap, bound, forecast, caution = solver.propose(point, control.tol * value)
        if control.record(Iteration(value, gap, objective.n_passes)):
            return ended("stopped")

        if point.step is None and bound <= goal and caution:
            point.movement = objective.movement_bound(point, step)  # A warm start may be enough.
        movement = point.movement * caution if gap and caution else 0
        if finish.is_reached(value, gap, bound, movement, failures > 0):
            if not control.rough and (
                features := saturated_features(objective, solver.preconditioner, point, at_first)
            ):
                return ended("separated", features)
            if not solver.may_skip_last_pass:
                return ended("converged")
            theta = penalty.advance(point.theta, step)
            return Solution(theta, value - min(gap, bound), "converged")

        if not control.rough and climb.is_suspected(point, step, gap):
            if features := climb.separating(point.theta):
                return ended("separated", features)
            if climb.length > 1:  # An outlier's score climbs by 1 a step until it has no curvature.
                step = step * (min(climb.length, 4) if penalty.is_smooth else 1)
                solver.distrust()
        if control.iterations_left and gives_way(point, gap):
            return ended("stalled")

        if is_null:
            step = step * first_stretch(gap, value, objective.data.class_weights.sum())
            is_null = False
        request = solver.request(goal, finish.is_near(value, gap, forecast))
        if (reached := search_line(objective, point, step, request)) is not None:
            point, failures = reached, 0
        elif (failures := failures + 1) > 2:
            return ended("stalled", climb.separating_unproven())
        else:  # Try again from here, in full precision and with nothing remembered.
            objective.single, moved = False, point.movement
            solver.distrust()
            point = objective.evaluate(point.theta, solver.request(goal, True))
            point.movement = moved
    return ended("max_iter")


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
