"""Looks for a feasible point with a lower objective, by an active-set Newton method.

Gradients are in extended precision, and steps come from a QR factorisation of the Hessian's square
root, so columns that cancel keep their digits. The result is a witness, and not a proof.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from .diagnosis import centred, usual_sizes
from .losses import LONG
from .problem import Point

DAMPINGS = (1e-22, 1e-12, 1e-6, 1e-2)  # Shares of the Hessian's diagonal, tried in turn.
QR_FLOPS = 3e8  # Coefficients that do not fit in this are left to conjugate gradients.
SEED = 1e-24  # The share of the objective that a group's penalty starts from.


def improve(problem, theta, steps=25, enough=np.inf):
    """The best `Point` found from `theta`. It stops early once it has gained `enough`."""
    first = point = Point(problem, theta.clip(problem.lower, problem.upper))
    for _ in range(steps):
        better = _step(point)
        if better is None:
            break
        point = better
        if first.value - point.ceiling > enough:
            break
    return point


def ridge_path(problem, ridges, steps):
    """From zero, a point near the optimum under each L2 penalty, on columns of a usual size.

    Without one, a Newton step may overshoot to where a rare column has no curvature left.
    """
    theta, sizes = np.zeros(problem.lower.shape, LONG), np.zeros(problem.l2.shape)
    sizes[1:, 0] = usual_sizes(centred(problem, np.arange(len(sizes)))[0])[1:]
    for ridge in ridges:
        theta = improve(replace(problem, l2=ridge * sizes**2), theta, steps).theta
        yield theta


def _step(point):
    if point.problem.l1_groups is None:
        slope, lower, upper = _orthant(point)
    else:
        point = _with_wanting_groups(point)
        slope, lower, upper = _active_groups(point)
    _hold(point, lower, upper)
    noise = max(point.ceiling - point.value, 1e-16 * point.value)
    found = []
    for damping in DAMPINGS:
        direction = _feasible_direction(point, slope, lower, upper, damping)
        promised = abs((slope * direction).sum())
        if promised <= noise:
            break
        if better := _search(point, direction, lower, upper, noise):
            found.append(better)
            if point.value - better.value > promised / 10:
                break
    return min(found, key=lambda each: each.value, default=None)


def _orthant(point):
    """(slope, lower, upper) of the box around the point in which the objective is smooth."""
    problem, theta = point.problem, point.theta
    signs = np.where(theta == 0, -np.sign(point.gradient), np.sign(theta))
    has_kink = problem.l1 > 0
    lower = np.where(has_kink & (signs >= 0), problem.lower.clip(min=0), problem.lower)
    upper = np.where(has_kink & (signs <= 0), problem.upper.clip(max=0), problem.upper)
    lower, upper = np.minimum(lower, theta), np.maximum(upper, theta)
    return point.gradient + problem.l1 * signs, lower, upper


def _with_wanting_groups(point):
    """Moves each group that should leave zero a little way downhill, to where it is smooth."""
    problem = point.problem
    is_member = (problem.l1 > 0) & (problem.lower < problem.upper)
    weights = np.where(is_member, problem.l1, np.inf)
    pulls = -point.gradient / weights
    is_zero = problem.group_norms(problem.l1 * point.theta) == 0
    is_wanting = is_zero & (problem.group_norms(pulls) > 1)
    if not is_wanting.any():
        return point
    return Point(problem, point.theta + is_wanting * SEED * point.value * pulls / weights)


def _active_groups(point):
    """As `_orthant`, for the group lasso. The groups that are zero stay there."""
    problem = point.problem
    norms = problem.group_norms(problem.l1 * point.theta)
    is_zero = (norms == 0) & (problem.l1 > 0)
    slope = point.gradient + problem.l1**2 * point.theta / np.where(norms > 0, norms, 1)
    return slope, *(np.where(is_zero, LONG(0), side) for side in (problem.lower, problem.upper))


def _hold(point, lower, upper):
    """Closes the box on the coefficients that the others make redundant."""
    problem = point.problem
    is_held = np.zeros(lower.shape, bool)
    is_held[list(problem.held)] = True
    if problem.reference is None:  # A shift of all the classes changes nothing.
        is_held[problem.unrestricted, -1] = True
    lower[is_held] = upper[is_held] = point.theta[is_held]


def _feasible_direction(point, slope, lower, upper, damping):
    """Newton's, without the coefficients that it would push out of the box at once."""
    at_lower, at_upper = point.theta <= lower, point.theta >= upper
    free = ~(at_lower & (slope >= 0)) & ~(at_upper & (slope <= 0))
    for _ in range(6):
        direction = _newton(point, slope, free, damping)
        blocked = (at_lower & (direction < 0)) | (at_upper & (direction > 0))
        if not blocked.any():
            break
        free &= ~blocked
    return np.where(blocked, 0, direction)


