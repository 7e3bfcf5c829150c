"""The accelerator for many large models of one X, which steps them through the same reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import copy
from threading import Lock
from typing import Any

import numpy as np

from .._core.diagonal import exclusive_runs
from .._data.design import Design
from .._data.messages import BadValueError
from .._data.stacks import X_ROW
from .._diagnosis.aliasing import aliased_features
from .._kernels.machine import default_threads
from .._kernels.pool import map_reduce
from .._objective.objective import NonFiniteError, Objective, WarmStart
from .._solvers.control import Solution
from .._solvers.driver import Run
from .._solvers.sketcher import null_hessian
from .._solvers.strategy import plan_run
from .._solvers.together import BundledRead, DenseRead, SparseColumns, finish_together
from .._solvers.working_set import needs_working_sets
from .findings import make_model
from .fitting import make_control
from .many_job import Job, PreparedColumns
from .problem import Problem


def can_share_reads(job: Job) -> bool:
    has_one_design = job.stack.groups is None and not job.stack.places[:, X_ROW].any()
    return (
        has_one_design and job.family.is_logit and not (job.options.callback or job.options.firth)
    )


def fit_together(job: Job, indices: np.ndarray) -> list[int]:
    """Returns those that it settled. Any that needs a diagnosis is left to be fitted alone."""
    n, weights = job.stack.design.n_rows, job.stack.weights
    largest_weights = None if weights is None else weights.reshape(-1, n).max(axis=0)
    columns = job.prepare_columns(slice(0, n), largest_weights)
    problems = (job.problem(index, columns) for index in indices.tolist())
    first = next(filter(None, problems), None)
    if first is None:
        return []
    try:
        return _SharedReads(job, columns, indices).fit(first)
    except (NonFiniteError, BadValueError):  # Each model's own fit says what is wrong.
        return []


class _SharedReads:
    def __init__(self, job: Job, columns: PreparedColumns, indices: np.ndarray) -> None:
        self.job = job
        self.columns = columns
        self.queue: list[int] = indices[::-1].tolist()
        self.lock = Lock()
        self.sparse = None
        self.use_float32 = columns.design.sparse is None
        if _suits_bundles(columns.design, job.shape.n_scores):
            self.sparse = SparseColumns(columns.design)
            self.use_float32 = self.sparse.suits_float32

    def fit(self, first: Problem) -> list[int]:
        """What all the models have in common is learnt from the first."""
        options = self.job.options
        objective = self._objective(first, None)
        if needs_working_sets(objective):
            return []
        aliased, _ = aliased_features(first.data, objective.penalty)
        if len(aliased):
            return []
        has_own_weights = self.job.stack.weights is not None or bool(options.class_weight)
        starts_at_null = options.start is None and not first.data.has_offset
        known = null_hessian(objective, starts_at_null and not has_own_weights)
        shared = WarmStart(known, runs=exclusive_runs(objective.neighbours()))
        bundles = math.ceil(len(self.queue) / BundledRead.room) if self.sparse else 1
        workers = min(options.threads or default_threads(), bundles)
        return map_reduce(lambda _: self._work(shared), range(workers), options.threads)

    def _work(self, shared: WarmStart) -> list[int]:
        job = self.job
        read: BundledRead | DenseRead
        if self.sparse:
            read = BundledRead(self.sparse)
        else:
            read = DenseRead(job.shape.n_scores, job.options.threads)
        settled = []
        for (index, problem), run, solution in finish_together(self._runs(shared), read):
            if solution is not None and _is_proved(run, solution):
                model = make_model(problem, run.objective, solution, run.control, job.options)
                job.models.put(index, model)
                job.advance()
                settled.append(index)
        return settled

    def _runs(self, shared: WarmStart) -> Iterator[tuple[tuple[int, Problem], Run]]:
        options = self.job.options
        threads = 1 if self.sparse else options.threads  # Each bundle has one to itself.
        while True:
            with self.lock:
                if not self.queue:
                    return
                index = self.queue.pop()
            if problem := self.job.problem(index, self.columns, threads):
                objective = self._objective(problem, copy(shared))
                start = problem.start(options.start, objective.penalty)
                yield (index, problem), plan_run(objective, start, make_control(problem, options))

    def _objective(self, problem: Problem, warm: WarmStart | None) -> Objective:
        data: Any = problem.data
        # Together the passes are bound by arithmetic, so float32 pays even on float64 data.
        data.is_float32 = data.is_moderate and self.use_float32
        data.shape = data.shape.but(row_bytes=0)
        objective = Objective(data, problem.penalty(self.job.options), use_float32=True, warm=warm)
        objective.is_bundled = self.sparse is not None
        return objective


def _is_proved(run: Run, solution: Solution) -> bool:
    needs_diagnosis = run.solver.may_separate and not run.solver.excludes_separation
    return solution.status == "converged" and not needs_diagnosis


def _suits_bundles(design: Design, n_scores: int) -> bool:
    return n_scores == 1 and design.entries_per_row > design.n_dense
