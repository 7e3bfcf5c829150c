"""The special functions as NumPy ufuncs and generalised ufuncs, for float32 and float64."""

cimport numpy as cnp
from libc.string cimport memcpy

from .simd cimport (
    FL_LOG_SIGMOID,
    FL_LOG_SOFTMAX,
    FL_LOGIT,
    FL_LOGSUMEXP,
    FL_ODDS,
    FL_SIGMOID,
    FL_SOFTMAX,
    FL_SOFTPLUS,
    fl_function,
    fl_matrix,
    fl_normaliser,
    fl_primitives,
    fl_source,
    matrix_of,
    primitives,
)

cdef extern from "<fenv.h>" nogil:
    int FE_ALL_EXCEPT
    int feclearexcept(int)

cdef extern from "numpy/ufuncobject.h":
    object PyUFunc_FromFuncAndDataAndSignature(
        cnp.PyUFuncGenericFunction *, void **, char *, int, int, int, int, char *, char *, int,
        char *,
    )

cnp.import_array()
cnp.import_ufunc()

cdef enum:
    BUFFER = 4096  # Items that pass through the stack at a time.
    LANES = 16  # Of the widest vector. A tile's rows are a multiple of it,
    MOST_TILE_ROWS = 240  # and at most so many, which keeps it in the nearest cache.
    SHORT_AXIS = 64  # Up to here, vectors run across rows and not along the axis.

cdef struct Loop:
    int kind
    bint single


cdef inline void gather(
    const fl_primitives *ops, const char *data, Py_ssize_t lines, Py_ssize_t length,
    Py_ssize_t line_stride, Py_ssize_t item_stride, void *out, Py_ssize_t ld,
) noexcept nogil:
    cdef fl_source source = fl_source(data, ops.type, 0, lines, length, line_stride, item_stride)
    ops.convert(&source, NULL, NULL, False, out, ld)


