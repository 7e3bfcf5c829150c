"""The likelihood's arguments in their usual form, read faster than Python can check them."""

cimport numpy as cnp

from .rows cimport Rows
from .memory cimport doubles
from .storage cimport Storage

from .labels import copy_indices

cnp.import_array()


cdef inline bint is_array(object value, int ndim) noexcept:
    return cnp.PyArray_CheckExact(value) and cnp.PyArray_NDIM(value) == ndim


cdef inline bint is_floats(object value, int ndim) noexcept:
    return (
        is_array(value, ndim) and cnp.PyArray_ISBEHAVED_RO(value)
        and cnp.PyArray_TYPE(value) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)
    )


cdef inline double item(cnp.ndarray array, Py_ssize_t offset) noexcept:
    cdef char *at = cnp.PyArray_BYTES(array) + offset
    return (<double *>at)[0] if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64 else (<float *>at)[0]


def read_plain(X, y, coef, intercept):
    """(rows, theta) from float arrays and class indices that fit each other. Otherwise None."""
    if not (is_floats(X, 2) and is_array(y, 1) and (is_floats(coef, 1) or is_floats(coef, 2))):
        return None
    cdef int last = cnp.PyArray_NDIM(coef) - 1
    cdef Py_ssize_t n = cnp.PyArray_DIM(X, 0), p = cnp.PyArray_DIM(X, 1), j, k
    cdef Py_ssize_t n_scores = cnp.PyArray_DIM(coef, 0) if last else 1
    cdef bint is_shared = isinstance(intercept, float)
    if n_scores == 0 or cnp.PyArray_DIM(coef, last) != p or cnp.PyArray_DIM(y, 0) != n:
        return None
    if not is_shared:
        if not (is_floats(intercept, 1) and cnp.PyArray_DIM(intercept, 0) == n_scores):
            return None
    cdef Py_ssize_t n_classes = max(n_scores, 2)
    labels, bits, _ = copy_indices(y)
    if bits < 0:
        return None
    if bits >= n_classes and labels.max() >= n_classes:  # No label exceeds `bits`.
        return None

    cdef cnp.npy_intp[2] shape = [1 + p, n_scores]
    theta = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
    cdef double *values = doubles(theta, (1 + p) * n_scores)
    cdef cnp.npy_intp *strides = cnp.PyArray_STRIDES(coef)
    for k in range(n_scores):
        if is_shared:
            values[k] = intercept
        else:
            values[k] = item(intercept, k * cnp.PyArray_STRIDE(intercept, 0))
        for j in range(p):
            values[(1 + j) * n_scores + k] = item(coef, k * strides[0] + j * strides[last])
    return Rows(Storage(n, (X,)), n_scores, labels, None, None, None), theta
