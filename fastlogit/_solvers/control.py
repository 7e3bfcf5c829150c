"""What a fit is asked to reach, when it has, and what it returns."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._kernels.rules import has_converged, polished
from .._objective.objective import Objective

STALL = 1e-7  # A relative gap this small, while scores still move, may mean separation.


class Iteration(NamedTuple):
    """The state of a fit before one of its steps."""

    objective: float
    gap: float  # The estimated distance of the objective from its optimum.
    n_passes: int


class Solution(NamedTuple):
    theta: np.ndarray
    value: float
    status: str  # "converged", "separated", "max_iter", "stalled" or "stopped"
    separating: tuple[int, ...] = ()  # Features, with the intercept as 0.
    aliased: tuple[int, ...] = ()


@dataclass(slots=True)
class Control:
    """The limits and the record of a fit, which may run through several solvers."""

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
        return polished(self.tol, is_exact) if self.polish else self.tol

    def record(self, iteration: Iteration) -> bool:
        """Returns whether the callback asks to stop."""
        self.history.append(iteration)
        return self.callback is not None and bool(self.callback(iteration))


Solve = Callable[[Objective, np.ndarray | None, Control], Solution]


class Finish:
    """Follows the gaps of one solver's run, and tells when it ends or is about to."""

    def __init__(self, control: Control, is_exact: bool) -> None:
        self.control, self.goal = control, control.goal(is_exact)
        self.least_gap = self.forecast = math.inf
        self.fruitless = 0  # Iterations since the least gap.

    def is_reached(
        self, value: float, gap: float, bound: float, movement: float, has_failed: bool = False
    ) -> bool:
        """Rounding may keep the goal out of reach, and then the promise is enough."""
        self.fruitless = 0 if gap < self.least_gap else self.fruitless + 1
        self.least_gap = min(self.least_gap, gap)
        if self.control.rough:
            bound, movement = gap, 0
        is_stuck = has_failed or self.fruitless > 5
        tol = max(self.control.tol, 1e-13) if is_stuck else self.goal
        return has_converged(bound, value, movement, tol)

    def is_near(self, value: float, gap: float, forecast: float) -> bool:
        """Whether the run may end at the next point, whose evaluation must then allow an audit."""
        shrinking = min(forecast / self.forecast, 1) if 0 < self.forecast < math.inf else 0.01
        self.forecast = forecast
        is_slow = gap <= STALL * value and len(self.control.history) % 8 == 0
        is_due = forecast * shrinking <= 1.5 * self.goal * value
        return not self.control.rough and (is_due or is_slow or self.fruitless > 4)
