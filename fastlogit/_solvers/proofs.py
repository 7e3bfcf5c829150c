"""Chooses the rows that a proof moves, and the features whose slopes it corrects.

Any choice gives a true bound. It is loose by about all the rows over those that move, and by what
the uncorrected features' curvature outweighs their L2.
"""

from __future__ import annotations

import math

import numpy as np

from .._core import tuning
from .._core.preconditioner import Dense
from .._core.solver import Solver
from .._kernels.machine import memory_limit
from .._objective.batch import Batch
from .._objective.block import MAX_PRODUCTS
from .._objective.costs import CALL, cholesky_time
from .._objective.objective import Objective
from .planner import LAST_RESORT, Planner

RELAXED_LOOSENESS = 1e3  # Of a proof that shifts the slopes under L1 one by one.
RELAXED_TRIES = 3  # How often such a proof is tried alone.
SUBSET_LOOSENESS = 1.3  # Beyond all the rows over those that move, for their sampling error.
SPENT_SHARE = 3  # A proof may cost as an iteration does, or one part in so many of the fit so far.
SPARE_ROWS = 200  # Of a subset, beyond those for each parameter.
GROWTH = 4  # Of a subset, after each failure.
MOST_GROWTHS = 30  # After so many, a subset is surely all the rows.
SUBSET_TRIES = 3
COPY_SHARE = 4  # Proofs' rows are copied in order, at one part in so many of a sample's cost.
PRODUCTS_SHARE = 8  # Conjugate gradients get one part in so many of a large block's factor.
FEWEST_PRODUCTS = 20  # They are not tried if that buys no more products than this.
FULL_BUDGET = 4  # Of a proof that corrects every free feature, beside the first one's.
FEW_FEATURES = 10
L1_SUBSET = 8  # Under L1, a few features move at least one row in so many.
LEAST_TOL = 1e-14  # The objective itself has no more digits.
UNDERFLOW = 1e-290


