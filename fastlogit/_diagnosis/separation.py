"""Proves that no finite optimum exists, by a direction along which no row's loss rises.

A pair that such a direction separates has q = 0 at every dual point, so its weight times its
probability is at most the duality gap. All the other pairs stay level, which leaves a null space
to search. There the coefficients themselves are usually the answer, and otherwise a linear
program decides (Albert and Anderson, 1984).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .._core.penalty import Penalty
from .._objective.evaluation import Data
from .null_space import NullSpace, null_space
from .pairs import (
    as_ties,
    count_margins,
    count_mixed,
    count_saturated,
    level_rows,
    saturated_rows,
    saturating_length,
    unsaturated_ties,
    without_separated,
)
from .program import UndecidedError, most_positive, require_small

SIGN_CORRECTIONS = 3  # Of a guess that would leave the bounds.
MAX_GUESSES = 8  # Where a linear program would be too large.
LEADING = 1e-6  # Of a direction's largest entry.
CANCELLED = 1e-8  # An entry of a product this small beside its terms is rounding.


def find_separation(
    data: Data, penalty: Penalty, theta: np.ndarray, level: float, most_work: float = math.inf
) -> np.ndarray | None:
    """A separating direction. If `level` is at least the gap, None proves that there is none.

    It raises `UndecidedError` if that would take a linear program of over `most_work`.
    """
    if not data.reduce(count_saturated, theta, level):
        return None
    search = _Search(data, penalty, theta, level)
    if search.separates_completely():
        return search.outwards
    ties = data.map(unsaturated_ties, theta, level)
    space = null_space(ties, search.free)
    if not space.support.any():
        return None
    if (guess := search.guess(ties, space)) is not None and _separates(data, guess):
        return _leading_part(data, guess)
    if not data.reduce(count_margins, space.generic()).any():
        return None  # What the ties leave free moves no margin at all.
    try:
        return search.by_programming(ties, space, most_work)
    except UndecidedError:
        if guess is None or most_work < math.inf:
            raise
        return search.by_guessing_again(guess)


class _Search:
    def __init__(self, data: Data, penalty: Penalty, theta: np.ndarray, level: float) -> None:
        self.data, self.theta, self.level = data, theta, level
        self.free, relative = _gauge_fixed(penalty, theta)
        self.signs = _open_sides(penalty)
        if self.signs.any():
            bounds = np.where(self.signs > 0, penalty.lower, penalty.upper)
            relative = relative - np.where(self.signs != 0, bounds, 0)
        self.outwards = relative * self.free  # How far each coefficient has gone.

    def separates_completely(self) -> bool:
        """Whether the coefficients leave every margin positive, which needs no more proof."""
        if (self.signs * self.outwards < 0).any() or self.data.reduce(count_mixed):
            return False
        gaining, losing = self.data.reduce(count_margins, self.outwards)
        if losing or not gaining:
            return False
        return bool(gaining == self.data.reduce(count_saturated, self.theta, math.inf))

    def guess(self, ties: Data, space: NullSpace) -> np.ndarray | None:
        """The coefficients' own part in the space, if that can stay within the bounds."""
        for _ in range(SIGN_CORRECTIONS):
            guess = space.project(self.outwards)
            is_allowed = self.signs * guess >= 0
            if is_allowed.all():
                return guess
            space = null_space(ties, space.support & is_allowed)
        return None

    def by_guessing_again(self, first: np.ndarray) -> np.ndarray:
        """The pairs that lost by each guess are held level in the next. Failure proves nothing."""
        failed = [first]
        for _ in range(MAX_GUESSES):
            ties = self.data.map(unsaturated_ties, self.theta, self.level, tuple(failed))
            guess = self.guess(ties, null_space(ties, self.free))
            if guess is None or not guess.any():
                break
            if _separates(self.data, guess):
                return guess
            failed.append(guess)
        raise UndecidedError

    def by_programming(self, ties: Data, space: NullSpace, most_work: float) -> np.ndarray | None:
        from scipy import sparse

        require_small(1, most_work)
        data, signs, basis = self.data, self.signs, space.basis
        constraints = []
        if basis is None:  # The program itself must then keep the ties level.
            basis = sparse.eye_array(signs.size, format="csr")[space.support.ravel()]
            level = sparse.vstack(ties.reduce(level_rows), format="csr") @ basis.T
            constraints = [level, -level]
        pairs = sparse.vstack(data.reduce(saturated_rows, self.theta, self.level), format="csr")
        require_small(_entries_by_column(pairs) @ _entries_by_column(basis), most_work)
        others = sparse.vstack([_sides(signs, basis), *constraints], format="csr")
        weights, is_gained = most_positive(_cleaned(pairs, basis.T), others, most_work)
        if not is_gained.any():
            return None
        direction = _cleaned(sparse.csr_array(weights[None]), basis).toarray().reshape(signs.shape)
        # The program is solved to a tolerance, but what it leaves level must be exactly so.
        left = data.map(without_separated, direction).map(as_ties)
        direction = null_space(left, signs * direction > -abs(direction)).project(direction)
        direction[signs * direction < 0] = 0
        if not _separates(data, direction):
            raise UndecidedError
        return direction


