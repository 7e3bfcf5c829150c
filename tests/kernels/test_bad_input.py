"""A kernel refuses bad input, and names the argument and the place."""

import numpy as np
import pytest
from helpers import kernel_arguments

import fastlogit

pytestmark = [
    pytest.mark.parametrize("kernel", ["nll", "nll_and_gradient", "hessian"]),
    pytest.mark.parametrize("classes", [2, 3]),
]


def assert_refused(kernel, arguments, name, *places):
    with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b") as error:
        getattr(fastlogit, kernel)(**arguments)
    for place in places:
        error.match(rf"{place}\b")


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f4", "F")])
def test_x_that_is_not_finite(kernel, classes, dtype, order):
    for row, value in [(7, np.nan), (300, np.inf), (600, -np.inf)]:
        arguments = kernel_arguments(601, 5, classes, dtype=dtype, order=order)
        arguments["X"][row, 2] = value
        assert_refused(kernel, arguments, "X", f"row {row}", "column 2")


def test_bad_value_in_a_row(kernel, classes):
    bad = {"y": [-1, classes, 2**32], "weights": [-1, np.nan, np.inf], "offset": [np.nan, np.inf]}
    for name, values in bad.items():
        for value in values:
            arguments = kernel_arguments(classes=classes)
            arguments[name][7] = value
            assert_refused(kernel, arguments, name, "row 7")


@pytest.mark.parametrize("name", ["coef", "intercept"])
def test_parameter_that_is_not_finite(kernel, classes, name):
    arguments = kernel_arguments(classes=classes)
    arguments[name].flat[0] = np.nan
    assert_refused(kernel, arguments, name)


def test_wrong_shape_or_type(kernel, classes):
    arguments = kernel_arguments(classes=classes)
    X, y, coef, _, weights, offset = arguments.values()
    bad = {
        "X": [X[:, 0], X[None], X.astype(complex), np.full(X.shape, "a")],
        "y": [y[:-1], np.column_stack([y, y]), np.full(len(y), "a")],
        "coef": [coef[:, :-1], coef[None], coef[:0]],
        "intercept": [np.zeros(classes + 2)],
        "weights": [weights[:-1], np.column_stack([weights, weights])],
        "offset": [offset[:-1], np.zeros((len(y), classes + 1))],
    }
    for name, values in bad.items():
        for value in values:
            assert_refused(kernel, arguments | {name: value}, name)


def test_unknown_option(kernel, classes):
    assert_refused(kernel, kernel_arguments(classes=classes) | {"wieghts": 1}, "wieghts")


def test_bad_input_without_weights_or_offset(kernel, classes):
    bad = {"X": np.nan, "y": classes, "coef": np.inf, "intercept": np.nan}
    for name, value in bad.items():
        arguments = kernel_arguments(20, 3, classes, extras=False)
        arguments[name].flat[0] = value
        assert_refused(kernel, arguments, name)
        assert_refused(
            kernel, arguments | {name: np.repeat(arguments[name], 2, axis=-1)[..., None]}, name
        )
