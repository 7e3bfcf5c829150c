"""Calls the exported functions as C would."""

import ctypes

import numpy as np
import pytest
from helpers import assert_close, kernel_arguments

from fastlogit import cython_api, reference

OK, BAD_ARGUMENT, BAD_LABEL, NOT_FINITE, NO_MEMORY = range(5)
both_dtypes = pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-11)])


def call(name, dtype, *arguments):
    capsule = cython_api._export(f"{name}_f{8 * np.dtype(dtype).itemsize}", cython_api.API_VERSION)
    python, pointer = ctypes.pythonapi, ctypes.c_void_p
    python.PyCapsule_GetName.restype = python.PyCapsule_GetPointer.restype = pointer
    signature = pointer(python.PyCapsule_GetName(ctypes.py_object(capsule)))
    address = python.PyCapsule_GetPointer(ctypes.py_object(capsule), signature)
    words = [each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments]
    return ctypes.CFUNCTYPE(ctypes.c_int, *[pointer] * len(words))(address)(*words)


def evaluate(X, y, coef, intercept, weights=None, offset=None):
    theta, steps = np.column_stack([intercept, coef]), [each // X.itemsize for each in X.strides]
    nll, gradient = np.empty(()), np.full_like(theta, np.nan)
    arguments = y.astype(np.int32), weights, offset, theta, len(theta), nll, gradient
    return call("nll_and_gradient", X.dtype, X, *X.shape, *steps, *arguments), nll, gradient


@both_dtypes
@pytest.mark.parametrize("name", ["sigmoid", "log_sigmoid", "softplus", "logit"])
def test_links(name, dtype, tolerance):
    x = np.linspace(0.01, 0.99, 37, dtype=dtype)
    expected = getattr(reference, name)(x)
    assert call(name, dtype, x, len(x), x) == OK
    assert_close(x, expected, tolerance)


@both_dtypes
@pytest.mark.parametrize("classes", [1, 3, 100, 300])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_normalisers(name, classes, dtype, tolerance):
    z = np.random.default_rng(0).standard_normal((21, classes), dtype)
    expected = getattr(reference, name)(z)
    out = np.empty(expected.shape, dtype)
    assert call(name, dtype, z, *z.shape, out) == OK
    assert_close(out, expected, tolerance)


@both_dtypes
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("shape", [(700, 40, 2), (700, 3, 4), (9, 1, 2), (9, 0, 3), (0, 2, 2)])
def test_nll_and_gradient(shape, extras, order, dtype, tolerance, instruction_set):
    arguments = kernel_arguments(*shape, dtype=dtype, order=order, extras=extras)
    status, nll, gradient = evaluate(**arguments)
    loss, for_coef, for_intercept = reference.nll_and_gradient(**arguments)
    assert status == OK
    assert_close(nll, loss, tolerance)
    assert_close(gradient, np.column_stack([for_intercept, for_coef]), tolerance)


def test_error_codes():
    good = kernel_arguments()
    X, y = good["X"], good["y"].astype(np.int32)
    assert evaluate(**good | {"y": y + 1})[0] == evaluate(**good | {"y": y - 1})[0] == BAD_LABEL
    assert evaluate(**good | {"X": X * np.nan})[0] == NOT_FINITE
    assert call("sigmoid", "f8", None, 1, X) == call("softmax", "f8", X, 1, 0, X) == BAD_ARGUMENT
    for columns, status in ((-1, BAD_ARGUMENT), (2**58, NO_MEMORY)):
        assert call("nll_and_gradient", "f8", X, 1, columns, 0, 0, y, 0, 0, X, 1, X, 0) == status


@pytest.mark.parametrize(("name", "change"), [("sigmoid_f64", 1), ("from_the_future", 0)])
def test_a_mismatch_is_an_import_error(name, change):
    with pytest.raises(ImportError, match="Rebuild"):
        cython_api._export(name, cython_api.API_VERSION + change)
