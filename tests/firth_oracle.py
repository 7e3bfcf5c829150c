"""Firth's objective from its definition, minimised by SciPy from many starts."""

import numpy as np
from scipy import optimize
from scipy.special import expit


def objective(theta, A, y, weights=1.0, offset=0.0):
    """With its gradient. A has the intercept's column. QR keeps the digits that AᵀWA would lose."""
    z = A @ theta + offset
    p = expit(z)
    Q, R = np.linalg.qr(A * np.sqrt(weights * p * expit(-z))[:, None])
    pivots = abs(R.diagonal())
    if not pivots.min() > 0:
        return 1e300, np.zeros(len(theta))
    value = (weights * (np.logaddexp(0, z) - y * z)).sum() - np.log(pivots).sum()
    return value, A.T @ (weights * (p - y) + (Q * Q).sum(axis=1) * (p - 0.5))


def minima(A, y, weights=1.0, offset=0.0, held=None, starts=8):
    """(value, theta) from each start, the lowest first. `held` is the last coefficient's value."""
    rng, tail = np.random.default_rng(0), [] if held is None else [held]
    free = A[:, : A.shape[1] - len(tail)]
    largest, usual = abs(free).max(axis=0), [np.median(abs(a[a != 0])) for a in free.T]

    def descend(units):
        def scaled(point):
            value, gradient = objective(np.append(point / units, tail), A, y, weights, offset)
            return value, gradient[: len(units)] / units

        with np.errstate(all="ignore"):
            found = optimize.minimize(scaled, rng.normal(size=len(units)), jac=True, tol=1e-8)
        return found.fun, np.append(found.x / units, tail)

    found = [descend(np.where(rng.random(len(usual)) < 0.6, usual, largest)) for _ in range(starts)]
    return sorted(found, key=lambda minimum: minimum[0])


def with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def terms(model):
    return np.append(model.intercept, model.coef)