def _search(point, direction, lower, upper, noise):
    """Backtracks along the projected path, and also tries the first wall that it meets."""
    moving = direction != 0
    room = (np.where(direction > 0, upper, lower) - point.theta)[moving] / direction[moving]
    wall = room.min(initial=np.inf) * (1 + 1e-17)
    lengths = [1, 0.5, 0.1, 0.01, 1e-3, 1e-4, 1e-6]
    if wall < 1:
        lengths = [1, *(length for length in (0.3, 0.03) if length > wall), wall, wall / 10]
    for length in lengths:
        theta = (point.theta + length * direction).clip(lower, upper)
        trial = Point(point.problem, _without_reversed_groups(point, theta))
        if trial.value < point.value and trial.ceiling < point.ceiling - noise / 2:
            return trial
        if length == wall and trial.ceiling <= point.ceiling + noise:
            return trial  # No gain yet, but one more coefficient is out of the way.
    return None


def _without_reversed_groups(point, theta):
    """A group that a step takes past zero stops there."""
    problem = point.problem
    if problem.l1_groups is None:
        return theta
    agreement = (problem.l1**2 * point.theta * theta).sum(axis=1).astype(float)
    is_reversed = np.bincount(problem.l1_groups, agreement)[problem.l1_groups, None] < 0
    return np.where(is_reversed & (problem.l1 > 0), 0, theta)


def _newton(point, slope, free, damping):
    problem, direction = point.problem, np.zeros(free.shape)
    diagonals = [np.bincount(own.indices, own.data**2, own.shape[1]) for own in point.root]
    curvature = (problem.A**2).T @ np.transpose(diagonals)
    features, classes = np.nonzero(free & (curvature + problem.l2 > 1e-200))
    if not len(features):
        return direction
    curvature = curvature[features, classes]
    ridge = problem.l2[features, 0] + damping * curvature
    bends = _group_root(point, features, classes)
    n_rows = point.root[0].shape[0]
    size = int(min(np.sqrt(QR_FLOPS / 2 / n_rows), np.cbrt(QR_FLOPS / 2)))
    # The block takes the intercepts, and then the largest columns.
    block = np.lexsort([-curvature, features > 0])[:size]
    root = times_columns(point.root, problem.A, features[block], classes[block])
    stacked = np.r_[root, bends[:, block], np.diag(np.sqrt(ridge[block]))]
    factor = np.linalg.qr(stacked, mode="r")
    diagonal = curvature + ridge + (bends**2).sum(axis=0)

    def precondition(vector):
        result = vector / diagonal
        result[block] = linalg.cho_solve((factor, False), vector[block], check_finite=False)
        return result

    target = -slope[features, classes].astype(float)
    if len(block) == len(features):
        direction[features, classes] = precondition(target)
        return direction

    used, places = np.unique(features, return_inverse=True)
    A, whole = problem.A[:, used], sparse.hstack(point.root, "csr")
    transposed, whole_transposed = A.T, whole.T

    def multiply(vector):
        change = np.zeros((len(used), free.shape[1]))
        change[places, classes] = vector
        slopes = whole_transposed @ (whole @ (A @ change).ravel("F"))
        product = transposed @ slopes.reshape(free.shape[1], -1).T
        return product[places, classes] + ridge * vector + (bends @ vector) @ bends

    direction[features, classes] = _conjugate(multiply, precondition, target)
    return direction


def times_columns(blocks, A, features, classes):
    """A matrix that acts on the scores, carried over to these coefficients."""
    columns = A[:, features].toarray() if sparse.issparse(A) else A[:, features]
    result = np.empty((blocks[0].shape[0], len(features)))
    for k in np.unique(classes):
        result[:, classes == k] = blocks[k] @ columns[:, classes == k]
    return result


def _group_root(point, features, classes):
    """The root of the group lasso's Hessian. A norm bends across its group's direction only."""
    problem = point.problem
    if problem.l1_groups is None:
        return np.zeros((0, len(features)))
    weights, scaled = problem.l1[features, 0], (problem.l1 * point.theta).astype(float)
    norms = np.where(weights > 0, problem.group_norms(scaled)[features, 0], 1)
    units, groups = scaled[features, classes] / norms, problem.l1_groups[features]
    across = np.eye(len(features)) - np.outer(units, units) * (groups[:, None] == groups)
    return across * weights / np.sqrt(norms)


def _conjugate(multiply, precondition, residual, steps=150):
    """Preconditioned conjugate gradients."""
    solution, direction, previous, gain = np.zeros(len(residual)), 0, 1, 0
    for _ in range(steps):
        preconditioned = precondition(residual)
        size = residual @ preconditioned
        direction = preconditioned + size / previous * direction
        product = multiply(direction)
        curvature = direction @ product
        if not (size > 1e-8 * gain and curvature > 0):
            break
        solution += size / curvature * direction
        residual = residual - size / curvature * product
        previous, gain = size, gain + size**2 / curvature
    return solution