cdef inline void scatter(
    const char *values, Py_ssize_t n, Py_ssize_t size, char *out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i
    if size == 4:
        for i in range(n):
            memcpy(out + i * stride, values + i * 4, 4)
    else:
        for i in range(n):
            memcpy(out + i * stride, values + i * 8, 8)


cdef void map_loop(char **args, cnp.npy_intp *n, cnp.npy_intp *steps, void *data) noexcept nogil:
    cdef const fl_primitives *ops = primitives((<Loop *>data).single)
    cdef fl_function function = <fl_function>(<Loop *>data).kind
    cdef double buffer[BUFFER]
    cdef Py_ssize_t size = ops.item_size, first = 0, count
    if steps[0] == size and steps[1] == size:
        ops.map(function, args[0], n[0], args[1])
    else:
        while first < n[0]:
            count = min(BUFFER, n[0] - first)
            gather(ops, args[0] + first * steps[0], 1, count, 0, steps[0], buffer, 0)
            ops.map(function, buffer, count, buffer)
            scatter(<char *>buffer, count, size, args[1] + first * steps[1], steps[1])
            first += count
    feclearexcept(FE_ALL_EXCEPT)  # Lanes that are thrown away raise flags too.


cdef void normalise_loop(
    char **args, cnp.npy_intp *n, cnp.npy_intp *steps, void *data
) noexcept nogil:
    """Beyond BUFFER / LANES classes, the axis must be contiguous."""
    cdef const fl_primitives *ops = primitives((<Loop *>data).single)
    cdef fl_normaliser kind = <fl_normaliser>(<Loop *>data).kind
    cdef fl_matrix tile
    cdef bint reduces = kind == FL_LOGSUMEXP
    cdef double buffer[BUFFER]
    cdef Py_ssize_t size = ops.item_size, classes = n[1], first = 0, ld, count, k
    cdef Py_ssize_t results = 1 if reduces else classes  # For each row.
    cdef Py_ssize_t class_step = size if reduces else steps[3]
    if classes > SHORT_AXIS and steps[2] == size and class_step == size:
        for first in range(n[0]):
            ops.normalise_along(
                kind, args[0] + first * steps[0], classes, args[1] + first * steps[1]
            )
    elif 0 < classes <= BUFFER // LANES:
        ld = min(BUFFER // classes // LANES * LANES, MOST_TILE_ROWS)
        while first < n[0]:
            count = min(ld, n[0] - first)
            gather(ops, args[0] + first * steps[0], classes, count, steps[2], steps[0], buffer, ld)
            tile = matrix_of(buffer, classes, count, ld)
            ops.normalise_across(kind, &tile, buffer, ld)
            for k in range(results):
                scatter(<char *>buffer + k * ld * size, count, size,
                        args[1] + first * steps[1] + k * class_step, steps[1])
            first += count
    feclearexcept(FE_ALL_EXCEPT)


def normalise_middle(function, cnp.ndarray z not None, cnp.ndarray out not None):
    """One of the ufuncs below, over the middle one of three axes. The last must be contiguous."""
    cdef fl_normaliser kind = <fl_normaliser><int>[logsumexp, softmax, log_softmax].index(function)
    cdef Py_ssize_t size = z.itemsize, i
    cdef object array
    for array, classes in [(z, z.shape[1]), (out, 1 if kind == FL_LOGSUMEXP else z.shape[1])]:
        if not (
            array.shape == (z.shape[0], classes, z.shape[2]) and z.shape[1] and array.flags.aligned
            and array.dtype == ("f4" if size == 4 else "f8") and array.strides[2] == size
        ):
            raise ValueError("The scores and their result must be alike, in contiguous lines.")
    cdef fl_matrix plane = matrix_of(NULL, z.shape[1], z.shape[2], z.strides[1] // size)
    with nogil:
        for i in range(z.shape[0]):
            plane.data = z.data + i * z.strides[0]
            primitives(size == 4).normalise_across(
                kind, &plane, out.data + i * out.strides[0], out.strides[1] // size
            )


LONGEST_STRIDED_AXIS = BUFFER // LANES

# NumPy keeps pointers into these for as long as the ufuncs live.
cdef cnp.PyUFuncGenericFunction functions[8][2]
cdef Loop loops[8][2]
cdef void *loop_data[8][2]
cdef char types[4]
types[:] = [cnp.NPY_FLOAT32, cnp.NPY_FLOAT32, cnp.NPY_FLOAT64, cnp.NPY_FLOAT64]
cdef int made = 0


cdef object ufunc(char *name, int kind, char *signature, char *doc):
    global made
    cdef int i
    for i in range(2):
        functions[made][i] = <cnp.PyUFuncGenericFunction>(
            <void *>normalise_loop if signature else <void *>map_loop
        )
        loops[made][i] = Loop(kind, i == 0)
        loop_data[made][i] = &loops[made][i]
    made += 1
    return PyUFunc_FromFuncAndDataAndSignature(
        functions[made - 1], loop_data[made - 1], types, 2, 1, 1, cnp.PyUFunc_None, name, doc, 0,
        signature,
    )


sigmoid = ufunc("sigmoid", FL_SIGMOID, NULL, "1 / (1 + exp(-x))")
log_sigmoid = ufunc("log_sigmoid", FL_LOG_SIGMOID, NULL, "log(sigmoid(x)), with no underflow.")
softplus = ufunc("softplus", FL_SOFTPLUS, NULL, "log(1 + exp(x)), with no overflow.")
logit = ufunc("logit", FL_LOGIT, NULL, "log(x / (1 - x)), the inverse of the sigmoid.")
odds = ufunc("odds", FL_ODDS, NULL, "x / (1 - x) for a probability x, and NaN otherwise.")
logsumexp = ufunc("logsumexp", FL_LOGSUMEXP, "(k)->()", "")
softmax = ufunc("softmax", FL_SOFTMAX, "(k)->(k)", "")
log_softmax = ufunc("log_softmax", FL_LOG_SOFTMAX, "(k)->(k)", "")
