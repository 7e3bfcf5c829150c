"""Many fits at once."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.matrices import BadValueError
from .._data.messages import listed
from .._data.stacks import ROWS, X_ROW, Stack, read_stack
from .._data.targets import class_totals
from .._kernels.many import Result, fit_ranges
from .._kernels.threads import map_reduce
from .._objective.batch import Batch
from .._objective.costs import require_memory
from .._objective.objective import Memory, Objective
from .._objective.shared import Member, run_together
from .._results.models import Models
from .._results.record import Inference
from .._solvers.sketcher import remember_null_hessian
from .._solvers.small import SMALL, compiled_time
from ..exceptions import RankWarning, SeparationWarning
from .fit import SMALL_ENTRIES, describe_method, fit_quietly
from .options import Options
from .problem import Problem
from .progress import progress_bar
from .reporting import warn

MOST_TOGETHER = 256  # Scores for each row in a shared read.


def fit_many(
    X: Any,
    y: Any,
    groups: Any = None,
    weights: ArrayLike | None = None,
    *,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    **options: Any,
) -> Models:
    """Fit one model for each group of rows, or for each entry along a leading axis.

    A model that cannot be fitted gets its own `status`, and never spoils the others.

    Parameters
    ----------
    X : (n, p) as in `fit`, shared by all models, or an array of shape (B, n, p)
    y, weights : (n,) or (B, n)
    groups : (n,) labels, or the name of a column of X. Each distinct one gets a model.
    offset : as in `fit`, with or without the leading axis
    clusters, **options : as in `fit`
    """
    settings = Options.of(options, "fit_many")
    if clusters is not None:
        settings.cluster()
    stack = read_stack(X, y, groups, weights, offset, clusters)
    with progress_bar(settings.progress, "model", len(stack.places)) as advance:
        models = _Job(stack, settings.but(progress=False), advance).run()
    _report(models, settings)
    return models


class _Job:
    def __init__(self, stack: Stack, options: Options, advance: Callable[..., object]) -> None:
        self.stack, self.options, self.advance = stack, options, advance
        if len(stack.classes) < 2:
            raise ValueError(f"y has only one class ({stack.classes[0]}) in all the models.")
        # A problem with no rows checks the options, and knows the layout of the coefficients.
        totals, nothing = np.ones(len(stack.classes)), np.empty(0, np.int32)
        empty = Batch(stack.design.take(np.s_[:0]), totals, nothing)
        self.layout = Problem(empty, stack.schema, stack.classes, None, None)
        self.penalty = self.layout.penalty(options)
        self.shape = empty.shape._replace(entries=stack.design.entries_per_row)
        count = len(stack.places)
        require_memory(
            32.0 * count * self.shape.unknowns ** (2 if options.covariance else 1),
            f"The result for {count:,} models",
            "Fit them in parts.",
        )
        method, reference = describe_method(self.penalty, options), self.layout.reference(options)
        record = Inference(method, bool(options.intercept), reference)
        self.models = Models.blank(count, self.layout.schema, stack.classes, record, stack.groups)

    def run(self) -> Models:
        stack, options = self.stack, self.options
        pending = ~stack.is_invalid
        self.advance(int(stack.is_invalid.sum()))
        sizes: Any = stack.places[:, ROWS]
        times = compiled_time(self.shape._replace(rows=sizes))
        is_plain = not (options.covariance or options.firth or options.callback)
        if options.solver == "auto" and options.start is None and is_plain:
            small = np.flatnonzero(pending & (times < 4 * SMALL))
            pending[small] = self._fit_compiled(small, times[small])
        rest = np.flatnonzero(pending)
        is_shared = stack.groups is None and not stack.places[:, X_ROW].any()
        if is_shared and len(rest) > 1 and times[0] >= 4 * SMALL and not options.callback:
            self._fit_shared(rest)
        else:
            for index in rest.tolist():
                self._fit(index, self._batch(index))
        return self.models

    def _fit_compiled(self, indices: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Returns which of them need a closer look."""
        stack, options, places = self.stack, self.options, self.stack.places[indices]
        thetas, figures = np.zeros((len(indices), *self.penalty.shape)), np.zeros((len(indices), 6))
        arrays = stack.design, stack.labels, stack.shares, stack.weights, stack.offset
        polish_rows = int(SMALL_ENTRIES / max(self.shape.dense + self.shape.entries, 1))
        tol = -1 if options.tol is None else options.tol

        def fit_run(run: slice) -> int:
            fit_ranges(
                *arrays, places[run], self.penalty, tol, polish_rows, options.max_iter,
                thetas[run], figures[run],
            )  # fmt: skip
            self.advance(int(np.count_nonzero(figures[run, 0])))
            return 0

        ends = np.flatnonzero(np.diff(times.cumsum() // 200_000)) + 1
        runs = list(map(slice, [0, *ends.tolist()], [*ends.tolist(), None]))
        map_reduce(fit_run, runs, options.threads)
        converged = figures[:, 0] == Result.CONVERGED
        coef, intercept = self.layout.coefficients(
            thetas[converged].swapaxes(0, 1), self.penalty, options
        )
        self.models.put_converged(
            indices[converged], coef, intercept, figures[converged, 1:], np.nan
        )
        return ~converged

    def _batch(self, index: int, design: Any = None) -> Batch:
        stack = self.stack
        x_row, n, *firsts = stack.places[index].tolist()
        labels, shares, weights, offset = (
            None if array is None else array[first : first + n]
            for array, first in zip(
                (stack.labels, stack.shares, stack.weights, stack.offset),
                (firsts[0], *firsts),
                strict=True,
            )
        )
        if design is None:
            design = stack.design.take(slice(x_row, x_row + n))
            self.is_moderate = design.frame(self.options.intercept)
        totals = class_totals(labels, shares, weights, len(stack.classes))
        batch = Batch(
            design, totals, labels, shares, weights, offset, self.is_moderate, self.options.threads
        )
        if stack.clusters is not None:
            used, codes = np.unique(stack.clusters[1][x_row : x_row + n], return_inverse=True)
            batch.clusters = stack.clusters[0][used], codes.astype(np.int32)
        return batch

    def _fit(self, index: int, batch: Batch, memory: Memory | None = None) -> None:
        if np.count_nonzero(batch.class_weights) < 2:
            self.models.put_one_class(index, batch.class_weights)
        else:
            with suppress(BadValueError):  # Its status then stays "invalid".
                fitted = fit_quietly(self._problem(batch), self.options, memory)
                self.models.put(index, fitted.model)
        self.advance()

    def _problem(self, batch: Batch) -> Problem:
        design = batch.design
        return Problem(batch, self.stack.schema, self.stack.classes, design.centre, design.scale)

    def _fit_shared(self, indices: np.ndarray) -> None:
        design, memory = self._batch(indices[0]).design, Memory()
        parts = -(-len(indices) * self.shape.width // MOST_TOGETHER)
        for part in np.array_split(indices, min(parts, len(indices))):
            members = [Member(self._batch(index, design)) for index in part]
            healthy = next((m for m in members if m.class_weights.all()), None)
            if memory.hessian is None and healthy is not None:
                problem = self._problem(healthy.changed(threads=self.options.threads))
                remember_null_hessian(
                    Objective(problem.data, problem.penalty(self.options), memory=memory)
                )

            def fit(i: int, part: np.ndarray = part, members: list[Member] = members) -> None:
                self._fit(int(part[i]), members[i], Memory(memory.hessian))

            run_together(members, fit, self.options.threads)


def _report(models: Models, options: Options) -> None:
    """One warning for all the models."""
    causes = {
        "one_class": "have only one class",
        "invalid": "have missing or infinite values",
        "separated": "are separated or lack a class, so have no finite optimum",
        "max_iter": "reached max_iter",
        "stalled": "stalled",
        "stopped": "were stopped",
    }
    names = np.arange(len(models)) if models.groups is None else models.groups
    found = {cause: names[models.status == status] for status, cause in causes.items()}
    found["have aliased columns, fixed at 0"] = names[sorted(models.aliased)]
    parts = [
        f"{len(some):,} {cause} ({listed(some, 5)})" for cause, some in found.items() if len(some)
    ]
    if parts:
        is_separated = (models.status == "separated").any()
        category = SeparationWarning if is_separated else options.convergence_warning
        warn(
            f"Of {len(models):,} models, {'; '.join(parts)}. See `status`. The others are sound.",
            RankWarning if models.converged.all() else category,
        )
