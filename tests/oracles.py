"""Checks of a fit that share no code with the solvers."""

import numpy as np
from scipy.special import logsumexp, softmax


def scores_of(model, X, offset=None):
    scores = X @ model.coef.T + model.intercept
    scores = scores if offset is None else scores + offset.reshape(scores.shape)
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores


def objective_of(model, X, y, l2=0.0, l1=0.0, weights=1.0, offset=None):
    scores = scores_of(model, X, offset)
    losses = logsumexp(scores - scores[np.arange(len(y)), y][:, None], axis=1)
    return (weights * losses).sum() + (l2 * model.coef**2 / 2 + l1 * abs(model.coef)).sum()


def assert_optimal(model, X, y, l2=0.0, l1=0.0, bounds=(-np.inf, np.inf), tol=1e-3):
    """No coefficient can move downhill: each slope is tiny beside its standard deviation."""
    probabilities = softmax(scores_of(model, X), axis=1)
    residuals = (probabilities - np.eye(len(model.classes))[y])[:, -len(model.coef) :]
    coef, gradient = model.coef, residuals.T @ X + l2 * model.coef
    rising = np.where(coef < bounds[1], gradient + np.where(coef < 0, -l1, l1), 0)
    falling = np.where(coef > bounds[0], gradient + np.where(coef > 0, l1, -l1), 0)
    deviations = np.sqrt((X * X).sum(axis=0)) / 2 + 1e-12
    assert model.converged
    assert ((bounds[0] <= coef) & (coef <= bounds[1])).all()
    assert (np.maximum(-rising, falling) / deviations).max() < tol
    assert abs(residuals.sum(axis=0)).max() < tol * np.sqrt(len(y))


def draw(seed, n, p, classes=2, density=1.0, signal=1.5):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    X *= rng.random((n, p)) < density
    scores = X[:, :10] @ rng.standard_normal((min(p, 10), classes))
    return X, (signal * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)
