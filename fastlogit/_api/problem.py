"""A user's data in the solvers' terms, and the way back."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._core.penalty import Penalty
from .._data.design import ColumnTransform
from .._data.memory import require_memory
from .._data.schema import Schema
from .._data.targets import class_factors, find_reference
from .._objective.batch import Batch
from .._objective.block import Component
from .._objective.evaluation import Data, Evaluation, Request, Sketch, Structure
from .._results.record import Inference
from .._solvers.control import Separation
from .options import Options
from .penalties import make_penalty
from .starts import match_start

CANCELLED = 1e-9  # A difference this small beside its terms is rounding.
CONSTANT = 1e-14  # The same for a variance, beside the mean square.
MANY_PARAMETERS = 100_000
BYTES_PER_PARAMETER = 240  # Of the solver's vectors.


class Divergence(NamedTuple):
    """A separation, with the intercept in X's units. Arrays are (features, scores)."""

    direction: np.ndarray
    undetermined: np.ndarray
    direction_sizes: np.ndarray  # Of the terms that each entry is the sum of.
    undetermined_sizes: np.ndarray

    def signs_of(self, function: Callable[..., Any], size_of: Callable[..., Any]) -> np.ndarray:
        """For a linear function of the coefficients: its sign where it is infinite, else 0."""
        along, anywhere = (
            np.sign(function(vector)) * (abs(function(vector)) > CANCELLED * size_of(sizes))
            for vector, sizes in zip(self[:2], self[2:], strict=True)
        )
        return np.where(along * anywhere, along, anywhere).astype(np.int8)


