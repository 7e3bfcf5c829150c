"""A user's data and options in the solvers' terms, and the way back."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.penalty import Penalty
from .._data.design import ColumnTransform
from .._data.matrices import as_numbers, read_design
from .._data.schema import Schema
from .._data.targets import encode, read_offset, read_target
from .._objective.batch import Batch
from .._objective.evaluation import Data
from .._objective.memory import require_memory
from .._results.record import Inference
from .._solvers.control import Separation
from .options import Options, per_column, strengths

CANCELLED = 1e-9  # A difference this small beside its terms is rounding.


@dataclass(slots=True)
class Problem:
    data: Data
    schema: Schema
    classes: np.ndarray
    column_transform: ColumnTransform | None

    def __post_init__(self) -> None:
        totals, shape = self.data.class_weights, self.data.shape
        if np.count_nonzero(totals) < 2:
            if not totals.any():
                raise ValueError("The weights are all zero, so there is nothing to fit.")
            raise ValueError(
                f"y has only one class ({self.classes[totals.argmax()]}) with any weight, "
                "and a model needs at least two."
            )
        if shape.n_params > 100_000:
            require_memory(
                240 * shape.n_params,
                f"A model of {shape.columns:,} columns and {len(totals):,} classes",
                "Check that y holds classes, and that no column is an identifier.",
            )

    @property
    def total_weight(self) -> float:
        return math.fsum(self.data.class_weights.tolist())

    def reweighted(self, factors: np.ndarray) -> Problem:
        assert isinstance(self.data, Batch)
        return replace(self, data=self.data.reweighted(factors))

    def penalty(self, options: Options, factors: np.ndarray | None = None) -> Penalty:
        """Also settles the baselines. `factors` multiply the size of the design's coefficients."""
        schema, shape = self.schema, self.data.shape
        l2 = strengths("l2", options.l2, schema.n_columns)
        l1 = strengths("l1", options.l1, schema.n_columns)
        if schema.levels or options.baseline:
            unpenalised = np.broadcast_to((l1 == 0) & (l2 == 0), schema.n_columns)
            columns = [column for column in schema.levels if unpenalised[column]]
            # Without an intercept, the first such column takes its place, as in R.
            columns = columns if options.intercept else columns[1:]
            self.schema = schema = schema.with_baselines(columns, options.baseline or {})

        l2, limits = self._spread(l2, 0), None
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
        return penalty

    def _spread(self, values: np.ndarray, intercept: float) -> np.ndarray:
        spread = np.empty((self.data.shape.n_features, self.data.shape.n_scores))
        spread[1:] = self.schema.per_design_column(values)[:, None] if values.ndim else values
        spread[0] = intercept
        return spread

    def scales(self) -> np.ndarray:
        if self.column_transform is None:
            return np.ones(self.data.shape.n_features)
        return np.append(1, self.column_transform.scale)

    def _bounds(self, options: Options) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = (
            self._spread(
                per_column("bounds", none if side is None else side, self.schema.n_columns), none
            )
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
        for index, label in enumerate(self.classes):
            if label == options.reference:
                if len(self.classes) == 2 and index == 1:
                    raise ValueError(
                        f"reference is {options.reference!r}, but with two classes the "
                        "coefficients are always the log-odds of the second. Relabel y, or negate "
                        "them."
                    )
                return index
        raise ValueError(f"reference is {options.reference!r}, which is not among y's classes.")

    def start(self, start: Any, penalty: Penalty) -> np.ndarray | None:
        """From a model, or (coef, intercept)."""
        if start is None:
            return None
        if not hasattr(start, "coef") and not (isinstance(start, tuple) and len(start) == 2):
            raise TypeError("start must be a Model or a tuple (coef, intercept).")
        parts = start if isinstance(start, tuple) else (start.coef, start.intercept)
        coef, intercept = (as_numbers(part, "start") for part in parts)
        n_scores, count = (
            self.data.shape.n_scores,
            self.data.shape.columns - len(self.schema.baselines),
        )
        if np.atleast_2d(coef).shape != (n_scores, count) or intercept.size not in (1, n_scores):
            raise ValueError(
                f"start must have coef of shape {(n_scores, count)}, not {coef.shape}."
            )
        theta = self.schema.to_theta(np.atleast_2d(coef), intercept.ravel())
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
        terms = np.append(0, self.schema.to_features(np.arange(1, free.shape[1])))
        fixed = ~penalty.is_movable().T[:, terms] | (
            False if fit.limits is None else fit.limits != 0
        )
        with np.errstate(over="ignore", invalid="ignore"):
            for axis in (1, 3):
                whole = self.untransform(whole.swapaxes(0, axis))[terms].swapaxes(0, axis)
                if len(free) > 1:
                    reference = -1 if fit.reference is None else fit.reference
                    whole, fixed[reference] = whole - whole.take([reference], axis - 1), True
            whole = whole.reshape(fixed.size, fixed.size)
            whole = (whole + whole.T) / 2
        whole[fixed.ravel()] = whole[:, fixed.ravel()] = np.nan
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


def read_problem(
    X: Any, y: Any, weights: Any, offset: Any, options: Options, clusters: Any = None
) -> Problem:
    """`clusters` sets `options.covariance`, which it implies."""
    design, schema = read_design(X)
    n = design.n_rows
    if n == 0 or schema.n_columns == 0:
        raise ValueError(
            f"X is empty: it has {n} sample(s) and {schema.n_columns} feature(s) "
            f"(shape={(n, schema.n_columns)}) while a minimum of 1 is required."
        )
    classes, labels, shares, weights, totals = read_target(y, weights, n)
    offset = read_offset(offset, n, 1 if len(classes) <= 2 else len(classes))
    transform, is_moderate = design.choose_transform(options.intercept, weights)
    design = design.transformed(transform)
    data = Batch(design, totals, labels, shares, weights, offset, is_moderate, options.threads)
    if clusters is not None:
        options.cluster()
        data.clusters = encode(clusters, "clusters", n)[:2]
    return Problem(data, schema, classes, transform)
