"""Looks for a feasible point with a lower objective, by an active-set Newton method.

Gradients are in extended precision, and steps come from a QR factorisation of the Hessian's square
root, so columns that cancel keep their digits. The result is a witness, and not a proof.
"""

import numpy as np
from scipy import linalg, sparse

from .problem import Point

DAMPINGS = (1e-22, 1e-12, 1e-6, 1e-2)  # Shares of the Hessian's diagonal, tried in turn.
QR_FLOPS = 3e8  # Coefficients that do not fit in this are left to conjugate gradients.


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


def _step(point):
    slope, lower, upper = _orthant(point)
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
    if problem.reference is None:  # A shift of all the classes changes nothing, so hold one.
        held = problem.unrestricted, -1
        lower[held] = upper[held] = theta[held]
    return point.gradient + problem.l1 * signs, lower, upper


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
    wall = room.min() * (1 + 1e-17)
    lengths = [1, 0.5, 0.1, 0.01]
    if wall < 1:
        lengths = [1, *(length for length in (0.3, 0.03) if length > wall), wall, wall / 10]
    for length in lengths:
        trial = Point(point.problem, (point.theta + length * direction).clip(lower, upper))
        if trial.value < point.value and trial.ceiling < point.ceiling - noise / 2:
            return trial
        if length == wall and trial.ceiling <= point.ceiling + noise:
            return trial  # No gain yet, but one more coefficient is out of the way.
    return None


def _newton(point, slope, free, damping):
    problem, direction = point.problem, np.zeros(free.shape)
    p, weights = point.probabilities.astype(float), problem.weights.astype(float)
    rest = p @ (1 - np.eye(p.shape[1]))  # 1 - p, without cancellation.
    curvature = (problem.A**2).T @ (weights * p * rest)
    features, classes = np.nonzero(free & (curvature + problem.l2 > 1e-200))
    if not len(features):
        return direction
    curvature = curvature[features, classes]
    ridge = problem.l2[features, 0] + damping * curvature
    rows = len(p) * (1 if p.shape[1] == 2 else p.shape[1])
    size = int(min(np.sqrt(QR_FLOPS / 2 / rows), np.cbrt(QR_FLOPS / 2)))
    # The block takes the intercepts, and then the largest columns.
    block = np.lexsort([-curvature, features > 0])[:size]
    root = _hessian_root(problem.A, weights, p, rest, features[block], classes[block])
    factor = np.linalg.qr(np.r_[root, np.diag(np.sqrt(ridge[block]))], mode="r")

    def precondition(vector):
        result = vector / (curvature + ridge)
        result[block] = linalg.cho_solve((factor, False), vector[block], check_finite=False)
        return result

    used, places = np.unique(features, return_inverse=True)
    A = problem.A[:, used]
    transposed = A.T

    def multiply(vector):
        change = np.zeros((len(used), p.shape[1]))
        change[places, classes] = vector
        scores = A @ change
        scores -= (p * scores).sum(axis=1, keepdims=True)
        return (transposed @ (weights * p * scores))[places, classes] + ridge * vector

    target = -slope[features, classes].astype(float)
    is_exact = len(block) == len(features)
    step = precondition(target) if is_exact else _conjugate(multiply, precondition, target)
    direction[features, classes] = step
    return direction


def _hessian_root(A, weights, p, rest, features, classes):
    """J such that JᵀJ is the loss's Hessian in these coefficients."""
    columns = A[:, features].toarray() if sparse.issparse(A) else A[:, features]
    if p.shape[1] == 2:
        return np.sqrt(weights * p[:, :1] * p[:, 1:]) * columns
    return np.concatenate(
        [
            np.sqrt(weights * p[:, [k]]) * np.where(classes == k, rest[:, [k]], -p[:, classes])
            * columns
            for k in range(p.shape[1])
        ]
    )  # fmt: skip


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
