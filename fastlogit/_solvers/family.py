"""Plans for the core on a `Family`, with its rank and its separation.

Far enough along a separating direction, the outcomes that it separates add nothing at all. So the
fit goes on from such an origin, with the coefficients that are then undetermined held there.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._core import tuning
from .._core.diagonal import Diagonal
from .._core.directions import Newton
from .._core.lbfgs import LBFGS
from .._core.metric import Dense, Metric
from .._core.orthant import Orthant
from .._core.penalty import Penalty
from .._core.proximal import Proximal
from .._core.solver import Event, Solver, Status
from .._data.memory import require_memory
from .._objective.family import Bordered, Family, dense_metric
from .._objective.objective import NonFiniteError
from .control import Control, Iteration, Separation, Solution
from .driver import STATUSES
from .metrics import NO_RUNS
from .proofs import MAX_PRODUCTS
from .sample_start import MAX_ITER as SAMPLE_ITER
from .strategy import MAX_LIMITS

PAIRS = 12
FADED = 1e-9  # The share of its first curvature under which a direction may be separating.
LEVEL = 1e-7  # Beside a direction's largest margin, a smaller one is rounding,
GAINING = 1e-5  # and a larger one than this is a gain.
VANISHED = 700.0  # A margin whose probability is flushed to zero.


class Outcome(NamedTuple):
    solution: Solution
    penalty: Penalty  # With pins on all that the rows do not determine.
    optimum: np.ndarray  # From the family's origin.


def solve_family(family: Family, penalty: Penalty, start: Any, control: Control) -> Outcome:
    shape, is_free = family.data.shape, penalty.is_unpenalised() & penalty.is_unbounded()
    null = penalty.project(family.null())
    if (
        shape.columns > tuning.FAMILY_COLUMNS
        and not penalty.may_diverge()[1 : shape.n_features].any()
    ):
        solution = _Run(family, penalty, control, None).finish(null if start is None else start)
        return Outcome(solution, penalty, solution.theta)
    require_memory(
        48.0 * shape.n_features * family.n_features
        + 32.0 * family.n_features**2 * (not penalty.is_smooth),
        f"The Hessian of {family.n_features:,} coefficients",
        "Give every column a penalty (l2=1), or use fewer columns or levels.",
    )
    unpenalised = Penalty(np.zeros(penalty.shape), None, ~is_free)
    rows = int(tuning.FAMILY_SAMPLE * (shape.n_features * shape.rows) ** 0.5)
    sample = family.sample(rows) if 6 * rows < shape.rows else None
    for source in filter(None, (sample, family)):
        first = source.at(null, "hessian")
        if not np.isfinite(first.loss + first.gradient.sum() + first.hessian.gram.trace()):
            raise NonFiniteError
        if not len(aliased := Bordered(unpenalised, first.hessian).dependent):
            break
    penalty, floors = penalty.pin(aliased), FADED * Bordered(unpenalised, first.hessian).curvatures
    theta, guide = null if start is None else penalty.project(start), None
    if source is sample and start is None:
        rough = Control(
            tuning.SAMPLE_TOLERANCE * shape.n_features / rows / 10, SAMPLE_ITER, rough=True
        )
        found = _Run(sample, penalty, rough, floors).finish(null)
        if found.status == "converged" and sample.last is not None:
            theta, guide = found.theta, sample.last[1].hessian

    directions: list[np.ndarray] = []
    undetermined = np.zeros(penalty.shape)
    solution = _Run(family, penalty, control, floors, guide).finish(theta)
    while solution.separation is not None and len(directions) < MAX_LIMITS:
        directions.append(direction := solution.separation.direction)
        theta = solution.theta + _length(family, solution.theta, direction, VANISHED) * direction
        penalty = penalty.unbound(direction != 0)
        limit = _Run(family, penalty, control, floors).faded(theta)
        sizes = np.sqrt(floors[limit.dependent])
        generic = limit.level_direction(np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes)
        undetermined += _cleaned(generic, floors) + direction * (generic == 0)
        penalty = penalty.pin(
            np.append(
                limit.dependent, shape.n_features + np.flatnonzero(limit.hessian.pivots <= 1e-290)
            )
        )
        held = theta * ~penalty.is_movable()
        family.origin, family.last = family.origin + held, None
        solution = _Run(family, penalty, control, floors).finish(theta - held)
    optimum, solution = solution.theta, solution._replace(aliased=tuple(aliased.tolist()))
    if directions:
        status = "separated" if solution.status == "converged" else solution.status
        theta = family.origin + optimum
        solution = solution._replace(
            theta=theta,
            status=status,
            separation=Separation(theta * (undetermined != 0), undetermined),
        )
    return Outcome(solution, penalty, optimum)


def _cleaned(direction: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Without the entries that are rounding."""
    sizes = abs(direction[:, 0]) * np.pad(
        np.sqrt(floors), (0, len(direction) - len(floors)), "edge"
    )
    sizes[len(floors) :] = abs(direction[len(floors) :, 0]) * np.sqrt(floors[0])
    return direction * (sizes > GAINING * sizes.max())[:, None]


def _extremes(batch: Any, function: Any, *arguments: Any) -> np.ndarray:
    margins = function(batch, *arguments)
    return np.array([-margins.min(initial=0), margins.max(initial=0)])


def _lacking(batch: Any, now: Any, along: Any, least: float, goal: float) -> float:
    margins, gains = (function(batch, *arguments) for function, *arguments in (now, along))
    return float(((goal - margins[gains > least]) / gains[gains > least]).max(initial=0))


