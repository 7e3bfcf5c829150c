"""Where a preconditioner comes from: another fit, a sample, or a read of all the rows."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._core import tuning
from .._core.diagonal import Diagonal, exclusive_runs
from .._core.preconditioner import Dense, Preconditioner
from .._core.solver import Solver
from .._kernels.special import softmax
from .._objective.batch import Batch
from .._objective.columns import ColumnHessian
from .._objective.costs import cholesky_time
from .._objective.evaluation import Evaluation, Request, Sketch
from .._objective.objective import Objective, WarmStart
from .._objective.row_space import RowSpace
from .factors import TINY, find_factors, may_have_factors
from .plans import (
    COLUMNS,
    DIAGONAL,
    ROW_SPACE,
    SHARED,
    WHOLE,
    PreconditionerPlan,
    Prices,
    sketches_in_float32,
)
from .preconditioners import NO_RUNS, Blocks, Factored, ThroughRows, levelled
from .sliding import slide

SHARED_HESSIAN_ITERATIONS = 50  # What a Hessian that serves many fits may cost.
SHARED_HESSIAN_ROWS = 0.5  # Other weights make it a sketch, which counts as this share of the rows.
TINY_IN_FLOAT32 = 1e-30  # The least curvature whose inverse stays well within float32's range.
DOUBTED_ROWS = 2000  # A smaller sample is not compared with a part of itself.
DOUBTED_STRIDE = 4  # That part is one row in so many.
ROWS_PER_PARAMETER_FOR_COLUMNS = 3  # With fewer, the next fit starts with a copy by columns too.

# The exact block of stiff features that borders a diagonal.
MEDIAN_FEATURES = 200  # About so many features give the usual curvature.
FREE_STIFF = 8  # A block of so many is always affordable.
STIFF_KEPT = 0.75  # The share that stays, each time that a block proves too dear.
BORDER_SOLVE_RATE = 8  # Its entries that a solve covers in a nanosecond.
FEWEST_IN_BORDER = 3  # The centred diagonal is already exact for the intercept and one column.


class KnownHessian(NamedTuple):
    """From another fit on the same columns, before any penalty."""

    plan: PreconditionerPlan
    sums: Evaluation
    is_flat: bool = False  # Every row had the same curvature, as it will at this fit's start.


def null_hessian(objective: Objective, is_flat: bool) -> KnownHessian | None:
    """At zero the Hessian is much the same whatever y is, so one serves many fits."""
    prices = Prices(objective)
    structure = WHOLE if objective.shape.n_scores == 1 else SHARED
    plan = prices.least(DIAGONAL)
    if structure in prices:
        richer = prices.make(structure, SHARED_HESSIAN_ROWS * objective.shape.rows)
        if richer.time <= SHARED_HESSIAN_ITERATIONS * prices.iteration:
            plan = richer
    if plan.structure == DIAGONAL:
        saves_a_read = is_flat and prices.first().structure == DIAGONAL
        if not saves_a_read:
            return None
    request = Request(diagonal=True, sketch=Sketch(plan.structure))
    sums = objective.evaluate(np.zeros(objective.penalty.shape), request)
    return KnownHessian(plan, sums, is_flat)


class Sketcher:
    """`sample`, if it resembles the data, gives the first preconditioner for next to nothing."""

    def __init__(self, objective: Objective, sample: Batch | None) -> None:
        self.objective = objective
        self.sample = sample
        self.warm = objective.warm or WarmStart()
        self.known: KnownHessian | None = self.warm.hessian
        self.use_float32 = sketches_in_float32(objective)
        self.builds = 0
        self.norm: np.ndarray | None = None  # Each feature's weight in a row's squared norm.
        self.sampled: tuple[Any, Any] = None, None  # A point, and the sample's diagonal there.
        self.diagonal: Any = None  # The Hessian's, at the last build.

    def request(self, plan: PreconditionerPlan) -> Request | None:
        """What to read at the point where the plan will be built."""
        shape = self.objective.shape
        if self.known is not None and self.known.is_flat:
            return None
        # A sketch's rows are drawn by norms that the first read gives. A costly read cannot wait.
        is_ready = self.norm is not None or plan.rows >= shape.rows or shape.overhead > 0
        if self.known is not None or self.sample is not None or not is_ready:
            return Request(diagonal=True)
        return Request(diagonal=True, sketch=self._sketch(plan))

    def _sketch(self, plan: PreconditionerPlan) -> Sketch:
        if plan.structure in (DIAGONAL, COLUMNS, ROW_SPACE):
            return Sketch(DIAGONAL)
        fraction = plan.rows / self.objective.shape.rows
        return Sketch(
            plan.structure, fraction, use_float32=self.use_float32, norm=self.norm, seed=self.builds
        )

    def build(self, plan: PreconditionerPlan, solver: Solver, budget: float) -> Preconditioner:
        """At the solver's point. `budget` is for a diagonal's exact block."""
        objective, theta = self.objective, solver.theta
        sketch, sums = self._first_sums(plan, theta)
        self.diagonal = sums.diagonal
        self._learn_norm(sums.diagonal)
        recalled = self._recall(plan, sums) if sketch is None else None
        if recalled is not None:
            sketch = self._sketch(plan)._replace(use_float32=False)
            sums = recalled
        while True:  # A second time if float32 proves too coarse.
            if sketch is None:
                sketch = self._sketch(plan)
                sums = self._measure(sketch, theta)
            if recalled is None:
                self._remember(plan, sums)
            preconditioner = self._assemble(plan, sums, solver, budget)
            if not sketch.use_float32 or self._pivot(preconditioner) > tuning.FLOAT32_SKETCH_PIVOT:
                break
            self.use_float32 = False
            sketch = None
        if 0 < preconditioner.smallest_pivot < tuning.FLOAT32_PASS_PIVOT:
            objective.use_float32 = False
        self.sample = None  # Both serve only the first build.
        self.known = None
        self.builds += 1
        return preconditioner

    def _first_sums(
        self, plan: PreconditionerPlan, theta: np.ndarray
    ) -> tuple[Sketch | None, Evaluation]:
        """Sums that hold the diagonal at `theta`, and the sketch that they also hold, if any."""
        read = self.objective.planned_read
        self.objective.planned_read = None
        if read is not None and np.array_equal(read.theta, theta):
            return read.request.sketch, read.sums
        request = self.request(plan)
        if request is None:
            sketch = self._sketch(plan) if plan.structure == DIAGONAL else None
            return sketch, self._rescaled(theta[0])
        # The line search refused the point that the read was planned for.
        return request.sketch, self.objective.evaluate(theta, request)

    def _remember(self, plan: PreconditionerPlan, sums: Evaluation) -> None:
        """A copy for the next fit, since a preconditioner uses up the original."""
        if self.objective.warm is not None and sums.hessian is not None:
            copy = replace(sums, hessian=sums.hessian.copy(), diagonal=self.diagonal)
            self.objective.warm.hessian = KnownHessian(plan, copy)

    def _rescaled(self, intercepts: np.ndarray) -> Evaluation:
        """The known sums, with their diagonal moved from zero to a null model."""
        assert self.known is not None
        sums = self.known.sums
        n_classes = max(len(intercepts), 2)
        p = softmax(np.append(0, intercepts)[None, -n_classes:])[0, -len(intercepts) :]
        scale = p * (1 - p) * n_classes**2 / (n_classes - 1)
        first = None if sums.first is None else sums.first * scale
        return replace(sums, first=first, diagonal=sums.diagonal * scale)

    def _learn_norm(self, diagonal: np.ndarray) -> None:
        self.curvatures = np.einsum("jk->j", diagonal)
        totals = self.curvatures + self.objective.penalty.l2[:, 0]
        self.norm = 1 / np.maximum(totals, TINY_IN_FLOAT32 if self.objective.use_float32 else TINY)

    def doubt_sample(self, theta: np.ndarray) -> None:
        """If a part of the sample is unlike the whole of it, the sample is unlike the data."""
        if self.sample is None or self.sample.family.has_groups:  # A part would split those.
            return
        if self.sample.shape.rows > DOUBTED_ROWS:
            whole = self.sample.diagonal(theta, self.objective.use_float32)
            part = self.sample.take(np.s_[::DOUBTED_STRIDE])
            of_part = part.diagonal(theta, self.objective.use_float32)
            self.sampled = theta, whole
            if not self._resembles(DOUBTED_STRIDE * of_part, whole):
                self.sample = None
                self._learn_norm(whole)

    def _pivot(self, preconditioner: Preconditioner) -> float:
        if not self.objective.penalty.is_smooth:  # It has yet to be factorised.
            preconditioner.solved(self.diagonal)
        return preconditioner.smallest_pivot

    def _recall(self, plan: PreconditionerPlan, sums: Evaluation) -> Evaluation | None:
        """Another fit's Hessian at this one's scale, if their diagonals are alike."""
        if self.known is None or self.known.plan != plan or not self.known.sums.diagonal[0].any():
            return None
        then, now = self.known.sums.diagonal, sums.diagonal
        scale = now[0].sum() / then[0].sum()
        if plan.structure == SHARED:
            then, now = then.sum(axis=1, keepdims=True), now.sum(axis=1, keepdims=True)
        if not self._resembles(scale * then, now):
            return None
        return replace(sums, hessian=scale * self.known.sums.hessian)

    def _measure(self, sketch: Sketch, theta: np.ndarray) -> Evaluation:
        sample, use_float32 = self.sample, self.objective.use_float32
        at, sampled = self.sampled
        if sample and not np.array_equal(at, theta):
            sampled = sample.diagonal(theta, use_float32)
        if sample and self._resembles(sampled, self.diagonal):
            request = Request(
                gradient=False,
                diagonal=sketch.structure != WHOLE,
                sketch=sketch._replace(fraction=1),
            )
            return sample.evaluate(theta, None, request, use_float32 or sketch.use_float32)
        self.sample = None
        return self.objective.evaluate(theta, Request(diagonal=True, sketch=sketch))

    def _resembles(self, sampled: np.ndarray, exact: np.ndarray) -> bool:
        """A sample misses rare columns and outliers, which shows in the Hessian's diagonal."""
        l2, ratio = self.objective.penalty.l2[:, :1], tuning.RESEMBLANCE
        return bool(((exact <= ratio * sampled + l2) & (sampled <= ratio * exact + l2)).all())

    def _assemble(
        self, plan: PreconditionerPlan, sums: Evaluation, solver: Solver, budget: float
    ) -> Preconditioner:
        objective = self.objective
        penalty, shape = objective.penalty, objective.shape
        is_partial = plan.rows < shape.rows
        if plan.structure == DIAGONAL:
            return self._diagonal(sums, solver, budget)
        if plan.structure == COLUMNS:
            self.warm.needs_columns = shape.rows < ROWS_PER_PARAMETER_FOR_COLUMNS * shape.n_params
            return ColumnHessian(penalty, objective.data)
        if plan.structure == ROW_SPACE:
            return ThroughRows(penalty, sums, solver.theta, self._row_space)
        if plan.structure == WHOLE:
            preconditioner = Dense(penalty, None, is_partial and penalty.is_smooth)
            return preconditioner.load(sums.hessian, solver.gradient, solver.value)
        return Blocks(penalty, sums, solver.gradient, objective.data.threads, dropping=is_partial)

    @cached_property
    def _row_space(self) -> RowSpace:
        return RowSpace(self.objective.data)  # type: ignore[arg-type]

    def stiff_features(self, budget: float) -> np.ndarray:
        """Those whose curvature dwarfs the usual, as many as an exact block can afford."""
        penalty, shape = self.objective.penalty, self.objective.shape
        curvatures = self.curvatures
        some = curvatures[:: 1 + len(curvatures) // MEDIAN_FEATURES]
        some = np.sort(some[some > 0])
        median = some[len(some) // 2] if len(some) else 0
        usual = penalty.l2[:, 0] + median
        stiff = 1 + np.flatnonzero(curvatures[1:] > tuning.STIFFNESS * usual[1:])
        stiff = stiff[np.argsort(usual[stiff] / curvatures[stiff], kind="stable")]
        while len(stiff) > FREE_STIFF and not self._affords_block(len(stiff), budget):
            stiff = stiff[: int(STIFF_KEPT * len(stiff))]
        # Thresholds move together, and with the intercept.
        return np.union1d(np.append(0, stiff), np.arange(1 + shape.columns, shape.n_features))

    def _affords_block(self, columns: int, budget: float) -> bool:
        """Whether it is built within the budget, and a solve with it costs at most an iteration."""
        shape = self.objective.shape
        block = shape.but(
            columns=columns, dense=min(shape.dense, columns), entries=min(shape.entries, columns)
        )
        gram_time = shape.rows * shape.pairs * block.gram_time(use_float32=False)
        build_time = gram_time + cholesky_time(block.n_params)
        solve_time = block.n_params**2 / BORDER_SOLVE_RATE
        return build_time <= budget and solve_time <= shape.iteration_time(use_float32=False)

    def _diagonal(self, sums: Evaluation, solver: Solver, budget: float) -> Preconditioner:
        """The diagonal, or whichever of its refinements suits the data."""
        objective, warm = self.objective, self.warm
        shape, penalty = objective.shape, objective.penalty
        if warm.sliding_budget:
            sliding = slide(objective, warm, solver.theta, curvature=sums.diagonal[0].sum())
            if sliding is not None:
                return sliding
        if warm.runs is None:
            is_dense = shape.dense == shape.columns
            warm.runs = NO_RUNS if is_dense else exclusive_runs(objective.neighbours())
        first, second = sums.first, sums.diagonal
        is_wide_and_sparse = shape.dense < shape.rows <= shape.columns
        if is_wide_and_sparse and penalty.is_ridge:
            unfitted = solver.value / (objective.loss.null_loss or 1)
            first, second = levelled(sums, shape.rows, unfitted)
        border = None
        stiff = self.stiff_features(budget)
        if len(stiff) >= FEWEST_IN_BORDER or shape.thresholds:
            objective.n_passes += 1
            pairs = objective.data.reduce(Batch.block_hessian, solver.theta, stiff)
            border = Dense(penalty, stiff).load(pairs, solver.gradient, solver.value)
        elif may_have_factors(objective):
            warm.factors = warm.factors or find_factors(objective)
            return Factored(penalty, sums, warm.factors, shape.rows)
        return Diagonal(penalty, first, second, warm.runs, border, objective.threads)
