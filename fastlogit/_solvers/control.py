"""What a fit is asked to reach, and what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._core.certificate import Proof
from .._objective.objective import Objective


class Iteration(NamedTuple):
    """The state of a fit before one of its steps."""

    objective: float
    gap: float  # An estimate of the distance to the optimum. Only `Model.gap` is a proof.
    n_passes: int


class Separation(NamedTuple):
    direction: np.ndarray  # No row's loss rises along it.
    undetermined: np.ndarray  # Nonzero just where a coefficient has no finite estimate.
    stages: tuple[np.ndarray, ...] = ()  # Each separates some of the rows that earlier ones leave.
    optimum: Any = None  # Of the rows that are left, if it was proved.
    estimated: Any = None  # The coefficients that those rows determine.


class Solution(NamedTuple):
    theta: np.ndarray
    value: float
    status: str  # "converged", "separated", "max_iter", "stalled" or "stopped"
    gap: float
    divergence: float = 0.0  # The part of the gap that is Σ weight · KL(q ‖ p).
    separation: Separation | None = None
    aliased: tuple[int, ...] = ()  # Features, with the intercept as 0.
    is_identified: bool = True  # False if more columns are aliased than could be named.
    proof: Proof | None = None  # A rough fit has none, nor one whose objective is not convex.

    @property
    def status_in_the_limit(self) -> str:
        """That of the fit to the rows that any separation leaves."""
        if self.separation is None:
            return self.status
        return "stalled" if self.separation.optimum is None else "converged"

    def widened(self, widen: Callable[[np.ndarray], np.ndarray]) -> Solution:
        """From a narrower problem's coefficients to the original's."""
        found = self.separation
        separation = found and Separation(widen(found[0]), widen(found[1]))
        return self._replace(theta=widen(self.theta), separation=separation)


@dataclass(slots=True)
class Control:
    """The limits and the record of a fit, which may run the core several times."""

    tol: float
    max_iter: int
    polish: bool = False  # Go on to 8 digits in the coefficients.
    rough: bool = False  # Only a start for another fit, which needs no proof and no diagnosis.
    method: str = "auto"
    callback: Callable[[Iteration, np.ndarray], object] | None = None  # It also gets theta.
    history: list[Iteration] = field(default_factory=list)

    def narrowed(self, widen: Callable[[np.ndarray], np.ndarray]) -> Control:
        """For a narrower problem, with the same history."""
        if (callback := self.callback) is None:
            return self
        return replace(self, callback=lambda iteration, theta: callback(iteration, widen(theta)))


Solve = Callable[[Objective, np.ndarray | None, Control], Solution]