def _length(family: Family, theta: np.ndarray, direction: np.ndarray, goal: float) -> float:
    """After which each margin that gains has reached the goal."""
    along = family.margins(direction, False)
    least = GAINING * family.data.reduce(_extremes, *along, combine=np.maximum)[1]
    now = family.margins(family.origin + theta, True)
    return family.data.reduce(_lacking, now, along, least, goal, combine=max)


class _Run:
    """Newton's method, after L-BFGS under a sample's Hessian if there is such a `guide`.

    Without `floors` there are too many columns for a Hessian, and L-BFGS uses its diagonal.
    """

    def __init__(
        self, family: Family, penalty: Penalty, control: Control, floors: Any, guide: Any = None
    ) -> None:
        self.family, self.penalty, self.control = family, penalty, control
        self.floors, self.guide, self.wants = (
            floors,
            guide,
            "diagonal" if floors is None else "hessian",
        )
        left = control.max_iter - len(control.history)
        self.solver = solver = Solver(family.loss, penalty, family, control.tol, left)
        solver.polishes, solver.proves, solver.looseness = control.polish, not control.rough, 1
        solver.is_watched, solver.keeps_start, solver.may_separate = True, True, False

    def finish(self, start: np.ndarray) -> Solution:
        solver, control, family, status, built_at = self.solver, self.control, self.family, None, 0
        if self.guide is None:
            self._order()
        else:
            self._use(self._metric(self.guide), False)
        solver.start(start)
        while status is None and (event := solver.run()) != Event.DONE:
            if event == Event.METRIC:
                self._build()
                built_at = solver.n_iter
            elif event == Event.PROOF:
                if self.floors is None:  # L-BFGS keeps its pairs, in case the proof fails.
                    solver.prove(family, self._diagonal(), MAX_PRODUCTS)
                else:
                    self._build()
                    solver.prove(family, solver.metric)
            else:
                control.history.append(Iteration(*solver.history(solver.n_iter - 1)[0]))
                if control.callback and control.callback(control.history[-1], solver.theta):
                    status = "stopped"
                elif solver.rate > 0.1 and self.guide is None and (found := self._separation()):
                    return found
                self._plan(built_at)
        if solver.status == Status.NOT_FINITE:
            raise NonFiniteError
        status = status or STATUSES[solver.status]
        found = self._separation() if status in ("converged", "stalled") else None
        return found or Solution(solver.theta, solver.value, status, solver.gap)

    def _plan(self, built_at: int) -> None:
        solver = self.solver
        if self.guide is not None:
            is_last = solver.estimate * solver.rate < solver.tol * solver.value
            self.guide = None if is_last or solver.rate > 0.1 else self.guide
        if solver.n_iter > 2 * built_at + 3 if self.floors is None else self.guide is None:
            self._order()

    def _order(self) -> None:
        self.family.wants, self.solver.wants_metric = self.wants, True

    def _build(self) -> None:
        solver, self.guide = self.solver, None
        if self.floors is None:
            self._use(self._diagonal(), False)
        else:
            hessian = self.family.at(solver.theta, "hessian").hessian
            self._use(self._metric(hessian, solver.gradient, solver.value), True)

    def _diagonal(self) -> Diagonal:
        """Thresholds move together, so with the intercept they get their exact block."""
        family, border = self.family, None
        sums = family.at(self.solver.theta, "diagonal")
        if sums.hessian is not None and len(sums.hessian.own):
            places = np.append(0, np.arange(family.data.shape.n_features, family.n_features))
            border = Dense(self.penalty, places).load(sums.hessian.whole())
        return Diagonal(self.penalty, sums.first, sums.diagonal, NO_RUNS, border)

    def _metric(self, hessian: Any, *point: Any) -> Metric:
        if self.penalty.is_smooth and len(hessian.own) > tuning.DENSE_THRESHOLDS:
            return Bordered(self.penalty, hessian)
        metric = dense_metric(self.penalty, hessian, *point)
        metric.is_exact = bool(point)
        return metric

    def _use(self, metric: Metric, is_exact: bool) -> None:
        penalty = self.penalty
        if not penalty.is_smooth:
            self.solver.use(metric, (Orthant if self.floors is None else Proximal)(penalty))
        else:
            self.solver.use(
                metric, Newton(penalty) if is_exact and metric.is_exact else LBFGS(penalty, PAIRS)
            )

    def faded(self, theta: np.ndarray) -> Bordered:
        """Whose dependent features have lost their curvature."""
        free = Penalty(np.zeros(theta.shape), None, ~self.penalty.may_diverge())
        return Bordered(free, self.family.at(theta, "hessian").hessian, self.floors)

    def _separation(self) -> Solution | None:
        """The part of the coefficients that has no curvature left, if no margin falls along it."""
        solver, family, penalty, theta = self.solver, self.family, self.penalty, self.solver.theta
        if (
            self.floors is None
            or self.control.rough
            or not penalty.may_diverge()[1 : len(self.floors)].any()
        ):
            return None
        if not len((limit := self.faded(theta)).dependent):
            return None
        direction = _cleaned(limit.level_direction(theta[limit.dependent, 0]), self.floors)
        if (
            not penalty.is_smooth
            and (
                np.isfinite(np.where(direction > 0, penalty.upper, penalty.lower))
                & (direction != 0)
            ).any()
        ):
            return None
        family.n_passes += 1
        loss, gain = family.data.reduce(
            _extremes, *family.margins(direction, False), combine=np.maximum
        )
        if not loss < LEVEL * gain:
            return None
        return Solution(
            theta, solver.value, "separated", np.inf, 0, Separation(direction, direction)
        )
