/* fastlogit's compiled interface, for C and C++ extensions. cython_api.pxd documents the functions.
 *
 * Call import_fastlogit() once in each source file that uses them, with the GIL held. After that,
 * fastlogit.sigmoid_f64(...) and the rest run on any thread, with or without the GIL. */
#ifndef FASTLOGIT_H
#define FASTLOGIT_H

#include <Python.h>
#include <stdint.h>
#include <string.h>

/* It rises when a function changes, and not when one is added. */
#define FASTLOGIT_API_VERSION 1

enum {
    FASTLOGIT_OK,
    FASTLOGIT_BAD_ARGUMENT, /* A size is out of range, or a required pointer is NULL. */
    FASTLOGIT_BAD_LABEL,
    FASTLOGIT_NOT_FINITE,
    FASTLOGIT_NO_MEMORY
};

#define FASTLOGIT_FUNCTIONS_OF(F, real, suffix)                                        \
    F(sigmoid_##suffix, const real *x, Py_ssize_t n, real *out)                        \
    F(log_sigmoid_##suffix, const real *x, Py_ssize_t n, real *out)                    \
    F(softplus_##suffix, const real *x, Py_ssize_t n, real *out)                       \
    F(logit_##suffix, const real *x, Py_ssize_t n, real *out)                          \
    F(softmax_##suffix, const real *z, Py_ssize_t rows, Py_ssize_t classes, real *out) \
    F(log_softmax_##suffix, const real *z, Py_ssize_t rows, Py_ssize_t classes, real *out) \
    F(logsumexp_##suffix, const real *z, Py_ssize_t rows, Py_ssize_t classes, real *out)   \
    F(nll_and_gradient_##suffix, const real *X, Py_ssize_t rows, Py_ssize_t columns,   \
      Py_ssize_t row_step, Py_ssize_t column_step, const int32_t *y, const double *weights, \
      const double *offset, const double *coef, Py_ssize_t width, double *nll, double *gradient)

#define FASTLOGIT_FUNCTIONS(F) \
    FASTLOGIT_FUNCTIONS_OF(F, float, f32) FASTLOGIT_FUNCTIONS_OF(F, double, f64)

#define FASTLOGIT_DECLARE(name, ...) int (*name)(__VA_ARGS__);
static struct { FASTLOGIT_FUNCTIONS(FASTLOGIT_DECLARE) } fastlogit;
#undef FASTLOGIT_DECLARE

static inline int fastlogit_bind(PyObject *module, const char *name, void *slot) {
    PyObject *capsule = PyObject_CallMethod(module, "_export", "si", name, FASTLOGIT_API_VERSION);
    if (!capsule) return -1;
    void *function = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
    memcpy(slot, &function, sizeof function);
    Py_DECREF(capsule);
    return function ? 0 : -1;
}

/* Returns 0, or -1 with ImportError set if the installed fastlogit does not match this header. */
static inline int import_fastlogit(void) {
    PyObject *module = PyImport_ImportModule("fastlogit.cython_api");
#define FASTLOGIT_BIND(name, ...) || fastlogit_bind(module, #name, &fastlogit.name)
    int failed = !module FASTLOGIT_FUNCTIONS(FASTLOGIT_BIND);
#undef FASTLOGIT_BIND
    Py_XDECREF(module);
    return -failed;
}

#endif