def _gauge_fixed(penalty: Penalty, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(the coefficients that may diverge, theta), with the last class at zero where it is free."""
    free = penalty.may_diverge()
    if penalty.shiftable is None:
        return free, theta
    has_gauge = penalty.shiftable & free[:, -1]
    free[has_gauge, -1] = False
    return free, theta - theta[:, -1:] * has_gauge[:, None]


def _open_sides(penalty: Penalty) -> np.ndarray:
    """1 for a coefficient that can only rise for ever, -1 for one that can only fall, else 0."""
    if penalty.is_smooth:
        return np.zeros(penalty.shape)
    return (np.isfinite(penalty.lower) * 1.0 - np.isfinite(penalty.upper)) * penalty.may_diverge()


def _separates(data: Data, direction: np.ndarray) -> bool:
    if not (direction.any() and np.isfinite(direction).all()):
        return False
    gaining, losing = data.reduce(count_margins, direction)
    return bool(gaining and not losing)


def _leading_part(data: Data, direction: np.ndarray) -> np.ndarray:
    """Its largest entries, if they separate alone. The next stage then finds the others.

    A step along a flat direction can be huge. To saturate the other pairs in proportion to it would
    take coefficients so large that no digits were left for the rows that stay level.
    """
    leading = np.where(abs(direction) > LEADING * abs(direction).max(), direction, 0)
    is_trimmed = not np.array_equal(leading, direction)
    return leading if is_trimmed and _separates(data, leading) else direction


def _entries_by_column(matrix: Any) -> np.ndarray:
    return np.bincount(matrix.tocsr().indices, minlength=matrix.shape[1]).astype(float)


def _cleaned(left: Any, right: Any) -> Any:
    """Their product, without the entries that are rounding."""
    product = (left @ right).tocsr()
    return product.multiply(abs(product) > CANCELLED * (abs(left) @ abs(right))).tocsr()


def _sides(signs: np.ndarray, basis: Any) -> Any:
    """The rows that a combination of the basis must not make negative, to stay within bounds."""
    return basis.T.tocsr()[signs.ravel() != 0].multiply(signs[signs != 0, None]).tocsr()


class Limit(NamedTuple):
    """What is left of a problem far along a separating direction."""

    data: Data
    penalty: Penalty  # It pins what the remaining rows do not determine.
    start: np.ndarray
    undetermined: np.ndarray  # A direction that moves every such coefficient, and no remaining row.


def limit_along(data: Data, penalty: Penalty, theta: np.ndarray, direction: np.ndarray) -> Limit:
    data, freed = data.map(without_separated, direction), penalty.unbound(direction != 0)
    ties, signs = data.map(as_ties), _open_sides(freed)
    free, theta = _gauge_fixed(freed, theta)
    space = everything = null_space(ties, free)
    if (signs * space.support).any():
        space = null_space(ties, space.support & (signs == 0))
        is_stuck = signs != 0
        if everything.basis is not None:
            sides = _sides(signs, everything.basis)
            is_stuck[signs != 0] = ~most_positive(sides, sides[:0])[1]
        everything = null_space(ties, everything.support & ~is_stuck)
    pinned = freed.pin(space.dependent | (freed.may_diverge() & ~free))
    return Limit(data, pinned, pinned.project(theta - space.project(theta)), everything.generic())


def far_along(data: Data, penalty: Penalty, theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """A point within bounds at which the separated rows have no loss left."""
    length = data.reduce(saturating_length, theta, direction, combine=max)
    moving = direction != 0
    if not penalty.is_smooth:
        bounds = np.where(direction > 0, penalty.lower, penalty.upper)
        length = max(length, ((bounds - theta)[moving] / direction[moving]).max())
    return theta + length * direction
