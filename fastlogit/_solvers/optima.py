"""The outer loop for an objective that is not convex: its starts, and the choice among optima.

No duality gap bounds such an objective, so a descent ends on the solver's estimate, and its `gap`
is NaN. `converged` means that the lowest point of all the descents is a local minimum, by that
estimate. The search ends at once at a minimum that the objective proves to be the global one. Of
minima that tie, the first that was found is kept.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from .._objective.objective import NonFiniteError, Objective
from .control import Control, Iteration, Solution
from .driver import Run

SAME_VALUE = 1e-10  # Two minima that differ by less, in proportion, are one or are tied.
# The preconditioner overstates the curvature, so the estimate understates the distance left.
UNDERSTATEMENT = 10
# With no proof the objective may be all but flat, and minima must be told apart. So whatever was
# asked, such a descent goes on until its estimate is at rounding.
LAST_DIGITS = 1e-14


class Landscape(Protocol):
    """What the search asks of an objective. Only the data may decide its answers."""

    shift: float  # From the objective's values to those that are reported.
    max_descents: int

    @property
    def objective(self) -> Objective:
        """Its values are positive, and its Hessian is any positive definite stand-in."""

    def first_starts(self) -> Iterator[np.ndarray | None]:
        """None is the null model."""

    def is_at_global_minimum(self) -> bool:
        """Whether that is proved of the stationary point at which it was last evaluated."""

    def starts_around(self, theta: np.ndarray) -> Iterator[np.ndarray]:
        """Points from which a descent may reach another minimum, the most promising first."""


def lowest_minimum(landscape: Landscape, start: np.ndarray | None, control: Control) -> Solution:
    """`start` saves time where it leads to a proved minimum, and is otherwise kept only if
    it leads lower than all that the search finds.

    `max_iter` holds for each descent, and the history is that of the one which is returned.
    """
    search = _Search(landscape, control)
    from_start = None if start is None else search.try_start(start)
    if not search.is_over:
        search.explore()
    if from_start is not None:  # It comes last, so it loses a tie.
        search.consider(*from_start)
    if search.best is None:
        raise NonFiniteError
    control.history += search.history
    status = "stopped" if search.is_stopped else search.best.status
    return search.best._replace(
        value=search.best.value + landscape.shift, status=status, gap=math.nan
    )


def descend(objective: Objective, start: np.ndarray | None, control: Control) -> Solution | None:
    """To a local minimum. None if the objective is infinite at the start and at the null model."""
    start = None if start is None else objective.penalty.project(start)
    run = Run(objective, start, control, None)
    run.solver.use_scoring()
    run.solver.start(start)  # Again, since the first request was for Newton's method.
    try:
        return run.finish()
    except NonFiniteError:
        return None


class _Search:
    def __init__(self, landscape: Landscape, control: Control) -> None:
        self.landscape = landscape
        self.control = control
        self.best: Solution | None = None
        self.history: list[Iteration] = []
        self.minima: list[float] = []  # The values of those that were found.
        self.unexplored: list[Solution] = []
        self.n_descents = 0
        self.is_over = False
        self.is_stopped = False

    def explore(self) -> None:
        for start in self._starts():
            if found := self.try_start(start):
                self.consider(*found)
            self.n_descents += 1
            if self.is_over or self.n_descents >= self.landscape.max_descents:
                return

    def _starts(self) -> Iterator[np.ndarray | None]:
        yield from self.landscape.first_starts()
        while self.unexplored:
            self.unexplored.sort(key=lambda minimum: minimum.value)
            yield from self.landscape.starts_around(self.unexplored.pop(0).theta)

    def try_start(self, start: np.ndarray | None) -> tuple[Solution, list[Iteration]] | None:
        """Descends from it, and gives (solution, history). None if it is not finite there."""
        objective = self.landscape.objective
        control = replace(self.control, tol=self.control.tol / UNDERSTATEMENT, history=[])
        if control.callback is not None:
            control.callback = self._call_back
        if self.minima or control.polish:
            control.tol = LAST_DIGITS
        solution = descend(objective, start, control)
        if solution is None:
            return None
        is_rough = solution.status == "converged" and control.tol > LAST_DIGITS
        if is_rough and not self.landscape.is_at_global_minimum():
            control.tol = LAST_DIGITS
            solution = descend(objective, solution.theta, control) or solution
        self.is_stopped = solution.status == "stopped"
        if solution.status == "converged":
            self.is_over = self.landscape.is_at_global_minimum()
        else:  # With no minimum yet, further starts would only get round the caller's limit.
            is_spent = solution.status == "max_iter" and not self.minima
            self.is_over = self.is_stopped or is_spent
        return solution, [*map(self._reported, control.history)]

    def consider(self, solution: Solution, history: list[Iteration]) -> None:
        rounding = SAME_VALUE * solution.value
        is_minimum = solution.status == "converged"
        if is_minimum and all(abs(solution.value - known) > rounding for known in self.minima):
            self.minima.append(solution.value)
            self.unexplored.append(solution)
        if self.best is None:
            is_better = True
        elif is_minimum and self.best.status != "converged":
            is_better = solution.value < self.best.value + rounding
        else:
            is_better = solution.value < self.best.value - rounding
        if is_better:
            self.best = solution
            self.history = history

    def _reported(self, iteration: Iteration) -> Iteration:
        return iteration._replace(objective=iteration.objective + self.landscape.shift)

    def _call_back(self, iteration: Iteration, theta: np.ndarray) -> object:
        assert self.control.callback is not None
        return self.control.callback(self._reported(iteration), theta)