@dataclass(slots=True)
class Problem:
    """Rows with their family and any block. With a penalty, it is all that the pipeline takes."""

    data: Data
    schema: Schema
    classes: np.ndarray
    column_transform: ColumnTransform | None
    weighting: str = "frequencies"  # See `weighting_of`.
    n_dropped: int = 0
    class_factors: np.ndarray | None = None  # Of `class_weight`, which are in the data's weights.
    order: np.ndarray | None = None  # The user's row behind each, if the family has moved them.
    _rows: Data | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        totals, shape = self.data.class_weights, self.data.shape
        if shape.n_params > MANY_PARAMETERS:
            require_memory(
                BYTES_PER_PARAMETER * shape.n_params,
                f"A model of {shape.columns:,} columns and {len(totals):,} classes",
                "Check that y holds classes, and that no column is an identifier.",
            )

    @property
    def rows(self) -> Data:
        """What the solver reads: in memory if they are few, and without those that tell nothing."""
        if self._rows is None:
            rows = self.data.gathered()
            self._rows = rows if rows.block is None else rows.block.informative(rows)
        return self._rows

    @property
    def parts(self) -> list[Component]:
        family, block = self.data.family, self.data.block
        return [family] if block is None else [family, self.rows.block]

    @property
    def has_intercept(self) -> bool:
        """False where a part takes its place."""
        block = self.data.block
        return self.data.family.has_intercept and (block is None or block.has_intercept)

    def idle(self) -> list[int]:
        return [feature for part in self.parts for feature in part.idle(self.data).tolist()]

    @property
    def total_weight(self) -> float:
        return math.fsum(self.data.class_weights.tolist())

    @property
    def has_one_class(self) -> bool:
        return bool(np.count_nonzero(self.data.class_weights) < 2)

    def require_outcomes(self, lenient: bool = False) -> None:
        """scikit-learn asks only that y has two classes, since bagging takes some rows' weight."""
        totals = self.data.class_weights
        if not totals.any():
            raise ValueError("The weights are all zero, so there is nothing to fit.")
        if self.has_one_class and not (lenient and len(totals) > 1):
            raise ValueError(
                f"y has only one class ({self.classes[totals.argmax()]}) with any weight, "
                "and a model needs at least two."
            )
        self.data.family.require_outcomes(self.classes, totals)
        if self.schema.absorbed and not self.rows.class_weights.any():
            raise ValueError(
                "No row is left to fit: within the absorbed levels the outcome never varies. "
                "Absorb fewer columns."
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
        return make_penalty(self, options)

    def scales(self) -> np.ndarray:
        """For each feature, its coefficient in X's units over the solvers'."""
        scales = np.ones(self.data.shape.n_features)
        if self.column_transform is not None:
            scales[self._columns] = self.column_transform.scale
        return scales

    @property
    def _columns(self) -> slice:
        return slice(1, 1 + self.data.shape.columns)

    def deviations(self) -> np.ndarray:
        """Of the numeric columns, in X's units, and 1 for constants and all other features."""
        sums = self.data.reduce(_moments)
        if not np.isfinite(sums.diagonal).all():
            self.data.refuse(self.schema)
        means, squares = (moment[:, 0] / sums.first[0] for moment in (sums.first, sums.diagonal))
        variances = squares - means**2
        varies = variances > CONSTANT * squares
        varies[1 + self.schema.n_numeric :] = False
        deviations = np.sqrt(np.where(varies, variances, 1))
        return np.append(deviations, np.ones(self.data.shape.thresholds)) / self.scales()

    def reference(self, options: Options) -> int | None:
        if options.reference is None:
            return None
        return find_reference(self.classes, options.reference)

    def start(self, start: Any, penalty: Penalty) -> np.ndarray | None:
        """From a model, or (coef, intercept). Only slopes count where there is no intercept."""
        if start is None:
            return None
        data = self.data
        given = self.schema.to_theta(
            *match_start(start, self.schema, self.classes, penalty.n_scores)
        )
        if not np.isfinite(given).all():
            raise ValueError("start must be finite.")
        if self.has_intercept:
            theta = given
            if self.column_transform is not None:
                theta[0] += np.einsum("j,jk->k", self.column_transform.centre, theta[1:])
        elif self.schema.absorbed:  # The levels' own odds do better than slopes without them.
            return None
        else:
            theta = data.family.null_fit(data)[0]
            theta[self._columns] = given[1:]
        return penalty.project(theta / self.scales()[:, None])

    def untransform(self, theta: np.ndarray, features: Any = slice(None)) -> np.ndarray:
        """Along the first axis: the coefficients of X as it is, from those that the solvers see.

        It may have only some `features`, from the intercept on, among them all that are centred.
        """
        if self.column_transform is None:
            return theta
        theta = np.einsum("j,j...->j...", self.scales()[features], theta)
        theta[0] -= np.einsum("j,j...->...", self._centres()[features], theta)
        return theta

    def _centres(self) -> np.ndarray:
        centres = np.zeros(self.data.shape.n_features)
        if self.column_transform is not None:
            centres[self._columns] = self.column_transform.centre
        return centres

    def terms(self) -> np.ndarray:
        """The features whose covariance a model has, with any baselines: all but a block's."""
        features = np.arange(1 + self.data.shape.columns)
        return (
            features[np.append(True, ~self.schema.is_absorbed)]
            if self.schema.absorbed
            else features
        )

    def covariance(self, whole: np.ndarray, penalty: Penalty, fit: Inference) -> np.ndarray:
        """For a model's terms, class by class, from the solvers' (classes, `terms`) squared."""
        with np.errstate(over="ignore", invalid="ignore"):
            for axis in (1, 3):
                whole = self.untransform(whole.swapaxes(0, axis), self.terms()).swapaxes(0, axis)
            whole = self.covariance_of_terms(whole, penalty, fit)
            return (whole + whole.T) / 2

    def covariance_of_terms(
        self, whole: np.ndarray, penalty: Penalty, fit: Inference
    ) -> np.ndarray:
        """From (..., classes, `terms`, classes, `terms`), for X in its own units.

        The rows and columns of the terms that have no finite estimate are NaN.
        """
        shown = np.append(0, 1 + self.schema.features)
        fixed = ~penalty.is_movable().T[:, shown]
        fixed[:, 0] |= not fit.has_intercept
        if fit.limits is not None:
            fixed |= fit.limits != 0
        with np.errstate(over="ignore", invalid="ignore"):
            for axis in (-3, -1):
                if self.schema.levels:
                    whole = whole.take(self.terms().searchsorted(shown), axis)
                if penalty.n_scores > 1:
                    reference = -1 if fit.reference is None else fit.reference
                    whole, fixed[reference] = whole - whole.take([reference], axis - 1), True
        whole = whole.reshape(*whole.shape[:-4], fixed.size, fixed.size)
        whole[..., fixed.ravel(), :] = whole[..., fixed.ravel()] = np.nan
        return whole

    def divergence(self, separation: Separation, reference: int | None) -> Divergence:
        vectors = np.stack([separation.direction, separation.undetermined], axis=1)
        sizes = abs(vectors).max(axis=2, keepdims=True)
        if vectors.shape[2] > 1:
            vectors = vectors - vectors[..., [-1 if reference is None else reference]]
        shifts = self._centres() * self.scales()
        vectors[0] -= np.einsum("j,j...->...", shifts, vectors)
        sizes[0] += np.einsum("j,j...->...", abs(shifts), sizes)
        return Divergence(*vectors.swapaxes(0, 1), *sizes.swapaxes(0, 1))

    def limits(self, separation: Separation, reference: int | None) -> np.ndarray:
        """(rows of coef, terms): the sign of each term that has no finite estimate, else 0."""
        limits = self.signs(separation, reference)
        limits[:, 0] *= self.has_intercept
        return limits

    def signs(self, separation: Separation, reference: int | None) -> np.ndarray:
        """The same, with the solvers' intercept even where a model does not show one."""
        shown = np.append(0, 1 + self.schema.features)

        def of_terms(vector: np.ndarray) -> np.ndarray:
            return vector[shown].T

        return self.divergence(separation, reference).signs_of(of_terms, of_terms)

    def coefficients(
        self, theta: np.ndarray, penalty: Penalty, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        """(coef, intercept), in the form of softmax that the options imply.

        `theta` may have an axis of models between its features and its classes.
        """
        theta = self.untransform(theta)
        intercept = theta[0].copy() if self.has_intercept else np.zeros(theta.shape[1:])
        if theta.shape[-1] > 1:
            reference = self.reference(options)
            if penalty.is_plain:
                theta = theta - theta[..., [-1 if reference is None else reference]]
                intercept = theta[0].copy()
            elif reference is None:
                intercept -= intercept.mean(axis=-1, keepdims=True)
        coef = theta[self._columns].transpose(*range(1, theta.ndim), 0)
        return np.ascontiguousarray(self.schema.to_features(coef)), intercept


def _moments(batch: Batch) -> Evaluation:
    flat = batch.flat(design=batch.design.canonical())
    request = Request(gradient=False, sketch=Sketch(Structure.DIAGONAL))
    return flat.evaluate(np.zeros((flat.shape.n_features, 1)), None, request, False)
