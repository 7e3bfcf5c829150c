"""Calls fastlogit through its .pxd."""

import numpy as np

from libc.stdint cimport int32_t

from fastlogit cimport cython_api as fl

fl.import_fastlogit()

ctypedef fused real:
    float
    double


def nll_and_gradient(const real[:, :] X, const int32_t[::1] y, const double[:, ::1] coef):
    """`coef` has a row for each score, with its intercept first. X may have any layout."""
    cdef Py_ssize_t rows = X.shape[0], columns = X.shape[1], size = sizeof(real)
    if y.shape[0] != rows or coef.shape[1] != 1 + columns:
        raise ValueError("y and coef must fit X.")
    cdef double[:, ::1] gradient = np.empty_like(coef)
    cdef double nll
    cdef int status
    if real is float:
        evaluate = fl.nll_and_gradient_f32
    else:
        evaluate = fl.nll_and_gradient_f64
    with nogil:
        status = evaluate(
            &X[0, 0], rows, columns, X.strides[0] // size, X.strides[1] // size, &y[0], NULL, NULL,
            &coef[0, 0], coef.shape[0], &nll, &gradient[0, 0],
        )
    if status != fl.FASTLOGIT_OK:
        raise ValueError(f"fastlogit returned error {status}.")
    return nll, np.asarray(gradient)
