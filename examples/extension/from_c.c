/* Calls fastlogit through its header. */
#include <fastlogit.h>

static PyObject *sigmoid(PyObject *module, PyObject *number) {
    double x = PyFloat_AsDouble(number);
    if (PyErr_Occurred()) return NULL;
    fastlogit.sigmoid_f64(&x, 1, &x);
    return PyFloat_FromDouble(x);
}

static PyMethodDef methods[] = {{"sigmoid", sigmoid, METH_O, "1 / (1 + exp(-x))"}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "from_c", .m_methods = methods};

PyMODINIT_FUNC PyInit_from_c(void) {
    return import_fastlogit() < 0 ? NULL : PyModule_Create(&definition);
}
