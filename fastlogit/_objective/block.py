"""Coefficients that are too many for a dense Hessian, but whose block of it is easy to solve."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._core import tuning
from .._core.evaluator import Evaluator
from .._core.krylov import conjugate_gradients
from .._core.penalty import Penalty
from .._core.preconditioner import Restrictable
from .._kernels.linalg import cholesky, cholesky_solve
from .costs import Shape

MAX_PRODUCTS = 2000  # Of conjugate gradients.
CANCELLED = 1e-13  # The share of a column's curvature that rounding may leave of nothing.
# Under L1 or bounds, a flat direction gets this share of it, and is followed to a corner.
FLAT = 1e-6
SOUND = 1e-9  # A relative pivot that rounding cannot have made.
NO_FEATURES = np.zeros(0, np.intp)


class Component:
    """A part of a model: its family, or a block of its columns."""

    has_intercept = True  # False if it takes the intercept's place in a model.

    def idle(self, data: Any) -> np.ndarray:
        """The features that by its structure add nothing to the others, and so stay at zero."""
        return NO_FEATURES

    def report(self, model: Any, findings: Any) -> None:
        """Adds its own results to a `Model`, from `_api/findings.py`."""


class Remainder:
    """What elimination leaves of the other features' Hessian: a Schur complement, factorised."""

    def __init__(
        self, penalty: Penalty, features: np.ndarray, complement: np.ndarray, curvatures: np.ndarray
    ) -> None:
        """`complement` is an upper triangle. `curvatures` was its diagonal before elimination."""
        self.features, self.matrix, self.curvatures = features, np.triu(complement), curvatures
        added = penalty.l2[features, 0]
        if not penalty.is_smooth:
            has_corners = (penalty.l1 > 0) | ~penalty.is_unbounded()
            added = added + FLAT * curvatures * has_corners[features, 0]
        self.matrix.flat[:: len(features) + 1] += added
        self.is_pinned = ~penalty.is_movable()[features, 0]
        self._factorise(self.is_pinned)

    def hold(self, is_held: np.ndarray) -> None:
        if not np.array_equal(is_held | self.is_pinned, self.is_held):
            self._factorise(is_held | self.is_pinned)

    def _factorise(self, is_held: np.ndarray) -> None:
        """A feature whose pivot is rounding gets no step. That never decides what a fit proves."""
        self.is_held, self.factor = is_held, self.matrix.copy()
        self.factor[is_held] = self.factor[:, is_held] = 0
        cholesky(self.factor, True, CANCELLED * self.curvatures)

    def smallest_pivot(self) -> float:
        """Beside the feature's whole curvature."""
        inverse_roots = self.factor.diagonal()[~self.is_held]
        if not inverse_roots.all():
            return 0.0
        return 1 / float((inverse_roots**2 * self.curvatures[~self.is_held]).max(initial=1))

    def solve(self, lines: np.ndarray) -> np.ndarray:
        lines = np.array(lines, order="C")
        cholesky_solve(self.factor, lines)
        return lines


class Elimination(Restrictable):
    """Solves with the Hessian at one point, by eliminating a block. It is never square in that."""

    is_hessian = True  # False where it only approximates a part.
    is_finite = True

    def keep(self, remainder: Remainder, own_pivot: float) -> None:
        """`own_pivot` is the block's smallest, beside its feature's curvature."""
        self.remainder, self.smallest_pivot = remainder, min(remainder.smallest_pivot(), own_pivot)

    @property
    def shows_full_rank(self) -> bool:
        return self.is_hessian and self.smallest_pivot > SOUND

    def apply(self, vector: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def restrict(self, is_held: np.ndarray) -> None:
        self.remainder.hold(is_held[self.remainder.features])

    def can_strengthen(self) -> bool:
        """Whether a dearer approximation is left, for where conjugate gradients crawl."""
        return False

    def strengthen(self) -> None:
        pass

    def solve_exactly(
        self, rows: Evaluator, theta: np.ndarray, vector: np.ndarray, forcing: float
    ) -> np.ndarray:
        """Until the squared residual has shrunk by `forcing`. It is the Hessian of `rows`."""
        if self.is_hessian:
            return self.solved(vector)
        if self.can_strengthen():
            # A forcing of 1e-4 is two digits.
            most, before = int(-math.log10(forcing) * tuning.WEAK_AFTER / 4) + 1, rows.n_passes
            found = conjugate_gradients(rows, self, theta, vector, forcing, most)
            if rows.n_passes - before < most:
                return found
            self.strengthen()
        return conjugate_gradients(rows, self, theta, vector, forcing, MAX_PRODUCTS)

    def determines(self, features: np.ndarray) -> bool:
        """Whether each of these features outside the block has a pivot."""
        remainder = self.remainder
        return bool(remainder.factor.diagonal()[np.isin(remainder.features, features)].all())

    def inverse_corner(self, features: np.ndarray) -> np.ndarray:
        """The inverse's square for some features outside the block, if it `is_hessian`."""
        is_each = self.remainder.features == features[:, None]
        return self.remainder.solve(is_each.astype(float))[:, is_each.nonzero()[1]]

    def threshold_variances(self) -> np.ndarray:
        """The inverse's diagonal for the family's thresholds."""
        return np.zeros(0)


class Block(Component):
    """It owns some of the features, which have no penalty."""

    why_unpredictable = ""  # For a fold, of whose held-out rows it `can_predict` none.

    def suits(self, shape: Shape) -> bool:
        """Whether to eliminate it, and not to treat its features as any others."""
        return True

    def eliminate(self, objective: Any, penalty: Penalty, theta: np.ndarray) -> Elimination:
        """From the rows of an `Objective`, whose passes it adds to."""
        raise NotImplementedError

    def owns(self, shape: Shape) -> np.ndarray:
        """A mask of the features."""
        raise NotImplementedError

    def informative(self, batch: Any) -> Any:
        """The batch, with no weight on the rows that the block alone predicts."""
        return batch

    def can_predict(self, rows: np.ndarray) -> np.ndarray:
        """For these rows of its informative batch, whether a fit to that determines its part."""
        return np.ones(len(rows), bool)

    def start(self, data: Any) -> np.ndarray | None:
        """A better one than the null model."""
        return None
