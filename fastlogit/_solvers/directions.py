"""The solvers. Each turns a point into a step, and the driver does the rest."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._kernels.history import History
from .._kernels.linalg import inner
from .._kernels.proximal import minimise_model
from .._kernels.rules import newton_bound
from .._kernels.threads import brief_shards
from .._objective.costs import hessian_bytes, require_memory
from .._objective.evaluation import Request, Sketch, Structure
from .._objective.objective import Objective, Point
from .curvature import Curvature
from .gaps import Gaps
from .preconditioners import Diagonal, Preconditioner, Whole


class Proposal(NamedTuple):
    step: np.ndarray
    gap: float  # The likely distance from the optimum.
    bound: float  # A cautious one, which decides when to stop.
    forecast: float  # The same before any audit, which tells when the end is near.
    caution: float = 1.0  # How many times further an exact step might have moved the scores.


class Solver:
    is_exact = False  # Whether its steps converge quadratically.
    may_skip_last_pass = True  # Whether the last proposal is sure to go downhill.
    preconditioner: Preconditioner  # Behind the last proposal.

    def first_request(self, theta: np.ndarray) -> Request:
        raise NotImplementedError

    def request(self, goal: float, near: bool) -> Request:
        """What to evaluate at the next point. `near` says that the fit may end there."""
        raise NotImplementedError

    def propose(self, point: Point, goal: float) -> Proposal:
        raise NotImplementedError

    def distrust(self) -> None:
        """Called when a step led nowhere."""


class Newton(Solver):
    is_exact = True

    def __init__(self, objective: Objective) -> None:
        other = '"lbfgs" or "newton-cg", which never form' if objective.penalty.is_smooth else None
        require_memory(
            hessian_bytes(objective.shape),
            f'solver="newton" on {objective.shape.unknowns:,} coefficients',
            f"Use solver={other} it whole." if other else 'Use solver="auto" or "lbfgs".',
        )
        self.objective, self.gap = objective, math.inf
        objective.single = False

    def first_request(self, theta: np.ndarray) -> Request:
        return Request(movement=True, diagonal=True, sketch=Sketch(Structure.WHOLE))

    def request(self, goal: float, near: bool) -> Request:
        return Request(movement=True, sketch=Sketch(Structure.WHOLE))

    def propose(self, point: Point, goal: float) -> Proposal:
        penalty, sums = self.objective.penalty, point.sums
        if sums.hessian is None:
            sums = self.objective.evaluate(point.theta, self.request(goal, True)).sums
        hessian, sums.hessian = Whole(sums, penalty, point, factorised=penalty.is_smooth), None
        self.preconditioner = hessian
        if penalty.is_smooth:
            step = -hessian.solve(point.gradient)
            gap = -inner(point.gradient, step) / 2
        else:
            step, gap = minimise_model(
                penalty, hessian.matrix, point.gradient, point.theta, 100 * goal
            )
        bound, self.gap = newton_bound(gap, self.gap), gap
        return Proposal(step, gap, bound, gap)


class Preconditioned(Solver):
    """A solver whose steps lean on an approximate Hessian."""

    def __init__(self, curvature: Curvature) -> None:
        self.curvature, self.objective = curvature, curvature.objective
        self.gaps = Gaps(curvature.sketcher.memory)

    def first_request(self, theta: np.ndarray) -> Request:
        return self.curvature.first_request(theta)

    def request(self, goal: float, near: bool) -> Request:
        return self.curvature.request(goal, near)

    def distrust(self) -> None:
        self.curvature.is_stale = True

    def direction(self, point: Point, rebuilt: bool, goal: float) -> tuple[np.ndarray, float]:
        """A step, and the decrease that it should bring."""
        raise NotImplementedError

    def propose(self, point: Point, goal: float) -> Proposal:
        curvature = self.curvature
        was_doubtful = len(curvature.gaps) > 1 or (bool(curvature.gaps) and curvature.is_blind)
        rebuilt = curvature.update(point)
        step, gap = self.direction(point, rebuilt, goal)
        curvature.note(gap)
        self.gaps.note(point, gap, curvature.is_loose, self.objective.single)
        self.preconditioner = curvature.preconditioner
        # Until the history has found its scale, a step may overshoot and must be evaluated.
        self.may_skip_last_pass = not curvature.is_loose or len(curvature.gaps) > 2
        if gap <= goal and (bound := self._ridge_bound(point)) <= goal:
            return Proposal(step, gap, bound, gap, caution=0)
        expected, forecast = self._expected(point, gap)
        # After a rebuild nothing tells how much the old preconditioner held the last step back.
        if expected > goal or point.sums.diagonal is None or (rebuilt and was_doubtful):
            return Proposal(step, gap, math.inf, forecast)
        doubt, caution = curvature.audit(point)
        return Proposal(
            step, gap, expected and expected * doubt, forecast, 2 * caution / self.damping
        )

    def _ridge_bound(self, point: Point) -> float:
        if isinstance(self.preconditioner, Diagonal) and self.objective.penalty.is_smooth:
            return self.preconditioner.centred.ridge_bound(point.gradient)
        return math.inf

    def _expected(self, point: Point, gap: float) -> tuple[float, float]:
        """The gap that the step should leave, and the same for telling when the end is near."""
        curvature, gaps, shape = self.curvature, self.gaps, self.objective.shape
        age = len(curvature.gaps)
        bound = newton_bound(gap, gaps.all[-2]) if age > 1 else gap
        if not curvature.is_whole:
            expected = max(self._margin(point) * gaps.recent(), 2 * gaps.corrected(False))
        elif age > 3 and gap > 0.01 * gaps.all[-4]:  # It has gone stale.
            expected = 2 * gaps.recent() * gaps.tail()
        elif curvature.is_loose:  # With few rows, another fit's curvature differs more.
            expected = max(bound, gaps.corrected(True) * (3 + 100 * shape.unknowns / shape.rows))
        else:
            return min(bound, curvature.gap_after_step(point)), gap if bound > gap else gap / 4
        return expected, expected

    def _margin(self, point: Point) -> float:
        """For the flat directions that a partial Hessian has yet to show."""
        objective, gaps = self.objective, self.gaps
        if not isinstance(self.preconditioner, Diagonal):
            return 10 if len(gaps.all) < 6 else 2 * gaps.tail() - 1
        if objective.penalty.is_smooth:
            return 100
        # L1 leaves few, until most rows are well fitted. One is the shift that all classes share.
        margin = 2 * max(2, gaps.tail(), objective.entropy / (point.value or 1))
        margin *= 5 if objective.shape.width > 1 else 1
        margin *= 4 if objective.shape.dense else 1  # Dense columns are the more correlated.
        return min(margin * (5 if len(gaps.all) < 3 else 1), 200)

    @property
    def damping(self) -> float:
        """The share of the preconditioner's own step that is taken."""
        return 1.0


