"""Which approximation of the Hessian is worth its price."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._objective.costs import CALL, cholesky_time, hessian_bytes, memory_limit
from .._objective.evaluation import Structure
from .._objective.objective import Objective

DIAGONAL, SHARED, BLOCKS, WHOLE = Structure


class Recipe(NamedTuple):
    structure: Structure
    rows: int  # In each block's sketch.
    time: float


class Recipes:
    """The preconditioners that fit in memory, and what they cost."""

    def __init__(self, objective: Objective) -> None:
        self.shape = shape = objective.shape
        self.iteration = shape.iteration_time(objective.single)
        self.gram = shape.gram_time(objective.single_sketches)
        room = memory_limit() / 4
        self.structures = [DIAGONAL]
        if shape.width > 1 and objective.penalty.is_smooth:
            # Blocks save about half the passes, so a solve with them must not cost many.
            square, solving = shape.size**2, 4 * self.iteration
            if 32 * square < room and square * (0.3 + 0.02 * shape.width) < solving:
                self.structures.append(SHARED)
            blocks = shape.width * square
            if 24 * blocks + 4 * shape.width * shape.rows < room and 0.3 * blocks < solving:
                self.structures.append(BLOCKS)
        self.structures += [WHOLE] * (hessian_bytes(shape) < room)
        # Under L1 or bounds, each step with the whole Hessian updates it and factorises a part.
        # The more coefficients, the more of them meet a corner and call for another.
        rounds = 0 if objective.penalty.is_smooth else 3 + shape.unknowns / 100
        self.upkeep = rounds * cholesky_time(shape.unknowns)
        self.prices = {structure: self._price(structure) for structure in self.structures}

    def dimension(self, structure: Structure) -> int:
        return self.shape.unknowns if structure == WHOLE else self.shape.size

    def _price(self, structure: Structure) -> tuple[float, float]:
        """(fixed, for each row)"""
        shape, take = self.shape, self.shape.take_time()
        survey = 2 * CALL + shape.rows * (3 + 0.05 * shape.dense)
        if structure == DIAGONAL:
            return self.iteration, 0
        if structure == SHARED:
            return survey + cholesky_time(shape.size), self.gram + take
        if structure == BLOCKS:
            fixed = CALL + 2 * shape.rows + cholesky_time(shape.size) / 2
            return survey + shape.width * fixed, shape.width * (self.gram + take)
        fixed = survey + cholesky_time(shape.unknowns) + self.upkeep
        return fixed, shape.pairs * self.gram + take

    def make(self, structure: Structure, rows: float) -> Recipe:
        """A sketch of most of the rows saves too little, so it becomes exact."""
        fixed, per_row = self.prices[structure]
        rows = self.shape.rows if rows > 0.6 * self.shape.rows else int(rows)
        return Recipe(structure, rows, fixed + rows * per_row)

    def newton_time(self) -> float:
        """For one iteration with the exact Hessian."""
        if WHOLE not in self.structures:
            return math.inf
        shape = self.shape
        gram = shape.rows * shape.pairs * shape.gram_time(False)
        return shape.iteration_time(False) + gram + cholesky_time(shape.unknowns)

    def least(self, structure: Structure) -> Recipe:
        return self.make(
            structure, (2 if structure == BLOCKS else 4) * self.dimension(structure) + 200
        )

    def iterations(self, recipe: Recipe, digits: float) -> float:
        """To shrink the gap by exp(digits), with a sketch of the whole Hessian."""
        rows = recipe.rows if recipe.rows < self.shape.rows else max(recipe.rows, 1e9)
        return digits / min(math.log(max(rows / self.shape.unknowns / 1.7, 1.3)), 7)

    def best(self, structure: Structure, budget: float, digits: float | None) -> Recipe:
        """The size of sketch at which more rows would cost more than the passes that they save.

        Without `digits`, the fit starts from the optimum on those same rows.
        """

        def total_time(recipe: Recipe) -> float:
            if structure != WHOLE:  # The neglected coupling between classes soon dominates.
                passes = 28 * self.shape.size / recipe.rows
            elif digits is None:
                start = math.log(50 * self.shape.unknowns * self.shape.rows / recipe.rows)
                passes = self.iterations(recipe, start)
                passes = (passes + 2 * math.ceil(passes)) / 3
            else:
                passes = self.iterations(recipe, digits)
            return recipe.time + passes * self.iteration

        sizes = [self.least(structure)]
        while sizes[-1].rows < self.shape.rows and sizes[-1].time < min(
            budget, total_time(sizes[0])
        ):
            sizes.append(self.make(structure, 1.4 * sizes[-1].rows))
        return min([sizes[0], *(size for size in sizes if size.time <= budget)], key=total_time)

    def first(self, highest: Structure) -> Recipe:
        budget = self.iteration * (10 if self.shape.dense else 4)
        affordable = (s for s in self.structures if s <= highest and self.least(s).time <= budget)
        return self.best(max(affordable, default=DIAGONAL), budget, None)

    def next(self, current: Recipe, budget: float, digits: float) -> Recipe:
        """The best within the budget. It is never poorer than `current`, and so may exceed it."""
        structure = max(
            s for s in self.structures if s == current.structure or self.least(s).time <= budget
        )
        structure = max(structure, current.structure)
        recipe = self.best(structure, budget, digits)
        if structure == current.structure and recipe.rows < 1.3 * current.rows:
            return self.make(structure, 1.3 * current.rows)
        return recipe
