"""Identities that the kernels must obey, whatever the reference says."""

import numpy as np
import pytest
from helpers import assert_all_close, assert_close, evaluate, kernel_arguments

import fastlogit

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.mark.parametrize("classes", [2, 4])
def test_derivatives_equal_finite_differences(classes):
    arguments = kernel_arguments(classes=classes)
    theta = np.column_stack([arguments.pop("intercept"), arguments.pop("coef")])

    def at(kernel, point):
        return kernel(coef=point[:, 1:], intercept=point[:, 0], **arguments)

    def gradient(point):
        _, by_coef, by_intercept = at(fastlogit.nll_and_gradient, point)
        return np.column_stack([by_intercept, by_coef]).ravel()

    def differences(function, size=1e-5):
        steps = size * np.eye(theta.size).reshape(-1, *theta.shape)
        return np.array([function(theta + h) - function(theta - h) for h in steps]) / (2 * size)

    assert_close(gradient(theta), differences(lambda point: at(fastlogit.nll, point)), 1e-7)
    assert_close(at(fastlogit.hessian, theta), differences(gradient), 1e-7)


@pytest.mark.parametrize("classes", [2, 4])
def test_weights_equal_repeated_rows(classes):
    arguments = kernel_arguments(classes=classes) | {"weights": np.arange(70) % 4}
    repeated = {
        name: np.repeat(arguments[name], arguments["weights"], axis=0)
        for name in ("X", "y", "offset")
    }
    expected = evaluate(fastlogit, **arguments | repeated | {"weights": None})
    assert_all_close(evaluate(fastlogit, **arguments), expected)


def test_two_class_softmax_equals_binary():
    X, y, coef, intercept = kernel_arguments(extras=False).values()
    binary = evaluate(fastlogit, X=X, y=y, coef=coef, intercept=intercept)
    halves = {"coef": np.vstack([-coef, coef]) / 2, "intercept": np.r_[-intercept, intercept] / 2}
    loss, fused, by_coef, by_intercept, hessian = evaluate(fastlogit, X=X, y=y, **halves)
    assert_all_close((loss, fused, by_coef[1:], by_intercept[1:], hessian[6:, 6:]), binary)


def test_reference_class_form_equals_softmax_form():
    arguments = kernel_arguments(classes=4)
    last_is_zero = {name: arguments[name] - arguments[name][-1] for name in ("coef", "intercept")}
    expected = evaluate(fastlogit, **arguments)
    assert_all_close(evaluate(fastlogit, **arguments | last_is_zero), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("coef", "loss", "by_coef"),
    [([[1e4]], 2e4, [[2.0]]), ([[-1e4], [1e4], [0.0]], 4e4, [[-2.0], [2.0], [0.0]])],
)
def test_huge_scores_give_the_limits(dtype, coef, loss, by_coef):
    """Two rows are certainly right and cost nothing; two are certainly wrong."""
    X, intercept = np.array([[1], [1], [-1], [-1]], dtype), np.zeros(len(coef))
    results = evaluate(fastlogit, X=X, y=[0, 1, 0, 1], coef=coef, intercept=intercept)
    no_curvature = np.zeros((2 * len(coef), 2 * len(coef)))
    assert_all_close(results, (loss, loss, by_coef, intercept, no_curvature), 1e-6)


@pytest.mark.parametrize(("coef", "y", "rivals"), [([50.0], 1, 1), ([[50.0], [0], [0]], 0, 2)])
def test_a_tiny_loss_keeps_its_digits(coef, y, rivals):
    np.testing.assert_allclose(fastlogit.nll([[1.0]], [y], coef), rivals * np.exp(-50), 1e-12)
