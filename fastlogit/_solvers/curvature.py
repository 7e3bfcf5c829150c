"""Keeps a preconditioner good enough, and says how far to believe it.

It is rebuilt, each time from more rows or with more structure, once the passes since the last
build have cost about as much as a new one. That bounds the waste on either side, and ends at the
exact Hessian where nothing less works.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._kernels.orthant import least_slope
from .._objective.batch import Batch
from .._objective.evaluation import Evaluation, Request, Sketch
from .._objective.objective import Objective, Point
from .preconditioners import Blocks, Diagonal, Preconditioner, Whole
from .recipes import BLOCKS, DIAGONAL, SHARED, WHOLE, Recipe, Recipes

SINGLE_SKETCH_PIVOT = 1e-5  # Below these, float32's rounding would distort a direction.
SINGLE_PASS_PIVOT = 1e-7


class KnownHessian(NamedTuple):
    """From another fit on the same columns, before any penalty."""

    recipe: Recipe
    sums: Evaluation


def remember_null_hessian(objective: Objective) -> None:
    """At the null model the Hessian is much the same whatever y is, so one serves many fits."""
    recipes = Recipes(objective)
    structure = WHOLE if objective.shape.width == 1 else SHARED
    if structure in recipes.structures and objective.memory is not None:
        recipe = recipes.make(
            structure, objective.shape.rows / 2
        )  # Other weights make it a sketch.
        if recipe.time < 50 * recipes.iteration:
            with np.errstate(all="ignore"):
                request = Request(diagonal=True, sketch=Sketch(structure))
                sums = objective.evaluate(objective.null_model(), request).sums
            objective.memory.hessian = KnownHessian(recipe, sums)


class Curvature:
    """`sample`, if it resembles the data, gives the first preconditioner for next to nothing."""

    preconditioner: Preconditioner

    def __init__(
        self, objective: Objective, recipes: Recipes, recipe: Recipe, sample: Batch | None = None
    ) -> None:
        self.objective, self.recipes, self.recipe, self.sample = objective, recipes, recipe, sample
        self.planned: Recipe | None = recipe
        self.known: KnownHessian | None = objective.memory.hessian if objective.memory else None
        self.builds = 0
        self.built_at = objective.n_passes
        self.time_building = 0.0
        self.is_stale = False
        self.is_blind = False  # Whether the sketch has no curvature in some direction.
        self.is_eager = False  # Whether to rebuild at every step that moves a score far.
        self.norm: np.ndarray | None = None
        self.gaps: list[tuple[int, float]] = []  # (passes so far, gap) since the last build.

    @property
    def is_whole(self) -> bool:
        return self.recipe.structure == WHOLE

    @property
    def is_exact(self) -> bool:
        return self.is_whole and self.recipe.rows >= self.objective.shape.rows

    def first_request(self, theta: np.ndarray) -> Request:
        if self.known is not None:
            return Request(diagonal=True)
        if self.sample is not None and self.recipe.rows > 2000:
            # If a quarter of the sample is unlike the whole of it, the sample is unlike the data.
            whole = self._diagonal(self.sample, theta)
            if not self._resembles(4 * self._diagonal(self.sample.take(np.s_[::4]), theta), whole):
                self.sample, self.norm = None, self._norm(whole)
        recipe, shape = self.recipe, self.objective.shape
        # Better norms are not worth a costly read.
        is_ready = self.norm is not None or recipe.rows >= shape.rows or shape.overhead > 0
        return Request(diagonal=True, sketch=self._sketch(recipe) if is_ready else None)

    def request(self, goal: float, near: bool) -> Request:
        """For the next point. `near` says that the fit may end there, so it must be audited."""
        self.planned = self._plan(goal)
        sketch = self.planned and self._sketch(self.planned)
        return Request(
            movement=near or self.is_eager, diagonal=near or sketch is not None, sketch=sketch
        )

    def update(self, point: Point) -> bool:
        """Takes in a new point, and returns whether the preconditioner changed."""
        self.value, self.movement = point.value, point.movement
        if not self.builds and point.sums.diagonal is not None:
            self.is_cold = not point.theta[1:].any()
            self.first_seen = point.theta, point.sums.diagonal.sum(axis=1)
        elif point.length < 0.3 and self.is_whole and self.recipe.time < 4 * self.recipes.iteration:
            self.planned = self.planned or self.recipes.next(self.recipe, 0, 16)  # It met a wall.
        if point.sums.diagonal is not None and len(self.recipes.structures) > 1:
            self.norm = self._norm(point.sums.diagonal)
        if self.planned is None:
            return False
        recipe, self.planned = self.planned, None
        sketch, sums = point.request.sketch, point.sums
        if (recalled := self._recall(point)) is not None:
            sketch, sums = self._sketch(recipe)._replace(single=False), recalled
        while True:
            if sketch is None:
                sketch = self._sketch(recipe)
                sums = self._sketch_at(point, sketch)
            if (
                self.objective.memory is not None
                and sums.hessian is not None
                and sums is not recalled
            ):
                copy = replace(sums, hessian=sums.hessian.copy())  # Building overwrites it.
                copy.diagonal = point.sums.diagonal
                self.objective.memory.hessian = KnownHessian(recipe, copy)
            self.preconditioner = self._build(sketch, sums, point)
            pivot = self.preconditioner.smallest_pivot
            if not sketch.single or pivot > SINGLE_SKETCH_PIVOT:
                break
            self.objective.single_sketches, sketch = False, None
        if 0 < pivot < SINGLE_PASS_PIVOT:
            self.objective.single = False
        if not self.builds and self.sample is None and recalled is None and self.is_cold:
            # Outliers that are followed from the start keep some curvature, and make no walls.
            self.is_eager = recipe.structure != DIAGONAL and self._has_spikes
        self.recipe, self.sample, self.gaps, self.is_stale = recipe, None, [], False
        self.is_blind = pivot == 0 and sketch.fraction < 1 and self.objective.penalty.is_smooth
        self.builds, self.built_at = self.builds + 1, self.objective.n_passes
        self.time_building += recipe.time
        self.value_at_build = point.value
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
        if not self.is_whole:
            self.is_stale |= doubt > 30
            return doubt * (1e6 if self._has_spikes else 1), worst

        # A small pivot may be a direction that rests on a few rows. A sketch overweights them,
        # and without a penalty their curvature may since have vanished.
        support = self.preconditioner.smallest_pivot * rows
        excess = min(max(20 / max(support, 1e-9), 1), self.objective.shape.rows / rows)
        if worst > 10 or (support < 20 and len(self.gaps) > 2 and penalty.unpenalised()[1:].any()):
            self.is_stale = True
            return math.inf, worst
        return doubt * excess, worst * excess

    @cached_property
    def _has_spikes(self) -> bool:
        """Whether a few rows dominate a column. Only the whole Hessian sees past them."""
        theta, diagonal = self.first_seen
        sample = self.objective.data.sample(600)
        thirds = [self._diagonal(sample.take(np.s_[i::3]), theta).sum(axis=1) for i in range(3)]
        typical = 3 * np.min(thirds, axis=0)
        # A column that is missing from the sample is rare, which is no spike in itself.
        typical[typical == 0] = np.median(typical[typical > 0]) if typical.any() else 0
        typical += self.objective.penalty.l2
        return bool((diagonal > 300 * typical)[self.objective.penalty.movable()].any())

    def gap_after_step(self, point: Point) -> float:
        """What a sketch's next step should leave, given how its last two did.

        A direction that the sketch gets badly wrong rests on few rows, so it moves their scores.
        """
        if len(self.gaps) < 3 or not self.is_whole or not all(gap > 0 for _, gap in self.gaps):
            return math.inf
        (_, first), (_, second), (_, gap) = self.gaps[-3:]
        weight = self.objective.data.class_weights.sum() / self.recipe.rows
        return gap * 5 * max(gap / second, second / first) + weight * point.movement**2 / 8

    def _recall(self, point: Point) -> Evaluation | None:
        """Another fit's Hessian at this one's scale, if their diagonals are alike."""
        known, self.known = self.known, None
        if known is None or known.recipe != self.recipe:
            return None
        then, now = known.sums.diagonal, point.sums.diagonal
        if then is None or now is None or known.sums.hessian is None or not then[0].any():
            return None
        scale = now[0].sum() / then[0].sum()
        if known.recipe.structure == SHARED:
            then, now = then.sum(axis=1, keepdims=True), now.sum(axis=1, keepdims=True)
        if not self._resembles(scale * then, now):
            return None
        return replace(point.sums, hessian=scale * known.sums.hessian)

    def _sketch(self, recipe: Recipe) -> Sketch:
        fraction = recipe.rows / self.objective.shape.rows
        single = self.objective.single_sketches and recipe.structure != DIAGONAL
        return Sketch(recipe.structure, fraction, single, self.norm, self.builds)

    def _sketch_at(self, point: Point, sketch: Sketch) -> Evaluation:
        single = self.objective.single
        if self.sample is not None and self._resembles(
            self._diagonal(self.sample, point.theta), point.sums.diagonal
        ):
            request = Request(diagonal=not self.is_whole, sketch=sketch._replace(fraction=1))
            return self.sample.evaluate(point.theta, None, request, single or sketch.single)
        self.sample = None
        return self.objective.evaluate(point.theta, Request(diagonal=True, sketch=sketch)).sums

    def _diagonal(self, sample: Batch, theta: np.ndarray) -> Any:
        request = Request(gradient=False, diagonal=True)
        with np.errstate(all="ignore"):
            return sample.evaluate(theta, None, request, self.objective.single).diagonal

    def _resembles(self, sampled: np.ndarray, exact: Any) -> bool:
        """A sample misses rare columns and outliers, which shows in the Hessian's diagonal."""
        l2 = self.objective.penalty.l2[:, None]
        return bool(((exact <= 2 * sampled + l2) & (sampled <= 2 * exact + l2)).all())

    def _norm(self, diagonal: np.ndarray) -> np.ndarray:
        totals = diagonal.sum(axis=1) + self.objective.penalty.l2
        return 1 / np.maximum(totals, 1e-30 if self.objective.single else 1e-290)

    def _build(self, sketch: Sketch, sums: Evaluation, point: Point) -> Preconditioner:
        penalty, is_partial = self.objective.penalty, sketch.fraction < 1
        if sketch.structure == DIAGONAL:
            return Diagonal(sums, penalty, self.objective.exclusive_runs)
        if sketch.structure in (SHARED, BLOCKS):
            return Blocks(sums, penalty, self.objective.data.threads, is_partial)
        return Whole(
            sums, penalty, point, factorised=penalty.is_smooth or sketch.single, dropping=is_partial
        )

    def _plan(self, goal: float) -> Recipe | None:
        recipes, passes = self.recipes, self.objective.n_passes
        spent = (passes - self.built_at) * recipes.iteration
        budget = max(2 * spent, 0.8 * (passes * recipes.iteration + self.time_building))
        if not self.is_whole and WHOLE in recipes.structures:
            whole = recipes.least(WHOLE)
            if whole.time < 20 * budget and self._has_spikes:
                return recipes.best(WHOLE, budget, 16)
        is_cheap = self.is_whole and self.recipe.time < 8 * recipes.iteration
        if self.is_eager and is_cheap and self.movement > 0.3 and not self.is_stale:
            return self.recipe
        if self.is_stale and self.is_blind:
            return recipes.make(self.recipe.structure, 8 * self.recipe.rows)
        if self.is_stale:
            return recipes.next(self.recipe, budget, 16)
        if len(self.gaps) < 2 or 1.5 * spent < self.recipe.time:
            return None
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
            if not has_moved or (recipe.structure == SHARED and self.builds > 1):
                return None
        after = (
            1 + recipes.iterations(recipe, digits) if recipe.structure == WHOLE else remaining / 2
        )
        worthwhile = remaining == math.inf or recipe.time < (remaining - after) * recipes.iteration
        return recipe if worthwhile and recipe.time <= budget else None
