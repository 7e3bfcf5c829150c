"""Keeps a preconditioner good enough, and says how far to believe it.

It is rebuilt, each time from more rows or with more structure, once the passes since the last
build have cost about as much as a new one. That bounds the waste on either side, and ends at the
exact Hessian where nothing less works.
"""

from __future__ import annotations

import math

import numpy as np

from .._kernels.orthant import least_slope
from .._objective.batch import Batch
from .._objective.evaluation import Request
from .._objective.objective import Objective, Point
from .preconditioners import Preconditioner
from .recipes import DIAGONAL, SHARED, WHOLE, Recipe, Recipes
from .sketcher import Sketcher


class Curvature:
    preconditioner: Preconditioner

    def __init__(
        self, objective: Objective, recipes: Recipes, recipe: Recipe, sample: Batch | None = None
    ) -> None:
        self.objective, self.recipes, self.recipe = objective, recipes, recipe
        self.sketcher = Sketcher(objective, sample)
        self.planned: Recipe | None = recipe
        self.built_at = objective.n_passes
        self.time_building = 0.0
        self.may_separate = bool(objective.penalty.unpenalised()[1:].any())
        self.is_stale = self.wants_whole = False
        self.is_eager = False  # Whether to rebuild at every step that moves a score far.
        self.gaps: list[tuple[int, float]] = []  # (passes so far, gap) since the last build.

    @property
    def is_whole(self) -> bool:
        return self.recipe.structure == WHOLE

    @property
    def is_loose(self) -> bool:
        """Whether the preconditioner is partial, or another fit's."""
        return not self.is_whole or self.sketcher.is_recalled

    @property
    def is_blind(self) -> bool:
        """Whether a sketch has missed all the curvature in some direction."""
        is_partial = self.recipe.rows < self.objective.shape.rows
        is_singular = self.preconditioner.smallest_pivot == 0
        return is_partial and is_singular and self.objective.penalty.is_smooth

    def first_request(self, theta: np.ndarray) -> Request:
        return self.sketcher.first_request(self.recipe, theta)

    def request(self, goal: float, near: bool) -> Request:
        """For the next point. `near` says that the fit may end there, so it must be audited."""
        self.planned = self._plan(goal)
        sketch = self.planned and self.sketcher.sketch(self.planned)
        diagonal = near or sketch is not None
        return Request(movement=near or self.is_eager, diagonal=diagonal, sketch=sketch)

    def update(self, point: Point) -> bool:
        """Takes in a new point, and returns whether the preconditioner changed."""
        recipes, sketcher = self.recipes, self.sketcher
        self.value, self.movement = point.value, point.movement
        if point.length < 0.3 and self.is_whole and self.recipe.time < 4 * recipes.iteration:
            self.planned = self.planned or recipes.next(self.recipe, 0, 16)  # It met a wall.
        if point.sums.diagonal is not None and len(recipes.structures) > 1:
            sketcher.learn_norm(point.sums.diagonal)
        if self.planned is None:
            return False
        self.recipe, self.planned = self.planned, None
        self.preconditioner = sketcher.build(self.recipe, point)
        is_own = not (sketcher.is_sampled or sketcher.is_recalled)
        if sketcher.builds == 1 and is_own and not point.theta[1:].any():
            # Outliers that are followed from the start keep some curvature, and make no walls.
            self.is_eager = self.recipe.structure != DIAGONAL and sketcher.has_spikes
        self.gaps, self.is_stale = [], False
        self.built_at, self.value_at_build = self.objective.n_passes, point.value
        self.time_building += self.recipe.time
        return True

    def note(self, gap: float) -> None:
        self.gaps.append((self.objective.n_passes, gap))

    def audit(self, point: Point) -> tuple[float, float]:
        """How many times larger (the gap, the last step's movement) may be than they look.

        Curvature that M has and the point lacks, as after an outlier is fitted, shrinks both.
        """
        penalty, rows = self.objective.penalty, self.recipe.rows
        floor = np.maximum(penalty.l2[:, None], 1e-290)
        now, then = point.sums.diagonal + floor, self.preconditioner.diagonal + floor
        slope = (
            point.gradient
            if penalty.is_smooth
            else least_slope(penalty, point.theta, point.gradient)
        )
        with np.errstate(over="ignore", invalid="ignore"):
            worst = float(np.max(then / now, where=slope != 0, initial=1))
            hidden, seen = float((slope / now * slope).sum()), float((slope / then * slope).sum())
        doubt = hidden / seen if hidden > seen > 0 else 1.0
        if self.is_blind:
            self.is_stale = True
            return math.inf, worst
        if self.may_separate and not self.is_whole and WHOLE in self.recipes.structures:
            # Only the whole Hessian shows every direction in which rows may be separated.
            self.wants_whole = self.recipes.least(WHOLE).time < 5e6 + 3 * self._time_spent()
            if self.wants_whole:
                return math.inf, worst
        if not self.is_whole:
            self.is_stale |= doubt > 30
            return doubt * (1e6 if self.sketcher.has_spikes else 1), worst

        # A small pivot may be a direction that rests on a few rows. A sketch overweights them,
        # and without a penalty their curvature may since have vanished.
        support = self.preconditioner.smallest_pivot * rows
        excess = min(max(20 / max(support, 1e-9), 1), self.objective.shape.rows / rows)
        if worst > 10 or (support < 20 and len(self.gaps) > 2 and self.may_separate):
            self.is_stale = True
            return math.inf, worst
        return doubt * excess, worst * excess

    def gap_after_step(self, point: Point) -> float:
        """What a sketch's next step should leave, given how its last two did.

        A direction that the sketch gets badly wrong rests on few rows, so it moves their scores.
        """
        if len(self.gaps) < 3 or not self.is_whole or not all(gap > 0 for _, gap in self.gaps):
            return math.inf
        (_, first), (_, second), (_, gap) = self.gaps[-3:]
        weight = self.objective.data.class_weights.sum() / self.recipe.rows
        return gap * 5 * max(gap / second, second / first) + weight * point.movement**2 / 8

    def _time_spent(self) -> float:
        return self.objective.n_passes * self.recipes.iteration + self.time_building

    def _plan(self, goal: float) -> Recipe | None:
        recipes, passes = self.recipes, self.objective.n_passes
        spent = (passes - self.built_at) * recipes.iteration
        budget = max(2 * spent, 0.8 * self._time_spent())
        if not self.is_whole and WHOLE in recipes.structures:
            # The whole Hessian sees past spikes. A penalty makes that less urgent.
            haste = 20 if self.may_separate else 2
            is_affordable = recipes.least(WHOLE).time < max(haste * budget, min(20 * budget, 2e7))
            if self.wants_whole or (is_affordable and self.sketcher.has_spikes):
                return recipes.best(WHOLE, budget, 16)
        is_cheap = self.is_whole and self.recipe.time < 8 * recipes.iteration
        if self.is_eager and is_cheap and self.movement > 0.3 and not self.is_stale:
            return self.recipe
        if self.is_stale and self.is_blind:
            return recipes.make(self.recipe.structure, 8 * self.recipe.rows)
        if self.is_stale:
            return recipes.next(self.recipe, budget, 16)
        is_due = len(self.gaps) > 1 and 1.5 * spent >= self.recipe.time
        return self._upgrade(goal, budget) if is_due else None

    def _upgrade(self, goal: float, budget: float) -> Recipe | None:
        """A better preconditioner, if at the present rate it would save more than it costs."""
        recipes, passes = self.recipes, self.objective.n_passes
        (before, earlier), (_, gap) = self.gaps[max(0, len(self.gaps) - 5)], self.gaps[-1]
        digits = math.log(max(gap / goal, 3)) if 0 < goal < gap < math.inf else 1.0
        remaining = math.inf
        if 0 < gap < earlier:
            remaining = digits * (passes - before) / math.log(earlier / gap)
        if (remaining - 1.5) * recipes.iteration < self.recipe.time:
            return None
        recipe = recipes.next(self.recipe, min(budget, remaining * recipes.iteration / 2), digits)
        if recipe.structure == self.recipe.structure <= SHARED:
            # Neither improves with size, and a change costs L-BFGS its history.
            has_moved = self.value_at_build > 1.05 * self.value and passes >= 1.7 * self.built_at
            if not has_moved or (recipe.structure == SHARED and self.sketcher.builds > 1):
                return None
        after = (
            1 + recipes.iterations(recipe, digits) if recipe.structure == WHOLE else remaining / 2
        )
        worthwhile = remaining == math.inf or recipe.time < (remaining - after) * recipes.iteration
        return recipe if worthwhile and recipe.time <= budget else None