class LBFGS(Preconditioned):
    def __init__(self, curvature: Curvature) -> None:
        super().__init__(curvature)
        shape = self.objective.shape
        # Each pair costs two sweeps over two vectors; together they may cost half a pass.
        pairs = shape.pass_time(self.objective.single) / (2 * shape.unknowns)
        pairs = int(min(max(pairs, 4), 24))
        self.history, self.sweep_time = History(shape.unknowns, pairs), 0.1 * pairs * shape.unknowns

    def distrust(self) -> None:
        super().distrust()
        self.history.clear()

    @property
    def damping(self) -> float:
        return min(self.history.scale, 1.0)

    def direction(self, point: Point, rebuilt: bool, goal: float) -> tuple[np.ndarray, float]:
        if rebuilt:
            self.history.clear()
            self.history.scale = 1 if self.curvature.is_whole else self.history.scale
        solved = self.curvature.preconditioner.solve(point.gradient)
        team = brief_shards(self.sweep_time, 5000, self.objective.data.threads)
        step, decrease, plain = self.history.direction(point.step, point.gradient, solved, *team)
        # The history may remember curvature that has gone.
        return step, max(plain if self.curvature.is_whole else plain / 4, decrease) / 2


class GradientDescent(Preconditioned):
    """Nesterov's acceleration, restarted whenever the momentum points uphill."""

    rate = 1.0

    @property
    def damping(self) -> float:
        return self.rate

    def direction(self, point: Point, rebuilt: bool, goal: float) -> tuple[np.ndarray, float]:
        gradient = point.gradient
        solved = self.curvature.preconditioner.solve(gradient)
        if rebuilt:
            self.rate, self.run = 1.0, 0
        elif point.step is None or point.length < 1:
            self.rate, self.run = self.rate / 2, 0
        descent = solved * -self.rate
        step = descent
        if self.run:
            velocity = point.step + descent - self.descent
            if inner(gradient, velocity) < 0:
                step = descent + self.run / (self.run + 3) * velocity
            else:
                self.run = 0
        self.descent: np.ndarray = descent
        self.run += 1
        return step, max(inner(gradient, solved), -inner(gradient, step)) / 2


class NewtonCG(Preconditioned):
    """Solves Newton's equations by conjugate gradients, at one pass for each product."""

    def direction(self, point: Point, rebuilt: bool, goal: float) -> tuple[np.ndarray, float]:
        solve = self.curvature.preconditioner.solve
        step, residual = np.zeros_like(point.theta), -point.gradient
        search = solved = solve(residual)
        size = initial = inner(residual, solved)
        forcing = min(max(math.sqrt(initial / point.value), 1e-4), 0.05) if initial > 0 else 1
        for _ in range(250):
            if size <= forcing * initial:
                break
            product = self.objective.hessian_product(point.theta, search)
            if not (curvature := inner(search, product)) > 1e-12 * size:
                step = step if step.any() else search
                break
            step += size / curvature * search
            residual -= size / curvature * product
            solved = solve(residual)
            size, previous = inner(residual, solved), size
            search = solved + size / previous * search
        return step, max(initial, -inner(point.gradient, step)) / 2
