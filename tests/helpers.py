"""Seeded problems and comparisons that the tests share."""

import os
import subprocess
import sys

import numpy as np
from numpy.testing import assert_allclose

from fastlogit import reference


def draw_labels(rng, scores):
    """Class indices from the model with these scores: (n,) or (n, 1) log-odds, or (n, K)."""
    if scores.ndim == 1 or scores.shape[1] == 1:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def kernel_arguments(rows=70, columns=5, classes=2, *, dtype=float, order="C", extras=True, seed=0):
    """Keyword arguments of a kernel call; `extras` adds weights and offsets."""
    rng = np.random.default_rng([seed, rows, columns, classes])
    n_scores = 1 if classes == 2 else classes
    X = rng.standard_normal((rows, columns)).astype(dtype, order=order)
    coef = rng.standard_normal((n_scores, columns)) / np.sqrt(max(columns, 1))
    arguments = {"X": X, "y": draw_labels(rng, X @ coef.T), "coef": coef}
    arguments["intercept"] = rng.standard_normal(n_scores)
    if extras:
        arguments["weights"] = rng.uniform(0.2, 3, rows)
        arguments["offset"] = rng.normal(0, 0.5, rows if classes == 2 else (rows, classes))
    return arguments


def fit_arguments(rows=400, columns=4, classes=2, *, extras=False, **options):
    """Keyword arguments of a fit that has a finite optimum."""
    arguments = kernel_arguments(rows, columns, classes, extras=extras, **options)
    del arguments["coef"], arguments["intercept"]
    return arguments


def objective(coef, intercept, X, y, l2=0.0, **per_row):
    loss = reference.nll(np.asarray(X, float), y, coef, intercept, **per_row)
    return loss + np.sum(l2 * coef**2) / 2


def assert_optimal(model, **arguments):
    """The accuracy promise holds, against the reference's Newton solver."""
    best = reference.newton(**arguments)
    arguments.pop("intercept", None)
    reached = objective(model.coef, model.intercept, **arguments)
    assert model.converged
    assert model.status == "converged"
    assert_allclose(reached, objective(*best, **arguments), min(1e-6, 0.01 / len(arguments["y"])))


def assert_close(actual, expected, tolerance=1e-11):
    """Same shape, and equal relative to the largest entry, since sums can cancel."""
    assert np.shape(actual) == np.shape(expected)
    atol = tolerance * np.max(np.abs(expected), initial=1.0)
    assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)


def evaluate(kernels, **arguments):
    """Every result of a module's three kernels."""
    loss, curvature = kernels.nll(**arguments), kernels.hessian(**arguments)
    return loss, *kernels.nll_and_gradient(**arguments), curvature


def assert_all_close(actual, expected, tolerance=1e-11):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, tolerance)


def run_python(code, **environment):
    """What `code` prints in a fresh interpreter. -P keeps the working directory off its path."""
    command = [sys.executable, "-P", "-c", code]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