class Proofs:
    """`corrected` has the features that every attempt corrects: the unpenalised and the stiff."""

    def __init__(self, objective: Objective, solver: Solver, planner: Planner | None) -> None:
        self.objective, self.solver, self.planner = objective, solver, planner
        self.iteration = objective.shape.iteration_time(False)
        self.has_tried_products = self.has_used_all = self.excludes_separation = False
        self.failures, self.corrected = 0, np.zeros(0, np.intp)

    @property
    def _corrects_most(self) -> bool:
        return 2 * len(self.corrected) > self.objective.shape.n_features

    def refresh(self) -> None:
        """Tells the solver what a proof would now come to."""
        objective, solver = self.objective, self.solver
        if objective.block is not None and objective.penalty.lets_proofs_correct_all:
            solver.looseness = 1
            return
        is_open = solver.stalls or not len(self.corrected)
        if is_open and self.planner is not None and self.planner.sketcher.diagonal is not None:
            self._correct(self.planner.sketcher.stiff_features(self._budget()))
        if not objective.penalty.lets_proofs_correct_all:
            self._correct(self.corrected[:0])
            solver.will_correct(self.corrected)
            solver.looseness = math.inf
        elif solver.preconditioner.follows:
            solver.looseness = RELAXED_LOOSENESS
        else:
            rows = self._affordable_rows(self._count_free(), self._budget())
            if self._corrects_most or self.planner is None:
                rows = max(rows, self._least_rows(objective.shape.n_features))
            solver.looseness = SUBSET_LOOSENESS * objective.shape.rows / rows if rows else math.inf

    def _correct(self, stiff: np.ndarray) -> None:
        penalty = self.objective.penalty
        is_chosen = penalty.l2[:, 0] == 0
        if not penalty.is_smooth:
            is_chosen &= penalty.l1[:, 0] == 0
        is_chosen[stiff] = True
        self.corrected = np.flatnonzero(is_chosen)
        if not self._corrects_most:
            self.solver.will_correct(self.corrected)

    def _budget(self) -> float:
        spent = self.planner.time_spent if self.planner else 0
        return tuning.PROOF_BUDGET * max(self.iteration + 2 * CALL, spent / SPENT_SHARE)

    def _count_free(self) -> int:
        if self.objective.penalty.is_smooth:
            return self.objective.shape.n_features
        return int(np.count_nonzero(self.solver.theta.any(axis=1))) + len(self.corrected) + 1

    def _growth(self) -> int:
        return GROWTH ** min(self.failures, MOST_GROWTHS)

    def _least_rows(self, n_features: int) -> int:
        wanted = tuning.PROOF_ROWS * n_features * self.objective.shape.n_scores + SPARE_ROWS
        return min(int(wanted * self._growth()), self.objective.shape.rows)

    def _price(self, n_features: int) -> tuple[float, float]:
        """(fixed, for each row)"""
        whole = self.objective.shape
        shape = whole.narrowed(min(n_features, whole.n_features) - 1)
        if shape.hessian_bytes() > memory_limit() / 4:
            return math.inf, 1
        reading = 2 * whole.pass_time(False) / whole.rows + whole.take_time() / COPY_SHARE
        return cholesky_time(shape.n_params), reading + shape.pairs * shape.gram_time(False)

    def _affordable_rows(self, n_features: int, budget: float) -> float:
        """Zero if they would be too few."""
        fixed, per_row = self._price(n_features)
        rows = min((budget - fixed) / per_row, self.objective.shape.rows)
        return rows if rows >= self._least_rows(n_features) else 0

    def prove(self) -> None:
        """Tries the ways that it can afford, the cheapest first, until the solver has a proof."""
        objective, solver = self.objective, self.solver
        if objective.block is not None and not solver.preconditioner.is_exact:
            self._prove_by_elimination()
            return
        goal = max(solver.tol, LEAST_TOL) * solver.value
        room = goal - solver.uncorrected_gap
        is_last = solver.is_stuck or solver.n_iter >= solver.max_iter
        if solver.preconditioner.follows:
            self.failures += 1
            if self._attempt(self.corrected, 1):
                return
            is_last |= self.failures > RELAXED_TRIES
            if not is_last:
                return
        if products := self._products_to_try():
            self.has_tried_products = products * self.iteration < LAST_RESORT / PRODUCTS_SHARE
            if solver.prove(objective, solver.preconditioner, int(min(products, MAX_PRODUCTS))):
                return
            if not (self.has_tried_products or is_last):  # The factor is dearer than going on.
                return
        if room > 0 and self._attempt(self.corrected, self._corrected_part() / room):
            return
        if (is_last or solver.looseness < math.inf) and self._correct_all_free(goal, is_last):
            return
        if is_last:
            solver.prove(objective, solver.preconditioner, MAX_PRODUCTS)

    def _prove_by_elimination(self) -> None:
        """Under separation, an exact Newton step would move some margin by about 1."""
        objective, solver = self.objective, self.solver
        preconditioner = objective.eliminated(solver.theta)
        solver.prove(objective, preconditioner, MAX_PRODUCTS)
        is_exact = objective.penalty.is_smooth and preconditioner.shows_full_rank
        self.excludes_separation = is_exact and solver.proof_is_interior

    def _products_to_try(self) -> float:
        """Of conjugate gradients, in place of a large factor. Zero where that is cheap."""
        fixed, per_row = self._price(len(self.corrected))
        factoring = fixed + per_row * self._least_rows(len(self.corrected))
        products = factoring / self.iteration / PRODUCTS_SHARE
        return products if products > FEWEST_PRODUCTS and not self.has_tried_products else 0

    def _correct_all_free(self, goal: float, is_last: bool) -> bool:
        """Under L1, those are the features in the model or about to be."""
        solver = self.solver
        features = self.objective.penalty.features_to_correct(
            solver.theta, solver.gradient, tuning.PROOF_MARGIN
        )
        budget = FULL_BUDGET * self._budget() * (1 + self.failures)
        if is_last or self._corrects_most:
            budget = max(budget, LAST_RESORT)
        for _ in range(SUBSET_TRIES):
            if self.planner and not self._affordable_rows(len(features), budget):
                return False
            if self._attempt(features, solver.estimate / goal if goal else 1):
                return True
            if self.has_used_all:
                return False
        return False

    def _corrected_part(self) -> float:
        """Of the estimate, the part that the corrected features account for."""
        solver = self.solver
        if len(self.corrected) > 1 or self.planner is None:
            return solver.estimate
        curvatures = np.maximum(self.planner.sketcher.diagonal[0], UNDERFLOW)
        return min(solver.estimate, 2 * float((solver.gradient[0] ** 2 / curvatures).sum()))

    def _rows_to_move(self, n_features: int, share: float) -> int:
        """Enough for a correction that is this share of what the gap may be."""
        objective, n = self.objective, self.objective.shape.rows
        rows = int(max(min(2 * share * self._growth(), 1) * n, self._least_rows(n_features)))
        is_few = n_features < FEW_FEATURES
        if is_few and not objective.penalty.is_smooth:  # What they do to other slopes costs more.
            rows = max(rows, n // L1_SUBSET)
        if not objective.is_in_memory:  # The rows at hand cost no read, so they get two chances.
            return n if self.failures > 1 else min(GROWTH * rows, n - 1)
        is_cheap = is_few and objective.shape.pass_time(False) < CALL / 2
        return n if is_cheap or 2 * rows >= n else rows

    def _attempt(self, features: np.ndarray, share: float) -> bool:
        objective, solver = self.objective, self.solver
        if self._price(len(features))[0] > LAST_RESORT:
            return False
        rows, mover = self._rows_to_move(len(features), share), objective
        self.has_used_all = rows == objective.shape.rows
        if not self.has_used_all:
            mover = Objective(objective.data.subset(rows), objective.penalty)
        elif solver.preconditioner.is_exact:
            return solver.prove(objective, solver.preconditioner)
        mover.n_passes += 1
        preconditioner = Dense(objective.penalty, features)
        with np.errstate(all="ignore"):
            preconditioner.load(mover.data.reduce(Batch.block_hessian, solver.theta, features))
        preconditioner.is_exact = True
        if solver.prove(mover, preconditioner):
            return True
        self.failures += not self.has_used_all
        return False
