"""Which approximation of the Hessian is worth its price."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._core import tuning
from .._kernels.machine import memory_limit
from .._objective.costs import CALL, Shape, cholesky_time
from .._objective.evaluation import Structure
from .._objective.objective import Objective

DIAGONAL, SHARED, BLOCKS, COLUMNS, ROW_SPACE, WHOLE = Structure


class PreconditionerPlan(NamedTuple):
    structure: Structure
    rows: int  # In each block's sketch.
    time: float


def is_small(shape: Shape, is_rough: bool = False) -> bool:
    """Whether Python would cost more than a cleverer plan than Newton's method could save."""
    return not shape.overhead and shape.newton_time() * (1 if is_rough else 2) < tuning.SMALL


def sketches_in_float32(objective: Objective) -> bool:
    return objective.data.is_moderate and objective.shape.dense == objective.shape.columns


class Prices:
    """The metrics that fit in memory, and what they cost: (fixed, for each row)."""

    def __init__(self, objective: Objective) -> None:
        self.shape = shape = objective.shape
        self.iteration = shape.iteration_time(objective.use_float32)
        gram, take = shape.gram_time(sketches_in_float32(objective)), shape.take_time()
        survey = 4 * CALL + shape.rows * (3 + 0.05 * shape.dense)
        self.entries = entries = shape.rows * (1 + shape.dense + shape.entries)
        self.is_smooth = objective.penalty.is_smooth
        room, is_smooth = memory_limit() / 4, objective.penalty.is_smooth
        passes = tuning.BUNDLED_DIAGONAL if objective.is_bundled else 1
        self.prices: dict[Structure, tuple[float, float]] = {
            DIAGONAL: (2 * CALL + passes * self.iteration, 0)
        }
        if shape.n_scores > 1 and is_smooth:
            # Blocks save about half the passes, so a solve with them must not cost many.
            square, solving = shape.n_features**2, 4 * (self.iteration + 2 * CALL)
            factoring = cholesky_time(shape.n_features)
            if 32 * square < room and square * (0.3 + 0.02 * shape.n_scores) < solving:
                self.prices[SHARED] = survey + factoring, gram + take
            blocks = shape.n_scores * square
            if 24 * blocks + 4 * shape.n_scores * shape.rows < room and 0.3 * blocks < solving:
                fixed = CALL + 2 * shape.rows + factoring / 2
                self.prices[BLOCKS] = (
                    survey + shape.n_scores * fixed,
                    shape.n_scores * (gram + take),
                )
        is_lasso = objective.penalty.suits_coordinate_descent
        if is_lasso and objective.is_fused and 40 * entries < room:
            self.prices[COLUMNS] = 10 * CALL + 15 * entries + 3 * self.upkeep(COLUMNS), 0
        size = shape.rows * max(shape.n_scores - 1, 1)
        if is_smooth and objective.is_fused and size < shape.n_params and 32 * size**2 < room:
            products = shape.dense * shape.rows**2 / 160 + 20 * shape.rows * (
                shape.entries + shape.dense / 4
            )
            self.prices[ROW_SPACE] = (
                10 * CALL + products + 6 * size**2 + cholesky_time(0.7 * size),
                0,
            )
        if shape.hessian_bytes() < room:
            self.prices[WHOLE] = (
                survey + cholesky_time(shape.n_params) + 3 * self.upkeep(WHOLE),
                shape.pairs * gram + take,
            )

    def upkeep(self, structure: Structure) -> float:
        """What a metric adds to each iteration."""
        shape = self.shape
        if structure == COLUMNS:
            return 8 * (self.entries + shape.rows * shape.entries) * shape.n_scores
        if structure == WHOLE:  # Under L1 or bounds, each step updates it and factorises a part.
            return shape.n_params**2 / 4 + (not self.is_smooth) * 2 * cholesky_time(shape.n_params)
        if structure == ROW_SPACE:
            return 2 * CALL + self.iteration + (shape.rows * shape.n_scores) ** 2 / 4
        return 0 if structure == DIAGONAL else CALL + shape.n_features * shape.n_params / 8

    def __contains__(self, structure: Structure) -> bool:
        return structure in self.prices

    def make(self, structure: Structure, rows: float) -> PreconditionerPlan:
        """A sketch of most of the rows saves too little, so it becomes exact."""
        fixed, per_row = self.prices[structure]
        rows = self.shape.rows if rows > 0.6 * self.shape.rows or not per_row else int(rows)
        return PreconditionerPlan(structure, rows, fixed + rows * per_row)

    def least(self, structure: Structure) -> PreconditionerPlan:
        size = self.shape.n_params if structure == WHOLE else self.shape.n_features
        return self.make(structure, (2 if structure == BLOCKS else 4) * size + 200)

    def iterations(self, plan: PreconditionerPlan, digits: float) -> float:
        """To shrink the gap by exp(digits), with a sketch of the whole Hessian."""
        rows = plan.rows if plan.rows < self.shape.rows else math.inf
        return digits / min(math.log(max(rows / self.shape.n_params / 1.7, 1.3)), 7)

    def best(self, structure: Structure, budget: float, digits: float | None) -> PreconditionerPlan:
        """The size of sketch at which more rows would cost more than the passes that they save.

        Without `digits`, the fit starts from the optimum on those same rows.
        """

        def total_time(plan: PreconditionerPlan) -> float:
            if structure != WHOLE:  # The neglected coupling between classes soon dominates.
                passes = 28 * self.shape.n_features / plan.rows
            elif digits is None:
                # The start's gap is n_params / 2 · rows / plan.rows, and a proof needs 1e-3.
                start = math.log(5000 * self.shape.n_params * self.shape.rows / plan.rows)
                passes = 1 + start / math.log(max(plan.rows / self.shape.n_params / 1.4, 1.3))
                passes = (passes + 2 * math.ceil(passes)) / 3 + 5 * plan.rows / self.shape.rows
                passes += (
                    20
                    * CALL
                    / self.iteration
                    * (not is_small(self.shape.but(rows=plan.rows), True))
                )
            else:
                passes = self.iterations(plan, digits)
            return plan.time + passes * self.iteration

        sizes = [self.least(structure)]
        most = min(budget, total_time(sizes[0]))
        while sizes[-1].rows < self.shape.rows and sizes[-1].time < most:
            sizes.append(self.make(structure, 1.25 * sizes[-1].rows))
        return min([sizes[0], *(size for size in sizes if size.time <= budget)], key=total_time)

    def first(self, highest: Structure = WHOLE) -> PreconditionerPlan:
        budget = self.iteration + 2 * CALL
        budget *= tuning.FIRST_BUDGET if self.shape.dense else tuning.FIRST_SPARSE_BUDGET
        affordable = (
            s for s in self.prices if s <= highest and s != COLUMNS and self.least(s).time <= budget
        )
        return self.best(max(affordable, default=DIAGONAL), budget, None)

    def next(
        self, current: PreconditionerPlan, budget: float, digits: float, is_stuck: bool = False
    ) -> PreconditionerPlan:
        """The best within the budget. It is never poorer than `current`, and so may exceed it."""
        affordable = [s for s in self.prices if self.least(s).time <= budget]
        # Both are exact, unless some columns are far too stiff for their L2.
        is_open = is_stuck or (WHOLE in self and 4 * self.least(WHOLE).time < budget)
        if ROW_SPACE in self and WHOLE in affordable and not is_open:
            dearer = max(ROW_SPACE, WHOLE, key=lambda s: self.least(s).time)
            affordable = [s for s in affordable if s != dearer]
        growth = 8 if is_stuck else 1.3
        plan = self.best(max([current.structure, *affordable]), budget, digits)
        if plan.structure == current.structure and plan.rows < growth * current.rows:
            return self.make(plan.structure, growth * current.rows)
        return plan
