"""A user's data and options in the solvers' terms, and the way back."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._data.matrices import as_numbers, read_design
from .._data.schema import Schema
from .._data.targets import encode, read_offset, read_target
from .._objective.batch import Batch
from .._objective.costs import require_memory
from .._objective.evaluation import Data
from .._objective.penalty import Penalty
from .options import Options, per_column, strengths


@dataclass(slots=True)
class Problem:
    """The solvers see the dense columns as (x - centre) * scale, where those are not None."""

    data: Data
    schema: Schema
    classes: np.ndarray
    centre: np.ndarray | None
    scale: np.ndarray | None

    def __post_init__(self) -> None:
        totals, shape = self.data.class_weights, self.data.shape
        if np.count_nonzero(totals) < 2:
            if not totals.any():
                raise ValueError("The weights are all zero, so there is nothing to fit.")
            raise ValueError(
                f"y has only one class ({self.classes[totals.argmax()]}) with any weight, "
                "and a model needs at least two."
            )
        require_memory(
            160 * shape.unknowns,
            f"A model of {shape.columns:,} columns and {len(totals):,} classes",
            "Check that y holds classes, and that no column is an identifier.",
        )

    @property
    def total_weight(self) -> float:
        return math.fsum(self.data.class_weights.tolist())

    def reweighted(self, factors: np.ndarray) -> Problem:
        assert isinstance(self.data, Batch)
        data = self.data.reweighted(factors)
        data.clusters = self.data.clusters
        return replace(self, data=data)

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
        if self.scale is not None or factors is not None:
            scale = self.scales()
            size = scale if factors is None else scale * factors
            with np.errstate(over="ignore"):
                l2 = l2 * size * size
                limits = limits and (limits[0] * size, limits[1] / scale, limits[2] / scale)
            pinned += np.flatnonzero(l2 == np.inf).tolist()
            l2[l2 == np.inf] = 0
        penalty = Penalty(shape.width, l2, limits)
        if pinned:
            penalty = penalty.pin(pinned)
        reference = self.reference(options)
        if reference is not None and shape.width > 1 and not is_plain(penalty):
            penalty = penalty.pin(np.s_[:, reference])
        return penalty

    def _spread(self, values: np.ndarray, intercept: float) -> np.ndarray:
        spread = np.empty(self.data.shape.size)
        spread[0], spread[1:] = intercept, self.schema.per_design_column(values)
        return spread

    def scales(self) -> np.ndarray:
        scales = np.ones(self.data.shape.size)
        if self.scale is not None:
            scales[1 : 1 + len(self.scale)] = self.scale
        return scales

    def _bounds(self, options: Options) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = (
            self._spread(
                per_column("bounds", none if side is None else side, self.schema.n_columns), none
            )
            for side, none in zip(options.bounds or (None, None), (-np.inf, np.inf), strict=True)
        )
        for j in np.flatnonzero(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
            column = self.schema.describe(int(self.schema.sources[j - 1]))
            raise ValueError(f"bounds leave no value for {column}: {lower[j]} to {upper[j]}.")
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
        width, count = self.data.shape.width, self.data.shape.columns - len(self.schema.baselines)
        if np.atleast_2d(coef).shape != (width, count) or intercept.size not in (1, width):
            raise ValueError(f"start must have coef of shape {(width, count)}, not {coef.shape}.")
        theta = self.schema.to_theta(np.atleast_2d(coef), intercept.ravel())
        if not np.isfinite(theta).all():
            raise ValueError("start must be finite.")
        if self.centre is not None:
            theta[0] += np.einsum("j,jk->k", self.centre, theta[1 : 1 + len(self.centre)])
            theta /= self.scales()[:, None]
        return penalty.project(theta)

    def unframe(self, theta: np.ndarray) -> np.ndarray:
        """Along the first axis: the coefficients of X as it is, from those that the solvers see."""
        if self.centre is None:
            return theta
        theta = np.einsum("j,j...->j...", self.scales(), theta)
        theta[0] -= np.einsum("j,j...->...", self.centre, theta[1 : 1 + len(self.centre)])
        return theta

    def unframe_covariance(self, covariance: np.ndarray, free: np.ndarray) -> np.ndarray:
        """For a model's terms, class by class, from that of the (classes, features) in `free`.

        The rows and columns of the terms that were not estimated are NaN.
        """
        whole: np.ndarray = np.zeros((free.size, free.size))
        whole[np.ix_(free.ravel(), free.ravel())] = covariance
        whole = whole.reshape(free.shape * 2)
        terms = np.append(0, self.schema.to_features(np.arange(1, free.shape[1])))
        with np.errstate(over="ignore", invalid="ignore"):
            for axis in (1, 3):
                whole = self.unframe(whole.swapaxes(0, axis))[terms].swapaxes(0, axis)
            fixed = ~free[:, terms].ravel()
            whole = whole.reshape(len(fixed), len(fixed))
            whole = (whole + whole.T) / 2
        whole[fixed] = whole[:, fixed] = np.nan
        return whole

    def coefficients(
        self, theta: np.ndarray, penalty: Penalty, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        """(coef, intercept), in the form of softmax that the options imply.

        `theta` may have an axis of models between its features and its classes.
        """
        theta = self.unframe(theta)
        intercept = theta[0].copy()
        if theta.shape[-1] > 1:
            reference = self.reference(options)
            if is_plain(penalty):
                theta = theta - theta[..., [-1 if reference is None else reference]]
                intercept = theta[0].copy()
            elif reference is None:
                intercept -= intercept.mean(axis=-1, keepdims=True)
        coef = theta[1:].transpose(*range(1, theta.ndim), 0)
        return np.ascontiguousarray(self.schema.to_features(coef)), intercept


def is_plain(penalty: Penalty) -> bool:
    """Whether the fit is plain maximum likelihood."""
    return penalty.is_smooth and not penalty.l2.any()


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
    is_moderate = design.frame(options.intercept)
    data = Batch(design, totals, labels, shares, weights, offset, is_moderate, options.threads)
    if clusters is not None:
        options.cluster()
        data.clusters = encode(clusters, "clusters", n)[:2]
    return Problem(data, schema, classes, design.centre, design.scale)
