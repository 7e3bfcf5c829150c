"""The oracle of the other tests, against independent implementations."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import assert_close, fit_arguments, kernel_arguments, objective
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LogisticRegression

from fastlogit import reference

SCORES = np.array([[-700, -40, -1.5, 0], [1e-9, 2, 40, 700]])
PROBABILITIES = np.array([0, 1e-300, 0.1, 0.5, 0.5 + 1e-12, 0.9, 1])


@pytest.mark.parametrize(
    ("name", "expected", "x"),
    [
        ("sigmoid", special.expit, SCORES),
        ("log_sigmoid", special.log_expit, SCORES),
        ("softplus", lambda z: np.logaddexp(0, z), SCORES),
        ("logit", special.logit, PROBABILITIES),
        ("odds", lambda p: np.exp(special.logit(p)), PROBABILITIES),
        ("logsumexp", lambda z: special.logsumexp(z, axis=-1), SCORES),
        ("softmax", lambda z: special.softmax(z, axis=-1), SCORES),
        ("log_softmax", lambda z: special.log_softmax(z, axis=-1), SCORES),
    ],
)
def test_special_functions_equal_scipy(name, expected, x):
    assert_allclose(getattr(reference, name)(x), expected(x), rtol=1e-12)


def test_distribution_equals_scipy():
    assert_allclose(reference.logistic_cdf(SCORES, 1, 3), stats.logistic.cdf(SCORES, 1, 3), 1e-12)
    assert_allclose(reference.logistic_pdf(SCORES, 1, 3), stats.logistic.pdf(SCORES, 1, 3), 1e-12)


def binomial_glm(X, y, weights, offset, **_):
    family = sm.families.Binomial()
    return sm.GLM(y, sm.add_constant(X), family, offset=offset, freq_weights=weights)


def test_binary_kernels_equal_statsmodels():
    arguments = kernel_arguments()
    glm, theta = binomial_glm(**arguments), np.append(arguments["intercept"], arguments["coef"])
    loss, by_coef, by_intercept = reference.nll_and_gradient(**arguments)
    assert_allclose([loss, reference.nll(**arguments)], -glm.loglike(theta), rtol=1e-12)
    assert_close(np.append(by_intercept, by_coef), -glm.score(theta))
    assert_close(reference.hessian(**arguments), -glm.hessian(theta), 1e-9)


def test_multinomial_kernels_equal_statsmodels():
    arguments = kernel_arguments(classes=4, extras=False)
    arguments["coef"][0] = arguments["intercept"][0] = 0  # Their reference is the first class.
    theirs = sm.MNLogit(arguments["y"], sm.add_constant(arguments["X"]))
    theta = np.column_stack([arguments["intercept"], arguments["coef"]])[1:].T
    loss, by_coef, by_intercept = reference.nll_and_gradient(**arguments)
    assert_allclose([loss, reference.nll(**arguments)], -theirs.loglike(theta), rtol=1e-12)
    assert_close(np.column_stack([by_intercept, by_coef])[1:].ravel(), -theirs.score(theta))
    assert_close(reference.hessian(**arguments)[6:, 6:], -theirs.hessian(theta))


def test_newton_equals_statsmodels_with_weights_and_offsets():
    arguments = fit_arguments(extras=True)
    coef, intercept = reference.newton(**arguments)
    assert_close(np.append(intercept, coef), binomial_glm(**arguments).fit(tol=1e-13).params)


def test_newton_takes_the_last_class_as_reference():
    X, y = fit_arguments(classes=3).values()
    coef, intercept = reference.newton(X, y)
    theirs = sm.MNLogit((y + 1) % 3, sm.add_constant(X)).fit(disp=False).params.T
    assert_close(np.column_stack([intercept, coef]), np.vstack([theirs, np.zeros(5)]))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_solvers_equal_scikit_learn_on_unscaled_data(load, intercept):
    X, y = load(return_X_y=True)
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-11, fit_intercept=intercept)
    theirs.fit(X, y)
    best = objective(theirs.coef_, theirs.intercept_, X, y, 1.0)
    solution = reference.newton(X, y, l2=1.0, intercept=intercept)
    assert_allclose(objective(*solution, X, y, 1.0), best, rtol=1e-12)
    assert_close(solution[0], theirs.coef_, 1e-7)
    assert_close(solution[1], theirs.intercept_, 1e-7)


@pytest.mark.parametrize("l2", [0.0, 2.0])
@pytest.mark.parametrize("classes", [2, 3])
def test_gradient_descent_equals_newton(classes, l2):
    arguments = fit_arguments(classes=classes, extras=True) | {"l2": l2}
    descended, exact = reference.gradient_descent(**arguments), reference.newton(**arguments)
    assert_close(np.column_stack(descended), np.column_stack(exact), 1e-4)
