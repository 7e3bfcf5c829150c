"""Where a metric comes from: another fit, a sample, or a read of all the rows."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._core import tuning
from .._core.diagonal import Diagonal, exclusive_runs
from .._core.metric import Dense, Metric
from .._core.solver import Solver
from .._kernels.special import softmax
from .._objective.batch import Batch
from .._objective.columns import ColumnHessian
from .._objective.costs import cholesky_time
from .._objective.evaluation import Evaluation, Request, Sketch
from .._objective.objective import Objective, WarmStart
from .._objective.row_space import RowSpace
from .factors import find_factors, may_have_factors
from .metrics import NO_RUNS, Blocks, Factored, ThroughRows, levelled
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
from .sliding import slide


class KnownHessian(NamedTuple):
    """From another fit on the same columns, before any penalty."""

    plan: PreconditionerPlan
    sums: Evaluation
    is_flat: bool = False  # Every row had the same curvature, as it will at this fit's start.


def null_hessian(objective: Objective, is_flat: bool) -> KnownHessian | None:
    """At zero the Hessian is much the same whatever y is, so one serves many fits."""
    prices, structure = Prices(objective), WHOLE if objective.shape.n_scores == 1 else SHARED
    plan = prices.least(DIAGONAL)
    if structure in prices:
        half = prices.make(structure, objective.shape.rows / 2)  # Other weights make it a sketch.
        plan = half if half.time <= 50 * prices.iteration else plan
    if plan.structure == DIAGONAL and not (is_flat and prices.first().structure == DIAGONAL):
        return None
    request = Request(diagonal=True, sketch=Sketch(plan.structure))
    sums = objective.evaluate(np.zeros(objective.penalty.shape), request)
    return KnownHessian(plan, sums, is_flat)


class Sketcher:
    """`sample`, if it resembles the data, gives the first metric for next to nothing."""

    def __init__(self, objective: Objective, sample: Batch | None) -> None:
        self.objective, self.sample, self.warm = objective, sample, objective.warm or WarmStart()
        self.known: KnownHessian | None = self.warm.hessian
        self.use_float32, self.builds = sketches_in_float32(objective), 0
        self.norm: np.ndarray | None = None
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
        return Sketch(plan.structure, fraction, self.use_float32, self.norm, self.builds)

    def build(self, plan: PreconditionerPlan, solver: Solver, budget: float) -> Metric:
        objective, theta = self.objective, solver.theta
        reading, objective.planned_read = objective.planned_read, None
        if reading is not None and np.array_equal(reading.theta, theta):
            _, request, sums = reading
        elif (planned := self.request(plan)) is None:
            sketch = self._sketch(plan) if plan.structure == DIAGONAL else None
            request, sums = Request(sketch=sketch), self._rescaled(theta[0])
        else:  # The line search refused the point that it was planned for.
            request, sums = planned, objective.evaluate(theta, planned)
        self.diagonal, sketch = sums.diagonal, request.sketch
        self._learn_norm(sums.diagonal)
        is_recalled = sketch is None and (recalled := self._recall(plan, sums)) is not None
        if is_recalled:
            sketch, sums = self._sketch(plan)._replace(use_float32=False), recalled  # type: ignore[assignment]
        while True:
            if sketch is None:
                sums = self._measure(sketch := self._sketch(plan), theta)
            if objective.warm is not None and sums.hessian is not None and not is_recalled:
                copy = replace(sums, hessian=sums.hessian.copy(), diagonal=self.diagonal)
                objective.warm.hessian = KnownHessian(plan, copy)  # The original is used up.
            metric = self._assemble(plan, sums, solver, budget)
            if not sketch.use_float32 or self._pivot(metric) > tuning.FLOAT32_SKETCH_PIVOT:
                break
            self.use_float32, sketch = False, None
        if 0 < metric.smallest_pivot < tuning.FLOAT32_PASS_PIVOT:
            objective.use_float32 = False
        self.sample, self.known, self.builds = None, None, self.builds + 1
        return metric

    def _rescaled(self, intercepts: np.ndarray) -> Evaluation:
        """The known sums, with their diagonal moved from zero to a null model."""
        sums, n_classes = self.known.sums, max(len(intercepts), 2)  # type: ignore[union-attr]
        p = softmax(np.append(0, intercepts)[None, -n_classes:])[0, -len(intercepts) :]
        scale = p * (1 - p) * n_classes**2 / (n_classes - 1)
        first = None if sums.first is None else sums.first * scale
        return replace(sums, first=first, diagonal=sums.diagonal * scale)

    def _learn_norm(self, diagonal: np.ndarray) -> None:
        self.curvatures = np.einsum("jk->j", diagonal)
        totals = self.curvatures + self.objective.penalty.l2[:, 0]
        self.norm = 1 / np.maximum(totals, 1e-30 if self.objective.use_float32 else 1e-290)

    def doubt_sample(self, theta: np.ndarray) -> None:
        """If a quarter of the sample is unlike the whole of it, the sample is unlike the data."""
        if self.sample is None or self.sample.family.has_groups:  # A quarter would split those.
            return
        if self.sample.shape.rows > 2000:
            whole = self.sample.diagonal(theta, self.objective.use_float32)
            quarter = self.sample.take(np.s_[::4]).diagonal(theta, self.objective.use_float32)
            self.sampled = theta, whole
            if not self._resembles(4 * quarter, whole):
                self.sample = None
                self._learn_norm(whole)

    def _pivot(self, metric: Metric) -> float:
        if not self.objective.penalty.is_smooth:  # It has yet to be factorised.
            metric.solved(self.diagonal)
        return metric.smallest_pivot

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
            request = Request(False, sketch.structure != WHOLE, sketch._replace(fraction=1))
            return sample.evaluate(theta, None, request, use_float32 or sketch.use_float32)
        self.sample = None
        return self.objective.evaluate(theta, Request(diagonal=True, sketch=sketch))

    def _resembles(self, sampled: np.ndarray, exact: np.ndarray) -> bool:
        """A sample misses rare columns and outliers, which shows in the Hessian's diagonal."""
        l2, ratio = self.objective.penalty.l2[:, :1], tuning.RESEMBLANCE
        return bool(((exact <= ratio * sampled + l2) & (sampled <= ratio * exact + l2)).all())

    def _assemble(
        self, plan: PreconditionerPlan, sums: Evaluation, solver: Solver, budget: float
    ) -> Metric:
        objective = self.objective
        penalty, is_partial = objective.penalty, plan.rows < objective.shape.rows
        if plan.structure == DIAGONAL:
            return self._diagonal(sums, solver, budget)
        if plan.structure == COLUMNS:
            self.warm.needs_columns = 3 * objective.shape.n_params > objective.shape.rows
            return ColumnHessian(penalty, objective.data)
        if plan.structure == ROW_SPACE:
            return ThroughRows(penalty, sums, solver.theta, self._row_space)
        if plan.structure == WHOLE:
            metric = Dense(penalty, None, is_partial and penalty.is_smooth)
            return metric.load(sums.hessian, solver.gradient, solver.value)
        return Blocks(penalty, sums, solver.gradient, objective.data.threads, is_partial)

    @cached_property
    def _row_space(self) -> RowSpace:
        return RowSpace(self.objective.data)  # type: ignore[arg-type]

    def stiff_features(self, budget: float) -> np.ndarray:
        """Those whose curvature dwarfs the usual, as many as an exact block can afford."""
        penalty, shape = self.objective.penalty, self.objective.shape
        curvatures = self.curvatures
        some = curvatures[:: 1 + len(curvatures) // 200]
        some = np.sort(some[some > 0])
        usual = penalty.l2[:, 0] + (some[len(some) // 2] if len(some) else 0)
        stiff = 1 + np.flatnonzero(curvatures[1:] > tuning.STIFFNESS * usual[1:])
        stiff = stiff[np.argsort(usual[stiff] / curvatures[stiff], kind="stable")]
        while len(stiff) > 8:
            block = shape.but(columns=len(stiff), dense=min(shape.dense, len(stiff)))
            block = block.but(entries=min(shape.entries, len(stiff)))
            gram = shape.rows * shape.pairs * block.gram_time(False)
            if gram + cholesky_time(
                block.n_params
            ) <= budget and block.n_params**2 <= 8 * shape.iteration_time(False):
                break
            stiff = stiff[: len(stiff) * 3 // 4]
        # Thresholds move together, and with the intercept.
        return np.union1d(np.append(0, stiff), np.arange(1 + shape.columns, shape.n_features))

    def _diagonal(self, sums: Evaluation, solver: Solver, budget: float) -> Metric:
        objective, warm = self.objective, self.warm
        shape, penalty = objective.shape, objective.penalty
        if warm.sliding_budget and (
            sliding := slide(objective, warm, solver.theta, sums.diagonal[0].sum())
        ):
            return sliding
        if warm.runs is None:
            is_dense = shape.dense == shape.columns
            warm.runs = NO_RUNS if is_dense else exclusive_runs(objective.neighbours())
        moments, border = (sums.first, sums.diagonal), None
        if shape.dense < shape.rows <= shape.columns and penalty.is_ridge:
            moments = levelled(sums, shape.rows, solver.value / (objective.loss.null_loss or 1))
        if len(stiff := self.stiff_features(budget)) > 2 or shape.thresholds:
            objective.n_passes += 1
            pairs = objective.data.reduce(Batch.block_hessian, solver.theta, stiff)
            border = Dense(penalty, stiff).load(pairs, solver.gradient, solver.value)
        elif may_have_factors(objective):
            warm.factors = warm.factors or find_factors(objective)
            return Factored(penalty, sums, warm.factors, shape.rows)
        return Diagonal(penalty, *moments, warm.runs, border, objective.threads)
