/* The functions of frames.c, which _native.pyi describes. That file cannot include the compiler's headers,
 * whose names clash with CPython's internal ones. */
#pragma once

#include <Python.h>

PyObject *frame_operands(PyObject *module, PyObject *args);
PyObject *frame_swap_operand(PyObject *module, PyObject *args);
PyObject *frame_variable(PyObject *module, PyObject *args);
PyObject *frame_function(PyObject *module, PyObject *args);
PyObject *frame_is_running(PyObject *module, PyObject *args);
