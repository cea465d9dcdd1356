/* What a running frame holds, for the observer in _watch/. CPython tells a tool which instruction is about to
 * run, but not its operands, so this file alone uses the interpreter's own structures. */
#define Py_BUILD_CORE_MODULE // NOLINT(readability-identifier-naming): CPython's switch for its internal
                             // headers
#include <Python.h>

#include <internal/pycore_frame.h>
#include <stdbool.h>

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>

static PyObject *object_in(_PyStackRef slot) {
    return PyStackRef_IsNull(slot) || PyStackRef_IsTaggedInt(slot) ? NULL : PyStackRef_AsPyObjectBorrow(slot);
}

static void put_in(_PyStackRef *slot, PyObject *object) {
    _PyStackRef old = *slot;
    *slot = PyStackRef_FromPyObjectNew(object);
    PyStackRef_CLOSE(old);
}
#else
static PyObject *object_in(PyObject *slot) {
    return slot;
}

static void put_in(PyObject **slot, PyObject *object) {
    Py_SETREF(*slot, Py_NewRef(object));
}
#endif

#if PY_VERSION_HEX >= 0x030C0000
#define FUNCTION_OF(frame) object_in((frame)->f_funcobj)
#else
#define FUNCTION_OF(frame) ((PyObject *)(frame)->f_func)
#endif

#include "frontend/python/native/frames.h"

static PyFrameObject *parse(PyObject *args, int *first, int *second) {
    PyFrameObject *frame = NULL;
    return PyArg_ParseTuple(args, "O!|ii", &PyFrame_Type, &frame, first, second) ? frame : NULL;
}

static const PyCodeObject *code_of(PyFrameObject *frame) {
    PyCodeObject *code = PyFrame_GetCode(frame);
    Py_DECREF(code); // the frame keeps it
    return code;
}

static bool holds_operands(PyFrameObject *frame, int depth, int count) {
    if (count >= 0 && count <= depth && depth <= code_of(frame)->co_stacksize)
        return true;
    return PyErr_Format(PyExc_SystemError, "a stack of %d does not hold %d operands", depth, count);
}

/* The interpreter keeps the stack's depth in a register, so the caller works that out from the code. */
PyObject *frame_operands(PyObject *module, PyObject *args) {
    int depth = 0, count = 0;
    PyFrameObject *frame = parse(args, &depth, &count);
    if (!frame || !holds_operands(frame, depth, count))
        return NULL;
    int end = code_of(frame)->co_nlocalsplus + depth;
    PyObject *operands = PyList_New(0);
    for (int i = end - count; operands && i < end; i++) {
        PyObject *operand = object_in(frame->f_frame->localsplus[i]);
        if (operand && PyList_Append(operands, operand) < 0)
            Py_CLEAR(operands);
    }
    return operands;
}

PyObject *frame_swap_operand(PyObject *module, PyObject *args) {
    PyFrameObject *frame = NULL;
    PyObject *old = NULL, *replacement = NULL;
    int depth = 0, count = 0;
    if (!PyArg_ParseTuple(args, "O!iiOO", &PyFrame_Type, &frame, &depth, &count, &old, &replacement) ||
        !holds_operands(frame, depth, count))
        return NULL;
    int end = code_of(frame)->co_nlocalsplus + depth;
    for (int i = end - count; i < end; i++)
        if (object_in(frame->f_frame->localsplus[i]) == old) {
            put_in(&frame->f_frame->localsplus[i], replacement);
            Py_RETURN_NONE;
        }
    return PyErr_Format(PyExc_SystemError, "the stack does not hold that operand");
}

PyObject *frame_variable(PyObject *module, PyObject *args) {
    int index = 0;
    PyFrameObject *frame = parse(args, &index, &(int){0});
    if (!frame)
        return NULL;
    bool exists = index >= 0 && index < code_of(frame)->co_nlocalsplus;
    PyObject *found = exists ? object_in(frame->f_frame->localsplus[index]) : NULL;
    return Py_NewRef(found ? found : Py_None);
}

PyObject *frame_function(PyObject *module, PyObject *args) {
    PyFrameObject *frame = parse(args, &(int){0}, &(int){0});
    return frame ? Py_NewRef(FUNCTION_OF(frame->f_frame)) : NULL;
}

PyObject *frame_is_running(PyObject *module, PyObject *args) {
    PyFrameObject *frame = parse(args, &(int){0}, &(int){0});
    return frame ? PyBool_FromLong(frame->f_frame->owner == FRAME_OWNED_BY_THREAD) : NULL;
}
