"""Where a preconditioner comes from: another fit, a sample, or a read of all the rows."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._kernels.linalg import inner
from .._objective.batch import Batch
from .._objective.evaluation import Evaluation, Request, Sketch
from .._objective.objective import Memory, Objective, Point
from .factors import find_factors, may_have_factors
from .preconditioners import Blocks, Diagonal, Factored, Levelled, Preconditioner, Whole
from .recipes import DIAGONAL, SHARED, WHOLE, Recipe, Recipes
from .spikes import has_spikes, typical_columns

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
    if structure not in recipes.structures or objective.memory is None:
        return
    recipe = recipes.make(structure, objective.shape.rows / 2)  # Other weights make it a sketch.
    if recipe.time < 50 * recipes.iteration:
        request = Request(diagonal=True, sketch=Sketch(structure))
        with np.errstate(all="ignore"):
            sums = objective.evaluate(objective.null_model(), request).sums
        objective.memory.hessian = KnownHessian(recipe, sums)


class Sketcher:
    """`sample`, if it resembles the data, gives the first preconditioner for next to nothing."""

    def __init__(self, objective: Objective, sample: Batch | None) -> None:
        self.objective, self.sample = objective, sample
        self.memory = objective.memory or Memory()
        self.known: KnownHessian | None = self.memory.hessian
        self.norm: np.ndarray | None = None
        self.builds = 0
        self.is_sampled = self.is_recalled = False  # Where the last build came from.

    def sketch(self, recipe: Recipe) -> Sketch:
        fraction = recipe.rows / self.objective.shape.rows
        single = self.objective.single_sketches and recipe.structure != DIAGONAL
        return Sketch(recipe.structure, fraction, single, self.norm, self.builds)

    def first_request(self, recipe: Recipe, theta: np.ndarray) -> Request:
        if self.known is not None:
            return Request(diagonal=True)
        if self.sample is not None and recipe.rows > 2000:
            # If a quarter of the sample is unlike the whole of it, the sample is unlike the data.
            single = self.objective.single
            whole = self.sample.diagonal(theta, single)
            if not self._resembles(4 * self.sample.take(np.s_[::4]).diagonal(theta, single), whole):
                self.sample = None
                self.learn_norm(whole)
        shape = self.objective.shape
        # Better norms are not worth a costly read.
        is_ready = self.norm is not None or recipe.rows >= shape.rows or shape.overhead > 0
        return Request(diagonal=True, sketch=self.sketch(recipe) if is_ready else None)

    def learn_norm(self, diagonal: np.ndarray) -> None:
        totals = diagonal.sum(axis=1) + self.objective.penalty.l2
        self.norm = 1 / np.maximum(totals, 1e-30 if self.objective.single else 1e-290)

    def build(self, recipe: Recipe, point: Point) -> Preconditioner:
        """From the point's own sketch, if it has one."""
        objective, sketch, sums = self.objective, point.request.sketch, point.sums
        if not self.builds:
            self.first_seen = point.theta, sums.diagonal.sum(axis=1)
        if (recalled := self._recall(recipe, point)) is not None:
            sketch, sums = self.sketch(recipe)._replace(single=False), recalled
        while True:
            if sketch is None:
                sketch = self.sketch(recipe)
                sums = self._measure(sketch, point)
            if objective.memory is not None and sums.hessian is not None and sums is not recalled:
                copy = replace(sums, hessian=sums.hessian.copy(), diagonal=point.sums.diagonal)
                objective.memory.hessian = KnownHessian(recipe, copy)  # The original is used up.
            preconditioner = self._assemble(sketch, sums, point)
            if not sketch.single or preconditioner.smallest_pivot > SINGLE_SKETCH_PIVOT:
                break
            objective.single_sketches, sketch = False, None
        if 0 < preconditioner.smallest_pivot < SINGLE_PASS_PIVOT:
            objective.single = False
        self.is_sampled, self.is_recalled = self.sample is not None, sums is recalled
        self.sample, self.builds = None, self.builds + 1
        return preconditioner

    @cached_property
    def has_spikes(self) -> bool:
        """Whether a few rows dominate a column. Only the whole Hessian sees past them."""
        theta, diagonal = self.first_seen
        if self.objective.ignores_spikes:
            return False
        if self.memory.typical is None:
            self.memory.typical = typical_columns(self.objective, theta)
        return has_spikes(self.objective, diagonal, self.memory.typical)

    def _recall(self, recipe: Recipe, point: Point) -> Evaluation | None:
        """Another fit's Hessian at this one's scale, if their diagonals are alike."""
        known, self.known = self.known, None
        if known is None or known.recipe != recipe:
            return None
        then, now = known.sums.diagonal, point.sums.diagonal
        if then is None or not then[0].any():
            return None
        scale = now[0].sum() / then[0].sum()
        if recipe.structure == SHARED:
            then, now = then.sum(axis=1, keepdims=True), now.sum(axis=1, keepdims=True)
        if not self._resembles(scale * then, now):
            return None
        return replace(point.sums, hessian=scale * known.sums.hessian)

    def _measure(self, sketch: Sketch, point: Point) -> Evaluation:
        sample, theta, single = self.sample, point.theta, self.objective.single
        if sample and self._resembles(sample.diagonal(theta, single), point.sums.diagonal):
            request = Request(
                diagonal=sketch.structure != WHOLE, sketch=sketch._replace(fraction=1)
            )
            return sample.evaluate(theta, None, request, single or sketch.single)
        self.sample = None
        return self.objective.evaluate(theta, Request(diagonal=True, sketch=sketch)).sums

    def _resembles(self, sampled: np.ndarray, exact: np.ndarray) -> bool:
        """A sample misses rare columns and outliers, which shows in the Hessian's diagonal."""
        l2 = self.objective.penalty.l2[:, None]
        return bool(((exact <= 2 * sampled + l2) & (sampled <= 2 * exact + l2)).all())

    def _assemble(self, sketch: Sketch, sums: Evaluation, point: Point) -> Preconditioner:
        penalty, is_partial = self.objective.penalty, sketch.fraction < 1
        if sketch.structure == DIAGONAL:
            return self._diagonal(sums, point)
        if sketch.structure == WHOLE:
            return Whole(sums, penalty, point, penalty.is_smooth or sketch.single, is_partial)
        return Blocks(sums, penalty, point, self.objective.data.threads, is_partial)

    def _diagonal(self, sums: Evaluation, point: Point) -> Diagonal:
        objective, memory = self.objective, self.memory
        shape, penalty, runs = objective.shape, objective.penalty, objective.exclusive_runs
        if shape.dense < shape.rows <= shape.columns and penalty.is_ridge:
            return Levelled(sums, penalty, runs, shape.rows, point.value / (objective.entropy or 1))
        plain = Diagonal(sums, penalty, runs)
        if not may_have_factors(objective):
            return plain
        if memory.factors is None:
            if inner(point.gradient, plain.solve(point.gradient)) < 1e-7 * point.value:
                return plain  # The start may be the end.
            memory.factors = find_factors(objective)
        return Factored(sums, penalty, memory.factors, shape.rows)
