"""L1 on many columns: solves on the few that matter, and proves that the others stay at zero.

The working set's dual point q serves the whole problem if every other column has |v| ≤ l1. By
Pinsker's inequality v is within ‖x‖ √(divergence / 2) of the slope at p, so one read tells. This
is the gap safe rule of Ndiaye, Fercoq, Gramfort and Salmon (2017).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from .._core import tuning
from .._core.penalty import Penalty
from .._core.solver import null_start
from .._objective.batch import Batch
from .._objective.costs import CALL
from .._objective.objective import NonFiniteError, Objective, WarmStart, evaluate_together
from .control import Control, Solution, Solve
from .plans import WHOLE, Prices
from .sliding import note_passes

CUT_OFF = ("max_iter", "stopped")
WHOLE_HESSIAN_ITERATIONS = 3  # Where all the columns' Hessian costs no more, a set saves nothing.

# How many features one round may take in: the largest of these.
ROOM_PER_ACTIVE = 2
LEAST_ROOM = 50
DENSE_ROOM_DIVISOR = 100  # All the features over this,
SPARSE_ROOM_DIVISOR = 30  # or over this where they are sparse, and so cost less,
QUICK_ROOM_DIVISOR = 3  # or over this where another round would cost more than a wide one,
QUICK_PASS_CALLS = 2  # because a pass takes less than so many calls from Python.

# How many it does take in, beside the active ones.
TAKEN_PER_WANTING = 2  # Those next in line often come to want in too.
ACTIVE_PER_SPARE = 3  # One more for so many active features.
LEAST_TAKEN = 30
NEEDED_MARGIN_SHARE = 0.5  # A final set is copied anew if it lacks a feature this near its L1.
MOST_OVERSIZE = 2  # So is any set that has over so many times the features that were chosen.

# When the rough rounds end.
MAX_ROUGH_ROUNDS = 30
FEW_WANTING = 10  # The set is nearly complete if no more want in than these,
ACTIVE_PER_WANTING = 4  # or than one for so many active features.
CHEAP_PASS_SHARE = 0.5  # A set is cheap if its pass costs under this share of a whole one.

# Multiples of `tuning.WORKING_SET_TOLERANCE`, for a rough round.
SETTLED_TOLERANCE = 1e-3  # Its slopes will choose the final set, so they must be accurate.
CROWDED_TOLERANCE = 30  # More want in than there is room for, so its optimum will not last.

MANY_DOUBTFUL = 100  # With more than these, and than the active, a tighter proof is tried first.
REMEMBERED_OPTIMA = 3  # A path's slopes are extended along the line from the first to the last,
MOST_EXTRAPOLATION = 20  # by at most so many times the distance between those.

StartAfter = Callable[[list[Solution]], np.ndarray | None]


class _Line(NamedTuple):
    """The features, by how near their slopes are to their L1."""

    ratios: np.ndarray
    active: int  # Nonzero or unpenalised.
    wanting: int  # Of the others, those whose slope exceeds their L1,
    near: int  # or comes near it.
    room: int  # How many of those one round may take in.


class _Stage(NamedTuple):
    """How far the search for the set has come, in one round."""

    is_forecast: bool  # The path's last optima foretell the set, so no rough round is needed.
    is_final: bool  # This round's solution is to be proved.
    is_settled: bool  # The set has room for all that want in, so the next round may be final.


def needs_working_sets(objective: Objective) -> bool:
    penalty = objective.penalty
    data = objective.data
    if penalty.is_smooth or not isinstance(data, Batch) or data.columns_block is not None:
        return False
    if np.count_nonzero(penalty.l1[:, 0]) <= tuning.WORKING_SET_FEATURES:
        return False
    prices = Prices(objective)
    if WHOLE not in prices:
        return True
    return prices.least(WHOLE).time > WHOLE_HESSIAN_ITERATIONS * prices.iteration


class WorkingSets:
    """Along a path, a run of strengths shares a set and the read that checks it."""

    def __init__(self, objective: Objective, solve: Solve) -> None:
        self.objective = objective
        self.solve_set = solve
        self.data: Any = objective.data
        self.warm = WarmStart()
        self.margin = tuning.DENSE_MARGIN if objective.shape.dense else tuning.SPARSE_MARGIN
        self.features = np.zeros(0, np.intp)  # The set, the intercept first.
        self.solved: list[tuple[float, np.ndarray]] = []  # (total L1, gradient) at the last optima.

    def solve(
        self, penalties: Sequence[Penalty], start_after: StartAfter, controls: Sequence[Control]
    ) -> list[Solution]:
        """For the first one or more of `penalties`, which grow weaker.

        Each round chooses a set by the slopes of all the columns, and solves on it. Rough rounds
        only look for the set. A final one is proved, and ends the fit or adds to what is `kept`.
        """
        theta, gradient = self._opening(penalties, start_after([]))
        kept = np.zeros(1, np.intp)  # The intercept.
        is_settled = bool(self.solved)
        for rounds in count():
            line = self._line_up(penalties[-1].kkt_ratio(theta, gradient))
            stage = self._stage(line, penalties[0], rounds, was_settled=is_settled)
            is_settled = stage.is_settled
            if len(penalties) > 1 and not stage.is_forecast:  # One set cannot serve them all.
                fewer = len(penalties) // 2 if self.solved else 1
                return self.solve(penalties[:fewer], start_after, controls[:fewer])
            self._choose(line, stage, kept)

            if not stage.is_final or controls[0].rough:
                solution = self._solve(penalties[0], theta, _roughened(controls[0], line, stage))
                if solution.status in CUT_OFF or stage.is_final:
                    return [_unproved(solution)]
                theta = solution.theta
                gradient = self._gradients([solution])[0]
                continue

            solutions = self._solve_each(penalties, theta, start_after, controls)
            gradients = self._gradients(solutions)
            sound, doubtful = self._check(penalties, solutions, gradients)
            if sound:
                return solutions[:sound]
            if solutions[0].status in CUT_OFF:
                return [_unproved(solutions[0])]

            # Not even the first solution holds for all the columns, so it is tried again alone.
            penalties, controls = penalties[:1], controls[:1]
            theta, gradient = solutions[0].theta, gradients[0]
            if len(doubtful) > max(line.active, MANY_DOUBTFUL) and not controls[0].polish:
                # A smaller divergence may clear them, for less than taking them in would cost.
                controls = [replace(controls[0], polish=True)]
                kept = self.features
            else:
                kept = np.append(self.features, doubtful)
        raise AssertionError

    def _opening(
        self, penalties: Sequence[Penalty], start: np.ndarray | None
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """The first round's start, and the gradient that chooses its set."""
        if not self.solved:
            return self._first_point(penalties[0], start)
        self.warm.needs_columns = False
        return start, self._forecast(penalties[-1])

    def _line_up(self, ratios: np.ndarray) -> _Line:
        shape = self.data.shape
        active = int(np.count_nonzero(ratios == np.inf))
        wanting = int(np.count_nonzero(ratios > 1)) - active
        near = int(np.count_nonzero(ratios > 1 - self.margin)) - active
        divisor = DENSE_ROOM_DIVISOR if shape.dense else SPARSE_ROOM_DIVISOR
        if shape.pass_time(use_float32=False) < QUICK_PASS_CALLS * CALL:
            divisor = QUICK_ROOM_DIVISOR
        room = max(ROOM_PER_ACTIVE * active, len(ratios) // divisor, LEAST_ROOM)
        return _Line(ratios, active=active, wanting=wanting, near=near, room=room)

    def _stage(self, line: _Line, penalty: Penalty, rounds: int, was_settled: bool) -> _Stage:
        is_forecast = bool(self.solved) and rounds == 0 and line.near <= line.room
        # A proof takes many iterations, so unless they are cheap the set is confirmed first.
        is_cheap = self._is_cheap(line.active + line.room)
        few_want_in = line.wanting <= max(line.active // ACTIVE_PER_WANTING, FEW_WANTING)
        is_ready = few_want_in and (was_settled or is_cheap)
        is_final = is_forecast or is_ready or rounds > MAX_ROUGH_ROUNDS
        is_settled = is_final or (line.wanting <= line.room and not is_cheap)
        # A rough round has no diagnosis, so it would follow separated rows all the way.
        if is_settled and penalty.may_diverge()[1 : 1 + self.data.shape.columns].any():
            is_final = True
        return _Stage(is_forecast=is_forecast, is_final=is_final, is_settled=is_settled)

    def _is_cheap(self, columns: int) -> bool:
        """Whether a pass over a set of so many costs little beside one over all the columns."""
        shape = self.data.shape
        if not shape.dense:
            return False
        set_time = shape.narrowed(columns).pass_time(use_float32=False)
        return set_time < CHEAP_PASS_SHARE * shape.pass_time(use_float32=False)

    def _first_point(
        self, penalty: Penalty, start: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The better of `start` and the null model, with its gradient."""
        objective = self.objective
        objective.use_float32 = False
        null = null_start(objective.loss, penalty)
        self.norms, at_null = objective.norms_and_sums(null)
        if not np.isfinite(self.norms.sum() + at_null.gradient.sum()):
            raise NonFiniteError
        if start is not None:
            at_start = objective.evaluate(start)
            if at_start.loss + penalty.value(start) <= at_null.loss + penalty.value(null):
                return start, at_start.gradient
        return null, at_null.gradient

    def _forecast(self, penalty: Penalty) -> np.ndarray:
        """The gradient at this penalty's optimum. Between corners, a path's slopes are linear."""
        earlier_l1, earlier_gradient = self.solved[0]
        l1, gradient = self.solved[-1]
        if not earlier_l1 > l1:
            return gradient
        reach = min((l1 - penalty.l1.sum()) / (earlier_l1 - l1), MOST_EXTRAPOLATION)
        return gradient + (gradient - earlier_gradient) * reach

    def _choose(self, line: _Line, stage: _Stage, kept: np.ndarray) -> None:
        """The features that are `kept`, and the first in line, unless the last set will do."""
        ratios = line.ratios
        place = max(len(ratios) - line.active - _intake(line, stage), 0)
        chosen = (ratios >= np.partition(ratios, place)[place]) & (ratios > 0)
        margin = NEEDED_MARGIN_SHARE * self.margin if stage.is_final else 0
        needed = chosen & (ratios > 1 - margin)
        chosen[kept] = needed[kept] = True
        chosen[1 + self.data.shape.columns :] = True  # Idle thresholds keep their places too.
        is_enough = np.count_nonzero(needed[self.features]) == np.count_nonzero(needed)
        is_oversized = len(self.features) > MOST_OVERSIZE * np.count_nonzero(chosen)
        if not is_enough or is_oversized:
            self._copy(np.flatnonzero(chosen))

    def _copy(self, features: np.ndarray) -> None:
        self.features = features
        self.warm = WarmStart(
            needs_columns=self.warm.needs_columns, sliding_budget=self.warm.sliding_budget
        )
        self.part = self.data.restricted(None, features)

    def _solve_each(
        self,
        penalties: Sequence[Penalty],
        start: np.ndarray | None,
        start_after: StartAfter,
        controls: Sequence[Control],
    ) -> list[Solution]:
        """On the present set. Each but the first starts from the solutions before it."""
        solutions: list[Solution] = []
        for penalty, control in zip(penalties, controls, strict=True):
            if solutions:
                self.warm.needs_columns = False
                start = start_after(solutions)
            solutions.append(self._solve(penalty, start, control))
        return solutions

    def _solve(self, penalty: Penalty, start: np.ndarray | None, control: Control) -> Solution:
        """On the present set. The start and the solution have all the features."""
        features = self.features

        def widen(theta: np.ndarray) -> np.ndarray:
            wide = np.zeros(penalty.shape)
            wide[features] = theta
            return wide

        part = Objective(self.part, penalty.select(features), use_float32=True, warm=self.warm)
        solution = self.solve_set(
            part, None if start is None else start[features], control.narrowed(widen)
        )
        if self.solved:
            note_passes(part, self.warm)
        aliased = tuple(features[list(solution.aliased)].tolist())
        return solution.widened(widen)._replace(aliased=aliased)

    def _gradients(self, solutions: list[Solution]) -> np.ndarray:
        """The set gives the scores, so all of X is needed for one product only."""
        if not self.objective.is_fused:
            return np.array([self.objective.evaluate(each.theta).gradient for each in solutions])
        data = self.data
        stacked = np.hstack([each.theta[self.features] for each in solutions])
        scores = self.part.design.apply(stacked, threads=data.threads)[0]
        offset = 0 if data.offset is None else data.offset
        batches = [data.changed(offset=part + offset) for part in np.hsplit(scores, len(solutions))]
        self.objective.n_passes += 1
        return evaluate_together(batches, thetas=None, use_float32=False, threads=data.threads)[1]

    def _check(
        self, penalties: Sequence[Penalty], solutions: list[Solution], gradients: np.ndarray
    ) -> tuple[int, np.ndarray]:
        """How many solutions, from the first, hold for all the columns; and what the next lacks."""
        points = zip(penalties, solutions, gradients, strict=True)
        for sound, (penalty, solution, gradient) in enumerate(points):
            doubtful = self._doubtful(penalty, solution, gradient)
            if len(doubtful):
                return sound, doubtful
            self.solved.append((float(penalty.l1.sum()), gradient))
            self.solved = self.solved[-REMEMBERED_OPTIMA:]
        return len(solutions), doubtful

    def _doubtful(self, penalty: Penalty, solution: Solution, gradient: np.ndarray) -> np.ndarray:
        """The features outside the set that the proof does not cover."""
        ratios = penalty.kkt_ratio(solution.theta, gradient)
        # Pinsker's inequality: a column is covered if |slope| + ‖x‖ √(divergence / 2) ≤ l1.
        with np.errstate(all="ignore"):
            ratios += penalty.group_norms(self.norms[:, None]) * (solution.divergence / 2) ** 0.5
        is_doubtful = ~(ratios <= 1)
        if penalty.pinned is not None:
            is_doubtful &= ~penalty.pinned.all(axis=1)
        is_doubtful[self.features] = False
        return np.flatnonzero(is_doubtful)


def _intake(line: _Line, stage: _Stage) -> int:
    """How many features to choose beside the active ones."""
    if stage.is_forecast:
        return max(line.near, LEAST_TAKEN)
    taken = min(line.room, TAKEN_PER_WANTING * line.wanting + line.active // ACTIVE_PER_SPARE)
    if stage.is_final:
        taken = max(taken, line.near)
    return max(taken, LEAST_TAKEN)


def _roughened(control: Control, line: _Line, stage: _Stage) -> Control:
    """For a round that is not proved."""
    tol = tuning.WORKING_SET_TOLERANCE
    if stage.is_settled:
        tol *= SETTLED_TOLERANCE
    elif line.wanting > line.room:
        tol *= CROWDED_TOLERANCE
    return replace(control, tol=tol, rough=True, polish=False)


def _unproved(solution: Solution) -> Solution:
    """No objective is negative, so its own value always bounds its gap."""
    return solution._replace(gap=solution.value)
