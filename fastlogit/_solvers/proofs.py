"""Chooses the rows that a proof moves, and the features whose slopes it corrects.

Any choice gives a true bound. It is loose by about all the rows over those that move, and by what
the uncorrected features' curvature outweighs their L2.
"""

from __future__ import annotations

import math

import numpy as np

from .._core import tuning
from .._core.metric import Dense
from .._core.solver import Solver
from .._kernels.machine import memory_limit
from .._objective.batch import Batch
from .._objective.block import MAX_PRODUCTS
from .._objective.costs import CALL, cholesky_time
from .._objective.objective import Objective
from .planner import LAST_RESORT, Planner

RELAXED_LOOSENESS = 1e3  # Of a proof that shifts the slopes under L1 one by one.


class Proofs:
    def __init__(self, objective: Objective, solver: Solver, planner: Planner | None) -> None:
        self.objective, self.solver, self.planner = objective, solver, planner
        self.iteration = objective.shape.iteration_time(False)
        self.has_tried_products = self.has_used_all = False
        self.failures, self.block = 0, np.zeros(0, np.intp)

    def refresh(self) -> None:
        """Tells the solver what a proof would now come to."""
        solver, shape = self.solver, self.objective.shape
        if self.objective.block is not None and self.objective.penalty.lets_proofs_correct_all:
            solver.looseness = 1
            return
        if self.planner is not None and self.planner.sketcher.diagonal is not None:
            block = (
                self.planner.sketcher.stiff_features(self._budget())
                if not len(self.block) or solver.stalls
                else self.block
            )
            self._correct(block)
        rows = self._affordable_rows(self._count_free(), self._budget())
        if 2 * len(self.block) > shape.n_features or self.planner is None:
            rows = max(rows, self._least_rows(shape.n_features))
        solver.looseness = 1.3 * shape.rows / rows if rows else math.inf
        if solver.metric.follows:
            solver.looseness = RELAXED_LOOSENESS
        if not self.objective.penalty.lets_proofs_correct_all:
            self._correct(self.block[:0])
            solver.will_correct(self.block)
            solver.looseness = math.inf

    def _correct(self, stiff: np.ndarray) -> None:
        if stiff is self.block:
            return
        penalty = self.objective.penalty
        is_chosen = penalty.l2[:, 0] == 0
        if not penalty.is_smooth:
            is_chosen &= penalty.l1[:, 0] == 0
        is_chosen[stiff] = True
        self.block = np.flatnonzero(is_chosen)
        if 2 * len(self.block) <= penalty.n_features:
            self.solver.will_correct(self.block)

    def _budget(self) -> float:
        spent = self.planner.time_spent if self.planner else 0
        return tuning.PROOF_BUDGET * max(self.iteration + 2 * CALL, spent / 3)

    def _count_free(self) -> int:
        if self.objective.penalty.is_smooth:
            return self.objective.shape.n_features
        return int(np.count_nonzero(self.solver.theta.any(axis=1))) + len(self.block) + 1

    def _least_rows(self, n_features: int) -> int:
        wanted = tuning.PROOF_ROWS * n_features * self.objective.shape.n_scores + 200
        return min(int(wanted * 4 ** min(self.failures, 30)), self.objective.shape.rows)

    def _price(self, n_features: int) -> tuple[float, float]:
        """(fixed, for each row)"""
        whole = self.objective.shape
        shape = whole.narrowed(min(n_features, whole.n_features) - 1)
        if shape.hessian_bytes() > memory_limit() / 4:
            return math.inf, 1
        reading = 2 * whole.pass_time(False) / whole.rows + whole.take_time() / 4
        return cholesky_time(shape.n_params), reading + shape.pairs * shape.gram_time(False)

    def _affordable_rows(self, n_features: int, budget: float) -> float:
        """Zero if they would be too few."""
        fixed, per_row = self._price(n_features)
        rows = min((budget - fixed) / per_row, self.objective.shape.rows)
        return rows if rows >= self._least_rows(n_features) else 0

    def _free_features(self) -> np.ndarray:
        """Under L1, those in the model or about to be."""
        penalty, solver = self.objective.penalty, self.solver
        return penalty.features_to_correct(solver.theta, solver.gradient, tuning.PROOF_MARGIN)

    def prove(self) -> None:
        solver, shape = self.solver, self.objective.shape
        if self.objective.block is not None and not solver.metric.is_exact:
            solver.prove(self.objective, self.objective.eliminated(solver.theta), MAX_PRODUCTS)
            return
        goal = max(solver.tol, 1e-14) * solver.value
        room, is_last = (
            goal - solver.uncorrected_gap,
            solver.is_stuck or solver.n_iter >= solver.max_iter,
        )
        if solver.metric.follows:
            self.failures += 1
            if self._attempt(self.block, 1) or not (is_last := is_last or self.failures > 3):
                return
        # Conjugate gradients get a part of what the factor of a large block would cost.
        fixed, per_row = self._price(len(self.block))
        products = (fixed + per_row * self._least_rows(len(self.block))) / self.iteration / 8
        if products > 20 and not self.has_tried_products:
            self.has_tried_products = products * self.iteration < LAST_RESORT / 8
            if solver.prove(
                self.objective, solver.metric, int(min(products, MAX_PRODUCTS))
            ) or not (self.has_tried_products or is_last):
                return
        if room > 0 and self._attempt(self.block, self._corrected_part() / room):
            return
        features, budget = self._free_features(), 4 * self._budget() * (1 + self.failures)
        if is_last or solver.looseness < math.inf:
            budget = max(
                budget, LAST_RESORT if is_last or 2 * len(self.block) > shape.n_features else 0
            )
            for _ in range(3):
                if not self._affordable_rows(len(features), budget) and self.planner:
                    break
                if self._attempt(features, solver.estimate / goal if goal else 1):
                    return
                if self.has_used_all:
                    break
        if is_last:
            solver.prove(self.objective, solver.metric, MAX_PRODUCTS)

    def _corrected_part(self) -> float:
        """Of the estimate, the part that the block accounts for."""
        solver = self.solver
        if len(self.block) > 1 or self.planner is None:
            return solver.estimate
        curvatures = np.maximum(self.planner.sketcher.diagonal[0], 1e-290)
        return min(solver.estimate, 2 * float((solver.gradient[0] ** 2 / curvatures).sum()))

    def _attempt(self, features: np.ndarray, share: float) -> bool:
        """With enough rows to move for a correction that is this share of what the gap may be."""
        objective, solver = self.objective, self.solver
        data, n, mover = objective.data, objective.shape.rows, objective
        if self._price(len(features))[0] > LAST_RESORT:
            return False
        rows = int(
            max(
                min(2 * share * 4 ** min(self.failures, 30), 1) * n, self._least_rows(len(features))
            )
        )
        if not objective.penalty.is_smooth:  # Under L1, what they do to other slopes costs more.
            rows = max(rows, n // 8 * (len(features) < 10))
        if not objective.is_in_memory:  # The rows at hand cost no read, so they get two chances.
            rows = n if self.failures > 1 else min(4 * rows, n - 1)
        self.has_used_all = rows >= (0.5 * n if objective.is_in_memory else n) or (
            objective.is_in_memory
            and objective.shape.pass_time(False) < CALL / 2
            and len(features) < 10
        )
        if not self.has_used_all:
            mover = Objective(data := data.subset(rows), objective.penalty)
        elif solver.metric.is_exact:
            return solver.prove(objective, solver.metric)
        mover.n_passes += 1
        metric = Dense(objective.penalty, features)
        with np.errstate(all="ignore"):
            metric.load(data.reduce(Batch.block_hessian, solver.theta, features)).is_exact = True
        if solver.prove(mover, metric):
            return True
        self.failures += not self.has_used_all
        return False
