"""A user's data and options in the solvers' terms, and the way back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.penalty import Penalty
from .._data.design import ColumnTransform
from .._data.inputs import (
    Inputs,
    PerRow,
    read_inputs,
    require_some_rows,
    review_columns,
    review_target,
)
from .._data.labels import encode_clusters
from .._data.memory import require_memory
from .._data.schema import Schema
from .._data.targets import (
    class_factors,
    find_reference,
    given_weights,
    read_offset,
    read_target,
    weighting_of,
)
from .._objective.batch import Batch
from .._objective.evaluation import Data, Evaluation, Request, Sketch, Structure
from .._results.record import Inference
from .._solvers.control import Separation
from .options import Options, column_groups, per_column, strengths
from .starts import match_start

CANCELLED = 1e-9  # A difference this small beside its terms is rounding.


@dataclass(slots=True)
class Problem:
    data: Data
    schema: Schema
    classes: np.ndarray
    column_transform: ColumnTransform | None
    weighting: str = "frequencies"  # See `weighting_of`.
    n_dropped: int = 0
    class_factors: np.ndarray | None = None  # Of `class_weight`, which are in the data's weights.

    def __post_init__(self) -> None:
        totals, shape = self.data.class_weights, self.data.shape
        if shape.n_params > 100_000:
            require_memory(
                240 * shape.n_params,
                f"A model of {shape.columns:,} columns and {len(totals):,} classes",
                "Check that y holds classes, and that no column is an identifier.",
            )

    @property
    def total_weight(self) -> float:
        return math.fsum(self.data.class_weights.tolist())

    @property
    def has_one_class(self) -> bool:
        return bool(np.count_nonzero(self.data.class_weights) < 2)

    def require_two_classes(self, lenient: bool = False) -> None:
        """scikit-learn asks only that y has them, since bagging gives some rows no weight."""
        totals = self.data.class_weights
        if not self.has_one_class:
            return
        if not totals.any():
            raise ValueError("The weights are all zero, so there is nothing to fit.")
        if not lenient or len(totals) < 2:
            raise ValueError(
                f"y has only one class ({self.classes[totals.argmax()]}) with any weight, "
                "and a model needs at least two."
            )

    def count_rows(self) -> int:
        """Those that have weight."""
        data: Any = self.data
        if hasattr(data, "n_weighted"):
            return int(data.n_weighted)
        return int(data.shape.rows if data.weights is None else np.count_nonzero(data.weights))

    def weigh_classes(self, class_weight: Any) -> Problem:
        if class_weight is None:
            return self
        factors = class_factors(class_weight, self.classes, self.data.class_weights)
        data: Any = self.data
        return replace(self, data=data.class_weighted(factors), class_factors=factors)

    def penalty(self, options: Options) -> Penalty:
        """Also settles the baselines."""
        schema, shape = self.schema, self.data.shape
        l2, l1 = strengths("l2", options.l2, schema), strengths("l1", options.l1, schema)
        factors = self.deviations() if options.standardize and (l2.any() or l1.any()) else None
        if schema.levels or options.baseline:
            unpenalised = np.broadcast_to((l1 == 0) & (l2 == 0), schema.n_columns)
            columns = [j for j in schema.levels if unpenalised[j] and j not in schema.absorbed]
            # Without an intercept, the first such column takes its place, as in R.
            columns = columns if options.intercept else columns[1:]
            self.schema = schema = schema.with_baselines(columns, options.baseline or {})

        l2, limits = self._spread(l2, 0), None
        if schema.absorbed:
            l2[1:][schema.is_absorbed] = 0
        if options.bounds is not None or (l1.any() if l1.ndim else l1):
            if options.solver in ("gd", "newton-cg"):
                raise ValueError(
                    f'solver="{options.solver}" cannot handle l1 or bounds. '
                    '"auto", "lbfgs" and "newton" can.'
                )
            limits = (self._spread(l1, 0), *self._bounds(options))
        pinned = [1 + column for column in schema.dropped] + [0] * (not options.intercept)
        if self.column_transform is not None or factors is not None:
            scale = self.scales()[:, None]
            size = scale if factors is None else scale * factors[:, None]
            with np.errstate(over="ignore"):
                l2 = l2 * size * size
                limits = limits and (limits[0] * size, limits[1] / scale, limits[2] / scale)
            pinned += np.flatnonzero(l2[:, 0] == np.inf).tolist()
            l2[l2 == np.inf] = 0
        penalty = Penalty(l2, limits)
        if pinned:
            penalty = penalty.pin(pinned)
        reference = self.reference(options)
        if reference is not None and shape.n_scores > 1 and not penalty.is_plain:
            penalty = penalty.pin(np.s_[:, reference])
        return penalty if options.l1_groups is None else self._grouped(penalty, options)

    def _grouped(self, penalty: Penalty, options: Options) -> Penalty:
        from .._core.groups import GroupPenalty

        if options.bounds is not None:
            raise ValueError("l1_groups cannot be combined with bounds.")
        labels = np.append(0, column_groups(options.l1_groups, self.schema)[self.schema.sources])
        if penalty.is_smooth:
            raise ValueError(
                "l1_groups needs an L1 penalty: l1, or in a path l1_ratio, above zero."
            )
        sizes = np.bincount(labels, ((penalty.l1 > 0) & penalty.is_movable()).sum(axis=1))
        limits = penalty.l1 * np.sqrt(sizes.clip(1))[labels, None], penalty.lower, penalty.upper
        return GroupPenalty(penalty.l2, limits, penalty.pinned, labels)

    def _spread(self, values: np.ndarray, intercept: float) -> np.ndarray:
        spread = np.empty((self.data.shape.n_features, self.data.shape.n_scores))
        spread[1:] = self.schema.per_design_column(values)[:, None] if values.ndim else values
        spread[0] = intercept
        return spread

    def scales(self) -> np.ndarray:
        if self.column_transform is None:
            return np.ones(self.data.shape.n_features)
        return np.append(1, self.column_transform.scale)

    def deviations(self) -> np.ndarray:
        """Of the numeric columns, in X's units; 1 for levels, constants and the intercept."""
        sums = self.data.reduce(_moments)
        if not np.isfinite(sums.diagonal).all():
            self.data.refuse(self.schema)
        means, squares = (moment[:, 0] / sums.first[0] for moment in (sums.first, sums.diagonal))
        variances = squares - means**2
        varies = variances > 1e-14 * squares
        varies[1 + self.schema.n_numeric :] = False
        return np.sqrt(np.where(varies, variances, 1)) / self.scales()

    def _bounds(self, options: Options) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = (
            self._spread(per_column("bounds", side, self.schema, none), none)
            for side, none in zip(options.bounds or (None, None), (-np.inf, np.inf), strict=True)
        )
        is_empty = ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)
        for j in np.flatnonzero(is_empty[:, 0])[:1]:
            column = self.schema.describe(int(self.schema.sources[j - 1]))
            raise ValueError(f"bounds leave no value for {column}: {lower[j, 0]} to {upper[j, 0]}.")
        return lower, upper

    def reference(self, options: Options) -> int | None:
        if options.reference is None:
            return None
        return find_reference(self.classes, options.reference)

    def start(self, start: Any, penalty: Penalty) -> np.ndarray | None:
        """From a model, or (coef, intercept)."""
        if start is None:
            return None
        theta = self.schema.to_theta(*match_start(start, self.schema, self.classes))
        if not np.isfinite(theta).all():
            raise ValueError("start must be finite.")
        if self.column_transform is not None:
            theta[0] += np.einsum("j,jk->k", self.column_transform.centre, theta[1:])
            theta /= self.scales()[:, None]
        return penalty.project(theta)

    def untransform(self, theta: np.ndarray) -> np.ndarray:
        """Along the first axis: the coefficients of X as it is, from those that the solvers see."""
        if self.column_transform is None:
            return theta
        theta = np.einsum("j,j...->j...", self.scales(), theta)
        theta[0] -= np.einsum("j,j...->...", self.column_transform.centre, theta[1:])
        return theta

    def covariance(
        self, estimated: np.ndarray, free: np.ndarray, penalty: Penalty, fit: Inference
    ) -> np.ndarray:
        """For a model's terms, class by class, from that of the (classes, features) in `free`.

        The rows and columns of the terms that have no finite estimate are NaN.
        """
        whole: np.ndarray = np.zeros((free.size, free.size))
        whole[np.ix_(free.ravel(), free.ravel())] = estimated
        whole = whole.reshape(free.shape * 2)
        with np.errstate(over="ignore", invalid="ignore"):
            for axis in (1, 3):
                whole = self.untransform(whole.swapaxes(0, axis)).swapaxes(0, axis)
            whole = self.covariance_of_terms(whole, penalty, fit)
            return (whole + whole.T) / 2

    def covariance_of_terms(
        self, whole: np.ndarray, penalty: Penalty, fit: Inference
    ) -> np.ndarray:
        """From (..., classes, features, classes, features), for X in its own units."""
        terms = np.append(0, self.schema.to_features(np.arange(1, penalty.n_features)))
        fixed = ~penalty.is_movable().T[:, terms] | (
            False if fit.limits is None else fit.limits != 0
        )
        with np.errstate(over="ignore", invalid="ignore"):
            for axis in (-3, -1):
                whole = whole.take(terms, axis) if self.schema.levels else whole
                if penalty.n_scores > 1:
                    reference = -1 if fit.reference is None else fit.reference
                    whole, fixed[reference] = whole - whole.take([reference], axis - 1), True
        whole = whole.reshape(*whole.shape[:-4], fixed.size, fixed.size)
        whole[..., fixed.ravel(), :] = whole[..., fixed.ravel()] = np.nan
        return whole

    def limits(self, separation: Separation, reference: int | None) -> np.ndarray:
        """(rows of coef, terms): the sign of each term that has no finite estimate, else 0."""
        vectors = np.stack([separation.direction, separation.undetermined], axis=1)
        sizes = abs(vectors).max(axis=2, keepdims=True)
        if vectors.shape[2] > 1:
            vectors = vectors - vectors[..., [-1 if reference is None else reference]]
        if self.column_transform is not None:
            centre, scale = self.column_transform
            vectors[0] -= np.einsum("j,j...->...", centre * scale, vectors[1:])
            sizes[0] += np.einsum("j,j...->...", abs(centre) * scale, sizes[1:])
        along, anywhere = np.moveaxis(np.sign(vectors) * (abs(vectors) > CANCELLED * sizes), 1, 0)
        limits = np.where(along * anywhere, along, anywhere).astype(np.int8).T
        return np.column_stack([limits[:, 0], self.schema.to_features(limits[:, 1:])])

    def coefficients(
        self, theta: np.ndarray, penalty: Penalty, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        """(coef, intercept), in the form of softmax that the options imply.

        `theta` may have an axis of models between its features and its classes.
        """
        theta = self.untransform(theta)
        intercept = theta[0].copy()
        if theta.shape[-1] > 1:
            reference = self.reference(options)
            if penalty.is_plain:
                theta = theta - theta[..., [-1 if reference is None else reference]]
                intercept = theta[0].copy()
            elif reference is None:
                intercept -= intercept.mean(axis=-1, keepdims=True)
        coef = theta[1:].transpose(*range(1, theta.ndim), 0)
        return np.ascontiguousarray(self.schema.to_features(coef)), intercept


def _moments(batch: Batch) -> Evaluation:
    flat = batch.flat(design=batch.design.canonical())
    request = Request(gradient=False, sketch=Sketch(Structure.DIAGONAL))
    return flat.evaluate(np.zeros((batch.shape.n_features, 1)), None, request, False)


def read_problem(
    X: Any,
    y: Any,
    weights: Any,
    offset: Any,
    options: Options,
    clusters: Any = None,
    sampling_weights: Any = None,
) -> Problem:
    per_row = {
        "y": y, "weights": weights, "sampling_weights": sampling_weights, "offset": offset,
        "clusters": clusters,
    }  # fmt: skip
    return pose(read_data(X, per_row, options), options)


def read_data(
    X: Any, per_row: PerRow, options: Options, absorb: Sequence[str] | None = None
) -> Inputs:
    """With a formula for X, y is its table, and it settles `options.intercept` and `baseline`.

    `absorb` is None where that is not offered.
    """
    is_lenient, names = options.dialect.is_lenient, () if absorb is None else list(absorb)
    if not all(isinstance(name, str) for name in names):
        raise TypeError("absorb takes the names of columns, as strings.")
    if isinstance(X, str) and not is_lenient:
        from .._data.formula.reading import parse_for, read_formula

        table, per_row = per_row["y"], per_row | {"y": None}
        parsed = parse_for(X, table, per_row, names)
        if names := parsed.absorbed:
            require_absorbing(names, absorb is not None)
        inputs, learnt = read_formula(
            parsed, table, per_row, options.missing, options.intercept, options.baseline
        )
        options.intercept, options.baseline = learnt.has_intercept, learnt.baseline
    else:
        inputs = read_inputs(X, per_row, options.missing, is_lenient, names)
    if not names:
        return inputs
    schema = inputs.schema
    absorbed = tuple(column for column in schema.levels if schema.name(column) in names)
    return inputs._replace(schema=replace(schema, absorbed=absorbed))


def require_absorbing(names: Sequence[str], is_offered: bool) -> None:
    if names and not is_offered:
        raise ValueError(
            f"Only fastlogit.fit absorbs the names after |. Here, add terms such as C({names[0]})."
        )


def pose(inputs: Inputs, options: Options) -> Problem:
    """Also sets `options.covariance`, where the inputs imply it."""
    design, schema, per_row = inputs[:3]
    n, is_lenient = design.n_rows, options.dialect.is_lenient
    require_some_rows(inputs)
    if schema.levels:
        review_columns(schema, n, is_lenient)
    name, weights = given_weights(per_row)
    is_ordinal = options.dialect.is_ordinal
    target = read_target(per_row["y"], weights, n, 1, name, is_ordinal)
    review_target(target, n, is_lenient)
    if not is_lenient:  # scikit-learn requires sorted classes.
        target = target.arranged(options.reference)
    classes, labels, shares, weights, totals, *_ = target
    n_scores = 1 if len(classes) <= 2 or is_ordinal else len(classes)
    offset = read_offset(per_row["offset"], n, n_scores)
    transform, is_moderate = design.choose_transform(options.intercept, weights)
    design = design.transformed(transform)
    data = Batch(
        design, totals, labels, shares, weights, offset, is_moderate, options.threads, n_scores
    )
    if per_row["clusters"] is not None:
        data.clusters = encode_clusters(per_row["clusters"], n)
    weighting = weighting_of(name, weights)
    options.settle_covariance(weighting, data.clusters is not None)
    problem = Problem(data, schema, classes, transform, weighting, inputs.n_dropped)
    problem = problem.weigh_classes(options.class_weight)
    problem.require_two_classes(is_lenient)
    return problem
