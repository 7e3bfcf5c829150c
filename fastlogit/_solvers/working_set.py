"""L1 on many columns: solves on the few that matter, then checks all the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._kernels.orthant import pull as pull_of
from .._objective.batch import Batch
from .._objective.evaluation import Request
from .._objective.objective import Memory, Objective
from .._objective.penalty import Penalty
from .._objective.shared import read_together
from .control import Control, Solution, Solve
from .recipes import WHOLE, Recipes


class WorkingSet:
    """A copy of some features, the intercept first."""

    def __init__(self, data: Batch, features: np.ndarray) -> None:
        self.features = features
        self.data = data.changed(design=data.design.select(features[1:] - 1, data.threads))
        self.memory = Memory()

    def leaves_out(self, pull: np.ndarray) -> bool:
        return bool(np.count_nonzero(pull > 1) > np.count_nonzero(pull[self.features] > 1))

    def solve(
        self, objective: Objective, theta: np.ndarray, control: Control, solve: Solve
    ) -> Solution:
        penalty = objective.penalty.select(self.features)
        part = Objective(self.data, penalty, objective.single, self.memory)
        part.is_working_set = True
        objective.memory = memory = objective.memory or Memory()
        self.memory.optimism = memory.optimism
        solution = solve(part, theta[self.features], control)
        memory.optimism = self.memory.optimism
        objective.single &= part.single
        theta = np.zeros(theta.shape)
        theta[self.features] = solution.theta
        separating = tuple(self.features[list(solution.separating)].tolist())
        return solution._replace(theta=theta, separating=separating)


def needs_working_set(objective: Objective, recipes: Recipes) -> bool:
    penalty = objective.penalty
    return (
        not penalty.is_smooth
        and not objective.is_working_set
        and isinstance(objective.data, Batch)
        and int(np.count_nonzero(penalty.l1)) > 200
        and (WHOLE not in recipes.structures or recipes.least(WHOLE).time > 3 * recipes.iteration)
    )


def solve_on_working_sets(
    objective: Objective, start: np.ndarray | None, control: Control, solve: Solve
) -> Solution:
    if start is not None and objective.memory and (chosen := objective.memory.working_set):
        return chosen.solve(objective, start, control, solve)  # Its chooser checks the rest.
    data, penalty = objective.data, objective.penalty
    assert isinstance(data, Batch)
    point = objective.evaluate_start(start, lambda _: Request())
    pull, kept = pull_of(penalty, point.theta, point.gradient), np.zeros(1, np.intp)
    working = None
    while True:
        active = int((pull == np.inf).sum())
        wanting = int((pull > 1).sum()) - active
        most = max(2 * active, len(pull) // (100 if data.shape.dense else 30), 50)
        if working is None or working.leaves_out(pull):
            working = WorkingSet(data, _strongest(pull, min(most, 2 * wanting + active // 3), kept))
        # While many features are left out, precision on the others would be wasted.
        is_final = not working.leaves_out(pull) and wanting <= max(active // 4, 10)
        rough = replace(control, tol=1e-4, rough=True, polish=False)
        solution = working.solve(objective, point.theta, control if is_final else rough, solve)
        if solution.status != "converged":
            return solution
        point = objective.evaluate(solution.theta)
        pull = pull_of(penalty, point.theta, point.gradient)
        if is_final and not working.leaves_out(pull):
            return solution
        kept = working.features if is_final else kept


class Screen:
    """Along a path: one working set for a run of strengths, and one read to check them all."""

    def __init__(self, objective: Objective) -> None:
        assert isinstance(objective.data, Batch)
        self.data = objective.data
        self.seen: list[tuple[float, np.ndarray, np.ndarray]] = []  # (strength, theta, gradient)
        self.missed = np.zeros(1, np.intp)

    def choose(self, penalty: Penalty, strength: float) -> WorkingSet:
        """For a run that ends at this penalty. Between its corners, a path's slopes are linear."""
        (before, _, earlier), (now, theta, gradient) = self.seen[0], self.seen[-1]
        if before > now:
            gradient = gradient + (gradient - earlier) * min((now - strength) / (before - now), 20)
        pull = pull_of(penalty, theta, gradient)
        wanting = int((pull > 0.92).sum() - (pull == np.inf).sum())
        self.working = WorkingSet(self.data, _strongest(pull, wanting, self.missed))
        return self.working

    def check(self, run: Sequence[tuple[float, Penalty, np.ndarray]], chosen: bool) -> int:
        """How many of these (strength, penalty, theta), from the first, left no feature out."""
        thetas = [theta for *_, theta in run]
        data, batches = self.data, [self.data] * len(run)
        if chosen:  # The working set gives the scores, so only the gradients need all of X.
            stacked = np.hstack([theta[self.working.features] for theta in thetas])
            scores = self.working.data.design.apply(stacked, threads=data.threads)[0]
            offset = 0 if data.offset is None else data.offset
            batches = [data.changed(offset=part + offset) for part in np.hsplit(scores, len(run))]
            thetas = [np.zeros(thetas[0].shape)] * len(run)
        sums = read_together(batches, thetas, None, False, False, data.threads)
        sound, wanted = len(run), [np.zeros(1, np.intp)]
        for index, ((strength, penalty, theta), own) in enumerate(zip(run, sums, strict=True)):
            if chosen and self.working.leaves_out(pull := pull_of(penalty, theta, own.gradient)):
                sound = min(sound, index)
                wanted += [
                    np.flatnonzero(pull > 0.97),
                    self.working.features[: len(pull) * (not index)],
                ]
            elif index < sound:
                self.seen = [*self.seen[-2:], (strength, theta, own.gradient)]
        self.missed = np.concatenate(wanted)
        return sound


def _strongest(pull: np.ndarray, count: int, kept: np.ndarray) -> np.ndarray:
    """The features that are `kept` or in the model, and the next `count` in line."""
    size = min(int((pull == np.inf).sum()) + max(count, 30), len(pull))
    threshold = np.partition(pull, len(pull) - size)[len(pull) - size]
    chosen = (pull >= threshold) & (pull > 0)
    chosen[kept] = True
    return np.flatnonzero(chosen)
