"""Wide sparse rows under L2, which have a solver of their own, and give the certificate their q."""

import numpy as np
import pytest
from helpers import draw_labels
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax

import fastlogit
from fastlogit._core.penalty import Penalty
from fastlogit._data.design import Design, Sparse
from fastlogit._objective.batch import Batch
from fastlogit._objective.dual_bound import prove_by_chances
from fastlogit._objective.objective import Objective


def documents(seed, classes, n=1200, p=20_000, words=100):
    """Their entries are in no order, and some are repeated."""
    rng = np.random.default_rng(seed)
    columns = (rng.random(n * words) ** 2 * p).astype(np.int32)
    X = sparse.csr_array((rng.random(n * words) / 5, columns, np.arange(n + 1) * words), (n, p))
    scores = X @ rng.normal(0, 2, (p, classes)) + np.linspace(0, 2, classes)
    return X, np.eye(classes)[draw_labels(rng, scores)], rng


def objective(theta, X, counts, l2):
    scores = X @ theta[1:] + theta[0]
    logs = log_softmax(np.hstack([0 * scores, scores])[:, -counts.shape[1] :], axis=1)
    residuals = (np.exp(logs) * counts.sum(axis=1, keepdims=True) - counts)[:, -theta.shape[1] :]
    gradient = np.vstack([residuals.sum(axis=0), X.T @ residuals + l2 * theta[1:]])
    return l2 * (theta[1:] ** 2).sum() / 2 - (counts * logs).sum(), gradient


def least(X, counts, l2, intercept=True, start=None):
    """By SciPy. It is never below the optimum."""
    shape = 1 + X.shape[1], 1 if counts.shape[1] == 2 else counts.shape[1]

    def flat(theta):
        value, gradient = objective(theta.reshape(shape), X, counts, l2)
        gradient[0] *= intercept
        return value, gradient.ravel()

    start, options = np.zeros(shape) if start is None else start, {"ftol": 1e-13, "maxiter": 150}
    return minimize(flat, start.ravel(), jac=True, method="L-BFGS-B", options=options).fun


def assert_proved(model, X, counts, l2, intercept=True, tol=1e-6):
    theta = np.vstack([model.intercept, model.coef.T])
    assert model.converged and model.gap <= tol * model.objective
    assert_allclose(model.objective, objective(theta, X, counts, l2)[0], 1e-12)
    assert model.objective - least(X, counts, l2, intercept, theta) <= model.gap


@pytest.mark.parametrize(
    ("classes", "l2", "response", "intercept"),
    [
        (2, 0.1, "labels", True),
        (2, 5.0, "weights", False),
        (2, 0.01, "counts", True),
        (3, 1.0, "weights", True),
        (5, 0.1, "counts", False),
    ],
)
def test_the_gap_bounds_the_distance(classes, l2, response, intercept, instruction_set):
    X, counts, rng = documents(classes, classes)
    y, weights = counts.argmax(axis=1), None
    if response == "weights":
        weights = rng.poisson(1, len(y))
        counts *= weights[:, None]
    elif response == "counts":
        counts += rng.poisson(0.2, counts.shape)
        y = fastlogit.Counts(counts)
    model = fastlogit.fit(X, y, l2=l2, weights=weights, intercept=intercept)
    assert model.n_iter == 1  # The core was not needed.
    assert_proved(model, X, counts, l2, intercept)


def test_random_unkind_documents():
    """A loose `tol` keeps small fits from going on to 8 digits, so that this bound ends them."""
    proved = 0
    for seed in range(40):
        rng = np.random.default_rng([seed, 1])
        classes, l2 = rng.choice([2, 2, 3, 9]), 10 ** rng.uniform(-3, 3)
        X, counts, _ = documents(seed, classes, n=150, p=900, words=rng.integers(2, 20))
        counts[:classes] = np.eye(classes)
        X = sparse.diags_array(rng.lognormal(0, rng.choice([0, 1.5]), 150)) @ X  # Uneven rows,
        X = X[np.append(np.arange(classes), rng.integers(150, size=150 - classes))]  # some twice.
        weights = rng.lognormal(rng.normal(0, 2), rng.choice([0, 2]), 150)
        intercept, y = seed % 4 > 0, counts.argmax(axis=1)
        model = fastlogit.fit(X, y, l2=l2, weights=weights, intercept=intercept, tol=1e-5)
        assert_proved(
            model, X, counts=counts * weights[:, None], l2=l2, intercept=intercept, tol=1e-5
        )
        proved += model.n_iter == 1
    assert proved > 20


def test_the_core_takes_over_from_a_column_on_another_scale():
    X, counts, rng = documents(0, 2)
    X = sparse.hstack([X, rng.lognormal(5, 1, (len(counts), 1))], "csr")
    model = fastlogit.fit(X, counts[:, 1], l2=0.1)
    assert model.n_iter > 1 and model.n_passes < 60
    assert_proved(model, X, counts, 0.1)


def test_a_tight_tolerance_is_met():
    X, counts, _ = documents(1, 3)
    model = fastlogit.fit(X, counts.argmax(axis=1), l2=1, tol=1e-13)
    assert model.gap <= 1e-13 * model.objective
    assert_proved(model, X, counts, 1)


def test_threads_do_not_change_the_answer_and_a_nan_is_named():
    X, counts, _ = documents(2, 3)
    y = counts.argmax(axis=1)
    assert_array_equal(*(fastlogit.fit(X, y, l2=1, threads=n).coef for n in (1, 3)))
    X.data[70_000] = np.nan
    with pytest.raises(ValueError, match="row 700"):
        fastlogit.fit(X, y, l2=1)


@pytest.mark.parametrize("classes", [2, 4])
def test_no_probabilities_give_a_bound_above_the_optimum(classes):
    X, counts, rng = documents(3, classes, n=60, p=200, words=10)
    labels, n_scores = counts.argmax(axis=1).astype(np.int32), classes - (classes == 2)
    data = Batch(Design(60, (), Sparse.of(X)), counts.sum(axis=0), labels)
    l2 = np.vstack([np.zeros(n_scores), np.full((200, n_scores), 50.0)])
    optimum, bounds = least(X, counts, 50), []
    problem, theta = Objective(data, Penalty(l2)), np.zeros(l2.shape)
    for concentration in np.geomspace(0.01, 1000, 40):
        chances = rng.dirichlet(concentration * rng.uniform(0.5, 1, classes), 60)[:, -n_scores:]
        if proof := prove_by_chances(problem, theta, chances, tol=1e9):
            assert_allclose(proof.value, objective(theta, X, counts, 50)[0], 1e-12)
            bounds.append(proof.value - proof.gap)
        assert prove_by_chances(problem, theta, chances, tol=1e-6) is None
    assert 0.98 * optimum < max(bounds) <= optimum
