"""Proves that no finite optimum exists, by a direction along which no row's loss rises.

A pair that such a direction separates has q = 0 at every dual point, so its weight times its
probability is at most the duality gap. All the other pairs stay level, which leaves a null space
to search. There the coefficients themselves are usually the answer, and otherwise a linear
program decides (Albert and Anderson, 1984; Konis, 2007).
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._core.penalty import Penalty
from .._objective.evaluation import Data
from .null_space import NullSpace, null_space
from .pairs import ROUNDING, as_ties, count_margins, pair_rows, saturating_length, without_separated

MAX_GUESSES = 3
MAX_PIVOTS = 200_000


class UndecidedError(ArithmeticError):
    """Rounding, or the size of the linear program, left neither proof."""


def find_separation(
    data: Data, penalty: Penalty, theta: np.ndarray, level: float, max_pairs: float
) -> np.ndarray | None:
    """A separating direction. If `level` ≥ the gap and `max_pairs` > 0, None is a proof too.

    A linear program's time grows as the square of its pairs, so with more it is left undecided.
    """
    free, relative = _gauge_fixed(penalty, theta)
    ties, signs = data.map(as_ties, theta, level), _open_sides(penalty)
    whole = space = null_space(ties, free)
    if not whole.support.any():
        return None
    if signs.any():
        relative = relative - np.where(
            signs > 0, penalty.lower, np.where(signs < 0, penalty.upper, 0)
        )
    for _ in range(MAX_GUESSES):
        guess = space.project(relative)
        if not (signs * guess < 0).any():
            if _separates(data, guess):
                return guess
            break
        space = null_space(ties, space.support & (signs * guess >= 0))
    return _by_programming(data, theta, level, whole, signs, max_pairs) if max_pairs else None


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


def _by_programming(
    data: Data,
    theta: np.ndarray,
    level: float,
    space: NullSpace,
    signs: np.ndarray,
    max_pairs: float,
) -> np.ndarray | None:
    from scipy import sparse

    basis = space.basis
    if basis is None:
        basis, level = sparse.eye_array(theta.size, format="csr")[space.support.ravel()], np.inf
    pairs = sparse.vstack(data.reduce(pair_rows, theta, level), format="csr")
    pairs = _cleaned(pairs, basis.T)
    if np.count_nonzero(np.diff(pairs.indptr)) > max_pairs:
        raise UndecidedError
    weights, is_gained = _most_positive(pairs, _sides(signs, basis))
    if not is_gained.any():
        return None
    direction = _cleaned(sparse.csr_array(weights[None]), basis).toarray().reshape(theta.shape)
    # The program is solved to a tolerance, but the pairs that it leaves level must be exactly so.
    left = data.map(without_separated, direction).map(as_ties)
    direction = null_space(left, signs * direction > -abs(direction)).project(direction)
    direction[signs * direction < 0] = 0
    if not _separates(data, direction):
        raise UndecidedError
    return direction


def _cleaned(left: Any, right: Any) -> Any:
    """Their product, without the entries that are rounding."""
    product = (left @ right).tocsr()
    return product.multiply(abs(product) > ROUNDING / 100 * (abs(left) @ abs(right))).tocsr()


def _sides(signs: np.ndarray, basis: Any) -> Any:
    """The rows that a combination of the basis must not make negative, to stay within bounds."""
    return basis.T.tocsr()[signs.ravel() != 0].multiply(signs[signs != 0, None]).tocsr()


def _most_positive(wanted: Any, others: Any) -> tuple[np.ndarray, np.ndarray]:
    """An x that makes no row negative and the most `wanted` rows positive, and which those are.

    It maximises Σ t, where wanted @ x ≥ t and 0 ≤ t ≤ 1.
    """
    from scipy import optimize, sparse

    is_gained = np.zeros(wanted.shape[0], bool)
    rows = sparse.vstack([wanted, others], format="csr")
    rows.eliminate_zeros()
    used = np.flatnonzero(np.diff(rows.indptr))
    count, size = int((used < len(is_gained)).sum()), rows.shape[1]
    if not count:
        return np.zeros(size), is_gained
    rows = rows[used]
    sizes = abs(rows)
    sizes.data = np.log(sizes.data)
    units = np.exp(-sizes.sum(axis=0) / np.maximum(np.bincount(rows.indices, minlength=size), 1))
    rows = rows @ sparse.diags_array(units)
    rows = sparse.diags_array(1 / abs(rows).max(axis=1).toarray().ravel()) @ rows
    result = optimize.linprog(
        np.append(np.zeros(size), -np.ones(count)),
        sparse.hstack([-rows, sparse.eye_array(len(used), count)]),
        np.zeros(len(used)),
        bounds=[(None, None)] * size + [(0, 1)] * count,
        options={"maxiter": MAX_PIVOTS},
    )
    if not result.success:
        raise UndecidedError
    is_gained[used[:count]] = result.x[size:] > 0.5
    return result.x[:size] * units, is_gained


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
            is_stuck[signs != 0] = ~_most_positive(sides, sides[:0])[1]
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
