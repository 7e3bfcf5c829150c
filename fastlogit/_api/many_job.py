"""What the ways of fitting many models share: their problems, and the place for their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._data.design import ColumnTransform, Design
from .._data.memory import require_memory
from .._data.stacks import Stack
from .._data.targets import class_totals
from .._objective.batch import Batch
from .._results.coefficients import STORES
from .._results.models import Models
from .._results.record import Inference
from .findings import describe_method
from .options import Options
from .problem import Problem
from .refusals import require_firth_options

COVARIANCE_BYTES = 32.0  # For each entry, with the copies that turn it into the model's terms.
RECORD_BYTES = 200.0  # For each model, beside its coefficients.


class PreparedColumns(NamedTuple):
    design: Design  # As the solvers see it.
    transform: ColumnTransform | None
    is_moderate: bool  # Whether float32 has its range.


class Job:
    def __init__(
        self, stack: Stack, options: Options, store: str, advance: Callable[..., object]
    ) -> None:
        if len(stack.classes) < 2:
            raise ValueError(f"y has only one class ({stack.classes[0]}) in all the models.")
        self.stack = stack
        self.options = options
        self.advance = advance
        self.family = options.family_type.of(len(stack.classes))
        # A problem with no rows checks the options, and knows the layout of the coefficients.
        self.empty = Batch(
            design=stack.design.take(np.s_[:0]),
            class_weights=np.ones(len(stack.classes)),
            labels=np.empty(0, np.int32),
            offset=None if stack.offset is None else stack.offset[:0],
            family=self.family,
        )
        self.layout = Problem(self.empty, stack.schema, stack.classes, None)
        self.penalty = self.layout.penalty(options.but(standardize=False))
        if options.firth:
            require_firth_options(self.layout, self.penalty, options)
        self.has_errors = options.covariance is not None and self.penalty.is_plain
        self.shape = self.empty.shape.but(entries=stack.design.entries_per_row)
        self.models = self._blank_models(store)

    def _blank_models(self, store: str) -> Models:
        stack, options = self.stack, self.options
        count, size = len(stack.places), self.shape.n_params
        each = RECORD_BYTES + STORES[store] * size
        if self.has_errors:
            each = COVARIANCE_BYTES * size**2
        require_memory(
            count * each,
            f"The result for {count:,} models",
            'Fit them in parts, or pass store="float32", or store="sparse" with l1.',
        )
        record = Inference(
            describe_method(self.penalty, options),
            bool(options.intercept) and self.family.has_intercept,
            self.layout.reference(options),
            has_offset=stack.offset is not None,
            counts_rows=options.counts_rows(stack.weighting),
            family=options.family,
        )
        names = stack.groups if stack.label_names is None else np.array(stack.label_names)
        models = Models.blank(count, self.layout.schema, stack.classes, record, names, store)
        models.n_dropped = stack.n_dropped
        models._group_names = stack.group_names
        return models

    def problem(
        self, index: int, columns: PreparedColumns | None = None, threads: int | None = None
    ) -> Problem | None:
        """None for a model with one class, which is then complete."""
        stack = self.stack
        all_labels, places = stack.of_models(np.array([index]))
        x_row, n, y_row, weight_row, offset_row = places[0].tolist()

        def own(array: np.ndarray | None, first: int) -> np.ndarray | None:
            return None if array is None else array[first : first + n]

        labels = own(all_labels, y_row)
        shares = own(stack.shares, y_row)
        weights = own(stack.weights, weight_row)
        columns = columns or self.prepare_columns(slice(x_row, x_row + n), weights)
        batch = Batch(
            design=columns.design,
            class_weights=class_totals(labels, shares, weights, len(stack.classes)),
            labels=labels,
            shares=shares,
            weights=weights,
            offset=own(stack.offset, offset_row),
            is_moderate=columns.is_moderate,
            threads=threads or self.options.threads,
            family=self.family,
        )
        if stack.clusters is not None:
            used, codes = np.unique(stack.clusters[1][x_row : x_row + n], return_inverse=True)
            batch.clusters = stack.clusters[0][used], codes.astype(np.int32)
        problem = Problem(batch, stack.schema, stack.classes, columns.transform, stack.weighting)
        problem = problem.weigh_classes(self.options.class_weight)
        if problem.has_one_class:
            self.models.put_one_class(index, problem.data.class_weights)
            return None
        return problem

    def prepare_columns(self, rows: slice, weights: np.ndarray | None) -> PreparedColumns:
        design = self.stack.design
        if rows != slice(0, design.n_rows):
            design = design.take(rows)
        transform, is_moderate = design.choose_transform(self.options.intercept, weights)
        return PreparedColumns(design.transformed(transform), transform, is_moderate)
