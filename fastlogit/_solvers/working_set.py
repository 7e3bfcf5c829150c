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

MAX_ROUGH_ROUNDS = 30
CUT_OFF = ("max_iter", "stopped")


class _Line(NamedTuple):
    """The features, by how near their slopes are to their L1."""

    ratios: np.ndarray
    active: int  # Nonzero or unpenalised.
    wanting: int  # Of the others, those whose slope exceeds their L1,
    near: int  # or comes near it.
    room: int  # How many of those one round may take in.


def needs_working_sets(objective: Objective) -> bool:
    penalty = objective.penalty
    data = objective.data
    if penalty.is_smooth or not isinstance(data, Batch) or data.columns_block is not None:
        return False
    if np.count_nonzero(penalty.l1[:, 0]) <= tuning.WORKING_SET_FEATURES:
        return False
    prices = Prices(objective)
    return WHOLE not in prices or prices.least(WHOLE).time > 3 * prices.iteration


class WorkingSets:
    """Along a path, a run of strengths shares a set and the read that checks it."""

    def __init__(self, objective: Objective, solve: Solve) -> None:
        self.objective, self.solve_set = objective, solve
        self.data: Any = objective.data
        self.warm = WarmStart()
        self.margin = tuning.DENSE_MARGIN if objective.shape.dense else tuning.SPARSE_MARGIN
        self.features = np.zeros(0, np.intp)  # The set, the intercept first.
        self.solved: list[tuple[float, np.ndarray]] = []  # (total L1, gradient) at the last optima.

    def solve(
        self,
        penalties: Sequence[Penalty],
        start_after: Callable[[list[Solution]], np.ndarray | None],
        controls: Sequence[Control],
    ) -> list[Solution]:
        """For the first one or more of `penalties`, which grow weaker."""
        theta, kept, is_settled = start_after([]), np.zeros(1, np.intp), bool(self.solved)
        if self.solved:
            gradient, self.warm.needs_columns = self._forecast(penalties[-1]), False
        else:
            theta, gradient = self._first_point(penalties[0], theta)
        for rounds in count():  # After the rough ones, each round adds to `kept` or ends the fit.
            line = self._line_up(penalties[-1].kkt_ratio(theta, gradient))
            is_next = bool(self.solved) and not rounds and line.near <= line.room
            if len(penalties) > 1 and not is_next:
                half = len(penalties) // 2 if self.solved else 1
                return self.solve(penalties[:half], start_after, controls[:half])
            # A proof takes many iterations, so unless they are cheap the set is confirmed first.
            is_cheap = (
                self.data.shape.narrowed(line.active + line.room).pass_time(False)
                < self.data.shape.pass_time(False) / 2
                and self.data.shape.dense
            )
            is_near = line.wanting <= max(line.active // 4, 10) and (is_settled or is_cheap)
            is_final = is_next or is_near or rounds > MAX_ROUGH_ROUNDS
            is_settled = is_final or (line.wanting <= line.room and not is_cheap)
            # A rough round has no diagnosis, so it would follow separated rows all the way.
            is_final |= is_settled and bool(
                penalties[0].may_diverge()[1 : 1 + self.data.shape.columns].any()
            )
            self._choose(line, is_next, is_final, kept)
            if not is_final or controls[0].rough:
                tol = tuning.WORKING_SET_TOLERANCE * (
                    1e-3 if is_settled else 30 if line.wanting > line.room else 1
                )
                control = replace(controls[0], tol=tol, rough=True, polish=False)
                solution = self._solve(penalties[0], theta, control)
                if solution.status in CUT_OFF or is_final:
                    return [solution._replace(gap=solution.value)]
                theta, (gradient,) = solution.theta, self._gradients([solution])
                continue

            solutions: list[Solution] = []
            for penalty, control in zip(penalties, controls, strict=True):
                self.warm.needs_columns &= not solutions
                solutions.append(
                    self._solve(penalty, start_after(solutions) if solutions else theta, control)
                )
            gradients = self._gradients(solutions)
            sound, doubtful = self._check(penalties, solutions, gradients)
            if sound:
                return solutions[:sound]
            if solutions[0].status in CUT_OFF:
                return [solutions[0]._replace(gap=solutions[0].value)]
            if len(doubtful) > max(line.active, 100) and not controls[0].polish:
                # A smaller divergence may clear them, for less than taking them in would cost.
                controls, doubtful = [replace(controls[0], polish=True)], doubtful[:0]
            penalties, controls = penalties[:1], controls[:1]
            theta, gradient, kept = (
                solutions[0].theta,
                gradients[0],
                np.append(self.features, doubtful),
            )
        raise AssertionError

    def _line_up(self, ratios: np.ndarray) -> _Line:
        active = int(np.count_nonzero(ratios == np.inf))
        wanting = int(np.count_nonzero(ratios > 1)) - active
        near = int(np.count_nonzero(ratios > 1 - self.margin)) - active
        room = max(2 * active, len(ratios) // (100 if self.data.shape.dense else 30), 50)
        if (
            self.data.shape.pass_time(False) < 2 * CALL
        ):  # Another round would cost more than a wide one.
            room = max(room, len(ratios) // 3)
        return _Line(ratios, active, wanting, near, room)

    def _first_point(
        self, penalty: Penalty, start: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The better of `start` and the null model, with its gradient."""
        objective = self.objective
        objective.use_float32 = False
        self.norms, sums = objective.norms_and_sums(theta := null_start(objective.loss, penalty))
        gradient, null_value = sums.gradient, sums.loss + penalty.value(theta)
        if not np.isfinite(self.norms.sum() + gradient.sum()):
            raise NonFiniteError
        if (
            start is not None
            and (sums := objective.evaluate(start)).loss + penalty.value(start) <= null_value
        ):
            return start, sums.gradient
        return theta, gradient

    def _forecast(self, penalty: Penalty) -> np.ndarray:
        """The gradient at this penalty's optimum. Between corners, a path's slopes are linear."""
        (before, earlier), (now, gradient) = self.solved[0], self.solved[-1]
        if not before > now:
            return gradient
        return gradient + (gradient - earlier) * min((now - penalty.l1.sum()) / (before - now), 20)

    def _choose(self, line: _Line, is_next: bool, is_final: bool, kept: np.ndarray) -> None:
        """The features that are `kept`, and the first in line, unless the last set will do."""
        ratios, wanted = line.ratios, min(line.room, 2 * line.wanting + line.active // 3)
        extra = line.near if is_next else max(min(line.near, len(ratios) * is_final), wanted)
        place = max(len(ratios) - line.active - max(extra, 30), 0)
        chosen = (ratios >= np.partition(ratios, place)[place]) & (ratios > 0)
        needed = chosen & (ratios > 1 - self.margin / 2 * is_final)
        chosen[kept] = needed[kept] = True
        chosen[1 + self.data.shape.columns :] = True  # Idle thresholds keep their places too.
        is_enough = np.count_nonzero(needed[self.features]) == np.count_nonzero(needed)
        if not is_enough or len(self.features) > 2 * np.count_nonzero(chosen):
            self._copy(np.flatnonzero(chosen))

    def _copy(self, features: np.ndarray) -> None:
        self.features = features
        self.warm = WarmStart(
            needs_columns=self.warm.needs_columns, sliding_budget=self.warm.sliding_budget
        )
        self.part = self.data.restricted(None, features)

    def _solve(self, penalty: Penalty, start: np.ndarray | None, control: Control) -> Solution:
        features = self.features

        def widen(theta: np.ndarray) -> np.ndarray:
            wide = np.zeros(penalty.shape)
            wide[features] = theta
            return wide

        part = Objective(self.part, penalty.select(features), True, self.warm)
        solution = self.solve_set(
            part, None if start is None else start[features], control.narrowed(widen)
        )
        if self.solved:
            note_passes(part, self.warm)
        return solution.widened(widen)._replace(
            aliased=tuple(features[list(solution.aliased)].tolist())
        )

    def _gradients(self, solutions: list[Solution]) -> np.ndarray:
        """The set gives the scores, so all of X is needed for one product only."""
        if not self.objective.is_fused:
            return np.array([self.objective.evaluate(each.theta).gradient for each in solutions])
        data, stacked = self.data, np.hstack([each.theta[self.features] for each in solutions])
        scores = self.part.design.apply(stacked, threads=data.threads)[0]
        offset = 0 if data.offset is None else data.offset
        batches = [data.changed(offset=part + offset) for part in np.hsplit(scores, len(solutions))]
        self.objective.n_passes += 1
        return evaluate_together(batches, None, False, data.threads)[1]

    def _check(
        self, penalties: Sequence[Penalty], solutions: list[Solution], gradients: np.ndarray
    ) -> tuple[int, np.ndarray]:
        """How many solutions, from the first, hold for all the columns; and what the next lacks."""
        for sound, point in enumerate(zip(penalties, solutions, gradients, strict=True)):
            if len(doubtful := self._doubtful(*point)):
                return sound, doubtful
            self.solved = [*self.solved[-2:], (float(point[0].l1.sum()), point[2])]
        return len(solutions), doubtful

    def _doubtful(self, penalty: Penalty, solution: Solution, gradient: np.ndarray) -> np.ndarray:
        """The features outside the set that the proof does not cover."""
        ratios = penalty.kkt_ratio(solution.theta, gradient)
        with np.errstate(all="ignore"):
            ratios += penalty.group_norms(self.norms[:, None]) * (solution.divergence / 2) ** 0.5
        is_doubtful = ~(ratios <= 1)
        if penalty.pinned is not None:
            is_doubtful &= ~penalty.pinned.all(axis=1)
        is_doubtful[self.features] = False
        return np.flatnonzero(is_doubtful)
