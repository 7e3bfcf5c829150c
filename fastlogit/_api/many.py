"""Many fits at once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core import tuning
from .._core.diagonal import exclusive_runs
from .._data.design import ColumnTransform, Design
from .._data.inputs import pair_rows
from .._data.memory import require_memory
from .._data.messages import BadValueError, listed, require_choice, warn
from .._data.stacks import ROWS, X_ROW, Stack, read_stack
from .._data.targets import class_totals
from .._diagnosis.aliasing import aliased_features
from .._firth.evaluator import FirthEvaluator
from .._firth.ranges import FirthRangeFits
from .._kernels.loss import Meat
from .._kernels.machine import default_threads
from .._kernels.pool import map_reduce
from .._objective.batch import Batch
from .._objective.objective import NonFiniteError, Objective, WarmStart
from .._objective.ranges import FIGURES, RangeFits
from .._results.coefficients import STORES, finished
from .._results.models import Models
from .._results.record import Inference
from .._solvers.control import Control, Solution
from .._solvers.driver import Run, make_solver
from .._solvers.planner import use_newton
from .._solvers.sketcher import null_hessian
from .._solvers.strategy import plan_run
from .._solvers.together import BundledRead, DenseRead, SparseColumns, finish_together
from .._solvers.working_set import needs_working_sets
from ..exceptions import RankWarning, SeparationWarning
from .fitting import (
    SMALL_ENTRIES,
    describe_method,
    fit_quietly,
    make_control,
    make_model,
    require_firth_options,
)
from .identification import hide_unidentified
from .options import Options
from .posing import is_in_batches, read_data
from .problem import Problem
from .progress import progress_bar
from .refusals import require_support
from .reporting import advising_on_missing

RUN_TIME, LONGEST_RUN = 1e6, 1e8  # Nominal nanoseconds of iterations that one task takes on.
RUNS_PER_THREAD = 12

_Columns = tuple[Design, ColumnTransform | None, bool]  # And whether float32 has their range.


@advising_on_missing
def fit_many(
    X: Any,
    y: Any,
    groups: Any = None,
    weights: ArrayLike | None = None,
    *,
    sampling_weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    store: str = "float64",
    **options: Any,
) -> Models:
    """Fit one model for each group of rows, or for each entry along a leading axis.

    A model that cannot be fitted gets its own `status`, and never spoils the others.

    Parameters
    ----------
    X : (n, p) as in `fit`, shared by all models, or an array of shape (B, n, p)
    y, weights, sampling_weights : (n,) or (B, n)
        Many labels may also be a table or a sparse matrix, with a column for each.
    groups : (n,) labels, or the names of one or more columns of X. Each distinct one gets a model.
    offset : as in `fit`, with or without the leading axis
    store : how `coef` is held: "float64", "float32", or "sparse" for the zeros that L1 leaves
    clusters, **options : as in `fit`
    """
    require_choice("store", store, tuple(STORES))
    settings = Options.of(options, "fit_many")
    per_row = {
        "y": y, "weights": weights, "sampling_weights": sampling_weights, "offset": offset,
        "clusters": clusters, "groups": groups,
    }  # fmt: skip
    if is_in_batches(X, y):
        raise TypeError("fit_many needs its rows in memory.")
    absorbed = []
    if isinstance(X, str):
        X, per_row = read_data(X, per_row, settings), pair_rows(y, {"groups": groups})[0]
        absorbed = X.schema.absorbed_names
    require_support(settings, absorbed=absorbed, as_many=True)
    stack = read_stack(
        X, per_row, settings.missing, settings.reference, settings.threads, settings.family_type
    )
    settings.settle_covariance(stack.weighting, clusters is not None)
    return fit_stack(stack, settings, store)


def fit_stack(stack: Stack, options: Options, store: str = "float64") -> Models:
    with progress_bar(options.progress, "model", len(stack.places)) as advance:
        models = _Job(stack, options.but(progress=False), store, advance).run()
    _report(models, options)
    return models


class _Job:
    def __init__(
        self, stack: Stack, options: Options, store: str, advance: Callable[..., object]
    ) -> None:
        self.stack, self.options, self.advance = stack, options, advance
        if len(stack.classes) < 2:
            raise ValueError(f"y has only one class ({stack.classes[0]}) in all the models.")
        # A problem with no rows checks the options, and knows the layout of the coefficients.
        totals, nothing = np.ones(len(stack.classes)), np.empty(0, np.int32)
        offset = None if stack.offset is None else stack.offset[:0]
        self.family = options.family_type.of(len(stack.classes))
        design = stack.design.take(np.s_[:0])
        self.empty = empty = Batch(design, totals, nothing, offset=offset, family=self.family)
        self.layout = Problem(empty, stack.schema, stack.classes, None)
        self.penalty = self.layout.penalty(options.but(standardize=False))
        if options.firth:
            require_firth_options(self.layout, self.penalty, options)
        self.has_errors = options.covariance is not None and self.penalty.is_plain
        self.shape = empty.shape.but(entries=stack.design.entries_per_row)
        count = len(stack.places)
        size = self.shape.n_params
        require_memory(
            count * (32.0 * size**2 if self.has_errors else 200 + STORES[store] * size),
            f"The result for {count:,} models",
            'Fit them in parts, or pass store="float32", or store="sparse" with l1.',
        )
        method, reference = describe_method(self.penalty, options), self.layout.reference(options)
        record = Inference(
            method,
            bool(options.intercept) and self.family.has_intercept,
            reference,
            has_offset=stack.offset is not None,
            counts_rows=options.counts_rows(stack.weighting),
            family=options.family,
        )
        names = stack.groups if stack.label_names is None else np.array(stack.label_names)
        self.models = Models.blank(count, self.layout.schema, stack.classes, record, names, store)
        self.models.n_dropped, self.models._group_names = stack.n_dropped, stack.group_names

    def run(self) -> Models:
        stack, options = self.stack, self.options
        pending = ~stack.is_invalid
        self.advance(int(stack.is_invalid.sum()))
        fixed, with_one = (self.shape.but(rows=rows).newton_time() for rows in (0, 1))
        times = 2 * (fixed + (with_one - fixed) * stack.places[:, ROWS])
        is_small = times < 4 * tuning.SMALL
        small = np.flatnonzero(pending & is_small)
        if len(small) and self._can_compile():
            pending[small] = self._fit_compiled(small, times[small])
        is_shared = stack.groups is None and not stack.places[:, X_ROW].any()
        is_shared &= self.family.is_logit
        if (
            is_shared
            and pending.sum() > 1
            and not (is_small[0] or options.callback or options.firth)
        ):
            pending[self._fit_together(np.flatnonzero(pending))] = False
        for index in np.flatnonzero(pending).tolist():
            self._fit(index)
        self.models.coef = finished(self.models.coef)
        hide_unidentified(self.models, stack, self.penalty, self._problem)
        return self.models

    def _can_compile(self) -> bool:
        options = self.options
        is_alike = not options.standardize and options.class_weight is None
        has_clusters = self.has_errors and self.stack.clusters is not None
        is_alike &= self.penalty.is_coordinatewise and self.family.is_logit
        is_alike &= not (options.covariance and self.models._method.method == "bounded")
        return is_alike and options.solver == "auto" and not (options.callback or has_clusters)

    def _fit_compiled(self, indices: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Returns which of them need a closer look."""
        stack, options, models, layout = self.stack, self.options, self.models, self.layout
        start = layout.start(options.start, self.penalty)
        if self.has_errors:
            models.reserve_errors(options.covariance, stack.weighting == "sample")

        def fit_run(run: np.ndarray) -> list[np.ndarray]:
            fits = self._range_fits(start)
            labels, places = stack.of_models(run)
            thetas, figures, covariances = fits.fit(
                stack.design, labels, stack.shares, stack.weights, stack.offset, places
            )
            converged = np.isfinite(figures[:, 0])
            own: Any = slice(None) if converged.all() else converged
            terms = layout.coefficients(thetas[own].swapaxes(0, 1), self.penalty, options)
            if covariances is not None:
                by_class = covariances[own].transpose(0, 2, 1, 4, 3)
                covariances = layout.covariance_of_terms(by_class, self.penalty, models._method)
            named = dict(zip(FIGURES, figures[own].T, strict=True))
            models.put_converged(run[own], *terms, named, covariances)
            self.advance(int(converged.sum()))
            return [~converged]

        # Long runs spare the interpreter's lock, and a few for each thread share the work evenly.
        threads = options.threads or default_threads()
        time = min(max(times.sum() / (RUNS_PER_THREAD * threads), RUN_TIME), LONGEST_RUN)
        runs = np.split(indices, np.flatnonzero(np.diff(times.cumsum() // time)) + 1)
        return np.concatenate(map_reduce(fit_run, runs, options.threads))

    def _range_fits(self, start: np.ndarray | None) -> RangeFits:
        """Each thread's has class weights of its own, which it fills for each model."""
        options, penalty = self.options, self.penalty
        empty = self.empty.changed(class_weights=np.ones(len(self.stack.classes)))
        objective = Objective(empty, penalty)
        polish_rows = sys.maxsize
        if not self.has_errors:
            polish_rows = int(SMALL_ENTRIES / max(self.shape.dense + self.shape.entries, 1))
        if options.firth:
            evaluator = FirthEvaluator(penalty.n_features, penalty.pinned)
            solver = evaluator.solver(objective.loss, penalty, options.max_iter)
            return FirthRangeFits(
                solver, polish_rows=polish_rows, start=start, has_errors=self.has_errors
            )
        meat = Meat.NO_MEAT
        if options.covariance == "robust":
            meat = Meat.BY_CASE if self.stack.weighting == "frequencies" else Meat.BY_ROW
        solver = make_solver(objective, Control(0, options.max_iter))
        use_newton(objective, solver)
        return RangeFits(
            solver,
            tol=options.tol,
            polish_rows=polish_rows,
            start=start,
            has_errors=self.has_errors,
            meat=meat,
        )

    def _problem(
        self, index: int, columns: _Columns | None = None, threads: int | None = None
    ) -> Problem | None:
        """None for a model with one class, which is then complete."""
        stack = self.stack
        all_labels, places = stack.of_models(np.array([index]))
        x_row, n, *firsts = places[0].tolist()
        labels, shares, weights, offset = (
            None if array is None else array[first : first + n]
            for array, first in zip(
                (all_labels, stack.shares, stack.weights, stack.offset),
                (firsts[0], *firsts),
                strict=True,
            )
        )
        totals = class_totals(labels, shares, weights, len(stack.classes))
        design, transform, is_moderate = columns or self._columns(slice(x_row, x_row + n), weights)
        batch = Batch(
            design,
            totals,
            labels,
            shares,
            weights,
            offset,
            is_moderate,
            threads or self.options.threads,
            self.family,
        )
        if stack.clusters is not None:
            used, codes = np.unique(stack.clusters[1][x_row : x_row + n], return_inverse=True)
            batch.clusters = stack.clusters[0][used], codes.astype(np.int32)
        problem = Problem(batch, stack.schema, stack.classes, transform, stack.weighting)
        problem = problem.weigh_classes(self.options.class_weight)
        if problem.has_one_class:
            self.models.put_one_class(index, problem.data.class_weights)
            return None
        return problem

    def _columns(self, rows: slice, weights: np.ndarray | None) -> _Columns:
        design = self.stack.design
        design = design if rows == slice(0, design.n_rows) else design.take(rows)
        transform, is_moderate = design.choose_transform(self.options.intercept, weights)
        return design.transformed(transform), transform, is_moderate

    def _fit(self, index: int) -> None:
        if problem := self._problem(index):
            with suppress(BadValueError):  # Its status then stays "invalid".
                self.models.put(index, fit_quietly(problem, self.options).model)
        self.advance()

    def _fit_together(self, indices: np.ndarray) -> list[int]:
        """Returns those that it settled. Any that needs a diagnosis is left to be fitted alone."""
        options, n, weights = self.options, self.stack.design.n_rows, self.stack.weights
        columns = self._columns(
            slice(0, n), None if weights is None else weights.reshape(-1, n).max(axis=0)
        )
        design, n_scores, threads = columns[0], self.shape.n_scores, options.threads
        problems = (self._problem(index, columns) for index in indices.tolist())
        if (first := next(filter(None, problems), None)) is None:
            return []
        with suppress(NonFiniteError, BadValueError):
            sparse = SparseColumns(design) if _suits_bundles(design, n_scores) else None
            use_float32 = sparse.suits_float32 if sparse else design.sparse is None
            objective = self._objective(first, use_float32, None)
            if needs_working_sets(objective) or len(
                aliased_features(first.data, objective.penalty)[0]
            ):
                return []
            is_flat = weights is None and not first.data.has_offset
            known = null_hessian(
                objective, is_flat and options.start is None and not options.class_weight
            )
            shared = WarmStart(known, runs=exclusive_runs(objective.neighbours()))
            queue, lock = indices[::-1].tolist(), Lock()

            def runs() -> Iterator[tuple[tuple[int, Problem], Run]]:
                while True:
                    with lock:
                        if not queue:
                            return
                        index = queue.pop()
                    if problem := self._problem(index, columns, 1 if sparse else threads):
                        own = self._objective(problem, use_float32, copy(shared))
                        start = problem.start(options.start, own.penalty)
                        yield (index, problem), plan_run(own, start, make_control(problem, options))

            def work(_: int) -> list[int]:
                read = BundledRead(sparse) if sparse else DenseRead(n_scores, threads)
                ended = finish_together(runs(), read)
                return [key[0] for key, run, found in ended if self._accept(*key, run, found)]

            bundles = -(-len(indices) // BundledRead.room) if sparse else 1
            return map_reduce(work, range(min(threads or default_threads(), bundles)), threads)
        return []

    def _objective(self, problem: Problem, use_float32: bool, warm: Any) -> Objective:
        data: Any = problem.data
        # Together the passes are bound by arithmetic, so float32 pays even on float64 data.
        data.is_float32 = data.is_moderate and use_float32
        data.shape = data.shape.but(row_bytes=0)
        objective = Objective(data, problem.penalty(self.options), True, warm)
        objective.is_bundled = _suits_bundles(data.design, data.n_scores)
        return objective

    def _accept(self, index: int, problem: Problem, run: Run, solution: Solution | None) -> bool:
        solver = run.solver
        if not (solution and solution.status == "converged"):
            return False
        if solver.may_separate and not solver.excludes_separation:
            return False
        self.models.put(
            index, make_model(problem, run.objective, solution, run.control, self.options)
        )
        self.advance()
        return True


def _suits_bundles(design: Design, n_scores: int) -> bool:
    return n_scores == 1 and design.entries_per_row > design.n_dense


def _report(models: Models, options: Options) -> None:
    """One warning for all the models."""
    causes = {
        "one_class": "have only one class",
        "invalid": 'have infinite values, or missing ones that missing="drop" leaves out',
        "separated": "are separated or lack a class, so have no finite optimum",
        "max_iter": "reached max_iter",
        "stalled": "stalled",
        "stopped": "were stopped",
    }
    if options.dialect.is_lenient:  # Bagging leaves classes out, and bad values are refused.
        del causes["one_class"], causes["invalid"]
    names = np.arange(len(models)) if models.groups is None else models.groups
    found = {cause: names[models.status == status] for status, cause in causes.items()}
    found["have aliased columns, or lack a level"] = names[sorted(models.aliased)]
    parts = [
        f"{len(some):,} {cause} ({listed(some, 5)})" for cause, some in found.items() if len(some)
    ]
    if parts:
        is_separated = (models.status == "separated").any()
        category = SeparationWarning if is_separated else options.dialect.convergence_warning
        warn(
            f"Of {len(models):,} models, {'; '.join(parts)}. See `status`. The others are sound.",
            RankWarning if models.converged.all() else category,
        )
